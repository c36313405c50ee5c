//! No event is lost: whatever happens to a reservation or a job reaches every receiver, under one id.

use std::collections::{BTreeMap, BTreeSet};

use berth_core::facts::Code;
use berth_core::job::Job;
use berth_core::notification::Notification;
use berth_core::reservation::{Record, Status};
use jiff::Timestamp;

use super::{Checker, is_over, new_history};
use crate::trouble::Kind;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Receiver {
    Topic,
    Webhook,
}

/// A reservation's or a job's id, and an event's name.
type Subject = (String, String);

#[derive(Default)]
pub(super) struct Notifications {
    /// How often each has really happened, going by the records.
    owed: BTreeMap<Subject, usize>,
    /// The distinct ids that have arrived.
    received: BTreeMap<(Receiver, Subject), BTreeSet<String>>,
}

impl Checker {
    pub(super) fn owe_notifications(&mut self, before: Option<&Record>, after: &Record) {
        let summary = &after.summary;

        let was = before.map(|before| &before.summary);
        let is_new = |holds: fn(Status) -> bool| {
            holds(summary.status()) && !was.is_some_and(|was| holds(was.status()))
        };
        let mut events = Vec::new();
        events.extend(is_new(|status| status == Status::Active).then_some("ready"));
        events.extend((is_new(is_over) && summary.job.is_none()).then_some("ended"));
        for item in new_history(before, after) {
            events.extend(match item.note.code {
                Code::StartMoved => Some("start_moved"),
                Code::Idle => Some("idle"),
                Code::Shortened => Some("shortened"),
                // A job's try that ends for a loss has the same code, and its job tells of that end.
                Code::MemberLost if summary.status() == Status::Active => Some("member_lost"),
                Code::HostDegraded => Some("host_trouble"),
                _ => None,
            });
        }
        // A reminder is not in the history.
        if summary.reminded_of.is_some()
            && was.is_some_and(|was| was.reminded_of != summary.reminded_of)
            && events.is_empty()
        {
            self.count("reminded");
            events.push(if summary.status() == Status::Active {
                "ends_soon"
            } else {
                "starts_soon"
            });
        }
        if summary.job.as_ref().is_some_and(|job| job.task.is_some()) {
            events.retain(|event| *event == "shortened");
        }
        for event in events {
            *self
                .notifications
                .owed
                .entry((summary.id.to_string(), event.to_owned()))
                .or_default() += 1;
        }
    }

    pub(super) fn owe_end_of_job(&mut self, job: &Job) {
        if job.ended_at.is_some() {
            self.notifications
                .owed
                .insert((job.id.to_string(), "job_finished".to_owned()), 1);
        }
    }

    pub fn received(&mut self, receiver: Receiver, notification: &Notification) {
        let id = notification
            .reservation_id
            .as_deref()
            .or(notification.job_id.as_deref());
        let subject = (
            id.unwrap_or_default().to_owned(),
            notification.kind.to_string(),
        );
        let owed = self
            .notifications
            .owed
            .get(&subject)
            .copied()
            .unwrap_or_default();
        let ids = self
            .notifications
            .received
            .entry((receiver, subject.clone()))
            .or_default();
        let is_first_copy = ids.insert(notification.id.clone());
        // A record that an admin rebuilds ends a second time.
        if ids.len() > owed && notification.code != Code::RecordLost && !self.was_damaged {
            self.fail(format!(
                "events: {subject:?} was told more often than it happened"
            ));
        }
        self.count(if is_first_copy {
            "a notification arrived"
        } else {
            "a notification arrived again"
        });
    }

    /// Those that have yet to reach a receiver.
    pub(super) fn unsent(&self, receiver: Receiver) -> impl Iterator<Item = String> {
        let owed = self.notifications.owed.iter();
        owed.filter_map(move |(subject, owed)| {
            let received = self
                .notifications
                .received
                .get(&(receiver, subject.clone()))
                .map_or(0, BTreeSet::len);
            (received < *owed)
                .then(|| format!("{subject:?} has not reached the {receiver:?} after {received}"))
        })
    }

    /// Those that nothing keeps from it. One receiver that is down is no excuse for the other.
    pub(super) fn stalled_notifications(&self, now: Timestamp) -> Vec<String> {
        let lasts = |kind: Kind| self.troubles_at(now).any(|trouble| *trouble == kind);
        if self.is_damaged("settings") || lasts(Kind::NewerSettings) {
            return Vec::new();
        }
        let to_webhook = self
            .unsent(Receiver::Webhook)
            .filter(|_| !lasts(Kind::WebhookDown));
        self.unsent(Receiver::Topic).chain(to_webhook).collect()
    }
}
