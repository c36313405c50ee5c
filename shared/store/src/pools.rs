//! Reading pools. An item that cannot be read is set aside, and the rest of its pool goes on
//! without it.

use std::collections::BTreeMap;
use std::time::Duration;

use berth_core::fleet::block::HostBlock;
use berth_core::ids::{HostName, OwnerId, PoolName};
use berth_core::pool::Pool;
use berth_core::settings::Settings;

use crate::backoff::Backoff;
use crate::error::{BadItem, StoreError};
use crate::items::{Stored, Usage};
use crate::keys::{ENTRY, ItemKind};
use crate::snapshot::{PoolEntries, PoolRead, PoolSnapshot, digest};
use crate::store::Store;
use crate::table::{Item, Key};

const MOST_READS: u32 = 5;
/// A mismatch that this many earlier reads had too is no race.
const REPEATS_FOR_INCONSISTENT: usize = 3;

impl Store {
    /// Reads a pool, again and again until its allocations match its head.
    ///
    /// If they never do, though nothing changes between the reads, the pool is marked as
    /// inconsistent.
    pub async fn pool(
        &self,
        name: &PoolName,
        settings: &Settings,
    ) -> Result<PoolSnapshot, StoreError> {
        let mut mismatches = Vec::new();
        let mut backoff = Backoff::new(Duration::from_millis(10));
        for _ in 0..MOST_READS {
            let mut snapshot = self.read_pool_once(name, settings).await?;
            let read_digest = digest(snapshot.pool.reservations.iter());
            let seen = (snapshot.head.clone(), read_digest);
            let repeats = mismatches
                .iter()
                .filter(|&earlier| *earlier == seen)
                .count();
            snapshot.pool.is_inconsistent |= repeats >= REPEATS_FOR_INCONSISTENT;
            if snapshot.pool.is_inconsistent || read_digest == snapshot.head.value.digest {
                self.read_usage_and_disks(&mut snapshot.pool, settings)
                    .await?;
                return Ok(snapshot);
            }
            mismatches.push(seen);
            backoff.wait().await;
        }
        Err(StoreError::Conflict)
    }

    /// Reads only a pool's live reservations.
    pub async fn pool_entries(&self, name: &PoolName) -> Result<PoolEntries, StoreError> {
        let items = self.table.all(Key::in_pool(name, ENTRY, "")).await?;
        self.read_entries(name, &items).await
    }

    /// Reads the whole pool only if it has a queue. Its hosts are most of it, and only the planner
    /// needs them.
    pub async fn read_entries_or_pool(
        &self,
        name: &PoolName,
        settings: &Settings,
    ) -> Result<PoolRead, StoreError> {
        let entries = self.pool_entries(name).await?;
        if entries.reservations.has_queue() {
            return Ok(self.pool(name, settings).await?.into());
        }
        Ok(PoolRead::Entries(entries))
    }

    /// Reads a pool as a new request of this owner's would find it.
    pub async fn pool_for(
        &self,
        owner: &OwnerId,
        name: &PoolName,
        settings: &Settings,
    ) -> Result<Pool, StoreError> {
        let mut pool = self.pool(name, settings).await?.pool;
        if settings.limits.gpus_per_user.is_some() && !pool.hosts.is_empty() {
            self.read_usage_into(&mut pool, vec![owner.clone()]).await?;
        }
        Ok(pool)
    }

    async fn read_pool_once(
        &self,
        name: &PoolName,
        settings: &Settings,
    ) -> Result<PoolSnapshot, StoreError> {
        let items = self.table.all(Key::in_pool(name, "", "")).await?;
        let PoolEntries {
            name,
            reservations,
            bad_items,
            ..
        } = self.read_entries(name, &items).await?;
        let pool = Pool {
            reservations,
            ..Pool::empty(settings)
        };
        let mut snapshot = PoolSnapshot {
            name,
            head: Stored::default(),
            pool,
            bad_items,
        };
        for item in items {
            if let Err(bad) = add_item(&mut snapshot, &item) {
                snapshot.bad_items.push(bad);
            }
        }
        Ok(snapshot)
    }

    async fn read_entries(
        &self,
        name: &PoolName,
        items: &[Item],
    ) -> Result<PoolEntries, StoreError> {
        let mut entries = PoolEntries {
            name: name.clone(),
            ..PoolEntries::default()
        };
        for item in items {
            let Some(id) = item.key.entry_id() else {
                continue;
            };
            match item.view() {
                Ok(summary) => entries.reservations.update(summary),
                Err(bad) => {
                    entries.bad_items.push(bad);
                    // An entry is only a copy, so its record can stand in for it.
                    match self.record(&id).await {
                        Ok(Some(record)) => entries.reservations.update(record.value.summary),
                        Ok(None) => {}
                        Err(StoreError::BadItem(_)) => entries.lacks_an_entry = true,
                        Err(error) => return Err(error),
                    }
                }
            }
        }
        Ok(entries)
    }

    /// Adds what the planner needs to know of the queued requests' owners and disks.
    async fn read_usage_and_disks(
        &self,
        pool: &mut Pool,
        settings: &Settings,
    ) -> Result<(), StoreError> {
        if settings.limits.gpus_per_user.is_some() {
            let owners = pool
                .reservations
                .queue()
                .iter()
                .map(|request| request.owner.clone())
                .collect();
            self.read_usage_into(pool, owners).await?;
        }
        let with_disks = pool
            .reservations
            .queue()
            .into_iter()
            .filter(|request| request.resources.disk.is_some());
        let with_disks: Vec<_> = with_disks.cloned().collect();
        self.read_disks_into(pool, &with_disks).await
    }

    /// The requests of an owner whose usage cannot be read are set aside.
    async fn read_usage_into(
        &self,
        pool: &mut Pool,
        owners: Vec<OwnerId>,
    ) -> Result<(), StoreError> {
        let owners: BTreeMap<_, _> = owners
            .into_iter()
            .map(|owner| (Key::usage(&owner), owner))
            .collect();
        let items = self
            .table
            .get(&Vec::from_iter(owners.keys().cloned()))
            .await?;
        let held_here = pool.reservations.held_by_owner();
        for item in items {
            let Some(owner) = owners.get(&item.key) else {
                continue;
            };
            if let Ok(usage) = item.read::<Usage>() {
                let here = held_here.get(owner).copied().unwrap_or_default();
                pool.held_elsewhere
                    .insert(owner.clone(), usage.value.slices.saturating_sub(here));
            } else {
                let requests = pool
                    .reservations
                    .queue()
                    .into_iter()
                    .filter(|request| request.owner == *owner);
                pool.set_aside
                    .extend(requests.map(|request| request.id.clone()));
            }
        }
        Ok(())
    }
}

/// Adds any item of the pool but an entry.
fn add_item(
    PoolSnapshot { head, pool, .. }: &mut PoolSnapshot,
    item: &Item,
) -> Result<(), BadItem> {
    match item.key.kind() {
        ItemKind::Head => *head = item.read().inspect_err(|_| pool.is_inconsistent = true)?,
        ItemKind::Host => pool.hosts.insert(item.view()?),
        ItemKind::FailedStart => pool.failed_starts.push(item.view()?),
        ItemKind::HostBlock => {
            let host = HostName::from(item.key.sort.split('#').nth(1).unwrap_or_default());
            let block = item.view::<HostBlock>();
            let reason = "the item that closed it cannot be read".to_owned();
            // A drain's key sorts before a quarantine's, so the drain wins.
            pool.blocks
                .entry(host.clone())
                .or_insert(block.clone().unwrap_or(HostBlock::Drain { host, reason }));
            block?;
        }
        _ => {}
    }
    Ok(())
}
