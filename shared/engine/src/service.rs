//! Committing what users and admins ask for. Every change to a reservation is committed here,
//! apart from grants and the store's own replacement of a lost record.
//!
//! Each public method that changes something also sends the wake-up for it.

mod admin;
mod amend;
mod calendar;
mod disks;
mod jobs;
mod notify;
mod reserve;
mod submit;

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;
use std::time::Duration;

use berth_core::decide::{Change, Decision, PublishedEvent, decide};
use berth_core::identity::Caller;
use berth_core::ids::{MessageId, ReservationId};
use berth_core::request::keys::{GitHubReply, Logins};
use berth_core::reservation::{Record, Summary};
use berth_core::settings::Settings;
use berth_store::table::Table;
use berth_store::{Backoff, BadItem, Basis, Store, StoreError};
use jiff::Timestamp;

pub use self::admin::Maintenance;
pub use self::amend::Amended;
pub(crate) use self::jobs::Advanced;
pub use self::reserve::Reserved;
use crate::error::{EngineError, with_causes};
use crate::ports::{Bucket, Clock, EventConsumer, GitHub, Topic, WakeUp, Waker};
use crate::queries::Queries;

pub(crate) const TRIES: u32 = 8;
const FIRST_PAUSE: Duration = Duration::from_millis(2);

pub struct ReservationService {
    pub(crate) store: Store,
    pub clock: Clock,
    pub github: Arc<dyn GitHub>,
    pub waker: Arc<dyn Waker>,
    pub consumers: Vec<Arc<dyn EventConsumer>>,
    pub bucket: Option<Arc<dyn Bucket>>,
    pub topic: Option<Arc<dyn Topic>>,
}

/// Who sent a command, and in which message.
#[derive(Clone, Debug)]
pub struct Sender {
    pub caller: Caller,
    /// A change is made once for each id.
    pub message_id: MessageId,
    /// The message has been delivered several times. If GitHub still cannot be reached, it is
    /// refused, since it would otherwise reach the dead-letter queue unseen.
    pub must_answer: bool,
}

impl ReservationService {
    /// A service on the machine's clock, with no event consumers, bucket or topic.
    pub fn new(table: Arc<dyn Table>, github: Arc<dyn GitHub>, waker: Arc<dyn Waker>) -> Self {
        Self {
            store: Store::new(table),
            clock: Arc::new(Timestamp::now),
            github,
            waker,
            consumers: Vec::new(),
            bucket: None,
            topic: None,
        }
    }

    pub fn now(&self) -> Timestamp {
        (self.clock)()
    }

    pub fn queries(&self) -> Queries<'_> {
        Queries {
            store: &self.store,
            clock: &self.clock,
        }
    }

    /// The pauses depend on the clock and the subject, so that rivals fall out of step.
    pub(crate) fn backoff(&self, subject: &str) -> Backoff {
        let seed = BuildHasherDefault::<DefaultHasher>::default().hash_one((self.now(), subject));
        Backoff::new(FIRST_PAUSE).with_jitter(seed)
    }

    /// Runs a step that reads, decides and writes, again if it loses a race or is throttled.
    pub(crate) async fn retry<T, F>(
        &self,
        subject: &str,
        step: impl Fn() -> F,
    ) -> Result<T, EngineError>
    where
        F: Future<Output = Result<T, EngineError>>,
    {
        let result = self
            .backoff(subject)
            .retry(step, |error, tries| {
                error.is_worth_retrying() && tries < TRIES
            })
            .await;
        result.map_err(EngineError::after_retries)
    }

    /// Commits any decision but a grant, which goes with others of its plan. Returns the record as it now is.
    pub(crate) async fn commit(
        &self,
        decision: Decision,
        basis: Basis<'_>,
        settings: &Settings,
    ) -> Result<Record, EngineError> {
        let events = self.store.commit(&decision, basis, settings).await?;
        self.announce_events(&events).await;
        Ok(decision.into_record())
    }

    /// Logs events that have been committed, and gives them to the consumers.
    pub(crate) async fn announce_events(&self, events: &[PublishedEvent]) {
        events.iter().for_each(log_event);
        for consumer in self.consumers.iter().filter(|_| !events.is_empty()) {
            if let Err(error) = consumer.consume(events, &self.queries()).await {
                tracing::warn!(
                    error = with_causes(&*error),
                    "An event consumer failed. The next tick will retry."
                );
            }
        }
    }

    /// Makes a change that was decided from this summary. Returns `None` if the reservation has
    /// changed since.
    pub(crate) async fn update(
        &self,
        summary: &Summary,
        change: Change,
        settings: &Settings,
    ) -> Result<Option<Record>, EngineError> {
        self.retry(&summary.id, || async {
            let stored = self.store.record(&summary.id).await?;
            let before =
                stored.ok_or_else(|| StoreError::from(BadItem::missing_record(&summary.id)))?;
            if before.value.summary != *summary {
                self.restore_entry_after_older_version(summary, &before.value.summary)
                    .await?;
                return Ok(None);
            }
            let decision = decide(&before.value, change.clone(), settings, self.now());
            self.commit(decision, Basis::Record(&before), settings)
                .await
                .map(Some)
        })
        .await
    }

    /// Makes a change that suits any state of the record, unless it would change nothing. Says whether
    /// it did.
    async fn change_record(
        &self,
        id: &ReservationId,
        change: &Change,
        settings: &Settings,
    ) -> Result<bool, EngineError> {
        self.retry(id, || async {
            let before = match self.store.record(id).await {
                Ok(Some(before)) => before,
                // One damaged record must not hold up a calendar or a job. The audit names it.
                Ok(None) | Err(StoreError::BadItem(_)) => return Ok(false),
                Err(error) => return Err(error.into()),
            };
            let decision = decide(&before.value, change.clone(), settings, self.now());
            if *decision.record() == before.value {
                return Ok(false);
            }
            self.commit(decision, Basis::Record(&before), settings)
                .await?;
            Ok(true)
        })
        .await
    }

    /// During a deploy, an older function drops this version's fields from a record, and may leave
    /// its pool's entry as it was. The two would then differ for ever, and no change would be made.
    async fn restore_entry_after_older_version(
        &self,
        entry: &Summary,
        record: &Summary,
    ) -> Result<(), StoreError> {
        let is_same_state = entry.status() == record.status()
            && entry.state.changed_at() == record.state.changed_at()
            && entry.shell_revision == record.shell_revision;
        if is_same_state && record.allocation().is_some() {
            self.store
                .restore_entry(&entry.resources.kind.pool, &entry.id)
                .await?;
        }
        Ok(())
    }

    async fn ask_github(
        &self,
        logins: &Logins,
        must_answer: bool,
        settings: &Settings,
    ) -> Result<GitHubReply, EngineError> {
        let Some(user) = &logins.github_user else {
            return Ok(GitHubReply::NotAsked);
        };
        match self.github.keys(&settings.access.github_url, user).await {
            Ok(Some(text)) => Ok(GitHubReply::Keys(text)),
            Ok(None) => Ok(GitHubReply::NoSuchUser),
            Err(_) if must_answer => Ok(GitHubReply::Unreachable),
            Err(cause) => Err(EngineError::GitHub(cause)),
        }
    }

    pub(crate) async fn wake(&self, wake_up: WakeUp) {
        self.wake_after(wake_up, Duration::ZERO).await;
    }

    pub(crate) async fn wake_after(&self, wake_up: WakeUp, delay: Duration) {
        if !wake_up.is_empty()
            && let Err(error) = self.waker.wake(wake_up, delay).await
        {
            tracing::warn!(
                error = with_causes(&*error),
                "Sending a wake-up failed. The next tick will do the work."
            );
        }
    }
}

fn log_event(event: &PublishedEvent) {
    tracing::info!(
        reservation_id = %event.reservation_id,
        event = %event.number,
        status = %event.status,
        code = ?event.note.code,
        by = event.by.as_deref(),
        "{}",
        event.note
    );
}
