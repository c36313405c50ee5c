//! What the planner decides.

use jiff::Timestamp;

use crate::disk::Volume;
use crate::facts::{WaitReason, Warning};
use crate::fleet::catalogue::Image;
use crate::ids::{HostName, ReservationId};
use crate::reservation::Seat;

/// The outcome for every queued request of a pool, in arrival order.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Plan {
    pub starts: Vec<Start>,
    pub waits: Vec<Wait>,
    /// Hosts that a placeholder would fit on, but that berth has closed or is starting a
    /// reservation on.
    pub no_placeholders_on: Vec<HostName>,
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
    /// Absent when it cannot be known.
    pub estimated_start: Option<Timestamp>,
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
