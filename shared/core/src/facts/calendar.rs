//! Why a start moves, why a booking cannot be made, and what would start sooner.

use jiff::{SignedDuration, Timestamp};

use super::obstacle::Obstacle;
use super::wait::WaitReason;
use crate::ids::{HostName, ReservationId};

/// A request that would start now, in place of one that must wait.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Alternative {
    Shorter { lease: SignedDuration },
    Smaller { nodes: u32, gpu_count: u32 },
}

/// Why a promised start could not be kept. The host may be that of a request ahead.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum MoveCause {
    HostLost {
        host: HostName,
    },
    HostChanged {
        host: HostName,
    },
    HostClosed(Obstacle),
    Downtime(Obstacle),
    /// An admin moved another request to the front.
    Promotion,
    /// A request ahead failed to start, and keeps its place.
    Retry,
    BookingNeedsHosts,
    ForcedExtension {
        reservation: ReservationId,
    },
    /// A reservation was slow to start or to stop.
    Overrun {
        reservation: ReservationId,
    },
    /// A slot came due, and berth could not start it then.
    LateStart,
    /// Its quota, team or disk no longer allows it a slot.
    Ineligible(Box<WaitReason>),
    /// A host made it look for another time, at which its quota, team or disk allows it no slot.
    IneligibleLater {
        of_host: Box<MoveCause>,
        reason: Box<WaitReason>,
    },
}

/// A `start_at` or a `not_before` cannot be accepted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum BookingError {
    Past {
        start_at: Timestamp,
    },
    TooFarAhead {
        field: &'static str,
        horizon: SignedDuration,
    },
    /// `first` is the earliest later time that would be accepted, if that is within the horizon.
    NotFree {
        start_at: Timestamp,
        first: Option<Timestamp>,
    },
    Blocked(Box<WaitReason>),
    TooMany {
        most: usize,
    },
    TooManyHours {
        asked: u64,
        booked: u64,
        limit: u32,
    },
}
