//! Rebuilding the items that follow from the records.
//!
//! It is safe while the functions run. Each derived item is read before what it is derived from,
//! and written on condition of that revision, so an allocation that changes in between makes the
//! write fail.

use std::collections::{BTreeMap, BTreeSet};

use berth_core::disk::Disk;
use berth_core::ids::{PoolName, ReservationId};
use berth_core::reservation::{Record, Status, Summary};

use crate::audit::{check, live_summary};

use crate::disks;
use crate::error::{BadItem, StoreError};
use crate::items::{Head, Stored, Usage};
use crate::keys::ItemKind;
use crate::schema::Persist;
use crate::snapshot::digest;
use crate::store::Store;
use crate::table::{Item, Key, Write};

const SCAN_PAGE: u16 = 1000;

/// What a repair did.
#[derive(Debug, Default)]
pub struct Repair {
    /// Items that were written anew, or deleted for the next tick to write.
    pub rebuilt: Vec<Key>,
    /// Items that nothing else in the table can replace.
    pub left: Vec<BadItem>,
}

/// What a scan found that a repair has to look at.
#[derive(Default)]
pub(crate) struct Survey {
    bad_items: Vec<BadItem>,
    /// The pool and id of every live record and every entry.
    pub reservations: BTreeSet<(PoolName, ReservationId)>,
    pools: BTreeSet<PoolName>,
    /// Heads, usage and disks.
    derived_keys: BTreeSet<Key>,
}

impl Store {
    /// Makes entries, heads, usage and disks' holders agree with the records. A later version's
    /// items are left alone.
    pub async fn repair(&self) -> Result<Repair, StoreError> {
        let mut survey = self.survey().await?;
        let mut rebuilt = Vec::new();
        for (pool, id) in &survey.reservations {
            let entry_key = Key::entry(pool, id);
            match self.restore_entry(pool, id).await {
                Ok(was_wrong) => rebuilt.extend(was_wrong.then_some(entry_key)),
                // No scan finds a missing record. If its entry is bad too, removing that entry is
                // the whole cure.
                Err(StoreError::BadItem(bad)) => {
                    if !survey
                        .bad_items
                        .iter()
                        .any(|known| known.key == bad.key || known.key == entry_key)
                    {
                        survey.bad_items.push(bad);
                    }
                }
                Err(error) => return Err(error),
            }
        }
        rebuilt.extend(self.rebuild_totals(&survey).await?);
        for bad in survey
            .bad_items
            .iter()
            .filter(|bad| !bad.is_newer && bad.key.kind().is_disposable())
        {
            self.table
                .transact(vec![Write::Delete(bad.key.clone())])
                .await?;
            rebuilt.push(bad.key.clone());
        }
        let left = survey
            .bad_items
            .into_iter()
            .filter(|bad| !rebuilt.contains(&bad.key))
            .collect();
        Ok(Repair { rebuilt, left })
    }

    /// Writes or deletes an entry, on condition that its record has not changed.
    pub(crate) async fn write_entry(
        &self,
        key: Key,
        summary: Option<&Summary>,
        record: Item,
    ) -> Result<(), StoreError> {
        let write = match summary {
            Some(summary) => Write::Put(Item::after(0, key, summary)?),
            None => Write::Delete(key),
        };
        self.table
            .transact([write].into_iter().chain(record.touched()).collect())
            .await
    }

    /// Makes a pool's copy of a reservation agree with its record, and says whether it did not.
    pub async fn restore_entry(
        &self,
        pool: &PoolName,
        id: &ReservationId,
    ) -> Result<bool, StoreError> {
        let key = Key::entry(pool, id);
        let record = self
            .item(Key::record(id))
            .await?
            .ok_or_else(|| BadItem::missing_record(id))?;
        let wanted = Some(record.read::<Record>()?.value.summary).filter(Summary::is_live);
        match self
            .item(key.clone())
            .await?
            .map(|item| item.view::<Summary>())
            .transpose()
        {
            Ok(stored) if stored == wanted => return Ok(false),
            Err(bad) if bad.is_newer => return Err(bad.into()),
            _ => {}
        }
        self.write_entry(key, wanted.as_ref(), record).await?;
        Ok(true)
    }

    pub(crate) async fn survey(&self) -> Result<Survey, StoreError> {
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

    async fn rebuild_totals(&self, survey: &Survey) -> Result<Vec<Key>, StoreError> {
        let derived_keys = self
            .table
            .get(&Vec::from_iter(survey.derived_keys.iter().cloned()))
            .await?;
        let derived_keys: BTreeMap<_, _> =
            derived_keys.iter().map(|item| (&item.key, item)).collect();
        let mut summaries = Vec::new();
        for pool in &survey.pools {
            let listed = self.pool_entries(pool).await?;
            if listed.lacks_an_entry {
                // Any total might count the reservation that cannot be read.
                return Ok(Vec::new());
            }
            summaries.extend(listed.reservations.iter().cloned());
        }

        let mut writes = Vec::new();
        for key in &survey.derived_keys {
            let stored = derived_keys.get(key).copied();
            writes.extend(match key.kind() {
                ItemKind::Head => {
                    let in_pool = summaries
                        .iter()
                        .filter(|summary| Key::head(&summary.resources.kind.pool) == *key);
                    correction(
                        stored,
                        key,
                        Head {
                            digest: digest(in_pool),
                            ..readable_or_default(stored)
                        },
                    )?
                }
                ItemKind::Usage => {
                    let owned = summaries
                        .iter()
                        .filter(|summary| Key::usage(&summary.owner) == *key);
                    let mut usage: Usage = readable_or_default(stored);
                    usage.slices = owned.clone().map(Summary::held_slices).sum();
                    // The next plan of each pool puts back any commitment that is missing.
                    usage.retain_promised(|promised| {
                        owned.clone().any(|summary| {
                            summary.id == promised.id && summary.status() == Status::Queued
                        })
                    });
                    correction(stored, key, usage)?
                }
                _ => stored
                    .map(|disk| holder_correction(disk, &summaries))
                    .transpose()?
                    .flatten(),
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
        if let Some(summary) = live_summary(item) {
            let pool = summary.resources.kind.pool;
            self.derived_keys
                .extend([Key::head(&pool), Key::usage(&summary.owner)]);
            self.pools.insert(pool.clone());
            self.reservations.insert((pool, summary.id));
        }
        self.pools.extend(key.pool());
        self.reservations.extend(key.pool().zip(key.entry_id()));
        if matches!(
            key.kind(),
            ItemKind::Head | ItemKind::Usage | ItemKind::Disk
        ) {
            self.derived_keys.insert(key.clone());
        }
    }
}

fn readable_or_default<T: Persist + Default>(stored: Option<&Item>) -> T {
    stored.and_then(|item| item.view().ok()).unwrap_or_default()
}

/// The write that gives an item this value, unless it has it. A missing item stands for the
/// default.
fn correction<T>(stored: Option<&Item>, key: &Key, wanted: T) -> Result<Option<Write>, StoreError>
where
    T: Persist + Default + PartialEq,
{
    match stored.map(Item::read::<T>).transpose() {
        Ok(known)
            if known
                .as_ref()
                .map_or(wanted == T::default(), |known| known.value == wanted) =>
        {
            Ok(None)
        }
        Err(bad) if bad.is_newer => Ok(None),
        _ => Write::replacing(stored, key.clone(), &wanted).map(Some),
    }
}

fn holder_correction(item: &Item, summaries: &[Summary]) -> Result<Option<Write>, StoreError> {
    let Ok(Stored {
        value: disk,
        revision,
    }) = item.read::<Disk>()
    else {
        return Ok(None);
    };
    let holder = summaries
        .iter()
        .find(|summary| summary.home().is_some() && summary.disk_id() == Some(disk.id()));
    let holder = holder.map(|summary| summary.id.clone());
    if holder == disk.holder {
        return Ok(None);
    }
    let created_at = disk.created_at;
    disks::swap(revision, &Disk { holder, ..disk }, created_at).map(Some)
}
