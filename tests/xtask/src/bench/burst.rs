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
/// Lambda begins with this many batches of ten at once.
const POLLERS: usize = 5;

fn fleet() -> Result<Vec<FakeNode>> {
    (0..REQUESTS.div_ceil(8))
        .map(|_| FakeNode::new("p5.48xlarge"))
        .collect()
}

async fn all_are_bound(lab: &Lab) -> Result<()> {
    let started = Instant::now();
    let bound = ListParams::default().fields("spec.nodeName!=").match_any();
    while lab.cluster.pods().list_metadata(&bound).await?.items.len() < REQUESTS {
        ensure!(
            started.elapsed() < Duration::from_mins(15),
            "not all pods were bound"
        );
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
    Ok(())
}

pub async fn measure(packages: &Path, figures: &mut Figures) -> Result<()> {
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
    let reconciling = async |_| -> Result<()> {
        let mut reconciler = rig.start("reconciler").await?;
        loop {
            match rig.wake_ups().await? {
                Some(event) => drop(reconciler.invoke(&event).await?),
                None => tokio::time::sleep(Duration::from_millis(250)).await,
            }
        }
    };
    let functions = async {
        tokio::try_join!(
            try_join_all((0..POLLERS).map(processing)),
            try_join_all((0..POLLERS).map(reconciling))
        )
    };
    tokio::select! {
        bound = all_are_bound(&lab) => bound?,
        failed = functions => drop(failed?),
    }
    let ours = started.elapsed();
    let mut records = Vec::new();
    eprintln!("The burst took {} AWS calls", rig.aws_calls());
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
        .buffer_unordered(POLLERS)
        .try_collect::<()>()
        .await?;
    all_are_bound(&lab).await?;
    figures.ratio(
        "burst_ratio",
        ours.as_secs_f64(),
        started.elapsed().as_secs_f64(),
        "s",
    );
    Ok(())
}
