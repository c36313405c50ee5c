//! Many requests at once.

use std::cell::RefCell;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use berth_cluster::Cluster;
use berth_cluster::manifests::SshKeys;
use berth_lab::{FakeNode, Lab};
use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt, stream};
use kube::api::ListParams;

use super::Figures;
use super::rig::{KEY, Rig, reserve, same_objects};

const REQUESTS: usize = 500;
const RUNS: usize = 3;

fn fleet() -> Result<Vec<FakeNode>> {
    (0..REQUESTS.div_ceil(8))
        .map(|_| FakeNode::new("p5.48xlarge"))
        .collect()
}

/// It reads one pod at most, since listing them all would slow what is being measured.
async fn are_all_bound(lab: &Lab) -> Result<bool> {
    let pods = lab.cluster.pods();
    let first = pods.list_metadata(&ListParams::default().limit(1)).await?;
    if first.metadata.remaining_item_count != Some(i64::try_from(REQUESTS)? - 1) {
        return Ok(false);
    }
    let unbound = ListParams::default().fields("spec.nodeName=").limit(1);
    Ok(pods.list_metadata(&unbound).await?.items.is_empty())
}

async fn wait_until_bound(lab: &Lab) -> Result<()> {
    let started = Instant::now();
    while !are_all_bound(lab).await? {
        ensure!(
            started.elapsed() < Duration::from_mins(15),
            "not all pods were bound"
        );
        tokio::time::sleep(Duration::from_millis(250)).await;
    }
    Ok(())
}

pub async fn measure(packages: &Path, figures: &mut Figures) -> Result<()> {
    let mut runs = Vec::new();
    for _ in 0..RUNS {
        let (ours, baseline) = one_run(packages).await?;
        eprintln!("The burst took {ours:.1} s, and its baseline {baseline:.1} s");
        runs.push((ours, baseline));
    }
    runs.sort_by(|one, other| (one.0 / one.1).total_cmp(&(other.0 / other.1)));
    let ratios = Vec::from_iter(runs.iter().map(|(ours, baseline)| ours / baseline));
    let (ours, baseline) = runs[RUNS / 2];
    figures.ratio(
        "burst_ratio",
        ours,
        baseline,
        &format!("s; the runs gave {ratios:.2?}"),
    );
    Ok(())
}

/// The seconds with berth, and without.
async fn one_run(packages: &Path) -> Result<(f64, f64)> {
    let nodes = fleet()?;
    let lab = Lab::start(&nodes).await?;
    let rig = Rig::new(&lab, packages).await?;
    rig.start("reconciler")
        .await?
        .invoke(&serde_json::json!({}))
        .await?;
    let messages: Vec<_> = (0..REQUESTS)
        .map(|number| reserve(&format!("burst-{number}"), 1, KEY))
        .collect();

    let started = Instant::now();
    let batches = RefCell::new(messages.chunks(10));
    let processing = async |_| {
        let mut processor = rig.start("processor").await?;
        let next = || batches.borrow_mut().next();
        while let Some(batch) = next() {
            rig.process(&mut processor, batch).await?;
        }
        std::future::pending::<Result<()>>().await
    };
    let concurrency = rig.concurrency;
    let functions = async {
        tokio::try_join!(
            try_join_all((0..concurrency).map(processing)),
            rig.run_reconcilers()
        )
    };
    tokio::select! {
        bound = wait_until_bound(&lab) => bound?,
        failed = functions => drop(failed?),
    }
    let ours = started.elapsed();
    let mut records = Vec::new();
    eprintln!("The burst took {} AWS calls", rig.aws_calls());
    eprintln!("Kubernetes served {:?}", rig.kubernetes_calls().await?);
    for number in 0..REQUESTS {
        records.push(
            lab.stack
                .record(&format!("burst-{number}"))
                .await?
                .context("a record is missing")?,
        );
    }
    drop(rig);
    drop(lab);

    let lab = Lab::start(&nodes).await?;
    let cluster = Rig::new(&lab, packages).await?.direct();
    let started = Instant::now();
    let create = async |record| {
        for object in same_objects(record, &cluster, &SshKeys::generate()?) {
            cluster.create(&object).await?;
        }
        anyhow::Ok(())
    };
    stream::iter(&records)
        .map(create)
        .buffer_unordered(concurrency)
        .try_collect::<()>()
        .await?;
    wait_until_bound(&lab).await?;
    Ok((ours.as_secs_f64(), started.elapsed().as_secs_f64()))
}
