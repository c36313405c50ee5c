//! Recording a request for hosts.

use berth_core::decide::{Change, Decision, Lookups, Submission, decide, intake};
use berth_core::planner::{self, Outcome, Plan, Wait};
use berth_core::pool::Pool;
use berth_core::reservation::{Record, Status, Summary};
use berth_core::settings::Settings;
use berth_store::{Basis, JobUpdate, OwnedId, PoolSnapshot, Stored, StoredDisks};

use super::ReservationService;
use crate::error::EngineError;
use crate::ports::WakeUp;
use crate::queries::Standing;

/// In a burst, the winner of each race has planned for the losers too.
const TRIES_FOR_A_SLOT: u32 = 3;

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
pub(super) struct Prepared {
    pub decision: Decision,
    owned_id: Stored<OwnedId>,
    disks: Option<StoredDisks>,
    /// The pool in which a booking found its slot.
    snapshot: Option<PoolSnapshot>,
}

impl ReservationService {
    /// Gives a submission its record, once.
    pub async fn reserve(
        &self,
        submission: &Submission,
        settings: &Settings,
    ) -> Result<Reserved, EngineError> {
        let snapshot = self.pool_for(submission, settings).await?;
        let no_pool = Pool::empty(settings);
        let pool = snapshot
            .as_ref()
            .map_or(&no_pool, |snapshot| &snapshot.pool);
        Ok(
            match self
                .record_submission(submission, false, pool, settings)
                .await?
            {
                Reserved::New(record) => {
                    Reserved::New(self.enqueue_and_wake(record, snapshot, settings).await?)
                }
                // The first try may have crashed before its wake-up.
                Reserved::Repeat(record) => {
                    Reserved::Repeat(self.enqueue_and_wake(record, snapshot, settings).await?)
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
        let snapshot = self.pool_for(submission, settings).await?;
        let pool = snapshot.map_or_else(|| Pool::empty(settings), |snapshot| snapshot.pool);
        Ok(
            match self.prepare(submission, false, &pool, settings).await? {
                Reserved::New(prepared) => Reserved::New(
                    self.preview_admission(prepared.decision, pool, settings)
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
                    Reserved::New(prepared) => {
                        Reserved::New(self.commit_new(prepared, None, settings).await?)
                    }
                    Reserved::Repeat(record) => Reserved::Repeat(record),
                    Reserved::IdTaken => Reserved::IdTaken,
                },
            )
        })
        .await
    }

    /// Commits a new record, and with a job's try the change to its job.
    pub(super) async fn commit_new(
        &self,
        prepared: Prepared,
        job: Option<JobUpdate>,
        settings: &Settings,
    ) -> Result<Record, EngineError> {
        let Prepared {
            decision,
            owned_id,
            disks,
            snapshot,
        } = prepared;
        let pool = match snapshot.filter(|_| decision.effects().slot.is_some()) {
            Some(snapshot) => Some(self.plan_with(&decision, snapshot, settings).await?),
            None => None,
        };
        let basis = Basis::New {
            owned_id: &owned_id,
            disks: disks.as_ref(),
            pool,
            job,
        };
        self.commit(decision, basis, settings).await
    }

    /// Makes the lookups that intake needs, and runs it.
    pub(super) async fn prepare(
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
        let mut snapshot = None;
        if let Ok((request, resources)) = submission.validate(pool, settings) {
            lookups.github = self
                .ask_github(&request.logins, must_answer, settings)
                .await?;
            // A booking is committed on condition of the head, so each try needs its own read.
            if submission.is_booking() {
                let fresh = snapshot.insert(self.store.pool(&resources.kind.pool, settings).await?);
                self.store.read_usage(fresh, vec![owner.clone()]).await?;
            }
            if resources.disk.is_some() {
                let stored = self.store.disks_of(owner).await?;
                lookups.disks = stored.iter().cloned().collect();
                disks = Some(stored);
            }
        }
        let pool = snapshot.as_ref().map_or(pool, |snapshot| &snapshot.pool);
        let decision = intake(submission, &lookups, pool, settings, self.now());
        Ok(Reserved::New(Prepared {
            decision,
            owned_id,
            disks,
            snapshot,
        }))
    }

    async fn pool_for(
        &self,
        submission: &Submission,
        settings: &Settings,
    ) -> Result<Option<PoolSnapshot>, EngineError> {
        let Some(kind) = submission.kind(settings) else {
            return Ok(None);
        };
        Ok(Some(
            self.store
                .pool_for(&submission.caller.owner, &kind.pool, settings)
                .await?,
        ))
    }

    /// Gives the record its place in the calendar, and wakes its pool. `snapshot` was read before the
    /// record was written.
    async fn enqueue_and_wake(
        &self,
        record: Record,
        snapshot: Option<PoolSnapshot>,
        settings: &Settings,
    ) -> Result<Standing, EngineError> {
        let summary = &record.summary;
        let needs_place = summary.status() == Status::Queued && !summary.is_waiting_booking();
        let plan = match snapshot.filter(|_| needs_place) {
            Some(snapshot) => self.join_calendar(summary, snapshot, settings).await,
            None => None,
        };
        self.wake(WakeUp::for_pools(summary.pool().cloned())).await;
        let Some(plan) = plan else {
            return Ok(self.queries().standing(record, settings).await?);
        };
        let waiting = plan
            .waits
            .iter()
            .find(|wait| wait.id == summary.id)
            .map(Wait::waiting);
        Ok(Standing { record, waiting })
    }

    /// The request is safe in the table by now, so a failure only leaves its slot to the reconciler.
    async fn join_calendar(
        &self,
        request: &Summary,
        mut snapshot: PoolSnapshot,
        settings: &Settings,
    ) -> Option<Plan> {
        snapshot.update_queue(request);
        let mut backoff = self.backoff(&request.id);
        for _ in 0..TRIES_FOR_A_SLOT {
            match self.publish_plan(&mut snapshot, settings).await {
                Ok(plan) => return Some(plan),
                Err(error) if error.is_worth_retrying() => backoff.wait().await,
                Err(_) => break,
            }
            snapshot = self.store.pool(&snapshot.name, settings).await.ok()?;
        }
        None
    }

    /// What admission would make of a record that is not stored.
    async fn preview_admission(
        &self,
        decision: Decision,
        mut pool: Pool,
        settings: &Settings,
    ) -> Result<Standing, EngineError> {
        let slot = decision.effects().slot.clone();
        let now = decision.at();
        let mut record = decision.into_record();
        if record.summary.status() != Status::Queued {
            return Ok(Standing {
                record,
                waiting: None,
            });
        }
        let requests = std::slice::from_ref(&record.summary);
        self.store.read_disks_into(&mut pool, requests).await?;
        let mut waiting = None;
        match planner::preview(&pool, &record.summary, slot.as_ref(), settings, now) {
            Some(Outcome::Start(start)) => {
                record = decide(&record, Change::Grant(start), settings, now).into_record()
            }
            Some(Outcome::Wait(wait)) => waiting = Some(wait.waiting()),
            None => {}
        }
        record.history.clear();
        Ok(Standing { record, waiting })
    }
}
