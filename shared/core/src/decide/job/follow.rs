//! Bringing a job up to date with its reservations and the jobs that it waits for.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::JobChange;
use super::outcome::Outcome;
use crate::facts::{Code, Event, Few, JobNews, Note};
use crate::ids::{JobId, ReservationId};
use crate::job::{Cancel, Job, JobState, OpenTask, Phase, Try};
use crate::reservation::{Record, Status, Summary};

/// One transaction writes the job and this many of its tries. The next pass takes the rest.
const MOST_TRIES_CHANGED: usize = 90;

/// What was read after the job was. `None` is an item that does not exist, and an item that was not
/// read has no entry.
#[derive(Clone, Debug, Default)]
pub struct Seen {
    pub records: BTreeMap<ReservationId, Option<Record>>,
    pub dependencies: BTreeMap<JobId, Option<Job>>,
}

/// Whether a task's record may hold news for its job, going by its pool's copy. This keeps the
/// reads for a large array to the tasks that have changed.
pub fn needs_reading(job: &Job, task: &OpenTask, entry: Option<&Summary>) -> bool {
    let Some(entry) = entry else { return true };
    let is_warned = entry
        .job
        .as_ref()
        .is_some_and(|job| job.is_upload_failing || job.has_fallen_back);
    let is_in_trouble = is_warned || entry.problems().iter().any(is_trouble_of_a_try);
    job.cancel.is_some()
        || task.cancel.is_some()
        || is_in_trouble
        || phase(entry) != Some(task.phase)
}

/// Whether this warning on a try's reservation slows it, or may keep its results from being stored.
pub(super) fn is_trouble_of_a_try(warning: &Note) -> bool {
    [Code::UploadFailing, Code::HostDegraded, Code::NcclFallback].contains(&warning.code)
}

fn phase(summary: &Summary) -> Option<Phase> {
    match summary.status() {
        Status::Queued => Some(Phase::Queued),
        Status::Preparing => Some(Phase::Starting),
        Status::Active => Some(Phase::Running),
        Status::Expired | Status::Cancelled | Status::Failed => None,
    }
}

/// The job as it is after what has been seen.
pub fn follow(job: &Job, seen: &Seen, now: Timestamp) -> JobChange {
    let mut change = JobChange::from(job.clone());
    if job.ended_at.is_some() {
        return change;
    }
    for (&index, task) in &job.open {
        if change.tries.len() < MOST_TRIES_CHANGED
            && let Some((id, record)) = task
                .reservation
                .as_ref()
                .and_then(|id| seen.records.get_key_value(id))
        {
            let changed = follow_task(&mut change.job, (index, task), id, record.as_ref(), now);
            change.tries.extend(changed);
        }
    }
    let job = &mut change.job;
    end_cancelled_retries(job);
    if let Some(cancel) = &job.cancel {
        let reason = cancel_note(job, cancel);
        give_up(job, JobState::Cancelled, reason.clone());
        if job.ended_tasks.cancelled > 0 {
            job.reason = Some(reason);
        }
    }
    follow_dependencies(job, seen);
    note_obstacle(job, seen);
    close_if_done(job, now);
    change
}

/// Returns the task's try, if that has started or ended.
fn follow_task(
    job: &mut Job,
    (index, task): (u32, &OpenTask),
    id: &ReservationId,
    record: Option<&Record>,
    now: Timestamp,
) -> Option<Try> {
    let summary = record.map(|record| &record.summary);
    let mut its_try = Try {
        task: index,
        number: task.try_number,
        reservation: id.clone(),
        state: JobState::Running,
        is_final: false,
        exit_status: None,
        reason: None,
        warning: None,
        started_at: summary.and_then(Summary::started_at),
        ended_at: None,
    };
    job.started_at = job.started_at.into_iter().chain(its_try.started_at).min();
    let Some(outcome) = record.map_or_else(|| Some(Outcome::record_lost()), Outcome::of) else {
        let phase = summary
            .and_then(phase)
            .filter(|phase| *phase != task.phase)?;
        job.open.insert(
            index,
            OpenTask {
                phase,
                ..task.clone()
            },
        );
        return (phase == Phase::Running).then_some(its_try);
    };
    if task.cancel.is_none()
        && job.cancel.is_none()
        && outcome.earns_retry(task.try_number, job.retries)
    {
        job.open.insert(
            index,
            OpenTask {
                try_number: task.try_number + 1,
                reservation: None,
                phase: Phase::Queued,
                cancel: None,
            },
        );
    } else {
        end_task(job, index, &outcome);
        its_try.is_final = true;
    }
    its_try.state = outcome.state;
    its_try.exit_status = outcome.exit_status;
    its_try.reason = outcome.reason;
    let mut warnings = record.into_iter().flat_map(Record::warnings);
    its_try.warning = warnings
        .find(|warning| warning.code == Code::NcclFallback)
        .cloned();
    its_try.ended_at = Some(summary.and_then(Summary::ended_at).unwrap_or(now));
    Some(its_try)
}

fn end_task(job: &mut Job, index: u32, outcome: &Outcome) {
    if job.ended_tasks.takes_reason_of(outcome.state) {
        job.exit_status = outcome.exit_status;
        job.reason = match (outcome.reason.clone(), &job.array) {
            (_, Some(_)) if outcome.state == JobState::Succeeded => None,
            (Some(reason), Some(_)) => Some(JobNews::Task { index, reason }.note()),
            (reason, _) => reason,
        };
    }
    job.open.remove(&index);
    job.ended_tasks.add(outcome.state, 1);
}

/// Ends the tasks that were cancelled while they waited for their next try.
fn end_cancelled_retries(job: &mut Job) {
    for (index, task) in job.open.clone() {
        if let (None, Some(cancel)) = (task.reservation, task.cancel) {
            end_cancelled_task(job, index, &cancel);
        }
    }
}

/// For a task that has no reservation.
pub(super) fn end_cancelled_task(job: &mut Job, index: u32, cancel: &Cancel) {
    let outcome = Outcome::cancelled(cancel_note(job, cancel));
    end_task(job, index, &outcome);
}

fn cancel_note(job: &Job, cancel: &Cancel) -> Note {
    let event = Event::Cancelled {
        by_admin: cancel.by != job.owner,
        reason: cancel.reason.clone(),
    };
    event.note()
}

/// Ends every task that has no reservation, and those that have not begun.
pub(super) fn give_up(job: &mut Job, state: JobState, reason: Note) {
    let were_open = job.open.len();
    job.open.retain(|_, task| task.reservation.is_some());
    let given_up = were_open - job.open.len() + job.tasks_to_come().count();
    if given_up > 0 && job.ended_tasks.takes_reason_of(state) {
        job.exit_status = None;
        job.reason = Some(reason);
    }
    job.ended_tasks.add(state, given_up as u32);
    job.tasks_begun = job.indexes().len() as u32;
    job.awaited.clear();
}

fn follow_dependencies(job: &mut Job, seen: &Seen) {
    for (id, dependency) in &seen.dependencies {
        match dependency.as_ref().map(Job::state) {
            _ if !job.awaited.contains(id) => {}
            Some(JobState::Queued | JobState::Running) => {}
            Some(JobState::Succeeded) => job.awaited.retain(|awaited| awaited != id),
            Some(JobState::Failed | JobState::TimedOut | JobState::Cancelled) | None => {
                give_up(
                    job,
                    JobState::Failed,
                    JobNews::DependencyFailed { job: id.clone() }.note(),
                );
            }
        }
    }
}

/// A refused try's obstacle stays until a try is made.
fn note_obstacle(job: &mut Job, seen: &Seen) {
    let records = job
        .reservations()
        .filter_map(|id| seen.records.get(id)?.as_ref());
    let trouble = records
        .flat_map(Record::warnings)
        .filter(|warning| is_trouble_of_a_try(warning));
    let trouble = trouble
        .max_by_key(|warning| {
            (
                warning.code == Code::UploadFailing,
                warning.code == Code::HostDegraded,
            )
        })
        .map(|warning| match warning.code {
            Code::HostDegraded => JobNews::HostTrouble {
                warning: warning.clone(),
            }
            .note(),
            _ => warning.clone(),
        });
    let is_refusal =
        |obstacle: &Note| !is_trouble_of_a_try(obstacle) && obstacle.code != Code::Dependency;
    let refusal = job.obstacle.take().filter(is_refusal);
    job.obstacle = trouble.or_else(|| awaiting(&job.awaited)).or(refusal);
}

pub(super) fn awaiting(jobs: &[JobId]) -> Option<Note> {
    (!jobs.is_empty()).then(|| {
        JobNews::Awaiting {
            jobs: Few::of(jobs),
        }
        .note()
    })
}

pub(super) fn close_if_done(job: &mut Job, now: Timestamp) {
    if job.open.is_empty() && job.tasks_to_come().next().is_none() {
        job.obstacle = None;
        job.ended_at = Some(now);
    }
}
