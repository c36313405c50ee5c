//! What an owner should know about a reservation that goes ahead.

use jiff::{SignedDuration, Timestamp};

use super::efa::{FallbackCause, NoEfa};
use super::failure::Failure;
use super::few::Few;
use super::note::Note;
use super::refusal::UnusableKey;
use crate::ids::{HostName, ReservationId};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Warning {
    // About the request.
    NullField {
        field: &'static str,
    },
    UnknownFields {
        names: Few<String>,
    },
    GpuCountIgnored {
        gpu_type: String,
    },
    UnusableKeys {
        keys: Few<UnusableKey>,
    },
    DoubtfulVariable {
        name: String,
        doubt: VariableDoubt,
    },
    GeneratedSession {
        session: String,
    },
    NewDisk {
        disk: String,
    },
    BeyondLongestWait {
        limit: SignedDuration,
        gives_up_at: Timestamp,
    },
    // About the hosts that an attempt got.
    EfaUnavailable(NoEfa),
    TcpOnly(NoEfa),
    PartialEfa {
        host: HostName,
        devices: u32,
        expected: u32,
    },
    NoHugepages {
        host: HostName,
    },
    SmallShare {
        host: HostName,
        cpu_millis: u32,
        memory_mib: u32,
    },
    GpusMayBeShared {
        host: HostName,
        holder: OtherHolder,
    },
    SplitNvlinkDomains,
    NoNvlinkChannel,
    // From the EFA check.
    EfaInconclusive,
    StrangeDevices {
        devices: Few<String>,
    },
    ImageNotSearched,
    ImageLacksEfa {
        missing: Few<String>,
        is_own_image: bool,
    },
    /// The image has aws-ofi-nccl only as `libnccl-net-SUFFIX.so`.
    PluginNotLoaded {
        suffix: String,
    },
    LowMemlock {
        kib: u64,
    },
    // While it is active.
    OutOfMemory {
        host: HostName,
        memory_mib: u32,
        restarts: u32,
    },
    Restarted {
        host: HostName,
        exit_reason: Option<String>,
        restarts: u32,
    },
    MembersLost {
        ranks: Few<u32>,
        cause: Failure,
    },
    ReplacementFailed {
        rank: u32,
        cause: Failure,
    },
    NcclFallback {
        rank: u32,
        cause: FallbackCause,
    },
    HostsDegraded {
        hosts: Few<(HostName, HostTrouble)>,
    },
    CrashLoop {
        hosts: Few<HostName>,
    },
    ServiceLost,
    PortChanged,
    /// The last key was a guest's, and was revoked with the guest.
    NoKeysLeft,
    PvcLost {
        disk: String,
    },
    UploadFailing {
        rank: u32,
        error: String,
    },
    /// `waiting` are the users who would start sooner without it.
    Idle {
        id: ReservationId,
        idle_for: SignedDuration,
        waiting: Few<String>,
        reclaim_at: Option<Timestamp>,
        has_disk: bool,
        is_deadline_withdrawn: bool,
    },
    Shortened {
        ends_at: Timestamp,
        reason: String,
    },
    /// Already in words, because a translator for another client's messages made it.
    Rendered(Note),
}

/// Why a variable that is accepted will not do what the user hopes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum VariableDoubt {
    ShellState,
    SetByLogin,
    AdvisedAgainst,
    AbortsLibfabric,
    AbortsWhenEmpty,
    AbortsUnlessPositive,
    AbortsOnSomeTypes,
    Retired,
    NoDeviceName,
    UnknownToLibfabric { nearest: Option<&'static str> },
}

/// How a foreign pod may hold GPUs that the device plugin still advertises as free.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum OtherHolder {
    /// The pod does not say what the claim is for.
    DraClaim,
    /// Another device plugin's or scheduler's name for GPUs.
    Resource(String),
}

/// What is wrong with the host of an active reservation.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum HostTrouble {
    NotReady,
    Unhealthy { witness: String },
    TooFewGpus { advertised: u32 },
    TooFewEfaDevices { advertised: u32, granted: u32 },
}
