//! Hosts, their blocks and their failed starts.

use std::collections::BTreeMap;

use berth_core::fleet::block::{FailedStart, HostBlock, Quarantine, Window};
use berth_core::fleet::host::{
    Allocatable, Condition, Degraded, Devices, Dra, EndDate, Host, OtherHolder,
};
use berth_core::fleet::image::ImageKey;
use berth_core::ids::{HostName, OwnerId, PoolName};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::persist::{Impossible, Persist, is_default, shape};

shape! {
    struct StoredHost for Host {
        "name" => name: HostName,
        "instance_type" => instance_type: String,
        "zone" => zone: String,
        "private_address" => private_address: Option<String>,
        "public_address" => public_address: Option<String>,
        "condition" => condition: Condition,
        #[serde(default, skip_serializing_if = "is_default")]
        "taints" => taints: Vec<String>,
        "joined_at" => joined_at: Option<Timestamp>,
        #[serde(skip_serializing_if = "Option::is_none")]
        "end_date" => end_date: Option<EndDate>,
        "devices" => devices: BTreeMap<String, Devices>,
        "shares_gpus" => shares_gpus: bool,
        "efa" => efa: Allocatable,
        #[serde(default, skip_serializing_if = "is_default")]
        "dra" => dra: Dra,
        "cpu_millis" => cpu_millis: Allocatable,
        "memory_mib" => memory_mib: Allocatable,
        "hugepages_mib" => hugepages_mib: Allocatable,
        #[serde(default)]
        "disk_mib" => disk_mib: Allocatable,
        "pods" => pods: Allocatable,
        "ssh_port_taken" => ssh_port_taken: bool,
        #[serde(default, skip_serializing_if = "is_default")]
        "has_filler_pod" => has_filler_pod: bool,
        #[serde(skip_serializing_if = "Option::is_none")]
        "other_holder" => other_holder: Option<OtherHolder>,
        "labels" => labels: BTreeMap<String, String>,
        #[serde(default, skip_serializing_if = "is_default")]
        "images" => images: Vec<ImageKey>,
        #[serde(skip_serializing_if = "Option::is_none")]
        "degraded" => degraded: Option<Degraded>,
        #[serde(skip_serializing_if = "Option::is_none")]
        "held_in_pool" => held_in_pool: Option<PoolName>,
    }
}

shape! {
    #[derive(Default)]
    struct StoredDra for Dra {
        "gpus" => gpus: bool,
        "efa" => efa: bool,
        "nvlink_channel" => nvlink_channel: bool,
    }
}

shape! {
    struct StoredDevices for Devices {
        "resource" => resource: String,
        "stock" => stock: Allocatable,
    }
}

shape! {
    #[derive(Default)]
    struct StoredAllocatable for Allocatable {
        "total" => total: u32,
        "foreign" => foreign: u32,
    }
}

shape! {
    struct StoredDegraded for Degraded {
        "since" => since: Timestamp,
        "last_good" => last_good: Box<Host>,
    }
}

shape! {
    enum StoredCondition for Condition {
        "ready" => Ready,
        "not_ready" => NotReady { "since" => since: Option<Timestamp> },
        "cordoned" => Cordoned,
        "tainted" => Tainted(key: String),
        "unhealthy" => Unhealthy(witness: String),
    }
}

shape! {
    enum StoredOtherHolder for OtherHolder {
        "dra_claim" => DraClaim,
        "resource" => Resource(name: String),
    }
}

shape! {
    enum StoredEndDate for EndDate {
        "at" => At(time: Timestamp),
        "unreadable" => Unreadable,
    }
}

shape! {
    struct StoredWindow for Window {
        "host" => host: HostName,
        "reason" => reason: String,
        "from" => from: Timestamp,
        "until" => until: Option<Timestamp>,
    }
}

shape! {
    struct StoredFailedStart for FailedStart {
        "host" => host: HostName,
        "owner" => owner: OwnerId,
        "at" => at: Timestamp,
        "cause" => cause: String,
    }
}

/// A block without an end is a drain.
#[derive(Serialize, Deserialize)]
pub struct StoredHostBlock {
    host: HostName,
    reason: String,
    until: Option<Timestamp>,
}

impl Persist for HostBlock {
    type Shape = StoredHostBlock;

    fn to_shape(&self) -> StoredHostBlock {
        let (Self::Drain { host, reason } | Self::Quarantine(Quarantine { host, reason, .. })) =
            self;
        StoredHostBlock {
            host: host.clone(),
            reason: reason.clone(),
            until: self.until(),
        }
    }

    fn from_shape(
        StoredHostBlock {
            host,
            reason,
            until,
        }: StoredHostBlock,
    ) -> Result<Self, Impossible> {
        Ok(match until {
            Some(until) => Self::Quarantine(Quarantine {
                host,
                reason,
                until,
            }),
            None => Self::Drain { host, reason },
        })
    }
}
