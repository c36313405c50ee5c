//! Why a job is refused, waits or ends.

use serde::{Deserialize, Serialize};

use super::few::Few;
use super::note::Note;
use crate::ids::JobId;

/// Why a try's programs are stopped. The first cause holds, unless a loss or a cancel follows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JobStop {
    /// The command exited with 0 on every node.
    Succeeded,
    /// It failed on this node first.
    Failed {
        rank: u32,
        status: u8,
    },
    /// The setup failed on this node first, so the command ran nowhere.
    SetupFailed {
        rank: u32,
        status: u8,
    },
    TimedOut,
    Cancelled,
    MemberLost,
}

/// How many tasks have ended in each way. Its serde form is part of a notification.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tally {
    pub succeeded: u32,
    pub failed: u32,
    pub timed_out: u32,
    pub cancelled: u32,
}

/// What a job has to tell that none of its reservations does.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum JobNews {
    Awaiting {
        jobs: Few<JobId>,
    },
    DependencyFailed {
        job: JobId,
    },
    /// The lease ended before the nodes confirmed their uploads. `stop` is why the programs had
    /// been stopped, if they had.
    ResultsUnconfirmed {
        stop: Option<JobStop>,
    },
    /// The stored warning of a try whose host is degraded.
    HostTrouble {
        warning: Note,
    },
    /// The stored reason of one task of an array.
    Task {
        index: u32,
        reason: Note,
    },
    /// How many tasks ended in each way, and the job's stored reason.
    Finished {
        tasks: Tally,
        is_array: bool,
        reason: Option<Note>,
    },
}

/// A job cannot be submitted, found or changed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum JobError {
    NotFound {
        id: String,
    },
    NotOwner {
        id: JobId,
    },
    IdTaken {
        id: JobId,
    },
    BadId {
        field: &'static str,
        id: String,
    },
    NoCommand,
    /// The field is too long, or holds a NUL.
    BadScript {
        field: &'static str,
        most_kib: usize,
    },
    /// The field is a list of words, of which the first looks like a whole line.
    ListOfLines {
        field: &'static str,
    },
    BadResultsPath {
        path: String,
    },
    RecursivePattern {
        path: String,
    },
    TooMany {
        field: &'static str,
        most: u32,
    },
    BadArray {
        text: String,
        largest_index: u32,
    },
    TooManyTasks {
        most: usize,
    },
    BadRetryCause {
        cause: String,
    },
    RetryCauseWithoutRetries,
    BadFolder {
        most_parts: u32,
    },
    UnknownDependency {
        id: JobId,
    },
    TooManyJobs {
        most: u16,
    },
    NoSuchTask {
        index: Option<u32>,
    },
    NoSuchTry,
    TaskHasEnded {
        index: u32,
    },
}
