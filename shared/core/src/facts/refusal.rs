//! Why berth will not do what a message asks.

use jiff::{SignedDuration, Timestamp};

use super::calendar::BookingError;
use super::few::Few;
use super::job::JobError;
use super::note::Note;
use super::notify::NotifyError;
use super::obstacle::Obstacle;
use super::status::Status;
use crate::ids::{OwnerId, PoolName, ReservationId};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Refusal {
    Message(MessageError),
    Keys(KeyError),
    Access(AccessError),
    Request(RequestError),
    Booking(BookingError),
    Change(ChangeError),
    Disk(DiskError),
    Job(JobError),
    Notify(NotifyError),
    /// Already in words: it was read from the table, or a translator for another client's messages
    /// made it.
    Rendered(Note),
}

macro_rules! refusal_from {
    ($($variant:ident($error:ty)),*) => {$(
        impl From<$error> for Refusal {
            fn from(error: $error) -> Self {
                Self::$variant(error)
            }
        }
    )*};
}

refusal_from!(
    Message(MessageError),
    Keys(KeyError),
    Access(AccessError),
    Request(RequestError),
    Booking(BookingError),
    Change(ChangeError),
    Disk(DiskError),
    Job(JobError),
    Notify(NotifyError),
    Rendered(Note)
);

/// The message is malformed. A `cause` is the JSON parser's text.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum MessageError {
    TooLarge,
    NotJson {
        cause: String,
    },
    NotAnObject,
    RepeatedKeyOrTooDeep {
        cause: String,
    },
    UnknownKind {
        kind: String,
        disk_kinds: &'static [&'static str],
    },
    UnknownField {
        name: String,
        nearest: Option<&'static str>,
    },
    Missing(RequiredField),
    /// The body gives another value than the URL does.
    ContradictsRoute {
        field: &'static str,
        expected: String,
    },
    AliasesDiffer {
        first: &'static str,
        second: &'static str,
    },
    /// Two fields that cannot both be given.
    Exclusive {
        first: &'static str,
        second: &'static str,
    },
    MinAboveDuration {
        min: SignedDuration,
        duration: SignedDuration,
    },
    WrongType {
        field: &'static str,
        expected: Expected,
        found: Found,
    },
    NotAListOfStrings {
        field: &'static str,
    },
    NotAMap {
        field: &'static str,
    },
    MapValueNotText {
        field: &'static str,
        key: String,
    },
    BadId {
        id: String,
        longest: usize,
    },
    BadDiskName {
        name: String,
    },
    TooManyLabels {
        most: usize,
    },
    BadLabel {
        key: String,
        fault: LabelFault,
    },
    TooManyVariables {
        most: usize,
        most_kib: usize,
    },
    BadVariable {
        name: String,
        fault: VariableFault,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "snake_case")]
pub enum RequiredField {
    ReservationId,
    GpuType,
    ExtensionHours,
    DiskName,
    SourceDisk,
    NewOwner,
    SizeGib,
    JobId,
    Reason,
}

/// What a field's value must be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Expected {
    ShortText,
    Count,
    Hours,
    Flag,
    EfaMode,
    Placement,
    HostNames,
    ImageReference,
    Time,
}

/// What a field's value is. Lists and objects may hold secrets, so they are never quoted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Found {
    List,
    Object,
    Scalar(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LabelFault {
    BadKey,
    BadValue,
    NotKept,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum VariableFault {
    BadName,
    SelectsDevices,
    Reserved,
    HoldsNul,
}

/// Nobody could log in with the keys that the message gives or names.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum KeyError {
    NoneGiven,
    PrivateKey,
    Unparsable { number: usize, cause: String },
    NoneUsable { keys: Few<UnusableKey> },
    TooMany { most: usize, most_kib: usize },
    BadGitHubLogin { user: String },
    NoSuchGitHubUser { user: String },
    NoGitHubKeys { user: String },
    GitHubUnreachable,
}

/// Why no sshd would accept a key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum UnusableKey {
    ShortRsa { bits: usize, fewest: usize },
    Certificate,
    UnknownType { name: String },
}

/// The caller may not do this.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum AccessError {
    NoSender,
    NotAdmin {
        caller: OwnerId,
    },
    NotOwner {
        reservation: ReservationId,
    },
    ForceNeedsAdmin,
    PromotionNeedsAdmin,
    UnknownUser {
        name: String,
        nearest: Option<String>,
    },
    AmbiguousUser {
        name: String,
        owners: Few<OwnerId>,
    },
    /// Only their own messages say that these owners have the name.
    UnprovenName {
        name: String,
        owners: Few<OwnerId>,
    },
    ShorteningNeedsAdmin,
    GeneratedSession {
        session: String,
    },
}

/// The request is well formed, but this installation can never serve it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum RequestError {
    IdTaken {
        id: ReservationId,
    },
    UnknownType {
        typed: String,
        nearest: Option<String>,
        models: Vec<String>,
    },
    NodesOutOfRange {
        nodes: u32,
        most: u32,
    },
    GpusOnCpuType {
        gpu_type: String,
    },
    ZeroGpus {
        gpu_type: String,
    },
    MigGroup,
    TooFewHostNames {
        names: usize,
        nodes: u32,
    },
    UnknownHost {
        name: String,
        gpu_type: String,
    },
    TooManySlices {
        gpu_type: String,
        most: u32,
    },
    TooManyGpus {
        gpu_type: String,
        asked: u32,
        most: u32,
    },
    GroupOfPartialHosts {
        gpu_type: String,
        asked: u32,
        host_sizes: Vec<u32>,
    },
    /// `whole_host_gpus` is the `gpu_count` that would get EFA, if any would.
    EfaImpossible {
        gpu_type: String,
        whole_host_gpus: Option<u32>,
    },
    LeaseTooLong {
        asked: SignedDuration,
        longest: SignedDuration,
    },
    OverQuota {
        quota: u16,
    },
    /// `own` are the owner's teams.
    NotInTeam {
        team: String,
        own: Few<String>,
    },
    TeamNeeded {
        own: Few<String>,
    },
    OverTeamLimit {
        team: String,
        model: PoolName,
        limit: u16,
    },
    TooManyQueued {
        most: u16,
    },
    NoHosts {
        gpu_type: String,
        is_autoscaled: bool,
    },
}

/// A change to a reservation cannot be applied.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ChangeError {
    NotFound {
        target: String,
    },
    AmbiguousId {
        prefix: String,
        matches: Few<ReservationId>,
    },
    /// The start of one of an admin's own ids is also another user's whole id.
    ShadowedId {
        own: ReservationId,
        other: ReservationId,
        other_owner: OwnerId,
    },
    IdempotencyKeyReused,
    AlreadyEnded {
        status: Status,
    },
    PoolNeedsRepair,
    WouldDelay {
        asked: SignedDuration,
        possible: SignedDuration,
    },
    HostClosing {
        asked: SignedDuration,
        possible: SignedDuration,
        obstacle: Box<Obstacle>,
    },
    NotActive,
    /// `left` is what remains of `limit`.
    KeepLimit {
        left: SignedDuration,
        limit: SignedDuration,
    },
    EndsSooner {
        ends_at: Timestamp,
    },
    WasShortened,
    NoMemberLost,
    NotShared,
    LastKey,
    TooManyGuests {
        most: usize,
    },
    ReplacementInJob,
    NoReplacement {
        hosts: usize,
        instance_type: String,
        zone: String,
    },
    PromotionOfBooking,
    PromotionAfterGrant,
    PastBookedHours {
        asked: SignedDuration,
        possible: SignedDuration,
        limit: u32,
    },
    PastLifetime {
        asked: SignedDuration,
        possible: SignedDuration,
        lifetime: SignedDuration,
    },
}

/// A disk cannot be used or changed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum DiskError {
    NoStorage,
    CannotShrink {
        disk: String,
        size_gib: u32,
    },
    NotFound {
        disk: String,
    },
    Exists {
        disk: String,
    },
    InUse {
        disk: String,
        holder: ReservationId,
    },
    Copying {
        disk: String,
    },
    NoVolume {
        disk: String,
    },
    Deleted {
        disk: String,
        until: Timestamp,
    },
    Erasing {
        disk: String,
    },
    /// The answer to a repeat of a message that succeeded.
    ErasedSince,
    TooMany {
        most: u16,
    },
    TooManyDeleted {
        count: usize,
        first_erased_at: Timestamp,
    },
    BadSize {
        asked_gib: u32,
        largest_gib: u32,
    },
}
