//! From a message to a login, on a real node.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use berth_cluster::Cluster;
use berth_cluster::manifests::SshKeys;
use berth_core::lifecycle::PodState;
use berth_core::reservation::Record;
use berth_lab::{FakeNode, RealLab};

use super::rig::{Rig, reserve, same_objects};
use super::{Figures, TRIES, median_millis};

pub async fn measure(packages: &Path, figures: &mut Figures) -> Result<()> {
    let lab = RealLab::start(&[FakeNode::new("p5.48xlarge")?]).await?;
    let rig = Rig::new(&lab, packages).await?;
    let mut ours = Vec::new();
    let mut directly = Vec::new();
    rig.start("reconciler")
        .await?
        .invoke(&serde_json::json!({}))
        .await?;
    for id in (0..TRIES).map(|number| format!("shell-{number}")) {
        let started = Instant::now();
        let mut pair = rig.pair().await?;
        rig.carry(&mut pair, reserve(&id, 8, &lab.key.public))
            .await?;
        let record = rig.active(&id).await?;
        lab.login(&record, 0)?.run("true").await?;
        ours.push(started.elapsed());

        rig.cancel(&mut pair, &id).await?;
        directly.push(without_berth(&lab, &rig, record).await?);
    }
    let (logins, readiness) = directly.into_iter().unzip();
    let unit = format!(
        "ms; Kubernetes calls that pod ready after {:.1}",
        median_millis(readiness)
    );
    figures.ratio(
        "shell_ratio",
        median_millis(ours),
        median_millis(logins),
        &unit,
    );
    Ok(())
}

/// Creates the same objects, and tries ssh until it works. Gives that time, and the time until the
/// pod is ready.
async fn without_berth(
    lab: &RealLab,
    rig: &Rig<'_>,
    mut record: Record,
) -> Result<(Duration, Duration)> {
    let cluster = rig.direct();
    let keys = SshKeys::generate()?;
    let mut created = Vec::new();
    record
        .connection
        .as_mut()
        .context("it has no way in")?
        .host_key
        .clone_from(&keys.host.public);
    let objects = same_objects(&record, &cluster, &keys);
    let login = lab.login(&record, 0)?;

    let started = Instant::now();
    for object in &objects {
        created.push(cluster.create(object).await?);
    }
    login.wait_for("true").await?;
    let to_login = started.elapsed();
    let pools = [record.summary.resources.kind.pool.clone()];
    loop {
        let seen = cluster.pods(&pools).await?;
        if seen
            .pods
            .iter()
            .any(|pod| pod.view.state == PodState::Ready)
        {
            break;
        }
        ensure!(
            started.elapsed() < Duration::from_mins(1),
            "the pod never became ready"
        );
        cluster
            .await_change(&pools, &seen, Duration::from_secs(5))
            .await?;
    }
    let times = (to_login, started.elapsed());

    for object in &created {
        cluster.delete(object).await?;
    }
    let is_gone = async || {
        ensure!(
            lab.cluster.objects().await?.is_empty(),
            "the pod is still there"
        );
        Ok(times)
    };
    lab.sandbox.wait_until("the host is free", is_gone).await
}
