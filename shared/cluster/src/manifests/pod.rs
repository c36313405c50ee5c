//! The pod. All of its EFA settings follow from the seat's EFA grant.

use berth_core::efa::check::Check;
use berth_core::reservation::Seat;
use berth_core::settings::{Depth, Pods, PullPolicy};
use k8s_openapi::api::core::v1::{
    Affinity, Capabilities, Container, ContainerPort, ExecAction, NodeAffinity, NodeSelector,
    NodeSelectorRequirement, NodeSelectorTerm, PodDNSConfig, PodSchedulingGate, PodSpec, Probe,
    ResourceRequirements, SecurityContext, Toleration, VolumeMount,
};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;

use super::volumes::{self, PodVolumes};
use super::{
    Attempt, DISK, EFA, HUGEPAGES, Manifest, Quantities, SAFE_TO_EVICT, StringMap, claims, count,
    environment, job, live_annotations, mebibytes, peer_name, priority_class, pull_secrets,
    string_map, strings, toleration,
};
use crate::labels;

/// A pod's deadline is only a backstop, so it leaves room for the slowest start and a late
/// reconciler.
const DEADLINE_MARGIN_SECONDS: i64 = 24 * 3600;

pub(super) fn build(attempt: &Attempt, rank: usize, seat: &Seat) -> Manifest {
    let allocation = attempt.allocation;
    let PodVolumes { volumes, mounts } = volumes::build(attempt, rank, seat);
    let mut spec = PodSpec {
        scheduling_gates: Some(vec![PodSchedulingGate {
            name: labels::FENCE.into(),
        }]),
        affinity: Some(pin_to_host(&seat.host)),
        tolerations: Some(tolerations(attempt, seat)),
        priority_class_name: Some(priority_class(attempt.installation)),
        restart_policy: Some("Always".into()),
        active_deadline_seconds: Some(allocation.lifetime.as_secs() + DEADLINE_MARGIN_SECONDS),
        termination_grace_period_seconds: allocation.grace_period.map(|period| period.as_secs()),
        service_account_name: allocation.pods.service_account.clone(),
        automount_service_account_token: Some(false),
        enable_service_links: Some(false),
        containers: vec![shell_container(attempt, rank, seat, mounts)],
        volumes: Some(volumes),
        resource_claims: claims::of_pod(attempt, rank, seat),
        ..Default::default()
    };
    if attempt.job().is_some() {
        job::add_helpers(&mut spec, attempt, seat);
    }
    if seat.efa.is_some() {
        spec.init_containers = Some(check_containers(attempt, rank, seat));
    }
    if seat.on_host_network() {
        spec.host_network = Some(true);
        spec.dns_policy = Some("ClusterFirstWithHostNet".into());
    }
    if !allocation.pods.image_pull_secrets.is_empty() {
        spec.image_pull_secrets = Some(pull_secrets(&allocation.pods.image_pull_secrets));
    }
    if attempt.is_group() {
        spec.hostname = Some(peer_name(rank));
        spec.subdomain = Some(attempt.name.clone());
        spec.dns_config = Some(PodDNSConfig {
            searches: Some(vec![attempt.peer_domain()]),
            ..Default::default()
        });
    }
    Manifest::pod(
        attempt.member_metadata(rank, seat, annotations(attempt)),
        spec,
    )
}

fn annotations(attempt: &Attempt) -> StringMap {
    let mut annotations = string_map(&[
        ("karpenter.sh/do-not-disrupt", "true"),
        (SAFE_TO_EVICT, "false"),
    ]);
    for (name, value) in live_annotations(attempt.record) {
        annotations.insert(name.into(), value);
    }
    annotations
}

/// Uses affinity, because `nodeName` would skip all of the scheduler's checks.
fn pin_to_host(host: &str) -> Affinity {
    let has_name = NodeSelectorRequirement {
        key: "metadata.name".into(),
        operator: "In".into(),
        values: Some(strings(&[host])),
    };
    let term = NodeSelectorTerm {
        match_fields: Some(vec![has_name]),
        ..Default::default()
    };
    let node_affinity = NodeAffinity {
        required_during_scheduling_ignored_during_execution: Some(NodeSelector {
            node_selector_terms: vec![term],
        }),
        ..Default::default()
    };
    Affinity {
        node_affinity: Some(node_affinity),
        ..Default::default()
    }
}

/// By default Kubernetes evicts a pod five minutes after its kubelet stops reporting, which deletes
/// the pod's home directory. A node that comes back still has both, so only the lease's end or the
/// node's removal ends the pod.
fn tolerations(attempt: &Attempt, seat: &Seat) -> Vec<Toleration> {
    let mut tolerations = super::tolerations(
        &attempt.allocation.tolerated_taints,
        &devices(attempt, seat),
    );
    for key in [
        "node.kubernetes.io/not-ready",
        "node.kubernetes.io/unreachable",
    ] {
        tolerations.push(Toleration {
            effect: Some("NoExecute".into()),
            ..toleration(key)
        });
    }
    tolerations
}

fn shell_container(
    attempt: &Attempt,
    rank: usize,
    seat: &Seat,
    mounts: Vec<VolumeMount>,
) -> Container {
    // The scheduler keeps two pods off the same host port only if they declare the port.
    let ssh_port = ContainerPort {
        name: Some("ssh".into()),
        container_port: seat.ssh_port().into(),
        ..Default::default()
    };
    Container {
        command: Some(strings(&["/bin/sh", "/opt/berth/setup/start.sh"])),
        env: Some(environment::build(attempt, rank, seat)),
        ports: Some(vec![ssh_port]),
        startup_probe: Some(startup_probe(attempt)),
        termination_message_policy: Some("FallbackToLogsOnError".into()),
        volume_mounts: Some(mounts),
        ..base_container(attempt, seat, labels::SHELL, attempt.image())
    }
}

/// A startup probe stops once it has passed, so a pod on a busy host is never marked unready.
fn startup_probe(attempt: &Attempt) -> Probe {
    let mut command = strings(&["/bin/sh", "/opt/berth/setup/ready.sh"]);
    command.extend(
        attempt
            .allocation
            .lost
            .iter()
            .map(|&rank| peer_name(rank as usize)),
    );
    Probe {
        exec: Some(ExecAction {
            command: Some(command),
        }),
        period_seconds: Some(1),
        timeout_seconds: Some(60),
        // Out of reach, because berth enforces the start limit itself.
        failure_threshold: Some(1_000_000),
        ..Default::default()
    }
}

/// The checks test the shell's own devices, because the kubelet reuses an init container's devices
/// for the next container.
fn check_containers(attempt: &Attempt, rank: usize, seat: &Seat) -> Vec<Container> {
    let Check {
        depth,
        image,
        links,
    } = &attempt.allocation.efa_check;
    let mode = match depth {
        Depth::Count => "count",
        Depth::Loopback => "loopback",
    };
    let mut containers = vec![check_container(
        attempt,
        seat,
        labels::EFA_CHECK,
        image,
        mode,
    )];
    // A replacement's neighbours are past their own checks, and would not answer.
    if let Some(check) = links.filter(|_| seat.generation == 0) {
        let mut container = check_container(attempt, seat, labels::LINK_CHECK, image, "link");
        let next = peer_name((rank + 1) % attempt.allocation.seats.len());
        let seconds = [check.timeout, check.patience].map(|time| time.as_secs().to_string());
        container
            .command
            .get_or_insert_default()
            .extend(seconds.into_iter().chain([next]));
        container
            .volume_mounts
            .get_or_insert_default()
            .push(volumes::state_mount());
        containers.push(container);
    }
    if image != attempt.image() {
        containers.push(check_container(
            attempt,
            seat,
            labels::IMAGE_CHECK,
            attempt.image(),
            "image",
        ));
    }
    let mut env = environment::build(attempt, rank, seat);
    env.retain(|variable| variable.name == "NCCL_NET_PLUGIN");
    for container in &mut containers {
        container.env = (!env.is_empty()).then(|| env.clone());
    }
    containers
}

fn check_container(
    attempt: &Attempt,
    seat: &Seat,
    name: &str,
    image: &str,
    mode: &str,
) -> Container {
    Container {
        command: Some(strings(&[
            "/bin/sh",
            "/opt/berth/setup/efa-check.sh",
            mode,
            "/dev/termination-log",
        ])),
        volume_mounts: Some(vec![volumes::setup_mount()]),
        ..base_container(attempt, seat, name, image)
    }
}

fn base_container(attempt: &Attempt, seat: &Seat, name: &str, image: &str) -> Container {
    let is_users_image = attempt.record.workload.image.as_deref() == Some(image);
    Container {
        name: name.into(),
        image: Some(image.into()),
        image_pull_policy: pull_policy(image, is_users_image, &attempt.allocation.pods),
        resources: Some(resources(attempt, seat)),
        security_context: Some(security_context(seat)),
        ..Default::default()
    }
}

/// Users push new images under the same tag, and a node would run its cached copy. The operator's
/// images and digests keep the Kubernetes default, so that they start even while the registry is
/// down.
pub(super) fn pull_policy(image: &str, is_users_image: bool, pods: &Pods) -> Option<String> {
    let has_digest = image.contains('@');
    if !is_users_image || has_digest {
        return None;
    }
    let policy = match pods.image_pull_policy {
        PullPolicy::Always => "Always",
        PullPolicy::IfNotPresent => "IfNotPresent",
    };
    Some(policy.into())
}

pub(super) fn security_context(seat: &Seat) -> SecurityContext {
    // Raw sockets on the host network would let a user read the node's traffic.
    let dropped = if seat.on_host_network() {
        strings(&["NET_RAW"])
    } else {
        Vec::new()
    };
    SecurityContext {
        run_as_user: Some(0),
        run_as_group: Some(0),
        capabilities: Some(Capabilities {
            add: None,
            drop: Some(dropped),
        }),
        ..Default::default()
    }
}

/// CPU has no limit, so that a pod can use cores that other pods leave idle. Ephemeral storage has
/// no limit by default, because exceeding the limit ends the reservation. When the node's disk
/// fills, pods within their request are evicted last.
fn resources(attempt: &Attempt, seat: &Seat) -> ResourceRequirements {
    let mut limits = hard_limits(attempt, seat);
    let mut requests = limits.clone();
    requests.insert("cpu".into(), Quantity(format!("{}m", seat.cpu_millis)));
    if seat.disk_mib > 0 {
        requests.insert(DISK.into(), mebibytes(seat.disk_mib));
        if attempt.allocation.pods.enforce_disk_share {
            limits.insert(DISK.into(), mebibytes(seat.disk_mib));
        }
    }
    ResourceRequirements {
        requests: Some(requests),
        limits: Some(limits),
        claims: claims::of_container(seat),
    }
}

/// The pod's devices by their device plugins' names, however it gets them.
fn devices(attempt: &Attempt, seat: &Seat) -> Quantities {
    let gpus = seat
        .resource
        .clone()
        .map(|resource| (resource, count(attempt.record.summary.resources.gpu_count)));
    let efa = seat.efa.map(|grant| (EFA.to_owned(), count(grant.devices)));
    gpus.into_iter().chain(efa).collect()
}

/// Memory and the devices of plugins, whose limit always equals their request.
fn hard_limits(attempt: &Attempt, seat: &Seat) -> Quantities {
    let mut limits = devices(attempt, seat);
    limits.retain(|resource, _| {
        if resource == EFA {
            !seat.claims.efa
        } else {
            !seat.claims.gpus
        }
    });
    limits.insert("memory".into(), mebibytes(seat.memory_mib));
    if let Some(grant) = seat.efa.filter(|grant| grant.hugepages_mib > 0) {
        limits.insert(HUGEPAGES.into(), mebibytes(grant.hugepages_mib));
    }
    limits
}
