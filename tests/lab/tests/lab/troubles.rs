//! The life cycle when the cluster, or another user, gets in the way.

use anyhow::{Context, Result, ensure};
use berth_core::facts::Code;
use berth_core::ids::ReservationId;
use berth_core::reservation::{Record, Status};
use berth_lab::{Delivery, FakeNode, Fate, Lab};
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::api::{DeleteParams, ListParams, Patch, PatchParams, PostParams};
use kube::{Api, ResourceExt};
use serde_json::{Value, json};

use crate::messages::{KEY, cancel, reserve};

pub async fn lab_of(hosts: usize) -> Result<Lab> {
    Lab::start(
        &(0..hosts)
            .map(|_| FakeNode::new("p5.48xlarge"))
            .collect::<Result<Vec<_>>>()?,
    )
    .await
}

/// Ticks, so as not to wait for the schedule, until the record is as wanted.
pub async fn tick_until(
    lab: &Lab,
    id: &str,
    is_wanted: impl Fn(&Record) -> bool,
) -> Result<Record> {
    let attempt = async || {
        lab.stack.tick().await?;
        let record = lab.stack.record(id).await?.context("it has no record")?;
        ensure!(is_wanted(&record), "{:#?}", record.history);
        Ok(record)
    };
    lab.sandbox
        .wait_until(&format!("{id} has moved on"), attempt)
        .await
}

pub async fn start(lab: &Lab, request: Value) -> Result<Record> {
    lab.stack.send(&request).await?;
    lab.wait_for(request["reservation_id"].as_str().unwrap(), Status::Active)
        .await
}

fn has_label(pod: &Pod, name: &str, value: &str) -> bool {
    pod.labels()
        .get(&format!("berth.dev/{name}"))
        .is_some_and(|found| found == value)
}

#[tokio::test]
async fn eight_requests_for_two_hosts_leave_no_pod_pending_and_go_in_order() -> Result<()> {
    let lab = lab_of(2).await?;
    let batch: Vec<_> = (0..8)
        .map(|n| Delivery::new(reserve(&format!("r{n}"), "h100", 8)))
        .collect();
    lab.stack.deliver(&batch).await?;
    lab.wait_for("r0", Status::Active).await?;
    lab.wait_for("r1", Status::Active).await?;
    assert_eq!(
        lab.cluster
            .pods()
            .list(&ListParams::default())
            .await?
            .items
            .len(),
        2
    );

    lab.stack.send(cancel("r0")).await?;

    lab.wait_for("r2", Status::Active).await?;
    lab.wait_for("r3", Status::Queued).await.map(drop)
}

#[tokio::test]
async fn a_pod_that_arrived_after_the_inventory_is_seen_before_the_grant() -> Result<()> {
    let lab = lab_of(2).await?;
    lab.stack.tick().await?;
    let first = Api::<Node>::all(lab.cluster.admin.clone())
        .list(&ListParams::default())
        .await?
        .items[0]
        .name_any();
    let container =
        json!({"name": "main", "image": "other", "resources": {"limits": {"nvidia.com/gpu": "1"}}});
    let foreign = json!({
        "metadata": {"name": "foreign"},
        "spec": {"nodeName": first, "containers": [container]},
    });
    lab.cluster
        .pods()
        .create(&PostParams::default(), &serde_json::from_value(foreign)?)
        .await?;

    let entry = start(&lab, reserve("whole", "h100", 8)).await?.summary;

    assert_eq!((entry.attempts, entry.seats()[0].host == first), (1, false));
    Ok(())
}

#[tokio::test]
async fn a_group_moves_off_a_node_that_rejects_a_member_and_survives_a_later_loss() -> Result<()> {
    let lab = lab_of(3).await?;
    let spoil = |attempt: &'static str| {
        move |pod: &Pod| match has_label(pod, "attempt", attempt) && has_label(pod, "rank", "1") {
            true => Fate::Evict("the node's words".into()),
            false => Fate::Run,
        }
    };
    lab.kubelet.decide(spoil("1"));
    let mut group = reserve("group", "h100", 8);
    group["nodes"] = json!(2);
    assert_eq!(start(&lab, group).await?.summary.attempts, 2);

    lab.kubelet.decide(spoil("2"));

    let record = tick_until(&lab, "group", |record| {
        record.warnings().any(|note| note.code == Code::MemberLost)
    })
    .await?;
    assert_eq!(record.summary.status(), Status::Active);
    Ok(())
}

#[tokio::test]
async fn a_bad_image_fails_with_the_registrys_words() -> Result<()> {
    let lab = lab_of(1).await?;
    lab.stack
        .configure("timing.image_error_limit = \"1s\"")
        .await?;
    lab.kubelet
        .decide(|_| Fate::FailPull("manifest unknown".into()));
    let mut request = reserve("typo", "h100", 1);
    request["image"] = json!("team/trian:1");
    lab.stack.send(request).await?;

    let reason = lab.wait_for("typo", Status::Failed).await?.reason.unwrap();

    assert_eq!(
        (reason.code, reason.message.ends_with("manifest unknown")),
        (Code::BadImage, true)
    );
    Ok(())
}

#[tokio::test]
async fn a_node_that_leaves_ends_its_reservation_and_frees_the_claim() -> Result<()> {
    let lab = lab_of(1).await?;
    lab.kubelet.decide(|_| Fate::Linger);
    let host = start(&lab, reserve("lost", "h100", 8))
        .await?
        .summary
        .seats()[0]
        .host
        .clone();

    Api::<Node>::all(lab.cluster.admin.clone())
        .delete(&host, &DeleteParams::default())
        .await?;

    let record = tick_until(&lab, "lost", |record| !record.summary.is_live()).await?;
    assert_eq!(
        (record.summary.status(), record.reason.unwrap().code),
        (Status::Failed, Code::NodeLost)
    );
    assert_eq!(lab.cluster.objects().await?, [""; 0]);
    Ok(())
}

#[tokio::test]
async fn a_pod_that_will_not_stop_is_forced_out_and_its_host_is_closed() -> Result<()> {
    let lab = lab_of(1).await?;
    lab.stack
        .configure("timing = { grace_period = '1s', terminating_limit = '10s' }")
        .await?;
    lab.kubelet.decide(|_| Fate::Linger);
    start(&lab, reserve("stuck", "h100", 8)).await?;
    let pod = lab.cluster.pods().list(&ListParams::default()).await?.items[0].name_any();
    let finalizer = Patch::Merge(json!({"metadata": {"finalizers": ["example.com/never"]}}));
    lab.cluster
        .pods()
        .patch(&pod, &PatchParams::default(), &finalizer)
        .await?;

    lab.stack
        .deliver(&[
            Delivery::new(cancel("stuck")),
            Delivery::new(reserve("next", "h100", 8)),
        ])
        .await?;

    tick_until(&lab, "stuck", |record| !record.summary.is_live()).await?;
    assert_eq!(
        tick_until(&lab, "next", |_| true).await?.summary.status(),
        Status::Queued
    );
    assert_eq!(lab.cluster.objects().await?, [""; 0]);
    Ok(())
}

#[tokio::test]
async fn a_stranger_changes_nothing_and_the_owner_and_an_admin_can() -> Result<()> {
    const ID: &str = "7c1e52aa-03b4-4d6e-9a10-5f2b8c9d0e11";
    let lab = lab_of(1).await?;
    lab.stack
        .configure("access.admins = [\"AROAOPS:*\"]")
        .await?;
    let from = |sender: &str, body: &Value| Delivery {
        sender: sender.into(),
        ..Delivery::new(body)
    };
    let other_key = KEY.replace("S8JE", "S8JF");
    let extend = json!({"type": "extend", "reservation_id": "7c1e", "extension_hours": 1});
    let extend_by_id = json!({"type": "extend", "reservation_id": ID, "extension_hours": 1});
    let add_key = json!({"type": "add_user", "reservation_id": ID, "ssh_public_keys": [other_key]});
    lab.stack
        .deliver(&[
            from("AROADEV:two", &cancel(ID)),
            from("AROADEV:one", &reserve(ID, "h100", 1)),
        ])
        .await?;
    let before = lab.wait_for(ID, Status::Active).await?;

    let attempts = [
        cancel(ID),
        cancel("7c1e"),
        extend_by_id,
        add_key.clone(),
        reserve(ID, "h100", 1),
    ]
    .map(|body| from("AROADEV:two", &body));
    // The short id may yet come to mean a reservation of the sender's own, so that cancel is
    // delivered again.
    assert_eq!(
        lab.stack.deliver(&attempts).await?,
        [attempts[1].message_id.clone()]
    );
    assert_eq!(lab.stack.record(ID).await?.as_ref(), Some(&before));
    let refusal = lab
        .wait_for(
            &ReservationId::derived_from(&attempts[4].message_id.as_str().into()),
            Status::Failed,
        )
        .await?;
    assert_eq!(refusal.reason.unwrap().code, Code::IdTaken);

    let extension = from("AROADEV:one", &extend);
    lab.stack
        .deliver(&[extension.clone(), extension, from("AROADEV:one", &add_key)])
        .await?;
    assert_eq!(
        lab.wait_for(ID, Status::Active)
            .await?
            .summary
            .resources
            .lease
            .as_hours(),
        9
    );
    let pod_has_the_key = async || {
        let pods = lab.cluster.pods().list(&ListParams::default()).await?;
        ensure!(pods.items[0].annotations()["berth.dev/authorized-keys"].contains(&other_key));
        Ok(())
    };
    lab.sandbox
        .wait_until("the pod has the added key", pod_has_the_key)
        .await?;

    lab.stack
        .deliver(&[from("AROAOPS:admin", &cancel(ID))])
        .await?;
    let history = lab.wait_for(ID, Status::Cancelled).await?.history;
    let cancelled = history
        .iter()
        .find(|event| event.note.code == Code::Cancelled)
        .unwrap();
    assert_eq!(cancelled.by.as_deref(), Some("AROAOPS:admin"));
    Ok(())
}
