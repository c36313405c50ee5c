//! What one reservation costs, as the fleet grows from 4 hosts to 4,000.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;
use berth_lab::{FakeNode, Lab, command, tools};
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use kube::api::PostParams;
use serde_json::json;

use super::rig::{KEY, Pair, Rig, reserve};
use super::{Figures, TRIES, median};

const ENDED: &str = "100000";

pub async fn measure(packages: &Path, figures: &mut Figures) -> Result<()> {
    let lab = Lab::start_audited().await?;
    lab.cluster
        .kubectl(&[
            "create",
            "serviceaccount",
            "daemon",
            "--namespace=kube-system",
        ])
        .await?;
    let rig = Rig::new(&lab, packages).await?;
    figures.add("zip_mb", zipped_bytes(&rig).await? / 1e6, "");
    let mut hosts = Vec::new();
    let mut kube_calls = BTreeMap::new();
    let mut cpu_at_four = Vec::new();
    let mut most_calls = 0;
    for size in [4, 40, 400, 4000] {
        grow(&lab, &mut hosts, size).await?;
        let mut tick = rig.start("reconciler").await?;
        // The first writes the inventory, and the second finds it there.
        for _ in 0..2 {
            tick.invoke(&json!({})).await?;
        }
        let mut pair = rig.pair().await?;
        let mut costs = Vec::new();
        for number in 0..=TRIES {
            costs.push(
                one_reservation(&rig, &mut pair, &format!("of-{size}-number-{number}")).await?,
            );
        }
        // The first paid for the connections.
        let cpu: Vec<_> = costs[1..].iter().map(|cost| cost.cpu).collect();
        // A pod that is slower to start is looked at once more, whatever the size.
        let calls: Vec<_> = costs.iter().map(|cost| cost.kube_calls).collect();
        most_calls = calls.iter().copied().fold(most_calls, usize::max);
        kube_calls.insert(size.to_string(), median(calls));
        match size {
            4 => {
                cpu_at_four = cpu;
                cold_starts(&rig, &mut pair, &hosts[0], figures).await?;
            }
            400 => {
                figures.ratio_of_medians("cpu_ratio", cpu, cpu_at_four.clone());
                figures.add("rss_mib", pair.0.peak_mib()?, "");
            }
            4000 => figures.add("tick_rss_mib", tick.peak_mib()?, ""),
            _ => {}
        }
    }
    figures.add(
        "kube_calls",
        json!(kube_calls),
        &format!("medians; {most_calls} at most"),
    );
    drop(rig);
    drop(lab);
    with_history(packages, figures).await
}

/// In a lab of its own, since the emulator slows down with the size of its table.
async fn with_history(packages: &Path, figures: &mut Figures) -> Result<()> {
    let lab = Lab::start_audited().await?;
    lab.cluster
        .kubectl(&[
            "create",
            "serviceaccount",
            "daemon",
            "--namespace=kube-system",
        ])
        .await?;
    let rig = Rig::new(&lab, packages).await?;
    grow(&lab, &mut Vec::new(), 400).await?;
    let mut pair = rig.pair().await?;
    pair.1.invoke(&json!({})).await?;
    one_reservation(&rig, &mut pair, "the-original").await?;
    rig.table_script(&["fill", &lab.stack.outputs.table_name, "the-original", ENDED])
        .await?;
    figures.add(
        "aws_calls",
        one_reservation(&rig, &mut pair, "the-next")
            .await?
            .aws_calls,
        "",
    );
    Ok(())
}

struct Cost {
    kube_calls: usize,
    aws_calls: usize,
    cpu: Duration,
}

/// A whole host, from its message until the reconciler returns with it active. It is then
/// cancelled.
async fn one_reservation(rig: &Rig<'_>, pair: &mut Pair, id: &str) -> Result<Cost> {
    let so_far = |pair: &Pair| {
        let kube_calls = fs::read_to_string(rig.lab.sandbox.logs().join("audit.log"))
            .unwrap_or_default()
            .lines()
            .count();
        anyhow::Ok(Cost {
            kube_calls,
            aws_calls: rig.aws_calls(),
            cpu: pair.0.cpu_time()? + pair.1.cpu_time()?,
        })
    };
    let before = so_far(pair)?;
    rig.carry(pair, reserve(id, 8, KEY)).await?;
    let after = so_far(pair)?;
    rig.active(id).await?;
    rig.cancel(pair, id).await?;
    Ok(Cost {
        kube_calls: after.kube_calls - before.kube_calls,
        aws_calls: after.aws_calls - before.aws_calls,
        cpu: after.cpu - before.cpu,
    })
}

async fn cold_starts(
    rig: &Rig<'_>,
    warm: &mut Pair,
    node: &str,
    figures: &mut Figures,
) -> Result<()> {
    let mut ours = Vec::new();
    let mut bare = Vec::new();
    for id in (0..TRIES).map(|number| format!("cold-{number}")) {
        // A token is signed by the second and remembered by the API server, so each start gets a
        // second of its own.
        tokio::time::sleep(Duration::from_secs(1)).await;
        let started = Instant::now();
        rig.start("bare")
            .await?
            .invoke(&json!({"node": node}))
            .await?;
        bare.push(started.elapsed());

        tokio::time::sleep(Duration::from_secs(1)).await;
        let started = Instant::now();
        rig.process(&mut rig.start("processor").await?, &[reserve(&id, 8, KEY)])
            .await?;
        ours.push(started.elapsed());
        rig.cancel(warm, &id).await?;
    }
    figures.ratio_of_medians("cold_ratio", ours, bare);
    Ok(())
}

async fn zipped_bytes(rig: &Rig<'_>) -> Result<f64> {
    let mut python = rig
        .lab
        .sandbox
        .command(tools::PYTHON.program("python").await?);
    python
        .args(["-m", "zipfile", "--create", "processor.zip"])
        .arg(rig.binary("processor"));
    command::output(&mut python.into()).await?;
    Ok(fs::metadata(rig.lab.sandbox.state().join("processor.zip"))?.len() as f64)
}

/// Adds nodes of a real one's size, each with three daemon pods, until there are `size`.
async fn grow(lab: &Lab, hosts: &mut Vec<String>, size: usize) -> Result<()> {
    let pods = Api::<Pod>::namespaced(lab.cluster.admin.clone(), "kube-system");
    let variables: Vec<_> = (0..24)
        .map(|n| json!({"name": format!("A_SETTING_OF_THE_DAEMON_{n}"), "value": "false"}))
        .collect();
    let add = async |_| {
        let node = FakeNode::new("p5.48xlarge")?.full_size();
        lab.cluster.add_node(&node).await?;
        for daemon in ["aws-node", "kube-proxy", "device-plugin"] {
            let requests = json!({"cpu": "50m", "memory": "64Mi"});
            let container = json!({
                "name": daemon,
                "image": daemon,
                "env": variables,
                "resources": {"requests": requests},
            });
            let spec = json!({
                "nodeName": node.name(),
                "serviceAccountName": "daemon",
                "containers": [container],
            });
            let pod =
                json!({"metadata": {"name": format!("{daemon}-{}", node.name())}, "spec": spec});
            pods.create(&PostParams::default(), &serde_json::from_value(pod)?)
                .await?;
        }
        anyhow::Ok(node.name())
    };
    hosts.extend(
        stream::iter(hosts.len()..size)
            .map(add)
            .buffered(4)
            .try_collect::<Vec<_>>()
            .await?,
    );
    // The controllers are still busy with the new nodes.
    tokio::time::sleep(Duration::from_secs(2) + Duration::from_millis(5) * u32::try_from(size)?)
        .await;
    Ok(())
}
