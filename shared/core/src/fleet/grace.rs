//! The grace period of a host in brief trouble, during which it stays on the timeline.

use jiff::{SignedDuration, Timestamp};

use super::host::{Condition, Degraded, Host};

/// A tick, and some time for it to list the nodes.
const UNTIL_NEXT_READING: SignedDuration = SignedDuration::from_secs(70);

impl Host {
    /// This host, just read from the cluster, with what berth remembers of its previous state.
    pub fn following(
        mut self,
        previous: Option<&Self>,
        grace: SignedDuration,
        now: Timestamp,
    ) -> Self {
        let Some(previous) = previous.filter(|previous| previous.joined_at == self.joined_at)
        else {
            return self;
        };
        self.held_in_pool = previous.held_in_pool.clone();
        let (since, last_good) = match &previous.degraded {
            Some(degraded) => (degraded.since, &*degraded.last_good),
            None if previous.condition == Condition::Ready => (now, previous),
            None => return self,
        };
        if now < since + grace && self.is_worse_than(last_good) {
            self.degraded = Some(Degraded {
                since,
                last_good: Box::new(last_good.clone()),
            });
        }
        self
    }

    /// The host as it was before its trouble, and when the grace period ends, if it has not yet.
    ///
    /// The host may have recovered since the inventory was read. So it gets until the next tick,
    /// whose reading ends the grace period for good.
    pub fn expected_back(
        &self,
        grace: SignedDuration,
        now: Timestamp,
    ) -> Option<(&Self, Timestamp)> {
        let degraded = self.degraded.as_ref()?;
        let until = degraded.since + grace;
        let back_at = if now < until {
            until
        } else {
            until + UNTIL_NEXT_READING
        };
        (now < back_at).then_some((&*degraded.last_good, back_at))
    }

    /// A cordon is an operator's decision, not trouble.
    fn is_worse_than(&self, good: &Self) -> bool {
        let total = |key: &String| {
            self.devices
                .get(key)
                .map_or(0, |devices| devices.stock.total)
        };
        match self.condition {
            Condition::Cordoned => false,
            Condition::NotReady { .. } | Condition::Tainted(_) | Condition::Unhealthy(_) => true,
            Condition::Ready => {
                self.efa.total < good.efa.total
                    || good
                        .devices
                        .iter()
                        .any(|(key, devices)| total(key) < devices.stock.total)
            }
        }
    }
}
