//! Everything that can happen to an existing reservation.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};

use super::failed_attempt::FailedAttempt;
use super::idle::IdleStep;
use crate::activity::Activity;
use crate::facts::{EfaVerdict, Failure, FallbackCause, JobStop, Progress, Refusal, Warning};
use crate::ids::OwnerId;
use crate::job::{Cancel, StoredResults};
use crate::planner::{Move, Start};
use crate::request::keys::Keys;
use crate::reservation::{Connection, Endpoint, PartialGroup, Seat};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Change {
    // A user asked for it, and `amend` has judged it.
    Cancel {
        by: OwnerId,
        reason: Option<String>,
    },
    Promote {
        by: OwnerId,
    },
    Extend {
        by: OwnerId,
        duration: SignedDuration,
        is_forced: bool,
    },
    /// `keys` is the whole new set.
    SetKeys {
        by: OwnerId,
        keys: Keys,
        github_user: Option<String>,
    },
    Share {
        by: OwnerId,
        guest: OwnerId,
    },
    /// `keys` are those to remove.
    Revoke {
        by: OwnerId,
        keys: Keys,
        guest: Option<OwnerId>,
        github_user: Option<String>,
    },
    /// `total` is all the time for which it has been kept, this time included.
    Keep {
        by: OwnerId,
        until: Timestamp,
        total: SignedDuration,
    },
    Shorten {
        by: OwnerId,
        ends_at: Timestamp,
        reason: String,
    },
    /// Lost members get these seats, by rank.
    Replace {
        by: OwnerId,
        seats: BTreeMap<u32, Seat>,
        warnings: Vec<Warning>,
    },
    /// Only the history changes.
    Refuse {
        by: OwnerId,
        refusal: Refusal,
    },

    /// Its job is cancelled. A command that runs gets time to save, and its results are stored.
    CancelJob(Cancel),

    // The planner calls for it.
    Grant(Start),
    MoveStart(Move),
    RestoreBooking,
    PartialGroup(Option<PartialGroup>),

    // The cluster or the clock calls for it.
    Progress(Progress),
    FailAttempt(FailedAttempt),
    MarkReady {
        connection: Connection,
        checked: Checked,
    },
    /// Every warning that holds now. Any other has ceased to.
    Problems(Vec<Warning>),
    Restarted {
        rank: u32,
        restarts: u32,
        warning: Warning,
    },
    MembersLost {
        ranks: BTreeSet<u32>,
        cause: Failure,
    },
    /// The old pod of a member that is being replaced is gone.
    FreeFormerSeat {
        rank: u32,
    },
    MemberReplaced {
        rank: u32,
        checked: Checked,
    },
    ReplacementFailed {
        rank: u32,
        cause: Failure,
    },
    /// Its Services were made again, with these ports.
    Reconnect(Vec<Endpoint>),
    /// Its pods' latest samples, and what the idle policy makes of them.
    Sampled {
        activity: Activity,
        step: Option<IdleStep>,
    },
    /// Someone has run `berth-release` in one of its pods.
    ReleaseFromPod,
    /// Its start or its lease's end, at this time, is near.
    Remind(Timestamp),
    StopJob(JobStop),
    TellPodsAgain,
    WarnOfFallback {
        rank: u32,
        cause: FallbackCause,
    },
    WarnOfUpload {
        rank: u32,
        error: String,
    },
    /// Every node has stored its results.
    FinishJob {
        stop: JobStop,
        stored: StoredResults,
    },
    Expire,
    Fail(Failure),
    PodsForcedOut,
    /// Its pods are gone, so its hosts are free.
    Release,

    /// An admin has removed its damaged record, and this one is rebuilt from its summary.
    RecordLost,
}

/// What the EFA check has to say of pods that may be used. It is empty for pods without EFA.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Checked {
    pub verdict: Option<EfaVerdict>,
    pub warnings: Vec<Warning>,
}
