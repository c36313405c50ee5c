//! Rebuilding the items that follow from the records, and removing an item that cannot be read.
//!
//! It is safe while the functions run. Each derived item is read before what it is derived from,
//! and written on condition of that revision, so an allocation that changes in between makes the
//! write fail.

use std::collections::{BTreeMap, BTreeSet};

use berth_core::decide::{Change, decide};
use berth_core::disk::Disk;
use berth_core::ids::{PoolName, ReservationId};
use berth_core::reservation::{Record, Status, Summary};
use berth_core::settings::Settings;
use jiff::Timestamp;

use crate::audit::{check, live_summary};
use crate::commit::Basis;
use crate::disks;
use crate::error::{BadItem, StoreError};
use crate::items::{Head, SettingsItem, Stored, Usage};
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

/// What became of a request to remove an item.
#[derive(Debug)]
pub enum Removal {
    /// The body that it had. A record that was missing had none.
    Removed(Option<String>),
    NotFound,
    /// Nothing is wrong with it, so it stays.
    IsReadable,
    /// There are no last good settings to put in their place, and the defaults must not take over
    /// in silence.
    IsSettings,
    /// It is an entry whose record is bad too. Without it, the pool would lend the hosts of pods
    /// that still run.
    RecordFirst(Key),
}

/// What a scan found that a repair has to look at.
#[derive(Default)]
struct Survey {
    bad_items: Vec<BadItem>,
    /// The pool and id of every live record and every entry.
    reservations: BTreeSet<(PoolName, ReservationId)>,
    pools: BTreeSet<PoolName>,
    /// Heads, usage and disks.
    guards: BTreeSet<Key>,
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

    /// Removes an item that cannot be read. A repair should follow.
    ///
    /// The record of a live reservation, bad or missing, gives way to a failed one, so that its
    /// hosts stay held until its pods are gone. The settings give way to the last good ones.
    pub async fn remove_item(
        &self,
        key: &Key,
        settings: &Settings,
        now: Timestamp,
    ) -> Result<Removal, StoreError> {
        let item = self.item(key.clone()).await?;
        if item.as_ref().is_some_and(|item| check(item).is_ok()) {
            return Ok(Removal::IsReadable);
        }
        let removed = Removal::Removed(item.as_ref().map(|item| item.body.clone()));
        let write = match (key.kind(), &item) {
            (ItemKind::Record, _) => {
                let was_there = self
                    .remove_record(key, item.as_ref(), settings, now)
                    .await?;
                return Ok(if was_there {
                    removed
                } else {
                    Removal::NotFound
                });
            }
            (ItemKind::Settings, _) => match self
                .view::<SettingsItem>(Key::last_good_settings())
                .await
            {
                Ok(Some(last_good)) => Write::replacing(item.as_ref(), key.clone(), &last_good)?,
                Ok(None) | Err(StoreError::BadItem(_)) => return Ok(Removal::IsSettings),
                Err(error) => return Err(error),
            },
            (_, None) => return Ok(Removal::NotFound),
            // Its revision must go on rising, or a stalled writer's condition could hold again.
            (ItemKind::Head | ItemKind::Usage | ItemKind::DiskCount, _) => {
                Write::replacing(item.as_ref(), key.clone(), &())?
            }
            (ItemKind::Entry, _) => {
                return match self.replace_entry(key).await {
                    Err(StoreError::BadItem(record)) => Ok(Removal::RecordFirst(record.key)),
                    replaced => replaced.map(|()| removed),
                };
            }
            _ => Write::Delete(key.clone()),
        };
        self.table.transact(vec![write]).await?;
        Ok(removed)
    }

    /// Says whether there was a record, or an entry without one.
    async fn remove_record(
        &self,
        key: &Key,
        record: Option<&Item>,
        settings: &Settings,
        now: Timestamp,
    ) -> Result<bool, StoreError> {
        let reservations = self.survey().await?.reservations;
        let entry_key = reservations.iter().find(|(_, id)| Key::record(id) == *key);
        let entry_key = entry_key.map(|(pool, id)| Key::entry(pool, id));
        let summary = match &entry_key {
            Some(entry_key) => self
                .item(entry_key.clone())
                .await?
                .and_then(|item| item.view::<Summary>().ok()),
            None => None,
        };
        let Some(summary) = summary else {
            let keys: Vec<_> = record
                .map(|_| key.clone())
                .into_iter()
                .chain(entry_key)
                .collect();
            if !keys.is_empty() {
                self.table
                    .transact(keys.iter().cloned().map(Write::Delete).collect())
                    .await?;
            }
            return Ok(!keys.is_empty());
        };
        let revision = record.map(|record| record.revision);
        // No write can be made conditional on an item that has no revision.
        if revision == Some(0) {
            self.table
                .transact(vec![Write::Delete(key.clone())])
                .await?;
        }
        let before = Stored {
            value: Record::bare(summary),
            revision: revision.unwrap_or_default(),
        };
        let decision = decide(&before.value, Change::RecordLost, settings, now);
        self.commit(&decision, Basis::Record(&before), settings)
            .await?;
        Ok(true)
    }

    /// A bad entry gives way to its record's summary in one write, so that the pool never lacks a
    /// live reservation.
    async fn replace_entry(&self, key: &Key) -> Result<(), StoreError> {
        let id = key.entry_id().unwrap_or_default();
        let Some(record) = self.item(Key::record(&id)).await? else {
            return self.table.transact(vec![Write::Delete(key.clone())]).await;
        };
        let summary = record.read::<Record>()?.value.summary;
        let belongs_here = summary.is_live() && summary.pool() == key.pool().as_ref();
        self.write_entry(key.clone(), belongs_here.then_some(&summary), record)
            .await
    }

    /// Writes or deletes an entry, on condition that its record has not changed.
    async fn write_entry(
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

    async fn rebuild_totals(&self, survey: &Survey) -> Result<Vec<Key>, StoreError> {
        let guards = self
            .table
            .get(&Vec::from_iter(survey.guards.iter().cloned()))
            .await?;
        let guards: BTreeMap<_, _> = guards.iter().map(|item| (&item.key, item)).collect();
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
        for key in &survey.guards {
            let stored = guards.get(key).copied();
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
            self.guards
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
            self.guards.insert(key.clone());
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
