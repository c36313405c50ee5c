//! The client sends one message for each node. These gather into one request, and a single node is
//! a group of one.
//!
//! The serde form of these types is their stored format.

use std::collections::BTreeMap;

use berth_core::decide::Submission;
use berth_core::facts::{Note, Refusal, Warning};
use berth_core::identity::Caller;
use berth_core::ids::{MessageId, OwnerId, ReservationId};
use berth_core::request::Body;
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::default_disk::DEFAULT_DISK;
use crate::explain::{ClientRefusal, ClientWarning, NoDefaultDisk};

const EXTENSIONS_REMEMBERED: usize = 256;
const MOST_SECONDARY_USERS: usize = 100;

/// The message for one node.
#[derive(Clone, Debug)]
pub(crate) struct NodeRequest {
    pub membership: Membership,
    pub node: Node,
    /// The whole group's request, as this message has it.
    pub fields: Map<String, Value>,
    pub wants_default_disk: bool,
    pub warnings: Vec<ClientWarning>,
    pub refusal: Option<Refusal>,
}

impl NodeRequest {
    /// Only node 0 has the disk.
    pub fn needs_default_disk(&self) -> bool {
        self.wants_default_disk && self.membership.index == 0 && self.refusal.is_none()
    }

    /// Gives the request the default disk, or a warning that says why not.
    pub fn settle_default_disk(&mut self, obstacle: Option<NoDefaultDisk>) {
        match obstacle {
            Some(obstacle) => self.warnings.push(ClientWarning::NoDisk(obstacle)),
            None => _ = self.fields.insert("disk_name".into(), DEFAULT_DISK.into()),
        }
    }
}

/// A node's place in its group.
#[derive(Clone, Debug)]
pub(crate) struct Membership {
    /// The id of berth's one record for the whole group.
    pub record_id: ReservationId,
    pub index: u32,
    pub total: u32,
}

impl Membership {
    pub fn alone(node: &Node) -> Self {
        Self {
            record_id: node.id.clone(),
            index: 0,
            total: 1,
        }
    }
}

/// What the client expects to find in a node's row, even if the request was refused.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Node {
    pub id: ReservationId,
    pub name: Option<String>,
    pub gpu_type: String,
    pub gpu_count: u64,
    pub source_command: Option<String>,
}

/// All that the client has said about one of berth's records.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct GroupState {
    pub(crate) owner: OwnerId,
    /// The name under which the client lists it.
    pub(crate) user_id: String,
    /// When its first message came.
    pub(crate) first_at: Timestamp,
    pub(crate) total: u32,
    /// By index.
    pub(crate) nodes: BTreeMap<u32, Node>,
    /// Node 0's fields, since only that node has the disk.
    request: Map<String, Value>,
    warnings: Vec<Note>,
    /// The first refusal of any node's message.
    refusal: Option<Note>,
    pub(crate) extensions: Vec<Extension>,
    pub(crate) secondary_users: Vec<String>,
    /// The time and the text of each refused change, by its [`ErrorAttribute`].
    pub(crate) errors: BTreeMap<String, (Timestamp, String)>,
}

berth_store::stored_as_is!(GroupState);

/// One message's request for more time on one node.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Extension {
    pub message_id: MessageId,
    pub node: u32,
    pub asked: SignedDuration,
    /// What that adds to the group. Another node's extension may have covered it already.
    pub added: SignedDuration,
    pub is_refused: bool,
}

/// The attributes of a row in which the client looks for the refusal of a change.
#[derive(Clone, Copy, Debug, strum::AsRefStr)]
pub(crate) enum ErrorAttribute {
    #[strum(serialize = "extension_error")]
    Extension,
    #[strum(serialize = "add_user_error")]
    AddUser,
    #[strum(serialize = "jupyter_error")]
    Jupyter,
}

impl GroupState {
    /// A group that has had no message yet.
    pub(crate) fn new(caller: &Caller, total: u32, first_at: Timestamp) -> Self {
        Self {
            owner: caller.owner.clone(),
            user_id: caller.user_id.clone(),
            first_at,
            total,
            nodes: BTreeMap::new(),
            request: Map::new(),
            warnings: Vec::new(),
            refusal: None,
            extensions: Vec::new(),
            secondary_users: Vec::new(),
            errors: BTreeMap::new(),
        }
    }

    /// Adds one node's message. A repeat changes nothing. Returns false if the node has no place
    /// here.
    pub(crate) fn add(&mut self, request: &NodeRequest) -> bool {
        let NodeRequest {
            membership, node, ..
        } = request;
        if let Some(known) = self.nodes.get(&membership.index) {
            return known.id == node.id;
        }
        let is_alike =
            |other: &Node| other.gpu_type == node.gpu_type && other.gpu_count == node.gpu_count;
        if membership.total != self.total || !self.nodes.values().all(is_alike) {
            return false;
        }
        self.nodes.insert(membership.index, node.clone());
        if self.refusal.is_none() {
            self.refusal = request.refusal.as_ref().map(Refusal::note);
        }
        if membership.index == 0 {
            self.request = request.fields.clone();
            self.warnings = request.warnings.iter().map(ClientWarning::note).collect();
        }
        true
    }

    /// Whether it needs more messages before it can be accepted or refused.
    pub(crate) fn is_gathering(&self) -> bool {
        self.refusal.is_none() && self.nodes.len() < self.total as usize
    }

    /// Stops waiting for the other nodes' messages.
    pub(crate) fn give_up(&mut self) {
        self.refusal = Some(
            ClientRefusal::NodesMissing {
                came: self.nodes.len(),
                total: self.total,
            }
            .note(),
        );
    }

    /// The whole group's request, once it is no longer gathering.
    pub(crate) fn submission(&self, id: ReservationId, sender: &Caller) -> Submission {
        let caller = Caller {
            user_id: self.user_id.clone(),
            ..sender.clone()
        };
        if let Some(refusal) = &self.refusal {
            return Submission {
                job: None,
                id,
                name: None,
                caller,
                request: Err(refusal.clone().into()),
            };
        }
        let mut reserve = Body::lenient(self.request.clone()).into_reserve().command;
        if let Ok(request) = &mut reserve.request {
            request
                .warnings
                .extend(self.warnings.iter().cloned().map(Warning::Rendered));
        }
        Submission {
            job: None,
            id,
            name: reserve.name,
            caller,
            request: reserve.request,
        }
    }

    /// How much this message adds to the group's lease. The group lasts as long as its most
    /// extended node would.
    pub(crate) fn extend(
        &mut self,
        message_id: &MessageId,
        node: u32,
        asked: SignedDuration,
    ) -> SignedDuration {
        if let Some(known) = self
            .extensions
            .iter()
            .find(|known| known.message_id == *message_id)
        {
            return known.added;
        }
        let granted = || self.extensions.iter().filter(|one| !one.is_refused);
        let of_node: SignedDuration = granted()
            .filter(|one| one.node == node)
            .map(|one| one.asked)
            .sum();
        let of_group: SignedDuration = granted().map(|one| one.added).sum();
        let added = (of_node + asked - of_group).clamp(SignedDuration::ZERO, asked);
        if self.extensions.len() >= EXTENSIONS_REMEMBERED {
            self.extensions.clear();
        }
        self.extensions.push(Extension {
            message_id: message_id.clone(),
            node,
            asked,
            added,
            is_refused: false,
        });
        added
    }

    /// Keeps a change's refusal for the client to find, or clears an earlier one.
    pub(crate) fn set_outcome(
        &mut self,
        message_id: &MessageId,
        attributes: &[ErrorAttribute],
        refusal: Option<&Note>,
        now: Timestamp,
    ) {
        for attribute in attributes {
            match refusal {
                Some(refusal) => self.errors.insert(
                    attribute.as_ref().to_owned(),
                    (now, refusal.message.clone()),
                ),
                None => self.errors.remove(attribute.as_ref()),
            };
        }
        if let Some(extension) = self
            .extensions
            .iter_mut()
            .find(|one| one.message_id == *message_id)
        {
            extension.is_refused = refusal.is_some();
        }
    }

    pub(crate) fn add_secondary_user(&mut self, user: &str) {
        let is_known = self.secondary_users.iter().any(|known| known == user);
        if !is_known && self.secondary_users.len() < MOST_SECONDARY_USERS {
            self.secondary_users.push(user.to_owned());
        }
    }
}
