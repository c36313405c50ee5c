//! Sums by month, which outlive the records that they are made from.

use std::collections::BTreeMap;
use std::fmt;

use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::TimeZone;

use super::{Amounts, Period};
use crate::ids::{OwnerId, PoolName, ReservationId};
use crate::reservation::Summary;
use crate::settings::Settings;
use crate::teams;

/// A reservation's end time and id, by which the ledger is ordered.
pub type LedgerPlace = (Timestamp, ReservationId);

/// A calendar month in UTC, as AWS bills it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Month {
    start: Timestamp,
    end: Timestamp,
}

/// Whose use of what, in which month.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SumKey {
    pub month: Month,
    pub owner: OwnerId,
    pub user_id: String,
    pub team: Option<String>,
    pub gpu_type: String,
}

#[derive(Clone, Debug, PartialEq)]
pub struct MonthlySum {
    pub key: SumKey,
    pub pool: PoolName,
    pub amounts: Amounts,
    /// The latest reservation that it counts. Any up to there is passed over, so none counts twice.
    pub counted_until: Option<LedgerPlace>,
}

impl Month {
    pub fn of(time: Timestamp) -> Self {
        let date = TimeZone::UTC.to_datetime(time).date();
        let midnight = |date: Date| TimeZone::UTC.to_timestamp(date.into()).ok();
        Self {
            start: midnight(date.first_of_month()).unwrap_or(Timestamp::MIN),
            end: date
                .last_of_month()
                .tomorrow()
                .ok()
                .and_then(midnight)
                .unwrap_or(Timestamp::MAX),
        }
    }

    pub fn period(self) -> Period {
        self.start..self.end
    }

    /// The months that a period reaches into.
    pub fn all_in(period: Period) -> impl Iterator<Item = Self> {
        let month = move |time: Timestamp| (time < period.end).then(|| Self::of(time));
        std::iter::successors(month(period.start), move |last| month(last.end))
    }
}

/// `2027-01`.
impl fmt::Display for Month {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.start.strftime("%Y-%m").fmt(formatter)
    }
}

impl SumKey {
    /// Those of each month in which the reservation held hosts.
    pub fn all_of(
        summary: &Summary,
        settings: &Settings,
        now: Timestamp,
    ) -> impl Iterator<Item = Self> {
        let held = summary
            .started_at()
            .map(|start| start..summary.ended_at().unwrap_or(now));
        held.into_iter().flat_map(Month::all_in).map(|month| Self {
            month,
            owner: summary.owner.clone(),
            user_id: summary.user_id.clone(),
            team: teams::of_reservation(summary, settings).map(str::to_owned),
            gpu_type: summary.resources.kind.name.clone(),
        })
    }
}

/// Adds a reservation to the sums that lack it. Ended ones must come in the order of the ledger.
pub fn add_to_months(
    sums: &mut BTreeMap<SumKey, MonthlySum>,
    summary: &Summary,
    metered: Option<&Period>,
    settings: &Settings,
    now: Timestamp,
) {
    // The ledger's keys hold microseconds.
    let order = |(time, id): &LedgerPlace| (time.as_microsecond(), id.clone());
    let place = summary.ended_at().map(|end| (end, summary.id.clone()));
    for key in SumKey::all_of(summary, settings, now) {
        let Period { start, end } = key.month.period();
        let Some(amounts) = Amounts::of(summary, &(start..end.min(now)), metered, now) else {
            continue;
        };
        let sum = sums.entry(key.clone()).or_insert_with(|| MonthlySum {
            key,
            pool: summary.resources.kind.pool.clone(),
            amounts: Amounts::default(),
            counted_until: None,
        });
        if place.is_none() || place.as_ref().map(order) > sum.counted_until.as_ref().map(order) {
            sum.amounts += amounts;
            sum.counted_until = place.clone().or(sum.counted_until.take());
        }
    }
}
