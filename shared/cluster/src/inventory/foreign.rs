//! The resources that foreign pods (those not created by berth) use on each node, counted as
//! kube-scheduler does.

use std::collections::{BTreeMap, HashMap};

use berth_core::efa::HOST_SSH_PORT;
use berth_core::fleet::host::{Host, OtherHolder};
use berth_core::fleet::taints::MIG_RESOURCE_PREFIX;

use super::{GPU, stocks};
use crate::wire::{self, Amounts, Container, Pod, Resources};

type Requests<'a> = BTreeMap<&'a str, f64>;

/// What foreign pods request, by node.
#[derive(Default)]
pub(crate) struct ForeignRequests(HashMap<String, NodeUsage>);

#[derive(Default)]
struct NodeUsage {
    requests: BTreeMap<String, f64>,
    ssh_port_taken: bool,
    has_filler_pod: bool,
    other_holder: Option<OtherHolder>,
}

impl ForeignRequests {
    /// A terminating pod still holds its resources. A finished pod does not.
    pub fn add(&mut self, pod: &Pod) {
        let Pod { spec, status, .. } = pod;
        if spec.node_name.is_empty() || status.has_finished() {
            return;
        }
        let node = self.0.entry(spec.node_name.clone()).or_default();
        let mut requests = effective_requests(pod);
        requests.retain(|_, amount| *amount > 0.0);
        node.has_filler_pod |=
            spec.priority < 0 && requests.keys().any(|resource| is_nvidia_resource(resource));
        // The largest, so that the order of the list does not change what is stored.
        node.other_holder = node.other_holder.take().max(other_holder(pod, &requests));
        for (resource, amount) in requests.into_iter().chain([("pods", 1.0)]) {
            *node.requests.entry(resource.to_owned()).or_default() += amount;
        }
        let mut ports = spec
            .containers
            .iter()
            .chain(&spec.init_containers)
            .flat_map(|container| &container.ports);
        node.ssh_port_taken |= ports.any(|port| {
            let on_host = if spec.host_network {
                port.container_port
            } else {
                port.host_port
            };
            on_host == HOST_SSH_PORT && ["", "TCP"].contains(&port.protocol.as_str())
        });
    }

    /// Writes the foreign use into a host that [`super::bare_host`] made.
    pub fn charge(&self, host: &mut Host) {
        let Some(usage) = self.0.get(host.name.as_str()) else {
            return;
        };
        host.ssh_port_taken = usage.ssh_port_taken;
        host.has_filler_pod = usage.has_filler_pod;
        host.other_holder = usage.other_holder.clone();
        for (resource, unit, stock) in stocks(host) {
            stock.foreign = usage
                .requests
                .get(resource)
                .map_or(0, |amount| (amount / unit - 1e-6).ceil() as u32);
        }
    }
}

/// Whether NVIDIA's device plugin allocates the resource. The plugin never gives the same device to
/// two pods.
fn is_nvidia_resource(resource: &str) -> bool {
    resource == GPU || resource.starts_with(MIG_RESOURCE_PREFIX)
}

/// GPU sharing systems have resources such as `volcano.sh/vgpu-number`, or only annotations.
/// NVIDIA's runtime also gives GPUs to a container that names them in a variable, but its
/// monitoring agents do that on every node.
fn other_holder(Pod { metadata, spec, .. }: &Pod, requests: &Requests) -> Option<OtherHolder> {
    const SHARING_ANNOTATIONS: [&str; 2] = ["gpu-fraction", "gpu-memory"];
    let is_gpu_of_another =
        |resource: &&str| resource.to_lowercase().contains("gpu") && !is_nvidia_resource(resource);
    let annotations = SHARING_ANNOTATIONS
        .into_iter()
        .filter(|name| metadata.annotations.contains_key(*name));
    let named = requests
        .keys()
        .copied()
        .filter(is_gpu_of_another)
        .chain(annotations)
        .next();
    let claim = || (!spec.resource_claims.is_empty()).then_some(OtherHolder::DraClaim);
    named
        .map(|name| OtherHolder::Resource(name.to_owned()))
        .or_else(claim)
}

/// The most that the pod needs at any point of its start.
fn effective_requests(pod: &Pod) -> Requests<'_> {
    let mut lasting = Requests::new();
    let mut peak = Requests::new();
    let init = pod
        .spec
        .init_containers
        .iter()
        .map(|container| (container, container.restart_policy == "Always"));
    for (container, lasts) in init.chain(
        pod.spec
            .containers
            .iter()
            .map(|container| (container, true)),
    ) {
        for (resource, amount) in container_requests(container, pod) {
            let now = lasting.get(resource).unwrap_or(&0.0) + amount;
            raise(&mut peak, resource, now);
            if lasts {
                lasting.insert(resource, now);
            }
        }
    }
    if !pod.spec.resources.requests.is_empty() {
        let granted = [
            &pod.status.resources.requests,
            &pod.status.allocated_resources,
        ];
        let mut of_pod = while_resizing(
            amounts(&pod.spec.resources.requests).collect(),
            granted,
            pod,
        );
        of_pod.retain(|resource, _| pod.spec.resources.requests.contains_key(*resource));
        peak.extend(of_pod);
    }
    amounts(&pod.spec.overhead)
        .for_each(|(resource, amount)| *peak.entry(resource).or_default() += amount);
    peak
}

fn container_requests<'a>(
    Container {
        name, resources, ..
    }: &'a Container,
    pod: &'a Pod,
) -> Requests<'a> {
    let Resources { requests, limits } = resources;
    let wanted = amounts(limits).chain(amounts(requests)).collect();
    let mut statuses = pod
        .status
        .container_statuses
        .iter()
        .chain(&pod.status.init_container_statuses);
    match statuses.find(|status| status.name == *name) {
        Some(status) => while_resizing(
            wanted,
            [&status.resources.requests, &status.allocated_resources],
            pod,
        ),
        None => wanted,
    }
}

/// During an in-place resize a pod is charged the larger of its desired and its actual requests. If
/// the kubelet has found the resize infeasible, only the actual requests count.
fn while_resizing<'a>(
    mut wanted: Requests<'a>,
    granted: [&'a Amounts; 2],
    pod: &Pod,
) -> Requests<'a> {
    let pending = wire::condition(&pod.status.conditions, "PodResizePending");
    // Before Kubernetes 1.33, this was in `status.resize`.
    if pending.is_some_and(|pending| pending.reason == "Infeasible")
        || pod.status.resize == "Infeasible"
    {
        wanted.retain(|resource, _| {
            granted
                .iter()
                .all(|granted| !granted.contains_key(*resource))
        });
    }
    granted
        .into_iter()
        .flat_map(amounts)
        .for_each(|(resource, amount)| raise(&mut wanted, resource, amount));
    wanted
}

fn raise<'a>(requests: &mut Requests<'a>, resource: &'a str, amount: f64) {
    requests
        .entry(resource)
        .and_modify(|most| *most = most.max(amount))
        .or_insert(amount);
}

fn amounts(amounts: &Amounts) -> impl Iterator<Item = (&str, f64)> {
    amounts
        .iter()
        .map(|(resource, quantity)| (resource.as_str(), quantity.0))
}
