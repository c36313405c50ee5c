//! The client's requests as `berth plan` reads them from files, with no table to gather them in.

use std::collections::{HashMap, HashSet};

use berth_core::decide::Submission;
use berth_core::identity::Caller;
use berth_core::ids::{MessageId, OwnerId, ReservationId};
use berth_core::settings::Settings;
use jiff::Timestamp;

use crate::dialect::{self, ClientCommand, ClientMessage};
use crate::explain::{ClientRefusal, NoDefaultDisk};
use crate::group::{GroupState, NodeRequest};
use crate::sender::use_listed_name;

/// What one message of a file is.
pub enum Reading {
    /// It is not the client's.
    Foreign,
    /// It is the client's, and asks for no hosts.
    NotARequest,
    Request(Submission),
    /// One more node of a group. This submission takes the place of the group's earlier one.
    Regrouped(Submission),
}

/// Remembers the groups of the messages read so far.
#[derive(Default)]
pub struct Reader {
    groups: HashMap<ReservationId, GroupState>,
    owners_with_default_disk: HashSet<OwnerId>,
}

impl Reader {
    /// `caller` gives the message's caller for the `user_id` in it.
    pub fn read(
        &mut self,
        body: &str,
        message_id: &MessageId,
        sender_id: Option<&str>,
        caller: impl Fn(Option<&str>) -> Caller,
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
            request.settle_default_disk(self.default_disk_obstacle(&caller.owner, settings));
        }
        self.join_group(&request, caller)
    }

    fn default_disk_obstacle(&self, owner: &OwnerId, settings: &Settings) -> Option<NoDefaultDisk> {
        if settings.storage.class.is_none() {
            return Some(NoDefaultDisk::NoStorage);
        }
        self.owners_with_default_disk
            .contains(owner)
            .then_some(NoDefaultDisk::InUse)
    }

    fn join_group(&mut self, request: &NodeRequest, caller: Caller) -> Reading {
        let record_id = &request.membership.record_id;
        let is_known = self.groups.contains_key(record_id);
        let empty = || GroupState::new(&caller, request.membership.total, Timestamp::UNIX_EPOCH);
        let group = self.groups.entry(record_id.clone()).or_insert_with(empty);
        if group.owner != caller.owner || !group.add(request) {
            let refusal = Err(ClientRefusal::ContradictsGroup.into());
            return Reading::Request(Submission {
                id: request.node.id.clone(),
                name: None,
                caller,
                request: refusal,
            });
        }
        // The group as it would be if no more messages came.
        let mut so_far = group.clone();
        if so_far.is_gathering() {
            so_far.give_up();
        }
        let submission = so_far.submission(record_id.clone(), &caller);
        let disk_name = submission
            .request
            .as_ref()
            .ok()
            .and_then(|request| request.disk_name.as_deref());
        if disk_name == Some(crate::group::DEFAULT_DISK) {
            self.owners_with_default_disk.insert(caller.owner);
        }
        if is_known {
            Reading::Regrouped(submission)
        } else {
            Reading::Request(submission)
        }
    }
}
