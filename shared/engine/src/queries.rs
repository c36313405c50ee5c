//! Reading berth's state, for callers outside the engine.

use std::sync::Arc;

use berth_core::decide::amend;
use berth_core::disk::Disk;
use berth_core::facts::Refusal;
use berth_core::health::Health;
use berth_core::identity::Caller;
use berth_core::ids::{DiskId, OwnerId, PoolName, ReservationId};
use berth_core::planner::{self, Wait};
use berth_core::pool::{LiveReservations, Pool};
use berth_core::request::Target;
use berth_core::reservation::{Record, Status, Summary};
use berth_core::settings::Settings;
use berth_store::{BadItem, LedgerQuery, SettingsAndPools, Store, StoreError, Stored};
use jiff::Timestamp;

/// A read-only view of the table.
pub struct Queries<'a> {
    pub(crate) store: &'a Store,
    pub(crate) clock: &'a Arc<dyn Fn() -> Timestamp + Send + Sync>,
}

/// A record, with its place in the queue while it has one.
#[derive(Clone, Debug)]
pub struct Standing {
    pub record: Record,
    pub wait: Option<Wait>,
}

impl Standing {
    /// `pool` is the record's own, and includes it.
    pub(crate) fn in_pool(
        record: Record,
        pool: &Pool,
        settings: &Settings,
        now: Timestamp,
    ) -> Self {
        let mut wait = None;
        if record.summary.status() == Status::Queued {
            wait = planner::plan(pool, settings, now)
                .waits
                .into_iter()
                .find(|wait| wait.id == record.summary.id);
        }
        Self { record, wait }
    }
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

    /// Works out a record's place in the queue.
    pub async fn standing(
        &self,
        record: Record,
        settings: &Settings,
    ) -> Result<Standing, StoreError> {
        if record.summary.status() != Status::Queued {
            return Ok(Standing { record, wait: None });
        }
        let pool = self
            .pool(&record.summary.resources.kind.pool, settings)
            .await?;
        Ok(Standing::in_pool(record, &pool, settings, self.now()))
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
        self.store.pool_for(owner, name, settings).await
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
