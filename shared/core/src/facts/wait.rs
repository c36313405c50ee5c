//! Why a request waits.

use jiff::{SignedDuration, Timestamp};

use super::few::Few;
use super::obstacle::Obstacle;
use crate::ids::{HostName, PoolName, ReservationId};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum WaitReason {
    // It would wait whatever hosts were free.
    PoolNeedsRepair,
    /// `cause` is the stored message of the failure that paused it.
    Paused {
        cause: String,
    },
    AboveQuota {
        quota: u16,
    },
    AtQuota {
        quota: u16,
    },
    AtTeamLimit {
        team: String,
        model: PoolName,
        limit: u16,
    },
    BookingWithoutHosts,
    DiskHeld {
        disk: String,
        holder: ReservationId,
    },
    DiskPromised {
        disk: String,
        earlier: ReservationId,
    },
    DiskDeleted {
        disk: String,
    },
    DiskCopying {
        disk: String,
    },
    // It gets no slot yet, but starts wherever that delays nobody.
    OverShare {
        share_gpu_hours: u64,
    },
    CalendarFull,

    // It has a slot, but not now.
    Booked {
        start_at: Timestamp,
    },
    NotBefore {
        time: Timestamp,
    },
    Delayed {
        wanted: Wanted,
        delay: Delay,
        efa_obstacle: Option<Obstacle>,
    },
    DiskZone {
        wanted: Wanted,
        disk: String,
        zone: String,
    },
    // No present host can take it.
    NoGroupFits {
        wanted: Wanted,
        groups: Few<HostGroup>,
        obstacles: Few<Obstacle>,
    },
    NoUsableHost {
        wanted: Wanted,
        obstacles: Few<Obstacle>,
    },
    NoHosts {
        wanted: Wanted,
    },
    HostsEndTooSoon {
        wanted: Wanted,
    },
    // An autoscaler may launch hosts for it.
    NewHosts {
        instance_type: String,
        nodes: u32,
        zone: Option<String>,
        waited: SignedDuration,
        obstacle: Option<Obstacle>,
    },
    NewHostsOnHold {
        left: SignedDuration,
    },
}

impl WaitReason {
    /// Whether it waits for the quota or the disk that its owner's or its team's other reservations
    /// use.
    pub fn ends_with_another_reservation(&self) -> bool {
        matches!(
            self,
            Self::AtQuota { .. }
                | Self::AtTeamLimit { .. }
                | Self::DiskHeld { .. }
                | Self::DiskPromised { .. }
        )
    }
}

/// Why a request's place on the timeline is in the future.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Delay {
    Retrying,
    FailedOn {
        hosts: Few<HostName>,
    },
    HeldForEarlier,
    NearestHosts,
    DowntimeAhead,
    AllHostsClosed,
    /// Each group counts its hosts that have room.
    TooFewFreeHosts {
        groups: Few<HostGroup>,
    },
    TooFewFreeDevices {
        most_on_one_host: u32,
    },
}

/// The hardware that a request waits for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Wanted {
    pub gpu_type: String,
    pub count: u32,
    pub unit: Unit,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    WholeHosts,
    CpuHost,
    Gpus,
    MigSlices,
}

/// Hosts that could serve one multi-node request together.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HostGroup {
    pub zone: String,
    pub hosts: usize,
    /// The instance type and the EFA devices, where the zone has several groups.
    pub hardware: Option<(String, u32)>,
}
