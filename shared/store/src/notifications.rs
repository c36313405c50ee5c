//! Notifications on their way: the outbox, each destination's queue, and each owner's recent ones.
//!
//! A tick moves a notification from the outbox to the queues in one transaction. So a destination
//! that is down holds up no other, and causes no repeats there.

use std::collections::BTreeMap;

use berth_core::ids::OwnerId;
use berth_core::notification::{Addressed, Notification, Outage, Preferences, Webhooks};
use jiff::{SignedDuration, Timestamp};

use crate::error::StoreError;
use crate::items::Stored;
use crate::store::Store;
use crate::table::{Item, Key, Write};

/// How far back an owner can read, and how long anything waits for a reconciler that does not run.
const KEPT_FOR: SignedDuration = SignedDuration::from_hours(14 * 24);
const OUTBOX: &str = "notifications";

/// By the destination's name.
pub type Outages = BTreeMap<String, Outage>;

fn place(notification: &Notification) -> String {
    format!("{:.6}#{}", notification.at, notification.id)
}

fn recent_key(owner: &OwnerId, place: &str) -> Key {
    Key::new(format!("owner#{owner}"), format!("notification#{place}"))
}

fn queue_key(destination: &str, place: &str) -> Key {
    Key::new(format!("destination#{destination}"), place)
}

fn preferences_key(owner: &OwnerId) -> Key {
    Key::new(format!("owner#{owner}"), "preferences")
}

fn webhooks_key() -> Key {
    Key::new("installation", "webhooks")
}

pub(crate) fn outages_key() -> Key {
    Key::new("installation", "outages")
}

pub(crate) fn notification_writes(notification: &Notification) -> Result<Vec<Write>, StoreError> {
    let place = place(notification);
    let keys = [
        recent_key(&notification.owner, &place),
        Key::new(OUTBOX, place),
    ];
    let write = |key| {
        Ok(Write::Put(
            Item::after(0, key, notification)?.until(Some(notification.at + KEPT_FOR)),
        ))
    };
    keys.into_iter().map(write).collect()
}

fn queue_write(destination: &str, copy: &Addressed) -> Result<Write, StoreError> {
    let item = Item::after(0, queue_key(destination, &place(&copy.notification)), copy)?;
    Ok(Write::Put(item.until(Some(copy.queued_at + KEPT_FOR))))
}

impl Store {
    /// Stores a notification that comes with no change.
    pub async fn put_notification(&self, notification: &Notification) -> Result<(), StoreError> {
        self.table
            .transact(notification_writes(notification)?)
            .await
    }

    /// A page of the outbox, oldest first, and where the next begins.
    pub async fn unaddressed(
        &self,
        after: Option<&str>,
        limit: u16,
    ) -> Result<(Vec<Notification>, Option<String>), StoreError> {
        self.page_of(Key::new(OUTBOX, ""), after, limit).await
    }

    /// Takes these notifications out of the outbox, and puts their copies in the named queues.
    pub async fn move_to_queues(
        &self,
        notifications: &[Notification],
        copies: &[(String, Addressed)],
    ) -> Result<(), StoreError> {
        let mut writes: Vec<_> = notifications
            .iter()
            .map(|one| Write::Delete(Key::new(OUTBOX, place(one))))
            .collect();
        for (destination, copy) in copies {
            writes.push(queue_write(destination, copy)?);
        }
        self.transact_unless_empty(writes).await
    }

    /// A page of one destination's queue, oldest first, and where the next begins.
    pub async fn queued_for(
        &self,
        destination: &str,
        after: Option<&str>,
        limit: u16,
    ) -> Result<(Vec<Addressed>, Option<String>), StoreError> {
        self.page_of(queue_key(destination, ""), after, limit).await
    }

    /// Removes the copies that are done with, and rewrites those that are put off.
    pub async fn update_queue(
        &self,
        destination: &str,
        done: &[&Addressed],
        put_off: &[Addressed],
    ) -> Result<(), StoreError> {
        let keys = done
            .iter()
            .map(|copy| queue_key(destination, &place(&copy.notification)));
        let mut writes: Vec<_> = keys.map(Write::Delete).collect();
        for copy in put_off {
            writes.push(queue_write(destination, copy)?);
        }
        self.transact_unless_empty(writes).await
    }

    /// A page of an owner's notifications from a time on, or after the last page's end.
    pub async fn notifications_of(
        &self,
        owner: &OwnerId,
        since: Timestamp,
        after: Option<&str>,
        limit: u16,
    ) -> Result<(Vec<Notification>, Option<String>), StoreError> {
        let start = format!("{since:.6}");
        self.page_of(recent_key(owner, ""), Some(after.unwrap_or(&start)), limit)
            .await
    }

    pub async fn preferences(&self, owner: &OwnerId) -> Result<Stored<Preferences>, StoreError> {
        Ok(self
            .read_one(preferences_key(owner))
            .await?
            .unwrap_or_default())
    }

    /// Those that exist and can be read. The audit names the others.
    pub async fn preferences_of(
        &self,
        owners: &[OwnerId],
    ) -> Result<BTreeMap<OwnerId, Preferences>, StoreError> {
        let found = self
            .read_by_ids(owners, preferences_key, |item| item.view().ok())
            .await?;
        Ok(found
            .into_iter()
            .filter_map(|(owner, found)| Some((owner, found?)))
            .collect())
    }

    pub async fn swap_preferences(
        &self,
        owner: &OwnerId,
        changed: &Stored<Preferences>,
    ) -> Result<(), StoreError> {
        self.swap(preferences_key(owner), changed).await
    }

    pub async fn webhooks(&self) -> Result<Stored<Webhooks>, StoreError> {
        Ok(self.read_one(webhooks_key()).await?.unwrap_or_default())
    }

    pub async fn swap_webhooks(&self, changed: &Stored<Webhooks>) -> Result<(), StoreError> {
        self.swap(webhooks_key(), changed).await
    }

    /// An item that cannot be read counts as none, and the next outage replaces it.
    pub async fn outages(&self) -> Result<Outages, StoreError> {
        Ok(self
            .item(outages_key())
            .await?
            .and_then(|item| item.view().ok())
            .unwrap_or_default())
    }

    pub async fn put_outages(&self, outages: &Outages) -> Result<(), StoreError> {
        self.table
            .transact(vec![Write::Put(Item::after(0, outages_key(), outages)?)])
            .await
    }
}
