//! Why the table could not be read or written.

use berth_core::ids::{PoolName, ReservationId};

use crate::keys::Key;

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    /// A condition failed or another transaction was in the way. Nothing was written: read and
    /// decide again.
    #[error("another invocation changed the same items")]
    Conflict,
    /// Nothing was written: wait, then read and decide again.
    #[error("DynamoDB is throttling requests")]
    Throttled,
    /// A write that fails this way may still have landed.
    #[error("DynamoDB request failed")]
    Unavailable(#[source] Box<dyn std::error::Error + Send + Sync>),
    #[error(transparent)]
    BadItem(#[from] BadItem),
    /// Trying again does not help.
    #[error("the reservations of the pool {0} do not match its head")]
    Inconsistent(PoolName),
}

/// An item that this version must not use. The cause never quotes the item, which may hold users'
/// variables.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the item {key} cannot be read: {cause}")]
pub struct BadItem {
    pub key: Key,
    pub cause: String,
    /// A later version wrote it, so it is not corrupt and must not be replaced.
    pub is_newer: bool,
}

impl BadItem {
    pub(crate) fn corrupt(key: &Key, cause: impl Into<String>) -> Self {
        Self {
            key: key.clone(),
            cause: cause.into(),
            is_newer: false,
        }
    }

    /// For a reservation that its pool lists. Records outlive their pool entries, so that is never
    /// a race.
    pub fn missing_record(id: &ReservationId) -> Self {
        Self::corrupt(
            &Key::record(id),
            "it is missing, though its pool lists the reservation",
        )
    }
}

impl StoreError {
    /// Whether nothing was written, and reading and deciding again may succeed.
    pub fn is_worth_retrying(&self) -> bool {
        matches!(self, Self::Conflict | Self::Throttled)
    }

    /// Wraps any failure to get an answer.
    pub fn unavailable(cause: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Self {
        Self::Unavailable(cause.into())
    }
}
