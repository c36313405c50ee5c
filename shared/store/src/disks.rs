//! Reading and writing disks.

use berth_core::disk::{Disk, State};
use berth_core::ids::{DiskId, MessageId, OwnerId};
use berth_core::pool::Pool;
use berth_core::reservation::Summary;
use jiff::{SignedDuration, Timestamp};

use crate::error::StoreError;
use crate::items::{Receipt, Stored};
use crate::store::Store;
use crate::table::{Item, Key, Write};

/// Longer than any invocation can stall, and than SQS can hold a message.
const REMEMBERED: SignedDuration = SignedDuration::from_hours(15 * 24);

/// One owner's disks, as they were read together.
pub struct StoredDisks {
    owner: OwnerId,
    disks: Vec<Stored<Disk>>,
    /// Rises with every change that a user asks for, so two creates cannot both pass the limit on
    /// disks.
    revision: u64,
}

impl StoredDisks {
    /// Includes the disks that are gone.
    pub fn iter(&self) -> impl Iterator<Item = &Disk> {
        self.disks.iter().map(|stored| &stored.value)
    }

    /// The writes that store those of `changed` that are this owner's.
    pub fn writes(&self, changed: &[Disk], now: Timestamp) -> Result<Vec<Write>, StoreError> {
        let mut writes = vec![Write::Swap(Item::after(
            self.revision,
            Key::disk_count(&self.owner),
            &(),
        )?)];
        for disk in changed.iter().filter(|disk| disk.owner == self.owner) {
            let before = self
                .disks
                .iter()
                .find(|stored| stored.value.name == disk.name);
            writes.push(swap(before.map_or(0, |before| before.revision), disk, now)?);
        }
        Ok(writes)
    }
}

pub(crate) fn swap(revision: u64, disk: &Disk, now: Timestamp) -> Result<Write, StoreError> {
    let item = Item::after(revision, Key::disk(&disk.id()), disk)?;
    Ok(Write::Swap(item.until(
        (disk.state == State::Gone).then(|| now + REMEMBERED),
    )))
}

impl Store {
    /// One disk.
    pub async fn disk(&self, id: &DiskId) -> Result<Option<Stored<Disk>>, StoreError> {
        self.read_one(Key::disk(id)).await
    }

    /// Everyone's disks, but for any that cannot be read. The audit names those.
    pub async fn disks(&self) -> Result<Vec<Stored<Disk>>, StoreError> {
        Ok(self
            .table
            .all(Key::disks(""))
            .await?
            .iter()
            .filter_map(|item| item.read().ok())
            .collect())
    }

    /// One owner's disks.
    pub async fn disks_of(&self, owner: &OwnerId) -> Result<StoredDisks, StoreError> {
        let revision = self
            .read_one::<()>(Key::disk_count(owner))
            .await?
            .map_or(0, |count| count.revision);
        let items = self.table.all(Key::disks(&format!("{owner}#"))).await?;
        let mut disks: Vec<Stored<Disk>> =
            items.iter().map(Item::read).collect::<Result<_, _>>()?;
        // Another owner's id may begin with this one and a #.
        disks.retain(|stored| stored.value.owner == *owner);
        Ok(StoredDisks {
            owner: owner.clone(),
            disks,
            revision,
        })
    }

    /// Reads the disks that these requests name into the pool. A request whose disk cannot be read
    /// is set aside.
    pub async fn read_disks_into(
        &self,
        pool: &mut Pool,
        requests: &[Summary],
    ) -> Result<(), StoreError> {
        let mut keys: Vec<_> = requests.iter().filter_map(disk_key).collect();
        keys.sort();
        keys.dedup();
        if keys.is_empty() {
            return Ok(());
        }
        for item in self.table.get(&keys).await? {
            if let Ok(Stored { value: disk, .. }) = item.read::<Disk>() {
                pool.disks.insert(disk.id(), disk);
            } else {
                let needing = requests
                    .iter()
                    .filter(|request| disk_key(request).as_ref() == Some(&item.key));
                pool.set_aside
                    .extend(needing.map(|request| request.id.clone()));
            }
        }
        Ok(())
    }

    /// Changes a disk, if it is still as it was read.
    pub async fn swap_disk(
        &self,
        before: &Stored<Disk>,
        after: Disk,
        now: Timestamp,
    ) -> Result<Stored<Disk>, StoreError> {
        if after == before.value {
            return Ok(before.clone());
        }
        self.table
            .transact(vec![swap(before.revision, &after, now)?])
            .await?;
        Ok(Stored {
            value: after,
            revision: before.revision + 1,
        })
    }

    /// What became of an owner's message about a disk, if it has been handled.
    pub async fn disk_receipt(
        &self,
        owner: &OwnerId,
        message_id: &MessageId,
    ) -> Result<Option<Receipt>, StoreError> {
        self.view(Key::disk_receipt(owner, message_id)).await
    }

    /// Stores the changed disks of these owners, together with the receipt of the caller's message
    /// that asked for it.
    pub async fn commit_disks(
        &self,
        changed: &[Disk],
        owners: &[&StoredDisks],
        (caller, message_id): (&OwnerId, &MessageId),
        receipt: &Receipt,
        now: Timestamp,
    ) -> Result<(), StoreError> {
        let mut writes = Vec::new();
        if !changed.is_empty() {
            for disks in owners {
                writes.extend(disks.writes(changed, now)?);
            }
        }
        let item = Item::after(0, Key::disk_receipt(caller, message_id), receipt)?;
        writes.push(Write::Swap(item.until(Some(now + REMEMBERED))));
        self.table.transact(writes).await
    }
}

fn disk_key(request: &Summary) -> Option<Key> {
    request.disk_id().as_ref().map(Key::disk)
}
