//! The Services: a headless one for a group's DNS names, and a NodePort for ssh to each pod on the
//! pod network.

use k8s_openapi::api::core::v1::{Service, ServicePort, ServiceSpec};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;

use super::{Attempt, Body, Manifest, StringMap, ranks_on_pod_network};

pub(super) fn build_all(attempt: &Attempt) -> Vec<Manifest> {
    let mut services = Vec::new();
    if attempt.is_group() {
        services.push(peer_service(attempt));
    }
    for rank in ranks_on_pod_network(&attempt.record.summary) {
        services.push(ssh_service(attempt, rank));
    }
    services
}

/// Members' names must resolve before the members are ready, because a member is ready only when it
/// reaches the others.
fn peer_service(attempt: &Attempt) -> Manifest {
    let spec = ServiceSpec {
        cluster_ip: Some("None".into()),
        publish_not_ready_addresses: Some(true),
        selector: Some(attempt.labels(None)),
        ..Default::default()
    };
    manifest(attempt, None, spec)
}

/// The Service routes to the pod before the pod is ready, so that ssh works the moment the pod
/// becomes ready.
fn ssh_service(attempt: &Attempt, rank: usize) -> Manifest {
    let endpoint = attempt
        .record
        .connection
        .as_ref()
        .and_then(|connection| connection.endpoints.get(rank));
    let port = ServicePort {
        name: Some("ssh".into()),
        port: 22,
        target_port: Some(IntOrString::Int(22)),
        node_port: endpoint.map(|endpoint| endpoint.port.into()),
        ..Default::default()
    };
    let spec = ServiceSpec {
        type_: Some("NodePort".into()),
        external_traffic_policy: Some("Local".into()),
        publish_not_ready_addresses: Some(true),
        selector: Some(attempt.labels(Some(rank))),
        ports: Some(vec![port]),
        ..Default::default()
    };
    manifest(attempt, Some(rank), spec)
}

fn manifest(attempt: &Attempt, rank: Option<usize>, spec: ServiceSpec) -> Manifest {
    let service = Service {
        metadata: attempt.metadata(rank, StringMap::new()),
        spec: Some(spec),
        status: None,
    };
    Manifest::new(Body::Service(Box::new(service)))
}
