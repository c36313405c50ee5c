//! What berth tells people without being asked, and how each wants to be told.

use berth_core::notification;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::Note;

/// An event that berth tells its owner of. The SNS topic and signed webhooks get the same object.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Notification {
    /// The notification's id. It is the same in every copy, so it identifies a repeat.
    pub id: String,
    /// What happened: `starts_soon`, `ready`, `ends_soon`, `ended`, `job_finished`, `start_moved`,
    /// `idle`, `shortened`, `member_lost`, `host_trouble` or `test`. Later versions may add more.
    pub event: String,
    /// When the event happened.
    pub at: Timestamp,
    /// A stable code for the cause, the same as in a reservation's history.
    pub code: String,
    /// The explanation for people. Its wording may change.
    pub message: String,
    /// The owner's id, as AWS identifies them.
    pub owner: String,
    /// The owner's name, for display only.
    pub user_id: String,
    /// The team that the reservation or job counts against, if any.
    pub team: Option<String>,
    /// The id of the reservation that the event is about, if any.
    pub reservation_id: Option<String>,
    /// The id of the job that the event is about, if any.
    pub job_id: Option<String>,
    /// The name of the reservation or job, if it has one.
    pub name: Option<String>,
    /// The type that the reservation or job asked for. Null for a test.
    pub gpu_type: Option<String>,
    /// The number of GPUs or MIG slices on each host. Null for a test.
    pub gpu_count: Option<u32>,
    /// The number of hosts. Null for a test.
    pub nodes: Option<u32>,
    /// The reservation's status, or a finished job's state.
    pub status: Option<String>,
    /// The time of the start or the end that the notification announces, if any.
    pub due_at: Option<Timestamp>,
    /// A finished job's exit status, if its command exited.
    pub exit_status: Option<u8>,
    /// How a finished job's tasks ended. Null for other events.
    pub tasks: Option<EndedTasks>,
}

/// How many of a finished job's tasks ended in each way.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, ToSchema)]
pub struct EndedTasks {
    /// The number of tasks that succeeded.
    pub succeeded: u32,
    /// The number of tasks that failed.
    pub failed: u32,
    /// The number of tasks that ran out of time.
    pub timed_out: u32,
    /// The number of tasks that were cancelled.
    pub cancelled: u32,
}

/// One page of the caller's notifications.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Notifications {
    /// The server's time when it answered.
    pub now: Timestamp,
    /// The notifications on this page, oldest first.
    pub events: Vec<Notification>,
    /// Pass this as `cursor` to get the next page. Only null ends the list; a short or empty page
    /// does not.
    pub next_cursor: Option<String>,
}

/// How the caller is notified.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Preferences {
    /// The address to which notifications are mailed, if any.
    pub email: Option<String>,
    /// The Slack member id that is mentioned in the operator's channels, if any.
    pub slack_member: Option<String>,
    /// The events that are mailed and that mention the Slack member. Null means all events.
    pub events: Option<Vec<String>>,
    /// Why a preference has no effect in this installation.
    pub warnings: Vec<Note>,
}

/// A change to how the caller is notified. A field that is left out stays as it is.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct PreferencesChange {
    /// The address to mail. AWS sends it a confirmation link, which must be followed first. An
    /// empty string removes the address.
    pub email: Option<String>,
    /// A Slack member id, such as `U012AB3CD`. An empty string removes it.
    pub slack_member: Option<String>,
    /// The names of the events to be notified of, or `all`.
    pub events: Option<Vec<String>>,
}

impl From<notification::Notification> for Notification {
    fn from(one: notification::Notification) -> Self {
        let tasks = one.tasks.map(|tasks| EndedTasks {
            succeeded: tasks.succeeded,
            failed: tasks.failed,
            timed_out: tasks.timed_out,
            cancelled: tasks.cancelled,
        });
        Self {
            id: one.id,
            event: one.kind.to_string(),
            at: one.at,
            code: one.code.to_string(),
            message: one.message,
            owner: one.owner.into(),
            user_id: one.user_id,
            team: one.team,
            reservation_id: one.reservation_id.map(String::from),
            job_id: one.job_id.map(String::from),
            name: one.name,
            gpu_type: one.gpu_type,
            gpu_count: one.gpu_count,
            nodes: one.nodes,
            status: one.status,
            due_at: one.due_at,
            exit_status: one.exit_status,
            tasks,
        }
    }
}
