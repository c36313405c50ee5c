//! The client's changes. Each names one node, and acts on that node's whole group.

use berth_core::facts::Refusal;
use berth_core::ids::{OwnerId, ReservationId};
use berth_core::request::{Amend, Amendment, Target};
use berth_engine::{Batch, EngineError, Handled, Sender, Unhandled};
use berth_store::StoreError;
use jiff::SignedDuration;

use super::{ClientTranslator, retry};
use crate::group::{ErrorAttribute, GroupState};
use crate::rows::ERROR_LIFETIME;

/// One of the sender's own nodes.
struct OwnNode {
    id: ReservationId,
    record_id: ReservationId,
}

/// Where the client looks for this command's refusal.
pub(super) fn error_attributes(command: &Amend) -> &'static [ErrorAttribute] {
    match command.amendment {
        Ok(
            Amendment::Cancel { .. }
            | Amendment::Promote
            | Amendment::Replace
            | Amendment::Share { .. }
            | Amendment::Unshare { .. }
            | Amendment::RemoveKeys(_)
            | Amendment::Keep { .. }
            | Amendment::Shorten { .. },
        ) => &[],
        Ok(Amendment::Extend { .. }) => &[ErrorAttribute::Extension],
        Ok(Amendment::AddUser(_)) => &[ErrorAttribute::AddUser],
        // It is too malformed to tell which.
        Err(_) => &[ErrorAttribute::Extension, ErrorAttribute::AddUser],
    }
}

impl ClientTranslator {
    pub(super) async fn amend(
        &self,
        command: &Amend,
        attributes: &[ErrorAttribute],
        sender: &Sender,
        batch: &mut Batch<'_>,
    ) -> Result<Handled, Unhandled> {
        let mut node = self
            .find_node(&command.target, &sender.caller.owner)
            .await?;
        if command.is_cancel() && matches!(node, Ok(None)) {
            // The cancel is remembered first and the node looked for again, so if the two race, one
            // finds the other.
            batch.amend(command, sender).await?;
            node = self
                .find_node(&command.target, &sender.caller.owner)
                .await?;
        }
        match node {
            Ok(Some(node)) => {
                self.amend_group(command, attributes, &node, sender, batch)
                    .await
            }
            // It may be a whole group, or a reservation that was not made with the client.
            Ok(None) => Ok(batch
                .amend(command, sender)
                .await?
                .handled(command, sender)?),
            Err(ambiguous) => {
                tracing::info!(code = ?ambiguous.code(), "{ambiguous}");
                Ok(Handled::answered(Some(&ambiguous), sender))
            }
        }
    }

    async fn find_node(
        &self,
        target: &Target,
        owner: &OwnerId,
    ) -> Result<Result<Option<OwnNode>, Refusal>, StoreError> {
        let mut records = self.groups.records_by_node(owner, target.as_id()).await?;
        let id = if records.contains_key(target.as_id()) {
            Ok(Some(target.as_id().clone()))
        } else {
            target.expand(records.keys().cloned())
        };
        Ok(id.map(|id| {
            records
                .remove_entry(&id?)
                .map(|(id, record_id)| OwnNode { id, record_id })
        }))
    }

    async fn amend_group(
        &self,
        command: &Amend,
        attributes: &[ErrorAttribute],
        node: &OwnNode,
        sender: &Sender,
        batch: &mut Batch<'_>,
    ) -> Result<Handled, Unhandled> {
        let mut for_group = Amend {
            target: node.record_id.clone().into(),
            amendment: command.amendment.clone(),
        };
        if let Ok(Amendment::Extend { by, .. }) = &mut for_group.amendment {
            let asked = *by;
            let extend =
                |group: &mut GroupState, index| group.extend(&sender.message_id, index, asked);
            *by = self
                .edit_group(node, sender, batch, extend)
                .await?
                .unwrap_or(asked);
        }
        let handled = match for_group.amendment {
            // Another node's extension has covered this one.
            Ok(Amendment::Extend {
                by: SignedDuration::ZERO,
                ..
            }) => Handled::answered(None, sender),
            _ => batch
                .amend(&for_group, sender)
                .await?
                .handled(&for_group, sender)?,
        };

        let now = batch.queries().now();
        let refusal = handled.refusal.as_ref();
        let keep_outcome = |group: &mut GroupState, _| {
            group.set_outcome(&sender.message_id, attributes, refusal, now);
            if let (Ok(Amendment::AddUser(logins)), None) = (&command.amendment, refusal)
                && let Some(user) = &logins.github_user
            {
                group.add_secondary_user(user);
            }
        };
        self.edit_group(node, sender, batch, keep_outcome).await?;
        self.update_rows(&node.record_id, batch).await?;
        // The client would take an old error for the answer to its next request, and the tick may
        // be a minute away.
        if self.view.is_some() && refusal.is_some() && !attributes.is_empty() {
            batch.refresh_later(node.record_id.clone(), ERROR_LIFETIME.unsigned_abs());
        }
        Ok(handled)
    }

    /// Changes the node's group, if it still has one. `change` is also given the node's index.
    async fn edit_group<T>(
        &self,
        node: &OwnNode,
        sender: &Sender,
        batch: &Batch<'_>,
        change: impl Fn(&mut GroupState, u32) -> T,
    ) -> Result<Option<T>, EngineError> {
        retry(batch, || async {
            let before = self.groups.get(&node.record_id).await?;
            let Some(before) = before.filter(|group| group.value.owner == sender.caller.owner)
            else {
                return Ok(None);
            };
            let Some((&index, _)) = before
                .value
                .nodes
                .iter()
                .find(|(_, member)| member.id == node.id)
            else {
                return Ok(None);
            };
            let mut group = before.clone();
            let result = change(&mut group.value, index);
            if group.value != before.value {
                self.groups
                    .put(&node.record_id, &group, None, &batch.settings.limits)
                    .await?;
            }
            Ok(Some(result))
        })
        .await
    }
}
