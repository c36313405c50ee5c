//! The part of a reservation that only its owner, its guests and admins see.

use berth_core::reservation::{self, Record};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::Note;

/// The part of a reservation that only its owner, its guests and admins see.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Details {
    /// How far the start has come, while the reservation is `preparing`. The code is the stage,
    /// such as `pulling_image`.
    pub progress: Option<Note>,
    /// Why the reservation ended. Null until then.
    pub reason: Option<Note>,
    /// Warnings about the request, its hosts and what has happened since.
    pub warnings: Vec<Note>,
    /// What the latest EFA check showed. Null if none has run.
    pub efa_verdict: Option<Note>,
    /// The container image. Null if the request named none and the reservation holds no hosts.
    pub image: Option<String>,
    /// The names of the request's environment variables. Their values are not shown.
    pub env_names: Vec<String>,
    /// The public keys that may log in.
    pub ssh_public_keys: Vec<String>,
    /// The GitHub logins whose keys were added.
    pub github_users: Vec<String>,
    /// How to connect by ssh. Null unless the reservation is `active`.
    pub connection: Option<Connection>,
    /// The reservation's first event and its latest 49, oldest first.
    pub history: Vec<Event>,
}

/// How to connect to a reservation by ssh, as the user `dev`.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Connection {
    /// The public ssh host key, which is the same on every node.
    pub host_key: String,
    /// The address and port of each node, in rank order.
    pub endpoints: Vec<Endpoint>,
}

/// Where one node's sshd listens.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Endpoint {
    /// The address to connect to.
    pub address: String,
    /// The TCP port.
    pub port: u16,
}

/// One event in a reservation's history.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Event {
    /// When the event happened.
    pub at: Timestamp,
    /// The owner id of the user who asked for it. Null if berth acted by itself.
    pub by: Option<String>,
    /// A stable code for programs. Later versions may add codes.
    pub code: String,
    /// The explanation for people. Its wording may change.
    pub message: String,
}

impl From<&Record> for Details {
    fn from(record: &Record) -> Self {
        let Record {
            summary, workload, ..
        } = record;
        let allocation = summary.allocation();
        let progress = summary
            .state
            .allocation_in_use()
            .and_then(|allocation| allocation.progress.as_ref());
        let endpoint = |one: &reservation::Endpoint| Endpoint {
            address: one.address.clone(),
            port: one.port,
        };
        let event = |one: &reservation::HistoryItem| {
            let Note { code, message } = (&one.note).into();
            Event {
                at: one.at,
                by: one.by.clone().map(String::from),
                code,
                message,
            }
        };
        Self {
            progress: progress.map(|progress| Note {
                code: progress.stage.to_string(),
                message: progress.to_string(),
            }),
            reason: record.reason.as_ref().map(Note::from),
            warnings: record.warnings().map(Note::from).collect(),
            efa_verdict: record.efa_verdict.as_ref().map(Note::from),
            image: workload
                .image
                .clone()
                .or_else(|| Some(allocation?.default_image.reference.clone())),
            env_names: workload.env.keys().cloned().collect(),
            ssh_public_keys: workload.keys.iter().cloned().collect(),
            github_users: workload.github_users.iter().cloned().collect(),
            connection: record.connection.as_ref().map(|connection| Connection {
                host_key: connection.host_key.clone(),
                endpoints: connection.endpoints.iter().map(endpoint).collect(),
            }),
            history: record.history.iter().map(event).collect(),
        }
    }
}
