//! What counts as idle, and what berth does about it.

use jiff::SignedDuration;
use serde::Deserialize;

use super::duration::duration;

/// For a pod whose allocation names no other interval.
pub const USUAL_SAMPLE_INTERVAL: SignedDuration = SignedDuration::from_mins(1);
const SHORTEST_SAMPLE_INTERVAL: SignedDuration = SignedDuration::from_secs(2);
const SHORTEST_TIME: SignedDuration = SignedDuration::from_secs(10);

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Idle {
    pub policy: IdlePolicy,
    /// How long a reservation is idle before its owner is warned.
    #[serde(deserialize_with = "duration")]
    pub after: SignedDuration,
    /// The same for a booking that nobody has used since its time began.
    #[serde(deserialize_with = "duration")]
    pub unused_booking_after: SignedDuration,
    /// From the warning to the reclaim.
    #[serde(deserialize_with = "duration")]
    pub reclaim_delay: SignedDuration,
    pub reclaim_without_disk: bool,
    /// How much `berth keep` may give one reservation, in all.
    #[serde(deserialize_with = "duration")]
    pub keep_limit: SignedDuration,
    /// A GPU that is used this much is busy.
    pub gpu_percent: u8,
    /// So is a pod that uses this many CPUs.
    pub cpus: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum IdlePolicy {
    Report,
    Warn,
    Reclaim,
}

impl Default for Idle {
    fn default() -> Self {
        Self {
            policy: IdlePolicy::Report,
            after: SignedDuration::from_hours(1),
            unused_booking_after: SignedDuration::from_mins(15),
            reclaim_delay: SignedDuration::from_mins(30),
            reclaim_without_disk: false,
            keep_limit: SignedDuration::from_hours(12),
            gpu_percent: 1,
            cpus: 0.2,
        }
    }
}

impl Idle {
    /// How often new pods print a sample. A warning always rests on several.
    pub fn sample_interval(&self) -> SignedDuration {
        let tenth = self.after.min(self.unused_booking_after) / 10;
        SignedDuration::from_secs(tenth.as_secs())
            .clamp(SHORTEST_SAMPLE_INTERVAL, USUAL_SAMPLE_INTERVAL)
    }

    pub(super) fn faults(&self) -> [(bool, &'static str); 3] {
        let times = [self.after, self.unused_booking_after, self.reclaim_delay];
        [
            (
                times.iter().any(|time| *time < SHORTEST_TIME),
                "idle.after, idle.unused_booking_after and idle.reclaim_delay must be 10s or more",
            ),
            (
                !(1..=100).contains(&self.gpu_percent),
                "idle.gpu_percent must be 1 to 100",
            ),
            (
                !(0.01..=1000.0).contains(&self.cpus),
                "idle.cpus must be 0.01 to 1000",
            ),
        ]
    }
}
