//! The instance types that a pod can be scheduled on.

use std::collections::BTreeMap;

use berth_core::fleet::catalogue::ec2_name;
use berth_core::fleet::host::Host;
use berth_core::text::quoted;
use serde_json::Value;

use crate::container::{CONTAINER_LISTS, EFA, is_long_running};
use crate::nodes::{Node, Taint, label_text, quantity};
use crate::report::{Code, Reason};
use crate::selectors;
use crate::template::Pod;
use crate::value::{fields, items};

pub const NAME_A_TYPE: &str =
    "Name one in its nodeSelector, under node.kubernetes.io/instance-type.";

/// Key prefixes of temporary taints, which are set while a node starts, fails or is drained.
const TEMPORARY_TAINTS: [&str; 7] = [
    "node.kubernetes.io/",
    "node.cloudprovider.kubernetes.io/",
    "karpenter.sh/disrupt",
    "karpenter.sh/unregistered",
    "ToBeDeletedByClusterAutoscaler",
    "startup-taint.cluster-autoscaler.kubernetes.io/",
    "sagemaker.amazonaws.com/node-health-status",
];

/// Each instance type, with the hosts that give its EFA count. If there are no hosts, the catalogue
/// gives the count.
pub type HostsByType<'a> = BTreeMap<&'a str, Vec<&'a Host>>;

type Requests<'a> = BTreeMap<&'a str, f64>;

/// The types of the nodes that would take the pod, or else the types that it names.
///
/// `nodes` is `None` without a cluster.
pub fn find<'a>(
    pod: &'a Pod,
    asked_efa: u32,
    nodes: Option<&'a [Node]>,
) -> Result<HostsByType<'a>, Reason> {
    let requests = requests(&pod.spec);
    let selected = selectors::selected(&pod.spec, nodes.unwrap_or_default());
    let takes_pod = |node: &&Node| {
        shortage(node, &requests).is_none() && blocking_taint(node, pod, &requests).is_none()
    };
    let open: Vec<_> = selected.iter().copied().filter(takes_pod).collect();

    if let Some(names) = selectors::instance_types(&pod.spec) {
        // If some node would take the pod, only the named types of such nodes count. If none would,
        // every named type counts: its group may have scaled to zero, or a queue may add
        // tolerations.
        let evidence = if open.is_empty() { &selected } else { &open };
        let hosts_of = |name| {
            let hosts = evidence.iter().filter_map(|node| node.host.as_ref());
            (
                name,
                hosts
                    .filter(|host| host.instance_type == ec2_name(name))
                    .collect::<Vec<_>>(),
            )
        };
        let types = names
            .into_iter()
            .map(hosts_of)
            .filter(|(_, hosts)| open.is_empty() || !hosts.is_empty());
        return Ok(types.collect());
    }
    let untied = |cause: String| {
        Code::NoInstanceType.with_message(format!("It is not tied to an instance type{cause}"))
    };
    if nodes.is_none() {
        return Err(untied(format!(
            ". {NAME_A_TYPE} Or give --cluster, to take the type from the nodes."
        )));
    }
    if open.is_empty() {
        return Err(untied(format!(
            ", and {}. {NAME_A_TYPE}",
            why_no_node(&selected, pod, &requests)
        )));
    }

    // The request for EFA keeps a pod off types with fewer devices. If no type has enough, that is
    // the finding.
    let has_enough_efa =
        |node: &Node| node.allocatable.get(EFA).copied().unwrap_or(0.0) >= f64::from(asked_efa);
    let mut by_type = BTreeMap::<_, Vec<_>>::new();
    open.iter()
        .for_each(|node| by_type.entry(node.instance_type()).or_default().push(*node));
    if open.iter().copied().any(has_enough_efa) {
        by_type.retain(|_, nodes| nodes.iter().copied().any(has_enough_efa));
    }
    if let Some(node) = by_type.get(&None).and_then(|nodes| nodes.first()) {
        return Err(untied(format!(
            ", and can land on {}, which has no type. {NAME_A_TYPE}",
            quoted(&node.name)
        )));
    }
    let hosts = |nodes: Vec<&'a Node>| {
        nodes
            .into_iter()
            .filter_map(|node| node.host.as_ref())
            .collect()
    };
    Ok(by_type
        .into_iter()
        .filter_map(|(name, nodes)| Some((name?, hosts(nodes))))
        .collect())
}

fn why_no_node(selected: &[&Node], pod: &Pod, requests: &Requests) -> String {
    let mut large_enough = selected
        .iter()
        .filter(|node| shortage(node, requests).is_none());
    if let Some(taint) = large_enough.find_map(|node| blocking_taint(node, pod, requests)) {
        return format!(
            "it does not tolerate the nodes that would fit it, which have taints such as {}",
            quoted(&taint.key)
        );
    }
    match selected
        .iter()
        .find_map(|node| Some((&node.name, shortage(node, requests)?)))
    {
        Some((node, resource)) => {
            format!(
                "no node that it selects is large enough: {} has too little {}",
                quoted(node),
                quoted(resource)
            )
        }
        None => "no node in the cluster matches its selectors".to_owned(),
    }
}

/// Sums the requests of the regular and sidecar containers.
fn requests(spec: &Value) -> Requests<'_> {
    let mut total = Requests::new();
    for list in CONTAINER_LISTS {
        for container in items(&spec[list])
            .iter()
            .filter(|container| is_long_running(list, container))
        {
            let resources = &container["resources"];
            let amounts: BTreeMap<_, _> = fields(&resources["limits"])
                .chain(fields(&resources["requests"]))
                .collect();
            for (resource, amount) in amounts {
                *total.entry(resource).or_default() += quantity(amount).unwrap_or(0.0);
            }
        }
    }
    total
}

/// A resource, other than EFA, of which the node has too little even when it is empty. Devices come
/// first.
fn shortage<'a>(node: &Node, requests: &Requests<'a>) -> Option<&'a str> {
    let is_device = |resource: &str| resource.contains('/');
    let is_short = |(resource, amount): &(&&str, &f64)| match node.allocatable.get(**resource) {
        _ if **resource == EFA => false,
        Some(offered) => offered + 1e-6 < **amount,
        None => is_device(resource) && **amount > 0.0,
    };
    requests
        .iter()
        .filter(is_short)
        .map(|(resource, _)| *resource)
        .min_by_key(|resource| !is_device(resource))
}

/// Returns a permanent taint that keeps the pod off the node.
fn blocking_taint<'a>(node: &'a Node, pod: &Pod, requests: &Requests) -> Option<&'a Taint> {
    let is_blocking = |taint: &&Taint| {
        let is_temporary = TEMPORARY_TAINTS
            .iter()
            .any(|start| taint.key.starts_with(start))
            || taint.key.ends_with("/agent-not-ready");
        // EKS gives a pod a toleration for each kind of device that it asks for.
        let is_for_its_device =
            taint.key.contains('/') && requests.contains_key(taint.key.as_str());
        let skips_scheduler = pod.spec["nodeName"] == node.name;
        let repels = match taint.effect.as_str() {
            "NoSchedule" => !is_for_its_device && !skips_scheduler,
            effect => effect == "NoExecute",
        };
        repels
            && !is_temporary
            && !items(&pod.spec["tolerations"])
                .iter()
                .any(|toleration| tolerates(toleration, taint))
    };
    node.taints
        .iter()
        .filter(|_| !pod.is_partial)
        .find(is_blocking)
}

fn tolerates(toleration: &Value, taint: &Taint) -> bool {
    let [key, value, effect] =
        ["key", "value", "effect"].map(|field| label_text(&toleration[field]));
    let any_value = toleration["operator"] == "Exists";
    (effect.is_empty() || effect == taint.effect)
        && (key == taint.key || (key.is_empty() && any_value))
        && (any_value || value == taint.value)
}
