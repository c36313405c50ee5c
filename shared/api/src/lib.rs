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

/// A reason, a warning or a verdict, as a code and a message.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Note {
    /// A stable code for programs. Later versions may add codes.
    pub code: String,
    /// The explanation for people. Its wording may change.
    pub message: String,
}

/// The caller's identity in berth.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Whoami {
    /// The id to which the caller's reservations, disks and quota belong. `access.admins` takes
    /// this id.
    pub owner: String,
    /// The caller's name, for display only.
    pub user_id: String,
    /// The caller's IAM ARN, if AWS gave one.
    pub arn: Option<String>,
    /// Whether the caller is an admin.
    pub is_admin: bool,
    /// Warnings about the identity, such as a session name that changes at each sign-in.
    pub warnings: Vec<Note>,
}

/// An error, in the form of RFC 9457.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Problem {
    /// The name of the HTTP status.
    pub title: String,
    /// The HTTP status code.
    pub status: u16,
    /// A stable code for programs. Later versions may add codes.
    pub code: String,
    /// What happened, its cause and what to do, for people.
    pub detail: String,
    /// The id of the `failed` reservation that records the refusal, if one was stored.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reservation_id: Option<String>,
    /// The id of the `failed` job that records the refusal, if one was stored.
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

/// A user who was looked up by name.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct User {
    /// The owner's id, as AWS identifies them.
    pub owner: String,
}
