//! What berth tells people without being asked, and where it sends that.
//!
//! A notification is committed with the change that it tells of. Its JSON is both stored and sent,
//! so no field is ever renamed or removed.

mod destination;
mod preferences;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

pub use self::destination::{Addressed, Destination, Outage, Webhook, WebhookFormat, Webhooks};
pub use self::preferences::{Preferences, PreferencesChange, mailbox};
use crate::explain;
use crate::facts::{Code, Event, JobNews, Note, NotifyError, Warning};
use crate::identity::Caller;
use crate::ids::{JobId, OwnerId, ReservationId};
use crate::job::{Job, Tally};
use crate::reservation::Summary;
use crate::resources::Resources;
use crate::text::printable;

/// The variants' comments are the text of docs/reference/events.md.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    strum::Display,
    strum::EnumIter,
    strum::EnumMessage,
    strum::EnumString,
    strum::VariantNames,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Kind {
    /// The promised start is near: 15 minutes away, by default. `due_at` is that start.
    StartsSoon,
    /// The reservation is active. `due_at` is the end of the lease.
    Ready,
    /// The lease ends soon: in 30 minutes, by default. It is sent again after an extension of at
    /// least that long. `due_at` is that end.
    EndsSoon,
    /// The reservation expired, failed, or was cancelled, reclaimed or refused. `code` says which.
    Ended,
    /// A job or a whole array has ended.
    JobFinished,
    /// The promised start moved later. `due_at` is the new start, if there is one.
    StartMoved,
    /// The reservation is idle. `due_at` is when it will be reclaimed, if it will be.
    Idle,
    /// An admin shortened the lease. `due_at` is the new end.
    Shortened,
    /// A group lost a node, or the node's replacement did not start.
    MemberLost,
    /// One of the reservation's hosts is unhealthy.
    HostTrouble,
    /// Sent by `berth notify --test`, at most once a minute. It passes every filter.
    Test,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Notification {
    /// The same in every copy.
    pub id: String,
    #[serde(rename = "event")]
    pub kind: Kind,
    pub at: Timestamp,
    pub code: Code,
    pub message: String,
    pub owner: OwnerId,
    pub user_id: String,
    pub team: Option<String>,
    pub reservation_id: Option<ReservationId>,
    pub job_id: Option<JobId>,
    pub name: Option<String>,
    pub gpu_type: Option<String>,
    pub gpu_count: Option<u32>,
    pub nodes: Option<u32>,
    /// The reservation's status, or a finished job's state.
    pub status: Option<String>,
    /// The start or the end that it announces.
    pub due_at: Option<Timestamp>,
    pub exit_status: Option<u8>,
    /// For a finished job.
    pub tasks: Option<Tally>,
}

impl Kind {
    /// Reads a name as people type it, with hyphens or underscores.
    pub fn parse(name: &str) -> Result<Self, NotifyError> {
        let known = <Self as strum::VariantNames>::VARIANTS;
        let name = name.trim();
        let kind = name.to_lowercase().replace('-', "_").parse();
        kind.map_err(|_| NotifyError::UnknownEvent {
            name: name.to_owned(),
            known,
        })
    }

    /// The kind of notification that an event is, with the time that it announces.
    fn of(event: &Event, after: &Summary) -> Option<(Self, Option<Timestamp>)> {
        Some(match event {
            Event::StartsSoon { at } => (Self::StartsSoon, Some(*at)),
            Event::Ready { .. } => (Self::Ready, after.expires_at()),
            Event::EndsSoon { at, .. } => (Self::EndsSoon, Some(*at)),
            Event::StartMoved { to, .. } => (Self::StartMoved, *to),
            Event::Warned(Warning::Idle { reclaim_at, .. }) => (Self::Idle, *reclaim_at),
            Event::Warned(Warning::Shortened { ends_at, .. }) => (Self::Shortened, Some(*ends_at)),
            Event::Warned(Warning::MembersLost { .. } | Warning::ReplacementFailed { .. }) => {
                (Self::MemberLost, None)
            }
            Event::Warned(Warning::HostsDegraded { .. }) => (Self::HostTrouble, None),
            Event::Refused(_)
            | Event::Cancelled { .. }
            | Event::ReleasedFromPod
            | Event::Reclaimed { .. }
            | Event::Expired
            | Event::Failed(_) => (Self::Ended, None),
            Event::Queued
            | Event::Booked
            | Event::Granted { .. }
            | Event::Progressed(_)
            | Event::AttemptFailed(_)
            | Event::PartialGroupReleased { .. }
            | Event::Extended { .. }
            | Event::Kept { .. }
            | Event::Shared { .. }
            | Event::Unshared { .. }
            | Event::Replacing { .. }
            | Event::Replaced { .. }
            | Event::IdleWarningWithdrawn
            | Event::KeysAdded { .. }
            | Event::ChangeRefused(_)
            | Event::Warned(_)
            | Event::Recovered(_)
            | Event::Promoted
            | Event::BookingRestored
            | Event::JobStopping { .. }
            | Event::JobFinished { .. }
            | Event::PodsForcedOut
            | Event::Released { .. } => return None,
        })
    }
}

impl Notification {
    /// The notification for one event of a reservation, if it gets one. `number` is the event's.
    ///
    /// A job tells of its own end, and an array tells only of that and of what an admin does to a
    /// task.
    pub(crate) fn of_event(
        event: &Event,
        number: &str,
        after: &Summary,
        at: Timestamp,
    ) -> Option<Self> {
        let (kind, due_at) = Kind::of(event, after)?;
        if after
            .job
            .as_ref()
            .is_some_and(|job| kind == Kind::Ended || job.task.is_some() && kind != Kind::Shortened)
        {
            return None;
        }
        let note = match due_at {
            Some(end) if kind == Kind::Ready => explain::ready_until(&event.note(), end),
            _ => event.note(),
        };
        let source = format!("reservation {} {} {number}", after.id, after.created_at);
        let notification = Self {
            reservation_id: Some(after.id.clone()),
            job_id: after.job.as_ref().map(|job| job.job.clone()),
            name: after.name.clone(),
            status: Some(after.status().to_string()),
            due_at,
            ..Self::new(&source, kind, note, (&after.owner, &after.user_id), at)
        };
        Some(notification.with_size(&after.resources))
    }

    /// The notification for a job that has ended.
    pub fn of_job(job: &Job) -> Option<Self> {
        let news = JobNews::Finished {
            tasks: job.ended_tasks,
            is_array: job.array.is_some(),
            reason: job.reason.clone(),
        };
        let source = format!("job {} {}", job.id, job.created_at);
        let notification = Self {
            job_id: Some(job.id.clone()),
            name: job.name.clone(),
            status: Some(job.state().to_string()),
            exit_status: job.exit_status,
            tasks: Some(job.ended_tasks),
            ..Self::new(
                &source,
                Kind::JobFinished,
                news.note(),
                (&job.owner, &job.user_id),
                job.ended_at?,
            )
        };
        Some(notification.with_size(&job.resources))
    }

    /// All of one owner's tests in one minute are the same, so that nobody can flood a channel.
    pub fn test(caller: &Caller, now: Timestamp) -> Self {
        let minute = Timestamp::from_second(now.as_second() / 60 * 60).unwrap_or(now);
        let source = format!("test {} {minute}", caller.owner);
        Self::new(
            &source,
            Kind::Test,
            explain::test(),
            (&caller.owner, &caller.user_id),
            minute,
        )
    }

    fn new(
        source: &str,
        kind: Kind,
        note: Note,
        (owner, user_id): (&OwnerId, &str),
        at: Timestamp,
    ) -> Self {
        Self {
            id: Uuid::new_v5(&Uuid::NAMESPACE_OID, source.as_bytes()).to_string(),
            kind,
            at,
            code: note.code,
            message: note.message,
            owner: owner.clone(),
            user_id: user_id.to_owned(),
            team: None,
            reservation_id: None,
            job_id: None,
            name: None,
            gpu_type: None,
            gpu_count: None,
            nodes: None,
            status: None,
            due_at: None,
            exit_status: None,
            tasks: None,
        }
    }

    /// A request that was refused has no size.
    fn with_size(self, resources: &Resources) -> Self {
        if resources.nodes == 0 {
            return self;
        }
        Self {
            team: resources.team.clone(),
            gpu_type: Some(resources.kind.name.clone()),
            gpu_count: Some(resources.gpu_count),
            nodes: Some(resources.nodes),
            ..self
        }
    }

    /// The short id of its job or its reservation. It has only the characters of a label.
    pub fn subject_id(&self) -> Option<&str> {
        let of_reservation = self.reservation_id.as_ref().map(ReservationId::short);
        self.job_id.as_ref().map(JobId::short).or(of_reservation)
    }

    /// One line for people, such as `ada, train (3f2a9c1b): Its time ran out.`
    pub fn text(&self) -> String {
        let subject = match (&self.name, self.subject_id()) {
            (Some(name), Some(id)) => format!(", {name} ({id})"),
            (None, Some(id)) => format!(", {id}"),
            (_, None) => String::new(),
        };
        printable(&format!("{}{subject}: {}", self.user_id, self.message))
    }
}

#[cfg(test)]
mod tests;
