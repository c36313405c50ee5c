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

/// A request for a job. The request queue takes the same object.
#[derive(Clone, Debug, Default, Serialize)]
pub struct NewJob {
    /// What each try asks for. It has no `reservation_id`, and needs no keys.
    #[serde(flatten)]
    pub hosts: NewReservation,
    #[serde(flatten)]
    pub work: Work,
}

/// The fields that a job's request has beside those of a reservation.
#[derive(Clone, Debug, Default, Serialize, ToSchema)]
pub struct Work {
    /// The id for the new job: up to 63 letters, digits and `-_.`. Repeating a request with the
    /// same id makes no second job. By default berth makes a UUID.
    #[schema(pattern = "^[A-Za-z0-9]([-_.A-Za-z0-9]{0,61}[A-Za-z0-9])?$")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub job_id: Option<String>,
    /// The shell command to run on every node, of up to 32 KiB. A list of words is accepted too.
    #[schema(examples("python train.py"))]
    pub command: String,
    /// A shell command, of up to 32 KiB, that runs on every node before `command` runs on any. None
    /// by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub setup: Option<String>,
    /// Paths or patterns inside the job's folder to store as results: at most 64, of up to 512
    /// bytes each, without `**`. By default every file that changes is a result.
    #[serde(default)]
    pub results: Vec<String>,
    /// Keep standard error apart from standard output in the log, which loses the order between
    /// them. False by default.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub separate_stderr: bool,
    /// The id under which a tar archive of the job's folder was uploaded, with a grant from `POST
    /// /v1/folders/{id}/grant`. It needs `folder_parts`. By default nothing is unpacked.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub folder_id: Option<String>,
    /// The number of parts in which that archive was uploaded, from 1 to 128. It needs `folder_id`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub folder_parts: Option<u32>,
    /// Run one task for each of these indexes: at most 10,000 tasks, with indexes up to 9,999,999.
    /// A number after `%` is the most that run at once. It cannot be combined with `start_at`. By
    /// default the job has one task.
    #[schema(examples("0-999%8"))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub array: Option<String>,
    /// How many times a task is tried again after a lost host, or a start that failed because of
    /// its hosts: from 0 to 100. The default is 0.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retries: Option<u32>,
    /// Further causes for a retry: `failure`, `timeout` or both. It needs `retries` above 0. None
    /// by default.
    #[serde(default)]
    pub retry_on: Vec<String>,
    /// The ids of the caller's jobs that must succeed before this one starts: at most 64. It cannot
    /// be combined with `start_at`. None by default.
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
                Some("A request for a job. The request queue takes the same object.".into());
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
    /// The index of the one task of an array to cancel. By default the whole job is cancelled.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub task: Option<u32>,
    /// Why the job is cancelled, in up to 512 bytes. Its owner is shown this.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// Release the hosts even if the results cannot be stored. False by default.
    #[serde(default)]
    pub force: bool,
}

/// The state of a job or of one try. It is `queued`, then `running`, and ends as `succeeded`,
/// `failed`, `timed_out` or `cancelled`. A job that waits for a retry is `queued` again.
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

/// A command that berth runs on reserved hosts, and its present state. Only its owner and admins
/// see it.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Job {
    /// The job's id.
    pub job_id: String,
    /// The name that the request gave, for display.
    pub name: Option<String>,
    /// The owner's id, as AWS identifies them.
    pub owner: String,
    /// The owner's name, for display only.
    pub user_id: String,
    /// Whether the caller is the owner.
    pub is_yours: bool,
    /// The state of the whole job. An array succeeds only if all its tasks do.
    pub state: JobState,
    /// The shell command. A list of jobs has only its first 200 bytes.
    pub command: String,
    /// The exit status of the first task that failed or timed out, or else of the first that was
    /// cancelled, or else 0. Null until the job has ended, and if the command never exited.
    pub exit_status: Option<u8>,
    /// Why the job ended as it did. For an array, this is the reason of the task that gives
    /// `exit_status`.
    pub reason: Option<Note>,
    /// What holds the job up now, apart from the queue: another job, a limit, missing hosts, a
    /// failing upload or NCCL on TCP.
    pub obstacle: Option<Note>,
    /// Whether the job has been cancelled and is still storing its results.
    pub is_stopping: bool,
    /// The type that each try asks for. If the job was refused, this is empty and the sizes are 0.
    pub gpu_type: String,
    /// The number of GPUs or MIG slices on each host. 0 for a CPU type.
    pub gpu_count: u32,
    /// The number of hosts of each try.
    pub nodes: u32,
    /// The length of each try's lease.
    pub duration_hours: f64,
    /// The indexes of the array, and after `%` the most tasks that run at once. Null if the job is
    /// not an array.
    pub array: Option<String>,
    /// How many of the job's tasks are in each state.
    pub tasks: Tasks,
    /// How many times each task may be tried again.
    pub retries: u32,
    /// The ids of the jobs that must succeed first.
    pub after: Vec<String>,
    /// When the job was submitted.
    pub created_at: Timestamp,
    /// When the job's first try started. Null until then.
    pub started_at: Option<Timestamp>,
    /// When the job ended. Null until then.
    pub ended_at: Option<Timestamp>,
    /// The shell command that runs before `command`, if any. Null in a list of jobs.
    pub setup: Option<String>,
    /// The paths or patterns that are stored as results. Empty if every changed file is stored, and
    /// in a list of jobs.
    pub results: Vec<String>,
    /// Warnings about the request. Empty in a list of jobs.
    pub warnings: Vec<Note>,
    /// The indexes of tasks that were cancelled before they began, and so have no try. Empty in a
    /// list of jobs.
    pub skipped: Vec<u32>,
    /// The job's tries, oldest first. Empty in a list of jobs, and for an array, whose tries are at
    /// `GET /v1/jobs/{id}/tries`.
    pub tries: Vec<Try>,
}

/// How many of a job's tasks are in each state.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, ToSchema)]
pub struct Tasks {
    /// The number of tasks that are waiting or starting.
    pub queued: u32,
    /// The number of tasks that are running.
    pub running: u32,
    /// The number of tasks that succeeded.
    pub succeeded: u32,
    /// The number of tasks that failed.
    pub failed: u32,
    /// The number of tasks that ran out of time.
    pub timed_out: u32,
    /// The number of tasks that were cancelled.
    pub cancelled: u32,
}

/// One run of one task of a job. Each try is a reservation.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Try {
    /// The task's index in an array, or else 0.
    pub task: u32,
    /// Which try of the task this is. The first is 1.
    pub number: u32,
    /// The id of the try's reservation.
    pub reservation_id: String,
    /// The state of this try.
    pub state: JobState,
    /// Whether the try has ended and its task is not tried again.
    pub is_final: bool,
    /// The command's exit status. Null if the command has not exited.
    pub exit_status: Option<u8>,
    /// Why the try ended. Null until then.
    pub reason: Option<Note>,
    /// A warning that the try's output showed NCCL falling back to TCP. It is set only once the try
    /// has ended.
    pub warning: Option<Note>,
    /// When the try started. Null until then.
    pub started_at: Option<Timestamp>,
    /// When the try ended. Null until then.
    pub ended_at: Option<Timestamp>,
}

/// One page of a list of jobs.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Jobs {
    /// The jobs on this page, newest first.
    pub jobs: Vec<Job>,
    /// Pass this as `cursor` to get the next page. Only null ends the list; a short or empty page
    /// does not.
    pub next_cursor: Option<String>,
}

/// One page of a job's tries.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Tries {
    /// The tries on this page, by task and then by number.
    pub tries: Vec<Try>,
    /// Pass this as `cursor` to get the next page. Only null ends the list; a short or empty page
    /// does not.
    pub next_cursor: Option<String>,
}

/// One page of the logs and results of one try.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Files {
    /// The files on this page, by name.
    pub files: Vec<File>,
    /// Whether more files follow. To get them, pass the last file's name as `after`.
    pub has_more: bool,
}

/// One stored log or result of a try.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct File {
    /// The file's name, such as `node-0/logs/00000000.stdout`.
    pub name: String,
    /// The file's size in bytes.
    pub bytes: u64,
    /// A signed URL. Anyone who has it can read the file for up to an hour.
    pub url: String,
}

/// A signed S3 form for uploading the parts of one folder. For each part, post `fields`, then
/// `key`, then `file`.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct FolderGrant {
    /// The URL to post the form to.
    pub url: String,
    /// The form fields to send with every part.
    pub fields: BTreeMap<String, String>,
    /// The start of each part's `key`. Add `part-00000`, `part-00001` and so on.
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
