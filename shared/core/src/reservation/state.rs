//! A reservation's state. Each variant owns the times and the allocation that exist in it.

use jiff::Timestamp;

use super::allocation::Allocation;
use crate::facts::Status;

/// `Queued -> Preparing -> Active -> Ended`, and `Preparing -> Queued` when an attempt fails. Any
/// state can end.
///
/// Hosts are free only once their pods are gone. Until then, a state that wants no pods holds them
/// as `releasing`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum State {
    /// The request was never accepted, so it has no pool, and its resources are empty.
    Refused {
        at: Timestamp,
    },
    /// `queued_at` is its arrival, or the failure of its last attempt.
    Queued {
        queued_at: Timestamp,
        releasing: Option<Allocation>,
    },
    Preparing {
        allocation: Allocation,
    },
    Active {
        allocation: Allocation,
        lease: Lease,
    },
    /// It has a lease only if it was ever active.
    Ended {
        how: Ending,
        at: Timestamp,
        lease: Option<Lease>,
        releasing: Option<Allocation>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Expired,
    Cancelled,
    Failed,
}

/// The time for which the user has the hosts. Waiting and starting are not part of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lease {
    pub started_at: Timestamp,
    pub expires_at: Timestamp,
}

impl State {
    pub fn status(&self) -> Status {
        match self {
            Self::Queued { .. } => Status::Queued,
            Self::Preparing { .. } => Status::Preparing,
            Self::Active { .. } => Status::Active,
            Self::Ended {
                how: Ending::Expired,
                ..
            } => Status::Expired,
            Self::Ended {
                how: Ending::Cancelled,
                ..
            } => Status::Cancelled,
            Self::Ended {
                how: Ending::Failed,
                ..
            }
            | Self::Refused { .. } => Status::Failed,
        }
    }

    /// The hosts that it holds, whether it uses them or is releasing them.
    pub fn allocation(&self) -> Option<&Allocation> {
        match self {
            Self::Refused { .. } => None,
            Self::Preparing { allocation } | Self::Active { allocation, .. } => Some(allocation),
            Self::Queued { releasing, .. } | Self::Ended { releasing, .. } => releasing.as_ref(),
        }
    }

    /// The allocation whose pods should exist.
    pub fn allocation_in_use(&self) -> Option<&Allocation> {
        match self {
            Self::Preparing { allocation } | Self::Active { allocation, .. } => Some(allocation),
            Self::Refused { .. } | Self::Queued { .. } | Self::Ended { .. } => None,
        }
    }

    pub fn lease(&self) -> Option<Lease> {
        match self {
            Self::Refused { .. } | Self::Queued { .. } | Self::Preparing { .. } => None,
            Self::Active { lease, .. } => Some(*lease),
            Self::Ended { lease, .. } => *lease,
        }
    }

    pub fn ended_at(&self) -> Option<Timestamp> {
        match self {
            Self::Refused { at } | Self::Ended { at, .. } => Some(*at),
            Self::Queued { .. } | Self::Preparing { .. } | Self::Active { .. } => None,
        }
    }

    /// When the state last changed. It is for bookkeeping: a time limit names the time that it
    /// counts from.
    pub fn changed_at(&self) -> Timestamp {
        match self {
            Self::Refused { at } | Self::Ended { at, .. } => *at,
            Self::Queued { queued_at, .. } => *queued_at,
            Self::Preparing { allocation } => allocation.granted_at,
            Self::Active { lease, .. } => lease.started_at,
        }
    }

    /// This state, ended now. It keeps its hosts until its pods are gone.
    pub fn ended(&self, how: Ending, at: Timestamp) -> Self {
        Self::Ended {
            how,
            at,
            lease: self.lease(),
            releasing: self.allocation().cloned(),
        }
    }
}
