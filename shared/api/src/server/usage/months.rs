//! Usage by month, for as long as the installation has run.

use axum::Json;
use berth_core::usage::{Month, MonthlySum};
use berth_engine::MonthlyUse;
use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;
use utoipa::IntoParams;

use super::rows::{Entry, Grouping, View};
use crate::server::call::{Call, Query};
use crate::server::problem::Reply;
use crate::server::refusal::HttpRefusal;
use crate::server::size::{self, LARGEST_REPLY};
use crate::usage::{Usage, UsageByMonth};

const DEFAULT_PERIOD: SignedDuration = SignedDuration::from_hours(365 * 24);

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub(in crate::server) struct Options {
    /// Any time in the first month to report. The default is a year before `until`.
    since: Option<Timestamp>,
    /// The end of the report. Its last month is the one that reaches this time. The default is now.
    until: Option<Timestamp>,
    /// What each row sums: a `user` or a `team`. The default is `user`.
    #[serde(default)]
    #[param(inline)]
    by: Grouping,
    /// Count only the user who has this `user_id` or `owner`.
    user: Option<String>,
    /// Count only this team's reservations.
    team: Option<String>,
}

/// Report usage for each calendar month in UTC. These sums are kept after the reservations' records
/// have expired.
#[utoipa::path(
    get,
    path = "/v1/usage/months",
    params(Options),
    responses((status = 200, description = "The usage in each month.", body = UsageByMonth)),
)]
pub(in crate::server) async fn months(
    call: Call,
    Query(options): Query<Options>,
) -> Reply<UsageByMonth> {
    let now = call.now();
    let until = options
        .until
        .unwrap_or(now)
        .clamp(Timestamp::UNIX_EPOCH, now);
    let since = options
        .since
        .unwrap_or(until - DEFAULT_PERIOD)
        .max(Timestamp::UNIX_EPOCH);
    let wanted: Vec<_> = Month::all_in(since..until).collect();
    let (Some(&first), Some(&last)) = (wanted.first(), wanted.last()) else {
        return Err(HttpRefusal::NoMonths.into());
    };
    if options.by == Grouping::Reservation {
        return Err(HttpRefusal::MonthsByReservation.into());
    }
    let live = call.live_reservations(&call.pool_names(None)?).await?;
    let found = call
        .queries()
        .monthly_use((first, last), live, &call.settings)
        .await?;
    let MonthlyUse { sums, fleet } = found.ok_or(HttpRefusal::StillSumming)?;

    let view = View {
        by: options.by,
        user: options.user.as_deref(),
        team: options.team.as_deref(),
    };
    let mut months = Vec::new();
    for month in wanted {
        let period = month.period();
        let counted_from = fleet
            .iter()
            .map(|part| part.from)
            .find(|from| period.contains(from));
        let mut usage = Usage {
            since: period.start,
            until: period.end.min(now),
            rows: Vec::new(),
            fleet: Vec::new(),
            fleet_since: counted_from.filter(|_| view.has_fleet()),
            next_cursor: None,
        };
        view.add(
            &mut usage,
            sums.iter().filter(|sum| sum.key.month == month).map(entry),
        );
        view.add_fleet(&mut usage, &fleet, &period);
        months.extend((!usage.rows.is_empty() || !usage.fleet.is_empty()).then_some(usage));
    }
    if size::of(&months) > LARGEST_REPLY {
        return Err(HttpRefusal::TooManyMonthlyRows.into());
    }
    Ok(Json(UsageByMonth { months }))
}

fn entry(sum: &MonthlySum) -> Entry<'_> {
    Entry {
        owner: &sum.key.owner,
        user_id: &sum.key.user_id,
        team: sum.key.team.as_deref(),
        gpu_type: &sum.key.gpu_type,
        pool: &sum.pool,
        reservation: None,
        amounts: sum.amounts,
    }
}
