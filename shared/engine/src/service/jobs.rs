//! Keeping a job in step with its reservations: noting their ends, making its next tries, and
//! passing on its cancel.

use berth_core::decide::job::{self, Seen};
use berth_core::decide::{Change, Submission};
use berth_core::facts::Refusal;
use berth_core::identity::Caller;
use berth_core::ids::ReservationId;
use berth_core::job::Job;
use berth_core::pool::Pool;
use berth_core::request::CancelJob;
use berth_core::settings::Settings;
use berth_store::{JobUpdate, PoolRead, StoreError, Stored};

use super::reserve::Prepared;
use super::{ReservationService, Reserved, TRIES};
use crate::concurrently::try_concurrently;
use crate::error::{EngineError, with_causes};
use crate::ports::WakeUp;

/// A job after a pass.
pub(crate) struct Advanced {
    pub stored: Stored<Job>,
    /// A reservation was made or told to stop, so its pool has work.
    pub has_changed_pool: bool,
}

impl ReservationService {
    /// Cancels a job or one of its tasks. A repeat changes nothing.
    pub async fn cancel_job(
        &self,
        command: &CancelJob,
        caller: &Caller,
        settings: &Settings,
    ) -> Result<Result<Job, Refusal>, EngineError> {
        let outcome = self.record_job_cancel(command, caller, settings).await?;
        if let Ok(job) = &outcome {
            self.wake(WakeUp::for_job(job)).await;
        }
        Ok(outcome)
    }

    /// The same without a wake-up.
    pub(crate) async fn record_job_cancel(
        &self,
        command: &CancelJob,
        caller: &Caller,
        settings: &Settings,
    ) -> Result<Result<Job, Refusal>, EngineError> {
        let marked = self
            .retry(&command.id, || {
                self.mark_cancelled(command, caller, settings)
            })
            .await?;
        let stored = match marked {
            Ok(stored) => stored,
            Err(refusal) => return Ok(Err(refusal)),
        };
        let mut advanced = Advanced {
            stored,
            has_changed_pool: false,
        };
        // The cancel is safe in the table by now.
        if let Err(error) = self.advance_job(&mut advanced, None, settings).await {
            tracing::warn!(job_id = %command.id, error = with_causes(&error), "Stopping a job failed. The reconciler will retry.");
        }
        Ok(Ok(advanced.stored.value))
    }

    async fn mark_cancelled(
        &self,
        command: &CancelJob,
        caller: &Caller,
        settings: &Settings,
    ) -> Result<Result<Stored<Job>, Refusal>, EngineError> {
        let stored = match self.queries().look_up_job(&command.id, caller).await? {
            Ok(stored) => stored,
            refused => return Ok(refused),
        };
        let change = match job::cancelled(&stored.value, command, caller) {
            Ok(change) => change,
            Err(refusal) => return Ok(Err(refusal)),
        };
        if change.job == stored.value {
            return Ok(Ok(stored));
        }
        Ok(Ok(self
            .store
            .swap_job(stored.revision, change, &settings.limits)
            .await?))
    }

    /// Does all that is due for a job. `pool` is a recent read of its pool, which only saves calls.
    pub(crate) async fn advance_job(
        &self,
        job: &mut Advanced,
        pool: Option<&PoolRead>,
        settings: &Settings,
    ) -> Result<(), EngineError> {
        let id = job.stored.value.id.clone();
        let mut backoff = self.backoff(&id);
        for _ in 1..TRIES {
            match self.try_to_advance(job, pool, settings).await {
                Err(error) if error.is_worth_retrying() => backoff.wait().await,
                result => return result,
            }
            job.stored = self.store.job(&id).await?.ok_or(StoreError::Conflict)?;
        }
        self.try_to_advance(job, pool, settings)
            .await
            .map_err(EngineError::after_retries)
    }

    async fn try_to_advance(
        &self,
        job: &mut Advanced,
        pool: Option<&PoolRead>,
        settings: &Settings,
    ) -> Result<(), EngineError> {
        job.has_changed_pool |= self.pass_on_cancel(&job.stored.value, settings).await?;
        let seen = self.read_for_job(&job.stored.value, pool).await?;
        loop {
            let change = job::follow(&job.stored.value, &seen, self.now());
            if change.job == job.stored.value {
                break;
            }
            job.stored = self
                .store
                .swap_job(job.stored.revision, change, &settings.limits)
                .await?;
        }
        if job::next_try(&job.stored.value).is_none() {
            return Ok(());
        }
        match pool.and_then(PoolRead::whole) {
            Some(snapshot) => self.make_tries(job, &snapshot.pool, settings).await,
            None => {
                let snapshot = self
                    .store
                    .pool(&job.stored.value.resources.kind.pool, settings)
                    .await?;
                self.make_tries(job, &snapshot.pool, settings).await
            }
        }
    }

    /// Says whether any reservation has changed.
    async fn pass_on_cancel(&self, job: &Job, settings: &Settings) -> Result<bool, EngineError> {
        let cancels: Vec<_> = job
            .cancelled_reservations()
            .map(|(id, cancel)| (id, Change::CancelJob(cancel.clone())))
            .collect();
        let changes = cancels
            .iter()
            .map(|(id, change)| self.change_record(id, change, settings));
        Ok(try_concurrently(changes).await?.contains(&true))
    }

    async fn read_for_job(&self, job: &Job, pool: Option<&PoolRead>) -> Result<Seen, StoreError> {
        let unread = job.open.values().filter_map(|task| {
            let id = task.reservation.as_ref()?;
            let entry = pool.and_then(|pool| pool.reservations().get(id));
            job::needs_reading(job, task, entry).then(|| id.clone())
        });
        let unread: Vec<ReservationId> = unread.collect();
        let dependencies = self.store.jobs(&job.awaited).await?;
        Ok(Seen {
            records: self.store.records(&unread).await?,
            dependencies: dependencies
                .into_iter()
                .map(|(id, found)| (id, found.map(|stored| stored.value)))
                .collect(),
        })
    }

    async fn make_tries(
        &self,
        job: &mut Advanced,
        pool: &Pool,
        settings: &Settings,
    ) -> Result<(), EngineError> {
        let limits = &settings.limits;
        let template = self.store.job_template(&job.stored.value.id).await?;
        while let Some(next) = job::next_try(&job.stored.value) {
            let Stored {
                value: before,
                revision,
            } = &job.stored;
            let request = next.submission(before, &template, self.now());
            match self.prepare_try(&request, false, pool, settings).await? {
                Ok(prepared) => {
                    let change = job::with_try(before, next, &request.id);
                    let update = JobUpdate::of_progress(*revision, &change, limits)?;
                    self.commit_new(prepared, Some(update), settings).await?;
                    job.stored = Stored {
                        value: change.job,
                        revision: revision + 1,
                    };
                    job.has_changed_pool = true;
                }
                Err(refusal) => {
                    let change = job::with_refusal(before, &refusal, limits, self.now());
                    if change.job != *before {
                        job.stored = self.store.swap_job(*revision, change, limits).await?;
                    }
                    break;
                }
            }
        }
        Ok(())
    }

    /// Runs intake for a try. A try that is refused gets no record, since its job has the reason.
    pub(super) async fn prepare_try(
        &self,
        request: &Submission,
        must_answer: bool,
        pool: &Pool,
        settings: &Settings,
    ) -> Result<Result<Prepared, Refusal>, EngineError> {
        let Reserved::New(prepared) = self.prepare(request, must_answer, pool, settings).await?
        else {
            // A rival has made the same try in the same instant.
            return Err(StoreError::Conflict.into());
        };
        Ok(match prepared.decision.refusal() {
            Some(refusal) => Err(refusal.clone()),
            None => Ok(prepared),
        })
    }
}
