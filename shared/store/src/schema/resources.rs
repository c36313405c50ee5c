//! What a request needs. The stored name for its resources is "demand".

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroU32;

use berth_core::fleet::catalogue::{Device, Kind};
use berth_core::fleet::image::ImageKey;
use berth_core::ids::PoolName;
use berth_core::resources::{EfaMode, PlacementMode, Resources, StartRule};
use jiff::{SignedDuration, Timestamp};

use super::persist::{Impossible, Persist, is_default, shape};

shape! {
    struct StoredResources for Resources {
        "kind" => kind: Kind,
        "gpu_count" => gpu_count: u32,
        "nodes" => nodes: u32,
        "lease" => lease: SignedDuration,
        "efa" => efa: EfaMode,
        "node_labels" => node_labels: BTreeMap<String, String>,
        #[serde(default, skip_serializing_if = "is_default")]
        "host_names" => host_names: BTreeSet<String>,
        #[serde(default, skip_serializing_if = "is_default")]
        "placement" => placement: PlacementMode,
        #[serde(skip_serializing_if = "Option::is_none")]
        "image" => image: Option<ImageKey>,
        "disk" => disk: Option<String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        "team" => team: Option<String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        "min_lease" => min_lease: Option<SignedDuration>,
        #[serde(default, skip_serializing_if = "is_default")]
        "start" => start: StartRule,
    }
}

shape! {
    #[derive(Default)]
    enum StoredStartRule for StartRule {
        #[default]
        "soonest" => Soonest,
        "not_before" => NotBefore(time: Timestamp),
        "at" => At(time: Timestamp),
    }
}

shape! {
    struct StoredKind for Kind {
        "name" => name: String,
        "pool" => pool: PoolName,
        "instance_type" => instance_type: Option<String>,
        "device" => device: Device,
        #[serde(skip_serializing_if = "Option::is_none")]
        "slices_per_gpu" => unusual_slices_per_gpu: Option<NonZeroU32>,
    }
}

shape! {
    enum StoredDevice for Device {
        "gpu" => Gpu,
        "mig" => Mig(size: String),
        "cpu" => Cpu,
    }
}

shape! {
    enum StoredEfaMode for EfaMode {
        "auto" => Auto,
        "required" => Required,
        "off" => Off,
    }
}

shape! {
    #[derive(Default)]
    enum StoredPlacementMode for PlacementMode {
        #[default]
        "soonest" => Soonest,
        "nearest" => Nearest,
    }
}
