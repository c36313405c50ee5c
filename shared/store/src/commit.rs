//! A decision, as one transaction: the record, its copies, its effects and its events.

use berth_core::decide::{Decision, PublishedEvent};
use berth_core::disk::Disk;
use berth_core::ids::MessageId;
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
    /// A grant. The head is brought up to date, ready for the next grant of the same plan.
    Grant {
        record: &'a Stored<Record>,
        head: &'a mut Stored<Head>,
        usage: Option<Stored<Usage>>,
        disk: Option<&'a Stored<Disk>>,
    },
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
            Self::Record(record) | Self::Message { record, .. } | Self::Grant { record, .. } => {
                Some(record)
            }
        }
    }

    fn pool_update(&self) -> Option<&PoolUpdate> {
        match self {
            Self::New { pool, .. } | Self::Message { pool, .. } => pool.as_ref(),
            Self::Record(_) | Self::Grant { .. } => None,
        }
    }

    fn shared(&self) -> Shared {
        match self {
            Self::New { .. } | Self::Record(_) | Self::Message { .. } => Shared {
                head: self.pool_update().map(|update| update.head.clone()),
                ..Shared::default()
            },
            Self::Grant {
                head, usage, disk, ..
            } => Shared {
                head: Some((**head).clone()),
                usage: usage.clone(),
                disk: disk.cloned(),
                touches: Vec::new(),
            },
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
        let before = basis.record();
        let was = before.map(|before| &before.value.summary);
        let revision = before.map_or(0, |before| before.revision) + 1;
        let events = decision.events(revision);
        let digest_change = digest(was) ^ digest([&decision.record().summary]);
        let shared = self.read_shared(decision, was, basis.shared()).await?;

        let mut writes = record_writes(decision.record(), &basis, &settings.limits)?;
        writes.extend(shared_writes(decision, shared, digest_change)?);
        writes.extend(other_writes(decision, &basis, settings)?);
        if let Some(update) = basis.pool_update() {
            writes.extend(self.writes_of(update).await?);
        }
        for event in &events {
            writes.push(event_write(event)?);
        }
        for notification in decision.notifications(revision) {
            writes.extend(notification_writes(&notification)?);
        }
        self.table.transact(writes).await?;

        if let Basis::Grant { head, .. } = basis {
            head.value.digest ^= digest_change;
            head.revision += 1;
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
                .total(Key::head(&summary.resources.kind.pool), &mut shared.touches)
                .await?;
        }
        if effects.quota.is_some() && shared.usage.is_none() {
            shared.usage = self
                .total(Key::usage(&summary.owner), &mut shared.touches)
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
    async fn total<T: Persist + Default>(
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

/// A head or usage that the decision was made from is written even if it stays the same, so that a
/// rival conflicts.
fn shared_writes(
    decision: &Decision,
    shared: Shared,
    digest_change: u64,
) -> Result<Vec<Write>, StoreError> {
    let summary = &decision.record().summary;
    let effects = decision.effects();
    let mut writes = shared.touches;
    if let Some(Stored { value, revision }) = shared.head {
        let head = Head {
            digest: value.digest ^ digest_change,
            unused_share: effects.unused_share.map_or(value.unused_share, |latest| {
                value.unused_share.averaged_with(latest)
            }),
            ..value
        };
        writes.push(Write::Swap(Item::after(
            revision,
            Key::head(&summary.resources.kind.pool),
            &head,
        )?));
    }
    if let Some(Stored {
        value: mut usage,
        revision,
    }) = shared.usage
    {
        if let Some(effect) = effects.quota {
            usage.slices = effect.applied_to(usage.slices);
        }
        usage.follow(summary);
        writes.push(Write::Swap(Item::after(
            revision,
            Key::usage(&summary.owner),
            &usage,
        )?));
    }
    if let Some((Stored { value, revision }, effect)) = shared.disk.zip(effects.disk) {
        writes.push(disks::swap(
            revision,
            &effect.applied_to(&value, summary),
            decision.at(),
        )?);
    }
    Ok(writes)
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
