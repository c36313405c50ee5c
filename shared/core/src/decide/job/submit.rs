//! The job that a submission becomes, whether it is accepted or refused.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::follow::awaiting;
use super::tries::{NextTry, reservation_id};
use crate::decide::Submission;
use crate::decide::fingerprint::job_fingerprint;
use crate::facts::{JobError, JobNews, Note, Refusal};
use crate::fleet::catalogue::Kind;
use crate::identity::Caller;
use crate::ids::{JobId, MessageId};
use crate::job::{Job, JobState, Retries, Tally};
use crate::request::{JobRequest, SubmitJob};
use crate::reservation::{Record, Workload};
use crate::resources::Resources;
use crate::settings::Settings;
use crate::text::shortened;

const COMMAND_START_BYTES: usize = 200;

/// A job's message, with who sent it and the id under which it is filed.
#[derive(Clone, Debug)]
pub struct JobSubmission {
    pub id: JobId,
    pub name: Option<String>,
    pub caller: Caller,
    pub request: Result<Box<JobRequest>, Refusal>,
}

/// The large part of a job, which never changes.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Template {
    /// With the keys that GitHub had when the job was submitted.
    pub workload: Workload,
    /// Warnings about the request.
    pub notices: Vec<Note>,
}

impl Template {
    /// `first_try` is the record that intake made of the job's request.
    pub fn of(first_try: &Record) -> Self {
        Self {
            workload: first_try.workload.clone(),
            notices: first_try.notices.clone(),
        }
    }
}

impl JobSubmission {
    pub fn new(
        SubmitJob { id, name, request }: SubmitJob,
        message_id: &MessageId,
        caller: Caller,
    ) -> Self {
        Self {
            id: id.unwrap_or_else(|| JobId::derived_from(message_id)),
            name,
            caller,
            request,
        }
    }

    /// The hardware that it asks for, if the request is valid enough to say.
    pub fn kind(&self, settings: &Settings) -> Option<Kind> {
        settings
            .catalogue
            .resolve(&self.request.as_ref().ok()?.hosts.gpu_type)
            .ok()
    }

    /// The jobs that must succeed first.
    pub fn dependencies(&self) -> &[JobId] {
        self.request.as_ref().map_or(&[], |request| &request.after)
    }

    /// Whether the job that has this submission's id was made by an earlier copy of it.
    pub fn is_repeat_of(&self, existing: &Job) -> bool {
        existing.owner == self.caller.owner
            && existing.fingerprint == job_fingerprint(&self.request)
    }

    pub fn id_taken(&self) -> Refusal {
        JobError::IdTaken {
            id: self.id.clone(),
        }
        .into()
    }

    /// That refusal as a submission under the message's own id, so that it gets a job too.
    pub fn refiled(self, message_id: &MessageId) -> Self {
        Self {
            id: JobId::derived_from(message_id),
            request: Err(self.id_taken()),
            ..self
        }
    }

    /// The checks that a reservation does not have. `found` are those of its dependencies that
    /// exist, and `live_jobs` counts the owner's.
    pub fn check(
        &self,
        found: &[Job],
        live_jobs: usize,
        settings: &Settings,
    ) -> Result<(), Refusal> {
        for id in self.dependencies() {
            let dependency = found
                .iter()
                .find(|job| job.id == *id && self.caller.acts_for(&job.owner));
            let dependency =
                dependency.ok_or_else(|| JobError::UnknownDependency { id: id.clone() })?;
            if dependency.ended_at.is_some() && dependency.state() != JobState::Succeeded {
                return Err(JobNews::DependencyFailed { job: id.clone() }.note().into());
            }
        }
        let most = settings.limits.queued_per_user.get();
        if live_jobs >= most.into() {
            return Err(JobError::TooManyJobs { most }.into());
        }
        Ok(())
    }

    /// The request for the job's first try. Intake judges the whole job by it.
    pub fn first_try(&self, now: Timestamp) -> Result<(NextTry, Submission), Refusal> {
        let request = self.request.as_ref().map_err(Refusal::clone)?;
        let job = self.job(Resources::default(), now);
        let next = NextTry {
            task: job.tasks_to_come().next().unwrap_or_default(),
            number: 1,
        };
        let submission = Submission {
            id: reservation_id(&job, next, now),
            name: next.name(&job),
            caller: self.caller.clone(),
            request: Ok(Box::new(request.hosts.clone())),
            job: Some((next.of(&job), request.program.clone())),
        };
        Ok((next, submission))
    }

    /// The job before any task has begun. `first_try` is the record that intake made.
    pub fn accepted(&self, first_try: &Record, dependencies: &[Job], now: Timestamp) -> Job {
        let mut job = self.job(first_try.summary.resources.clone(), now);
        let unfinished = dependencies.iter().filter(|other| other.ended_at.is_none());
        job.awaited = unfinished.map(|other| other.id.clone()).collect();
        job.awaited.sort();
        job.obstacle = awaiting(&job.awaited);
        job
    }

    pub fn refused(&self, reason: Note, now: Timestamp) -> Job {
        let mut job = self.job(Resources::default(), now);
        job.tasks_begun = job.indexes().len() as u32;
        job.ended_tasks.failed = job.tasks_begun;
        job.reason = Some(reason);
        job.ended_at = Some(now);
        job
    }

    fn job(&self, resources: Resources, now: Timestamp) -> Job {
        let request = self.request.as_deref().ok();
        let command = request.map_or("", |request| request.program.command.trim());
        Job {
            id: self.id.clone(),
            owner: self.caller.owner.clone(),
            user_id: self.caller.user_id.clone(),
            name: self.name.clone(),
            created_at: now,
            fingerprint: job_fingerprint(&self.request),
            resources,
            command_start: shortened(command, COMMAND_START_BYTES),
            array: request.and_then(|request| request.array.clone()),
            retries: request.map_or(Retries::default(), |request| request.retries),
            after: self.dependencies().to_vec(),
            awaited: Vec::new(),
            tasks_begun: 0,
            skipped: Default::default(),
            open: BTreeMap::new(),
            ended_tasks: Tally::default(),
            cancel: None,
            obstacle: None,
            without_hosts_since: None,
            reason: None,
            exit_status: None,
            started_at: None,
            ended_at: None,
        }
    }
}
