//! Slots, what waiting users are told, and what a slot commits its owner to.

use berth_core::facts::{Alternative, Note};
use berth_core::ids::{HostName, OwnerId, ReservationId};
use berth_core::pool::{BookedTime, Commitment, Slot, Waiting};
use jiff::{SignedDuration, Timestamp};

use super::persist::{Impossible, Persist, is_default, shape};

shape! {
    struct StoredSlot for Slot {
        #[serde(default, skip_serializing_if = "is_default")]
        "attempts" => attempts: u32,
        "start" => start: Timestamp,
        "lease" => lease: SignedDuration,
        "hosts" => hosts: Vec<HostName>,
        "promise" => promise: Timestamp,
        "promised_at" => promised_at: Timestamp,
        "eligible_at" => eligible_at: Timestamp,
        #[serde(skip_serializing_if = "Option::is_none")]
        "promoted_at" => promoted_at: Option<Timestamp>,
        #[serde(skip_serializing_if = "Option::is_none")]
        "in_doubt_since" => in_doubt_since: Option<Timestamp>,
        #[serde(skip_serializing_if = "Option::is_none")]
        "committed_owner" => committed_owner: Option<OwnerId>,
    }
}

shape! {
    struct StoredWaiting for Waiting {
        "position" => position: u32,
        "reason" => reason: Note,
        #[serde(skip_serializing_if = "Option::is_none")]
        "estimated_start" => estimated_start: Option<Timestamp>,
        #[serde(skip_serializing_if = "Option::is_none")]
        "likely_start" => likely_start: Option<Timestamp>,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        "alternatives" => alternatives: Vec<Alternative>,
    }
}

shape! {
    enum StoredAlternative for Alternative {
        "shorter" => Shorter { "lease" => lease: SignedDuration },
        "smaller" => Smaller { "nodes" => nodes: u32, "gpu_count" => gpu_count: u32 },
    }
}

shape! {
    struct StoredCommitment for Commitment {
        "id" => id: ReservationId,
        #[serde(skip_serializing_if = "Option::is_none")]
        "not_before" => not_before: Option<Timestamp>,
        "slices" => slices: u32,
        #[serde(skip_serializing_if = "Option::is_none")]
        "disk" => disk: Option<String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        "booked" => booked: Option<BookedTime>,
    }
}

shape! {
    struct StoredBookedTime for BookedTime {
        "start_at" => start_at: Timestamp,
        "lease" => lease: SignedDuration,
    }
}
