//! Which try a job makes next, and the request for it.

use jiff::Timestamp;

use super::JobChange;
use super::follow::{close_if_done, give_up, is_trouble_of_a_try};
use super::submit::Template;
use crate::decide::Submission;
use crate::facts::{Refusal, RequestError};
use crate::identity::Caller;
use crate::ids::{MessageId, ReservationId};
use crate::job::{Array, Job, JobState, JobTry, OpenTask, Phase, Try};
use crate::request::Request;
use crate::request::keys::Logins;
use crate::resources::StartRule;
use crate::settings::Limits;

/// The rest of an array waits outside the pool, where no plan reads it and it is ahead of nobody.
const MOST_QUEUED: usize = 8;
/// Keeps the job's item small.
const MOST_OPEN: u32 = 1000;

/// A try that has yet to be made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NextTry {
    pub task: u32,
    pub number: u32,
}

/// Retries come before new tasks.
pub fn next_try(job: &Job) -> Option<NextTry> {
    let is_queued = |task: &&OpenTask| task.phase == Phase::Queued && task.reservation.is_some();
    let may_queue = job.cancel.is_none()
        && job.awaited.is_empty()
        && job.open.values().filter(is_queued).count() < MOST_QUEUED;
    if !may_queue {
        return None;
    }
    if let Some((&task, open)) = job.open.iter().find(|(_, open)| open.reservation.is_none()) {
        return Some(NextTry {
            task,
            number: open.try_number,
        });
    }
    let most_open = job
        .array
        .as_ref()
        .and_then(Array::most_at_once)
        .map_or(MOST_OPEN, |most| most.min(MOST_OPEN));
    let task = job.tasks_to_come().next()?;
    (job.open.len() < most_open as usize).then_some(NextTry { task, number: 1 })
}

impl NextTry {
    /// The request for it, which intake judges under the settings of the day.
    pub fn submission(self, job: &Job, template: &Template, now: Timestamp) -> Submission {
        let resources = job.resources.clone();
        let workload = template.workload.clone();
        let request = Request {
            gpu_type: resources.kind.name,
            gpu_count: Some(resources.gpu_count),
            nodes: resources.nodes,
            lease: resources.lease,
            efa: resources.efa,
            logins: Logins {
                keys: workload.keys,
                github_user: None,
            },
            image: workload.image,
            env: workload.env,
            node_labels: resources.node_labels,
            host_names: resources.host_names,
            allows_missing_hosts: true,
            placement: resources.placement,
            disk_name: resources.disk,
            team: resources.team,
            min_lease: resources.min_lease,
            // A booking was for the first try alone.
            start: resources
                .start
                .not_before()
                .filter(|time| *time > now)
                .map_or(StartRule::Soonest, StartRule::NotBefore),
            warnings: Vec::new(),
        };
        Submission {
            id: reservation_id(job, self, now),
            name: self.name(job),
            caller: Caller {
                owner: job.owner.clone(),
                user_id: job.user_id.clone(),
                is_admin: false,
            },
            request: Ok(Box::new(request)),
            job: Some((self.of(job), workload.program.unwrap_or_default())),
        }
    }

    pub(super) fn of(self, job: &Job) -> JobTry {
        JobTry {
            job: job.id.clone(),
            task: job.array.as_ref().map(|_| self.task),
            number: self.number,
            stop: None,
            is_upload_failing: false,
            has_fallen_back: false,
            tell_again_at: None,
            stored: None,
        }
    }

    pub(super) fn name(self, job: &Job) -> Option<String> {
        let name = job.name.as_ref()?;
        Some(match job.array {
            Some(_) => format!("{name}.{}", self.task),
            None => name.clone(),
        })
    }
}

/// The time is part of it, so that nobody can take the id beforehand.
pub(super) fn reservation_id(job: &Job, next: NextTry, now: Timestamp) -> ReservationId {
    let source = format!("{} {} {} {now}", job.id, next.task, next.number);
    ReservationId::derived_from(&MessageId::from(source))
}

/// The job once this reservation is its next try.
pub fn with_try(job: &Job, next: NextTry, reservation: &ReservationId) -> JobChange {
    let mut job = job.clone();
    let open = OpenTask {
        try_number: next.number,
        reservation: Some(reservation.clone()),
        phase: Phase::Queued,
        cancel: None,
    };
    if job.open.insert(next.task, open).is_none() {
        job.tasks_begun = job.indexes().partition_point(|&index| index <= next.task) as u32;
    }
    job.obstacle
        .take_if(|obstacle| !is_trouble_of_a_try(obstacle));
    job.without_hosts_since = None;
    let new_try = Try {
        task: next.task,
        number: next.number,
        reservation: reservation.clone(),
        state: JobState::Queued,
        is_final: false,
        exit_status: None,
        reason: None,
        warning: None,
        started_at: None,
        ended_at: None,
    };
    JobChange {
        job,
        tries: vec![new_try],
    }
}

/// The job once its next try has been refused. Every later try would be refused too, so the job
/// either waits or gives up all the tasks that have no reservation.
pub fn with_refusal(job: &Job, refusal: &Refusal, limits: &Limits, now: Timestamp) -> JobChange {
    let mut job = job.clone();
    let note = refusal.note();
    let may_pass = match refusal {
        Refusal::Request(RequestError::TooManyQueued { .. }) => true,
        // A lost host is usually replaced.
        Refusal::Request(RequestError::NoHosts { .. } | RequestError::UnknownHost { .. }) => {
            now.duration_since(*job.without_hosts_since.get_or_insert(now)) < limits.longest_wait
        }
        _ => false,
    };
    if may_pass {
        job.obstacle
            .take_if(|obstacle| !is_trouble_of_a_try(obstacle));
        job.obstacle.get_or_insert(note);
    } else {
        give_up(&mut job, JobState::Failed, note);
        close_if_done(&mut job, now);
    }
    job.into()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::decide::job::JobSubmission;
    use crate::decide::{Lookups, intake};
    use crate::fixtures::World;
    use crate::request::Body;

    #[test]
    fn a_job_goes_on_without_a_named_host_and_waits_when_none_is_left() {
        let mut world = World::h100(3, "");
        let now = world.now;
        let judge = |world: &World, submission: &Submission| {
            intake(
                submission,
                &Lookups::default(),
                &world.pool,
                &world.settings,
                now,
            )
        };
        let body = json!({"gpu_type": "h100", "command": "true", "host_names": ["a", "b"]});
        let message = Body::parse(&body.to_string()).unwrap().into_job().unwrap();
        let submitted = JobSubmission::new(message.command, &"m".into(), Caller::named("dev"));
        let (next, first) = submitted.first_try(now).unwrap();
        let accepted = judge(&world, &first);
        let job = submitted.accepted(accepted.record(), &[], now);
        let later = next.submission(&job, &Template::of(accepted.record()), now);

        world.pool.hosts.remove("a");
        assert!(judge(&world, &first).refusal().is_some());
        assert_eq!(judge(&world, &later).refusal(), None);

        world.pool.hosts.remove("b");
        let refusal = judge(&world, &later).refusal().unwrap().clone();
        let limits = &world.settings.limits;
        let waiting = with_refusal(&job, &refusal, limits, now).job;
        assert_eq!(waiting.state(), JobState::Queued);
        let given_up = with_refusal(&waiting, &refusal, limits, now + limits.longest_wait).job;
        assert_eq!(given_up.state(), JobState::Failed);
    }
}
