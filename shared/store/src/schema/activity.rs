//! How much a reservation is used, and what has come of that.

use berth_core::activity::{Activity, IdleWarning, Keep};
use jiff::{SignedDuration, Timestamp};

use super::persist::{Impossible, Persist, shape};

shape! {
    struct StoredActivity for Activity {
        "sampled_until" => sampled_until: Timestamp,
        "busy_until" => busy_until: Timestamp,
        "idle_time" => idle_time: SignedDuration,
        "gpu_percent" => gpu_percent: Option<u8>,
    }
}

shape! {
    struct StoredIdleWarning for IdleWarning {
        "at" => at: Timestamp,
        "reclaim_at" => reclaim_at: Option<Timestamp>,
    }
}

shape! {
    struct StoredKeep for Keep {
        "until" => until: Timestamp,
        "total" => total: SignedDuration,
    }
}
