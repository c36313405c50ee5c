//! Made-up nodes, which describe themselves as an EKS node of their type would.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::sync::atomic::{AtomicU32, Ordering};

use anyhow::{Context, Result};
use berth_core::settings::Settings;
use k8s_openapi::api::core::v1::Node;
use serde_json::json;

use crate::aws::REGION;

pub(crate) const EFA: &str = "vpc.amazonaws.com/efa";
/// What the EFA installer sets aside: 5128 pages of 2 MiB.
const EFA_HUGEPAGES_MIB: u64 = 10_256;
/// What the kubelet keeps from pods, for itself and the system.
const RESERVED_MILLICORES: u64 = 200;
const RESERVED_MEMORY_MIB: u64 = 1_500;

/// Addresses are on loopback, so that an ssh command from the lab can reach no other machine.
static NEXT_ADDRESS: AtomicU32 = AtomicU32::new(Ipv4Addr::new(127, 0, 1, 1).to_bits());

/// A node's description. It starts as the catalogue's row, with all its devices working.
#[derive(Clone, Debug)]
pub struct FakeNode {
    address: Ipv4Addr,
    pub(crate) vcpus: u64,
    pub(crate) memory_mib: u64,
    pub(crate) hugepages_mib: u64,
    pub(crate) devices: BTreeMap<String, u32>,
    labels: BTreeMap<String, String>,
    disk_gib: u32,
    images: usize,
}

impl FakeNode {
    /// A node of this instance type, with a name and an address of its own.
    pub fn new(instance_type: &str) -> Result<Self> {
        let catalogue = Settings::parse("")?.catalogue;
        let row = catalogue
            .get(instance_type)
            .with_context(|| format!("{instance_type} is not in the catalogue"))?;
        let node = Self {
            address: NEXT_ADDRESS.fetch_add(1, Ordering::Relaxed).into(),
            vcpus: row.vcpus.into(),
            memory_mib: u64::from(row.memory_gib) * 1024,
            hugepages_mib: if row.efa > 0 { EFA_HUGEPAGES_MIB } else { 0 },
            devices: BTreeMap::new(),
            labels: BTreeMap::new(),
            disk_gib: 500,
            images: 0,
        };
        let name = node.name();
        Ok(node
            .gpus(row.gpus)
            .efa(row.efa)
            .zone(&format!("{REGION}a"))
            .label("node.kubernetes.io/instance-type", instance_type)
            .label("kubernetes.io/hostname", &name)
            .label("kubernetes.io/os", "linux"))
    }

    /// The name of its Node object.
    pub fn name(&self) -> String {
        format!("ip-{}", self.address).replace('.', "-")
    }

    /// Sets how many whole GPUs it advertises.
    pub fn gpus(self, count: u32) -> Self {
        self.advertise("nvidia.com/gpu", count)
    }

    /// Sets how many EFA devices it advertises.
    pub fn efa(self, count: u32) -> Self {
        self.advertise(EFA, count)
    }

    pub(crate) fn efa_count(&self) -> u32 {
        self.devices.get(EFA).copied().unwrap_or(0)
    }

    /// Advertises MIG slices of a profile such as `1g.10gb`. Lower [`Self::gpus`] by the GPUs that
    /// were cut up.
    pub fn mig(self, profile: &str, count: u32) -> Self {
        self.advertise(&format!("nvidia.com/mig-{profile}"), count)
            .label("nvidia.com/mig.strategy", "mixed")
    }

    /// Sets the size of its pool of 2 MiB pages.
    pub fn hugepages(self, mib: u64) -> Self {
        Self {
            hugepages_mib: mib,
            ..self
        }
    }

    /// Sets its ephemeral storage. A real node always has 500 GiB.
    pub fn disk(self, gib: u32) -> Self {
        Self {
            disk_gib: gib,
            ..self
        }
    }

    /// Moves it to an availability zone.
    pub fn zone(self, zone: &str) -> Self {
        self.label("topology.kubernetes.io/zone", zone)
    }

    /// Sets a label.
    pub fn label(mut self, key: &str, value: &str) -> Self {
        self.labels.insert(key.to_owned(), value.to_owned());
        self
    }

    /// Gives it as many labels and images as a real node has, which makes it about 7 kB.
    pub fn full_size(self) -> Self {
        let label = |node: Self, number| {
            node.label(
                &format!("eks.amazonaws.com/label-{number}"),
                "a-typical-value",
            )
        };
        Self {
            images: 25,
            ..(0..20).fold(self, label)
        }
    }

    /// Gives it another address, and the name that goes with that.
    pub fn at(self, address: Ipv4Addr) -> Self {
        let moved = Self { address, ..self };
        let name = moved.name();
        moved.label("kubernetes.io/hostname", &name)
    }

    fn advertise(mut self, resource: &str, count: u32) -> Self {
        self.devices.insert(resource.to_owned(), count);
        // Without devices there is no device plugin, and so no resource at all.
        self.devices.retain(|_, count| *count > 0);
        self
    }

    pub(crate) fn object(&self) -> Result<Node> {
        let millicores = self.vcpus * 1000;
        let usable_memory = self
            .memory_mib
            .checked_sub(self.hugepages_mib + RESERVED_MEMORY_MIB);
        let usable_memory = usable_memory.context("the node has more hugepages than memory")?;
        let has_gpus = self
            .devices
            .keys()
            .any(|resource| resource.starts_with("nvidia.com/"));
        let taints = has_gpus
            .then(|| [json!({"key": "nvidia.com/gpu", "value": "true", "effect": "NoSchedule"})]);
        let addresses =
            ["InternalIP", "ExternalIP"].map(|kind| json!({"type": kind, "address": self.address}));
        let image = |number| {
            let name = format!("000000000000.registry.invalid/a-team/an-image-{number}");
            json!({
                "names": [format!("{name}@sha256:{number:064}"), format!("{name}:v1.2.3")],
                "sizeBytes": 1 << 30,
            })
        };
        Ok(serde_json::from_value(json!({
            "metadata": {"name": self.name(), "labels": self.labels},
            "spec": {"taints": taints},
            "status": {
                "capacity": self.resources(millicores, self.memory_mib),
                "allocatable": self.resources(millicores - RESERVED_MILLICORES, usable_memory),
                "addresses": addresses,
                "images": (0..self.images).map(image).collect::<Vec<_>>(),
                "conditions": [{"type": "Ready", "status": "True", "reason": "KubeletReady"}],
            },
        }))?)
    }

    fn resources(&self, millicores: u64, memory_mib: u64) -> BTreeMap<&str, String> {
        let devices = self
            .devices
            .iter()
            .map(|(resource, count)| (resource.as_str(), count.to_string()));
        let rest = [
            ("cpu", format!("{millicores}m")),
            ("memory", format!("{memory_mib}Mi")),
            ("hugepages-2Mi", format!("{}Mi", self.hugepages_mib)),
            ("ephemeral-storage", format!("{}Gi", self.disk_gib)),
            ("pods", "110".to_owned()),
        ];
        devices.chain(rest).collect()
    }
}
