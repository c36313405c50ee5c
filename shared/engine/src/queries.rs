//! Reading berth's state, for callers outside the engine.

mod metering;
mod people;

use std::collections::BTreeMap;
use std::sync::Arc;

use berth_core::decide::amend;
use berth_core::decide::job::{self, Template};
use berth_core::disk::Disk;
use berth_core::facts::{JobError, Refusal};
use berth_core::health::Health;
use berth_core::identity::Caller;
use berth_core::ids::{DiskId, JobId, OwnerId, PoolName, ReservationId};
use berth_core::job::Job;
use berth_core::notification::{Notification, Preferences, Webhooks};
use berth_core::planner;
use berth_core::pool::{LiveReservations, Pool, Waiting};
use berth_core::request::Target;
use berth_core::reservation::{Record, Status, Summary};
use berth_core::settings::Settings;
use berth_store::{
    BadItem, JobPage, LedgerQuery, Outages, SettingsAndPools, Store, StoreError, Stored, TryPage,
};
use jiff::Timestamp;

pub use self::metering::MonthlyUse;

/// A read-only view of the table.
pub struct Queries<'a> {
    pub(crate) store: &'a Store,
    pub(crate) clock: &'a Arc<dyn Fn() -> Timestamp + Send + Sync>,
}

/// A record, with its place in the queue while it has one.
#[derive(Clone, Debug)]
pub struct Standing {
    pub record: Record,
    pub waiting: Option<Waiting>,
}

impl Queries<'_> {
    pub fn now(&self) -> Timestamp {
        (self.clock)()
    }

    /// The settings in use, and every pool that may hold reservations.
    pub async fn settings(&self) -> Result<SettingsAndPools, StoreError> {
        self.store.settings().await
    }

    /// The settings as the operator wrote them. If their item is bad, the last good ones and its
    /// fault.
    pub async fn settings_document(&self) -> Result<(String, Option<BadItem>), StoreError> {
        self.store.settings_document().await
    }

    /// The latest tick's report.
    pub async fn health(&self) -> Result<Option<Health>, StoreError> {
        self.store.health().await
    }

    pub async fn record(&self, id: &ReservationId) -> Result<Option<Stored<Record>>, StoreError> {
        self.store.record(id).await
    }

    /// The record that the caller means by a target.
    pub async fn look_up(
        &self,
        target: &Target,
        caller: &Caller,
    ) -> Result<Result<Record, Refusal>, StoreError> {
        Ok(match self.resolve(target, caller).await? {
            Resolved::Found(stored) => Ok(stored.value),
            Resolved::Ambiguous(refusal) => Err(refusal),
            Resolved::NotFound => Err(target.not_found()),
        })
    }

    /// The caller's record whose id is the target or begins with it, or else anyone's whose id is
    /// the target.
    pub(crate) async fn resolve(
        &self,
        target: &Target,
        caller: &Caller,
    ) -> Result<Resolved, StoreError> {
        let is_own = |stored: &Stored<Record>| stored.value.summary.owner == caller.owner;
        let exact = match self.store.record(target.as_id()).await? {
            Some(own) if is_own(&own) => return Ok(Resolved::Found(Box::new(own))),
            other => other,
        };
        let own = match target.expand(self.store.own_ids(&caller.owner, target.as_id()).await?) {
            Ok(Some(id)) => self.store.record(&id).await?.filter(is_own),
            Ok(None) => None,
            Err(ambiguous) => return Ok(Resolved::Ambiguous(ambiguous)),
        };
        let found = match (own, exact) {
            (Some(own), Some(other)) => {
                match amend::means_own(&own.value.summary, &other.value.summary, caller) {
                    Ok(true) => own,
                    Ok(false) => other,
                    Err(shadowed) => return Ok(Resolved::Ambiguous(shadowed)),
                }
            }
            (Some(only), None) | (None, Some(only)) => only,
            (None, None) => return Ok(Resolved::NotFound),
        };
        Ok(Resolved::Found(Box::new(found)))
    }

    /// Looks up a record's place in the queue.
    pub async fn standing(
        &self,
        record: Record,
        settings: &Settings,
    ) -> Result<Standing, StoreError> {
        let summary = &record.summary;
        let mut waiting = None;
        if summary.status() == Status::Queued {
            let mut waits = self
                .waits(&summary.resources.kind.pool, &[&summary.id], settings)
                .await?;
            waiting = waits.remove(&summary.id);
        }
        Ok(Standing { record, waiting })
    }

    /// What the calendar says of these queued requests of one pool, and perhaps of others.
    ///
    /// The pool is read only for a request that the calendar does not list as waiting: it is about to
    /// start, or has only just come. It is then told no start that is not stored.
    pub async fn waits(
        &self,
        pool: &PoolName,
        ids: &[&ReservationId],
        settings: &Settings,
    ) -> Result<BTreeMap<ReservationId, Waiting>, StoreError> {
        let mut waits = self.store.waits(pool, ids).await?;
        if ids.iter().all(|&id| waits.contains_key(id)) {
            return Ok(waits);
        }
        let pool = self.pool(pool, settings).await?;
        for wait in planner::plan(&pool, settings, self.now()).waits {
            let slot = pool
                .reservations
                .get(&wait.id)
                .and_then(|request| pool.calendar.slot_of(request));
            let estimated_start = slot.map(|slot| slot.promise);
            waits.entry(wait.id.clone()).or_insert_with(|| Waiting {
                estimated_start,
                ..wait.waiting()
            });
        }
        Ok(waits)
    }

    /// Whether the owner has cancelled this id before any request had it.
    pub async fn is_cancelled_early(
        &self,
        id: &ReservationId,
        owner: &OwnerId,
    ) -> Result<bool, StoreError> {
        let (_, owned_id) = self.store.record_and_owned_id(id, owner).await?;
        Ok(owned_id.value.tombstone)
    }

    pub async fn pool(&self, name: &PoolName, settings: &Settings) -> Result<Pool, StoreError> {
        Ok(self.store.pool(name, settings).await?.pool)
    }

    /// A pool as a new request of this owner's would find it.
    pub async fn pool_for(
        &self,
        owner: &OwnerId,
        name: &PoolName,
        settings: &Settings,
    ) -> Result<Pool, StoreError> {
        Ok(self.store.pool_for(owner, name, settings).await?.pool)
    }

    /// A pool's live reservations, without its hosts.
    pub async fn live(&self, pool: &PoolName) -> Result<LiveReservations, StoreError> {
        Ok(self.store.pool_entries(pool).await?.reservations)
    }

    /// The next ended reservations, and none once there are no more. The query is moved past them.
    pub async fn next_ended(
        &self,
        query: &mut LedgerQuery<'_>,
    ) -> Result<Vec<Summary>, StoreError> {
        self.store.next_ended(query).await
    }

    /// A job, if this caller may see it.
    pub async fn look_up_job(
        &self,
        id: &JobId,
        caller: &Caller,
    ) -> Result<Result<Stored<Job>, Refusal>, StoreError> {
        Ok(match self.store.job(id).await? {
            Some(stored) => job::authorize(&stored.value, caller).map(|()| stored),
            None => Err(JobError::NotFound { id: id.to_string() }.into()),
        })
    }

    pub async fn job_template(&self, id: &JobId) -> Result<Template, StoreError> {
        self.store.job_template(id).await
    }

    /// One owner's jobs that have not ended, or everyone's.
    pub async fn live_jobs(&self, owner: Option<&OwnerId>) -> Result<Vec<Job>, StoreError> {
        let jobs = self
            .store
            .jobs(&self.store.live_job_ids(owner).await?)
            .await?;
        Ok(jobs
            .into_values()
            .flatten()
            .map(|stored| stored.value)
            .collect())
    }

    /// One page of an owner's jobs, or of everyone's. `after` is the last page's `next`.
    pub async fn job_page(
        &self,
        owner: Option<&OwnerId>,
        after: Option<&str>,
        limit: u16,
    ) -> Result<JobPage, StoreError> {
        self.store.job_page(owner, after, limit).await
    }

    /// One page of a task's tries, or of all the job's.
    pub async fn try_page(
        &self,
        id: &JobId,
        task: Option<u32>,
        after: Option<&str>,
        limit: u16,
    ) -> Result<TryPage, StoreError> {
        self.store.try_page(id, task, after, limit).await
    }

    /// One page of an owner's notifications, oldest first. `after` is where the last page stopped.
    pub async fn notifications(
        &self,
        owner: &OwnerId,
        since: Timestamp,
        after: Option<&str>,
        limit: u16,
    ) -> Result<(Vec<Notification>, Option<String>), StoreError> {
        self.store
            .notifications_of(owner, since, after, limit)
            .await
    }

    pub async fn preferences(&self, owner: &OwnerId) -> Result<Preferences, StoreError> {
        Ok(self.store.preferences(owner).await?.value)
    }

    pub async fn webhooks(&self) -> Result<Webhooks, StoreError> {
        Ok(self.store.webhooks().await?.value)
    }

    /// The destinations that are failing.
    pub async fn outages(&self) -> Result<Outages, StoreError> {
        self.store.outages().await
    }

    pub async fn disk(&self, id: &DiskId) -> Result<Option<Stored<Disk>>, StoreError> {
        self.store.disk(id).await
    }

    /// Everyone's disks, but for any that cannot be read.
    pub async fn disks(&self) -> Result<Vec<Stored<Disk>>, StoreError> {
        self.store.disks().await
    }

    pub async fn disks_of(&self, owner: &OwnerId) -> Result<Vec<Disk>, StoreError> {
        Ok(self.store.disks_of(owner).await?.iter().cloned().collect())
    }
}

pub(crate) enum Resolved {
    Found(Box<Stored<Record>>),
    Ambiguous(Refusal),
    NotFound,
}
