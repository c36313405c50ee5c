//! Removing one item that cannot be read, at an admin's request.

use berth_core::decide::{Change, decide};

use berth_core::reservation::{Record, Summary};
use berth_core::settings::Settings;
use jiff::Timestamp;

use crate::audit::check;
use crate::commit::Basis;
use crate::error::StoreError;
use crate::items::{SettingsItem, Stored};
use crate::keys::ItemKind;
use crate::store::Store;
use crate::table::{Item, Key, Write};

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

impl Store {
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
}
