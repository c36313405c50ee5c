//! The one way in which a job comes to be, or changes.
//!
//! A job follows its reservations, and never the other way round. [`follow`] takes in what has
//! become of them, and [`next_try`] says which to make next. A new try is committed in one
//! transaction with its job, so no task ever has two, however many functions race.

mod follow;
mod outcome;
mod submit;
mod tries;

pub use self::follow::{Seen, follow, needs_reading};
pub use self::submit::{JobSubmission, Template};
pub use self::tries::{NextTry, next_try, with_refusal, with_try};
use crate::facts::{JobError, Refusal};
use crate::identity::Caller;
use crate::job::{Cancel, Job, Try};
use crate::request::CancelJob;

/// A job's new state, and the tries that have changed with it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct JobChange {
    pub job: Job,
    pub tries: Vec<Try>,
}

impl From<Job> for JobChange {
    fn from(job: Job) -> Self {
        Self {
            job,
            tries: Vec::new(),
        }
    }
}

/// Only its owner and admins may see or change a job.
pub fn authorize(job: &Job, caller: &Caller) -> Result<(), Refusal> {
    if caller.acts_for(&job.owner) {
        return Ok(());
    }
    Err(JobError::NotOwner { id: job.id.clone() }.into())
}

/// The index of the task that a caller means. It need not be named unless the job is an array.
pub fn task_meant(job: &Job, named: Option<u32>) -> Result<u32, Refusal> {
    let index = named.or(job.array.is_none().then_some(0));
    let known = index.filter(|index| job.indexes().binary_search(index).is_ok());
    Ok(known.ok_or(JobError::NoSuchTask { index })?)
}

/// Marks the job, or one of its tasks, as cancelled. A later cancel can only add force.
pub fn cancelled(job: &Job, command: &CancelJob, caller: &Caller) -> Result<JobChange, Refusal> {
    let mut job = job.clone();
    let cancel = Cancel {
        by: caller.owner.clone(),
        reason: command.reason.clone(),
        is_forced: false,
    };
    let task = command
        .task
        .map(|index| task_meant(&job, Some(index)))
        .transpose()?;
    let mark = match task {
        Some(index) if job.skipped.contains(&index) => return Ok(job.into()),
        Some(index) if job.tasks_to_come().any(|to_come| to_come == index) => {
            job.skipped.insert(index);
            follow::end_cancelled_task(&mut job, index, &cancel);
            return Ok(job.into());
        }
        Some(index) => {
            &mut job
                .open
                .get_mut(&index)
                .ok_or(JobError::TaskHasEnded { index })?
                .cancel
        }
        None if job.ended_at.is_some() => return Ok(job.into()),
        None => &mut job.cancel,
    };
    mark.get_or_insert(cancel).is_forced |= command.is_forced;
    Ok(job.into())
}
