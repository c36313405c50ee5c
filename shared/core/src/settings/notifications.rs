//! When owners are reminded, and how long a notification is retried.

use jiff::SignedDuration;
use serde::Deserialize;

use super::duration::{DAY, duration};

/// Webhooks are not here, because their URLs are secrets. See [`crate::notification::Webhook`].
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Notifications {
    /// Whether they are published to the stack's SNS topic, which also sends the email.
    pub topic: bool,
    /// How long before a promised start its owner is reminded.
    #[serde(deserialize_with = "duration")]
    pub starts_soon: SignedDuration,
    /// The same for the end of a lease.
    #[serde(deserialize_with = "duration")]
    pub ends_soon: SignedDuration,
    #[serde(deserialize_with = "duration")]
    pub retry_for: SignedDuration,
}

impl Default for Notifications {
    fn default() -> Self {
        Self {
            topic: true,
            starts_soon: SignedDuration::from_mins(15),
            ends_soon: SignedDuration::from_mins(30),
            retry_for: SignedDuration::from_hours(6),
        }
    }
}

impl Notifications {
    pub(super) fn faults(&self) -> [(bool, &'static str); 1] {
        let allowed = SignedDuration::from_mins(5)..=DAY * 7;
        [(
            !allowed.contains(&self.retry_for),
            "notifications.retry_for must be 5m to 7d",
        )]
    }
}
