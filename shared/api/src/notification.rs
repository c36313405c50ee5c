//! What berth tells people without being asked, and how each wants to be told.

use berth_core::notification;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::Note;

/// Something that has happened. The topic and the signed webhooks get the same object.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Notification {
    /// The same in every copy.
    pub id: String,
    /// `starts_soon`, `ready`, `ends_soon`, `ended`, `job_finished`, `start_moved`, `idle`, `shortened`,
    /// `member_lost`, `host_trouble` or `test`. Later versions may add more.
    pub event: String,
    pub at: Timestamp,
    /// The cause, as in a history.
    pub code: String,
    /// For people.
    pub message: String,
    pub owner: String,
    pub user_id: String,
    pub team: Option<String>,
    pub reservation_id: Option<String>,
    pub job_id: Option<String>,
    pub name: Option<String>,
    pub gpu_type: Option<String>,
    pub gpu_count: Option<u32>,
    pub nodes: Option<u32>,
    /// The reservation's status, or a finished job's state.
    pub status: Option<String>,
    /// The start or the end that it announces.
    pub due_at: Option<Timestamp>,
    pub exit_status: Option<u8>,
    pub tasks: Option<EndedTasks>,
}

/// How a finished job's tasks have ended.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, ToSchema)]
pub struct EndedTasks {
    pub succeeded: u32,
    pub failed: u32,
    pub timed_out: u32,
    pub cancelled: u32,
}

/// One page of the caller's notifications, oldest first.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Notifications {
    pub now: Timestamp,
    pub events: Vec<Notification>,
    /// Only null ends the list; a short or empty page does not.
    pub next_cursor: Option<String>,
}

/// How the caller is told.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Preferences {
    pub email: Option<String>,
    /// The member who is mentioned in the operator's Slack channels.
    pub slack_member: Option<String>,
    /// The events that are mailed and mention the member. Null is all of them.
    pub events: Option<Vec<String>>,
    /// Why something that is chosen here has no effect.
    pub warnings: Vec<Note>,
}

/// A field that is left out stays as it is.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct PreferencesChange {
    /// AWS mails it a link, which must be followed first. Empty text removes it.
    pub email: Option<String>,
    /// A member id such as `U012AB3CD`. Empty text removes it.
    pub slack_member: Option<String>,
    /// Names of events, or `all`.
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
