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
/// The variants' comments are the text of docs/reference/codes.md.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    strum::Display,
    strum::EnumIter,
    strum::EnumMessage,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Code {
    // A message is refused.
    /// A value is missing, malformed or impossible. The message names the field.
    InvalidRequest,
    /// The queue message's `type` is not known.
    UnknownKind,
    /// The request has a field that berth does not know, probably misspelt.
    UnknownField,
    /// `gpu_type` is not a known GPU model, MIG type, CPU type or instance type.
    UnknownType,
    /// The request exceeds a limit, such as the longest lease. The message gives the limit.
    OverLimit,
    /// The request alone exceeds the user's or team's GPU quota, or the user has too many disks.
    OverQuota,
    /// The feature is not available in this installation, or for this kind of request.
    Unsupported,
    /// The cluster has no hosts of this type that berth may use.
    NoHosts,
    /// Nobody could log in: no ssh key was given, or none could be fetched from GitHub.
    NoKeys,
    /// The id or disk name already belongs to something else.
    IdTaken,
    /// There is no such reservation, job, task, disk, host or user.
    NotFound,
    /// The name or id prefix matches more than one thing. Give the full id.
    AmbiguousId,
    /// Only the owner, an admin or a member of the team may do this.
    Forbidden,
    /// The reservation has ended, or the disk is being erased.
    AlreadyEnded,
    /// The extension would delay a waiting request. The message gives the longest possible.
    WouldDelay,
    /// The disk is deleted. Restore it, or choose another name.
    DiskDeleted,
    /// The `Idempotency-Key` was already used for a different request.
    KeyReused,
    /// No hosts are free for the booking or the replacement at that time.
    NotFree,
    /// The host closes, for maintenance or at its end date, before the lease would end.
    HostClosing,
    /// An SDK generated the AWS session name, so the owner will change. A warning or a refusal.
    GeneratedSession,
    // A request waits.
    /// Waiting: the GPUs are in use.
    Busy,
    /// Waiting: the free GPUs are held for an earlier request. A shorter lease may fit first.
    HeldForEarlier,
    /// Waiting: the user's other reservations fill their GPU quota.
    AtQuota,
    /// Waiting: every host is closed, unhealthy or unsuitable. The message says why.
    NoUsableHost,
    /// Waiting: no zone has enough hosts of one instance type with equal EFA.
    NoGroupFits,
    /// Waiting: the last start failed, and the request keeps its place in the queue.
    Retrying,
    /// The disk is held by another request, is being copied, or was deleted during the wait.
    DiskBusy,
    /// Waiting: the disk's zone is full, though another zone has room.
    DiskZone,
    /// Waiting for the autoscaler to launch hosts.
    NewHost,
    /// Waiting for the operator to fix the installation. `berth doctor` names the fault.
    Paused,
    /// Waiting: the team's other reservations fill its GPU limit.
    AtTeamLimit,
    /// Waiting: the user's running and scheduled GPU-hours fill their fair share.
    OverShare,
    /// Waiting for the booked time.
    Booked,
    /// Waiting for the request's `not_before` time.
    NotBefore,
    /// Waiting for the jobs in `after` to succeed.
    Dependency,
    // Warnings.
    /// Warning: the host has fewer EFA devices than expected, so less bandwidth.
    EfaPartial,
    /// The host offers no usable EFA. A warning, or a reason to wait if EFA is needed.
    EfaUnavailable,
    /// Warning: the host has no free hugepages, so EFA is a little slower.
    NoHugepages,
    /// Warning: the group's nodes communicate over TCP, not EFA.
    TcpOnly,
    /// Warning: other pods leave this pod under half of its usual CPU or memory.
    SmallShare,
    /// Warning: a pod that berth does not manage may be using the same GPUs.
    GpusMayBeShared,
    /// Warning: a field or an ssh key in the request was ignored.
    IgnoredField,
    /// Warning: a variable in `env` has no effect, or will break EFA.
    DoubtfulVariable,
    /// Warning: libfabric or aws-ofi-nccl was not found in the image, so NCCL will use TCP.
    ImageLacksEfa,
    /// Warning: the pod may lock less memory than the 16 GiB that EFA needs.
    LowMemlock,
    /// Warning: the pod sees RDMA devices that are not EFA, which can make libfabric drop EFA.
    StrangeDevices,
    /// Warning: the container stopped, often out of memory, and was restarted.
    Restarted,
    /// A group lost a node, or the node's replacement did not start.
    MemberLost,
    /// Warning: the named disk did not exist, so a new, empty disk was created.
    NewDisk,
    /// Warning: a host is not ready, is unhealthy, or has lost GPUs or EFA devices.
    HostDegraded,
    /// Warning: the container keeps stopping, so logins fail.
    CrashLoop,
    /// Warning: a Kubernetes Service was deleted. ssh may fail until berth recreates it.
    ServiceLost,
    /// Warning: the ssh port changed when the Service was recreated.
    PortChanged,
    /// Warning: the start is after `limits.longest_wait`, so the request may fail first.
    BeyondLongestWait,
    /// Warning: a job cannot upload its results. Its pod stays, and keeps trying.
    UploadFailing,
    /// Warning: the reservation is idle. The message says if and when it will be reclaimed.
    Idle,
    /// Warning: an admin shortened the lease.
    Shortened,
    /// Warning: some or all traffic between the group's hosts cannot use NVLink.
    NoNvlink,
    /// Warning: the job's log shows that NCCL is using TCP, not EFA.
    NcclFallback,
    // An attempt or a reservation ends.
    /// Cancelled by the owner, an admin or `berth-release`.
    Cancelled,
    /// The lease ran out.
    Expired,
    /// The request could not start within `limits.longest_wait`.
    WaitedTooLong,
    /// The image cannot be pulled or cannot be used.
    BadImage,
    /// Kubernetes would not schedule the pod on the chosen host.
    Unschedulable,
    /// Kubernetes refused the pod, or an object that the pod needs.
    PodRejected,
    /// The pod was not ready within `timing.start_limit`.
    SlowStart,
    /// An EFA device, or a link between hosts, failed its check.
    EfaFault,
    /// The EFA check was inconclusive, so EFA may not work.
    EfaUnknown,
    /// The pod was evicted or deleted, or kept crashing as it started.
    PodLost,
    /// The node left the cluster.
    NodeLost,
    /// A pod would not stop, and was removed by force.
    StuckPod,
    /// The disk's volume was deleted, erased or never copied.
    DiskLost,
    /// The reservation's record was damaged, and an admin removed it.
    RecordLost,
    /// The job's pod cannot reach the S3 bucket.
    BucketUnreachable,
    /// The job's uploaded folder cannot be unpacked. Submit the job again.
    FolderLost,
    /// The idle reservation was ended, after a warning, so that someone else could start.
    Reclaimed,
    // A job's try ends.
    /// The job's command exited. `exit_status` has its status.
    CommandExited,
    /// The job was stopped because its lease was nearly over.
    TimedOut,
    /// A `results` path matched no file, so every changed file was saved instead.
    ResultsUnmatched,
    /// The lease ended before the upload of the results was confirmed.
    ResultsUnconfirmed,
    /// A job in `after` did not succeed, so this job can never start.
    DependencyFailed,
    /// The job's `setup` failed, so its command did not run.
    SetupFailed,
    // Other events.
    /// History: the request joined the queue, or was booked.
    Recorded,
    /// History: the request got its hosts, and its pods are starting.
    Granted,
    /// The EFA checks passed. The message says what was tested.
    EfaPassed,
    /// History: the reservation is ready for logins, or the job's command starts.
    HandedOver,
    /// History: the lease was extended.
    Extended,
    /// History: ssh keys were added.
    KeysAdded,
    /// History: the pods are gone, and the hosts are free.
    Released,
    /// History: an earlier warning no longer applies.
    Recovered,
    /// History: the promised start moved later. The message gives the cause.
    StartMoved,
    /// History: an admin moved the request to the front of the queue.
    Promoted,
    /// History: the job's command has ended or is being stopped, and results are uploading.
    JobStopping,
    /// History: `berth keep` exempted the reservation from the idle policy for a time.
    Kept,
    /// History: a replacement for a lost node is starting.
    Replacing,
    /// History: the replacement node is ready.
    Replaced,
    /// History: the reservation was shared with another user.
    Shared,
    /// History: a guest or some ssh keys were removed.
    Unshared,

    // Published, but not kept in the history.
    /// The pod reached another stage of its start.
    Progressed,
    /// Notification: the reservation starts soon.
    StartsSoon,
    /// Notification: the lease ends soon.
    EndsSoon,
    /// Notification: a job or a whole array has ended.
    JobFinished,
    /// Notification: a test from `berth notify --test`.
    Test,
}

impl Note {
    /// Makes the message safe to print, and bounds its length.
    pub fn new(code: Code, message: impl AsRef<str>) -> Self {
        let message = text::shortened(&text::printable(message.as_ref()), LONGEST_MESSAGE);
        Self { code, message }
    }
}
