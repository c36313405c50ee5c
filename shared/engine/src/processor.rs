//! The processor: records each message of a batch, then admits in each pool that they touched.

mod batch;
mod cluster_access;

use async_trait::async_trait;
use berth_core::decide::Submission;
use berth_core::decide::job::JobSubmission;
use berth_core::facts::{AccessError, Note, Refusal};
use berth_core::identity::Caller;
use berth_core::ids::{MessageId, ReservationId};
use berth_core::metrics::Metric;
use berth_core::request::{Command, Message};
use berth_core::reservation::Record;
use berth_core::settings::Settings;
use berth_store::StoreError;
use tracing::Instrument;

pub use self::batch::Batch;
use crate::Engine;
use crate::deadline::Deadline;
use crate::error::{EngineError, with_causes};
use crate::service::Sender;

/// One message from the request queue.
#[derive(Clone, Debug)]
pub struct Delivery {
    pub message_id: MessageId,
    /// SQS's `SenderId`.
    pub sender: Option<String>,
    pub body: String,
    /// SQS's `ApproximateReceiveCount`, from 1.
    pub receive_count: u32,
}

/// What became of one delivery.
#[derive(Debug)]
pub struct Processed {
    pub message_id: MessageId,
    pub result: Result<Handled, Unhandled>,
}

/// The message has had its answer, and can leave the queue.
#[derive(Clone, Debug)]
pub struct Handled {
    pub caller: Caller,
    /// The reservation that it made, or was about.
    pub reservation: Option<ReservationId>,
    pub refusal: Option<Note>,
}

/// Why a message goes back to the queue. If that lasts, it reaches the dead-letter queue, and so is
/// never lost.
#[derive(Debug, thiserror::Error)]
pub enum Unhandled {
    /// There is no record on which to write the refusal.
    #[error(transparent)]
    Unanswerable(#[from] Refusal),
    #[error(transparent)]
    Transient(#[from] EngineError),
}

/// Turns another client's messages into berth's commands.
#[async_trait]
pub trait Translator: Send + Sync {
    /// Gives the batch the commands that a message stands for. Returns `None` if the message is not
    /// that client's.
    async fn translate(
        &self,
        delivery: &Delivery,
        batch: &mut Batch<'_>,
    ) -> Result<Option<Handled>, Unhandled>;

    /// Runs in each tick, for commands that need several messages of which some never came.
    async fn finish_overdue(&self, batch: &mut Batch<'_>) -> Result<(), EngineError>;
}

impl Engine {
    /// Handles a batch, and returns the ids of the messages that must be delivered again.
    pub async fn process(&self, deliveries: &[Delivery]) -> Result<Vec<MessageId>, EngineError> {
        let processed = self.process_until(deliveries, Deadline::NONE).await?;
        Ok(processed
            .into_iter()
            .filter(|one| one.result.is_err())
            .map(|one| one.message_id)
            .collect())
    }

    /// Handles a batch by a deadline, and says what became of each message, in order.
    pub async fn process_until(
        &self,
        deliveries: &[Delivery],
        deadline: Deadline,
    ) -> Result<Vec<Processed>, EngineError> {
        let (settings, pools) = self.service.store.settings().await?;
        let mut batch = Batch::new(self, &settings, &pools, deadline);
        let mut processed = Vec::new();
        for delivery in deliveries {
            let message_id = delivery.message_id.clone();
            let span =
                tracing::info_span!("message", %message_id, reservation_id = tracing::field::Empty);
            let result = batch
                .work_deadline()
                .run(self.handle(delivery, &mut batch).instrument(span.clone()))
                .await;
            if let Err(error) = &result {
                tracing::warn!(
                    parent: span,
                    error = with_causes(error),
                    "The message goes back to the queue.",
                );
            }
            if matches!(result, Err(Unhandled::Transient(_))) {
                batch.mark_stale();
                self.measure(None, &[(Metric::FailedMessages, 1.0)]);
            }
            processed.push(Processed { message_id, result });
        }
        // The messages are safe in the table by now. What fails from here on, the reconciler will
        // do.
        batch.admit().await;
        batch.send_wake_ups().await;
        Ok(processed)
    }

    async fn handle(
        &self,
        delivery: &Delivery,
        batch: &mut Batch<'_>,
    ) -> Result<Handled, Unhandled> {
        if let Some(translator) = &self.translator
            && let Some(handled) = translator.translate(delivery, batch).await?
        {
            return Ok(handled);
        }
        let Message { user_id, command } = Message::parse(&delivery.body)?;
        let sender = delivery.sender_named(user_id.as_deref(), batch.settings)?;
        match command {
            Command::Reserve(reserve) => {
                let submission =
                    Submission::new(reserve, &sender.message_id, sender.caller.clone());
                let record = batch.reserve(submission, &sender).await?;
                Ok(Handled::reserved(&record, &sender))
            }
            Command::Amend(command) => {
                let amended = batch.amend(&command, &sender).await?;
                Ok(amended.handled(&command, &sender)?)
            }
            // A refusal gets a receipt and is logged, but an invalid message has no place other
            // than the queue.
            Command::Disk(request) => Ok(batch.change_disk(&request?, &sender).await?),
            Command::SubmitJob(submit) => {
                let submission =
                    JobSubmission::new(submit, &sender.message_id, sender.caller.clone());
                batch.submit_job(submission, &sender).await
            }
            Command::CancelJob(command) => batch.cancel_job(&command?, &sender).await,
        }
    }
}

impl Delivery {
    /// SQS's `SenderId`. Only a hand-written event lacks one.
    pub fn sender_id(&self) -> Option<&str> {
        self.sender.as_deref().filter(|sender| !sender.is_empty())
    }

    /// The sender of this message, whose body has this `user_id`.
    pub fn sender_named(
        &self,
        user_id: Option<&str>,
        settings: &Settings,
    ) -> Result<Sender, Refusal> {
        let caller = Caller::new(
            self.sender_id().ok_or(AccessError::NoSender)?,
            user_id,
            &settings.access,
        );
        Ok(Sender {
            caller,
            message_id: self.message_id.clone(),
            must_answer: self.receive_count >= 3,
        })
    }
}

impl Handled {
    /// For a message that is about no reservation.
    pub fn answered(refusal: Option<&Refusal>, sender: &Sender) -> Self {
        Self {
            caller: sender.caller.clone(),
            reservation: None,
            refusal: refusal.map(Refusal::note),
        }
    }

    pub fn reserved(record: &Record, sender: &Sender) -> Self {
        let reservation = Some(record.summary.id.clone());
        Self {
            caller: sender.caller.clone(),
            reservation,
            refusal: record.refusal().cloned(),
        }
    }
}

impl From<StoreError> for Unhandled {
    fn from(error: StoreError) -> Self {
        Self::Transient(error.into())
    }
}
