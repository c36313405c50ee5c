//! Reading records and receipts, and the ids that each owner has.

use std::collections::BTreeMap;

use berth_core::ids::{MessageId, OwnerId, ReservationId};
use berth_core::reservation::{Record, Summary};
use jiff::Timestamp;

use crate::error::StoreError;
use crate::items::{OwnedId, Receipt, Stored, Usage};
use crate::keys::RESERVATION;
use crate::store::Store;
use crate::table::{Item, Key, Write};

impl Store {
    /// One record.
    pub async fn record(&self, id: &ReservationId) -> Result<Option<Stored<Record>>, StoreError> {
        self.one(Key::record(id)).await
    }

    /// These records, with `None` for one that is missing. One that cannot be read is left out, and
    /// the audit names it.
    pub async fn records(
        &self,
        ids: &[ReservationId],
    ) -> Result<BTreeMap<ReservationId, Option<Record>>, StoreError> {
        self.each(ids, Key::record, |item| item.view().ok()).await
    }

    /// A record, and its id's place in this owner's list.
    pub async fn record_and_owned_id(
        &self,
        id: &ReservationId,
        owner: &OwnerId,
    ) -> Result<(Option<Stored<Record>>, Stored<OwnedId>), StoreError> {
        let (record, owned_id) = self
            .two([Key::record(id), Key::owned_id(owner, id)])
            .await?;
        Ok((record, owned_id.unwrap_or_default()))
    }

    /// A reservation's record, and what its owner holds.
    pub async fn record_and_usage(
        &self,
        summary: &Summary,
    ) -> Result<(Option<Stored<Record>>, Stored<Usage>), StoreError> {
        let (record, usage) = self
            .two([Key::record(&summary.id), Key::usage(&summary.owner)])
            .await?;
        Ok((record, usage.unwrap_or_default()))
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
