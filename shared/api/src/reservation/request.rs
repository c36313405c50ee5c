//! The bodies of the requests that make and change a reservation.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::Serialize;
use utoipa::ToSchema;

/// A request for hosts. The request queue takes the same object.
#[derive(Clone, Debug, Default, Serialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewReservation {
    /// The id for the new reservation: up to 63 letters, digits and `-_.`. Repeating a request with
    /// the same id makes no second reservation. By default berth makes a UUID.
    #[schema(pattern = "^[A-Za-z0-9]([-_.A-Za-z0-9]{0,61}[A-Za-z0-9])?$")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reservation_id: Option<String>,
    /// A name for display, of up to 512 bytes. None by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// The user's name for display, of up to 512 bytes. By default it is the name that AWS has for
    /// the caller. It chooses the owner only if the caller is in `access.trusted_senders`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user_id: Option<String>,
    /// A GPU model (`h100`), a MIG type (`h100-mig-1g`), a CPU type (`cpu-x86`) or an instance type
    /// (`p5en.48xlarge`). Letter case and spaces do not matter.
    #[schema(examples("h100"))]
    pub gpu_type: String,
    /// The number of GPUs or MIG slices on each host, up to what one host has. The default is 1, or
    /// with several nodes the type's largest host. A CPU type takes a whole host and has none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gpu_count: Option<u32>,
    /// The number of hosts, from 1 to 128. The default is 1. Several nodes are whole hosts of one
    /// instance type in one zone.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub nodes: Option<u32>,
    /// The length of the lease, which starts when the reservation is `active`. The default is 8.
    /// The limit is `limits.longest_lease`, which is 7 days unless the operator has changed it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub duration_hours: Option<f64>,
    /// Whether the pods get EFA. `auto`, the default, gives it to whole hosts that have it.
    /// `required` accepts only hosts that have it, and `off` never gives it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub efa: Option<String>,
    /// The container image, of up to 512 bytes. By default it is the catalogue's image for the
    /// type.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub image: Option<String>,
    /// Environment variables for the pods: at most 256, and 64 KiB in all. None by default. Names
    /// that begin with `BERTH_` or that select NVIDIA devices are refused.
    #[serde(default)]
    pub env: BTreeMap<String, String>,
    /// Kubernetes labels that every host must have: at most 32. None by default.
    #[serde(default)]
    pub node_labels: BTreeMap<String, String>,
    /// Run only on hosts with these node names: at most 128. Each must exist when the request is
    /// made. By default any host may be used.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub host_names: Vec<String>,
    /// How a group's hosts are chosen. `soonest`, the default, starts as early as possible.
    /// `nearest` waits for the hosts that are nearest each other in the network.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub placement: Option<String>,
    /// The caller's disk to mount at /home/dev on node 0: up to 63 letters, digits and `-_`. A disk
    /// that does not exist is created. By default there is no disk.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub disk_name: Option<String>,
    /// The team whose limits the request counts against. By default it is the caller's only team. A
    /// caller who is in several teams must name one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub team: Option<String>,
    /// Books the hosts for this time: the request is refused unless it can be ready by then. The
    /// time can be at most `limits.booking_horizon` ahead, which is 30 days unless the operator has
    /// changed it. It cannot be combined with `not_before` or `min_duration_hours`. By default the
    /// request joins the queue.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub start_at: Option<Timestamp>,
    /// The request joins the queue, and does not start before this time. The time can be at most
    /// `limits.booking_horizon` ahead. By default the request starts as soon as it can.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub not_before: Option<Timestamp>,
    /// Accept a lease as short as this if that can start now, rather than wait. It can be at most
    /// `duration_hours`. By default only the whole duration is accepted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub min_duration_hours: Option<f64>,
    /// OpenSSH public keys that may log in, each the line of a `.pub` file: at most 100, and 64 KiB
    /// in all. None by default. A reservation needs these, `github_user` or both. A job needs
    /// neither.
    #[serde(default)]
    pub ssh_public_keys: Vec<String>,
    /// A GitHub login, of up to 39 characters, whose public keys may log in. None by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub github_user: Option<String>,
}

/// A request to end a reservation.
#[derive(Clone, Debug, Serialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Cancellation {
    /// Why the reservation is cancelled, in up to 512 bytes. Its owner is shown this.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

/// A request to lengthen a reservation's lease.
#[derive(Clone, Debug, Serialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Extension {
    /// The hours to add. The whole lease must stay within `limits.longest_lifetime`.
    pub extension_hours: f64,
    /// Extend even if that delays other requests or passes `limits.booked_gpu_hours`. For admins.
    /// False by default.
    #[serde(default)]
    pub force: bool,
}

/// A request to exempt a reservation from the idle policy for a time.
#[derive(Clone, Debug, Serialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Keep {
    /// The length of the exemption, from now. The default is 2, or what is left of
    /// `idle.keep_limit` if that is less.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub keep_hours: Option<f64>,
}

/// An admin's request to end a lease sooner.
#[derive(Clone, Debug, Serialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Shortening {
    /// The hours from now to the new end. The default is 0.5.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub notice_hours: Option<f64>,
    /// Why the lease is shortened, in up to 512 bytes. Its owner is shown this.
    pub reason: String,
}

/// Whose access to a reservation is granted or revoked. Give `user`, or else either or both of the
/// other fields.
#[derive(Clone, Debug, Default, Serialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewKeys {
    /// A berth user, by name or owner id. As a guest they see the reservation and may add their own
    /// keys. A reservation has at most 20 guests.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
    /// OpenSSH public keys, each the line of a `.pub` file. A reservation holds at most 100.
    #[serde(default)]
    pub ssh_public_keys: Vec<String>,
    /// A GitHub login, which stands for that user's public keys.
    pub github_user: Option<String>,
}
