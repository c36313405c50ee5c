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
use crate::items::Stored;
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
    /// inconsistent. Slots that never match are taken as they are, since a plan checks each one.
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
            let slots_digest = snapshot.slots_digest();
            let seen = (snapshot.head.clone(), read_digest, slots_digest);
            let repeats = mismatches
                .iter()
                .filter(|&earlier| *earlier == seen)
                .count();
            let head = snapshot.head.value;
            let is_lasting = repeats >= REPEATS_FOR_INCONSISTENT;
            let is_whole = read_digest == head.digest
                && slots_digest == head.slots_digest
                && (repeats > 0 || !snapshot.has_slot_without_entry());
            snapshot.pool.is_inconsistent |= is_lasting && read_digest != head.digest;
            if is_whole || is_lasting || snapshot.pool.is_inconsistent {
                self.read_owners(&mut snapshot, &settings.limits).await?;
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
    ) -> Result<PoolSnapshot, StoreError> {
        let mut snapshot = self.pool(name, settings).await?;
        if settings.limits.gpus_per_user.is_some() && !snapshot.pool.hosts.is_empty() {
            self.read_usage(&mut snapshot, vec![owner.clone()]).await?;
        }
        Ok(snapshot)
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
            shards: BTreeMap::new(),
            usage: BTreeMap::new(),
        };
        let (hosts, others): (Vec<_>, Vec<_>) = items
            .into_iter()
            .partition(|item| item.key.kind() == ItemKind::Host);
        for host in self.hosts.decode(&snapshot.name, &hosts) {
            match host {
                Ok(host) => snapshot.pool.hosts.insert(host),
                Err(bad) => {
                    snapshot.pool.has_unreadable_host = true;
                    snapshot.bad_items.push(bad);
                }
            }
        }
        for item in others {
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
}

/// Adds any item of the pool but an entry or a host.
fn add_item(snapshot: &mut PoolSnapshot, item: &Item) -> Result<(), BadItem> {
    let PoolSnapshot { head, pool, .. } = snapshot;
    let host = || HostName::from(item.key.sort.split('#').nth(1).unwrap_or_default());
    let unreadable_block = || HostBlock::Drain {
        host: host(),
        reason: "the item that closed it cannot be read".to_owned(),
    };
    match item.key.kind() {
        ItemKind::Head => {
            *head = item.read().inspect_err(|_| pool.is_inconsistent = true)?;
            pool.unused_share = head.value.unused_share;
        }
        ItemKind::Slots | ItemKind::Waits => snapshot.add_shard(item)?,
        ItemKind::Window => {
            let window = item
                .view()
                .inspect_err(|_| drop(pool.blocks.insert(host(), unreadable_block())))?;
            pool.windows.entry(host()).or_default().push(window);
        }

        ItemKind::FailedStart => pool.failed_starts.push(item.view()?),
        ItemKind::HostBlock => {
            let block = item.view::<HostBlock>();
            // A drain's key sorts before a quarantine's, so the drain wins.
            pool.blocks
                .entry(host())
                .or_insert(block.clone().unwrap_or_else(|_| unreadable_block()));
            block?;
        }
        _ => {}
    }
    Ok(())
}
