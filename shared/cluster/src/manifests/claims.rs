//! The DRA objects: a ResourceClaim for each member's devices, and a ComputeDomain for a group's NVLink.
//!
//! The scheduler allocates a claim only for a pod that it places, so the pod's gate fences the claim too.

use berth_core::fleet::host::WHOLE_GPUS;
use berth_core::reservation::Seat;
use k8s_openapi::api::core::v1::{PodResourceClaim, ResourceClaim};
use serde_json::{Value, json};

use super::{Attempt, Body, Manifest, StringMap, member_name};
use crate::inventory::GPU_DRIVER;

const GPU_CLASS: &str = "gpu.nvidia.com";
const MIG_CLASS: &str = "mig.nvidia.com";
const EFA_CLASS: &str = "efa.networking.k8s.aws";

/// The claims' names within a pod.
const DEVICES: &str = "devices";
const NVLINK: &str = "nvlink";

fn has_claim(seat: &Seat) -> bool {
    seat.claims.gpus || seat.claims.efa
}

/// A replacement has a claim of its own, since the old one may still be allocated on the old host.
fn claim_name(attempt: &Attempt, rank: usize, seat: &Seat) -> String {
    format!("{}-{}", member_name(&attempt.name, rank), seat.generation)
}

pub(super) fn resource_claim(attempt: &Attempt, rank: usize, seat: &Seat) -> Option<Manifest> {
    if !has_claim(seat) {
        return None;
    }
    let gpus = seat.device.as_deref().filter(|_| seat.claims.gpus);
    let gpus = gpus.map(|key| json!({"name": "gpus", "exactly": gpu_request(key, attempt.record.summary.resources.gpu_count)}));
    let efa = seat.efa.filter(|_| seat.claims.efa);
    let efa = efa.map(|grant| json!({"name": "efa", "exactly": {"deviceClassName": EFA_CLASS, "count": grant.devices}}));
    let mut metadata = attempt.member_metadata(rank, seat, StringMap::new());
    metadata.name = Some(claim_name(attempt, rank, seat));
    let spec = json!({"devices": {"requests": Vec::from_iter(gpus.into_iter().chain(efa))}});
    Some(Manifest::new(Body::ResourceClaim(Box::new(metadata), spec)))
}

fn gpu_request(key: &str, count: u32) -> Value {
    if key == WHOLE_GPUS {
        return json!({"deviceClassName": GPU_CLASS, "count": count});
    }
    // A JSON string is also a CEL string.
    let expression = format!(
        "device.attributes['{GPU_DRIVER}'].profile == {}",
        json!(key)
    );
    json!({"deviceClassName": MIG_CLASS, "count": count, "selectors": [{"cel": {"expression": expression}}]})
}

/// NVIDIA's controller answers it with a ResourceClaimTemplate of the same name.
pub(super) fn compute_domain(attempt: &Attempt) -> Option<Manifest> {
    let seats = &attempt.allocation.seats;
    seats.iter().any(|seat| seat.claims.nvlink_channel).then(|| {
        let spec = json!({"numNodes": seats.len(), "channel": {"resourceClaimTemplate": {"name": attempt.name}}});
        Manifest::new(Body::ComputeDomain(Box::new(attempt.metadata(None, StringMap::new())), spec))
    })
}

pub(super) fn of_pod(attempt: &Attempt, rank: usize, seat: &Seat) -> Option<Vec<PodResourceClaim>> {
    let devices = has_claim(seat).then(|| PodResourceClaim {
        name: DEVICES.into(),
        resource_claim_name: Some(claim_name(attempt, rank, seat)),
        resource_claim_template_name: None,
    });
    let nvlink = seat.claims.nvlink_channel.then(|| PodResourceClaim {
        name: NVLINK.into(),
        resource_claim_name: None,
        resource_claim_template_name: Some(attempt.name.clone()),
    });
    seat.claims
        .is_used()
        .then(|| devices.into_iter().chain(nvlink).collect())
}

pub(super) fn of_container(seat: &Seat) -> Option<Vec<ResourceClaim>> {
    let names = [
        has_claim(seat).then_some(DEVICES),
        seat.claims.nvlink_channel.then_some(NVLINK),
    ];
    let claims = names.into_iter().flatten().map(|name| ResourceClaim {
        name: name.into(),
        request: None,
    });
    seat.claims.is_used().then(|| claims.collect())
}
