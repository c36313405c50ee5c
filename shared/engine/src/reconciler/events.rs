//! Delivering the outbox's events to their consumers, at least once.

use std::collections::BTreeSet;
use std::slice;

use berth_core::decide::PublishedEvent;
use berth_core::ids::ReservationId;
use berth_core::metrics;
use jiff::SignedDuration;

use super::report::Report;
use super::run::Run;
use crate::Engine;
use crate::concurrently::concurrently;
use crate::error::EngineError;

/// At 100 events a page, a burst of 1,000 reservations is delivered by one tick.
const MOST_PAGES_PER_TICK: usize = 50;
/// An event that a consumer can never take would otherwise fail every tick.
const RETRIED_FOR: SignedDuration = SignedDuration::from_hours(1);

impl Engine {
    /// An event leaves the outbox once every consumer has had it. One that a consumer fails on
    /// holds up no other.
    pub(super) async fn deliver_events(&self, report: &mut Report) {
        let store = &self.service.store;
        let mut after = None;
        for _ in 0..MOST_PAGES_PER_TICK {
            let Some(page) = report.check("events", store.undelivered(after).await) else {
                return;
            };
            let done = self.consume_page(page.events, report).await;
            // Metrics cannot tell a repeat, so they come last, and only from here.
            self.measure_events(&done);
            report.check("events", store.mark_delivered(&done).await);
            after = page.next;
            if after.is_none() {
                return;
            }
        }
    }

    /// Returns the events that need no further delivery.
    async fn consume_page(
        &self,
        events: Vec<PublishedEvent>,
        report: &mut Report,
    ) -> Vec<PublishedEvent> {
        if events.is_empty() || self.consume(&events).await.is_ok() {
            return events;
        }
        let one_by_one = events
            .iter()
            .map(|event| self.consume(slice::from_ref(event)));
        let results = concurrently(one_by_one).await;
        let mut done = Vec::new();
        for (event, result) in events.into_iter().zip(results) {
            let is_delivered = report.check("events", result).is_some();
            if is_delivered {
                done.push(event);
            } else if event.at + RETRIED_FOR <= self.service.now() {
                tracing::error!(
                    reservation_id = %event.reservation_id,
                    event = %event.number,
                    "Gave up delivering an event.",
                );
                done.push(event);
            }
        }
        done
    }

    async fn consume(&self, events: &[PublishedEvent]) -> Result<(), EngineError> {
        for consumer in &self.service.consumers {
            let consumed = consumer.consume(events, &self.service.queries()).await;
            consumed.map_err(EngineError::Consumer)?;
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
