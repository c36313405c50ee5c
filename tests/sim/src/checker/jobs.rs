//! Each try runs once and only when it is due, results are not lost (P11), and a job's state is
//! what really happened.

use std::collections::{BTreeMap, BTreeSet};

use berth_cluster::Object;
use berth_core::facts::Code;
use berth_core::ids::{HostName, JobId, ReservationId};
use berth_core::job::{Job, JobState, JobTry};
use berth_core::reservation::{Record, Status, Summary};

use super::{Checker, Member, ensure, hosts_held, is_over, member};
use crate::cluster::State;
use crate::scenario::{ADMIN, Intent, Sent, Sweep, key_of};
use crate::trouble::{Kind, Trouble};
use crate::world::START;

#[derive(Default)]
pub(super) struct Jobs {
    /// As the table has them.
    items: BTreeMap<JobId, Job>,
    /// The reservations of each job's task, in order.
    tries: BTreeMap<(JobId, u32), Vec<ReservationId>>,
    /// By reservation and rank, whatever the attempt. `None` until it exits.
    commands: BTreeMap<(ReservationId, u32), Option<u8>>,
    stored: BTreeSet<Member>,
    /// Where each reservation's commands have run.
    hosts: BTreeSet<(ReservationId, HostName)>,
    /// A cancel of theirs has been acknowledged.
    cancelled: BTreeSet<JobId>,
}

impl Checker {
    pub fn is_group(&self, pod: &Object) -> bool {
        self.records
            .get(&pod.reservation)
            .is_some_and(|record| record.summary.resources.nodes > 1)
    }

    pub fn command_began(&mut self, pod: &Object, cluster: &State) {
        let (reservation, attempt, rank) = member(pod);
        let is_its_grant =
            |object: &&Object| object.reservation == reservation && object.attempt == attempt;
        let mut its_own = cluster.secrets_and_services.values().filter(is_its_grant);
        if !its_own.any(|object| object.grant_expires_at.is_some()) {
            self.fail(format!("P11: {} runs a job, and has no grant", pod.name));
        }
        let host = cluster.pods.get(&pod.uid).map(|pod| pod.host.clone());
        self.jobs
            .hosts
            .extend(host.map(|host| (reservation.clone(), host)));
        if self
            .jobs
            .commands
            .insert((reservation, rank), None)
            .is_some()
        {
            self.fail(format!("P5: {} ran its command twice", pod.name));
        }
    }

    pub fn command_ended(&mut self, pod: &Object, status: Option<u8>) {
        let (reservation, _, rank) = member(pod);
        self.jobs.commands.insert((reservation, rank), status);
    }

    pub fn results_stored(&mut self, pod: &Object) {
        self.jobs.stored.insert(member(pod));
    }

    fn submission(&self, job: &str) -> Option<(&Sent, &Sweep)> {
        self.delivered.values().find_map(|sent| match &sent.intent {
            Intent::Submit(sweep) if sent.reservation == job => Some((sent, sweep)),
            _ => None,
        })
    }

    /// The cancels that the job's owner or an admin has sent, each as whether it is forced.
    fn cancels_of(&self, job: &str) -> Vec<bool> {
        let owner = self.submission(job).map(|(sent, _)| sent.sender);
        let rightful = self.delivered.values().filter(|sent| {
            sent.reservation == job && (sent.sender == ADMIN || Some(sent.sender) == owner)
        });
        rightful
            .filter_map(|sent| match sent.intent {
                Intent::CancelJob { force } => Some(force),
                _ => None,
            })
            .collect()
    }

    fn tries_of(&self, job: &JobId, task: u32) -> Vec<&Record> {
        let ids = self
            .jobs
            .tries
            .get(&(job.clone(), task))
            .into_iter()
            .flatten();
        ids.filter_map(|id| self.records.get(id)).collect()
    }

    /// The command exited with 0 on every node, and every node stored its results.
    fn has_succeeded(&self, summary: &Summary) -> bool {
        (0..summary.resources.nodes).all(|rank| {
            self.jobs.commands.get(&(summary.id.clone(), rank)) == Some(&Some(0))
                && self
                    .jobs
                    .stored
                    .contains(&(summary.id.clone(), summary.attempts, rank))
        })
    }

    fn have_all_tasks_succeeded(&self, job: &JobId) -> bool {
        let has_succeeded = |task| {
            self.tries_of(job, task)
                .last()
                .is_some_and(|last| self.has_succeeded(&last.summary))
        };
        self.submission(job)
            .is_some_and(|(_, sweep)| (0..sweep.tasks).all(has_succeeded))
    }

    fn is_lost(&self, summary: &Summary, rank: u32) -> bool {
        self.lost
            .contains(&(summary.id.clone(), summary.attempts, rank))
            || hosts_held(summary)
                .nth(rank as usize)
                .is_some_and(|host| self.vanished_nodes.contains(host))
    }

    pub(super) fn check_new_try(&mut self, record: &Record, job: &JobTry) -> Result<(), String> {
        let Record {
            summary, workload, ..
        } = record;
        let (sent, sweep) = self
            .submission(&job.job)
            .ok_or("P10: nobody submitted its job")?;
        let resources = &summary.resources;
        ensure(
            (
                sent.sender,
                sweep.gpu_type,
                sweep.gpus,
                sweep.nodes,
                sweep.minutes,
            ) == (
                &*summary.owner,
                &*resources.kind.name,
                resources.gpu_count,
                resources.nodes,
                resources.lease.as_mins(),
            ) && workload.keys == [key_of(&sent.message_id)].into(),
            "P10: its job's owner never asked for it",
        )?;
        ensure(
            !self.jobs.cancelled.contains(&job.job),
            "P5: its job lives on after its cancel",
        )?;
        if let Some(earlier) = &sweep.after {
            ensure(
                self.have_all_tasks_succeeded(&earlier.as_str().into()),
                "it starts before the job that it waits for has succeeded",
            )?;
        }
        let task = job.task.unwrap_or_default();
        let earlier = self.tries_of(&job.job, task);
        ensure(
            task < sweep.tasks && job.number as usize == earlier.len() + 1,
            "P5: one try was made twice",
        )?;
        if let Some(last) = earlier.last() {
            let has_lost_a_host = last.summary.status() == Status::Failed
                || self.has_lost_a_member(last)
                || self.may_have_hung(&last.summary);
            ensure(
                is_over(last.summary.status()) && job.number <= sweep.retries + 1,
                "P5: it was tried too often",
            )?;
            ensure(
                has_lost_a_host || sweep.retries_anything || self.was_damaged,
                "it was tried again without cause",
            )?;
        }
        let is_open = |task: &u32| {
            self.tries_of(&job.job, *task)
                .last()
                .is_some_and(|last| !is_over(last.summary.status()))
        };
        ensure(
            (0..sweep.tasks).filter(is_open).count() < sweep.at_once as usize,
            "too many of its job's tasks run at once",
        )?;

        self.count(match (job.number, &sweep.after) {
            (2.., _) => "a task was tried again",
            (_, Some(_)) => "a task started after another job",
            _ => "a task was tried",
        });
        self.jobs
            .tries
            .entry((job.job.clone(), task))
            .or_default()
            .push(summary.id.clone());
        Ok(())
    }

    /// Its results were not all stored, and a host that it ran on has been degraded.
    fn may_have_hung(&self, summary: &Summary) -> bool {
        let is_stored = |rank| {
            self.jobs
                .stored
                .contains(&(summary.id.clone(), summary.attempts, rank))
        };
        let struck_it = |trouble: &Trouble| {
            matches!(&trouble.kind, Kind::Degraded(host, _) if self.jobs.hosts.contains(&(summary.id.clone(), host.as_str().into())))
                && Some(START + trouble.window.start) <= summary.ended_at()
        };
        !(0..summary.resources.nodes).all(is_stored) && self.troubles.iter().any(struck_it)
    }

    fn has_lost_a_member(&self, record: &Record) -> bool {
        !self.vanished_nodes.is_empty() || self.lost.iter().any(|(id, ..)| *id == record.summary.id)
    }

    /// Judges an end that the try's own reservation did not ask for, and that no clock has brought.
    pub(super) fn check_early_end(
        &mut self,
        was: &Summary,
        job: &JobTry,
        status: Status,
    ) -> Result<(), String> {
        let cancels = self.cancels_of(&job.job);
        ensure(
            status != Status::Cancelled || !cancels.is_empty(),
            "P8: its job was cancelled without cause",
        )?;
        if status == Status::Cancelled
            && (was.status() != Status::Active || cancels.contains(&true))
        {
            return Ok(());
        }
        self.count("a try ended with its results stored");
        let is_safe = |rank| {
            self.jobs
                .stored
                .contains(&(was.id.clone(), was.attempts, rank))
                || self.is_lost(was, rank)
        };
        ensure(
            (0..was.resources.nodes).all(is_safe),
            "P11: it ended before its results were stored",
        )
    }

    pub(super) fn check_job(&mut self, job: Job) -> Result<(), String> {
        let before = self.jobs.items.insert(job.id.clone(), job.clone());
        if let Some(before) = before.filter(|before| before.ended_at.is_some()) {
            return ensure(before == job, "P5: a job changed after its end");
        }
        let Some((_, sweep)) = self.submission(&job.id).filter(|_| job.ended_at.is_some()) else {
            return Ok(());
        };
        let latest: Vec<_> = (0..sweep.tasks)
            .filter_map(|task| {
                Some((
                    self.tries_of(&job.id, task).pop()?,
                    self.tries_of(&job.id, task).len(),
                ))
            })
            .collect();
        ensure(
            self.was_damaged
                || latest
                    .iter()
                    .all(|(last, _)| is_over(last.summary.status())),
            "P9: a job has ended, and a try of it has not",
        )?;
        let is_cancelled = !self.cancels_of(&job.id).is_empty();
        let may_be_refused = !self.vanished_nodes.is_empty()
            || self
                .troubles
                .iter()
                .any(|trouble| trouble.kind == Kind::ModelChange);
        let is_owed_a_retry = |(last, tries): &(&Record, usize)| {
            let is_lost = last
                .reason
                .as_ref()
                .is_some_and(|reason| reason.code == Code::PodLost);
            let has_failed = self.jobs.commands.get(&(last.summary.id.clone(), 0))
                == Some(&Some(3))
                && last.summary.status() == Status::Expired;
            *tries <= sweep.retries as usize && (is_lost || has_failed && sweep.retries_anything)
        };
        ensure(
            is_cancelled || may_be_refused || !latest.iter().any(is_owed_a_retry),
            "a job ended though it was owed a retry",
        )?;

        let (name, is_true) = match job.state() {
            JobState::Succeeded => ("a job succeeded", self.have_all_tasks_succeeded(&job.id)),
            JobState::Cancelled => ("a job was cancelled", is_cancelled),
            // With faults, a lease can end or a pod be lost before a report of success is seen.
            _ => (
                "a job failed or timed out",
                !self.have_all_tasks_succeeded(&job.id)
                    || !self.is_calm
                    || !self.troubles.is_empty(),
            ),
        };
        self.count(name);
        ensure(
            is_true,
            &format!(
                "{name}, which is not what became of the tasks of {}",
                job.id
            ),
        )
    }

    /// The processor has acknowledged a job's message.
    pub(super) fn job_message_taken(&mut self, sent: &Sent) {
        let job = self.jobs.items.get(sent.reservation.as_str());
        match (&sent.intent, job) {
            (Intent::Submit(_), None) => {
                self.fail(format!("P9: {sent:?} was taken, but has no job"))
            }
            (Intent::CancelJob { .. }, Some(job)) if job.cancel.is_some() => {
                self.jobs.cancelled.insert(job.id.clone());
            }
            (Intent::CancelJob { .. }, Some(job))
                if job.ended_at.is_none() && (sent.sender == job.owner || sent.sender == ADMIN) =>
            {
                self.fail(format!("P5: {} lives on after its cancel", job.id))
            }
            _ => {}
        }
    }

    pub(super) fn unended_job(&self) -> Option<String> {
        let job = self
            .jobs
            .items
            .values()
            .find(|job| job.ended_at.is_none())?;
        Some(format!("{} has not ended", job.id))
    }
}
