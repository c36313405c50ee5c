//! kube-scheduler agrees with the planner, for all the hardware in the catalogue.

use anyhow::{Context, Result};
use berth_core::fleet::catalogue::{Catalogue, Device};
use berth_core::fleet::mig::SLICES_PER_GPU;
use berth_core::reservation::Status;
use berth_core::settings::Settings;
use berth_lab::{FakeNode, Lab};
use k8s_openapi::api::core::v1::PodSpec;
use kube::api::ListParams;

use crate::messages::reserve;

const GPU: &str = "nvidia.com/gpu";
const EFA: &str = "vpc.amazonaws.com/efa";

/// A request, and what its pod must hold.
struct Case {
    gpu_type: String,
    count: u32,
    resource: String,
    efa: u32,
}

impl Case {
    fn gpus(gpu_type: &str, count: u32, efa: u32) -> Self {
        Self {
            gpu_type: gpu_type.into(),
            count,
            resource: GPU.into(),
            efa,
        }
    }

    fn slice(model: &str, profile: &str) -> Self {
        let resource = format!("nvidia.com/mig-{profile}");
        Self {
            gpu_type: format!("{model}-mig-{profile}"),
            count: 1,
            resource,
            efa: 0,
        }
    }
}

fn catalogue() -> Result<Catalogue> {
    Ok(Settings::parse("")?.catalogue)
}

fn limit(pod: &PodSpec, resource: &str) -> Result<u32> {
    let limits = pod.containers[0]
        .resources
        .as_ref()
        .and_then(|resources| resources.limits.as_ref());
    Ok(limits
        .and_then(|limits| limits.get(resource))
        .map_or(Ok(0), |quantity| quantity.0.parse())?)
}

/// Checks that all the cases run at the same time, each bound to the host that berth chose at its
/// first attempt.
async fn run_together(nodes: &[FakeNode], cases: &[Case]) -> Result<()> {
    let lab = Lab::start(nodes).await?;
    let ids: Vec<_> = cases
        .iter()
        .enumerate()
        .map(|(n, case)| format!("{}-{n}", case.gpu_type))
        .collect();
    let bodies = ids
        .iter()
        .zip(cases)
        .map(|(id, case)| reserve(id, &case.gpu_type, case.count).to_string());
    for batch in bodies.collect::<Vec<_>>().chunks(10) {
        lab.stack.send_batch(batch).await?;
    }

    for (id, case) in ids.iter().zip(cases) {
        let entry = lab.wait_for(id, Status::Active).await?.summary;
        let pods = lab
            .cluster
            .pods()
            .list(&ListParams::default().labels(&format!("berth.dev/reservation={id}")))
            .await?;
        assert_eq!((entry.attempts, pods.items.len()), (1, 1), "{id}");
        let pod = pods.items[0].spec.as_ref().context("the pod has no spec")?;
        assert_eq!(
            pod.node_name.as_deref(),
            Some(entry.seats()[0].host.as_str()),
            "{id}"
        );
        assert_eq!(
            (limit(pod, &case.resource)?, limit(pod, EFA)?),
            (case.count, case.efa),
            "{id}"
        );
        assert_eq!(pod.host_network.unwrap_or_default(), case.efa > 0, "{id}");
    }
    Ok(())
}

/// This covers the CPU types, and one GPU on the types that have only one.
#[tokio::test]
async fn every_type_binds_as_a_whole_host() -> Result<()> {
    let mut nodes = Vec::new();
    let mut cases = Vec::new();
    for (name, row) in catalogue()?.types() {
        nodes.push(FakeNode::new(name)?);
        cases.push(Case::gpus(name, row.gpus, row.efa));
    }
    run_together(&nodes, &cases).await
}

#[tokio::test]
async fn every_type_fits_a_reservation_on_each_of_its_gpus() -> Result<()> {
    let mut nodes = Vec::new();
    let mut cases = Vec::new();
    for (name, row) in catalogue()?.types().filter(|(_, row)| row.gpus > 1) {
        nodes.push(FakeNode::new(name)?);
        cases.extend((0..row.gpus).map(|_| Case::gpus(name, 1, 0)));
    }
    run_together(&nodes, &cases).await
}

#[tokio::test]
async fn every_mig_profile_binds() -> Result<()> {
    let mut nodes = Vec::new();
    let mut cases = Vec::new();
    let catalogue = catalogue()?;
    for (name, row) in catalogue.types() {
        for profile in catalogue.mig_profiles(row) {
            nodes.push(FakeNode::new(name)?.gpus(row.gpus - 1).mig(profile, 1));
            cases.push(Case::slice(&row.model, profile));
        }
    }
    run_together(&nodes, &cases).await
}

#[tokio::test]
async fn the_slices_and_the_whole_gpus_of_one_host_fit_together() -> Result<()> {
    let mut node = FakeNode::new("p5.48xlarge")?.gpus(6);
    let mut cases = Vec::new();
    for profile in ["1g.10gb", "3g.40gb"] {
        let count = SLICES_PER_GPU / Device::Mig(profile.into()).slices();
        node = node.mig(profile, count);
        cases.extend((0..count).map(|_| Case::slice("h100", profile)));
    }
    cases.extend([1, 2, 3].map(|count| Case::gpus("h100", count, 0)));
    run_together(&[node], &cases).await
}
