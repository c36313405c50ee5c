//! The bodies of the requests that make and change a reservation.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::Serialize;
use utoipa::ToSchema;

/// A request for hosts: the same object that the queue takes.
#[derive(Clone, Debug, Default, Serialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewReservation {
    /// Makes the request idempotent.
    #[schema(pattern = "^[A-Za-z0-9]([-_.A-Za-z0-9]{0,61}[A-Za-z0-9])?$")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reservation_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// For display, unless the sender is trusted to act for others.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user_id: Option<String>,
    /// A model, a MIG type, a CPU type or an instance type.
    #[schema(examples("h100"))]
    pub gpu_type: String,
    /// On each host.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gpu_count: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub nodes: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub duration_hours: Option<f64>,
    /// `auto`, `required` or `off`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub efa: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub image: Option<String>,
    #[serde(default)]
    pub env: BTreeMap<String, String>,
    #[serde(default)]
    pub node_labels: BTreeMap<String, String>,
    /// If there are any, it runs only on hosts among these.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub host_names: Vec<String>,
    /// `soonest`, or `nearest` for a group that waits for the hosts that are nearest each other.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub placement: Option<String>,
    /// One of the caller's disks, for /home/dev on node 0. It is created if it is new.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub disk_name: Option<String>,
    /// One of the caller's teams. It is needed only if they have several.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub team: Option<String>,
    /// Makes it a booking, which is ready by this time or is refused.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub start_at: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub not_before: Option<Timestamp>,
    /// Rather than wait, it takes a lease of at least this length that can start now.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub min_duration_hours: Option<f64>,
    /// Give these, `github_user` or both.
    #[serde(default)]
    pub ssh_public_keys: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub github_user: Option<String>,
}

/// A request to end a reservation.
#[derive(Clone, Debug, Serialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Cancellation {
    /// Shown to its owner.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

/// A request for more time.
#[derive(Clone, Debug, Serialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Extension {
    pub extension_hours: f64,
    /// Even if others must wait longer. For admins.
    #[serde(default)]
    pub force: bool,
}

/// A request that the idle policy leave a reservation alone.
#[derive(Clone, Debug, Serialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Keep {
    /// From now. 2 by default, or what is left of the limit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub keep_hours: Option<f64>,
}

/// An admin's request that a lease end sooner.
#[derive(Clone, Debug, Serialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Shortening {
    /// From now to the new end. 0.5 by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub notice_hours: Option<f64>,
    /// Shown to its owner.
    pub reason: String,
}

/// Some people. Give `user`, or else either or both of the other fields.
#[derive(Clone, Debug, Default, Serialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewKeys {
    /// A user of berth's, by name or owner id.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
    #[serde(default)]
    pub ssh_public_keys: Vec<String>,
    pub github_user: Option<String>,
}
