//! How far a reservation has come.

use jiff::Timestamp;

/// What users see of a reservation's state. Released clients know exactly these values, so none can
/// be added.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "snake_case")]
pub enum Status {
    Queued,
    Preparing,
    Active,
    Expired,
    Cancelled,
    Failed,
}

impl Status {
    /// An ended reservation stays ended.
    pub fn is_ended(self) -> bool {
        matches!(self, Self::Expired | Self::Cancelled | Self::Failed)
    }
}

/// The steps on the way to `active`, in order, and then the two errors that have a time limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display)]
#[strum(serialize_all = "snake_case")]
pub enum Stage {
    Scheduling,
    MountingVolumes,
    PullingImage,
    CheckingEfa,
    StartingShell,
    Unschedulable,
    ImageError,
}

/// The stage that a `preparing` reservation has reached.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Progress {
    pub stage: Stage,
    /// Kubernetes's or the registry's own error.
    pub detail: Option<String>,
    pub reached_at: Timestamp,
}
