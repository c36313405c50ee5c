//! Keeping disks and their PersistentVolumeClaims (PVCs) in step. Only [`Engine::erase`] ever
//! deletes a PVC.

use berth_cluster::{ClusterError, manifests};
use berth_core::decide::Change;
use berth_core::disk::{self, Disk, DiskTask, SeenVolume, State};
use berth_core::fleet::host::Condition;
use berth_core::reservation::Summary;
use berth_core::settings::Settings;
use berth_store::{PoolSnapshot, StoreError, Stored};

use crate::Engine;
use crate::concurrently::try_concurrently;
use crate::error::EngineError;

/// Whether the disk of a request that is about to start is as the plan took it to be.
#[expect(clippy::large_enum_variant, reason = "there is only ever one")]
pub(crate) enum DiskCheck {
    /// The grant is conditional on this disk, if the request has one.
    AsPlanned(Option<Stored<Disk>>),
    PlanAgain,
}

impl Engine {
    /// Reads the disk from the table and the cluster, as is done for the chosen hosts. A lost disk
    /// fails the request.
    pub(crate) async fn check_disk(
        &self,
        request: &Summary,
        snapshot: &mut PoolSnapshot,
        settings: &Settings,
    ) -> Result<DiskCheck, EngineError> {
        let Some(id) = request.disk_id() else {
            return Ok(DiskCheck::AsPlanned(None));
        };
        let mut stored = self.service.store.disk(&id).await?;
        let mut loss = disk::loss(&id.name, None, None);
        if let Some(stored) = &mut stored {
            let seen = self.cluster.volume(&stored.value.volume.pvc_name).await?;
            loss = disk::loss(&id.name, Some(&stored.value), seen.as_ref());
            *stored = self.store_seen_volume(stored, seen.as_ref()).await?;
        }
        if let Some(loss) = loss {
            let failed = self
                .service
                .update(request, Change::Fail(loss), settings)
                .await?;
            snapshot
                .pool
                .update(&failed.ok_or(StoreError::Conflict)?.summary);
            return Ok(DiskCheck::PlanAgain);
        }
        let stored = stored.ok_or(StoreError::Conflict)?;
        let planned = snapshot.pool.disks.insert(id, stored.value.clone());
        let is_as_planned = planned.as_ref() == Some(&stored.value);
        Ok(if is_as_planned {
            DiskCheck::AsPlanned(Some(stored))
        } else {
            DiskCheck::PlanAgain
        })
    }

    /// Comes before a reservation is made active, so that a disk is known to have data before it
    /// can have any.
    pub(crate) async fn mark_first_use(&self, summary: &Summary) -> Result<(), EngineError> {
        let is_new = summary.home().is_some_and(|home| !home.has_data);
        let Some(id) = summary.disk_id().filter(|_| is_new) else {
            return Ok(());
        };
        let stored = self.service.store.disk(&id).await?;
        let Some(stored) =
            stored.filter(|stored| stored.value.holder.as_ref() == Some(&summary.id))
        else {
            return Ok(());
        };
        let seen = self.cluster.volume(&stored.value.volume.pvc_name).await?;
        let mut used = stored.value.after_seeing(seen.as_ref());
        used.volume.has_data = true;
        self.service
            .store
            .swap_disk(&stored, used, self.service.now())
            .await?;
        Ok(())
    }

    /// Whether an active reservation's PVC has been deleted under it. Its disk is then marked as
    /// lost.
    pub(crate) async fn has_lost_its_volume(&self, summary: &Summary) -> Result<bool, EngineError> {
        let Some((home, id)) = summary.home().zip(summary.disk_id()) else {
            return Ok(false);
        };
        if self.cluster.volume(&home.pvc_name).await?.is_some() {
            return Ok(false);
        }
        let stored = self.service.store.disk(&id).await?;
        if let Some(stored) = stored.filter(|stored| stored.value.volume.pvc_name == home.pvc_name)
        {
            self.store_seen_volume(&stored, None).await?;
        }
        Ok(true)
    }

    /// Runs the task that is due for each disk. One that fails does not stop the others.
    pub(crate) async fn run_disk_tasks(&self, settings: &Settings) -> Result<(), EngineError> {
        let all = self.service.store.disks().await?;
        try_concurrently(
            all.iter()
                .map(|disk| self.run_disk_task(disk, &all, settings)),
        )
        .await?;
        Ok(())
    }

    async fn run_disk_task(
        &self,
        disk: &Stored<Disk>,
        all: &[Stored<Disk>],
        settings: &Settings,
    ) -> Result<(), EngineError> {
        match disk
            .value
            .task(all.iter().map(|other| &other.value), self.service.now())
        {
            Some(DiskTask::Copy) => self.copy(disk, settings).await,
            Some(DiskTask::Recheck) => self.recheck(disk).await,
            Some(DiskTask::Resize) => self.resize(disk).await,
            Some(DiskTask::Erase) => self.erase(disk).await,
            None => Ok(()),
        }
    }

    /// A PVC usually waits for its first pod. Naming a node has the copy made now, while the source
    /// is as it was.
    async fn copy(&self, stored: &Stored<Disk>, settings: &Settings) -> Result<(), EngineError> {
        let seen = self.cluster.volume(&stored.value.volume.pvc_name).await?;
        let now = self.service.now();
        let disk = stored
            .value
            .after_seeing(seen.as_ref())
            .after_copy_limit(settings.storage.copy_limit, now);
        self.service
            .store
            .swap_disk(stored, disk.clone(), now)
            .await?;
        if seen.is_some() || !disk.is_copying() {
            return Ok(());
        }
        let hosts = self.cluster.hosts().await?;
        let node = (hosts.into_iter())
            .map(|host| host.tolerating(&settings.hosts.tolerated_taints))
            .find(|host| {
                host.condition == Condition::Ready
                    && disk.zone.as_ref().is_none_or(|zone| *zone == host.zone)
            });
        if let Some(node) = node {
            let pvc = manifests::volume(
                &disk.volume,
                &disk.id(),
                self.cluster.installation(),
                Some(&node.name),
            );
            self.cluster.create_volume(&pvc).await?;
        }
        Ok(())
    }

    async fn resize(&self, stored: &Stored<Disk>) -> Result<(), EngineError> {
        let volume = &stored.value.volume;
        let refusal = match self
            .cluster
            .grow_volume(&volume.pvc_name, volume.size_gib)
            .await
        {
            Err(ClusterError::Refused(error)) => Some(error),
            outcome => outcome.map(|()| None)?,
        };
        self.service
            .store
            .swap_disk(
                stored,
                stored.value.after_resize(refusal.as_deref()),
                self.service.now(),
            )
            .await?;
        Ok(())
    }

    async fn recheck(&self, stored: &Stored<Disk>) -> Result<(), EngineError> {
        let seen = self.cluster.volume(&stored.value.volume.pvc_name).await?;
        self.store_seen_volume(stored, seen.as_ref()).await?;
        Ok(())
    }

    async fn store_seen_volume(
        &self,
        stored: &Stored<Disk>,
        seen: Option<&SeenVolume>,
    ) -> Result<Stored<Disk>, StoreError> {
        self.service
            .store
            .swap_disk(stored, stored.value.after_seeing(seen), self.service.now())
            .await
    }

    async fn erase(&self, stored: &Stored<Disk>) -> Result<(), EngineError> {
        let store = &self.service.store;
        let disk = &stored.value;
        let erasing = store
            .swap_disk(
                stored,
                Disk {
                    state: State::Erasing,
                    ..disk.clone()
                },
                self.service.now(),
            )
            .await?;
        self.cluster.delete_volume(&disk.volume.pvc_name).await?;
        store
            .swap_disk(
                &erasing,
                Disk {
                    state: State::Gone,
                    ..disk.clone()
                },
                self.service.now(),
            )
            .await?;
        tracing::info!(
            owner = %disk.owner,
            disk = disk.name,
            claim = disk.volume.pvc_name,
            "Erased a deleted disk.",
        );
        Ok(())
    }
}
