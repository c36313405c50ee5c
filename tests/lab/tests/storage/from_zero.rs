//! A type that has no hosts until someone asks.

use anyhow::{Context, Result, ensure};
use berth_core::reservation::Status;
use berth_lab::{FakeNode, RealLab};
use k8s_openapi::api::core::v1::Pod;
use kube::api::ListParams;
use serde_json::json;

use crate::with_lab;

async fn placeholders(lab: &RealLab, count: usize) -> Result<Vec<Pod>> {
    let are_there = async || {
        let pods = lab
            .cluster
            .pods()
            .list(&ListParams::default().labels("berth.dev/placeholder"))
            .await?
            .items;
        ensure!(pods.len() == count, "there are {}", pods.len());
        Ok(pods)
    };
    lab.sandbox
        .wait_until(&format!("there are {count} placeholders"), are_there)
        .await
}

/// As Karpenter would: it launches what the pod names, with EFA only if the pod asks, and never for
/// hugepages.
fn host_for(pod: &Pod) -> Result<(FakeNode, u32)> {
    let spec = json!(pod.spec);
    let wanted = &spec["containers"][0]["resources"]["requests"];
    ensure!(
        wanted["hugepages-2Mi"].is_null()
            && spec["priority"]
                .as_i64()
                .is_some_and(|priority| priority >= -10)
    );
    let terms = &spec["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]
        ["nodeSelectorTerms"];
    let instance_type = terms[0]["matchExpressions"][0]["values"][0]
        .as_str()
        .context("it names no type")?;
    Ok((
        FakeNode::new(instance_type)?,
        wanted["vpc.amazonaws.com/efa"]
            .as_str()
            .unwrap_or("0")
            .parse()?,
    ))
}

#[test]
fn a_group_with_efa_is_served_from_an_empty_pool() -> Result<()> {
    with_lab(async |lab| {
        let user = lab.user("scaler").await?;
        assert!(user.run("berth avail h100").await?.contains("0 of 0"));
        assert!(
            user.fails(1, "berth reserve h100 --nodes 3")
                .await?
                .contains("autoscaler may not launch")
        );
        user.run("berth reserve h100:1 --no-wait").await?;
        placeholders(lab, 1).await?;
        user.run("berth cancel").await?;
        placeholders(lab, 0).await?;

        let waiting = user.json("berth reserve h100 --nodes 2 --no-wait").await?;
        let id = waiting["reservation_id"].as_str().context("it has no id")?;
        let reason = waiting["waiting"]["reason"]["message"].to_string();
        assert!(
            reason.contains("Waiting for a new host") && reason.contains("under a minute so far"),
            "{reason}"
        );
        let pods = placeholders(lab, 2).await?;
        let launch = async |pod, number| {
            let (host, efa) = host_for(pod)?;
            anyhow::Ok((lab.launch(&host, efa, number).await?, efa))
        };
        let nodes = <[_; 2]>::from(tokio::try_join!(
            launch(&pods[0], 100),
            launch(&pods[1], 101)
        )?);

        // They have GPUs, and their EFA plugin has not reported. A single host would be lent
        // without EFA if ever.
        lab.sandbox
            .wait_until("a tick has run", async || lab.stack.tick().await)
            .await?;
        assert_eq!(
            user.json("berth show").await?["waiting"]["reason"]["code"],
            "new_host"
        );
        assert_eq!(
            user.json("berth reserve h100:8 --dry-run").await?["status"],
            "queued"
        );
        for (node, efa) in &nodes {
            node.report_efa(&lab.cluster, *efa).await?;
        }
        let are_bound = async || {
            let pods = lab
                .cluster
                .pods()
                .list(&ListParams::default().labels("berth.dev/placeholder"))
                .await?;
            ensure!(pods.iter().all(|pod| {
                pod.spec
                    .as_ref()
                    .is_some_and(|spec| spec.node_name.is_some())
            }));
            Ok(())
        };
        lab.sandbox
            .wait_until("the placeholders fill the hosts", are_bound)
            .await?;

        let has_started = async || {
            lab.stack.tick().await?;
            lab.stack
                .record(id)
                .await?
                .filter(|record| record.summary.status() != Status::Queued)
                .context("it waits")
        };
        lab.sandbox.wait_until("it starts", has_started).await?;
        assert_eq!(
            user.run("berth ssh -- ssh node-1 printenv NODE_RANK FI_PROVIDER")
                .await?,
            "1\nefa\n"
        );
        let record = lab.wait_for(id, Status::Active).await?;
        assert!(
            record
                .summary
                .seats()
                .iter()
                .all(|seat| seat.efa.is_some_and(|grant| grant.devices == 32))
        );
        placeholders(lab, 0).await.map(drop)
    })
}
