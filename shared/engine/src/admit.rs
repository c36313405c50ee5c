//! Granting hosts to whoever is next.

use berth_core::decide;
use berth_core::planner::Start;
use berth_core::pool::next_quarantine;
use berth_core::reservation::{Record, Summary};
use berth_core::settings::Settings;
use berth_store::{BadItem, Basis, PoolSnapshot, StoreError, Stored, Usage};
use jiff::{SignedDuration, Timestamp};

use crate::Engine;
use crate::concurrently::try_concurrently;
use crate::error::EngineError;
use crate::inventory::LiveHosts;
use crate::reconciler::Report;
use crate::service::TRIES;
use crate::volumes::DiskCheck;

/// A start that is granted later than it was planned ends later too, perhaps in the next slot.
const PLAN_LIFETIME: SignedDuration = SignedDuration::from_secs(15);

/// What the tries of one admission share.
#[derive(Default)]
struct Admission {
    /// The chosen hosts, each read from the cluster once.
    verified: LiveHosts,
    granted: Vec<Record>,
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
        try_concurrently(
            admission
                .granted
                .iter()
                .map(|record| self.apply(record, settings)),
        )
        .await?;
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
            for start in self.service.publish_plan(snapshot, settings).await?.starts {
                let was_inventory_wrong = self
                    .verify_hosts(&start, snapshot, settings, &mut admission.verified)
                    .await?;
                if was_inventory_wrong {
                    continue 'planning;
                }
                match self.grant(&start, stale_at, snapshot, settings).await {
                    Ok(Some(record)) => admission.granted.push(record),
                    // A conflict has a limit on its tries, in case every plan is too slow to use.
                    Ok(None)
                        if self.service.now() > stale_at
                            && admission.granted.len() == granted_before =>
                    {
                        return Err(StoreError::Conflict.into());
                    }
                    Ok(None) => continue 'planning,
                    Err(EngineError::Store(StoreError::BadItem(bad))) => {
                        report.bad_item(bad);
                        snapshot.pool.set_aside.insert(start.id);
                        continue 'planning;
                    }
                    Err(error) => return Err(error),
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
        start: &Start,
        snapshot: &mut PoolSnapshot,
        settings: &Settings,
        verified: &mut LiveHosts,
    ) -> Result<bool, EngineError> {
        let names = start
            .seats
            .iter()
            .map(|seat| &seat.host)
            .filter(|&host| !verified.contains_key(host));
        let live = self.read_hosts(names.collect(), snapshot, settings).await?;
        verified.extend(live.clone());
        self.correct_inventory(snapshot, live, settings).await
    }

    /// One transaction, conditional on the head that was planned from, the record, the owner's
    /// usage and the disk.
    ///
    /// `None` means that the plan is stale, or was made from an old disk, record or usage. The
    /// snapshot is then ready for another.
    async fn grant(
        &self,
        start: &Start,
        stale_at: Timestamp,
        snapshot: &mut PoolSnapshot,
        settings: &Settings,
    ) -> Result<Option<Record>, EngineError> {
        let planned = snapshot
            .pool
            .reservations
            .get(&start.id)
            .ok_or(StoreError::Conflict)?
            .clone();
        let DiskCheck::AsPlanned(disk) = self.check_disk(&planned, snapshot, settings).await?
        else {
            return Ok(None);
        };
        let (record, usage) = self.record_and_usage(&planned, settings).await?;
        let stored = &record.value.summary;
        if *stored != planned {
            if stored.allocation().is_some() {
                return Err(StoreError::Conflict.into());
            }
            snapshot.update_queue(stored);
            return Ok(None);
        }
        let is_as_planned = usage
            .as_ref()
            .is_none_or(|usage| snapshot.knows_promises(&planned.owner, usage));
        // The cached usage is stale, or this grant will change it.
        snapshot.forget_usage(&planned.owner);
        let now = self.service.now();
        if !is_as_planned || now > stale_at {
            return Ok(None);
        }
        let held = usage.as_ref().map_or(0, |usage| usage.value.slices);
        let decision = decide::admit(&record.value, start, held, settings, now);
        // The owner has been granted something in another pool since this one was read.
        let decision = decision.ok_or(StoreError::Conflict)?;
        let basis = Basis::Grant {
            record: &record,
            head: &mut snapshot.head,
            usage,
            disk: disk.as_ref(),
        };
        let granted = self.service.commit(decision, basis, settings).await?;
        snapshot.pool.update(&granted.summary);
        Ok(Some(granted))
    }

    /// Without a quota, a usage that cannot be read keeps nobody waiting.
    async fn record_and_usage(
        &self,
        summary: &Summary,
        settings: &Settings,
    ) -> Result<(Stored<Record>, Option<Stored<Usage>>), StoreError> {
        let store = &self.service.store;
        let (record, usage) = match store.record_and_usage(summary).await {
            Ok((record, usage)) => (record, Some(usage)),
            Err(StoreError::BadItem(_)) if settings.limits.gpus_per_user.is_none() => {
                (store.record(&summary.id).await?, None)
            }
            Err(error) => return Err(error),
        };
        Ok((
            record.ok_or_else(|| BadItem::missing_record(&summary.id))?,
            usage,
        ))
    }
}
