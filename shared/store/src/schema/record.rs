//! A reservation's whole record.

use std::collections::{BTreeMap, BTreeSet};

use berth_core::facts::Note;
use berth_core::ids::OwnerId;
use berth_core::job::Program;
use berth_core::reservation::{Connection, Endpoint, HistoryItem, Record, Summary, Workload};
use jiff::Timestamp;

use super::persist::{Impossible, Persist, shape};

shape! {
    struct StoredRecord for Record {
        "entry" => summary: Summary,
        "workload" => workload: Workload,
        "fingerprint" => fingerprint: String,
        "reason" => reason: Option<Note>,
        "notices" => notices: Vec<Note>,
        "attempt_warnings" => attempt_warnings: Vec<Note>,
        "efa_verdict" => efa_verdict: Option<Note>,
        "connection" => connection: Option<Connection>,
        "history" => history: Vec<HistoryItem>,
    }
}

shape! {
    struct StoredWorkload for Workload {
        "image" => image: Option<String>,
        "env" => env: BTreeMap<String, String>,
        "keys" => keys: BTreeSet<String>,
        "github_users" => github_users: BTreeSet<String>,
        #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
        "keys_by_source" => keys_by_source: BTreeMap<String, BTreeSet<String>>,
        #[serde(skip_serializing_if = "Option::is_none")]
        "program" => program: Option<Program>,
    }
}

shape! {
    struct StoredConnection for Connection {
        "host_key" => host_key: String,
        "endpoints" => endpoints: Vec<Endpoint>,
    }
}

shape! {
    struct StoredEndpoint for Endpoint {
        "address" => address: String,
        "port" => port: u16,
    }
}

shape! {
    struct StoredHistoryItem for HistoryItem {
        "at" => at: Timestamp,
        "by" => by: Option<OwnerId>,
        "note" => note: Note,
    }
}
