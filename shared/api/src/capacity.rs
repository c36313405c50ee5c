//! What there is, and who has it.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::Note;
use crate::reservation::{Activity, Status, Waiting};

/// What the caller could reserve.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Availability {
    /// The lease that the answers hold for. A shorter one may fit sooner.
    pub duration_hours: f64,
    /// The caller's team whose limits the answers hold for.
    pub team: Option<String>,
    pub types: Vec<Offer>,
}

/// One `gpu_type`.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Offer {
    pub gpu_type: String,
    pub hosts: usize,
    /// GPUs, MIG slices or CPU hosts.
    pub total: u32,
    /// In nobody's hands, though perhaps held for a request that waits. `sizes` says what can be
    /// had.
    pub free: u32,
    pub sizes: Vec<Size>,
    /// The next bookings and windows of its model's hosts, earliest first, and 20 at most.
    #[serde(default)]
    pub upcoming: Vec<Upcoming>,
}

/// A time in which some hosts are booked or closed.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Upcoming {
    /// `booking`, `maintenance` or `end_date`.
    pub kind: String,
    pub from: Timestamp,
    pub until: Option<Timestamp>,
    pub hosts: u32,
    /// Who has booked it, or why the hosts are closed.
    pub label: String,
}

/// What would become of one request.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Size {
    pub gpu_count: u32,
    pub nodes: u32,
    /// Null if it would start now.
    pub waiting: Option<Waiting>,
}

/// The hosts that berth may use. All but the very largest fleets fit on one page.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Hosts {
    pub now: Timestamp,
    pub hosts: Vec<Host>,
    /// Null on the last page.
    pub next_cursor: Option<String>,
}

/// One host, and its timeline.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Host {
    pub name: String,
    pub gpu_type: String,
    pub instance_type: String,
    pub zone: String,
    /// Whole GPUs, as the node advertises them.
    pub gpus: u32,
    /// Of those, in use by pods that are not berth's.
    pub foreign_gpus: u32,
    pub efa_devices: u32,
    /// Why it takes no new reservation now.
    pub closed: Option<Note>,
    /// When it will again, if that is known.
    pub opens_at: Option<Timestamp>,
    /// Present and future times in which it is not lent: maintenance, and after its end date.
    #[serde(default)]
    pub windows: Vec<Window>,
    /// Those that hold it, and then those that the plan expects on it.
    pub bookings: Vec<Booking>,
    /// Expected bookings that did not fit in the reply. They start last, and are all `queued`.
    #[serde(default)]
    pub omitted_bookings: u32,
}

/// A time in which one host is not lent.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Window {
    pub from: Timestamp,
    /// Null if it has no end.
    pub until: Option<Timestamp>,
    pub reason: Note,
}

/// One reservation's time on one host. Times in the future are estimates.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Booking {
    pub reservation_id: String,
    pub name: Option<String>,
    pub user_id: String,
    pub is_yours: bool,
    pub status: Status,
    pub gpu_type: String,
    pub gpu_count: u32,
    pub from: Timestamp,
    pub until: Timestamp,
    /// It has a `start_at`, so its time does not move forward.
    #[serde(default)]
    pub is_fixed: bool,
    pub activity: Option<Activity>,
}

/// A request to close a host. Without times, it is closed from now until it is restored.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Drain {
    /// Shown to users who wait for the host.
    pub reason: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub from: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub until: Option<Timestamp>,
}

/// The same for the hosts that are named, and those that have all the selector's labels.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct DrainSeveral {
    #[serde(default)]
    pub hosts: Vec<String>,
    #[serde(default)]
    pub selector: BTreeMap<String, String>,
    pub reason: Option<String>,
    pub from: Option<Timestamp>,
    pub until: Option<Timestamp>,
}

/// The hosts that are named, and those that have all the selector's labels.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct RestoreSeveral {
    #[serde(default)]
    pub hosts: Vec<String>,
    #[serde(default)]
    pub selector: BTreeMap<String, String>,
}
