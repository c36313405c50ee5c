//! From one job's exit to the next one's first instruction, on the same GPUs of a real node.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use berth_cluster::Cluster;
use berth_cluster::manifests::SshKeys;
use berth_core::reservation::Record;
use berth_lab::{FakeNode, RealLab, User};
use serde_json::json;

use super::rig::{Rig, reserve, same_objects};
use super::{Figures, TRIES};

/// Short, so that the baseline is not slowed by waiting to ask again.
const POLL_INTERVAL: Duration = Duration::from_millis(25);

pub async fn measure(packages: &Path, figures: &mut Figures) -> Result<()> {
    let lab = RealLab::start(&[FakeNode::new("p5.48xlarge")?]).await?;
    let rig = Rig::new(&lab, packages).await?;
    let mut pair = rig.pair().await?;
    pair.1.invoke(&json!({})).await?;
    rig.carry(&mut pair, reserve("model", 8, &lab.key.public))
        .await?;
    let model = rig.active("model").await?;
    rig.cancel(&mut pair, "model").await?;
    let directly = without_berth(&lab, &rig, model).await?;

    let user = lab.user("bench").await?;
    let ours = tokio::select! {
        times = between_tasks(&lab, &user) => times?,
        failed = rig.run_reconcilers() => return failed,
        failed = rig.run_ticks() => return failed,
    };
    figures.ratio_of_medians("handoff_ratio", ours, directly);
    Ok(())
}

/// Runs an array whose tasks each take the whole host, and print the time as they begin and end.
async fn between_tasks(lab: &RealLab, user: &User) -> Result<Vec<Duration>> {
    // The kubelet looks at its containers once a second, and a task may end at any point of that.
    let task = "date +%s%N; sleep 2.$((RANDOM % 10)); date +%s%N";
    let flags = format!("h100:8 --name tasks --array 0-{TRIES}");
    user.run(&format!(
        "mkdir job; cd job; berth submit {flags} -- '{task}'"
    ))
    .await?;
    // `berth wait` would poll the API, whose lab build takes much of a core.
    let store = lab.stack.store();
    while !store.live_job_ids(None).await?.is_empty() {
        tokio::time::sleep(Duration::from_secs(5)).await;
    }
    let mut times = Vec::new();
    for task in 0..=TRIES {
        for line in user.run(&format!("berth logs tasks.{task}")).await?.lines() {
            times.push(Duration::from_nanos(line.parse()?));
        }
    }
    ensure!(times.len() == 2 * (TRIES + 1), "not every task ran once");
    times.sort_unstable();
    Ok(times[1..]
        .chunks_exact(2)
        .map(|gap| gap[1] - gap[0])
        .collect())
}

/// Deletes a shell's objects, creates the next one's when they are gone, and runs a command by ssh.
async fn without_berth(lab: &RealLab, rig: &Rig<'_>, mut record: Record) -> Result<Vec<Duration>> {
    let cluster = rig.direct();
    let keys = SshKeys::generate()?;
    let connection = record
        .connection
        .as_mut()
        .context("it has no ssh address")?;
    connection.host_key.clone_from(&keys.host.public);
    let login = lab.login(&record, 0)?;
    let mut times = Vec::new();
    for _ in 0..=TRIES {
        let mut created = Vec::new();
        let began = Instant::now();
        for object in same_objects(&record, &cluster, &keys) {
            created.push(cluster.create(&object).await?);
        }
        poll(async || Ok(login.run("true").await.is_ok())).await?;
        let start = began.elapsed();
        tokio::time::sleep(Duration::from_millis(fastrand::u64(2000..3000))).await;

        let began = Instant::now();
        for object in created.iter().rev() {
            cluster.delete(object).await?;
        }
        poll(async || {
            Ok(lab
                .cluster
                .pods()
                .list_metadata(&Default::default())
                .await?
                .items
                .is_empty())
        })
        .await?;
        times.push((began.elapsed(), start));
        record.summary.attempts += 1;
    }
    Ok(times.windows(2).map(|pair| pair[0].0 + pair[1].1).collect())
}

async fn poll(is_done: impl AsyncFn() -> Result<bool>) -> Result<()> {
    let began = Instant::now();
    while !is_done().await? {
        ensure!(
            began.elapsed() < Duration::from_mins(1),
            "the baseline's pod is stuck"
        );
        tokio::time::sleep(POLL_INTERVAL).await;
    }
    Ok(())
}
