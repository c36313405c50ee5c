//! The client's requests as `berth plan` reads them from files, with no table to gather them in.

use std::collections::HashMap;

use berth_core::decide::Submission;
use berth_core::identity::Caller;
use berth_core::ids::{MessageId, ReservationId};
use berth_core::settings::Settings;
use jiff::Timestamp;

use crate::default_disk;
use crate::dialect::{self, ClientCommand, ClientMessage};
use crate::explain::ClientRefusal;
use crate::group::{GroupState, NodeRequest};
use crate::sender::use_listed_name;

/// What one message of a file is.
pub enum Reading {
    /// It is not the client's.
    Foreign,
    /// It is the client's, and asks for no hosts.
    NotARequest,
    /// It fits no group, and is refused.
    Misfit(Submission),
    /// Its group as it would be if no more messages came. This replaces the group's earlier
    /// submission.
    Group(Submission),
}

/// Remembers the groups of the messages read so far.
#[derive(Default)]
pub struct Reader {
    groups: HashMap<ReservationId, GroupState>,
}

impl Reader {
    /// `caller` gives the message's caller for the `user_id` in it.
    pub fn read<'a>(
        &mut self,
        body: &str,
        message_id: &MessageId,
        sender_id: Option<&str>,
        caller: impl Fn(Option<&str>) -> Caller,
        earlier: impl Iterator<Item = &'a Submission>,
        settings: &Settings,
    ) -> Reading {
        let Some(ClientMessage { user_id, command }) =
            dialect::read(body, ReservationId::derived_from(message_id))
        else {
            return Reading::Foreign;
        };
        let ClientCommand::Reserve(mut request) = command else {
            return Reading::NotARequest;
        };
        let mut caller = caller(user_id.as_deref());
        request.refusal = use_listed_name(&mut caller, sender_id.unwrap_or_default())
            .err()
            .or(request.refusal);
        if request.needs_default_disk() {
            let others = earlier.filter_map(|other| {
                let disk = other.request.as_ref().ok()?.disk_name.as_deref();
                Some((&other.caller.owner, disk))
            });
            let obstacle = default_disk::without_storage(settings)
                .or_else(|| default_disk::in_use(&caller.owner, others));
            request.settle_default_disk(obstacle);
        }
        self.join_group(&request, caller)
    }

    fn join_group(&mut self, request: &NodeRequest, caller: Caller) -> Reading {
        let record_id = &request.membership.record_id;
        let empty = || GroupState::new(&caller, request.membership.total, Timestamp::UNIX_EPOCH);
        let group = self.groups.entry(record_id.clone()).or_insert_with(empty);
        if group.owner != caller.owner || !group.add(request) {
            let refusal = Err(ClientRefusal::ContradictsGroup.into());
            return Reading::Misfit(Submission {
                job: None,
                id: request.node.id.clone(),
                name: None,
                caller,
                request: refusal,
            });
        }
        let mut so_far = group.clone();
        if so_far.is_gathering() {
            so_far.give_up();
        }
        Reading::Group(so_far.submission(record_id.clone(), &caller))
    }
}
