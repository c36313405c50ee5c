//! Notifications, their destinations, and owners' preferences.

use std::collections::BTreeSet;

use berth_core::notification::{
    Addressed, Kind, Notification, Outage, Preferences, Webhook, WebhookFormat,
};
use jiff::Timestamp;

use super::persist::{Impossible, Persist, shape};
use crate::stored_as_is;

// Receivers get them in the same form, so that form is fixed already.
stored_as_is!(Notification, BTreeSet<Kind>);

shape! {
    struct StoredAddressed for Addressed {
        "notification" => notification: Notification,
        "recipient" => recipient: Option<String>,
        "queued_at" => queued_at: Timestamp,
        "retry_at" => retry_at: Option<Timestamp>,
    }
}

shape! {
    struct StoredPreferences for Preferences {
        "email" => email: Option<String>,
        "slack_member" => slack_member: Option<String>,
        "events" => events: Option<BTreeSet<Kind>>,
    }
}

shape! {
    struct StoredWebhook for Webhook {
        "url" => url: String,
        "format" => format: WebhookFormat,
        "events" => events: Option<BTreeSet<Kind>>,
    }
}

shape! {
    enum StoredWebhookFormat for WebhookFormat {
        "slack" => Slack,
        "json" => Json { "signing_key" => signing_key: String },
    }
}

shape! {
    struct StoredOutage for Outage {
        "since" => since: Timestamp,
        "error" => error: String,
        "dropped" => dropped: u32,
    }
}
