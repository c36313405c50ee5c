//! Hosts that take no new reservation, and the evidence that leads to a quarantine.

use jiff::Timestamp;

use crate::facts::QuarantineCause;
use crate::ids::{HostName, OwnerId};

/// Keeps new reservations off a host. Those that are on it run to their end.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum HostBlock {
    /// By an admin, until an admin restores the host.
    Drain { host: HostName, reason: String },
    /// By berth, for a fault of the host's.
    Quarantine(Quarantine),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Quarantine {
    pub host: HostName,
    pub reason: String,
    pub until: Timestamp,
}

impl HostBlock {
    pub fn host(&self) -> &HostName {
        match self {
            Self::Drain { host, .. } | Self::Quarantine(Quarantine { host, .. }) => host,
        }
    }

    /// A drain has no end.
    pub fn until(&self) -> Option<Timestamp> {
        match self {
            Self::Drain { .. } => None,
            Self::Quarantine(quarantine) => Some(quarantine.until),
        }
    }

    pub fn is_in_force(&self, now: Timestamp) -> bool {
        self.until().is_none_or(|until| now < until)
    }
}

impl Quarantine {
    pub(crate) fn new(host: &HostName, cause: &QuarantineCause, until: Timestamp) -> Self {
        Self {
            host: host.clone(),
            reason: cause.to_string(),
            until,
        }
    }
}

/// Planned maintenance. No lease is granted or extended into it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Window {
    pub host: HostName,
    pub reason: String,
    pub from: Timestamp,
    /// Without one, it lasts until an admin restores the host.
    pub until: Option<Timestamp>,
}

/// One owner's latest failed start on one host.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FailedStart {
    pub host: HostName,
    pub owner: OwnerId,
    pub at: Timestamp,
    pub cause: String,
}
