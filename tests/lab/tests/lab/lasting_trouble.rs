//! Trouble that lasts: a sick host, an outage, a fault of the installation.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use berth_core::facts::Code;
use berth_core::health::Contact;
use berth_core::reservation::{Record, Status};
use berth_lab::{Delivery, Fate, Lab, User};
use k8s_openapi::api::core::v1::{Node, Service};
use kube::api::{ListParams, Patch, PatchParams, PostParams};
use kube::{Api, ResourceExt};
use serde_json::{Value, json};

use crate::messages::{cancel, reserve};
use crate::troubles::{lab_of, start, tick_until};

pub async fn admin(lab: &Lab) -> Result<User> {
    let user = User::sign_in(
        &lab.sandbox,
        &lab.stack,
        "admin",
        &lab.stack.outputs.admin_policies(),
    )
    .await?;
    Ok(user.with("KUBECONFIG", &lab.cluster.kubeconfig))
}

/// Ticks until what this check of `berth doctor` says is as wanted.
pub async fn doctor_until(
    lab: &Lab,
    admin: &User,
    check: &str,
    is_wanted: impl Fn(&str) -> bool,
) -> Result<()> {
    let attempt = async || {
        lab.stack.tick().await?;
        let report: Value =
            serde_json::from_str(&admin.attempt("berth doctor -o json").await?.out)?;
        let finding = report["checks"]
            .as_array()
            .into_iter()
            .flatten()
            .find(|finding| finding["check"] == check);
        let finding = finding.context("there is no such check")?;
        let said = format!(
            "{} {}",
            finding["verdict"].as_str().unwrap_or_default(),
            finding["messages"]
        );
        ensure!(is_wanted(&said), "{said}");
        Ok(())
    };
    lab.sandbox
        .wait_until(
            &format!("doctor's check {check} says what is expected"),
            attempt,
        )
        .await
}

fn of(user: &str, mut message: Value) -> Value {
    message["user_id"] = json!(user);
    message
}

fn has(record: &Record, code: Code) -> bool {
    record.history.iter().any(|event| event.note.code == code)
}

#[tokio::test]
async fn a_busy_pool_with_one_sick_host_fails_no_request() -> Result<()> {
    let lab = lab_of(2).await?;
    let admin = admin(&lab).await?;
    lab.stack.configure("timing.retry_delay = '1s'").await?;
    let healthy = start(&lab, reserve("holder", "h100", 8))
        .await?
        .summary
        .seats()[0]
        .host
        .clone();
    let only_there = healthy.clone();
    lab.kubelet.decide(move |pod| {
        match pod.spec.as_ref().and_then(|spec| spec.node_name.as_ref()) {
            Some(node) if *node == only_there => Fate::Run,
            _ => Fate::Evict("UnexpectedAdmissionError".into()),
        }
    });
    let users = ["one", "two", "three"];

    lab.stack
        .deliver(&users.map(|user| Delivery::new(of(user, reserve(user, "h100", 8)))))
        .await?;

    doctor_until(&lab, &admin, "quarantine", |said| {
        said.contains("starts of 2 users failed there")
    })
    .await?;
    lab.stack.send(cancel("holder")).await?;
    for (user, attempts) in users.into_iter().zip([2, 2, 1]) {
        let entry = lab.wait_for(user, Status::Active).await?.summary;
        assert_eq!(
            (&entry.seats()[0].host, entry.attempts),
            (&healthy, attempts),
            "{user}"
        );
        lab.stack.send(of(user, cancel(user))).await?;
    }
    Ok(())
}

#[tokio::test]
async fn an_outage_longer_than_the_terminating_limit_quarantines_nothing() -> Result<()> {
    /// Longer than the limit, and than two calls that each wait for their time-out.
    const OUTAGE: Duration = Duration::from_secs(50);
    let lab = lab_of(2).await?;
    lab.stack
        .configure("timing = { grace_period = '1s', terminating_limit = '40s' }")
        .await?;
    lab.kubelet.decide(|_| Fate::Linger);
    let ids = ["deleted-before", "ended-during"];
    for id in ids {
        start(&lab, reserve(id, "h100", 8)).await?;
    }
    let are_terminating = async |count| {
        let pods = lab.cluster.pods().list(&ListParams::default()).await?;
        ensure!(
            pods.iter()
                .filter(|pod| pod.metadata.deletion_timestamp.is_some())
                .count()
                == count,
            "not yet"
        );
        Ok(())
    };
    lab.stack.tick().await?;
    lab.stack.send(cancel(ids[0])).await?;
    lab.sandbox
        .wait_until("one pod is deleted", async || are_terminating(1).await)
        .await?;

    lab.sandbox.signal("kube-apiserver", "STOP").await?;
    let began = Instant::now();
    lab.stack.deliver(&[Delivery::new(cancel(ids[1]))]).await?;
    let stack = lab.stack.clone();
    tokio::spawn(async move { stack.tick().await });
    let has_lasted = async || {
        let contact = lab
            .stack
            .store()
            .health()
            .await?
            .map(|health| health.contact);
        ensure!(
            contact == Some(Contact::Unreachable) && began.elapsed() > OUTAGE,
            "{contact:?}"
        );
        Ok(())
    };
    lab.sandbox
        .wait_until("the outage has lasted", has_lasted)
        .await?;
    lab.sandbox.signal("kube-apiserver", "CONT").await?;

    // The reconciler sees both pods terminating before their kubelets are back.
    let is_seen = async || lab.stack.tick().await.and(are_terminating(2).await);
    lab.sandbox
        .wait_until("both pods are deleted", is_seen)
        .await?;
    lab.kubelet.decide(|_| Fate::Run);
    for id in ids {
        assert!(
            !has(
                &tick_until(&lab, id, |record| !record.summary.is_live()).await?,
                Code::StuckPod
            ),
            "{id}"
        );
    }
    let mut both_hosts = reserve("next", "h100", 8);
    both_hosts["nodes"] = json!(2);
    start(&lab, both_hosts).await.map(drop)
}

#[tokio::test]
async fn a_full_resource_quota_pauses_requests_and_blames_no_host() -> Result<()> {
    let lab = lab_of(1).await?;
    let admin = admin(&lab).await?;
    lab.stack.configure("timing.retry_delay = '1s'").await?;
    lab.cluster
        .kubectl(&["create", "quota", "full", "--hard=pods=0"])
        .await?;
    let is_enforced = async || {
        let refusal = lab
            .cluster
            .kubectl(&["run", "probe", "--image=none", "--dry-run=server"])
            .await
            .err();
        refusal
            .filter(|refusal| format!("{refusal:#}").contains("quota: full"))
            .context("not yet")
    };
    lab.sandbox
        .wait_until("the quota is enforced", is_enforced)
        .await?;
    lab.stack.send(reserve("mine", "h100", 8)).await?;

    let record = tick_until(&lab, "mine", |record| record.summary.attempts > 3).await?;
    assert!(!record.summary.status().is_ended() && record.summary.avoid.is_empty());
    doctor_until(&lab, &admin, "admission", |said| {
        said.starts_with("fault") && said.contains("quota: full")
    })
    .await?;

    lab.cluster.kubectl(&["delete", "quota", "full"]).await?;
    tick_until(&lab, "mine", |record| {
        record.summary.status() == Status::Active
    })
    .await?;
    doctor_until(&lab, &admin, "admission", |said| said.starts_with("ok")).await
}

#[tokio::test]
async fn a_deleted_service_comes_back_and_a_degraded_host_is_warned_of() -> Result<()> {
    let lab = lab_of(1).await?;
    let port = |record: &Record| record.connection.as_ref().unwrap().endpoints[0].port;
    let first = start(&lab, reserve("mine", "h100", 1)).await?;
    let services = Api::<Service>::namespaced(lab.cluster.admin.clone(), "berth");
    let name = services.list(&ListParams::default()).await?.items[0].name_any();
    let node_port = async || {
        anyhow::Ok(json!(services.get(&name).await?)["spec"]["ports"][0]["nodePort"].clone())
    };

    services.delete(&name, &Default::default()).await?;
    let restored = tick_until(&lab, "mine", |record| has(record, Code::Recovered)).await?;
    assert_eq!(
        (port(&restored), node_port().await?),
        (port(&first), json!(port(&first)))
    );

    // Repeated, because the schedule's tick may take the port back first.
    let spec = json!({"type": "NodePort", "ports": [{"port": 80, "nodePort": port(&first)}]});
    let rival: Service =
        serde_json::from_value(json!({"metadata": {"name": "rival"}, "spec": spec}))?;
    let takes_the_port = async || {
        drop(services.delete(&name, &Default::default()).await);
        Ok(services.create(&PostParams::default(), &rival).await?)
    };
    lab.sandbox
        .wait_until("another Service has the port", takes_the_port)
        .await?;
    let moved = tick_until(&lab, "mine", |record| has(record, Code::PortChanged)).await?;
    assert_eq!(json!(port(&moved)), node_port().await?);

    let nodes = Api::<Node>::all(lab.cluster.admin.clone());
    let not_ready =
        Patch::Merge(json!({"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}}));
    nodes
        .patch_status(
            &first.summary.seats()[0].host,
            &PatchParams::default(),
            &not_ready,
        )
        .await?;
    let is_warned = |record: &Record| {
        record
            .warnings()
            .any(|warning| warning.code == Code::HostDegraded)
    };
    assert_eq!(
        tick_until(&lab, "mine", is_warned).await?.summary.status(),
        Status::Active
    );
    let tolerations = lab
        .cluster
        .pods()
        .get(&name)
        .await?
        .spec
        .and_then(|spec| spec.tolerations)
        .unwrap_or_default();
    assert!(
        tolerations
            .iter()
            .all(|one| one.toleration_seconds.is_none()),
        "it would be evicted: {tolerations:?}"
    );
    Ok(())
}
