//! Reservations, and the requests that make and change them.

mod details;
mod request;
mod waiting;

use berth_core::identity::Caller;
use berth_core::pool;
use berth_core::reservation::{self, Record, Seat, Summary};
use berth_core::settings::Limits;
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

pub use self::details::{Connection, Details, Endpoint, Event};
pub use self::request::{Cancellation, Extension, Keep, NewKeys, NewReservation, Shortening};
pub use self::waiting::{Alternative, Waiting};
use crate::Note;

/// A reservation's status. It is `queued`, then `preparing`, then `active`, and ends as `expired`,
/// `cancelled` or `failed`. A failed start returns it to `queued`.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    ToSchema,
    strum::Display,
    strum::EnumString,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Status {
    Queued,
    Preparing,
    Active,
    Expired,
    Cancelled,
    Failed,
}

/// A request for hosts and its present state. Any caller may see every field except `details`.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Reservation {
    /// The reservation's id.
    pub reservation_id: String,
    /// The name that the request gave, for display.
    pub name: Option<String>,
    /// The owner's id, as AWS identifies them.
    pub owner: String,
    /// The owner's name, for display only.
    pub user_id: String,
    /// Whether the caller is the owner.
    pub is_yours: bool,
    /// The owner ids of the users with whom the reservation is shared.
    #[serde(default)]
    pub guests: Vec<String>,
    /// Whether the caller is one of `guests`.
    #[serde(default)]
    pub is_shared_with_you: bool,
    /// Where the reservation is in its life cycle.
    pub status: Status,
    /// The type that was asked for, in its usual spelling. If the request was refused, this is
    /// empty and the sizes are 0.
    pub gpu_type: String,
    /// The number of GPUs or MIG slices on each host. 0 for a CPU type.
    pub gpu_count: u32,
    /// The number of hosts.
    pub nodes: u32,
    /// The length of the lease, extensions included.
    pub duration_hours: f64,
    /// The EFA mode that was asked for: `auto`, `required` or `off`.
    pub efa: String,
    /// The disk that node 0 mounts at /home/dev, if any.
    pub disk_name: Option<String>,
    /// The team whose limits the reservation counts against, if any.
    pub team: Option<String>,
    /// The time that was booked. Null unless the reservation is a booking.
    pub start_at: Option<Timestamp>,
    /// The earliest start that the request allows, if it gave one.
    pub not_before: Option<Timestamp>,
    /// The shortest lease that the request accepts, if it gave one. Until such a request starts,
    /// `duration_hours` is the most that it may get.
    pub min_duration_hours: Option<f64>,
    /// The id of the job, if the reservation is one of a job's tries.
    pub job_id: Option<String>,
    /// The index of the task, if the reservation is a try of an array job.
    pub task: Option<u32>,
    /// The hosts that the reservation holds now, in rank order.
    pub hosts: Vec<Placement>,
    /// The ranks of the members that an `active` group has lost.
    #[serde(default)]
    pub lost_nodes: Vec<u32>,
    /// The ranks in `lost_nodes` whose replacement is starting.
    #[serde(default)]
    pub replacing_nodes: Vec<u32>,
    /// When the request arrived.
    pub created_at: Timestamp,
    /// When the reservation became `active`. Null until then.
    pub started_at: Option<Timestamp>,
    /// When the lease ends. Null until the reservation has become `active`.
    pub expires_at: Option<Timestamp>,
    /// When the reservation ended. Null until then.
    pub ended_at: Option<Timestamp>,
    /// The place in the queue. Null unless the reservation is `queued`, and null when it is about
    /// to start.
    pub waiting: Option<Waiting>,
    /// What the reservation's share of its hosts costs for an hour. Null if the hosts had no price
    /// when they were granted.
    pub price_per_hour: Option<f64>,
    /// How much the reservation is used. Null unless it is `active` and its pods have reported.
    pub activity: Option<Activity>,
    /// The time until which the reservation is exempt from the idle policy, if it has been kept.
    pub kept_until: Option<Timestamp>,
    /// The private part, for the owner, guests and admins. Null for other callers, and in lists.
    pub details: Option<Details>,
}

/// How much an `active` reservation is used. It is updated about every five minutes.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, ToSchema)]
pub struct Activity {
    /// The time of the latest sample. If that is long ago, berth does not know how the reservation
    /// is used now.
    pub sampled_at: Timestamp,
    /// The mean use of all the reservation's GPUs in the last few minutes. Null for MIG, and
    /// without data.
    pub gpu_percent: Option<u8>,
    /// How long the reservation had been without GPU work, much CPU use or typing at `sampled_at`.
    pub idle_seconds: u64,
    /// When the idle policy ends the reservation unless it is used or kept. Null unless its owner
    /// has been warned of that.
    pub reclaim_at: Option<Timestamp>,
}

impl Activity {
    pub(crate) fn of(summary: &Summary) -> Option<Self> {
        let activity = summary
            .activity
            .filter(|_| summary.status() == reservation::Status::Active)?;
        Some(Self {
            sampled_at: activity.sampled_until,
            gpu_percent: activity.gpu_percent,
            idle_seconds: activity.idle_for().as_secs().unsigned_abs(),
            reclaim_at: summary.idle_warning.and_then(|warning| warning.reclaim_at),
        })
    }
}

/// The part of one host that one node of a reservation has.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Placement {
    /// The host's Kubernetes node name.
    pub host: String,
    /// The host's EC2 instance type.
    pub instance_type: String,
    /// The host's availability zone.
    pub zone: String,
    /// The pod's CPU request, in thousandths of a core.
    pub cpu_millis: u32,
    /// The pod's memory request and limit, in MiB.
    pub memory_mib: u32,
    /// The number of EFA devices that the pod has.
    pub efa_devices: u32,
}

/// One page of a list of reservations.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Reservations {
    /// The reservations on this page, without their `details`.
    pub reservations: Vec<Reservation>,
    /// Pass this as `cursor` to get the next page. Only null ends the list; a short or empty page
    /// does not.
    pub next_cursor: Option<String>,
}

impl Status {
    /// Those of a reservation that has not ended.
    pub const OPEN: [Self; 3] = [Self::Queued, Self::Preparing, Self::Active];

    /// An ended reservation stays ended.
    pub fn is_ended(self) -> bool {
        !Self::OPEN.contains(&self)
    }
}

impl From<reservation::Status> for Status {
    fn from(status: reservation::Status) -> Self {
        match status {
            reservation::Status::Queued => Self::Queued,
            reservation::Status::Preparing => Self::Preparing,
            reservation::Status::Active => Self::Active,
            reservation::Status::Expired => Self::Expired,
            reservation::Status::Cancelled => Self::Cancelled,
            reservation::Status::Failed => Self::Failed,
        }
    }
}

impl Reservation {
    /// What anyone may see.
    pub fn summary(summary: &Summary, waiting: Option<&pool::Waiting>, caller: &Caller) -> Self {
        let allocation = summary.state.allocation_in_use();
        Self {
            reservation_id: summary.id.to_string(),
            name: summary.name.clone(),
            owner: summary.owner.to_string(),
            user_id: summary.user_id.clone(),
            is_yours: summary.owner == caller.owner,
            guests: summary.guests.iter().map(ToString::to_string).collect(),
            is_shared_with_you: summary.guests.contains(&caller.owner),
            status: summary.status().into(),
            gpu_type: summary.resources.kind.name.clone(),
            gpu_count: summary.resources.gpu_count,
            nodes: summary.resources.nodes,
            duration_hours: hours(summary.resources.lease),
            efa: summary.resources.efa.to_string(),
            disk_name: summary.resources.disk.clone(),
            team: summary.resources.team.clone(),
            start_at: summary.resources.start.booked(),
            not_before: summary.resources.start.not_before(),
            min_duration_hours: summary.resources.min_lease.map(hours),
            job_id: summary.job.as_ref().map(|job| job.job.to_string()),
            task: summary.job.as_ref().and_then(|job| job.task),
            hosts: summary.seats().iter().map(Placement::from).collect(),
            lost_nodes: allocation
                .iter()
                .flat_map(|held| &held.lost)
                .copied()
                .collect(),
            replacing_nodes: allocation
                .iter()
                .flat_map(|held| held.replacements.keys())
                .copied()
                .collect(),
            created_at: summary.created_at,
            started_at: summary.started_at(),
            expires_at: summary.expires_at(),
            ended_at: summary.ended_at(),
            waiting: waiting.map(Waiting::from),
            price_per_hour: summary.price(),
            activity: Activity::of(summary),
            kept_until: summary.keep.map(|keep| keep.until),
            details: None,
        }
    }

    /// All that this caller may see.
    pub fn whole(
        record: &Record,
        waiting: Option<&pool::Waiting>,
        caller: &Caller,
        limits: &Limits,
    ) -> Self {
        let may_see =
            caller.acts_for(&record.summary.owner) || record.summary.guests.contains(&caller.owner);
        let details = may_see.then(|| {
            let mut details = Details::from(record);
            let warning = waiting.and_then(|waiting| waiting.warning(&record.summary, limits));
            details
                .warnings
                .extend(warning.map(|warning| Note::from(&warning.note())));
            details
        });
        Self {
            details,
            ..Self::summary(&record.summary, waiting, caller)
        }
    }
}

pub(crate) fn hours(time: SignedDuration) -> f64 {
    time.as_secs_f64() / 3600.0
}

impl From<&Seat> for Placement {
    fn from(seat: &Seat) -> Self {
        Self {
            host: seat.host.to_string(),
            instance_type: seat.instance_type.clone(),
            zone: seat.zone.clone(),
            cpu_millis: seat.cpu_millis,
            memory_mib: seat.memory_mib,
            efa_devices: seat.efa.map_or(0, |grant| grant.devices),
        }
    }
}
