//! What the planner decides.

use std::collections::{BTreeMap, HashMap};

use jiff::{SignedDuration, Timestamp};

use super::timeline::Second;
use crate::disk::Volume;
use crate::facts::{Alternative, MoveCause, WaitReason, Warning};
use crate::fleet::catalogue::Image;
use crate::ids::{HostName, ReservationId};
use crate::pool::{Calendar, Slot, Waiting};
use crate::reservation::Seat;

/// The outcome for every queued request of a pool, in the order of the queue.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Plan {
    pub starts: Vec<Start>,
    pub waits: Vec<Wait>,
    /// What the next plan should start from. It includes the slots of those that start now.
    pub slots: BTreeMap<ReservationId, Slot>,
    /// The promises that it could not keep. Their owners must be told before it is stored.
    pub moves: Vec<Move>,
    /// Bookings that had lost their time, and have it again.
    pub restored_bookings: Vec<ReservationId>,
    /// When each slot's hosts are really free, which may be a little after its start.
    pub(super) earliest_starts: HashMap<ReservationId, Second>,
    /// Hosts that a placeholder would fit on, but that berth has closed or is starting a
    /// reservation on.
    pub no_placeholders_on: Vec<HostName>,
}

/// A start that has moved later.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Move {
    pub id: ReservationId,
    pub from: Timestamp,
    /// When `from` was promised.
    pub promised_at: Timestamp,
    /// Absent if the request has lost its slot.
    pub to: Option<Timestamp>,
    pub cause: MoveCause,
}

/// What the planner makes of one request.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    Start(Start),
    Wait(Wait),
}

/// A request that can start now.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Start {
    pub id: ReservationId,
    /// Shorter than was asked only for a request with a `min_duration_hours`.
    pub lease: SignedDuration,
    pub seats: Vec<Seat>,
    /// Its disk's volume, if it names one and the pool has read it.
    pub home: Option<Volume>,
    pub default_image: Image,
    pub warnings: Vec<Warning>,
}

/// A request that must wait.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Wait {
    pub id: ReservationId,
    /// From 1.
    pub position: u32,
    pub reason: WaitReason,
    /// Its slot's promise, if it has a slot.
    pub estimated_start: Option<Timestamp>,
    /// This and the alternatives come only from [`super::plan_with_advice`].
    pub likely_start: Option<Timestamp>,
    pub alternatives: Vec<Alternative>,
    /// Where this plan expects it to run. The next plan may choose other hosts.
    pub hosts: Vec<HostName>,
    /// Set when hosts that an autoscaler may launch would serve it.
    pub new_hosts: Option<NewHosts>,
}

/// Whole hosts in one zone, for an autoscaler to provide.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NewHosts {
    pub instance_type: String,
    /// 0 where the request will share a host that an earlier request asks for.
    pub count: u32,
    /// Of those, the hosts that are there already, and idle until the rest come.
    pub idle_hosts: u32,
    pub zone: Option<String>,
}

impl Plan {
    /// What is stored of the plan.
    pub fn calendar(&self) -> Calendar {
        let waits = self
            .waits
            .iter()
            .map(|wait| (wait.id.clone(), wait.waiting()));
        Calendar {
            slots: self.slots.clone(),
            waits: waits.collect(),
        }
    }
}

impl Wait {
    /// What its owner is told.
    pub fn waiting(&self) -> Waiting {
        Waiting {
            position: self.position,
            reason: self.reason.note(),
            estimated_start: self.estimated_start,
            likely_start: self.likely_start,
            alternatives: self.alternatives.clone(),
        }
    }
}
