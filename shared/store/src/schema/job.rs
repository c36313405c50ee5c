//! Jobs, their tries, and what a reservation keeps of its job.

use std::collections::{BTreeMap, BTreeSet};

use berth_core::decide::job::Template;
use berth_core::facts::{JobStop, Note};
use berth_core::ids::{JobId, OwnerId, ReservationId};
use berth_core::job::{
    Array, Cancel, Folder, Job, JobState, JobTry, OpenTask, Phase, Program, Retries, StoredResults,
    Tally, Try,
};
use berth_core::reservation::Workload;
use berth_core::resources::Resources;
use jiff::Timestamp;

use super::persist::{Impossible, Persist, is_default, shape};

shape! {
    struct StoredJob for Job {
        "id" => id: JobId,
        "owner" => owner: OwnerId,
        "user_id" => user_id: String,
        "name" => name: Option<String>,
        "created_at" => created_at: Timestamp,
        "fingerprint" => fingerprint: String,
        "demand" => resources: Resources,
        "command_start" => command_start: String,
        "array" => array: Option<Array>,
        "retries" => retries: Retries,
        "after" => after: Vec<JobId>,
        "awaited" => awaited: Vec<JobId>,
        "tasks_begun" => tasks_begun: u32,
        "skipped" => skipped: BTreeSet<u32>,
        "open" => open: BTreeMap<u32, OpenTask>,
        "ended_tasks" => ended_tasks: Tally,
        "cancel" => cancel: Option<Cancel>,
        "obstacle" => obstacle: Option<Note>,
        "without_hosts_since" => without_hosts_since: Option<Timestamp>,
        "reason" => reason: Option<Note>,
        "exit_status" => exit_status: Option<u8>,
        "started_at" => started_at: Option<Timestamp>,
        "ended_at" => ended_at: Option<Timestamp>,
    }
}

impl Persist for Array {
    type Shape = String;

    fn to_shape(&self) -> String {
        self.to_string()
    }

    fn from_shape(text: String) -> Result<Self, Impossible> {
        text.parse().map_err(|_| Impossible)
    }
}

shape! {
    struct StoredRetries for Retries {
        "most" => most: u32,
        "on_failure" => on_failure: bool,
        "on_timeout" => on_timeout: bool,
    }
}

shape! {
    struct StoredOpenTask for OpenTask {
        "try" => try_number: u32,
        "reservation" => reservation: Option<ReservationId>,
        "phase" => phase: Phase,
        "cancel" => cancel: Option<Cancel>,
    }
}

shape! {
    enum StoredPhase for Phase {
        "queued" => Queued,
        "starting" => Starting,
        "running" => Running,
    }
}

shape! {
    struct StoredTally for Tally {
        "succeeded" => succeeded: u32,
        "failed" => failed: u32,
        "timed_out" => timed_out: u32,
        "cancelled" => cancelled: u32,
    }
}

shape! {
    struct StoredCancel for Cancel {
        "by" => by: OwnerId,
        "reason" => reason: Option<String>,
        "is_forced" => is_forced: bool,
    }
}

shape! {
    struct StoredTemplate for Template {
        "workload" => workload: Workload,
        "notices" => notices: Vec<Note>,
    }
}

shape! {
    struct StoredProgram for Program {
        "command" => command: String,
        "setup" => setup: Option<String>,
        "results" => results: Vec<String>,
        "folder" => folder: Option<Folder>,
        "separate_stderr" => separate_stderr: bool,
    }
}

shape! {
    struct StoredFolder for Folder {
        "id" => id: String,
        "parts" => parts: u32,
    }
}

shape! {
    struct StoredTry for Try {
        "task" => task: u32,
        "number" => number: u32,
        "reservation" => reservation: ReservationId,
        "state" => state: JobState,
        "is_final" => is_final: bool,
        "exit_status" => exit_status: Option<u8>,
        "reason" => reason: Option<Note>,
        #[serde(skip_serializing_if = "Option::is_none")]
        "warning" => warning: Option<Note>,
        "started_at" => started_at: Option<Timestamp>,
        "ended_at" => ended_at: Option<Timestamp>,
    }
}

shape! {
    enum StoredJobState for JobState {
        "queued" => Queued,
        "running" => Running,
        "succeeded" => Succeeded,
        "failed" => Failed,
        "timed_out" => TimedOut,
        "cancelled" => Cancelled,
    }
}

shape! {
    struct StoredJobTry for JobTry {
        "id" => job: JobId,
        "task" => task: Option<u32>,
        "try" => number: u32,
        "stop" => stop: Option<JobStop>,
        "is_upload_failing" => is_upload_failing: bool,
        #[serde(default, skip_serializing_if = "is_default")]
        "has_fallen_back" => has_fallen_back: bool,
        "tell_again_at" => tell_again_at: Option<Timestamp>,
        "stored" => stored: Option<StoredResults>,
    }
}

shape! {
    enum StoredJobStop for JobStop {
        "succeeded" => Succeeded,
        "failed" => Failed { "rank" => rank: u32, "status" => status: u8 },
        "setup_failed" => SetupFailed { "rank" => rank: u32, "status" => status: u8 },
        "timed_out" => TimedOut,
        "cancelled" => Cancelled,
        "member_lost" => MemberLost,
    }
}

shape! {
    struct StoredResultsShape for StoredResults {
        "exit_status" => exit_status: Option<u8>,
        "unmatched" => unmatched: BTreeSet<u32>,
    }
}
