//! Delivering the outbox's events to their consumers, at least once.

use std::collections::BTreeSet;

use berth_core::decide::PublishedEvent;
use berth_core::ids::ReservationId;
use berth_core::metrics;

use super::run::Run;
use crate::Engine;
use crate::error::EngineError;

/// At 100 events a page, a burst of 1,000 reservations is delivered by one tick.
const MOST_PAGES_PER_TICK: usize = 50;

impl Engine {
    /// A page leaves the outbox only after every consumer has had it.
    pub(super) async fn deliver_events(&self) -> Result<(), EngineError> {
        let store = &self.service.store;
        let mut after = None;
        for _ in 0..MOST_PAGES_PER_TICK {
            let page = store.undelivered(after).await?;
            for consumer in self
                .service
                .consumers
                .iter()
                .filter(|_| !page.events.is_empty())
            {
                consumer
                    .consume(&page.events, &self.service.queries())
                    .await
                    .map_err(EngineError::Consumer)?;
            }
            // Metrics cannot tell a repeat, so they come last, and only from here.
            self.measure_events(&page.events);
            store.mark_delivered(&page).await?;
            after = page.next;
            if after.is_none() {
                break;
            }
        }
        Ok(())
    }

    fn measure_events(&self, events: &[PublishedEvent]) {
        for event in events {
            self.measure(event.pool.as_deref(), metrics::of_event(event).as_slice());
        }
    }

    pub(super) async fn refresh_consumers(&self, named: &BTreeSet<ReservationId>, run: &mut Run) {
        for consumer in &self.service.consumers {
            let refreshed = consumer.refresh(named, &self.service.queries()).await;
            run.report
                .check("consumers", refreshed.map_err(EngineError::Consumer));
        }
    }
}
