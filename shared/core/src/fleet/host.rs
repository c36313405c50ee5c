//! A node, reduced to what planning needs.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::image::ImageKey;
pub use crate::facts::OtherHolder;
use crate::ids::{HostName, PoolName};

/// The key of whole GPUs in [`Host::devices`].
pub const WHOLE_GPUS: &str = "gpu";

/// Labels that only repeat others or change by themselves. Keeping them would bloat the inventory.
const NOISY_LABELS: [&str; 5] = [
    "beta.kubernetes.io/",
    "failure-domain.beta.kubernetes.io/",
    "feature.node.kubernetes.io/",
    "k8s.io/cloud-provider-aws",
    "nvidia.com/gfd.timestamp",
];

/// What one node offers, and what pods that are not ours use of it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Host {
    pub name: HostName,
    /// Without HyperPod's `ml.`.
    pub instance_type: String,
    pub zone: String,
    pub private_address: Option<String>,
    pub public_address: Option<String>,
    pub condition: Condition,
    /// The keys of the taints that keep pods off.
    pub taints: Vec<String>,
    pub joined_at: Option<Timestamp>,
    pub end_date: Option<EndDate>,
    /// By [`WHOLE_GPUS`] or MIG profile.
    pub devices: BTreeMap<String, Devices>,
    /// Time-slicing or MPS is on, so one advertised GPU is not one real one.
    pub shares_gpus: bool,
    pub efa: Allocatable,
    /// What it offers through DRA and not through a device plugin.
    pub dra: Dra,
    pub cpu_millis: Allocatable,
    pub memory_mib: Allocatable,
    pub hugepages_mib: Allocatable,
    /// Ephemeral storage.
    pub disk_mib: Allocatable,
    pub pods: Allocatable,
    /// A foreign pod holds the port that sshd uses on the host network.
    pub ssh_port_taken: bool,
    /// A foreign pod of negative priority holds GPUs.
    pub has_filler_pod: bool,
    pub other_holder: Option<OtherHolder>,
    pub labels: BTreeMap<String, String>,
    /// Its largest images, sorted.
    pub images: Vec<ImageKey>,
    pub degraded: Option<Degraded>,
    /// The pool that it belonged to before its model or type changed, while that pool still lists
    /// or lends it.
    pub held_in_pool: Option<PoolName>,
}

/// Which kinds of device come by a claim.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Dra {
    pub gpus: bool,
    pub efa: bool,
    /// A ComputeDomain's channel, without which NVLink does not reach other hosts.
    pub nvlink_channel: bool,
}

impl Dra {
    pub fn is_used(self) -> bool {
        self != Self::default()
    }
}

/// What a node's annotation `berth.dev/available-until` says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EndDate {
    At(Timestamp),
    /// The host may go at any time, so it is not lent.
    Unreadable,
}

/// Trouble that began within `timing.host_grace`. Until that has passed, the planner counts on the
/// host's return.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Degraded {
    /// When berth first saw the trouble.
    pub since: Timestamp,
    pub last_good: Box<Host>,
}

/// GPUs or MIG slices of one kind.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Devices {
    /// The name under which Kubernetes hands them out.
    pub resource: String,
    pub stock: Allocatable,
}

/// An allocatable amount.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Allocatable {
    pub total: u32,
    pub foreign: u32,
}

impl Allocatable {
    /// What is left for berth.
    pub fn free(self) -> u32 {
        self.total.saturating_sub(self.foreign)
    }
}

/// Whether Kubernetes would put one of our pods on the node.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Condition {
    #[default]
    Ready,
    NotReady {
        since: Option<Timestamp>,
    },
    Cordoned,
    /// By this key.
    Tainted(String),
    /// According to this label or node condition.
    Unhealthy(String),
}

/// Whether the inventory keeps a label, so that requests and settings can select by it.
pub fn keeps_label(key: &str) -> bool {
    !NOISY_LABELS.iter().any(|noise| key.starts_with(noise))
}

impl Host {
    /// The MIG profiles of which it advertises any slices.
    pub fn mig_profiles(&self) -> impl Iterator<Item = &String> {
        let advertised = self
            .devices
            .iter()
            .filter(|(_, devices)| devices.stock.total > 0);
        advertised
            .map(|(key, _)| key)
            .filter(|key| *key != WHOLE_GPUS)
    }

    /// Whether the image is among its largest.
    pub fn has_image(&self, reference: &str) -> bool {
        !self.images.is_empty() && self.images.contains(&ImageKey::of(reference))
    }

    /// The first of these labels that the host lacks.
    pub fn missing_label<'a>(
        &self,
        wanted: &'a BTreeMap<String, String>,
    ) -> Option<(&'a String, &'a String)> {
        wanted
            .iter()
            .find(|(key, value)| self.labels.get(*key) != Some(value))
    }
}
