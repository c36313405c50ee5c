//! The topic and the operator's webhooks, and what each of them gets.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use jiff::Timestamp;

use super::{Kind, Notification, Preferences, mailbox};

/// By name.
pub type Webhooks = BTreeMap<String, Webhook>;

/// It is stored apart from the settings, so that no command which prints those can show its
/// secrets.
#[derive(Clone, PartialEq, Eq)]
pub struct Webhook {
    /// A secret too, since Slack's is all that it takes to post.
    pub url: String,
    pub format: WebhookFormat,
    /// `None` is all.
    pub events: Option<BTreeSet<Kind>>,
}

#[derive(Clone, PartialEq, Eq)]
pub enum WebhookFormat {
    Slack,
    /// The notification's JSON, signed with a key that is written in Base64.
    Json {
        signing_key: String,
    },
}

#[derive(Clone, Copy)]
pub enum Destination<'a> {
    Topic,
    Webhook(&'a str, &'a Webhook),
}

/// A notification that waits in one destination's queue.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Addressed {
    pub notification: Notification,
    /// Its owner's mailbox for the topic, or member id for Slack, if the owner wants this kind.
    pub recipient: Option<String>,
    /// Its time for retries counts from here.
    pub queued_at: Timestamp,
    /// Set once the destination has rejected it, so that it does not use up the time of newer ones.
    pub retry_at: Option<Timestamp>,
}

impl Addressed {
    /// After a rejection it waits for half as long as it has so far.
    pub fn rejected(&self, now: Timestamp) -> Self {
        Self {
            retry_at: Some(now + now.duration_since(self.queued_at) / 2),
            ..self.clone()
        }
    }
}

/// A destination's run of failures.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Outage {
    pub since: Timestamp,
    pub error: String,
    /// How many notifications have been given up.
    pub dropped: u32,
}

impl<'a> Destination<'a> {
    pub fn all(has_topic: bool, webhooks: &'a Webhooks) -> Vec<Self> {
        let webhooks = webhooks
            .iter()
            .map(|(name, webhook)| Self::Webhook(name, webhook));
        has_topic
            .then_some(Self::Topic)
            .into_iter()
            .chain(webhooks)
            .collect()
    }

    /// It names the destination's queue in the table, and the destination to the operator.
    pub fn name(self) -> String {
        match self {
            Self::Topic => "topic".to_owned(),
            Self::Webhook(name, _) => format!("webhook {name}"),
        }
    }

    /// `None` if the operator has not chosen this kind for it.
    pub fn address(
        self,
        notification: &Notification,
        owner: &Preferences,
        now: Timestamp,
    ) -> Option<Addressed> {
        let kind = notification.kind;
        let recipient = match self {
            Self::Topic => owner.email.as_deref().map(mailbox),
            Self::Webhook(
                _,
                Webhook {
                    events: Some(chosen),
                    ..
                },
            ) if kind != Kind::Test && !chosen.contains(&kind) => {
                return None;
            }
            Self::Webhook(
                _,
                Webhook {
                    format: WebhookFormat::Slack,
                    ..
                },
            ) => owner.slack_member.clone(),
            Self::Webhook(
                _,
                Webhook {
                    format: WebhookFormat::Json { .. },
                    ..
                },
            ) => None,
        };
        Some(Addressed {
            retry_at: None,
            notification: notification.clone(),
            recipient: recipient.filter(|_| owner.wants(kind)),
            queued_at: now,
        })
    }
}

/// It leaves out the URL and the key.
impl fmt::Debug for Webhook {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter
            .debug_struct("Webhook")
            .field("events", &self.events)
            .finish_non_exhaustive()
    }
}
