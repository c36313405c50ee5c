//! Granting hosts to whoever is next, and creating their pods.

use berth_cluster::manifests::{self, SshKeys};
use berth_cluster::{ClusterError, Object, ObjectKind};
use berth_core::host::health;
use berth_core::lifecycle::Change;
use berth_core::planner::{self, Start};
use berth_core::record::{Entry, Record, Status};
use berth_core::settings::Settings;
use berth_store::{BadItem, Commit, PoolSnapshot, StoreError, Stored, Usage};

use crate::desk::TRIES;
use crate::inventory::LiveHosts;
use crate::report::Report;
use crate::volumes::DiskCheck;
use crate::{Engine, EngineError, concurrently};

/// What the tries of one admission share.
#[derive(Default)]
struct Admission {
    /// The chosen hosts, each read from the cluster once.
    live: LiveHosts,
    granted: Vec<Record>,
}

impl Engine {
    /// Starts every request of the pool that can start now. One that meets a bad item is set aside and reported.
    pub(crate) async fn admit(
        &self,
        snapshot: &mut PoolSnapshot,
        settings: &Settings,
        report: &mut Report,
    ) -> Result<(), EngineError> {
        let mut admission = Admission::default();
        let mut outcome = self.grant_all(snapshot, settings, &mut admission, report).await;
        for failures in 1..TRIES {
            if !outcome.as_ref().is_err_and(EngineError::is_worth_retrying) {
                break;
            }
            self.desk.back_off(failures, &snapshot.name).await;
            outcome = async {
                *snapshot = self.desk.store.pool(&snapshot.name, settings).await?;
                // The write that corrected the inventory may have lost its race too.
                self.correct_inventory(snapshot, admission.live.clone(), settings).await?;
                self.grant_all(snapshot, settings, &mut admission, report).await
            }
            .await;
        }
        let applied = concurrently(admission.granted.iter().map(|record| self.apply(record, settings))).await;
        applied.into_iter().chain([outcome.map_err(EngineError::after_retries)]).collect()
    }

    async fn grant_all(
        &self,
        snapshot: &mut PoolSnapshot,
        settings: &Settings,
        admission: &mut Admission,
        report: &mut Report,
    ) -> Result<(), EngineError> {
        if !snapshot.can_grant() {
            return Ok(());
        }
        while let Some(closure) = health::next_quarantine(&snapshot.pool, settings, self.desk.now()) {
            self.desk.store.quarantine(snapshot, closure.clone()).await?;
            tracing::warn!(host = closure.host, reason = closure.reason, "A host is quarantined.");
        }
        'planning: loop {
            for start in planner::plan(&snapshot.pool, settings, self.desk.now()).starts {
                if self.verify_hosts(&start, snapshot, settings, &mut admission.live).await? {
                    continue 'planning;
                }
                match self.grant(&start, snapshot, settings).await {
                    Ok(Some(record)) => admission.granted.push(record),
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

    /// Reads only the chosen hosts from the cluster, and says whether the inventory was wrong.
    async fn verify_hosts(
        &self,
        start: &Start,
        snapshot: &mut PoolSnapshot,
        settings: &Settings,
        verified: &mut LiveHosts,
    ) -> Result<bool, EngineError> {
        let names = start.seats.iter().map(|seat| &seat.host).filter(|&host| !verified.contains_key(host));
        let live = self.read_hosts(names.collect(), &snapshot.name, settings).await?;
        verified.extend(live.clone());
        self.correct_inventory(snapshot, live, settings).await
    }

    /// One transaction, conditional on the head that was planned from, the record, the owner's usage and the disk.
    ///
    /// `None` means that the plan was made from an old disk or record. The snapshot then has the new one.
    async fn grant(
        &self,
        start: &Start,
        snapshot: &mut PoolSnapshot,
        settings: &Settings,
    ) -> Result<Option<Record>, EngineError> {
        let planned = snapshot.pool.entries.get(&start.id).ok_or(StoreError::Conflict)?.clone();
        let DiskCheck::AsPlanned(disk) = self.check_disk(&planned, snapshot, settings).await? else { return Ok(None) };
        let (before, usage) = self.record_and_usage(&planned, settings).await?;
        if before.value.entry != planned {
            if before.value.entry.claim.is_some() {
                return Err(StoreError::Conflict.into());
            }
            snapshot.update_line(&before.value.entry);
            return Ok(None);
        }
        if usage.as_ref().is_some_and(|usage| !planner::within_quota(usage.value.slices, &planned.demand, settings)) {
            return Err(StoreError::Conflict.into());
        }
        let mut after = before.value.clone();
        after.grant(start, settings, self.desk.now());
        let planned_from = Some(&mut snapshot.head);
        self.desk.commit(Commit { planned_from, usage, disk, ..Commit::of(Some(&before), &after, settings) }).await?;
        snapshot.pool.update(&after.entry);
        Ok(Some(after))
    }

    /// Without a quota, a usage that cannot be read keeps nobody waiting.
    async fn record_and_usage(
        &self,
        entry: &Entry,
        settings: &Settings,
    ) -> Result<(Stored<Record>, Option<Stored<Usage>>), StoreError> {
        let store = &self.desk.store;
        let (record, usage) = match store.record_and_usage(entry).await {
            Err(StoreError::BadItem(_)) if settings.limits.gpus_per_user.is_none() => {
                (store.record(&entry.id).await?, None)
            }
            read => read.map(|(record, usage)| (record, Some(usage)))?,
        };
        Ok((record.ok_or_else(|| BadItem::missing_record(&entry.id))?, usage))
    }

    /// Creates whatever is missing of a `preparing` record's objects.
    ///
    /// This invocation may have stalled since it read the record. So pods are created behind a gate, which opens
    /// only if the record still wants them: whoever ends the attempt after that is sure to see them.
    pub(crate) async fn apply(&self, record: &Record, settings: &Settings) -> Result<(), EngineError> {
        let entry = &record.entry;
        let pods = match self.create_objects(record).await {
            Err(EngineError::Cluster(ClusterError::Refused(words))) => {
                return self.note(entry, &Change::refused_by_cluster(record, &words), settings).await.map(drop);
            }
            created => created?,
        };
        let now = self.desk.store.record(&entry.id).await?.map(|stored| stored.value.entry);
        if now.is_some_and(|now| now.status == Status::Preparing && now.attempts == entry.attempts) {
            concurrently(pods.iter().map(|pod| self.cluster.open_gate(pod)))
                .await
                .into_iter()
                .collect::<Result<(), _>>()?;
        }
        Ok(())
    }

    /// Returns the pods that were created.
    async fn create_objects(&self, record: &Record) -> Result<Vec<Object>, EngineError> {
        let (site, mut objects) = (self.cluster.site(), Vec::new());
        if let Some(claim) = manifests::new_volume(record, site) {
            self.cluster.create_volume(&claim).await?;
        }
        for manifest in manifests::build(record, site, &SshKeys::generate()?) {
            objects.push(self.cluster.create(&manifest).await?);
        }
        objects.retain(|object| object.kind == ObjectKind::Pod);
        Ok(objects)
    }
}
