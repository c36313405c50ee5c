//! Nodes and the pods on them, reduced to hosts.

use std::collections::{BTreeMap, HashMap};

use berth_core::catalogue::ec2_name;
use berth_core::efa::HOST_SSH_PORT;
use berth_core::host::{self, Condition, Devices, Host, Stock, WHOLE_GPUS};
use berth_core::input::{self, InputError};
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::manifests::{DISK, EFA, HUGEPAGES, TOLERATED_TAINTS};
use crate::wire::{self, Amounts, Node, Pod, Resources};

const GPU: &str = "nvidia.com/gpu";
const MIB: f64 = (1 << 20) as f64;

/// What foreign pods request, by node.
#[derive(Default)]
pub(crate) struct Usage(HashMap<String, NodeUsage>);

#[derive(Default)]
struct NodeUsage {
    requests: BTreeMap<String, f64>,
    ssh_port_taken: bool,
}

impl Usage {
    /// A terminating pod still holds what it asked for. A finished one does not.
    pub fn add(&mut self, pod: &Pod) {
        let Pod { spec, status, .. } = pod;
        if spec.node_name.is_empty() || ["Succeeded", "Failed"].contains(&status.phase.as_str()) {
            return;
        }
        let node = self.0.entry(spec.node_name.clone()).or_default();
        for (resource, amount) in effective_requests(pod).into_iter().chain([("pods", 1.0)]) {
            *node.requests.entry(resource.to_owned()).or_default() += amount;
        }
        let mut ports = spec.containers.iter().chain(&spec.init_containers).flat_map(|container| &container.ports);
        node.ssh_port_taken |= ports.any(|port| {
            let on_host = if spec.host_network { port.container_port } else { port.host_port };
            on_host == HOST_SSH_PORT && ["", "TCP"].contains(&port.protocol.as_str())
        });
    }

    /// Writes the foreign use into a host that [`bare_host`] made.
    pub fn charge(&self, host: &mut Host) {
        let Some(NodeUsage { requests, ssh_port_taken }) = self.0.get(&host.name) else { return };
        host.ssh_port_taken = *ssh_port_taken;
        for (resource, unit, stock) in stocks(host) {
            stock.foreign = requests.get(resource).map_or(0, |amount| (amount / unit - 1e-6).ceil() as u32);
        }
    }
}

/// What the scheduler counts: the most that the pod needs at any point of its start.
fn effective_requests(pod: &Pod) -> BTreeMap<&str, f64> {
    fn requests(resources: &Resources) -> BTreeMap<&str, f64> {
        amounts(&resources.limits).chain(amounts(&resources.requests)).collect()
    }
    fn amounts(amounts: &Amounts) -> impl Iterator<Item = (&str, f64)> {
        amounts.iter().map(|(resource, quantity)| (resource.as_str(), quantity.0))
    }
    let (mut lasting, mut peak) = (BTreeMap::<_, f64>::new(), BTreeMap::<_, f64>::new());
    let init = pod.spec.init_containers.iter().map(|container| (container, container.restart_policy == "Always"));
    for (container, lasts) in init.chain(pod.spec.containers.iter().map(|container| (container, true))) {
        for (resource, amount) in requests(&container.resources) {
            let now = lasting.get(resource).unwrap_or(&0.0) + amount;
            peak.entry(resource).and_modify(|most| *most = most.max(now)).or_insert(now);
            if lasts {
                lasting.insert(resource, now);
            }
        }
    }
    peak.extend(amounts(&pod.spec.resources.requests));
    amounts(&pod.spec.overhead).for_each(|(resource, amount)| *peak.entry(resource).or_default() += amount);
    peak
}

/// Each of a host's stocks, with its resource and the size of its unit.
fn stocks(host: &mut Host) -> impl Iterator<Item = (&str, f64, &mut Stock)> {
    let devices = host.devices.values_mut().map(|Devices { resource, stock }| (resource.as_str(), 1.0, stock));
    devices.chain([
        (EFA, 1.0, &mut host.efa),
        ("cpu", 0.001, &mut host.cpu_millis),
        ("memory", MIB, &mut host.memory_mib),
        (HUGEPAGES, MIB, &mut host.hugepages_mib),
        (DISK, MIB, &mut host.disk_mib),
        ("pods", 1.0, &mut host.pods),
    ])
}

/// The node with nothing on it, if it names its instance type.
pub(crate) fn bare_host(node: Node) -> Option<Host> {
    let label = |key: &str| node.metadata.labels.get(key).map(String::as_str);
    let address = |kind| node.status.addresses.iter().find(|one| one.kind == kind).map(|one| one.address.clone());
    let instance_type = label("node.kubernetes.io/instance-type").or(label("beta.kubernetes.io/instance-type"))?;
    let zone = label("topology.kubernetes.io/zone").or(label("failure-domain.beta.kubernetes.io/zone"));
    let product = label("nvidia.com/gpu.product").unwrap_or_default();
    let device = |resource: &String| {
        // With MIG's `single` strategy, slices go by the name of whole GPUs.
        let whole = product.split_once("-MIG-").map_or(WHOLE_GPUS, |(_, profile)| profile);
        let key = if resource == GPU { whole } else { resource.strip_prefix("nvidia.com/mig-")? };
        Some((key.to_owned(), Devices { resource: resource.clone(), stock: Stock::default() }))
    };
    let mut host = Host {
        name: node.metadata.name.clone(),
        instance_type: ec2_name(instance_type).to_owned(),
        zone: zone.unwrap_or_default().to_owned(),
        private_address: address("InternalIP"),
        public_address: address("ExternalIP"),
        condition: condition(&node),
        joined_at: node.metadata.creation_timestamp,
        devices: node.status.allocatable.keys().filter_map(device).collect(),
        shares_gpus: product.ends_with("-SHARED")
            || label("nvidia.com/gpu.sharing-strategy").is_some_and(|strategy| strategy != "none")
            || node.status.allocatable.get("nvidia.com/gpu.shared").is_some_and(|shared| shared.0 > 0.0),
        labels: node.metadata.labels.into_iter().filter(|(key, _)| host::keeps_label(key)).collect(),
        ..Host::default()
    };
    for (resource, unit, stock) in stocks(&mut host) {
        stock.total = node.status.allocatable.get(resource).map_or(0, |amount| (amount.0 / unit + 1e-6) as u32);
    }
    Some(host)
}

fn condition(Node { metadata, spec, status }: &Node) -> Condition {
    const HYPERPOD_HEALTH: &str = "sagemaker.amazonaws.com/node-health-status";
    const GPU_HEALTH: &str = "AcceleratedHardwareReady";
    let ready = wire::condition(&status.conditions, "Ready");
    let repels = |taint: &&wire::Taint| taint.effect != "PreferNoSchedule" && !TOLERATED_TAINTS.contains(&&*taint.key);
    if spec.unschedulable || metadata.deletion_timestamp.is_some() {
        Condition::Cordoned
    } else if ready.is_none_or(|ready| ready.status != "True") {
        Condition::NotReady { since: ready.and_then(|ready| ready.last_transition_time) }
    } else if let Some(taint) = spec.taints.iter().find(repels) {
        Condition::Tainted(taint.key.clone())
    } else if metadata.labels.get(HYPERPOD_HEALTH).is_some_and(|health| health.starts_with("Unschedulable")) {
        Condition::Unhealthy(HYPERPOD_HEALTH.to_owned())
    } else if wire::condition(&status.conditions, GPU_HEALTH).is_some_and(|health| health.status == "False") {
        Condition::Unhealthy(GPU_HEALTH.to_owned())
    } else {
        Condition::Ready
    }
}

/// Why a dump of a cluster could not be read.
#[derive(Debug, thiserror::Error)]
pub enum DumpError {
    #[error(transparent)]
    Input(#[from] InputError),
    #[error("{place} is not what Kubernetes prints: {cause}. Make the file with `{DUMP_COMMAND}`.")]
    Shape { place: String, cause: String },
}

const DUMP_COMMAND: &str = "kubectl get nodes,pods -A -o json";

#[derive(Deserialize)]
struct Item<'a> {
    kind: Option<String>,
    #[serde(borrow)]
    items: Option<Vec<&'a RawValue>>,
}

/// The hosts in what `kubectl get nodes,pods -A` prints as JSON or YAML. Every pod in it counts as foreign.
pub fn from_dump(bytes: &[u8]) -> Result<Vec<Host>, DumpError> {
    let (mut hosts, mut usage) = (Vec::new(), Usage::default());
    for document in input::documents(bytes)? {
        read_item(&document.json, None, &document.place, &mut hosts, &mut usage)?;
    }
    hosts.iter_mut().for_each(|host| usage.charge(host));
    Ok(hosts)
}

fn read_item(
    json: &str,
    list_kind: Option<&str>,
    place: &str,
    hosts: &mut Vec<Host>,
    usage: &mut Usage,
) -> Result<(), DumpError> {
    fn parse<'a, T: Deserialize<'a>>(json: &'a str, place: &str) -> Result<T, DumpError> {
        serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(json))
            .map_err(|error| DumpError::Shape { place: place.to_owned(), cause: error.to_string() })
    }
    let Item { kind, items } = parse(json, place)?;
    // The API server's own lists, such as NodeList, do not repeat the kind on each item.
    match (kind.as_deref().or(list_kind.and_then(|kind| kind.strip_suffix("List"))), items) {
        (kind, Some(items)) if list_kind.is_none() => {
            for (item, n) in items.iter().zip(0..) {
                read_item(item.get(), kind.or(Some("List")), &format!("{place}, items[{n}]"), hosts, usage)?;
            }
        }
        (Some("Node"), _) => hosts.extend(bare_host(parse(json, place)?)),
        (Some("Pod"), _) => usage.add(&parse(json, place)?),
        (None | Some(""), _) => return Err(DumpError::Shape { place: place.into(), cause: "it has no kind".into() }),
        _ => {}
    }
    Ok(())
}

#[cfg(test)]
mod tests;
