//! The life of a group of 64 nodes, against that of a group of 8.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use berth_lab::{Delivery, FakeNode, Lab};
use serde_json::json;

use super::rig::{KEY, Pair, Rig, request};
use super::{Figures, TRIES, median_millis};

const SMALL: usize = 8;
const LARGE: usize = 64;

pub async fn measure(packages: &Path, figures: &mut Figures) -> Result<()> {
    let nodes = (0..LARGE).map(|_| FakeNode::new("p5.48xlarge"));
    let lab = Lab::start(&nodes.collect::<Result<Vec<_>>>()?).await?;
    let rig = Rig::new(&lab, packages).await?;
    let mut pair = rig.pair().await?;
    pair.1.invoke(&json!({})).await?;
    let mut small = Vec::new();
    let mut large = Vec::new();
    for number in 0..TRIES {
        for (nodes, lives) in [(SMALL, &mut small), (LARGE, &mut large)] {
            // The scheduler binds 50 pods a second once it has spent its burst of 100.
            tokio::time::sleep(Duration::from_secs(1)).await;
            lives.push(
                one_life(
                    &rig,
                    &mut pair,
                    &format!("of-{nodes}-number-{number}"),
                    nodes,
                )
                .await?,
            );
        }
    }
    let total = |lives: &[[Duration; 3]]| {
        median_millis(lives.iter().map(|life| life.iter().sum()).collect())
    };
    let steps = |lives: &[[Duration; 3]]| {
        [0, 1, 2].map(|step| median_millis(lives.iter().map(|life| life[step]).collect()))
    };
    let unit = format!(
        "ms; start, extend and release take {:.0?} and {:.0?}",
        steps(&large),
        steps(&small)
    );
    figures.ratio("group_ratio", total(&large), total(&small), &unit);
    Ok(())
}

/// The times to start, to extend and to release.
async fn one_life(rig: &Rig<'_>, pair: &mut Pair, id: &str, nodes: usize) -> Result<[Duration; 3]> {
    let began = Instant::now();
    rig.carry(
        pair,
        request(id, KEY, json!({"gpu_count": 8, "nodes": nodes})),
    )
    .await?;
    let start = began.elapsed();
    let first_end = rig.active(id).await?.summary.expires_at();

    let extension =
        json!({"type": "extend", "reservation_id": id, "user_id": "bench", "extension_hours": 1});
    let began = Instant::now();
    rig.carry(pair, Delivery::new(extension)).await?;
    let extend = began.elapsed();
    ensure!(
        rig.active(id).await?.summary.expires_at() > first_end,
        "{id} was not extended"
    );

    let began = Instant::now();
    rig.cancel(pair, id).await?;
    let release = began.elapsed();
    let record = rig
        .lab
        .stack
        .record(id)
        .await?
        .context("it has no record")?;
    ensure!(!record.summary.is_live(), "{id} still holds its hosts");
    Ok([start, extend, release])
}
