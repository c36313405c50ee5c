//! Recording a request for hosts.

use berth_core::decide::{Change, Decision, Lookups, Submission, decide, intake};
use berth_core::planner::{self, Outcome};
use berth_core::pool::Pool;
use berth_core::reservation::{Record, Status};
use berth_core::settings::Settings;
use berth_store::{Basis, OwnedId, Stored, StoredDisks};

use super::ReservationService;
use crate::error::EngineError;
use crate::ports::WakeUp;
use crate::queries::Standing;

/// What became of a submission.
#[derive(Clone, Debug)]
pub enum Reserved<New = Standing, Old = New> {
    /// It is `queued`, `failed` if it was refused, or `cancelled` if its cancel came first.
    New(New),
    Repeat(Old),
    /// The id belongs to another request, and nothing was written.
    IdTaken,
}

/// A new record that has yet to be committed, and what it was decided from.
struct Prepared {
    decision: Decision,
    owned_id: Stored<OwnedId>,
    disks: Option<StoredDisks>,
}

impl ReservationService {
    /// Gives a submission its record, once.
    pub async fn reserve(
        &self,
        submission: &Submission,
        settings: &Settings,
    ) -> Result<Reserved, EngineError> {
        let pool = self.pool_for(submission, settings).await?;
        Ok(
            match self
                .record_submission(submission, false, &pool, settings)
                .await?
            {
                Reserved::New(record) => {
                    Reserved::New(self.announce(record, pool, settings).await?)
                }
                // The first try may have crashed before its wake-up.
                Reserved::Repeat(record) => {
                    Reserved::Repeat(self.announce(record, pool, settings).await?)
                }
                Reserved::IdTaken => Reserved::IdTaken,
            },
        )
    }

    /// Answers as [`Self::reserve`] would, and stores nothing. A request that would start now is
    /// shown as granted.
    pub async fn dry_run(
        &self,
        submission: &Submission,
        settings: &Settings,
    ) -> Result<Reserved, EngineError> {
        let pool = self.pool_for(submission, settings).await?;
        Ok(
            match self.prepare(submission, false, &pool, settings).await? {
                Reserved::New(prepared) => Reserved::New(
                    self.probe(prepared.decision.into_record(), pool, settings)
                        .await?,
                ),
                Reserved::Repeat(record) => {
                    Reserved::Repeat(self.queries().standing(record, settings).await?)
                }
                Reserved::IdTaken => Reserved::IdTaken,
            },
        )
    }

    /// Commits a submission's record, and sends no wake-up. `pool` is that of the submission's
    /// kind.
    pub(crate) async fn record_submission(
        &self,
        submission: &Submission,
        must_answer: bool,
        pool: &Pool,
        settings: &Settings,
    ) -> Result<Reserved<Record>, EngineError> {
        self.retry(&submission.id, || async {
            Ok(
                match self
                    .prepare(submission, must_answer, pool, settings)
                    .await?
                {
                    Reserved::New(Prepared {
                        decision,
                        owned_id,
                        disks,
                    }) => {
                        let basis = Basis::New {
                            owned_id: &owned_id,
                            disks: disks.as_ref(),
                        };
                        Reserved::New(self.commit(decision, basis, settings).await?)
                    }
                    Reserved::Repeat(record) => Reserved::Repeat(record),
                    Reserved::IdTaken => Reserved::IdTaken,
                },
            )
        })
        .await
    }

    /// Makes the lookups that intake needs, and runs it.
    async fn prepare(
        &self,
        submission: &Submission,
        must_answer: bool,
        pool: &Pool,
        settings: &Settings,
    ) -> Result<Reserved<Prepared, Record>, EngineError> {
        let owner = &submission.caller.owner;
        let (existing, owned_id) = self
            .store
            .record_and_owned_id(&submission.id, owner)
            .await?;
        if let Some(existing) = existing {
            return Ok(submission
                .as_repeat_of(existing.value)
                .map_or(Reserved::IdTaken, Reserved::Repeat));
        }
        let mut lookups = Lookups {
            is_cancelled: owned_id.value.tombstone,
            ..Lookups::default()
        };
        let mut disks = None;
        if let Ok((request, resources)) = submission.validate(pool, settings) {
            lookups.github = self
                .ask_github(&request.logins, must_answer, settings)
                .await?;
            if resources.disk.is_some() {
                let stored = self.store.disks_of(owner).await?;
                lookups.disks = stored.iter().cloned().collect();
                disks = Some(stored);
            }
        }
        let decision = intake(submission, &lookups, pool, settings, self.now());
        Ok(Reserved::New(Prepared {
            decision,
            owned_id,
            disks,
        }))
    }

    async fn pool_for(
        &self,
        submission: &Submission,
        settings: &Settings,
    ) -> Result<Pool, EngineError> {
        match submission.kind(settings) {
            Some(kind) => Ok(self
                .store
                .pool_for(&submission.caller.owner, &kind.pool, settings)
                .await?),
            None => Ok(Pool::empty(settings)),
        }
    }

    /// Wakes the record's pool, and finds its place in the queue. `pool` was read before the record
    /// was written.
    async fn announce(
        &self,
        record: Record,
        mut pool: Pool,
        settings: &Settings,
    ) -> Result<Standing, EngineError> {
        self.wake(WakeUp::for_pools(record.summary.pool().cloned()))
            .await;
        pool.update(&record.summary);
        self.store
            .read_disks_into(&mut pool, std::slice::from_ref(&record.summary))
            .await?;
        Ok(Standing::in_pool(record, &pool, settings, self.now()))
    }

    /// What admission would make of a record that is not stored.
    async fn probe(
        &self,
        mut record: Record,
        mut pool: Pool,
        settings: &Settings,
    ) -> Result<Standing, EngineError> {
        if record.summary.status() != Status::Queued {
            return Ok(Standing { record, wait: None });
        }
        let requests = std::slice::from_ref(&record.summary);
        self.store.read_disks_into(&mut pool, requests).await?;
        let now = self.now();
        let mut wait = None;
        match planner::probe(&pool, requests, settings, now).pop() {
            Some(Outcome::Start(start)) => {
                record = decide(&record, Change::Grant(start), settings, now).into_record()
            }
            Some(Outcome::Wait(later)) => wait = Some(later),
            None => {}
        }
        record.history.clear();
        Ok(Standing { record, wait })
    }
}
