//! What a pool's planner must know from outside the pool: its owners' usage, and their disks.

use std::collections::BTreeMap;

use berth_core::ids::OwnerId;
use berth_core::pool::Commitment;
use berth_core::settings::Limits;

use crate::error::StoreError;
use crate::items::{Stored, Usage};
use crate::snapshot::PoolSnapshot;
use crate::store::Store;
use crate::table::Key;

impl Store {
    /// Reads the usage and the disks that the queued requests depend on, and the usage that ended requests' slots may have left a commitment in, unless the snapshot has them.
    ///
    /// A grant in another pool turns a commitment into a held disk. So each read of a usage is
    /// followed by one of its owner's disks, and one of the two is seen.
    pub async fn read_owners(
        &self,
        snapshot: &mut PoolSnapshot,
        limits: &Limits,
    ) -> Result<(), StoreError> {
        let pool = &snapshot.pool;
        let mut owners = Vec::new();
        let mut lacking_disks = Vec::new();
        for request in pool.reservations.queue() {
            if pool.set_aside.contains(&request.id) {
                continue;
            }
            if Commitment::of(request, limits).is_some() {
                owners.push(request.owner.clone());
            }
            let is_usage_known = snapshot.usage.contains_key(&request.owner);
            if request
                .disk_id()
                .is_some_and(|id| !is_usage_known || !pool.disks.contains_key(&id))
            {
                lacking_disks.push(request.clone());
            }
        }
        for (id, slot) in &pool.calendar.slots {
            if pool
                .reservations
                .get(id)
                .is_none_or(|summary| summary.status().is_ended())
            {
                owners.extend(slot.committed_owner.clone());
            }
        }
        self.read_usage(snapshot, owners).await?;
        self.read_disks_into(&mut snapshot.pool, &lacking_disks)
            .await
    }

    /// The requests of an owner whose usage cannot be read are set aside.
    pub async fn read_usage(
        &self,
        snapshot: &mut PoolSnapshot,
        mut owners: Vec<OwnerId>,
    ) -> Result<(), StoreError> {
        owners.retain(|owner| !snapshot.usage.contains_key(owner));
        if owners.is_empty() {
            return Ok(());
        }
        let owners: BTreeMap<_, _> = owners
            .into_iter()
            .map(|owner| (Key::usage(&owner), owner))
            .collect();
        let items = self
            .table
            .get(&Vec::from_iter(owners.keys().cloned()))
            .await?;
        let mut items: BTreeMap<_, _> = items.iter().map(|item| (&item.key, item)).collect();

        let held_here = snapshot.pool.reservations.held_by_owner();
        for (key, owner) in owners {
            let Ok(usage) = items
                .remove(&key)
                .map(|item| item.read::<Usage>())
                .transpose()
            else {
                let requests = snapshot
                    .pool
                    .reservations
                    .queue()
                    .into_iter()
                    .filter(|request| request.owner == owner);
                snapshot
                    .pool
                    .set_aside
                    .extend(requests.map(|request| request.id.clone()));
                continue;
            };
            let usage = usage.unwrap_or_default();
            let here = held_here.get(&owner).copied().unwrap_or_default();
            let promised = snapshot.promised_elsewhere(&usage);
            snapshot
                .pool
                .held_elsewhere
                .insert(owner.clone(), usage.value.slices.saturating_sub(here));
            snapshot
                .pool
                .promised_elsewhere
                .insert(owner.clone(), promised);
            snapshot.usage.insert(owner, usage);
        }
        Ok(())
    }
}

impl PoolSnapshot {
    fn promised_elsewhere(&self, usage: &Stored<Usage>) -> Vec<Commitment> {
        let elsewhere = usage
            .value
            .promised
            .iter()
            .filter(|(pool, _)| **pool != self.name);
        elsewhere
            .flat_map(|(_, commitments)| commitments)
            .cloned()
            .collect()
    }

    /// Whether other pools have promised the owner just what the planner was told, if it was told.
    pub fn knows_promises(&self, owner: &OwnerId, latest: &Stored<Usage>) -> bool {
        let known = self.pool.promised_elsewhere.get(owner);
        known.is_none_or(|known| *known == self.promised_elsewhere(latest))
    }

    /// Has [`Store::read_owners`] read this owner's usage again.
    pub fn forget_usage(&mut self, owner: &OwnerId) {
        self.usage.remove(owner);
        self.pool.promised_elsewhere.remove(owner);
    }
}
