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

/// `queued`, `preparing`, `active`, and then one of the three ends.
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

/// Who holds or awaits what, and until when. Anyone may see all of it but `details`.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Reservation {
    pub reservation_id: String,
    pub name: Option<String>,
    /// The id that AWS gives its sender.
    pub owner: String,
    /// For display only.
    pub user_id: String,
    pub is_yours: bool,
    /// The owners with whom it is shared.
    #[serde(default)]
    pub guests: Vec<String>,
    /// The caller is one of them.
    #[serde(default)]
    pub is_shared_with_you: bool,
    pub status: Status,
    /// Empty, and the sizes 0, if the request was refused.
    pub gpu_type: String,
    /// On each host.
    pub gpu_count: u32,
    pub nodes: u32,
    /// Extensions included.
    pub duration_hours: f64,
    pub efa: String,
    pub disk_name: Option<String>,
    pub team: Option<String>,
    pub start_at: Option<Timestamp>,
    pub not_before: Option<Timestamp>,
    /// Until it starts, `duration_hours` is the most that it may get.
    pub min_duration_hours: Option<f64>,
    /// The job of which it is a try, and the index of its task if that job is an array.
    pub job_id: Option<String>,
    pub task: Option<u32>,
    /// In rank order, while it holds them.
    pub hosts: Vec<Placement>,
    /// The ranks that an `active` group has lost.
    #[serde(default)]
    pub lost_nodes: Vec<u32>,
    /// Those of them whose replacement is starting.
    #[serde(default)]
    pub replacing_nodes: Vec<u32>,
    pub created_at: Timestamp,
    pub started_at: Option<Timestamp>,
    pub expires_at: Option<Timestamp>,
    pub ended_at: Option<Timestamp>,
    /// While it is `queued`, unless it is about to start.
    pub waiting: Option<Waiting>,
    /// What its share of its hosts costs for an hour, if they had a price when it got them.
    pub price_per_hour: Option<f64>,
    pub activity: Option<Activity>,
    /// Until then, the idle policy leaves it alone.
    pub kept_until: Option<Timestamp>,
    /// For its owner, its guests and admins, and not in lists.
    pub details: Option<Details>,
}

/// How much an `active` reservation is used, once its pods have printed samples. It is brought up to
/// date about every five minutes.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, ToSchema)]
pub struct Activity {
    /// The time of the latest sample. If that is long ago, berth does not know how it is used now.
    pub sampled_at: Timestamp,
    /// The mean over all its GPUs in the last few minutes. Null for MIG, and without data.
    pub gpu_percent: Option<u8>,
    /// For how long it had then had no GPU work, little CPU and no typing.
    pub idle_seconds: u64,
    /// When it ends unless it is used or kept, if its owner has been warned of that.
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

/// One node's part of one host.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Placement {
    pub host: String,
    pub instance_type: String,
    pub zone: String,
    pub cpu_millis: u32,
    pub memory_mib: u32,
    pub efa_devices: u32,
}

/// One page of a list.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Reservations {
    pub reservations: Vec<Reservation>,
    /// Only null ends the list; a short or empty page does not.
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
