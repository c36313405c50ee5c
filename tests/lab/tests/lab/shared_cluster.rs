//! berth's pods and placeholders among other pods, before a real scheduler.

use anyhow::{Context, Result, ensure};
use berth_core::reservation::Status;
use berth_lab::{FakeNode, Lab};
use serde_json::{Value, json};

use crate::messages::reserve;

const SETTINGS: &str =
    "hosts.autoscaled = { 'p5.48xlarge' = 3 }\nhosts.tolerated_taints = ['dedicated']";

async fn pod(lab: &Lab, selector: &str) -> Result<Value> {
    let list = lab
        .cluster
        .kubectl(&[
            "get",
            "pods",
            "--all-namespaces",
            "--output=json",
            "--selector",
            selector,
        ])
        .await?;
    let list: Value = serde_json::from_str(&list)?;
    list["items"]
        .get(0)
        .cloned()
        .with_context(|| format!("no pod has {selector}"))
}

/// The scheduler's words, once it has refused the pod.
async fn refusal(lab: &Lab, selector: &str) -> Result<String> {
    let is_refused = async || {
        let condition = pod(lab, selector).await?["status"]["conditions"][0].clone();
        ensure!(condition["reason"] == "Unschedulable", "{condition}");
        Ok(condition["message"].to_string())
    };
    lab.sandbox
        .wait_until(&format!("the scheduler refuses {selector}"), is_refused)
        .await
}

#[tokio::test]
async fn placeholders_stay_off_a_closed_host_and_no_job_preempts_a_reservation() -> Result<()> {
    let host = FakeNode::new("p5.48xlarge")?;
    let name = host.name();
    let lab = Lab::start(&[host]).await?;
    lab.cluster
        .kubectl(&[
            "taint",
            "node",
            &name,
            "dedicated=gpu:NoSchedule",
            "vpc.amazonaws.com/efa:NoSchedule",
        ])
        .await?;
    lab.stack
        .configure(&format!("{SETTINGS}\nhosts.closed = ['{name}']"))
        .await?;
    lab.stack.send(reserve("first", "h100", 8)).await?;
    let words = refusal(&lab, "berth.dev/reservation=first").await?;
    assert!(words.contains("anti-affinity"), "{words}");

    // Once the host opens, the second request's placeholder must not take it from the first
    // request's pod.
    lab.stack.send(reserve("second", "h100", 8)).await?;
    refusal(&lab, "berth.dev/reservation=second").await?;
    lab.stack.configure(SETTINGS).await?;
    lab.stack.tick().await?;
    assert_eq!(
        lab.wait_for("first", Status::Active)
            .await?
            .summary
            .attempts,
        1
    );

    lab.cluster
        .kubectl(&["create", "priorityclass", "urgent", "--value=999999999"])
        .await?;
    let container =
        json!({"name": "job", "image": "job", "resources": {"limits": {"nvidia.com/gpu": 8}}});
    let spec = json!({
        "priorityClassName": "urgent",
        "tolerations": [{"operator": "Exists"}],
        "containers": [container],
    });
    let overrides = format!("--overrides={}", json!({"spec": spec}));
    lab.cluster
        .kubectl(&[
            "run",
            "job",
            "--namespace=default",
            "--image=job",
            &overrides,
        ])
        .await?;
    let words = refusal(&lab, "run=job").await?;
    assert!(words.contains("No preemption victims"), "{words}");
    lab.cluster
        .kubectl(&["delete", "pod", "job", "--namespace=default"])
        .await?;

    // As after an upgrade of the stack, before infra/kubernetes is applied again.
    lab.cluster
        .kubectl(&["delete", "priorityclass", "berth-reservation.berth"])
        .await?;
    lab.cluster.add_node(&FakeNode::new("p5.48xlarge")?).await?;
    lab.stack.tick().await?;
    assert_eq!(
        lab.wait_for("second", Status::Active)
            .await?
            .summary
            .attempts,
        1
    );
    let priority = async |id| {
        anyhow::Ok(
            pod(&lab, &format!("berth.dev/reservation={id},berth.dev/rank")).await?["spec"]
                ["priority"]
                .clone(),
        )
    };
    assert_eq!(
        [priority("first").await?, priority("second").await?],
        [1_000_000_000, 0]
    );
    Ok(())
}
