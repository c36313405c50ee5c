//! The outbox: events that were committed with their change, and that a tick has yet to deliver.

use berth_core::decide::PublishedEvent;
use jiff::SignedDuration;

use crate::error::StoreError;
use crate::store::Store;
use crate::table::{Item, Key, Query, Write};

/// One transaction can delete this many.
const PAGE_SIZE: u16 = 100;
/// An event that no tick has delivered by then is dropped. CloudWatch takes no older figure.
const KEPT_FOR: SignedDuration = SignedDuration::from_hours(14 * 24);

/// The next events, oldest first.
pub struct OutboxPage {
    pub events: Vec<PublishedEvent>,
    /// Where the next page begins, unless this is the last.
    pub next: Option<String>,
}

pub(crate) fn event_write(event: &PublishedEvent) -> Result<Write, StoreError> {
    Ok(Write::Put(
        Item::after(0, Key::event(event), event)?.until(Some(event.at + KEPT_FOR)),
    ))
}

impl Store {
    /// An event that this version cannot read stays in the outbox, and the audit names it.
    pub async fn undelivered(&self, after: Option<String>) -> Result<OutboxPage, StoreError> {
        let query = Query {
            partition: Key::outbox().partition,
            after,
            limit: Some(PAGE_SIZE),
            ..Query::default()
        };
        let page = self.table.query(&query).await?;
        let events = page
            .items
            .iter()
            .filter_map(|item| item.view().ok())
            .collect();
        Ok(OutboxPage {
            events,
            next: page.next,
        })
    }

    /// Takes at most one page's events out of the outbox.
    pub async fn mark_delivered(&self, events: &[PublishedEvent]) -> Result<(), StoreError> {
        let deletes = events.iter().map(|event| Write::Delete(Key::event(event)));
        self.transact_unless_empty(deletes.collect()).await
    }
}
