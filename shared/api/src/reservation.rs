//! Reservations, and the requests that make and change them.

use std::collections::BTreeMap;

use berth_core::identity::Caller;
use berth_core::reservation::{self, Record, Seat, Summary};
use berth_core::settings::Limits;
use berth_core::{facts, pool};
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::Note;

/// A request for hosts: the same object that the queue takes.
#[derive(Clone, Debug, Default, Serialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewReservation {
    /// Makes the request idempotent. Up to 63 letters, digits and `-_.`. Default: a UUID, which on
    /// the queue is derived from the SQS message id.
    #[schema(pattern = "^[A-Za-z0-9]([-_.A-Za-z0-9]{0,61}[A-Za-z0-9])?$")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reservation_id: Option<String>,
    /// A name to use in place of the id.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// For display, unless the sender is trusted to act for others. The owner is whoever AWS says
    /// sent the request.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user_id: Option<String>,
    /// A model (`h100`), a MIG type (`h100-mig-1g`, `h100-mig-1g.20gb`), a CPU type (`cpu-x86`,
    /// `cpu-arm`) or an instance type (`p5en.48xlarge`, `ml.g5.12xlarge`). Letter case and spaces
    /// do not matter.
    #[schema(examples("h100"))]
    pub gpu_type: String,
    /// GPUs or MIG slices on each host. A CPU type takes a whole host and has none. Default: 1, or
    /// with several nodes the type's largest host in the cluster.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gpu_count: Option<u32>,
    /// The number of hosts. Above 1, they are whole hosts of one instance type in one zone.
    /// Default: 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub nodes: Option<u32>,
    /// The lease, counted from when the reservation is `active`. Default: 8.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub duration_hours: Option<f64>,
    /// `auto`, `required` or `off`. Default: `auto`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub efa: Option<String>,
    /// A container image. Default: the type's image.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub image: Option<String>,
    /// Environment variables. They override berth's own, and are kept in a Secret.
    #[serde(default)]
    pub env: BTreeMap<String, String>,
    /// Kubernetes labels that the host must have.
    #[serde(default)]
    pub node_labels: BTreeMap<String, String>,
    /// Run only on hosts among these, which must exist.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub host_names: Vec<String>,
    /// `soonest`, or `nearest` for a group that waits for the hosts that are nearest each other.
    /// Default: `soonest`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub placement: Option<String>,
    /// One of the caller's disks, for /home/dev on node 0. It is created if it is new.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub disk_name: Option<String>,
    /// The team that the request counts against. Needed only if the caller is in several.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub team: Option<String>,
    /// Books this time. The booking is refused unless it can be ready by then. Not allowed with
    /// `not_before` or `min_duration_hours`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub start_at: Option<Timestamp>,
    /// Do not start before this time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub not_before: Option<Timestamp>,
    /// Rather than wait, take a lease as short as this if it can start now.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub min_duration_hours: Option<f64>,
    /// Lines of `.pub` files, without options. A reservation needs these, `github_user` or both.
    #[serde(default)]
    pub ssh_public_keys: Vec<String>,
    /// A GitHub user whose keys may log in.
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
    /// The time to add.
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
    /// Lines of `.pub` files.
    #[serde(default)]
    pub ssh_public_keys: Vec<String>,
    /// A GitHub user, for their keys.
    pub github_user: Option<String>,
}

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

/// A place in the queue.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Waiting {
    /// From 1.
    pub position: u32,
    pub reason: Note,
    /// A promise: it moves later only if hosts are lost or an admin forces it, and the history then
    /// says why. Null while the request has no slot.
    pub estimated_start: Option<Timestamp>,
    /// A forecast, from how much of their leases people have lately used.
    pub likely_start: Option<Timestamp>,
    #[serde(default)]
    pub alternatives: Vec<Alternative>,
}

/// A change to the request with which it would start now. The fields that stay the same are null.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Alternative {
    pub duration_hours: Option<f64>,
    pub gpu_count: Option<u32>,
    pub nodes: Option<u32>,
    /// For people.
    pub message: String,
}

/// The private part of a reservation.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Details {
    /// While it is `preparing`. The code is the stage, such as `pulling_image`.
    pub progress: Option<Note>,
    /// Why it ended.
    pub reason: Option<Note>,
    pub warnings: Vec<Note>,
    pub efa_verdict: Option<Note>,
    pub image: Option<String>,
    pub env_names: Vec<String>,
    pub ssh_public_keys: Vec<String>,
    pub github_users: Vec<String>,
    /// While it is `active`.
    pub connection: Option<Connection>,
    /// Oldest first.
    pub history: Vec<Event>,
}

/// How to connect by ssh, as the user `dev`.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Connection {
    /// What every node's sshd shows.
    pub host_key: String,
    /// In rank order.
    pub endpoints: Vec<Endpoint>,
}

/// Where one node's sshd listens.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Endpoint {
    pub address: String,
    pub port: u16,
}

/// One line of a history.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Event {
    pub at: Timestamp,
    /// Who asked for it; null when berth acted by itself.
    pub by: Option<String>,
    pub code: String,
    pub message: String,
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

impl From<&pool::Waiting> for Waiting {
    fn from(waiting: &pool::Waiting) -> Self {
        Self {
            position: waiting.position,
            reason: (&waiting.reason).into(),
            estimated_start: waiting.estimated_start,
            likely_start: waiting.likely_start,
            alternatives: waiting.alternatives.iter().map(Alternative::from).collect(),
        }
    }
}

impl From<&facts::Alternative> for Alternative {
    fn from(alternative: &facts::Alternative) -> Self {
        let message = alternative.to_string();
        match *alternative {
            facts::Alternative::Shorter { lease } => Self {
                duration_hours: Some(hours(lease)),
                gpu_count: None,
                nodes: None,
                message,
            },
            facts::Alternative::Smaller { nodes, gpu_count } => Self {
                duration_hours: None,
                gpu_count: Some(gpu_count),
                nodes: Some(nodes),
                message,
            },
        }
    }
}

impl From<&Record> for Details {
    fn from(record: &Record) -> Self {
        let Record {
            summary, workload, ..
        } = record;
        let allocation = summary.allocation();
        let progress = summary
            .state
            .allocation_in_use()
            .and_then(|allocation| allocation.progress.as_ref());
        let endpoint = |one: &reservation::Endpoint| Endpoint {
            address: one.address.clone(),
            port: one.port,
        };
        let event = |one: &reservation::HistoryItem| {
            let Note { code, message } = (&one.note).into();
            Event {
                at: one.at,
                by: one.by.clone().map(String::from),
                code,
                message,
            }
        };
        Self {
            progress: progress.map(|progress| Note {
                code: progress.stage.to_string(),
                message: progress.to_string(),
            }),
            reason: record.reason.as_ref().map(Note::from),
            warnings: record.warnings().map(Note::from).collect(),
            efa_verdict: record.efa_verdict.as_ref().map(Note::from),
            image: workload
                .image
                .clone()
                .or_else(|| Some(allocation?.default_image.reference.clone())),
            env_names: workload.env.keys().cloned().collect(),
            ssh_public_keys: workload.keys.iter().cloned().collect(),
            github_users: workload.github_users.iter().cloned().collect(),
            connection: record.connection.as_ref().map(|connection| Connection {
                host_key: connection.host_key.clone(),
                endpoints: connection.endpoints.iter().map(endpoint).collect(),
            }),
            history: record.history.iter().map(event).collect(),
        }
    }
}
