//! The outbox's events.

use berth_core::decide::{EventNumber, PublishedEvent};
use berth_core::facts::{Note, Status};
use berth_core::ids::{OwnerId, PoolName, ReservationId};
use jiff::{SignedDuration, Timestamp};

use super::persist::{Impossible, Persist, shape};

shape! {
    struct StoredPublishedEvent for PublishedEvent {
        "reservation_id" => reservation_id: ReservationId,
        "number" => number: EventNumber,
        "at" => at: Timestamp,
        #[serde(skip_serializing_if = "Option::is_none")]
        "by" => by: Option<OwnerId>,
        "note" => note: Note,
        #[serde(skip_serializing_if = "Option::is_none")]
        "elapsed" => elapsed: Option<SignedDuration>,
        "owner" => owner: OwnerId,
        #[serde(skip_serializing_if = "Option::is_none")]
        "pool" => pool: Option<PoolName>,
        #[serde(skip_serializing_if = "Option::is_none")]
        "disk" => disk: Option<String>,
        "status" => status: Status,
        "attempts" => attempts: u32,
    }
}

shape! {
    struct StoredEventNumber for EventNumber {
        "revision" => revision: u64,
        "index" => index: u32,
    }
}
