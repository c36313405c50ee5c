//! Why one host cannot take a request.

use jiff::Timestamp;

use super::efa::NoEfa;
use super::few::Few;
use crate::ids::{HostName, PoolName};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Obstacle {
    pub host: HostName,
    pub cause: ObstacleCause,
}

/// Where a cause is about devices, `mig_profile` is `None` for whole GPUs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ObstacleCause {
    // The host takes no request.
    ClosedBySettings,
    Drained {
        reason: String,
    },
    Quarantined {
        reason: String,
    },
    HeldInOldPool {
        pool: PoolName,
    },
    /// The window may be in the future, like an end date.
    Maintenance {
        reason: String,
        from: Timestamp,
        until: Option<Timestamp>,
    },
    EndDate {
        end: Timestamp,
    },
    UnreadableEndDate,
    /// For a short time, as when a device plugin restarts.
    DevicesMissing,
    JustJoined,
    NotReady,
    Cordoned,
    Tainted {
        key: String,
    },
    /// Within `timing.host_grace`, so the taint may go by itself.
    BrieflyTainted {
        key: String,
    },
    Unhealthy {
        witness: String,
    },
    // The host does not suit this request.
    NotInDisksZone {
        zone: String,
    },
    LacksLabel {
        key: String,
        value: String,
    },
    NoEfa(NoEfa),
    ResourceTaint {
        key: String,
    },
    SshPortTaken {
        port: u16,
    },
    NoPublicAddress {
        has_several_interfaces: bool,
    },
    TooLittleLeft,
    SharesGpus,
    WrongSize {
        instance_type: String,
        gpus: u32,
    },
    NoDevices {
        mig_profile: Option<String>,
        advertised_profiles: Few<String>,
    },
    TooFewDevices {
        mig_profile: Option<String>,
        advertised: u32,
    },
    UsedByOtherPods {
        mig_profile: Option<String>,
        in_use: u32,
        has_filler_pod: bool,
    },
}
