//! GPU-hours and their cost, over a period for which the records are kept.

pub(super) mod months;
mod rows;

use std::collections::HashSet;

use axum::Json;
use berth_core::names::is_label_value;
use berth_core::reservation::Summary;
use berth_core::teams;
use berth_core::usage::{Amounts, LedgerPlace, Period};
use berth_engine::LedgerQuery;
use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;
use utoipa::IntoParams;

use self::rows::{Entry, Grouping, View};
use super::call::{Call, Query};
use super::problem::{Failure, Reply};
use super::refusal::HttpRefusal;
use super::size::{self, LARGEST_REPLY};
use crate::usage::Usage;

const DEFAULT_PERIOD: SignedDuration = SignedDuration::from_hours(30 * 24);
/// Each read is up to 1 MB, and all must end well within the function's 30 seconds.
const MOST_LEDGER_READS: usize = 50;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub(super) struct Options {
    /// The start of the period. The default is 30 days before `until`. The reply's `since` may be
    /// later, since old records are not kept.
    since: Option<Timestamp>,
    /// The end of the period. The default is now.
    until: Option<Timestamp>,
    /// What each row sums: a `user`, a `team` or a `reservation`. The default is `user`.
    #[serde(default)]
    #[param(inline)]
    by: Grouping,
    /// Count only the user who has this `user_id` or `owner`.
    user: Option<String>,
    /// Count only this team's reservations.
    team: Option<String>,
    /// Accept partial sums with a `next_cursor`. Without this, a period that needs more than one
    /// page is refused.
    #[serde(default)]
    paged: bool,
    /// The `next_cursor` of the previous page, which holds the period too. Give `by`, `user` and
    /// `team` again.
    cursor: Option<String>,
}

/// A period, and the place in the ledger down to which it has been summed.
struct Cursor {
    since: Timestamp,
    until: Timestamp,
    place: Option<LedgerPlace>,
}

/// Report the time for which each user, team or reservation has held each type, and its cost.
#[utoipa::path(
    get,
    path = "/v1/usage",
    params(Options),
    responses((status = 200, description = "The usage in the period.", body = Usage)),
)]
pub(super) async fn usage(call: Call, Query(options): Query<Options>) -> Reply<Usage> {
    let cursor = match &options.cursor {
        Some(text) => Cursor::parse(text).ok_or(HttpRefusal::BadCursor)?,
        None => Cursor::first(&options, &call)?,
    };
    let view = View {
        by: options.by,
        user: options.user.as_deref(),
        team: options.team.as_deref(),
    };
    let page = sum_page(&cursor, &view, &call).await?;
    if page.next_cursor.is_some() && !options.paged && options.cursor.is_none() {
        return Err(HttpRefusal::PeriodNeedsPages.into());
    }
    Ok(Json(page))
}

/// Sums the reservations that ended before the cursor's place, last ended first. The first page has
/// the open ones too.
///
/// A reservation enters the ledger only once its pods are gone, but under the time of its end. So
/// each page also counts the live entries whose place is in its range, and none is counted twice or
/// missed if it moves between two requests.
async fn sum_page(cursor: &Cursor, view: &View<'_>, call: &Call) -> Result<Usage, Failure> {
    let Cursor { since, until, .. } = *cursor;
    let live = call.live_reservations(&call.pool_names(None)?).await?;

    let period = since..until;
    let metered = call.queries().metered().await?.filter(|_| view.has_fleet());
    let fleet_since = metered
        .as_ref()
        .map(|metered| metered.start.max(since))
        .filter(|start| *start < until);
    let mut page = Usage {
        since,
        until,
        rows: Vec::new(),
        fleet: Vec::new(),
        fleet_since,
        next_cursor: None,
    };
    if cursor.place.is_none() && fleet_since.is_some() {
        view.add_fleet(
            &mut page,
            &call.queries().fleet_hours(&period).await?,
            &period,
        );
    }
    let mut in_ledger = HashSet::new();
    let mut ledger = LedgerQuery {
        newest_first: true,
        after: cursor.place.clone(),
        ..LedgerQuery::default()
    };
    for _ in 0..MOST_LEDGER_READS {
        let ended = call.queries().next_ended(&mut ledger).await?;
        view.add(
            &mut page,
            ended
                .iter()
                .filter_map(|summary| entry(summary, &period, metered.as_ref(), call)),
        );
        if ended
            .last()
            .is_none_or(|oldest| oldest.ended_at() < Some(since))
        {
            ledger.after = None;
        }
        in_ledger.extend(ended.into_iter().map(|summary| summary.id));
        // Half leaves room for what one more read, and the live entries, can add.
        if ledger.after.is_none() || size::of(&page.rows) > LARGEST_REPLY / 2 {
            break;
        }
    }

    let is_in_range = |summary: &&Summary| {
        let is_on_earlier_page = cursor
            .place
            .as_ref()
            .is_some_and(|place| !ended_before(summary, place));
        let is_on_later_page = ledger
            .after
            .as_ref()
            .is_some_and(|place| ended_before(summary, place));
        !is_on_earlier_page && !is_on_later_page
    };
    // One that is released between the two reads is in both.
    let live = live
        .iter()
        .filter(is_in_range)
        .filter(|summary| !in_ledger.contains(&summary.id));
    view.add(
        &mut page,
        live.filter_map(|summary| entry(summary, &period, metered.as_ref(), call)),
    );
    page.next_cursor = ledger
        .after
        .map(|place| Cursor::encode(since, until, &place));
    Ok(page)
}

/// In the order of the ledger's keys, which hold microseconds.
fn ended_before(summary: &Summary, (time, id): &LedgerPlace) -> bool {
    summary
        .ended_at()
        .is_some_and(|end| (end.as_microsecond(), &summary.id) < (time.as_microsecond(), id))
}

fn entry<'a>(
    summary: &'a Summary,
    period: &Period,
    metered: Option<&Period>,
    call: &'a Call,
) -> Option<Entry<'a>> {
    Some(Entry {
        amounts: Amounts::of(summary, period, metered, call.now())?,
        owner: &summary.owner,
        user_id: &summary.user_id,
        team: teams::of_reservation(summary, &call.settings),
        gpu_type: &summary.resources.kind.name,
        pool: &summary.resources.kind.pool,
        reservation: Some(summary),
    })
}

impl Cursor {
    fn first(options: &Options, call: &Call) -> Result<Self, Failure> {
        let now = call.now();
        let oldest = now - call.settings.limits.keep_records;
        let until = options.until.unwrap_or(now).clamp(oldest, now);
        let since = options.since.unwrap_or(until - DEFAULT_PERIOD).max(oldest);
        if since >= until {
            return Err(HttpRefusal::EmptyPeriod { oldest }.into());
        }
        Ok(Self {
            since,
            until,
            place: None,
        })
    }

    fn encode(since: Timestamp, until: Timestamp, (ended, id): &LedgerPlace) -> String {
        format!(
            "{}_{}_{}_{id}",
            since.as_nanosecond(),
            until.as_nanosecond(),
            ended.as_nanosecond()
        )
    }

    fn parse(text: &str) -> Option<Self> {
        let [since, until, ended, id] = text.splitn(4, '_').collect::<Vec<_>>()[..] else {
            return None;
        };
        let time =
            |digits: &str| Timestamp::from_nanosecond(digits.parse::<i64>().ok()?.into()).ok();
        let id = is_label_value(id).then(|| id.into())?;
        Some(Self {
            since: time(since)?,
            until: time(until)?,
            place: Some((time(ended)?, id)),
        })
    }
}
