//! Recording a new job.

use berth_core::decide::job::{JobChange, JobSubmission, NextTry, Template, with_try};
use berth_core::facts::Refusal;
use berth_core::job::Job;
use berth_core::pool::Pool;
use berth_core::settings::Settings;
use berth_store::JobUpdate;

use super::reserve::Prepared;
use super::{ReservationService, Reserved};
use crate::error::EngineError;
use crate::ports::WakeUp;

impl ReservationService {
    /// Gives a submission its job, once. A job that is refused is `failed` from the start.
    pub async fn submit(
        &self,
        submission: &JobSubmission,
        settings: &Settings,
    ) -> Result<Reserved<Job>, EngineError> {
        let pool = self.pool_of_job(submission, settings).await?;
        let submitted = self.record_job(submission, false, &pool, settings).await?;
        if let Reserved::New(job) | Reserved::Repeat(job) = &submitted
            && job.ended_at.is_none()
        {
            self.wake(WakeUp::for_job(job)).await;
        }
        Ok(submitted)
    }

    /// Answers as [`Self::submit`] would, and stores nothing. A client asks before it uploads a
    /// large folder. The job comes with its template, which holds the warnings.
    pub async fn check_job(
        &self,
        submission: &JobSubmission,
        settings: &Settings,
    ) -> Result<Reserved<(Job, Template)>, EngineError> {
        if let Some(existing) = self.store.job(&submission.id).await? {
            if !submission.is_repeat_of(&existing.value) {
                return Ok(Reserved::IdTaken);
            }
            let template = self.store.job_template(&submission.id).await?;
            return Ok(Reserved::Repeat((existing.value, template)));
        }
        let pool = self.pool_of_job(submission, settings).await?;
        let preview = match self.judge_job(submission, false, &pool, settings).await? {
            Ok((job, _, first_try)) => (job, Template::of(first_try.decision.record())),
            Err(refusal) => (
                submission.refused(refusal.note(), self.now()),
                Template::default(),
            ),
        };
        Ok(Reserved::New(preview))
    }

    async fn pool_of_job(
        &self,
        submission: &JobSubmission,
        settings: &Settings,
    ) -> Result<Pool, EngineError> {
        Ok(match submission.kind(settings) {
            Some(kind) => self.store.pool(&kind.pool, settings).await?.pool,
            None => Pool::empty(settings),
        })
    }

    /// The same as [`Self::submit`] without a wake-up. `pool` is that of the job's kind.
    pub(crate) async fn record_job(
        &self,
        submission: &JobSubmission,
        must_answer: bool,
        pool: &Pool,
        settings: &Settings,
    ) -> Result<Reserved<Job>, EngineError> {
        self.retry(&submission.id, || async {
            match self.store.job(&submission.id).await? {
                Some(existing) if submission.is_repeat_of(&existing.value) => {
                    Ok(Reserved::Repeat(existing.value))
                }
                Some(_) => Ok(Reserved::IdTaken),
                None => self
                    .create_job(submission, must_answer, pool, settings)
                    .await
                    .map(Reserved::New),
            }
        })
        .await
    }

    /// Unless the job waits for another, its first try is made in the same transaction. A booking
    /// needs that, since it is accepted only together with its slot.
    async fn create_job(
        &self,
        submission: &JobSubmission,
        must_answer: bool,
        pool: &Pool,
        settings: &Settings,
    ) -> Result<Job, EngineError> {
        let limits = &settings.limits;
        let (job, template) = match self
            .judge_job(submission, must_answer, pool, settings)
            .await?
        {
            Err(refusal) => (
                submission.refused(refusal.note(), self.now()),
                Template::default(),
            ),
            Ok((job, next, first_try)) => {
                let record = first_try.decision.record();
                let template = Template::of(record);
                if job.awaited.is_empty() {
                    let change = with_try(&job, next, &record.summary.id);
                    let update = JobUpdate::for_new(&change, &template, limits)?;
                    self.commit_new(first_try, Some(update), settings).await?;
                    return Ok(change.job);
                }
                (job, template)
            }
        };
        let change = JobChange::from(job);
        self.store
            .create_job(JobUpdate::for_new(&change, &template, limits)?)
            .await?;
        Ok(change.job)
    }

    async fn judge_job(
        &self,
        submission: &JobSubmission,
        must_answer: bool,
        pool: &Pool,
        settings: &Settings,
    ) -> Result<Result<(Job, NextTry, Prepared), Refusal>, EngineError> {
        let now = self.now();
        let (next, request) = match submission.first_try(now) {
            Ok(first_try) => first_try,
            Err(refusal) => return Ok(Err(refusal)),
        };
        let dependencies = self.store.jobs(submission.dependencies()).await?;
        let dependencies: Vec<_> = dependencies
            .into_values()
            .flatten()
            .map(|stored| stored.value)
            .collect();
        let live_jobs = self
            .store
            .live_job_ids(Some(&submission.caller.owner))
            .await?
            .len();
        if let Err(refusal) = submission.check(&dependencies, live_jobs, settings) {
            return Ok(Err(refusal));
        }
        let prepared = self
            .prepare_try(&request, must_answer, pool, settings)
            .await?;
        Ok(prepared.map(|prepared| {
            (
                submission.accepted(prepared.decision.record(), &dependencies, now),
                next,
                prepared,
            )
        }))
    }
}
