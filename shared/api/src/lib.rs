//! berth's HTTP API. The types here are its JSON, and what `berth -o json` prints.
//!
//! They are apart from the stored types on purpose: a field reaches a caller only by being named
//! here. Fields and codes may be added, and none is renamed or removed.

pub mod capacity;
pub mod disk;
pub mod job;
pub mod limits;
pub mod notification;
pub mod reservation;
#[cfg(feature = "server")]
pub mod server;
pub mod usage;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// A reason, a warning or a verdict.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Note {
    /// Stable, for programs. Later versions may add codes.
    pub code: String,
    /// For people.
    pub message: String,
}

/// Who berth takes the caller for.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Whoami {
    /// Reservations, disks and the quota belong to this id, and `access.admins` takes it.
    pub owner: String,
    /// For display only.
    pub user_id: String,
    pub arn: Option<String>,
    pub is_admin: bool,
    pub warnings: Vec<Note>,
}

/// An error, as RFC 9457 describes it.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Problem {
    pub title: String,
    pub status: u16,
    /// Stable, for programs. Later versions may add codes.
    pub code: String,
    /// What happened, the cause and the way out.
    pub detail: String,
    /// The `failed` record that a refused reservation leaves.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reservation_id: Option<String>,
    /// The `failed` job that a refused job leaves.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub job_id: Option<String>,
}

impl From<&berth_core::facts::Note> for Note {
    fn from(note: &berth_core::facts::Note) -> Self {
        Self {
            code: note.code.to_string(),
            message: note.message.clone(),
        }
    }
}

/// Someone who was asked for by name.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct User {
    pub owner: String,
}
