//! Jobs, their tries and their files.

use std::collections::BTreeMap;

use berth_core::decide::job::Template;
use berth_core::identity::Caller;
use berth_core::job::{self, Phase};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::openapi::{RefOr, Schema};
use utoipa::{PartialSchema, ToSchema};

use crate::Note;
use crate::reservation::{NewReservation, hours};

/// A request for a job: the same object that the queue takes.
#[derive(Clone, Debug, Default, Serialize)]
pub struct NewJob {
    /// What each try asks for. It has no `reservation_id`, and needs no keys.
    #[serde(flatten)]
    pub hosts: NewReservation,
    #[serde(flatten)]
    pub work: Work,
}

/// What a job has that a reservation does not.
#[derive(Clone, Debug, Default, Serialize, ToSchema)]
pub struct Work {
    /// Makes the request idempotent.
    #[schema(pattern = "^[A-Za-z0-9]([-_.A-Za-z0-9]{0,61}[A-Za-z0-9])?$")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub job_id: Option<String>,
    /// A line for the shell. A list of words works too.
    #[schema(examples("python train.py"))]
    pub command: String,
    /// Runs on every node before the command runs on any.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub setup: Option<String>,
    /// Paths or patterns inside the job's folder. Without any, every file that changes is a result.
    #[serde(default)]
    pub results: Vec<String>,
    /// Keep errors apart from output in the log, at the price of their order.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub separate_stderr: bool,
    /// A tar archive, uploaded in this many parts under a grant for this id.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub folder_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub folder_parts: Option<u32>,
    /// Indexes, and after % the most that run at once.
    #[schema(examples("0-999%8"))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub array: Option<String>,
    /// How often a task is started again after a lost host.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retries: Option<u32>,
    /// More causes for a retry: `failure` and `timeout`.
    #[serde(default)]
    pub retry_on: Vec<String>,
    /// The ids of jobs that must succeed first.
    #[serde(default)]
    pub after: Vec<String>,
}

impl ToSchema for NewJob {}

/// One object, since two that each refuse unknown fields cannot be joined by `allOf`.
impl PartialSchema for NewJob {
    fn schema() -> RefOr<Schema> {
        let mut schema = NewReservation::schema();
        if let RefOr::T(Schema::Object(object)) = &mut schema
            && let RefOr::T(Schema::Object(work)) = Work::schema()
        {
            object.description =
                Some("A request for a job: the same object that the queue takes.".into());
            object.properties.remove("reservation_id");
            object.properties.extend(work.properties);
            object.required.extend(work.required);
        }
        schema
    }
}

/// A request to stop a job. Its programs get SIGTERM, and its results are stored.
#[derive(Clone, Debug, Default, Serialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct JobCancellation {
    /// Only this task of an array.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub task: Option<u32>,
    /// Shown to its owner.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// Release the hosts even if the results cannot be stored.
    #[serde(default)]
    pub force: bool,
}

/// `queued`, `running`, and then one of the four ends. A retry is `queued` again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum JobState {
    Queued,
    Running,
    Succeeded,
    Failed,
    TimedOut,
    Cancelled,
}

/// A command, and what has become of it. Only its owner and admins see it.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Job {
    pub job_id: String,
    pub name: Option<String>,
    pub owner: String,
    pub user_id: String,
    pub is_yours: bool,
    pub state: JobState,
    /// In a list, only its first 200 bytes.
    pub command: String,
    /// Of the first task that failed or timed out, or else that was cancelled, or else 0. Null if the command never exited.
    pub exit_status: Option<u8>,
    /// Why it ended as it did.
    pub reason: Option<Note>,
    /// What holds it up now, apart from the queue: another job, a limit, a failing upload or NCCL on TCP.
    pub obstacle: Option<Note>,
    /// It has been cancelled, and is still storing its results.
    pub is_stopping: bool,
    /// Empty, and the sizes 0, if the job was refused.
    pub gpu_type: String,
    pub gpu_count: u32,
    pub nodes: u32,
    /// The lease of each try.
    pub duration_hours: f64,
    pub array: Option<String>,
    pub tasks: Tasks,
    pub retries: u32,
    pub after: Vec<String>,
    pub created_at: Timestamp,
    pub started_at: Option<Timestamp>,
    pub ended_at: Option<Timestamp>,
    /// This and the rest are left empty in a list.
    pub setup: Option<String>,
    pub results: Vec<String>,
    pub warnings: Vec<Note>,
    /// The indexes of tasks that were cancelled before they began, and so have no try.
    pub skipped: Vec<u32>,
    /// Oldest first. An array's tries have a route of their own.
    pub tries: Vec<Try>,
}

/// How many of a job's tasks are in each state.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, ToSchema)]
pub struct Tasks {
    pub queued: u32,
    pub running: u32,
    pub succeeded: u32,
    pub failed: u32,
    pub timed_out: u32,
    pub cancelled: u32,
}

/// One start of one task.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Try {
    /// The index in an array, or else 0.
    pub task: u32,
    /// From 1.
    pub number: u32,
    pub reservation_id: String,
    pub state: JobState,
    /// It has ended, and has earned no retry.
    pub is_final: bool,
    pub exit_status: Option<u8>,
    pub reason: Option<Note>,
    /// Once it has ended: that its output showed NCCL falling back to TCP.
    pub warning: Option<Note>,
    pub started_at: Option<Timestamp>,
    pub ended_at: Option<Timestamp>,
}

/// One page of jobs, newest first.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Jobs {
    pub jobs: Vec<Job>,
    /// Only null ends the list; a short or empty page does not.
    pub next_cursor: Option<String>,
}

/// One page of tries, by task and then by number.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Tries {
    pub tries: Vec<Try>,
    pub next_cursor: Option<String>,
}

/// Some of the logs and results of one try, by name.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Files {
    pub files: Vec<File>,
    /// To get the rest, pass the last name as `after`.
    pub has_more: bool,
}

/// One object in the bucket.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct File {
    /// Such as `node-0/logs/00000000.stdout`.
    pub name: String,
    pub bytes: u64,
    /// Anyone who has it can read the file for up to an hour.
    pub url: String,
}

/// S3's signed form for the parts of one folder. Post `fields`, then `key`, then `file`.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct FolderGrant {
    pub url: String,
    pub fields: BTreeMap<String, String>,
    /// A part's key is this, and then `part-00000`, `part-00001` and so on.
    pub prefix: String,
}

impl JobState {
    pub fn is_ended(self) -> bool {
        !matches!(self, Self::Queued | Self::Running)
    }
}

impl From<job::JobState> for JobState {
    fn from(state: job::JobState) -> Self {
        match state {
            job::JobState::Queued => Self::Queued,
            job::JobState::Running => Self::Running,
            job::JobState::Succeeded => Self::Succeeded,
            job::JobState::Failed => Self::Failed,
            job::JobState::TimedOut => Self::TimedOut,
            job::JobState::Cancelled => Self::Cancelled,
        }
    }
}

impl Job {
    /// As a list shows it.
    pub fn summary(job: &job::Job, caller: &Caller) -> Self {
        let has_ended = job.ended_at.is_some();
        let running = job.tasks_in(Phase::Running);
        Self {
            job_id: job.id.to_string(),
            name: job.name.clone(),
            owner: job.owner.to_string(),
            user_id: job.user_id.clone(),
            is_yours: job.owner == caller.owner,
            state: job.state().into(),
            command: job.command_start.clone(),
            exit_status: job.exit_status.filter(|_| has_ended),
            reason: job.reason.as_ref().map(Note::from),
            obstacle: job.obstacle.as_ref().map(Note::from),
            is_stopping: job.cancel.is_some() && !has_ended,
            gpu_type: job.resources.kind.name.clone(),
            gpu_count: job.resources.gpu_count,
            nodes: job.resources.nodes,
            duration_hours: hours(job.resources.lease),
            array: job.array.as_ref().map(ToString::to_string),
            tasks: Tasks {
                queued: (job.open.len() - running + job.tasks_to_come().count()) as u32,
                running: running as u32,
                succeeded: job.ended_tasks.succeeded,
                failed: job.ended_tasks.failed,
                timed_out: job.ended_tasks.timed_out,
                cancelled: job.ended_tasks.cancelled,
            },
            retries: job.retries.most,
            after: job.after.iter().map(ToString::to_string).collect(),
            created_at: job.created_at,
            started_at: job.started_at,
            ended_at: job.ended_at,
            setup: None,
            results: Vec::new(),
            warnings: Vec::new(),
            skipped: Vec::new(),
            tries: Vec::new(),
        }
    }

    pub fn whole(job: &job::Job, template: Template, tries: &[job::Try], caller: &Caller) -> Self {
        let mut whole = Self::summary(job, caller);
        if let Some(program) = template.workload.program {
            whole.command = program.command;
            whole.setup = program.setup;
            whole.results = program.results;
        }
        whole.warnings = template.notices.iter().map(Note::from).collect();
        whole.skipped = job.skipped.iter().copied().collect();
        whole.tries = tries.iter().map(Try::from).collect();
        whole
    }
}

impl From<&job::Try> for Try {
    fn from(one: &job::Try) -> Self {
        Self {
            task: one.task,
            number: one.number,
            reservation_id: one.reservation.to_string(),
            state: one.state.into(),
            is_final: one.is_final,
            exit_status: one.exit_status,
            reason: one.reason.as_ref().map(Note::from),
            warning: one.warning.as_ref().map(Note::from),
            started_at: one.started_at,
            ended_at: one.ended_at,
        }
    }
}
