//! Converts nodes, and the pods on them, to hosts.

mod dra;
mod foreign;

use std::cmp::Reverse;
use std::collections::BTreeSet;

use berth_core::fleet::catalogue::ec2_name;
use berth_core::fleet::host::{self, Allocatable, Condition, Devices, EndDate, Host, WHOLE_GPUS};
use berth_core::fleet::image::{IMAGE_NAMES_PER_HOST, ImageKey};
use berth_core::fleet::taints::MIG_RESOURCE_PREFIX;
use serde::de::DeserializeOwned;

pub(crate) use self::dra::{DraDevices, GPU_DRIVER};
pub(crate) use self::foreign::ForeignRequests;
use crate::manifests::{DISK, EFA, HUGEPAGES};
use crate::wire::{self, Node};

/// The resource that NVIDIA's device plugin advertises for a GPU.
pub const GPU: &str = "nvidia.com/gpu";
/// The conditions that EKS's node monitoring agent sets.
const HEALTH_CONDITIONS: [&str; 5] = [
    "AcceleratedHardwareReady",
    "ContainerRuntimeReady",
    "KernelReady",
    "NetworkingReady",
    "StorageReady",
];
const MIB: f64 = (1 << 20) as f64;

/// Returns each of a host's allocatable amounts, with the resource's name and the size of berth's
/// unit.
fn stocks(host: &mut Host) -> impl Iterator<Item = (&str, f64, &mut Allocatable)> {
    let devices = host
        .devices
        .values_mut()
        .map(|Devices { resource, stock }| (resource.as_str(), 1.0, stock));
    devices.chain([
        (EFA, 1.0, &mut host.efa),
        ("cpu", 0.001, &mut host.cpu_millis),
        ("memory", MIB, &mut host.memory_mib),
        (HUGEPAGES, MIB, &mut host.hugepages_mib),
        (DISK, MIB, &mut host.disk_mib),
        ("pods", 1.0, &mut host.pods),
    ])
}

/// Converts a node to a host with no pods. Returns `None` if the node has no instance type label.
pub(crate) fn bare_host(node: Node) -> Option<Host> {
    let label = |key: &str| node.metadata.labels.get(key).map(String::as_str);
    let address = |kind| {
        node.status
            .addresses
            .iter()
            .find(|one| one.kind == kind)
            .map(|one| one.address.clone())
    };
    let instance_type =
        label("node.kubernetes.io/instance-type").or(label("beta.kubernetes.io/instance-type"))?;
    let zone =
        label("topology.kubernetes.io/zone").or(label("failure-domain.beta.kubernetes.io/zone"));
    let product = label("nvidia.com/gpu.product").unwrap_or_default();
    let device = |resource: &String| {
        // With MIG's `single` strategy, slices are advertised under the resource name of whole
        // GPUs.
        let whole = product
            .split_once("-MIG-")
            .map_or(WHOLE_GPUS, |(_, profile)| profile);
        let key = if resource == GPU {
            whole
        } else {
            resource.strip_prefix(MIG_RESOURCE_PREFIX)?
        };
        Some((
            key.to_owned(),
            Devices {
                resource: resource.clone(),
                stock: Allocatable::default(),
            },
        ))
    };
    let repelling = node
        .spec
        .taints
        .iter()
        .filter(|taint| taint.effect != "PreferNoSchedule");
    let mut host = Host {
        name: node.metadata.name.as_str().into(),
        instance_type: ec2_name(instance_type).to_owned(),
        zone: zone.unwrap_or_default().to_owned(),
        private_address: address("InternalIP"),
        public_address: address("ExternalIP"),
        condition: condition(&node),
        images: largest_images(&node.status.images),
        taints: repelling.map(|taint| taint.key.clone()).collect(),
        joined_at: node.metadata.creation_timestamp,
        end_date: node
            .metadata
            .annotations
            .get(crate::labels::AVAILABLE_UNTIL)
            .map(|text| text.trim().parse().map_or(EndDate::Unreadable, EndDate::At)),
        devices: node.status.allocatable.keys().filter_map(device).collect(),
        shares_gpus: product.ends_with("-SHARED")
            || label("nvidia.com/gpu.sharing-strategy").is_some_and(|strategy| strategy != "none")
            || node
                .status
                .allocatable
                .get("nvidia.com/gpu.shared")
                .is_some_and(|shared| shared.0 > 0.0),
        labels: node
            .metadata
            .labels
            .into_iter()
            .filter(|(key, _)| host::keeps_label(key))
            .collect(),
        ..Host::default()
    };
    for (resource, unit, stock) in stocks(&mut host) {
        stock.total = node
            .status
            .allocatable
            .get(resource)
            .map_or(0, |amount| (amount.0 / unit + 1e-6) as u32);
    }
    Some(host.tolerating(&BTreeSet::new()))
}

fn largest_images(listed: &[wire::NodeImage]) -> Vec<ImageKey> {
    let mut largest_first = Vec::from_iter(listed);
    largest_first.sort_by_key(|image| Reverse(image.size_bytes));
    let names = largest_first.into_iter().flat_map(|image| &image.names);
    let mut keys: Vec<_> = names
        .take(IMAGE_NAMES_PER_HOST)
        .map(|name| ImageKey::of(name))
        .collect();
    keys.sort_unstable();
    keys
}

/// Ignores taints, since their meaning depends on the settings.
fn condition(
    Node {
        metadata,
        spec,
        status,
    }: &Node,
) -> Condition {
    const HYPERPOD_HEALTH: &str = "sagemaker.amazonaws.com/node-health-status";
    let ready = wire::condition(&status.conditions, "Ready");
    let is_false = |kind: &&str| {
        wire::condition(&status.conditions, kind).is_some_and(|health| health.status == "False")
    };
    if spec.unschedulable || metadata.deletion_timestamp.is_some() {
        Condition::Cordoned
    } else if ready.is_none_or(|ready| ready.status != "True") {
        Condition::NotReady {
            since: ready.and_then(|ready| ready.last_transition_time),
        }
    } else if metadata
        .labels
        .get(HYPERPOD_HEALTH)
        .is_some_and(|health| health.starts_with("Unschedulable"))
    {
        Condition::Unhealthy(HYPERPOD_HEALTH.to_owned())
    } else if let Some(kind) = HEALTH_CONDITIONS.into_iter().find(is_false) {
        Condition::Unhealthy(kind.to_owned())
    } else {
        Condition::Ready
    }
}

/// An object that does not parse, with the path of the invalid field.
pub type ParseError = serde_path_to_error::Error<serde_json::Error>;

/// Builds hosts from the JSON of Kubernetes objects, added in any order. Every pod and claim counts
/// as foreign.
#[derive(Default)]
pub struct HostCollector {
    hosts: Vec<Host>,
    usage: ForeignRequests,
    dra: DraDevices,
}

impl HostCollector {
    /// Adds one Node. A node without an instance type is skipped.
    pub fn add_node(&mut self, json: &str) -> Result<(), ParseError> {
        self.hosts.extend(bare_host(parse(json)?));
        Ok(())
    }

    /// Adds one Pod.
    pub fn add_pod(&mut self, json: &str) -> Result<(), ParseError> {
        self.usage.add(&parse(json)?);
        Ok(())
    }

    /// Adds one ResourceSlice.
    pub fn add_slice(&mut self, json: &str) -> Result<(), ParseError> {
        self.dra.add_slice(parse(json)?);
        Ok(())
    }

    /// Adds one ResourceClaim.
    pub fn add_claim(&mut self, json: &str) -> Result<(), ParseError> {
        self.dra.add_claim(parse(json)?);
        Ok(())
    }

    /// Returns the hosts, each charged with the requests of its pods.
    pub fn into_hosts(mut self) -> Vec<Host> {
        for host in &mut self.hosts {
            self.usage.charge(host);
            self.dra.add_to(host);
        }
        self.hosts
    }
}

fn parse<T: DeserializeOwned>(json: &str) -> Result<T, ParseError> {
    serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(json))
}

#[cfg(test)]
mod tests;
