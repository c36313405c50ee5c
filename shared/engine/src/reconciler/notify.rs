//! Sending notifications to the topic and the webhooks, at least once.

use std::time::Duration;

use berth_core::health::Problem;
use berth_core::notification::{Addressed, Destination, Outage};
use berth_core::settings::Settings;
use berth_core::text::{printable, shortened};
use berth_store::table::MOST_WRITES;
use berth_store::{Outages, StoreError};
use tokio::time::Instant;

use super::report::Report;
use crate::Engine;
use crate::concurrently::concurrently;
use crate::error::with_causes;
use crate::ports::SendError;

/// For addressing, and again for sending. What is left waits for the next tick.
const TIME_FOR_EACH_STEP: Duration = Duration::from_secs(12);

/// A crash repeats at most this many.
const PAGE_SIZE: u16 = 25;
const LONGEST_ERROR: usize = 300;

/// How one destination has fared in one tick.
#[derive(Default)]
struct Tally {
    sent: u32,
    dropped: u32,
    error: Option<String>,
    /// Nothing more is sent to it until the next tick.
    is_paused: bool,
}

impl Engine {
    /// A destination that fails is no error here. It goes into the outages, which the next tick reports.
    pub(super) async fn send_notifications(
        &self,
        known: &Outages,
        settings: &Settings,
    ) -> Result<(), StoreError> {
        let store = &self.service.store;
        // An unreadable list of webhooks must not hold up the topic, which carries the idle warnings' email.
        let (webhooks, was_read) = match store.webhooks().await {
            Err(bad @ StoreError::BadItem(_)) => (Default::default(), Err(bad)),
            read => (read?.value, Ok(())),
        };
        let destinations =
            Destination::all(self.service.topic_in_use(settings).is_some(), &webhooks);
        let addressed = self.address_notifications(&destinations).await;

        let tallies = concurrently(
            destinations
                .iter()
                .map(|&destination| self.drain(destination, settings)),
        )
        .await;
        let mut outages = Outages::new();
        let mut outcome = was_read.and(addressed);
        for (destination, (tally, drained)) in destinations.iter().zip(tallies) {
            let name = destination.name();
            outages.extend(
                self.outage_after(tally, known.get(&name))
                    .map(|outage| (name, outage)),
            );
            outcome = outcome.and(drained);
        }
        if outages != *known {
            store.put_outages(&outages).await?;
        }
        outcome
    }

    /// Moves the outbox's notifications into the destinations' queues.
    async fn address_notifications(
        &self,
        destinations: &[Destination<'_>],
    ) -> Result<(), StoreError> {
        let store = &self.service.store;
        let stop_at = Instant::now() + TIME_FOR_EACH_STEP;
        let page_size = (MOST_WRITES / (destinations.len() + 1)).max(1) as u16;
        let mut after = None;
        loop {
            let (notifications, next) = store.unaddressed(after.as_deref(), page_size).await?;
            let owners: Vec<_> = notifications
                .iter()
                .map(|notification| notification.owner.clone())
                .collect();
            let preferences = store.preferences_of(&owners).await?;
            let mut copies = Vec::new();
            for notification in &notifications {
                let of_owner = preferences
                    .get(&notification.owner)
                    .cloned()
                    .unwrap_or_default();
                for destination in destinations {
                    let copy = destination.address(notification, &of_owner, self.service.now());
                    copies.extend(copy.map(|copy| (destination.name(), copy)));
                }
            }
            store.move_to_queues(&notifications, &copies).await?;
            after = next.filter(|_| Instant::now() < stop_at);
            if after.is_none() {
                return Ok(());
            }
        }
    }

    async fn drain(
        &self,
        destination: Destination<'_>,
        settings: &Settings,
    ) -> (Tally, Result<(), StoreError>) {
        let mut tally = Tally::default();
        let outcome = self.drain_into(&mut tally, destination, settings).await;
        (tally, outcome)
    }

    /// Sends one destination's queue, oldest first, and gives up what has waited too long.
    async fn drain_into(
        &self,
        tally: &mut Tally,
        destination: Destination<'_>,
        settings: &Settings,
    ) -> Result<(), StoreError> {
        let store = &self.service.store;
        let name = destination.name();
        let stop_at = Instant::now() + TIME_FOR_EACH_STEP;
        let mut after = None;
        loop {
            let (copies, next) = store.queued_for(&name, after.as_deref(), PAGE_SIZE).await?;
            let mut done = Vec::new();
            let mut put_off = Vec::new();
            for copy in &copies {
                if copy.queued_at + settings.notifications.retry_for < self.service.now() {
                    tracing::error!(
                        destination = name,
                        id = copy.notification.id,
                        "Gave up sending a notification."
                    );
                    tally.dropped += 1;
                    done.push(copy);
                } else if !tally.is_paused
                    && Instant::now() < stop_at
                    && copy.retry_at <= Some(self.service.now())
                {
                    let result = self.send(destination, copy).await;
                    match result {
                        Ok(()) => done.push(copy),
                        Err(SendError::Rejected(_)) => {
                            put_off.push(copy.rejected(self.service.now()))
                        }
                        Err(_) => {}
                    }
                    tally.record_result(result);
                }
            }
            store.update_queue(&name, &done, &put_off).await?;
            after = next.filter(|_| !tally.is_paused && Instant::now() < stop_at);
            if after.is_none() {
                return Ok(());
            }
        }
    }

    async fn send(&self, destination: Destination<'_>, copy: &Addressed) -> Result<(), SendError> {
        match (destination, &self.service.topic, &self.webhook_client) {
            (Destination::Topic, Some(topic), _) => topic.publish(copy).await,
            (Destination::Webhook(_, webhook), _, Some(client)) => client.post(webhook, copy).await,
            _ => Err(SendError::Unavailable(
                "this function has no client for it".into(),
            )),
        }
    }

    /// An outage lasts until a tick in which the destination has taken something and failed nothing.
    fn outage_after(&self, tally: Tally, known: Option<&Outage>) -> Option<Outage> {
        let overflow = (tally.dropped > 0).then(|| "it takes them too slowly".to_owned());
        let earlier_error = known
            .filter(|_| tally.sent == 0)
            .map(|known| known.error.clone());
        Some(Outage {
            error: tally.error.or(earlier_error).or(overflow)?,
            since: known.map_or(self.service.now(), |known| known.since),
            dropped: known
                .map_or(0, |known| known.dropped)
                .saturating_add(tally.dropped),
        })
    }
}

impl Tally {
    fn record_result(&mut self, result: Result<(), SendError>) {
        let Err(error) = result else {
            self.sent += 1;
            return;
        };
        self.is_paused = !matches!(error, SendError::Rejected(_));
        if self.sent == 0 || !matches!(error, SendError::Throttled) {
            self.error = Some(shortened(&printable(&with_causes(&error)), LONGEST_ERROR));
        }
    }
}

pub(super) fn report_outages(outages: &Outages, report: &mut Report) {
    for (
        name,
        Outage {
            since,
            error,
            dropped,
        },
    ) in outages.clone()
    {
        report.add(Problem::FailingDestination {
            name,
            since,
            error,
            dropped,
        });
    }
}
