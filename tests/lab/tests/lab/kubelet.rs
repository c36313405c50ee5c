//! The stand-in kubelet does as tests tell it, and the API server accepts its reports.

use anyhow::{Result, ensure};
use berth_lab::{Cluster, FakeNode, Fate, Kubelet, Sandbox};
use kube::api::PostParams;
use serde_json::json;

#[tokio::test]
async fn a_pod_meets_each_fate_in_turn() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let cluster = Cluster::start(&sandbox).await?;
    cluster.add_node(&FakeNode::new("c7i.8xlarge")?).await?;
    let kubelet = Kubelet::start(&sandbox, &cluster)?;
    kubelet.decide(|_| Fate::Hold);
    let pods = cluster.pods();
    let container = |name: &str| [json!({"name": name, "image": "none"})];
    let pod = json!({
        "metadata": {"name": "subject"},
        "spec": {"initContainers": container("check"), "containers": container("shell")},
    });
    let pod = serde_json::from_value(pod)?;
    pods.create(&PostParams::default(), &pod).await?;

    for (fate, pointer, expected) in [
        (
            Fate::Hold,
            "/containerStatuses/0/state/waiting/reason",
            "ContainerCreating",
        ),
        (
            Fate::FailPull("not found".into()),
            "/containerStatuses/0/state/waiting/message",
            "not found",
        ),
        (Fate::Run, "/phase", "Running"),
        (Fate::Evict("low on memory".into()), "/reason", "Evicted"),
    ] {
        kubelet.decide(move |_| fate.clone());
        let is_shown = async || {
            let status = serde_json::to_value(pods.get("subject").await?.status)?;
            ensure!(
                status.pointer(pointer) == Some(&json!(expected)),
                "the status is {status}"
            );
            Ok(())
        };
        sandbox
            .wait_until(&format!("the pod shows {expected}"), is_shown)
            .await?;
    }
    Ok(())
}
