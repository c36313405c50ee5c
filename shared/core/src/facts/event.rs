//! What happens to a reservation.

use jiff::{SignedDuration, Timestamp};

use super::calendar::MoveCause;
use super::failure::Failure;
use super::few::Few;
use super::job::JobStop;
use super::note::Note;
use super::refusal::Refusal;
use super::status::Progress;
use super::warning::Warning;
use crate::ids::{HostName, OwnerId, ReservationId};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Event {
    Queued,
    Booked,
    Refused(Refusal),
    /// `waited` counts from the request's arrival.
    Granted {
        hosts: Few<HostName>,
        waited: SignedDuration,
    },
    Progressed(Progress),
    /// `start_took` counts from the latest grant.
    Ready {
        disk: Option<String>,
        nodes: u32,
        start_took: SignedDuration,
        is_job: bool,
    },
    AttemptFailed(Failure),
    PartialGroupReleased {
        limit: SignedDuration,
        pause: SignedDuration,
    },
    Extended {
        by: SignedDuration,
        is_forced: bool,
    },
    KeysAdded {
        count: usize,
    },
    Kept {
        until: Timestamp,
    },
    IdleWarningWithdrawn,
    Shared {
        guest: OwnerId,
    },
    Unshared {
        guest: Option<OwnerId>,
        keys: usize,
    },
    Replacing {
        members: Few<(u32, HostName)>,
    },
    Replaced {
        rank: u32,
        host: HostName,
    },
    StartsSoon {
        at: Timestamp,
    },
    EndsSoon {
        at: Timestamp,
        id: ReservationId,
        may_extend: bool,
    },
    ChangeRefused(Refusal),
    Warned(Warning),
    /// The stored warning that no longer holds.
    Recovered(Note),
    /// Without `to`, it has lost its slot.
    StartMoved {
        from: Timestamp,
        to: Option<Timestamp>,
        cause: MoveCause,
    },
    Promoted,
    BookingRestored,
    Cancelled {
        by_admin: bool,
        reason: Option<String>,
    },

    JobStopping {
        stop: JobStop,
        is_group: bool,
    },
    /// `unmatched` are the results paths under which the command wrote nothing.
    JobFinished {
        stop: JobStop,
        is_group: bool,
        unmatched: Few<String>,
    },
    ReleasedFromPod,
    /// `waiting` are the users who start sooner for it.
    Reclaimed {
        idle_for: SignedDuration,
        waiting: Few<String>,
    },
    Expired,
    Failed(Failure),
    PodsForcedOut,
    Released {
        will_retry: bool,
    },
}
