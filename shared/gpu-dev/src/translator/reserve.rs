//! Gathers the messages of a group's nodes, and submits the group as one request.

use berth_core::disk::request::OwnerDisks;
use berth_core::facts::{Refusal, RequestError};
use berth_core::identity::Caller;
use berth_core::ids::{OwnerId, ReservationId};
use berth_core::pool::LiveReservations;
use berth_core::request::{Amend, Amendment};
use berth_engine::{Batch, EngineError, Handled, Sender, Unhandled};
use berth_store::{StoreError, Stored};
use futures::future::try_join_all;
use jiff::SignedDuration;

use super::{ClientTranslator, retry};
use crate::default_disk::{self, DEFAULT_DISK};
use crate::explain::{ClientRefusal, NoDefaultDisk};
use crate::group::{GroupState, Membership, NodeRequest};

/// The client sends a group's messages within a second, or never.
const LONGEST_GATHERING: SignedDuration = SignedDuration::from_secs(60);

impl ClientTranslator {
    pub(super) async fn reserve(
        &self,
        mut request: NodeRequest,
        sender: &Sender,
        batch: &mut Batch<'_>,
    ) -> Result<Handled, Unhandled> {
        if request.needs_default_disk() {
            request.settle_default_disk(default_disk_obstacle(&sender.caller, batch).await?);
        }
        let mut group = self.join_group(&request, &sender.caller, batch).await?;
        // A node that fits no group still needs a row that says so.
        if group.is_none() && request.membership.record_id != request.node.id {
            request.membership = Membership::alone(&request.node);
            request.refusal = Some(ClientRefusal::ContradictsGroup.into());
            group = self.join_group(&request, &sender.caller, batch).await?;
        }
        let record_id = request.membership.record_id;
        let Some(group) = group else {
            return Err(Refusal::from(RequestError::IdTaken { id: record_id }).into());
        };
        let handled = if group.is_gathering() {
            Handled {
                reservation: Some(record_id.clone()),
                ..Handled::answered(None, sender)
            }
        } else {
            submit(&record_id, &group, sender, batch).await?
        };
        self.update_rows(&record_id, batch).await?;
        Ok(handled)
    }

    /// Returns `None` if the group is someone else's, or the node has no place in it.
    async fn join_group(
        &self,
        request: &NodeRequest,
        caller: &Caller,
        batch: &Batch<'_>,
    ) -> Result<Option<GroupState>, EngineError> {
        let Membership {
            record_id, total, ..
        } = &request.membership;
        retry(batch, || async {
            let empty = || Stored {
                value: GroupState::new(caller, *total, batch.queries().now()),
                revision: 0,
            };
            let before = self.groups.get(record_id).await?.unwrap_or_else(empty);
            let mut group = before.clone();
            if group.value.owner != caller.owner || !group.value.add(request) {
                return Ok(None);
            }
            if group.value != before.value {
                self.groups
                    .put(
                        record_id,
                        &group,
                        Some(&request.node.id),
                        &batch.settings.limits,
                    )
                    .await?;
            }
            Ok(Some(group.value))
        })
        .await
    }

    /// Refuses a group whose messages never all came. Submits a group that has all its messages but
    /// no record, because the function failed after it had stored the last message.
    pub(super) async fn finish_if_overdue(
        &self,
        record_id: &ReservationId,
        batch: &mut Batch<'_>,
    ) -> Result<(), Unhandled> {
        if let Some(mut group) = self.groups.get(record_id).await? {
            if batch.queries().now() < group.value.first_at + LONGEST_GATHERING {
                return Ok(());
            }
            if group.value.is_gathering() {
                group.value.give_up();
                self.groups
                    .put(record_id, &group, None, &batch.settings.limits)
                    .await?;
            }
            if batch.queries().record(record_id).await?.is_none() {
                let GroupState { owner, user_id, .. } = group.value.clone();
                let caller = Caller {
                    owner,
                    user_id,
                    is_admin: false,
                };
                let sender = Sender {
                    caller,
                    message_id: record_id.as_str().into(),
                    must_answer: true,
                };
                submit(record_id, &group.value, &sender, batch).await?;
            }
        }
        Ok(self.groups.unmark_gathering(record_id).await?)
    }
}

/// Gives a group that has all its messages, or a refusal, its record.
async fn submit(
    record_id: &ReservationId,
    group: &GroupState,
    sender: &Sender,
    batch: &mut Batch<'_>,
) -> Result<Handled, Unhandled> {
    // A cancel that overtook its node's message knew nothing of the group.
    for node in group.nodes.values().filter(|node| node.id != *record_id) {
        if batch
            .queries()
            .is_cancelled_early(&node.id, &sender.caller.owner)
            .await?
        {
            let cancel = Amend {
                target: record_id.clone().into(),
                amendment: Ok(Amendment::Cancel { reason: None }),
            };
            batch.amend(&cancel, sender).await?;
        }
    }
    let record = batch
        .reserve(group.submission(record_id.clone(), &sender.caller), sender)
        .await?;
    Ok(Handled::reserved(&record, sender))
}

/// Why the caller's request cannot have their default disk, if it cannot.
async fn default_disk_obstacle(
    caller: &Caller,
    batch: &Batch<'_>,
) -> Result<Option<NoDefaultDisk>, StoreError> {
    if let Some(obstacle) = default_disk::without_storage(batch.settings) {
        return Ok(Some(obstacle));
    }
    let queries = batch.queries();
    let pools = try_join_all(batch.pool_names.iter().map(|pool| queries.live(pool))).await?;
    if let Some(obstacle) = default_disk::in_use(&caller.owner, open_requests(&pools)) {
        return Ok(Some(obstacle));
    }
    let disks = queries.disks_of(&caller.owner).await?;
    let disks = OwnerDisks {
        owner: &caller.owner,
        disks: disks.iter().collect(),
        storage: &batch.settings.storage,
        now: queries.now(),
    };
    Ok(disks
        .first_use(DEFAULT_DISK, caller)
        .err()
        .map(NoDefaultDisk::Refused))
}

/// The owner and the disk of each reservation that has not ended. One that has ended is only giving
/// its disk back, which is worth the wait.
fn open_requests(pools: &[LiveReservations]) -> impl Iterator<Item = (&OwnerId, Option<&str>)> {
    let live = pools.iter().flat_map(LiveReservations::iter);
    live.filter(|summary| !summary.status().is_ended())
        .map(|summary| (&summary.owner, summary.resources.disk.as_deref()))
}
