//! The way in: gives the processor's batch the commands that the client's messages stand for.

mod amend;
mod reserve;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use berth_core::ids::ReservationId;
use berth_core::request::{Amend, Command};
use berth_engine::{Batch, Delivery, EngineError, Handled, Translator, Unhandled};
use berth_store::{Backoff, StoreError};

use crate::dialect::{self, ClientCommand, ClientMessage};
use crate::explain::{ClientRefusal, MissingFeature};
use crate::group::ErrorAttribute;
use crate::group_store::GroupStore;
use crate::sender::use_listed_name;
use crate::view::View;

const TRIES: u32 = 8;
const FIRST_PAUSE: Duration = Duration::from_millis(2);

pub(crate) struct ClientTranslator {
    pub groups: GroupStore,
    pub view: Option<Arc<View>>,
}

#[async_trait]
impl Translator for ClientTranslator {
    async fn translate(
        &self,
        delivery: &Delivery,
        batch: &mut Batch<'_>,
    ) -> Result<Option<Handled>, Unhandled> {
        let message = dialect::read(
            &delivery.body,
            ReservationId::derived_from(&delivery.message_id),
        );
        let Some((ClientMessage { user_id, command }, sender_id)) =
            message.zip(delivery.sender_id())
        else {
            return Ok(None);
        };
        let mut sender = delivery.sender_named(user_id.as_deref(), batch.settings)?;
        let wrong_name = use_listed_name(&mut sender.caller, sender_id).err();
        let handled = match command {
            ClientCommand::Reserve(mut request) => {
                request.refusal = wrong_name.or(request.refusal);
                self.reserve(*request, &sender, batch).await?
            }
            ClientCommand::Nothing => Handled::answered(None, &sender),
            _ if let Some(refusal) = &wrong_name => {
                tracing::info!(sender = sender_id, code = ?refusal.code(), "{refusal}");
                Handled::answered(Some(refusal), &sender)
            }
            ClientCommand::EnableJupyter(target) => {
                let refusal = ClientRefusal::Unsupported(vec![MissingFeature::Jupyter]);
                let command = Amend {
                    target: target?,
                    amendment: Err(refusal.into()),
                };
                self.amend(&command, &[ErrorAttribute::Jupyter], &sender, batch)
                    .await?
            }
            ClientCommand::Change(command) => match command? {
                Command::Amend(command) => {
                    self.amend(&command, amend::error_attributes(&command), &sender, batch)
                        .await?
                }
                Command::Disk(request) => batch.change_disk(&request?, &sender).await?,
                Command::SubmitJob(_) | Command::CancelJob(_) => {
                    return Err(Unhandled::Unanswerable(
                        ClientRefusal::JobWithVersion.into(),
                    ));
                }
                Command::Reserve(_) => {
                    return Err(Unhandled::Unanswerable(
                        ClientRefusal::KindNotLowerCase.into(),
                    ));
                }
            },
        };
        Ok(Some(handled))
    }

    async fn finish_overdue(&self, batch: &mut Batch<'_>) -> Result<(), EngineError> {
        let mut result = Ok(());
        for record_id in self.groups.gathering().await? {
            match self.finish_if_overdue(&record_id, batch).await {
                // The audit names a bad item, and an id that is taken has had its refusal.
                Err(Unhandled::Transient(error)) if !error.is_bad_item() => {
                    result = result.and(Err(error))
                }
                Ok(()) | Err(_) => {}
            }
        }
        result
    }
}

impl ClientTranslator {
    /// Updates a group's rows after a change to its own state, of which berth has no event.
    async fn update_rows(
        &self,
        record_id: &ReservationId,
        batch: &Batch<'_>,
    ) -> Result<(), EngineError> {
        match &self.view {
            Some(view) => view
                .update_reservations([record_id.clone()].into(), &batch.queries())
                .await
                .map_err(EngineError::Consumer),
            None => Ok(()),
        }
    }
}

/// Runs a step that reads and writes a group, again if another node's message got there first.
async fn retry<T, F>(batch: &Batch<'_>, step: impl Fn() -> F) -> Result<T, EngineError>
where
    F: Future<Output = Result<T, StoreError>>,
{
    let seed = batch.queries().now().subsec_nanosecond().unsigned_abs();
    let backoff = Backoff::new(FIRST_PAUSE).with_jitter(seed.into());
    let result = backoff
        .retry(step, |error, tries| {
            error.is_worth_retrying() && tries < TRIES
        })
        .await;
    result.map_err(|error| EngineError::from(error).after_retries())
}
