//! Disks.

use berth_core::disk::{Disk, Fault, Resize, State, Volume};
use berth_core::ids::{OwnerId, ReservationId};
use jiff::Timestamp;

use super::persist::{Impossible, Persist, shape};

shape! {
    struct StoredDisk for Disk {
        "owner" => owner: OwnerId,
        "user_id" => user_id: String,
        "name" => name: String,
        "volume" => volume: Volume,
        "zone" => zone: Option<String>,
        "holder" => holder: Option<ReservationId>,
        "state" => state: State,
        #[serde(skip_serializing_if = "Option::is_none")]
        "fault" => fault: Option<Fault>,
        #[serde(skip_serializing_if = "Option::is_none")]
        "resize" => resize: Option<Resize>,
        "created_at" => created_at: Timestamp,
        "last_used_at" => last_used_at: Option<Timestamp>,
    }
}

shape! {
    struct StoredVolume for Volume {
        "claim" => pvc_name: String,
        "class" => class: String,
        "size_gib" => size_gib: u32,
        "source" => source: Option<String>,
        "has_data" => has_data: bool,
    }
}

shape! {
    enum StoredState for State {
        "kept" => Kept,
        "deleted" => Deleted { "until" => until: Timestamp },
        "erasing" => Erasing,
        "gone" => Gone,
    }
}

shape! {
    enum StoredFault for Fault {
        "lost" => Lost,
        "copy_failed" => CopyFailed,
    }
}

shape! {
    enum StoredResize for Resize {
        "pending" => Pending { "from_gib" => from_gib: u32 },
        "refused" => Refused { "error" => error: String },
    }
}
