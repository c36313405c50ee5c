//! Reading records and receipts, and the ids that each owner has.

use std::collections::{BTreeMap, BTreeSet};

use berth_core::ids::{MessageId, OwnerId, ReservationId};
use berth_core::reservation::{Record, Summary};
use jiff::Timestamp;

use crate::error::{BadItem, StoreError};
use crate::items::{OwnedId, Receipt, Stored, Usage};
use crate::keys::RESERVATION;
use crate::store::Store;
use crate::table::{Item, Key, Write};

/// What a grant is decided from. Either item may be bad.
pub struct RecordAndUsage {
    pub record: Result<Stored<Record>, BadItem>,
    pub usage: Result<Stored<Usage>, BadItem>,
}

impl Store {
    /// One record.
    pub async fn record(&self, id: &ReservationId) -> Result<Option<Stored<Record>>, StoreError> {
        self.read_one(Key::record(id)).await
    }

    /// These records, with `None` for one that is missing. One that cannot be read is left out, and
    /// the audit names it.
    pub async fn records(
        &self,
        ids: &[ReservationId],
    ) -> Result<BTreeMap<ReservationId, Option<Record>>, StoreError> {
        self.read_by_ids(ids, Key::record, |item| item.view().ok())
            .await
    }

    /// A record, and its id's place in this owner's list.
    pub async fn record_and_owned_id(
        &self,
        id: &ReservationId,
        owner: &OwnerId,
    ) -> Result<(Option<Stored<Record>>, Stored<OwnedId>), StoreError> {
        let (record, owned_id) = self
            .read_pair([Key::record(id), Key::owned_id(owner, id)])
            .await?;
        Ok((record, owned_id.unwrap_or_default()))
    }

    /// The record of each reservation, and what its owner holds, in one call.
    pub async fn records_and_usages(
        &self,
        summaries: &[Summary],
    ) -> Result<Vec<RecordAndUsage>, StoreError> {
        let keys = |summary: &Summary| [Key::record(&summary.id), Key::usage(&summary.owner)];
        let distinct: BTreeSet<_> = summaries.iter().flat_map(keys).collect();
        let items = self.table.get(&Vec::from_iter(distinct)).await?;
        let read = |summary| {
            let [record, usage] =
                keys(summary).map(|key| items.iter().find(|item| item.key == key));
            RecordAndUsage {
                record: record
                    .map_or_else(|| Err(BadItem::missing_record(&summary.id)), Item::read),
                usage: usage.map_or_else(|| Ok(Stored::default()), Item::read),
            }
        };
        Ok(summaries.iter().map(read).collect())
    }

    /// What became of a message, if it has been handled.
    pub async fn receipt(
        &self,
        id: &ReservationId,
        message_id: &MessageId,
    ) -> Result<Option<Receipt>, StoreError> {
        self.view(Key::receipt(id, message_id)).await
    }

    /// The owner's ids that begin with `prefix`.
    pub async fn own_ids(
        &self,
        owner: &OwnerId,
        prefix: &str,
    ) -> Result<Vec<ReservationId>, StoreError> {
        let mut ids = Vec::new();
        for item in self.table.all(Key::owned_id(owner, prefix)).await? {
            if !item.view::<OwnedId>().is_ok_and(|id| id.tombstone) {
                ids.extend(
                    item.key
                        .sort
                        .strip_prefix(RESERVATION)
                        .map(ReservationId::from),
                );
            }
        }
        Ok(ids)
    }

    /// Remembers a cancel for an id that has no record. It lies in the sender's own list, so it
    /// stops nobody else's.
    pub async fn put_tombstone(
        &self,
        owner: &OwnerId,
        id: &ReservationId,
        until: Timestamp,
    ) -> Result<(), StoreError> {
        let key = Key::owned_id(owner, id);
        // Only a tombstone expires, or the id of an ended reservation, which may outlast its record.
        if self
            .item(key.clone())
            .await?
            .is_some_and(|known| known.expires.is_some())
        {
            return Ok(());
        }
        let item = Item::after(0, key, &OwnedId { tombstone: true })?;
        self.table
            .transact(vec![Write::Swap(item.until(Some(until)))])
            .await
    }
}
