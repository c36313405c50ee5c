//! Granting hosts to whoever is next.

use std::collections::{BTreeMap, BTreeSet};

use berth_core::decide;
use berth_core::ids::OwnerId;
use berth_core::planner::Start;
use berth_core::pool::next_quarantine;
use berth_core::reservation::{Record, Summary};
use berth_core::settings::Settings;
use berth_store::{Grant, PoolSnapshot, RecordAndUsage, StoreError, Stored, Usage};
use jiff::SignedDuration;

use crate::Engine;
use crate::concurrently::try_concurrently;
use crate::error::EngineError;
use crate::inventory::LiveHosts;
use crate::reconciler::Report;
use crate::service::TRIES;
use crate::volumes::DiskCheck;

/// A start that is granted later than it was planned ends later too, perhaps in the next slot.
const PLAN_LIFETIME: SignedDuration = SignedDuration::from_secs(15);

/// So many of the largest records still fit in one transaction.
const GRANTS_AT_ONCE: usize = 10;

/// What the tries of one admission share.
#[derive(Default)]
struct Admission {
    /// The chosen hosts, each read from the cluster once.
    verified: LiveHosts,
    granted: Vec<Record>,
}

/// Grants that have been decided and not yet committed, with their owners' usage as it was read.
#[derive(Default)]
struct Pending {
    grants: Vec<Grant>,
    usages: BTreeMap<OwnerId, Stored<Usage>>,
}

impl Pending {
    /// What the owner holds with these grants, in sevenths of a GPU.
    fn held_by(&self, owner: &OwnerId) -> u32 {
        let granted = self
            .grants
            .iter()
            .map(|grant| &grant.decision.record().summary);
        let granted: u32 = granted
            .filter(|summary| summary.owner == *owner)
            .map(Summary::held_slices)
            .sum();
        granted + self.usages.get(owner).map_or(0, |usage| usage.value.slices)
    }
}

impl Engine {
    /// Starts every request of the pool that can start now. One that meets a bad item is set aside
    /// and reported.
    pub(crate) async fn admit(
        &self,
        snapshot: &mut PoolSnapshot,
        settings: &Settings,
        report: &mut Report,
    ) -> Result<(), EngineError> {
        let mut admission = Admission::default();
        let mut backoff = self.service.backoff(&snapshot.name);
        let mut outcome = self
            .grant_all(snapshot, settings, &mut admission, report)
            .await;
        for _ in 1..TRIES {
            if !outcome.as_ref().is_err_and(EngineError::is_worth_retrying) {
                break;
            }
            backoff.wait().await;
            outcome = self
                .read_again_and_grant(snapshot, settings, &mut admission, report)
                .await;
        }
        let batches = admission.granted.chunks(GRANTS_AT_ONCE);
        try_concurrently(batches.map(|records| self.apply(records, settings))).await?;
        outcome.map_err(EngineError::after_retries)
    }

    async fn read_again_and_grant(
        &self,
        snapshot: &mut PoolSnapshot,
        settings: &Settings,
        admission: &mut Admission,
        report: &mut Report,
    ) -> Result<(), EngineError> {
        *snapshot = self.service.store.pool(&snapshot.name, settings).await?;
        // The write that corrected the inventory may have lost its race too.
        self.correct_inventory(snapshot, admission.verified.clone(), settings)
            .await?;
        self.grant_all(snapshot, settings, admission, report).await
    }

    /// Stores a plan, and grants each start. It plans again whenever a host, disk, record or usage
    /// differs from what the plan assumed.
    async fn grant_all(
        &self,
        snapshot: &mut PoolSnapshot,
        settings: &Settings,
        admission: &mut Admission,
        report: &mut Report,
    ) -> Result<(), EngineError> {
        if !snapshot.can_grant() {
            return self
                .service
                .publish_plan(snapshot, settings)
                .await
                .map(drop);
        }
        self.quarantine_failing_hosts(snapshot, settings).await?;
        'planning: loop {
            let stale_at = self.service.now() + PLAN_LIFETIME;
            let granted_before = admission.granted.len();
            let plan = self.service.publish_plan(snapshot, settings).await?;
            for starts in plan.starts.chunks(GRANTS_AT_ONCE) {
                if self
                    .verify_hosts(starts, snapshot, settings, &mut admission.verified)
                    .await?
                {
                    continue 'planning;
                }
                let pending = self
                    .decide_grants(starts, snapshot, settings, report)
                    .await?;
                if self.service.now() > stale_at {
                    // A conflict has a limit on its tries, in case every plan is too slow to use.
                    if admission.granted.len() == granted_before {
                        return Err(StoreError::Conflict.into());
                    }
                    continue 'planning;
                }
                let is_plan_right = pending.grants.len() == starts.len();
                admission
                    .granted
                    .extend(self.commit_grants(pending, snapshot, settings).await?);
                if !is_plan_right {
                    continue 'planning;
                }
            }
            return Ok(());
        }
    }

    async fn quarantine_failing_hosts(
        &self,
        snapshot: &mut PoolSnapshot,
        settings: &Settings,
    ) -> Result<(), StoreError> {
        while let Some(quarantine) = next_quarantine(&snapshot.pool, settings, self.service.now()) {
            self.service
                .store
                .quarantine(snapshot, quarantine.clone())
                .await?;
            tracing::warn!(
                host = %quarantine.host,
                reason = quarantine.reason,
                "Quarantined a host.",
            );
        }
        Ok(())
    }

    /// Reads only the chosen hosts from the cluster, and says whether the inventory was wrong.
    async fn verify_hosts(
        &self,
        starts: &[Start],
        snapshot: &mut PoolSnapshot,
        settings: &Settings,
        verified: &mut LiveHosts,
    ) -> Result<bool, EngineError> {
        let hosts = starts
            .iter()
            .flat_map(|start| &start.seats)
            .map(|seat| &seat.host);
        let names: BTreeSet<_> = hosts.filter(|&host| !verified.contains_key(host)).collect();
        let live = self
            .read_hosts(Vec::from_iter(names), snapshot, settings)
            .await?;
        verified.extend(live.clone());
        self.correct_inventory(snapshot, live, settings).await
    }

    /// Decides the starts in order, up to the first that was planned from an old disk, record or
    /// usage, or that meets a bad item. The snapshot is then ready for another plan.
    async fn decide_grants(
        &self,
        starts: &[Start],
        snapshot: &mut PoolSnapshot,
        settings: &Settings,
        report: &mut Report,
    ) -> Result<Pending, EngineError> {
        let planned = starts
            .iter()
            .map(|start| snapshot.pool.reservations.get(&start.id).cloned());
        let planned: Vec<_> = planned.collect::<Option<_>>().ok_or(StoreError::Conflict)?;
        let stored = self.service.store.records_and_usages(&planned).await?;
        let mut pending = Pending::default();
        for ((start, planned), stored) in starts.iter().zip(&planned).zip(stored) {
            let must_go_alone = stored.usage.is_err();
            if must_go_alone && !pending.grants.is_empty() {
                break;
            }
            match self
                .decide_grant(start, planned, stored, &mut pending, snapshot, settings)
                .await
            {
                Ok(Some(grant)) => pending.grants.push(grant),
                Ok(None) => break,
                Err(EngineError::Store(StoreError::BadItem(bad))) => {
                    report.bad_item(bad);
                    snapshot.pool.set_aside.insert(start.id.clone());
                    break;
                }
                Err(error) => return Err(error),
            }
            if must_go_alone {
                break;
            }
        }
        Ok(pending)
    }

    async fn decide_grant(
        &self,
        start: &Start,
        planned: &Summary,
        RecordAndUsage { record, usage }: RecordAndUsage,
        pending: &mut Pending,
        snapshot: &mut PoolSnapshot,
        settings: &Settings,
    ) -> Result<Option<Grant>, EngineError> {
        let DiskCheck::AsPlanned(disk) = self.check_disk(planned, snapshot, settings).await? else {
            return Ok(None);
        };
        let record = record.map_err(StoreError::from)?;
        let stored = &record.value.summary;
        if stored != planned {
            if stored.allocation().is_some() {
                return Err(StoreError::Conflict.into());
            }
            snapshot.update_queue(stored);
            return Ok(None);
        }
        let owner = &planned.owner;
        let usage = match usage {
            // Without a quota, a corrupt usage keeps nobody waiting.
            Err(bad) if !bad.is_newer && settings.limits.gpus_per_user.is_none() => None,
            usage => Some(usage.map_err(StoreError::from)?),
        };
        let is_as_planned = usage
            .as_ref()
            .is_none_or(|usage| snapshot.knows_promises(owner, usage));
        // The cached usage is stale, or this grant will change it.
        snapshot.forget_usage(owner);
        if !is_as_planned {
            return Ok(None);
        }
        pending
            .usages
            .extend(usage.map(|usage| (owner.clone(), usage)));
        let decision = decide::admit(
            &record.value,
            start,
            pending.held_by(owner),
            settings,
            self.service.now(),
        );
        // The owner has been granted something in another pool since this one was read.
        let decision = decision.ok_or(StoreError::Conflict)?;
        Ok(Some(Grant {
            decision,
            record,
            disk,
        }))
    }

    /// One transaction, conditional on the head that was planned from, the records, the owners'
    /// usage and the disks.
    async fn commit_grants(
        &self,
        Pending { grants, usages }: Pending,
        snapshot: &mut PoolSnapshot,
        settings: &Settings,
    ) -> Result<Vec<Record>, EngineError> {
        if grants.is_empty() {
            return Ok(Vec::new());
        }
        let events = self
            .service
            .store
            .commit_grants(&grants, &mut snapshot.head, usages, settings)
            .await?;
        self.service.announce_events(&events).await;
        let records = Vec::from_iter(grants.into_iter().map(|grant| grant.decision.into_record()));
        for record in &records {
            snapshot.pool.update(&record.summary);
        }
        Ok(records)
    }
}
