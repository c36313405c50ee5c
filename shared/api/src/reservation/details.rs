//! The part of a reservation that only its owner, its guests and admins see.

use berth_core::reservation::{self, Record};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::Note;

/// The private part of a reservation.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Details {
    /// While it is `preparing`. The code is the stage, such as `pulling_image`.
    pub progress: Option<Note>,
    /// Why it ended.
    pub reason: Option<Note>,
    pub warnings: Vec<Note>,
    pub efa_verdict: Option<Note>,
    pub image: Option<String>,
    pub env_names: Vec<String>,
    pub ssh_public_keys: Vec<String>,
    pub github_users: Vec<String>,
    /// While it is `active`.
    pub connection: Option<Connection>,
    /// Oldest first.
    pub history: Vec<Event>,
}

/// How to connect by ssh, as the user `dev`.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Connection {
    /// What every node's sshd shows.
    pub host_key: String,
    /// In rank order.
    pub endpoints: Vec<Endpoint>,
}

/// Where one node's sshd listens.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Endpoint {
    pub address: String,
    pub port: u16,
}

/// One line of a history.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Event {
    pub at: Timestamp,
    /// Who asked for it; null when berth acted by itself.
    pub by: Option<String>,
    pub code: String,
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
