//! What a try's reservation says of the try.

use crate::decide::job_try::finish_event;
use crate::facts::{Code, Failure, JobNews, JobStop, Note};
use crate::job::{JobState, Retries};
use crate::reservation::{Record, Status};

/// How a try ended.
pub(super) struct Outcome {
    pub state: JobState,
    pub exit_status: Option<u8>,
    pub reason: Option<Note>,
    cause: Cause,
}

/// What decides about a retry.
#[derive(Clone, Copy)]
enum Cause {
    Host,
    Command,
    Clock,
    /// Another try would end in the same way, or is not wanted.
    Final,
}

impl Outcome {
    /// `None` until nothing more can change. Pods that are stopping may still store their results.
    pub fn of(record: &Record) -> Option<Self> {
        let summary = &record.summary;
        let job = summary.job.as_ref()?;
        if summary.ended_at().is_none() || summary.is_live() && job.stored.is_none() {
            return None;
        }
        let is_complete = job
            .stored
            .as_ref()
            .is_some_and(|stored| stored.unmatched.is_empty());
        let (state, cause) = match (summary.status(), job.stop) {
            (Status::Cancelled, _) | (_, Some(JobStop::Cancelled)) => {
                (JobState::Cancelled, Cause::Final)
            }
            (Status::Failed, _) => (JobState::Failed, cause_of_failure(record)),
            (_, Some(JobStop::MemberLost)) => (JobState::Failed, Cause::Host),
            // A node that hangs is never seen to be lost, and the lease ends without its results.
            _ if job.stored.is_none() && has_had_host_trouble(record) => {
                (JobState::Failed, Cause::Host)
            }
            (_, Some(JobStop::Failed { .. } | JobStop::SetupFailed { .. })) => {
                (JobState::Failed, Cause::Command)
            }
            (_, Some(JobStop::TimedOut) | None) => (JobState::TimedOut, Cause::Clock),
            (_, Some(JobStop::Succeeded)) if is_complete => (JobState::Succeeded, Cause::Final),
            (_, Some(JobStop::Succeeded)) => (JobState::Failed, Cause::Final),
        };
        let exit_status = match job.stop {
            Some(JobStop::Succeeded) => Some(0),
            Some(JobStop::Failed { status, .. } | JobStop::SetupFailed { status, .. }) => {
                Some(status)
            }
            _ => job.stored.as_ref().and_then(|stored| stored.exit_status),
        };
        let reason = match (summary.status(), finish_event(record)) {
            (Status::Expired, Some(event)) => Some(event.note()),
            (Status::Expired, None) => Some(JobNews::ResultsUnconfirmed { stop: job.stop }.note()),
            _ => record.reason.clone(),
        };
        Some(Self {
            state,
            exit_status,
            reason,
            cause,
        })
    }

    /// For a try whose record an admin has removed.
    pub fn record_lost() -> Self {
        Self {
            state: JobState::Failed,
            exit_status: None,
            reason: Some(Failure::RecordLost.note()),
            cause: Cause::Host,
        }
    }

    pub fn cancelled(reason: Note) -> Self {
        Self {
            state: JobState::Cancelled,
            exit_status: None,
            reason: Some(reason),
            cause: Cause::Final,
        }
    }

    pub fn earns_retry(&self, try_number: u32, retries: Retries) -> bool {
        try_number <= retries.most
            && match self.cause {
                Cause::Host => true,
                Cause::Command => retries.on_failure,
                Cause::Clock => retries.on_timeout,
                Cause::Final => false,
            }
    }
}

fn has_had_host_trouble(record: &Record) -> bool {
    record
        .history
        .iter()
        .any(|item| item.note.code == Code::HostDegraded)
}

fn cause_of_failure(record: &Record) -> Cause {
    match record.reason.as_ref().map(|reason| reason.code) {
        Some(
            Code::NodeLost
            | Code::PodLost
            | Code::EfaFault
            | Code::EfaUnknown
            | Code::SlowStart
            | Code::Unschedulable
            | Code::RecordLost,
        ) => Cause::Host,
        _ => Cause::Final,
    }
}
