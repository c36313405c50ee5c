//! What there is, and who has it.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::Note;
use crate::reservation::{Activity, Status, Waiting};

/// What the caller could reserve, and when.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Availability {
    /// The length of lease that the answers are for. A shorter lease may fit sooner.
    pub duration_hours: f64,
    /// The caller's team whose limits the answers take into account, if any.
    pub team: Option<String>,
    /// One entry for each type that has hosts or is autoscaled.
    pub types: Vec<Offer>,
}

/// The capacity of one `gpu_type`.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Offer {
    /// The type's name, as a request gives it.
    pub gpu_type: String,
    /// The number of hosts of this type in the cluster.
    pub hosts: usize,
    /// The number of GPUs, MIG slices or CPU hosts in the cluster.
    pub total: u32,
    /// How many of `total` are on open hosts and not in use. Some may be held for a queued request,
    /// so `sizes` is what says whether a request would start.
    pub free: u32,
    /// Common sizes of request, each with whether it would start now.
    pub sizes: Vec<Size>,
    /// The next bookings, maintenance windows and end dates of this model's hosts: at most 20,
    /// earliest first.
    #[serde(default)]
    pub upcoming: Vec<Upcoming>,
}

/// A period in which some hosts are booked or closed.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Upcoming {
    /// `booking`, `maintenance` or `end_date`.
    pub kind: String,
    /// When the period begins.
    pub from: Timestamp,
    /// When the period ends. Null if it has no end.
    pub until: Option<Timestamp>,
    /// The number of hosts that are booked or closed.
    pub hosts: u32,
    /// The user who made the booking, or the reason for the maintenance. Empty for an end date.
    pub label: String,
}

/// Whether a request of one size would start now.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Size {
    /// The number of GPUs or MIG slices on each host. 0 for a CPU type.
    pub gpu_count: u32,
    /// The number of hosts.
    pub nodes: u32,
    /// Why and until when the request would wait. Null if it would start now.
    pub waiting: Option<Waiting>,
}

/// One page of the hosts that berth may use. All but the very largest fleets fit on one page.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Hosts {
    /// The server's time when it answered.
    pub now: Timestamp,
    /// The hosts on this page.
    pub hosts: Vec<Host>,
    /// Pass this as `cursor` to get the next page. Null on the last page.
    pub next_cursor: Option<String>,
}

/// One host, with the reservations that hold it or are planned on it.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Host {
    /// The Kubernetes node name.
    pub name: String,
    /// The host's GPU model or CPU type.
    pub gpu_type: String,
    /// The host's EC2 instance type.
    pub instance_type: String,
    /// The host's availability zone.
    pub zone: String,
    /// The number of whole GPUs that the node advertises.
    pub gpus: u32,
    /// How many of `gpus` are in use by pods that are not berth's.
    pub foreign_gpus: u32,
    /// The number of EFA devices that the node advertises.
    pub efa_devices: u32,
    /// Why the host takes no new reservation now. Null if it is open.
    pub closed: Option<Note>,
    /// When a closed host opens again, if that is known.
    pub opens_at: Option<Timestamp>,
    /// The present and future periods in which the host is closed: maintenance, and the time after
    /// its end date.
    #[serde(default)]
    pub windows: Vec<Window>,
    /// The reservations that hold the host, and then the queued ones that are planned on it.
    pub bookings: Vec<Booking>,
    /// How many planned reservations did not fit in the reply. They are those that start last, and
    /// are all `queued`.
    #[serde(default)]
    pub omitted_bookings: u32,
}

/// A period in which one host is closed to reservations.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Window {
    /// When the period begins.
    pub from: Timestamp,
    /// When the period ends. Null if it has no end.
    pub until: Option<Timestamp>,
    /// Why the host is closed.
    pub reason: Note,
}

/// One reservation's time on one host. Times in the future are estimates.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Booking {
    /// The reservation's id.
    pub reservation_id: String,
    /// The reservation's name, if it has one.
    pub name: Option<String>,
    /// The owner's name, for display only.
    pub user_id: String,
    /// Whether the caller is the owner.
    pub is_yours: bool,
    /// The reservation's status.
    pub status: Status,
    /// The type that the reservation asked for.
    pub gpu_type: String,
    /// The number of GPUs or MIG slices on each host. 0 for a CPU type.
    pub gpu_count: u32,
    /// When the reservation's time on the host begins.
    pub from: Timestamp,
    /// When the reservation's time on the host ends.
    pub until: Timestamp,
    /// Whether the reservation has a `start_at`, and so does not start earlier when hosts come
    /// free.
    #[serde(default)]
    pub is_fixed: bool,
    /// How much the reservation is used. Null unless it is `active` and its pods have reported.
    pub activity: Option<Activity>,
}

/// A request to close a host to new reservations. Without times, the host is closed from now until
/// it is restored.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Drain {
    /// Why the host is closed. Users who wait for the host are shown its first 200 bytes.
    pub reason: Option<String>,
    /// When the host closes, at most 366 days from now. The default is now.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub from: Option<Timestamp>,
    /// When the host opens again, at most 366 days from now.
    /// By default it stays closed until it is restored.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub until: Option<Timestamp>,
}

/// A request to close several hosts to new reservations, chosen by name or by label.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct DrainSeveral {
    /// The node names of hosts to close.
    #[serde(default)]
    pub hosts: Vec<String>,
    /// Node labels. Every host that has all of them is included too. An empty selector selects no
    /// host.
    #[serde(default)]
    pub selector: BTreeMap<String, String>,
    /// Why the hosts are closed. Users who wait for the hosts are shown its first 200 bytes.
    pub reason: Option<String>,
    /// When the hosts close, at most 366 days from now. The default is now.
    pub from: Option<Timestamp>,
    /// When the hosts open again, at most 366 days from now.
    /// By default they stay closed until they are restored.
    pub until: Option<Timestamp>,
}

/// A request to open several hosts again, chosen by name or by label.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct RestoreSeveral {
    /// The node names of hosts to open.
    #[serde(default)]
    pub hosts: Vec<String>,
    /// Node labels. Every host that has all of them is included too. An empty selector selects no
    /// host.
    #[serde(default)]
    pub selector: BTreeMap<String, String>,
}
