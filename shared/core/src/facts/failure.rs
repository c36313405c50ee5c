//! Why an attempt or a reservation failed, and why a host is quarantined.

use jiff::SignedDuration;

use super::efa::{EfaDoubt, EfaFault, Link, LinkDoubt};
use super::few::Few;
use super::status::Progress;
use crate::ids::{HostName, ReservationId};

/// Each `error` is Kubernetes's, the registry's or the pod's own text.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Failure {
    NodeLost {
        host: HostName,
    },
    PodStopped {
        host: HostName,
        error: String,
    },
    PodDeleted {
        host: HostName,
    },
    PodCrashing {
        host: HostName,
        error: String,
    },
    Unschedulable {
        host: HostName,
        error: String,
    },
    ObjectRejected {
        error: String,
    },
    UnusableImage {
        error: String,
    },
    NoSuchImage {
        error: String,
    },
    PullFailed {
        host: HostName,
        error: String,
    },
    SlowStart {
        host: HostName,
        limit: SignedDuration,
        progress: Progress,
    },
    PodsNotCreated {
        limit: SignedDuration,
    },
    EfaFault {
        host: HostName,
        fault: EfaFault,
    },
    EfaUnknown {
        host: HostName,
        doubt: EfaDoubt,
        low_memlock_kib: Option<u64>,
    },
    OldPodStuck {
        host: HostName,
    },
    LinksFailed {
        links: Few<Link>,
        is_every_link: bool,
    },
    LinksUnknown {
        links: Few<Link>,
        doubt: LinkDoubt,
    },
    DiskLost {
        disk: String,
        loss: DiskLoss,
    },
    WaitedTooLong {
        limit: SignedDuration,
    },
    TooManyAttempts {
        attempts: u32,
        last: Box<Failure>,
    },
    RecordLost,
    BucketUnreachable {
        host: HostName,
        error: String,
    },
    FolderLost {
        error: String,
    },
}

/// Why a request can never have its disk.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum DiskLoss {
    Erased,
    PvcDeleted { pvc_name: String },
    NeverCopied,
}

/// The evidence on which berth closes a host for a time.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum QuarantineCause {
    FailedStarts { owners: usize, latest_cause: String },
    Efa(EfaFault),
    StuckPod { reservation: ReservationId },
}
