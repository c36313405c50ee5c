//! What was held, what it cost, and what the whole fleet cost.
//!
//! Every figure adds up over periods and over reservations, so sums can be stored and paged.

mod fleet;
mod months;

use std::ops::{AddAssign, Range};

use jiff::{SignedDuration, Timestamp};

pub use self::fleet::{FleetUse, hourly_use, hours_between};
pub use self::months::{LedgerPlace, Month, MonthlySum, SumKey, add_to_months};
use crate::reservation::Summary;

pub type Period = Range<Timestamp>;

/// Some hosts, or parts of hosts, for some time.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct HostTime {
    pub gpu_hours: f64,
    pub node_hours: f64,
    pub cost: f64,
    /// The part of `node_hours` that had no price, and so is missing from `cost`.
    pub unpriced_node_hours: f64,
}

/// What some reservations used in a period.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Amounts {
    pub reservations: u32,
    pub held: HostTime,
    /// The part of `held` from when the fleet's own time was counted, which can be set against it.
    pub metered: HostTime,
    pub asked_gpu_hours: f64,
    pub busy_gpu_hours: f64,
}

impl HostTime {
    /// One hour of these.
    fn hourly(gpus: f64, nodes: f64, price: Option<f64>) -> Self {
        let unpriced_node_hours = if price.is_some() { 0.0 } else { nodes };
        Self {
            gpu_hours: gpus,
            node_hours: nodes,
            cost: price.unwrap_or_default(),
            unpriced_node_hours,
        }
    }

    fn times(self, factor: f64) -> Self {
        Self {
            gpu_hours: self.gpu_hours * factor,
            node_hours: self.node_hours * factor,
            cost: self.cost * factor,
            unpriced_node_hours: self.unpriced_node_hours * factor,
        }
    }
}

impl AddAssign for HostTime {
    fn add_assign(&mut self, other: Self) {
        self.gpu_hours += other.gpu_hours;
        self.node_hours += other.node_hours;
        self.cost += other.cost;
        self.unpriced_node_hours += other.unpriced_node_hours;
    }
}

impl AddAssign for Amounts {
    fn add_assign(&mut self, other: Self) {
        self.reservations += other.reservations;
        self.held += other.held;
        self.metered += other.metered;
        self.asked_gpu_hours += other.asked_gpu_hours;
        self.busy_gpu_hours += other.busy_gpu_hours;
    }
}

impl Amounts {
    /// One reservation's, if it held hosts in the period.
    ///
    /// Only the sum of its idle time is known, so that is spread evenly over its lease. The part of
    /// its lease that it gave back counts as asked for at the moment when it ended.
    pub fn of(
        summary: &Summary,
        period: &Period,
        metered: Option<&Period>,
        now: Timestamp,
    ) -> Option<Self> {
        let lease = summary.state.lease()?;
        let held = hours(summary.time_held(period.start, period.end));
        if held <= 0.0 {
            return None;
        }
        let end = summary.ended_at().unwrap_or(now);
        let given_back = match summary.ended_at() {
            Some(end) if end <= period.end => {
                (lease.expires_at + summary.shortened_by).duration_since(end)
            }
            _ => SignedDuration::ZERO,
        };
        let idle = summary
            .activity
            .map_or(0.0, |activity| hours(activity.idle_time));
        let idle_share = (idle / hours(end.duration_since(lease.started_at)).max(held)).min(1.0);
        // If berth ends a lease late, that time is not its owner's to pay for.
        let paid_period = overlap(period, &(lease.started_at..lease.expires_at));
        let paid = hours(summary.time_held(paid_period.start, paid_period.end));
        let held_while_metered = metered.map(|metered| overlap(&paid_period, metered));
        let held_while_metered =
            held_while_metered.map_or(0.0, |both| hours(summary.time_held(both.start, both.end)));
        let gpus = summary.resources.gpus();
        let hourly = HostTime::hourly(gpus, summary.resources.nodes.into(), summary.price());
        Some(Self {
            reservations: 1,
            held: HostTime {
                cost: hourly.cost * paid,
                ..hourly.times(held)
            },
            metered: hourly.times(held_while_metered),
            asked_gpu_hours: gpus * (held + hours(given_back).max(0.0)),
            busy_gpu_hours: gpus * held * (1.0 - idle_share),
        })
    }
}

fn hours(time: SignedDuration) -> f64 {
    time.as_secs_f64() / 3600.0
}

/// It ends before it starts if they do not meet.
fn overlap(one: &Period, other: &Period) -> Period {
    one.start.max(other.start)..one.end.min(other.end)
}

fn length_in_hours(period: &Period) -> f64 {
    hours(period.end.duration_since(period.start)).max(0.0)
}

#[cfg(test)]
mod tests;
