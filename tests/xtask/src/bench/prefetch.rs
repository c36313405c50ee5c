//! What pulling an image ahead of time saves a request that waits for a host.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use berth_core::reservation::Status;
use berth_lab::{FakeNode, RealLab};
use kube::api::ListParams;
use serde_json::json;

use super::Figures;
use super::rig::{KEY, Rig, cancellation, request};

const TRIES: usize = 3;
const LAYER_MEGABYTES: u32 = 100;
const MEGABYTES_PER_SECOND: u32 = 4;

pub async fn measure(packages: &Path, figures: &mut Figures) -> Result<()> {
    let lab = RealLab::start(&[FakeNode::new("p5.48xlarge")?]).await?;
    let rig = Rig::new(&lab, packages).await?;
    lab.slow_registry(MEGABYTES_PER_SECOND).await?;
    let mut pair = rig.pair().await?;
    pair.1.invoke(&json!({})).await?;
    let mut holder = "first".to_owned();
    rig.carry(&mut pair, request(&holder, KEY, json!({"gpu_count": 8})))
        .await?;

    let mut with_prefetch = Vec::new();
    let mut without = Vec::new();
    for (prefetches, times) in [(true, &mut with_prefetch), (false, &mut without)] {
        lab.stack
            .configure(&format!(
                "hosts = {{ prefetch_images = {prefetches}, prefetch_room_gib = 1 }}"
            ))
            .await?;
        for number in 0..TRIES {
            let id = format!("prefetch-{prefetches}-{number}");
            let image = lab.publish_large_image(&id, LAYER_MEGABYTES).await?;
            rig.carry(
                &mut pair,
                request(&id, KEY, json!({"gpu_count": 8, "image": image})),
            )
            .await?;
            pair.1.invoke(&json!({})).await?;
            lab.sandbox
                .wait_until("no pull is under way", || has_pulled(&lab))
                .await?;
            rig.carry(&mut pair, cancellation(&holder)).await?;
            // A pull can outlast one reconciler's watch.
            pair.1.invoke(&json!({})).await?;
            times.push(time_to_start(&lab, &id).await?);
            holder = id;
        }
    }
    figures.ratio_of_medians("queued_start_ratio", with_prefetch, without);
    Ok(())
}

async fn has_pulled(lab: &RealLab) -> Result<()> {
    let pulling = ListParams::default()
        .labels("berth.dev/prefetch")
        .fields("status.phase=Pending");
    let pods = lab.cluster.pods().list_metadata(&pulling).await?;
    ensure!(pods.items.is_empty(), "a prefetch pod is pending");
    Ok(())
}

/// From the grant, which the same reconciler makes straight after it frees the host.
async fn time_to_start(lab: &RealLab, id: &str) -> Result<Duration> {
    let summary = lab.wait_for(id, Status::Active).await?.summary;
    let granted_at = summary.allocation().context("it has no hosts")?.granted_at;
    let started_at = summary.started_at().context("it has no lease")?;
    Ok(started_at.duration_since(granted_at).try_into()?)
}
