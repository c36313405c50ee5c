//! Placeholder pods for a queued request, which make Karpenter or the cluster autoscaler launch its
//! hosts.

use berth_core::efa::{Sku, pod_uses_efa};
use berth_core::fleet::catalogue::InstanceType;
use berth_core::fleet::host::Host;
use berth_core::planner::NewHosts;
use berth_core::reservation::Summary;
use berth_core::settings::Settings;
use k8s_openapi::api::core::v1::{
    Affinity, Container, NodeAffinity, NodeSelector, NodeSelectorRequirement, NodeSelectorTerm,
    PodAffinity, PodAffinityTerm, PodAntiAffinity, PodSpec, ResourceRequirements,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, ObjectMeta};
use serde_json::json;

use super::{
    EFA, Manifest, Quantities, SAFE_TO_EVICT, StringMap, count, hash, mebibytes, pull_secrets,
    string_map, strings, tolerations,
};
use crate::inventory::GPU;
use crate::{Installation, labels};

const INSTANCE_TYPE: &str = "node.kubernetes.io/instance-type";
const ZONE: &str = "topology.kubernetes.io/zone";
const HOSTNAME: &str = "kubernetes.io/hostname";
const MEMORY_MIB: u32 = 64;

/// Returns one placeholder for each new host.
pub fn placeholders(
    summary: &Summary,
    hosts: &NewHosts,
    settings: &Settings,
    installation: &Installation,
) -> Vec<Manifest> {
    let Some(row) = settings.catalogue.get(&hosts.instance_type) else {
        return Vec::new();
    };
    let Some(mut spec) = idle_spec(row, whole_host_limits(row), settings, installation) else {
        return Vec::new();
    };
    let labels = labels(&summary.resources.kind.pool, &summary.id, installation);
    spec.affinity = Some(Affinity {
        node_affinity: Some(on_instance_type(&hosts.instance_type)),
        pod_affinity: (hosts.count > 1).then(|| in_same_zone(&labels)),
        pod_anti_affinity: Some(anti_affinity(row, installation)),
    });
    spec.node_selector = Some(node_selector(summary, hosts, settings));

    let mut pods = Vec::new();
    for rank in 0..hosts.count {
        let metadata = metadata("waiting", rank, &labels, &spec, installation);
        pods.push(Manifest::pod(metadata, spec.clone()));
    }
    pods
}

/// A pod that keeps placeholders off a host. Placeholders cannot exclude the host by name, because
/// Karpenter ignores pods that name hosts.
pub fn keep_off_marker(
    host: &Host,
    settings: &Settings,
    installation: &Installation,
) -> Option<Manifest> {
    let row = settings.catalogue.get(&host.instance_type)?;
    let mut labels = labels(&row.model, "none", installation);
    labels.insert(labels::KEEP_OFF.into(), installation.name.clone());
    let mut spec = idle_spec(row, memory_limit(), settings, installation)?;
    spec.node_name = Some(host.name.to_string());
    let mut metadata = metadata("keep-off", 0, &labels, &spec, installation);
    // Otherwise the marker would stop the cluster autoscaler from removing a faulty host.
    metadata.annotations = Some(string_map(&[(SAFE_TO_EVICT, "true")]));
    Some(Manifest::pod(metadata, spec))
}

/// The name of the placeholders' PriorityClass in infra/kubernetes.
pub fn placeholder_priority_class(installation: &Installation) -> String {
    format!("berth-placeholder.{}", installation.namespace)
}

fn labels(pool: &str, reservation: &str, installation: &Installation) -> StringMap {
    string_map(&[
        (labels::INSTALLATION, &installation.name),
        (labels::PLACEHOLDER, pool),
        (labels::RESERVATION, reservation),
        (labels::ATTEMPT, "0"),
    ])
}

pub(super) fn memory_limit() -> Quantities {
    Quantities::from([("memory".into(), mebibytes(MEMORY_MIB))])
}

/// Leaves out hugepages, because Karpenter cannot tell which hosts would have them.
fn whole_host_limits(row: &InstanceType) -> Quantities {
    let mut limits = memory_limit();
    if row.gpus > 0 {
        limits.insert(GPU.into(), count(row.gpus));
    }
    // Karpenter attaches EFA only to a host that it launches for a pod that requests EFA.
    if pod_uses_efa(
        &Sku {
            max_gpus: row.gpus,
            efa_count: row.efa,
        },
        row.gpus,
    ) {
        limits.insert(EFA.into(), count(row.enough_efa()));
    }
    limits
}

fn node_selector(summary: &Summary, hosts: &NewHosts, settings: &Settings) -> StringMap {
    let mut selector = settings.hosts.selector.clone();
    selector.extend(summary.resources.node_labels.clone());
    if let Some(zone) = &hosts.zone {
        selector.insert(ZONE.into(), zone.clone());
    }
    selector
}

fn on_instance_type(instance_type: &str) -> NodeAffinity {
    let hyperpod_type = format!("ml.{instance_type}");
    let has_type = NodeSelectorRequirement {
        key: INSTANCE_TYPE.into(),
        operator: "In".into(),
        values: Some(strings(&[instance_type, &hyperpod_type])),
    };
    let term = NodeSelectorTerm {
        match_expressions: Some(vec![has_type]),
        ..Default::default()
    };
    NodeAffinity {
        required_during_scheduling_ignored_during_execution: Some(NodeSelector {
            node_selector_terms: vec![term],
        }),
        ..Default::default()
    }
}

fn in_same_zone(group_labels: &StringMap) -> PodAffinity {
    let term = affinity_term(group_labels.clone(), ZONE);
    PodAffinity {
        required_during_scheduling_ignored_during_execution: Some(vec![term]),
        ..Default::default()
    }
}

/// A GPU placeholder fills its host, so it only has to avoid keep-off markers. A CPU placeholder
/// has to avoid all of the installation's pods.
fn anti_affinity(row: &InstanceType, installation: &Installation) -> PodAntiAffinity {
    let avoided_label = if row.gpus == 0 {
        labels::INSTALLATION
    } else {
        labels::KEEP_OFF
    };
    let term = affinity_term(string_map(&[(avoided_label, &installation.name)]), HOSTNAME);
    PodAntiAffinity {
        required_during_scheduling_ignored_during_execution: Some(vec![term]),
        ..Default::default()
    }
}

fn affinity_term(pod_labels: StringMap, topology_key: &str) -> PodAffinityTerm {
    let selector = LabelSelector {
        match_labels: Some(pod_labels),
        ..Default::default()
    };
    PodAffinityTerm {
        label_selector: Some(selector),
        topology_key: topology_key.into(),
        ..Default::default()
    }
}

/// The spec of a pod that only sleeps.
fn idle_spec(
    row: &InstanceType,
    limits: Quantities,
    settings: &Settings,
    installation: &Installation,
) -> Option<PodSpec> {
    let container = Container {
        name: "placeholder".into(),
        // The default image, so that a new host has begun to pull the image before its first
        // reservation.
        image: Some(settings.catalogue.default_image(row)?.reference.clone()),
        command: Some(strings(&["/bin/sh", "-c", "while sleep 3600; do :; done"])),
        ..Default::default()
    };
    Some(low_priority_spec(container, limits, settings, installation))
}

/// The spec of a pod of berth's own, which has the lowest priority and stops at once.
pub(super) fn low_priority_spec(
    container: Container,
    limits: Quantities,
    settings: &Settings,
    installation: &Installation,
) -> PodSpec {
    let tolerations = tolerations(&settings.hosts.tolerated_taints, &limits);
    let resources = ResourceRequirements {
        requests: Some(limits.clone()),
        limits: Some(limits),
        ..Default::default()
    };
    PodSpec {
        priority_class_name: Some(placeholder_priority_class(installation)),
        tolerations: Some(tolerations),
        termination_grace_period_seconds: Some(0),
        automount_service_account_token: Some(false),
        enable_service_links: Some(false),
        image_pull_secrets: Some(pull_secrets(&settings.pods.image_pull_secrets)),
        containers: vec![Container {
            resources: Some(resources),
            ..container
        }],
        ..Default::default()
    }
}

/// A pod's spec is immutable, so the name includes a hash of the labels and the spec.
pub(super) fn metadata(
    purpose: &str,
    rank: u32,
    labels: &StringMap,
    spec: &PodSpec,
    installation: &Installation,
) -> ObjectMeta {
    // A JSON value sorts its keys, so the hash does not depend on the order of k8s-openapi's
    // fields.
    let hash = hash(&format!("{}{}", json!(labels), json!(spec)));
    ObjectMeta {
        name: Some(format!("berth-{purpose}-{hash}-{rank}")),
        namespace: Some(installation.namespace.clone()),
        labels: Some(labels.clone()),
        ..Default::default()
    }
}
