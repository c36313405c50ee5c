//! Everything about a reservation.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use super::state::State;
use super::summary::Summary;
use crate::facts::Note;
use crate::ids::OwnerId;
use crate::job::Program;
use crate::request::keys::Keys;

/// A reservation's summary, and the parts that only its owner and admins see.
///
/// Facts are kept here as notes, in the words of the version that wrote them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    pub summary: Summary,
    pub workload: Workload,
    /// Tells a repeat of the request from another request that reuses its id.
    pub fingerprint: String,
    /// Why it ended.
    pub reason: Option<Note>,
    /// Warnings about the request, and about what has happened since.
    pub notices: Vec<Note>,
    /// Warnings about the hosts of the latest attempt.
    pub attempt_warnings: Vec<Note>,
    /// What the latest EFA check showed.
    pub efa_verdict: Option<Note>,
    pub connection: Option<Connection>,
    pub history: Vec<HistoryItem>,
}

/// What runs in the pods.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Workload {
    pub image: Option<String>,
    pub env: BTreeMap<String, String>,
    pub keys: Keys,
    pub github_users: BTreeSet<String>,
    /// Those of `keys` that came later from one source, so that they can be revoked together. A
    /// source is a guest's owner id, or `github:` and a login.
    pub keys_by_source: BTreeMap<String, Keys>,
    /// For a job's try.
    pub program: Option<Program>,
}

/// How to reach the pods by ssh.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Connection {
    /// The public host key of every node, for clients to pin.
    pub host_key: String,
    /// In rank order.
    pub endpoints: Vec<Endpoint>,
}

/// Where one node's sshd listens.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Endpoint {
    pub address: String,
    pub port: u16,
}

/// One event in a record's history.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HistoryItem {
    pub at: Timestamp,
    /// Who asked for it. There is nobody when berth acted by itself.
    pub by: Option<OwnerId>,
    pub note: Note,
}

impl Record {
    /// A record with nothing in it but its summary.
    pub fn bare(summary: Summary) -> Self {
        Self {
            summary,
            workload: Workload::default(),
            fingerprint: String::new(),
            reason: None,
            notices: Vec::new(),
            attempt_warnings: Vec::new(),
            efa_verdict: None,
            connection: None,
            history: Vec::new(),
        }
    }

    /// Everything that the user should be warned of.
    pub fn warnings(&self) -> impl Iterator<Item = &Note> {
        self.summary
            .problems()
            .iter()
            .chain(&self.attempt_warnings)
            .chain(&self.notices)
    }

    /// Why the request was refused, if it never joined the queue.
    pub fn refusal(&self) -> Option<&Note> {
        match self.summary.state {
            State::Refused { .. } => self.reason.as_ref(),
            _ => None,
        }
    }
}
