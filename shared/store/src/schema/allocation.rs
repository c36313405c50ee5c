//! The hosts that one attempt holds. The stored name for an allocation is "claim".

use std::collections::{BTreeMap, BTreeSet};

use berth_core::disk::Volume;
use berth_core::efa::EfaGrant;
use berth_core::efa::check::Check;
use berth_core::efa::links::LinkCheck;
use berth_core::facts::{Note, Progress, Stage};
use berth_core::fleet::catalogue::Image;
use berth_core::fleet::host::Dra;
use berth_core::ids::HostName;
use berth_core::reservation::{Allocation, Replacement, Seat};
use berth_core::settings::{Depth, Mount, Pods, PullPolicy};
use jiff::{SignedDuration, Timestamp};

use super::persist::{Impossible, Persist, is_default, shape};

shape! {
    struct StoredAllocation for Allocation {
        "granted_at" => granted_at: Timestamp,
        "seats" => seats: Vec<Seat>,
        "home" => home: Option<Volume>,
        #[serde(default, skip_serializing_if = "is_default")]
        "pods" => pods: Pods,
        #[serde(default, skip_serializing_if = "is_default")]
        "tolerated_taints" => tolerated_taints: BTreeSet<String>,
        "default_image" => default_image: Image,
        "efa_check" => efa_check: Check,
        #[serde(skip_serializing_if = "Option::is_none")]
        "helper_image" => helper_image: Option<String>,
        "lifetime" => lifetime: SignedDuration,
        #[serde(skip_serializing_if = "Option::is_none")]
        "grace_period" => grace_period: Option<SignedDuration>,
        #[serde(skip_serializing_if = "Option::is_none")]
        "sample_interval" => sample_interval: Option<SignedDuration>,
        #[serde(default, skip_serializing_if = "is_default")]
        "has_own_image" => has_own_image: bool,
        #[serde(skip_serializing_if = "Option::is_none")]
        "launched_at" => launched_at: Option<Timestamp>,
        "progress" => progress: Option<Progress>,
        "restarts" => restarts: BTreeMap<u32, u32>,
        "lost" => lost: BTreeSet<u32>,
        #[serde(default, skip_serializing_if = "is_default")]
        "replacements" => replacements: BTreeMap<u32, Replacement>,
        #[serde(default, skip_serializing_if = "is_default")]
        "problems" => problems: Vec<Note>,
    }
}

shape! {
    struct StoredSeat for Seat {
        "host" => host: HostName,
        "instance_type" => instance_type: String,
        "zone" => zone: String,
        "address" => address: String,
        "device" => device: Option<String>,
        "resource" => resource: Option<String>,
        "cpu_millis" => cpu_millis: u32,
        "memory_mib" => memory_mib: u32,
        #[serde(default, skip_serializing_if = "is_default")]
        "disk_mib" => disk_mib: u32,
        "efa" => efa: Option<EfaGrant>,
        #[serde(default, skip_serializing_if = "is_default")]
        "dra" => claims: Dra,
        #[serde(default, skip_serializing_if = "is_default")]
        "lacks_nvlink_channel" => lacks_nvlink_channel: bool,
        #[serde(default, skip_serializing_if = "is_default")]
        "generation" => generation: u32,
    }
}

shape! {
    struct StoredReplacement for Replacement {
        "former" => former: Option<Seat>,
        "since" => since: Timestamp,
    }
}

shape! {
    struct StoredLinkCheck for LinkCheck {
        "timeout" => timeout: SignedDuration,
        "patience" => patience: SignedDuration,
    }
}

shape! {
    struct StoredEfaGrant for EfaGrant {
        "devices" => devices: u32,
        "hugepages_mib" => hugepages_mib: u32,
        "host_network" => host_network: bool,
    }
}

shape! {
    struct StoredCheck for Check {
        "depth" => depth: Depth,
        "image" => image: String,
        #[serde(skip_serializing_if = "Option::is_none")]
        "links" => links: Option<LinkCheck>,
    }
}

shape! {
    enum StoredDepth for Depth {
        "count" => Count,
        "loopback" => Loopback,
    }
}

shape! {
    struct StoredImage for Image {
        "reference" => reference: String,
        #[serde(default, skip_serializing_if = "is_default")]
        "env" => env: BTreeMap<String, String>,
    }
}

shape! {
    #[derive(Default)]
    struct StoredPods for Pods {
        "service_account" => service_account: Option<String>,
        #[serde(default)]
        "image_pull_secrets" => image_pull_secrets: Vec<String>,
        #[serde(default, skip_serializing_if = "is_default")]
        "image_pull_policy" => image_pull_policy: PullPolicy,
        #[serde(default, skip_serializing_if = "is_default")]
        "enforce_disk_share" => enforce_disk_share: bool,
        #[serde(default)]
        "mounts" => mounts: Vec<Mount>,
    }
}

shape! {
    #[derive(Default)]
    enum StoredPullPolicy for PullPolicy {
        #[default]
        "Always" => Always,
        "IfNotPresent" => IfNotPresent,
    }
}

shape! {
    struct StoredMount for Mount {
        "claim" => claim: String,
        "path" => path: String,
        #[serde(default)]
        "per_owner" => per_owner: bool,
        #[serde(default)]
        "read_only" => read_only: bool,
    }
}

shape! {
    struct StoredProgress for Progress {
        "stage" => stage: Stage,
        "detail" => detail: Option<String>,
        "since" => reached_at: Timestamp,
    }
}

shape! {
    enum StoredStage for Stage {
        "scheduling" => Scheduling,
        "mounting_volumes" => MountingVolumes,
        "pulling_image" => PullingImage,
        "checking_efa" => CheckingEfa,
        "starting_shell" => StartingShell,
        "unschedulable" => Unschedulable,
        "image_error" => ImageError,
    }
}
