//! Storing a pool's calendar.
//!
//! One plan can move every slot, and must be stored whole or not at all. An item for each request
//! would not fit in a transaction, and one item for all would make every poll read the whole queue.
//! So slots and waits are each spread over a few shards, by a hash of the reservation's id.

use std::collections::{BTreeMap, BTreeSet};

use berth_core::ids::{OwnerId, PoolName, ReservationId};
use berth_core::pool::{Calendar, Slot, Waiting};
use berth_core::settings::Limits;

use crate::error::{BadItem, StoreError};
use crate::items::{Head, Stored, Usage};
use crate::keys::ItemKind;
use crate::schema::Persist;
use crate::snapshot::{PoolSnapshot, hash};
use crate::store::Store;
use crate::table::{Item, Key, Write};

const SLOT_SHARDS: u64 = 16;
const WAIT_SHARDS: u64 = 32;
/// What a transaction has room for beside the shards, the head and one record's items.
const USAGES_PER_TRANSACTION: usize = 32;
/// A transaction holds 4 MB. Waits past this size, the last in the queue, are not stored, and a
/// poll for one reads the pool.
const MOST_BYTES_OF_WAITS: usize = 1_500_000;
/// A wait's JSON, apart from its id and its reason's sentence.
const BYTES_PER_WAIT: usize = 230;

pub(crate) type Shard<T> = BTreeMap<ReservationId, T>;

/// The writes that follow from a plan. They are conditional on the head that it was made from.
pub struct PoolUpdate {
    pub(crate) head: Stored<Head>,
    shard_writes: Vec<Write>,
    /// Each has its new value, and the revision that was read.
    usage: Vec<(OwnerId, Stored<Usage>)>,
}

impl PoolSnapshot {
    /// An update that only makes a change conditional on this read of the pool.
    pub fn unchanged(&self) -> PoolUpdate {
        PoolUpdate {
            head: self.head.clone(),
            shard_writes: Vec::new(),
            usage: Vec::new(),
        }
    }

    /// The update that replaces the stored calendar. Only the items that differ are written.
    pub fn with_calendar(
        &self,
        calendar: &Calendar,
        limits: &Limits,
    ) -> Result<PoolUpdate, StoreError> {
        let mut items = shards(&calendar.slots, |id| slots_key(&self.name, id))?;
        let slots_digest = items
            .iter()
            .fold(0, |digest, item| digest ^ hash(&item.body));
        items.extend(self.wait_shards(&calendar.waits)?);

        let mut update = self.unchanged();
        update.head.value.slots_digest = slots_digest;
        update.shard_writes = self.shard_writes(items, |_| true);
        let mut commitments = self.pool.commitments(calendar, limits);
        for (owner, stored) in &self.usage {
            let mut usage = stored.clone();
            match commitments.remove(owner) {
                Some(here) => usage.value.promised.insert(self.name.clone(), here),
                None => usage.value.promised.remove(&self.name),
            };
            if usage != *stored {
                update.usage.push((owner.clone(), usage));
            }
        }
        Ok(update)
    }

    fn wait_shards(&self, waits: &Shard<Waiting>) -> Result<Vec<Item>, StoreError> {
        let mut in_order = Vec::from_iter(waits);
        in_order.sort_by_key(|(_, waiting)| waiting.position);
        let mut bytes = 0;
        let fitting = in_order.into_iter().take_while(|(id, waiting)| {
            bytes += BYTES_PER_WAIT + id.len() + waiting.reason.message.len();
            bytes <= MOST_BYTES_OF_WAITS
        });
        shards(fitting, |id| waits_key(&self.name, id))
    }

    /// The writes that make these the only shards among those that `is_covered` picks.
    fn shard_writes(&self, wanted: Vec<Item>, is_covered: fn(&Key) -> bool) -> Vec<Write> {
        let is_unwanted =
            |key: &&Key| is_covered(key) && wanted.iter().all(|item| item.key != **key);
        let mut writes: Vec<_> = self
            .shards
            .keys()
            .filter(is_unwanted)
            .cloned()
            .map(Write::Delete)
            .collect();
        let changed = wanted
            .into_iter()
            .filter(|item| self.shards.get(&item.key) != Some(&item.body));
        writes.extend(changed.map(Write::Put));
        writes
    }

    pub(crate) fn slots_digest(&self) -> u64 {
        let slots = self
            .shards
            .iter()
            .filter(|(key, _)| key.kind() == ItemKind::Slots);
        slots.fold(0, |digest, (_, body)| digest ^ hash(body))
    }

    /// Whether a slot is for a request, or a lease, that the entries do not show. That is so after a
    /// cancel, but also in a read that has seen half of a booking's or an extension's transaction.
    pub(crate) fn has_slot_without_entry(&self) -> bool {
        self.pool.calendar.slots.iter().any(|(id, slot)| {
            let entry = self.pool.reservations.get(id);
            entry.is_none_or(|entry| {
                entry.attempts == slot.attempts && entry.resources.lease < slot.lease
            })
        })
    }

    /// A shard that cannot be read counts as empty, and the next plan replaces it.
    pub(crate) fn add_shard(&mut self, item: &Item) -> Result<(), BadItem> {
        self.shards.insert(item.key.clone(), String::new());
        if item.key.kind() == ItemKind::Slots {
            // A later version's slots must not be written back with fields missing.
            let slots = item
                .read::<Shard<Slot>>()
                .inspect_err(|bad| self.pool.is_inconsistent |= bad.is_newer)?;
            self.pool.calendar.slots.extend(slots.value);
        } else {
            self.pool
                .calendar
                .waits
                .extend(item.view::<Shard<Waiting>>()?);
        }
        self.shards.insert(item.key.clone(), item.body.clone());
        Ok(())
    }

    fn take_in_shard_writes(&mut self, writes: Vec<Write>) {
        for write in writes {
            match write {
                Write::Put(item) | Write::Swap(item) => self.shards.insert(item.key, item.body),
                Write::Delete(key) => self.shards.remove(&key),
            };
        }
    }
}

impl Store {
    /// Stores a plan's calendar, unless it is stored already. The snapshot is brought up to date.
    pub async fn put_calendar(
        &self,
        snapshot: &mut PoolSnapshot,
        calendar: Calendar,
        limits: &Limits,
    ) -> Result<(), StoreError> {
        let update = snapshot.with_calendar(&calendar, limits)?;
        if !update.shard_writes.is_empty()
            || !update.usage.is_empty()
            || update.head != snapshot.head
        {
            let mut writes = self.writes_of(&update).await?;
            writes.push(Write::Swap(Item::after(
                update.head.revision,
                Key::head(&snapshot.name),
                &update.head.value,
            )?));
            self.table.transact(writes).await?;

            snapshot.head = update.head.written();
            snapshot.take_in_shard_writes(update.shard_writes);
            snapshot.usage.extend(
                update
                    .usage
                    .into_iter()
                    .map(|(owner, usage)| (owner, usage.written())),
            );
        }
        snapshot.pool.calendar = calendar;
        Ok(())
    }

    /// Stores the waits of an inconsistent pool, whose head and slots must stay as they are.
    pub async fn put_waits_alone(
        &self,
        snapshot: &mut PoolSnapshot,
        waits: &Shard<Waiting>,
    ) -> Result<(), StoreError> {
        let writes = snapshot.shard_writes(snapshot.wait_shards(waits)?, |key| {
            key.kind() == ItemKind::Waits
        });
        if !writes.is_empty() {
            self.table.transact(writes.clone()).await?;
            snapshot.take_in_shard_writes(writes);
        }
        Ok(())
    }

    /// An update's writes, apart from the head's.
    ///
    /// When a quota is first set, more owners can change than a transaction holds. The excess is
    /// written here, ahead of the rest, and the next plan corrects it if the rest fails.
    pub(crate) async fn writes_of(&self, update: &PoolUpdate) -> Result<Vec<Write>, StoreError> {
        let mut usage_writes = Vec::new();
        for (owner, usage) in &update.usage {
            usage_writes.push(Write::Swap(Item::after(
                usage.revision,
                Key::usage(owner),
                &usage.value,
            )?));
        }
        let mut batches = usage_writes.chunks(USAGES_PER_TRANSACTION);
        let last = batches.next_back().unwrap_or_default();
        for batch in batches {
            self.table.transact(batch.to_vec()).await?;
        }
        Ok([last, &update.shard_writes].concat())
    }

    /// Whether no allocation, slot or window has changed since the pool was read.
    pub async fn is_current(&self, snapshot: &PoolSnapshot) -> Result<bool, StoreError> {
        let head = self.item(Key::head(&snapshot.name)).await?;
        Ok(head.map_or(0, |head| head.revision) == snapshot.head.revision)
    }

    /// The stored waits of these requests, and of some others. It reads nothing else of the pool.
    pub async fn waits(
        &self,
        pool: &PoolName,
        ids: &[&ReservationId],
    ) -> Result<Shard<Waiting>, StoreError> {
        let keys: BTreeSet<_> = ids.iter().map(|id| waits_key(pool, id)).collect();
        let items = self.table.get(&Vec::from_iter(keys)).await?;
        Ok(items
            .iter()
            .filter_map(|item| item.view::<Shard<Waiting>>().ok())
            .flatten()
            .collect())
    }
}

fn slots_key(pool: &PoolName, id: &ReservationId) -> Key {
    Key::slots(pool, hash(id) % SLOT_SHARDS)
}

fn waits_key(pool: &PoolName, id: &ReservationId) -> Key {
    Key::waits(pool, hash(id) % WAIT_SHARDS)
}

fn shards<'a, T: Persist + Clone + 'a>(
    values: impl IntoIterator<Item = (&'a ReservationId, &'a T)>,
    key_of: impl Fn(&ReservationId) -> Key,
) -> Result<Vec<Item>, StoreError> {
    let mut shards = BTreeMap::<_, Shard<T>>::new();
    for (id, value) in values {
        shards
            .entry(key_of(id))
            .or_default()
            .insert(id.clone(), value.clone());
    }
    shards
        .into_iter()
        .map(|(key, shard)| Item::after(0, key, &shard))
        .collect()
}
