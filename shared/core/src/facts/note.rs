//! A fact as it is stored and sent to clients: a stable code for programs, and a sentence for
//! people.

use serde::{Deserialize, Serialize};

use crate::text;

/// Longer text from a registry or a kubelet is cut, so that a record's size stays bounded.
const LONGEST_MESSAGE: usize = 1000;

/// A refusal, a wait reason, a warning or an event, in words. Programs may match on the code, never
/// on the message.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Note {
    pub code: Code,
    /// What happened, the cause and the way out. It holds no control characters.
    pub message: String,
}

/// The kind of a [`Note`]. Codes are stored and sent to clients, so none is ever renamed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Code {
    // A message is refused.
    InvalidRequest,
    UnknownKind,
    UnknownField,
    UnknownType,
    OverLimit,
    OverQuota,
    Unsupported,
    NoHosts,
    NoKeys,
    IdTaken,
    NotFound,
    AmbiguousId,
    Forbidden,
    AlreadyEnded,
    WouldDelay,
    DiskDeleted,
    KeyReused,
    NotFree,
    HostClosing,
    /// Also a warning.
    GeneratedSession,
    // A request waits.
    Busy,
    HeldForEarlier,
    AtQuota,
    NoUsableHost,
    NoGroupFits,
    Retrying,
    DiskBusy,
    DiskZone,
    NewHost,
    Paused,
    AtTeamLimit,
    OverShare,
    Booked,
    NotBefore,
    Dependency,
    // Warnings.
    EfaPartial,
    EfaUnavailable,
    NoHugepages,
    TcpOnly,
    SmallShare,
    GpusMayBeShared,
    IgnoredField,
    DoubtfulVariable,
    ImageLacksEfa,
    LowMemlock,
    StrangeDevices,
    Restarted,
    MemberLost,
    NewDisk,
    HostDegraded,
    CrashLoop,
    ServiceLost,
    PortChanged,
    BeyondLongestWait,
    UploadFailing,
    Idle,
    Shortened,
    NoNvlink,
    NcclFallback,
    // An attempt or a reservation ends.
    Cancelled,
    Expired,
    WaitedTooLong,
    BadImage,
    Unschedulable,
    PodRejected,
    SlowStart,
    EfaFault,
    EfaUnknown,
    PodLost,
    NodeLost,
    StuckPod,
    DiskLost,
    RecordLost,
    BucketUnreachable,
    FolderLost,
    Reclaimed,
    // A job's try ends.
    CommandExited,
    TimedOut,
    ResultsUnmatched,
    ResultsUnconfirmed,
    DependencyFailed,
    SetupFailed,
    // Other events.
    Recorded,
    Granted,
    EfaPassed,
    HandedOver,
    Extended,
    KeysAdded,
    Released,
    Recovered,
    StartMoved,
    Promoted,
    JobStopping,
    Kept,
    Replacing,
    Replaced,
    Shared,
    Unshared,

    // Published, but not kept in the history.
    Progressed,
    StartsSoon,
    EndsSoon,
    JobFinished,
    Test,
}

impl Note {
    /// Makes the message safe to print, and bounds its length.
    pub fn new(code: Code, message: impl AsRef<str>) -> Self {
        let message = text::shortened(&text::printable(message.as_ref()), LONGEST_MESSAGE);
        Self { code, message }
    }
}
