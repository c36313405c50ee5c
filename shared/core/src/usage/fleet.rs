//! The time for which the fleet's hosts existed, whether or not anyone held them.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};

use super::{HostTime, Period, length_in_hours, overlap};
use crate::fleet::host::Host;
use crate::ids::PoolName;
use crate::settings::Settings;

const HOUR: i64 = 3600;

/// The fleet over a period: an hour or a month, or as much of one as has been counted.
#[derive(Clone, Debug, PartialEq)]
pub struct FleetUse {
    pub from: Timestamp,
    pub until: Timestamp,
    pub pools: BTreeMap<PoolName, HostTime>,
}

/// The period, cut at each full hour.
pub fn hours_between(period: Period) -> impl Iterator<Item = Period> {
    let piece = move |start: Timestamp| {
        let rest = SignedDuration::from_secs(HOUR - start.as_second().rem_euclid(HOUR));
        let next_hour = start + rest - SignedDuration::from_nanos(start.subsec_nanosecond().into());
        (start < period.end).then(|| start..next_hour.min(period.end))
    };
    std::iter::successors(piece(period.start), move |last| piece(last.end))
}

/// What these hosts add in a period. None counts from before it joined the cluster.
pub fn hourly_use(hosts: &[&Host], period: &Period, settings: &Settings) -> FleetUse {
    let mut pools = BTreeMap::<_, HostTime>::new();
    for host in hosts {
        let Some(row) = settings.catalogue.get(&host.instance_type) else {
            continue;
        };
        let existed = overlap(
            period,
            &(host.joined_at.unwrap_or(period.start)..period.end),
        );
        let hourly = HostTime::hourly(
            row.gpus.into(),
            1.0,
            settings.prices.of(&host.instance_type),
        );
        *pools.entry(row.model.clone()).or_default() += hourly.times(length_in_hours(&existed));
    }
    FleetUse {
        from: period.start,
        until: period.end,
        pools,
    }
}

impl FleetUse {
    pub fn add(&mut self, other: &Self) {
        self.from = self.from.min(other.from);
        self.until = self.until.max(other.until);
        for (pool, time) in &other.pools {
            *self.pools.entry(pool.clone()).or_default() += *time;
        }
    }

    /// Its share of a period that may cover it only in part.
    pub fn within(&self, period: &Period) -> impl Iterator<Item = (&PoolName, HostTime)> {
        let own = self.from..self.until;
        let covered = length_in_hours(&overlap(&own, period));
        let share = if covered > 0.0 {
            covered / length_in_hours(&own)
        } else {
            0.0
        };
        self.pools
            .iter()
            .map(move |(pool, time)| (pool, time.times(share)))
    }
}
