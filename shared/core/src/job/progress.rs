//! How far a job, its tasks and their tries have come.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use super::array::Array;
use crate::facts::{JobStop, Note, Tally};
use crate::ids::{JobId, OwnerId, ReservationId};
use crate::resources::Resources;

/// The state of a job, or of one try.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "snake_case")]
pub enum JobState {
    Queued,
    Running,
    Succeeded,
    Failed,
    TimedOut,
    Cancelled,
}

/// A job without its workload. Its size follows the tasks that are open, and not the array's.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Job {
    pub id: JobId,
    pub owner: OwnerId,
    pub user_id: String,
    pub name: Option<String>,
    pub created_at: Timestamp,
    /// Tells a repeat of the message from another job that reuses the id.
    pub fingerprint: String,
    /// Of each try. They are empty if the job was refused.
    pub resources: Resources,
    /// The start of the command, for lists.
    pub command_start: String,
    pub array: Option<Array>,
    pub retries: Retries,
    /// The jobs that must succeed first.
    pub after: Vec<JobId>,
    /// Those of them that have yet to.
    pub awaited: Vec<JobId>,
    /// How many tasks have been opened, given up or passed over. They are taken in the order of
    /// their indexes.
    pub tasks_begun: u32,
    /// The indexes of tasks that were cancelled before they began. They count as ended.
    pub skipped: BTreeSet<u32>,
    /// By index. The one task of a job without an array has the index 0.
    pub open: BTreeMap<u32, OpenTask>,
    pub ended_tasks: Tally,
    pub cancel: Option<Cancel>,
    /// What holds it up now.
    pub obstacle: Option<Note>,
    /// Since when its next try has been refused because the cluster has no such hosts.
    pub without_hosts_since: Option<Timestamp>,
    /// Of the first task that failed or timed out, or else the first that was cancelled, or else
    /// the latest.
    pub reason: Option<Note>,
    pub exit_status: Option<u8>,
    pub started_at: Option<Timestamp>,
    pub ended_at: Option<Timestamp>,
}

/// When a task is tried again. A lost host or pod always qualifies, as does a start that failed
/// because of its hosts. A bad image or a pod that Kubernetes rejects never does.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Retries {
    pub most: u32,
    pub on_failure: bool,
    pub on_timeout: bool,
}

/// A task that has begun and has not ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OpenTask {
    /// From 1.
    pub try_number: u32,
    /// Absent while a retry has yet to be made.
    pub reservation: Option<ReservationId>,
    pub phase: Phase,
    /// Of this task alone.
    pub cancel: Option<Cancel>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Queued,
    Starting,
    Running,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cancel {
    pub by: OwnerId,
    pub reason: Option<String>,
    /// The hosts are released even if the results have not been stored.
    pub is_forced: bool,
}

/// What is kept of one try of one task.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Try {
    pub task: u32,
    pub number: u32,
    pub reservation: ReservationId,
    pub state: JobState,
    /// It has ended, and has earned no retry.
    pub is_final: bool,
    pub exit_status: Option<u8>,
    pub reason: Option<Note>,
    /// Once it has ended: that its output showed NCCL falling back to sockets.
    pub warning: Option<Note>,
    pub started_at: Option<Timestamp>,
    pub ended_at: Option<Timestamp>,
}

/// What a reservation knows of the try that it is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct JobTry {
    pub job: JobId,
    /// The index, in an array.
    pub task: Option<u32>,
    pub number: u32,
    /// Once this is set, every node stops its programs and stores its results.
    pub stop: Option<JobStop>,
    pub is_upload_failing: bool,
    /// Its owner has been warned that NCCL uses sockets.
    pub has_fallen_back: bool,
    /// When the pods are told their latest news a second time. A kubelet that is busy with claims
    /// can miss a change of annotations, and would then keep a start or a stop waiting for 90
    /// seconds.
    pub tell_again_at: Option<Timestamp>,
    pub stored: Option<StoredResults>,
}

/// What a try's nodes reported, once every node that was not lost had uploaded its logs and
/// results.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StoredResults {
    /// Absent if the command never began.
    pub exit_status: Option<u8>,
    /// The places, among the program's `results`, of the paths that matched nothing.
    pub unmatched: BTreeSet<u32>,
}

impl Job {
    /// Every task's index, in the order in which they begin.
    pub fn indexes(&self) -> &[u32] {
        self.array.as_ref().map_or(&[0], Array::indexes)
    }

    /// The indexes of the tasks that have not begun.
    pub fn tasks_to_come(&self) -> impl Iterator<Item = u32> {
        let later = self.indexes().iter().skip(self.tasks_begun as usize);
        later.copied().filter(|index| !self.skipped.contains(index))
    }

    pub fn tasks_in(&self, phase: Phase) -> usize {
        self.open
            .values()
            .filter(|task| task.phase == phase)
            .count()
    }

    /// The reservations of its open tasks.
    pub fn reservations(&self) -> impl Iterator<Item = &ReservationId> {
        self.open
            .values()
            .filter_map(|task| task.reservation.as_ref())
    }

    /// The reservations that must stop, each with its cancel.
    pub fn cancelled_reservations(&self) -> impl Iterator<Item = (&ReservationId, &Cancel)> {
        self.open.values().filter_map(|task| {
            let cancels = task.cancel.iter().chain(&self.cancel);
            task.reservation
                .as_ref()
                .zip(cancels.max_by_key(|cancel| cancel.is_forced))
        })
    }

    /// Whether it was refused when it was submitted.
    pub fn is_refused(&self) -> bool {
        self.resources.nodes == 0
    }

    /// An array succeeds only if all its tasks do.
    pub fn state(&self) -> JobState {
        let Tally {
            failed,
            timed_out,
            cancelled,
            ..
        } = self.ended_tasks;
        match self.ended_at {
            None if self.tasks_in(Phase::Running) > 0 => JobState::Running,
            None => JobState::Queued,
            Some(_) if cancelled > 0 && self.cancel.is_some() => JobState::Cancelled,
            Some(_) if failed > 0 => JobState::Failed,
            Some(_) if timed_out > 0 => JobState::TimedOut,
            Some(_) if cancelled > 0 => JobState::Cancelled,
            Some(_) => JobState::Succeeded,
        }
    }
}

impl Tally {
    pub fn add(&mut self, state: JobState, tasks: u32) {
        match state {
            JobState::Queued | JobState::Running => {}
            JobState::Succeeded => self.succeeded += tasks,
            JobState::Failed => self.failed += tasks,
            JobState::TimedOut => self.timed_out += tasks,
            JobState::Cancelled => self.cancelled += tasks,
        }
    }

    /// Whether the next task to end in this way gives the job its reason and exit status.
    pub fn takes_reason_of(self, end: JobState) -> bool {
        let is_fault = matches!(end, JobState::Failed | JobState::TimedOut);
        self.failed + self.timed_out == 0 && (is_fault || self.cancelled == 0)
    }
}
