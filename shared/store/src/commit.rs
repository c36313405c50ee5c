//! A decision, as one transaction: the record, its copies, its effects and its events.

use std::collections::BTreeMap;

use berth_core::decide::{Decision, PublishedEvent};
use berth_core::disk::Disk;
use berth_core::ids::{MessageId, OwnerId};
use berth_core::reservation::{Record, Status, Summary};
use berth_core::settings::{Limits, Settings};
use jiff::Timestamp;

use crate::calendar::PoolUpdate;
use crate::disks::{self, StoredDisks};
use crate::error::{BadItem, StoreError};
use crate::items::{Head, OwnedId, Receipt, Stored, Usage};
use crate::jobs::JobUpdate;
use crate::notifications::notification_writes;
use crate::outbox::event_write;
use crate::schema::Persist;
use crate::snapshot::digest;
use crate::store::Store;
use crate::table::{Item, Key, Write};

/// What a decision was made from. The commit fails whole, as a conflict, if any of it has changed
/// since it was read.
pub enum Basis<'a> {
    /// A new record. Its id's place in the owner's list may hold a tombstone.
    New {
        owned_id: &'a Stored<OwnedId>,
        disks: Option<&'a StoredDisks>,
        /// For a booking.
        pool: Option<PoolUpdate>,
        /// For a job's try.
        job: Option<JobUpdate>,
    },
    /// The record alone.
    Record(&'a Stored<Record>),
    /// A user's message about the record, which gets a receipt.
    Message {
        record: &'a Stored<Record>,
        message_id: &'a MessageId,
        receipt: Receipt,
        /// For an extension.
        pool: Option<PoolUpdate>,
    },
}

/// A grant of hosts, with the record and the disk that it was decided from.
pub struct Grant {
    pub decision: Decision,
    pub record: Stored<Record>,
    pub disk: Option<Stored<Disk>>,
}

/// The items that reservations share, as far as a commit writes them.
#[derive(Default)]
struct Shared {
    head: Option<Stored<Head>>,
    usage: Option<Stored<Usage>>,
    disk: Option<Stored<Disk>>,
    /// Writes to the corrupt ones. See [`read_or_touch`].
    touches: Vec<Write>,
}

impl<'a> Basis<'a> {
    fn record(&self) -> Option<&'a Stored<Record>> {
        match *self {
            Self::New { .. } => None,
            Self::Record(record) | Self::Message { record, .. } => Some(record),
        }
    }

    fn pool_update(&self) -> Option<&PoolUpdate> {
        match self {
            Self::New { pool, .. } | Self::Message { pool, .. } => pool.as_ref(),
            Self::Record(_) => None,
        }
    }
}

impl Store {
    /// Commits a decision, and returns its events as they now lie in the outbox.
    pub async fn commit(
        &self,
        decision: &Decision,
        basis: Basis<'_>,
        settings: &Settings,
    ) -> Result<Vec<PublishedEvent>, StoreError> {
        let was = basis.record().map(|before| &before.value.summary);
        let known = Shared {
            head: basis.pool_update().map(|update| update.head.clone()),
            ..Shared::default()
        };
        let mut shared = self.read_shared(decision, was, known).await?;
        shared.apply(decision, was);

        let (mut writes, events) = own_writes(decision, &basis, settings)?;
        writes.extend(shared.writes(decision)?);
        if let Some(update) = basis.pool_update() {
            writes.extend(self.writes_of(update).await?);
        }
        self.table.transact(writes).await?;
        Ok(events)
    }

    /// Commits grants of one plan together, so that a burst does not take turns at the pool's head.
    /// The head is brought up to date, ready for the plan's next grants.
    ///
    /// `usages` are those that the grants were decided from. A grant without one must come alone.
    pub async fn commit_grants(
        &self,
        grants: &[Grant],
        head: &mut Stored<Head>,
        mut usages: BTreeMap<OwnerId, Stored<Usage>>,
        settings: &Settings,
    ) -> Result<Vec<PublishedEvent>, StoreError> {
        let mut next_head = Some(head.clone());
        let mut writes: Vec<Write> = Vec::new();
        let mut events = Vec::new();
        for Grant {
            decision,
            record,
            disk,
        } in grants
        {
            let was = &record.value.summary;
            let known = Shared {
                head: next_head,
                usage: usages.remove(&was.owner),
                disk: disk.clone(),
                touches: Vec::new(),
            };
            let mut shared = self.read_shared(decision, Some(was), known).await?;
            shared.apply(decision, Some(was));

            let (mut its_writes, its_events) =
                own_writes(decision, &Basis::Record(record), settings)?;
            its_writes.extend(shared.writes(decision)?);
            // Its head and usage include the effects of the grants before it.
            writes.retain(|earlier| its_writes.iter().all(|write| write.key() != earlier.key()));
            writes.extend(its_writes);
            events.extend(its_events);
            next_head = shared.head;
            usages.extend(shared.usage.map(|usage| (was.owner.clone(), usage)));
        }
        self.table.transact(writes).await?;
        if let Some(next_head) = next_head {
            *head = next_head.written();
        }
        Ok(events)
    }

    /// Reads the shared items that the decision affects but was not made from.
    async fn read_shared(
        &self,
        decision: &Decision,
        was: Option<&Summary>,
        mut shared: Shared,
    ) -> Result<Shared, StoreError> {
        let summary = &decision.record().summary;
        let effects = decision.effects();
        if effects.capacity.is_some() && shared.head.is_none() {
            shared.head = self
                .read_head_or_usage(Key::head(&summary.resources.kind.pool), &mut shared.touches)
                .await?;
        }
        if effects.quota.is_some() && shared.usage.is_none() {
            shared.usage = self
                .read_head_or_usage(Key::usage(&summary.owner), &mut shared.touches)
                .await?;
        }
        let has_left_queue = was.is_some_and(|was| was.status() == Status::Queued)
            && summary.status() != Status::Queued;
        if has_left_queue && shared.usage.is_none() && shared.touches.is_empty() {
            let usage = self
                .item(Key::usage(&summary.owner))
                .await?
                .and_then(|item| item.read::<Usage>().ok());
            shared.usage = usage.filter(|usage| {
                usage
                    .value
                    .promised
                    .values()
                    .flatten()
                    .any(|promised| promised.id == summary.id)
            });
        }
        if effects.disk.is_some()
            && shared.disk.is_none()
            && let Some(id) = summary.disk_id()
            && let Some(item) = self.item(Key::disk(&id)).await?
        {
            shared.disk = read_or_touch(item, &mut shared.touches)?;
        }
        Ok(shared)
    }

    /// A head or a usage, unless it cannot be read. A missing item stands for the default.
    async fn read_head_or_usage<T: Persist + Default>(
        &self,
        key: Key,
        touches: &mut Vec<Write>,
    ) -> Result<Option<Stored<T>>, StoreError> {
        match self.item(key).await? {
            Some(item) => Ok(read_or_touch(item, touches)?),
            None => Ok(Some(Stored::default())),
        }
    }
}

/// A corrupt item must not keep hosts from being released. It is touched instead, so a repair
/// cannot miss the change.
///
/// A later version's item is sound, and would be left wrong. That version makes the change.
fn read_or_touch<T: Persist>(
    item: Item,
    touches: &mut Vec<Write>,
) -> Result<Option<Stored<T>>, BadItem> {
    match item.read() {
        Err(bad) if !bad.is_newer => {
            touches.extend(item.touched());
            Ok(None)
        }
        read => read.map(Some),
    }
}

/// The writes of items that no other reservation changes, and the events among them.
fn own_writes(
    decision: &Decision,
    basis: &Basis,
    settings: &Settings,
) -> Result<(Vec<Write>, Vec<PublishedEvent>), StoreError> {
    let revision = basis.record().map_or(0, |before| before.revision) + 1;
    let events = decision.events(revision);
    let mut writes = record_writes(decision.record(), basis, &settings.limits)?;
    writes.extend(other_writes(decision, basis, settings)?);
    for event in &events {
        writes.push(event_write(event)?);
    }
    for notification in decision.notifications(revision) {
        writes.extend(notification_writes(&notification)?);
    }
    Ok((writes, events))
}

/// The record, its pool's entry, its place in the owner's list, and once it is over, its lines in
/// the ledgers.
fn record_writes(
    record: &Record,
    basis: &Basis,
    limits: &Limits,
) -> Result<Vec<Write>, StoreError> {
    let summary = &record.summary;
    let before = basis.record();
    let was = before.map(|before| &before.value.summary);
    let finished_at = summary.ended_at().filter(|_| !summary.is_live());
    let kept_until = finished_at.map(|at| at + limits.keep_records);
    let revision = before.map_or(0, |before| before.revision);
    let mut writes = vec![Write::Swap(
        Item::after(revision, Key::record(&summary.id), record)?.until(kept_until),
    )];

    let entry_key = Key::entry(&summary.resources.kind.pool, &summary.id);
    let owned_id = |revision| {
        Item::after(
            revision,
            Key::owned_id(&summary.owner, &summary.id),
            &OwnedId::default(),
        )
    };
    let was_live = was.is_some_and(Summary::is_live);
    if summary.is_live() && was != Some(summary) {
        writes.push(Write::Put(Item::after(0, entry_key, summary)?));
    } else if !summary.is_live() && was_live {
        writes.push(Write::Delete(entry_key));
        writes.push(Write::Put(owned_id(0)?.until(kept_until)));
    }
    if let Basis::New { owned_id: read, .. } = basis {
        writes.push(Write::Swap(owned_id(read.revision)?.until(kept_until)));
    }
    if let Some(at) = finished_at.filter(|_| was_live || was.is_none()) {
        writes.extend(ledger_writes(summary, at, kept_until)?);
    }
    Ok(writes)
}

fn ledger_writes(
    summary: &Summary,
    ended_at: Timestamp,
    until: Option<Timestamp>,
) -> Result<Vec<Write>, StoreError> {
    let keys =
        [None, Some(&summary.owner)].map(|owner| Key::ledger(owner, Some((ended_at, &summary.id))));
    keys.into_iter()
        .map(|key| Ok(Write::Put(Item::after(0, key, summary)?.until(until))))
        .collect()
}

impl Shared {
    /// Applies the decision's effects. The revisions stay those that were read.
    fn apply(&mut self, decision: &Decision, was: Option<&Summary>) {
        let summary = &decision.record().summary;
        let effects = decision.effects();
        if let Some(Stored { value: head, .. }) = &mut self.head {
            head.digest ^= digest(was) ^ digest([summary]);
            if let Some(latest) = effects.unused_share {
                head.unused_share = head.unused_share.averaged_with(latest);
            }
        }
        if let Some(Stored { value: usage, .. }) = &mut self.usage {
            if let Some(effect) = effects.quota {
                usage.slices = effect.applied_to(usage.slices);
            }
            usage.follow(summary);
        }
        self.disk = self
            .disk
            .take()
            .zip(effects.disk)
            .map(|(disk, effect)| Stored {
                value: effect.applied_to(&disk.value, summary),
                ..disk
            });
    }

    /// A head or usage that the decision was made from is written even if it stays the same, so that
    /// a rival conflicts.
    fn writes(&self, decision: &Decision) -> Result<Vec<Write>, StoreError> {
        let summary = &decision.record().summary;
        let mut writes = self.touches.clone();
        if let Some(Stored { value, revision }) = &self.head {
            let key = Key::head(&summary.resources.kind.pool);
            writes.push(Write::Swap(Item::after(*revision, key, value)?));
        }
        if let Some(Stored { value, revision }) = &self.usage {
            let key = Key::usage(&summary.owner);
            writes.push(Write::Swap(Item::after(*revision, key, value)?));
        }
        if let Some(Stored { value, revision }) = &self.disk {
            writes.push(disks::swap(*revision, value, decision.at())?);
        }
        Ok(writes)
    }
}

/// The message's receipt, the disk that a request creates, a try's job, and the evidence against hosts.
fn other_writes(
    decision: &Decision,
    basis: &Basis,
    settings: &Settings,
) -> Result<Vec<Write>, StoreError> {
    let summary = &decision.record().summary;
    let effects = decision.effects();
    let mut writes = Vec::new();
    if let Basis::Message {
        message_id,
        receipt,
        ..
    } = basis
    {
        let limits = &settings.limits;
        let until = summary.state.changed_at()
            + limits.longest_wait
            + limits.longest_lifetime
            + limits.keep_records;
        writes.push(Write::Swap(
            Item::after(0, Key::receipt(&summary.id, message_id), receipt)?.until(Some(until)),
        ));
    }
    if let (
        Basis::New {
            disks: Some(disks), ..
        },
        Some(disk),
    ) = (basis, &effects.new_disk)
    {
        writes.extend(disks.writes(std::slice::from_ref(disk), decision.at())?);
    }
    if let Basis::New {
        job: Some(update), ..
    } = basis
    {
        writes.extend(update.0.iter().cloned());
    }
    for failure in &effects.failed_starts {
        // It takes the place of the same owner's last failure on that host.
        let key = Key::failed_start(&summary.resources.kind.pool, &failure.host, &failure.owner);
        writes.push(Write::Put(
            Item::after(0, key, failure)?.until(Some(failure.at + settings.timing.quarantine)),
        ));
    }
    Ok(writes)
}
