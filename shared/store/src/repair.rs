//! Rebuilding the items that follow from the records, and removing an item that cannot be read.
//!
//! It is safe while the functions run. Each derived item is read before what it is derived from, and written on
//! condition of that revision, so a claim that changes in between makes the write fail.

use std::collections::{BTreeMap, BTreeSet};

use berth_core::disk::Disk;
use berth_core::note::Code;
use berth_core::record::{Entry, Record, Status};
use berth_core::settings::Settings;
use jiff::Timestamp;
use serde::Serialize;

use crate::audit::{check, live_entry};
use crate::items::{ENTRY, ItemKind, claim_digest};
use crate::table::{Item, Key, Write};
use crate::{BadItem, Commit, Head, Store, StoreError, Stored, Usage, disks};

const SCAN_PAGE: u16 = 1000;

/// What a repair did.
#[derive(Debug, Default)]
pub struct Repair {
    /// Items that were written anew, or deleted for the next tick to write.
    pub rebuilt: Vec<Key>,
    /// Items that nothing else in the table can replace.
    pub left: Vec<BadItem>,
}

/// What became of a request to remove an item.
#[derive(Debug)]
pub enum Removal {
    /// As it was.
    Removed(Item),
    NotFound,
    /// Nothing is wrong with it, so it stays.
    IsReadable,
    /// Without them, every setting would silently have its default.
    IsSettings,
}

/// What a scan found that a repair has to look at.
#[derive(Default)]
struct Survey {
    bad_items: Vec<BadItem>,
    /// The pool and id of every live record and every entry.
    reservations: BTreeSet<(String, String)>,
    pools: BTreeSet<String>,
    /// Heads, usage and disks.
    guards: BTreeSet<Key>,
}

impl Store {
    /// Makes entries, heads, usage and disks' holders agree with the records. A later version's items are left alone.
    pub async fn repair(&self, settings: &Settings, now: Timestamp) -> Result<Repair, StoreError> {
        let survey = self.survey().await?;
        let mut rebuilt = Vec::new();
        for (pool, id) in &survey.reservations {
            match self.restore_entry(pool, id).await {
                Ok(was_wrong) => rebuilt.extend(was_wrong.then(|| Key::in_pool(pool, ENTRY, id))),
                Err(StoreError::BadItem(bad)) if self.item(bad.key.clone()).await?.is_none() => {
                    self.replace_record(pool, id, 0, settings, now).await?;
                    rebuilt.push(bad.key);
                }
                Err(StoreError::BadItem(_)) => {}
                Err(error) => return Err(error),
            }
        }
        rebuilt.extend(self.rebuild_totals(&survey).await?);
        for bad in survey.bad_items.iter().filter(|bad| !bad.is_newer && bad.key.kind().is_rewritten_by_a_tick()) {
            self.table.transact(vec![Write::Delete(bad.key.clone())]).await?;
            rebuilt.push(bad.key.clone());
        }
        let left = survey.bad_items.into_iter().filter(|bad| !rebuilt.contains(&bad.key)).collect();
        Ok(Repair { rebuilt, left })
    }

    /// Removes an item that cannot be read. A repair should follow.
    ///
    /// The record of a live reservation gives way to a failed one, so that its hosts stay held until its pods are gone.
    pub async fn remove_item(&self, key: &Key, settings: &Settings, now: Timestamp) -> Result<Removal, StoreError> {
        let Some(item) = self.item(key.clone()).await? else { return Ok(Removal::NotFound) };
        if check(&item).is_ok() {
            return Ok(Removal::IsReadable);
        }
        let write = match key.kind() {
            ItemKind::Settings => return Ok(Removal::IsSettings),
            // Its revision must go on rising, or a stalled writer's condition could hold again.
            ItemKind::Head | ItemKind::Usage | ItemKind::DiskCount => Write::replacing(Some(&item), key.clone(), &())?,
            ItemKind::Record if item.revision > 0 => {
                let reservations = self.survey().await?.reservations;
                match reservations.iter().find(|(_, id)| Key::record(id) == *key) {
                    Some((pool, id)) if self.replace_record(pool, id, item.revision, settings, now).await? => {
                        return Ok(Removal::Removed(item));
                    }
                    _ => Write::Delete(key.clone()),
                }
            }
            _ => Write::Delete(key.clone()),
        };
        self.table.transact(vec![write]).await?;
        Ok(Removal::Removed(item))
    }

    /// Makes a pool's copy of a reservation agree with its record, and says whether it did not.
    pub async fn restore_entry(&self, pool: &str, id: &str) -> Result<bool, StoreError> {
        let key = Key::in_pool(pool, ENTRY, id);
        let record = self.item(Key::record(id)).await?.ok_or_else(|| BadItem::missing_record(id))?;
        let wanted = Some(record.read::<Record>()?.value.entry).filter(Entry::is_live);
        match self.item(key.clone()).await?.map(|item| item.view::<Entry>()).transpose() {
            Ok(stored) if stored == wanted => return Ok(false),
            Err(bad) if bad.is_newer => return Err(bad.into()),
            _ => {}
        }
        let write = match &wanted {
            Some(entry) => Write::Put(Item::after(0, key, entry)?),
            None => Write::Delete(key),
        };
        self.table.transact([write].into_iter().chain(record.touched()).collect()).await?;
        Ok(true)
    }

    async fn survey(&self) -> Result<Survey, StoreError> {
        let mut survey = Survey::default();
        let mut after = None;
        loop {
            let page = self.table.scan(after.as_ref(), SCAN_PAGE).await?;
            page.items.iter().for_each(|item| survey.add(item));
            after = page.next;
            if after.is_none() {
                return Ok(survey);
            }
        }
    }

    /// Writes a failed record from what the pool knows of the reservation. Without a readable entry, it deletes that.
    async fn replace_record(
        &self,
        pool: &str,
        id: &str,
        revision: u64,
        settings: &Settings,
        now: Timestamp,
    ) -> Result<bool, StoreError> {
        let key = Key::in_pool(pool, ENTRY, id);
        let Some(Ok(entry)) = self.item(key.clone()).await?.map(|item| item.view::<Entry>()) else {
            return self.table.transact(vec![Write::Delete(key)]).await.map(|()| false);
        };
        let before = Stored { value: Record::bare(entry), revision };
        let mut after = before.value.clone();
        let status = if after.entry.status.is_ended() { after.entry.status } else { Status::Failed };
        let reason = Code::RecordLost.says("Its record was damaged, and an admin removed it. Make a new reservation.");
        after.end(status, reason, None, now);
        self.commit(Commit::of(Some(&before), &after, settings)).await.map(|()| true)
    }

    async fn rebuild_totals(&self, survey: &Survey) -> Result<Vec<Key>, StoreError> {
        let guards = self.table.get(&Vec::from_iter(survey.guards.iter().cloned())).await?;
        let guards: BTreeMap<_, _> = guards.iter().map(|item| (&item.key, item)).collect();
        let mut entries = Vec::new();
        for pool in &survey.pools {
            let snapshot = self.entries_only(pool).await?;
            if snapshot.lacks_an_entry {
                // Any total might count the reservation that cannot be read.
                return Ok(Vec::new());
            }
            entries.extend(snapshot.pool.entries.into_values());
        }

        let mut writes = Vec::new();
        for key in &survey.guards {
            let stored = guards.get(key).copied();
            writes.extend(match key.kind() {
                ItemKind::Head => {
                    let in_pool = entries.iter().filter(|entry| Key::head(&entry.demand.kind.pool) == *key);
                    let digest = in_pool.fold(0, |digest, entry| digest ^ claim_digest(entry));
                    correction(stored, key, Head { digest })?
                }
                ItemKind::Usage => {
                    let owned = entries.iter().filter(|entry| Key::usage(&entry.owner) == *key);
                    correction(stored, key, Usage { slices: owned.map(Entry::held_slices).sum() })?
                }
                _ => stored.map(|disk| holder_correction(disk, &entries)).transpose()?.flatten(),
            });
        }
        for write in &writes {
            self.table.transact(vec![write.clone()]).await?;
        }
        Ok(writes.iter().map(|write| write.key().clone()).collect())
    }
}

impl Survey {
    fn add(&mut self, item: &Item) {
        let key = &item.key;
        self.bad_items.extend(check(item).err());
        if let Some(entry) = live_entry(item) {
            let pool = entry.demand.kind.pool;
            self.guards.extend([Key::head(&pool), Key::usage(&entry.owner)]);
            self.pools.insert(pool.clone());
            self.reservations.insert((pool, entry.id));
        }
        self.pools.extend(key.pool().map(str::to_owned));
        if let Some((pool, id)) = key.pool().zip(key.sort.strip_prefix(ENTRY)) {
            self.reservations.insert((pool.to_owned(), id.to_owned()));
        }
        if matches!(key.kind(), ItemKind::Head | ItemKind::Usage | ItemKind::Disk) {
            self.guards.insert(key.clone());
        }
    }
}

/// The write that gives an item this value, unless it has it. A missing item stands for the default.
fn correction<T>(stored: Option<&Item>, key: &Key, wanted: T) -> Result<Option<Write>, StoreError>
where
    T: Serialize + serde::de::DeserializeOwned + Default + PartialEq,
{
    match stored.map(Item::read::<T>).transpose() {
        Ok(known) if known.as_ref().map_or(wanted == T::default(), |known| known.value == wanted) => Ok(None),
        Err(bad) if bad.is_newer => Ok(None),
        _ => Write::replacing(stored, key.clone(), &wanted).map(Some),
    }
}

fn holder_correction(item: &Item, entries: &[Entry]) -> Result<Option<Write>, StoreError> {
    let Ok(Stored { value: disk, revision }) = item.read::<Disk>() else { return Ok(None) };
    let holder = entries.iter().find(|entry| entry.home().is_some() && entry.disk_id() == Some(disk.id()));
    let holder = holder.map(|entry| entry.id.clone());
    if holder == disk.holder {
        return Ok(None);
    }
    let created_at = disk.created_at;
    disks::swap(revision, &Disk { holder, ..disk }, created_at).map(Some)
}
