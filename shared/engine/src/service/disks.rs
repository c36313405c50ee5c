//! Recording what users ask of their disks.

use berth_core::disk::Disk;
use berth_core::disk::request::{Action, DiskRequest, OwnerDisks};
use berth_core::facts::{DiskError, Refusal};
use berth_core::ids::{DiskId, OwnerId};
use berth_core::settings::Settings;
use berth_store::{Receipt, StoredDisks};

use super::{ReservationService, Sender};
use crate::error::EngineError;
use crate::ports::WakeUp;

impl ReservationService {
    /// Changes a disk, once for each message id. Returns the disk as it is afterwards.
    pub async fn change_disk(
        &self,
        request: &DiskRequest,
        sender: &Sender,
        settings: &Settings,
    ) -> Result<Result<Disk, Refusal>, EngineError> {
        let outcome = self.record_disk_change(request, sender, settings).await?;
        if outcome.is_ok() {
            self.wake(WakeUp::for_disks()).await;
        }
        Ok(outcome)
    }

    /// The same without a wake-up.
    pub(crate) async fn record_disk_change(
        &self,
        request: &DiskRequest,
        sender: &Sender,
        settings: &Settings,
    ) -> Result<Result<Disk, Refusal>, EngineError> {
        let request = &match self.with_owner_ids(request, sender).await? {
            Ok(request) => request,
            Err(refusal) => return Ok(Err(refusal)),
        };
        match request.authorize(&sender.caller, &settings.access) {
            Ok(owner) => {
                self.retry(&sender.message_id, || {
                    self.try_disk_change(request, owner, sender, settings)
                })
                .await
            }
            Err(refusal) => {
                tracing::info!(code = ?refusal.code(), by = %sender.caller.owner, "{refusal}");
                Ok(Err(refusal))
            }
        }
    }

    /// The request with an owner's id in the place of each name.
    async fn with_owner_ids(
        &self,
        request: &DiskRequest,
        sender: &Sender,
    ) -> Result<Result<DiskRequest, Refusal>, EngineError> {
        let mut request = request.clone();
        let receiver = match &mut request.action {
            Action::Give { to } => Some(to),
            _ => None,
        };
        let names = request.owner.iter_mut().chain(receiver);
        for name in Vec::from_iter(names.filter(|name| **name != sender.caller.owner)) {
            match self.queries().find_owner(name).await? {
                Ok(owner) => *name = owner,
                // Anyone else is refused for being no admin.
                Err(refusal) if sender.caller.is_admin => return Ok(Err(refusal)),
                Err(_) => {}
            }
        }
        Ok(Ok(request))
    }

    async fn try_disk_change(
        &self,
        request: &DiskRequest,
        owner: &OwnerId,
        Sender {
            caller, message_id, ..
        }: &Sender,
        settings: &Settings,
    ) -> Result<Result<Disk, Refusal>, EngineError> {
        let receiver = if let Action::Give { to } = &request.action {
            to
        } else {
            owner
        };
        let fingerprint = request.fingerprint();
        if let Some(receipt) = self.store.disk_receipt(&caller.owner, message_id).await? {
            if let Some(refusal) = receipt.answer(Some(&fingerprint)) {
                return Ok(Err(refusal));
            }
            let disk = self
                .store
                .disk(&DiskId {
                    owner: receiver.clone(),
                    name: request.name.clone(),
                })
                .await?;
            return Ok(disk
                .map(|stored| stored.value)
                .ok_or(DiskError::ErasedSince.into()));
        }

        let own = self.store.disks_of(owner).await?;
        let other = if receiver == owner {
            None
        } else {
            Some(self.store.disks_of(receiver).await?)
        };
        let receivers = self.owner_disks(receiver, other.as_ref().unwrap_or(&own), settings);
        let outcome = request.decide(&self.owner_disks(owner, &own, settings), &receivers, caller);

        // A refusal gets a receipt too, or a late copy of a delete might be granted.
        let refusal = outcome.as_ref().err().map(Refusal::note);
        let receipt = Receipt {
            refusal,
            fingerprint: Some(fingerprint),
        };
        let changed = outcome.as_deref().unwrap_or_default();
        let owners: Vec<_> = [&own].into_iter().chain(&other).collect();
        self.store
            .commit_disks(
                changed,
                &owners,
                (&caller.owner, message_id),
                &receipt,
                self.now(),
            )
            .await?;
        tracing::info!(
            %owner,
            disk = request.name,
            action = ?request.action,
            by = %caller.owner,
            refusal = ?receipt.refusal,
            "Handled a disk request."
        );
        Ok(outcome.map(|mut changed| changed.swap_remove(0)))
    }

    fn owner_disks<'a>(
        &self,
        owner: &'a OwnerId,
        disks: &'a StoredDisks,
        settings: &'a Settings,
    ) -> OwnerDisks<'a> {
        OwnerDisks {
            owner,
            disks: disks.iter().collect(),
            storage: &settings.storage,
            now: self.now(),
        }
    }
}
