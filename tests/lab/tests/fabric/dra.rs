//! The real scheduler allocates berth's claims from ResourceSlices. No DRA driver runs.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use berth_core::reservation::Status;
use berth_lab::{FakeNode, Lab};
use serde_json::{Value, json};

const EFA: &str = "Elastic Fabric Adapter (EFA)";

async fn apply(lab: &Lab, kind: &str, name: &str, spec: Value) -> Result<()> {
    let api_version = if kind == "Pod" {
        "v1"
    } else {
        "resource.k8s.io/v1"
    };
    let object =
        json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, "spec": spec});
    lab.sandbox.write("object.json", object.to_string())?;
    lab.cluster
        .kubectl(&["apply", "-f", "object.json"])
        .await
        .map(drop)
}

/// Publishes what the two drivers would on a p4d, an ENA card included.
async fn add_dra_node(lab: &Lab) -> Result<String> {
    let node = FakeNode::new("p4d.24xlarge")?.gpus(0).efa(0);
    lab.cluster.add_node(&node).await?;
    let gpus = (0..8)
        .map(|n| json!({"name": format!("gpu-{n}"), "attributes": {"type": {"string": "gpu"}}}));
    let cards = [EFA, EFA, EFA, EFA, "Elastic Network Adapter (ENA)"]
        .into_iter()
        .enumerate();
    let cards = cards.map(|(n, card)| json!({"name": format!("pci-{n}"), "attributes": {"dra.net/pciDevice": {"string": card}}}));
    for (driver, devices) in [
        ("gpu.nvidia.com", Vec::from_iter(gpus)),
        ("dra.net", Vec::from_iter(cards)),
    ] {
        let pool = json!({"name": node.name(), "generation": 1, "resourceSliceCount": 1});
        let spec =
            json!({"driver": driver, "nodeName": node.name(), "pool": pool, "devices": devices});
        apply(
            lab,
            "ResourceSlice",
            &format!("{}-{driver}", node.name()),
            spec,
        )
        .await?;
    }
    Ok(node.name())
}

async fn claims(lab: &Lab) -> Result<Vec<Value>> {
    let list: Value = serde_json::from_str(
        &lab.cluster
            .kubectl(&["get", "resourceclaims", "-o", "json"])
            .await?,
    )?;
    list["items"].as_array().cloned().context("it has no items")
}

/// Every device that any claim has, as driver/pool/device.
async fn allocated(lab: &Lab) -> Result<Vec<String>> {
    let claims = claims(lab).await?;
    let results = claims
        .iter()
        .filter_map(|claim| claim["status"]["allocation"]["devices"]["results"].as_array())
        .flatten();
    Ok(results
        .map(|one| format!("{}/{}/{}", one["driver"], one["pool"], one["device"]))
        .collect())
}

/// Someone else's pod, which holds two GPUs of this node.
async fn add_foreign_pod(lab: &Lab, node: &str) -> Result<()> {
    let request =
        json!({"name": "gpus", "exactly": {"deviceClassName": "gpu.nvidia.com", "count": 2}});
    apply(
        lab,
        "ResourceClaim",
        "foreign",
        json!({"devices": {"requests": [request]}}),
    )
    .await?;
    let pod = json!({
        "nodeSelector": {"kubernetes.io/hostname": node},
        "resourceClaims": [{"name": "gpus", "resourceClaimName": "foreign"}],
        "containers": [{"name": "main", "image": "lab.invalid/any:1"}],
    });
    apply(lab, "Pod", "foreign", pod).await?;
    let holds_two = async || {
        ensure!(allocated(lab).await?.len() == 2);
        Ok(())
    };
    lab.sandbox
        .wait_until("the foreign claim is allocated", holds_two)
        .await
}

#[tokio::test]
async fn a_mixed_fleet_lends_each_device_once_and_leaves_no_claim_behind() -> Result<()> {
    let with_plugins = FakeNode::new("p4d.24xlarge")?;
    let lab = Lab::start(std::slice::from_ref(&with_plugins)).await?;
    for (class, expression) in [
        ("gpu.nvidia.com", "device.driver == 'gpu.nvidia.com' && device.attributes['gpu.nvidia.com'].type == 'gpu'".to_owned()),
        ("efa.networking.k8s.aws", format!("device.driver == 'dra.net' && device.attributes['dra.net'].pciDevice == '{EFA}'")),
    ] {
        apply(&lab, "DeviceClass", class, json!({"selectors": [{"cel": {"expression": expression}}]})).await?;
    }
    let (shared, whole) = (add_dra_node(&lab).await?, add_dra_node(&lab).await?);
    add_foreign_pod(&lab, &shared).await?;
    lab.stack.tick().await?;

    let key = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIBZsjlGRgXM6/Nvt8me7w41sgQPxOSlE6tgN9RdAS8JE";
    let requests = [("x", 8), ("y", 8), ("four", 4), ("two", 2), ("one", 1)];
    let mut seats = BTreeSet::new();
    for (id, gpus) in requests {
        lab.stack.send(json!({"reservation_id": id, "gpu_type": "a100", "gpu_count": gpus, "ssh_public_keys": [key]})).await?;
        let record = lab
            .wait_for(
                id,
                if id == "one" {
                    Status::Queued
                } else {
                    Status::Active
                },
            )
            .await?;
        let described = record.summary.seats().iter().map(|seat| {
            (
                seat.host.to_string(),
                gpus,
                seat.efa.map(|grant| (grant.devices, grant.host_network)),
            )
        });
        seats.extend(described);
    }
    let expected = [
        (with_plugins.name(), 8, Some((4, true))),
        (whole, 8, Some((4, false))),
        (shared.clone(), 4, None),
        (shared, 2, None),
    ];
    assert_eq!(seats, BTreeSet::from(expected));
    let devices = allocated(&lab).await?;
    assert_eq!(
        [devices.len(), BTreeSet::from_iter(&devices).len()],
        [8 + 4 + 8; 2],
        "{devices:?}"
    );

    lab.stack
        .send(json!({"type": "cancellation", "reservation_id": "two"}))
        .await?;
    assert_eq!(
        lab.wait_for("one", Status::Active).await?.summary.attempts,
        1
    );

    // As an invocation that stalled would leave it.
    apply(&lab, "ResourceClaim", "orphan", json!({"devices": {}})).await?;
    let ours = claims(&lab).await?.into_iter().find_map(|claim| {
        Some(
            claim["metadata"]["labels"]["berth.dev/installation"]
                .as_str()?
                .to_owned(),
        )
    });
    let installation = format!(
        "berth.dev/installation={}",
        ours.context("berth has no claim")?
    );
    lab.cluster
        .kubectl(&[
            "label",
            "resourceclaim",
            "orphan",
            &installation,
            "berth.dev/reservation=two",
            "berth.dev/attempt=1",
        ])
        .await?;
    for (id, _) in requests {
        lab.stack
            .send(json!({"type": "cancellation", "reservation_id": id}))
            .await?;
    }
    let are_gone = async || {
        lab.stack.tick().await?;
        let names: Vec<_> = claims(&lab)
            .await?
            .iter()
            .map(|claim| claim["metadata"]["name"].clone())
            .collect();
        ensure!(names == ["foreign"], "{names:?}");
        Ok(())
    };
    lab.sandbox
        .wait_until("only the foreign claim is left", are_gone)
        .await
}
