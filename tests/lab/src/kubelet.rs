//! A stand-in for the kubelets of made-up nodes. It reports on pods but runs nothing.

use std::fs::File;
use std::io::Write;
use std::net::Ipv4Addr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use berth_core::sample::flawless_report;
use futures::TryStreamExt;
use k8s_openapi::api::core::v1::{Container, Node, Pod};
use kube::api::{
    DeleteParams, ListParams, Patch, PatchParams, Preconditions, WatchEvent, WatchParams,
};
use kube::{Api, Client, ResourceExt};
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::task::JoinHandle;

use crate::{Cluster, Sandbox, real};

const BOUND: &str = "spec.nodeName!=,metadata.namespace!=kube-system";

/// What becomes of a pod that the scheduler has bound.
#[derive(Clone, Debug, PartialEq)]
pub enum Fate {
    /// It becomes Running and Ready.
    Run,
    /// It stays in ContainerCreating.
    Hold,
    /// Its image cannot be pulled, with this message.
    FailPull(String),
    /// It is evicted, with this message.
    Evict(String),
    /// It runs, and stays Terminating once deleted.
    Linger,
}

type Rule = Arc<dyn Fn(&Pod) -> Fate + Send + Sync>;

/// Runs until it is dropped.
pub struct Kubelet {
    rule: watch::Sender<Rule>,
    task: JoinHandle<()>,
}

impl Kubelet {
    /// Starts a kubelet under which every pod runs.
    pub fn start(sandbox: &Sandbox, cluster: &Cluster) -> Result<Self> {
        let (rule, mut rules) = watch::channel::<Rule>(Arc::new(|_| Fate::Run));
        let client = cluster.admin.clone();
        let mut log = File::create(sandbox.logs().join("kubelet.log"))?;
        let task = tokio::spawn(async move {
            loop {
                let rule = rules.borrow_and_update().clone();
                tokio::select! {
                    changed = rules.changed() => if changed.is_err() { return },
                    outcome = tend_pods(&client, &rule) => if let Err(error) = outcome {
                        let _ = writeln!(log, "{error:#}");
                        tokio::time::sleep(Duration::from_millis(100)).await;
                    },
                }
            }
        });
        Ok(Self { rule, task })
    }

    /// Decides the fate of every pod from now on, those that already exist included.
    pub fn decide(&self, rule: impl Fn(&Pod) -> Fate + Send + Sync + 'static) {
        self.rule.send_replace(Arc::new(rule));
    }
}

impl Drop for Kubelet {
    fn drop(&mut self) {
        self.task.abort();
    }
}

/// Returns when the watch ends.
async fn tend_pods(client: &Client, rule: &Rule) -> Result<()> {
    let pods = Api::<Pod>::all(client.clone());
    let list = pods.list(&ListParams::default().fields(BOUND)).await?;
    for pod in &list {
        tend(client, pod, rule(pod)).await?;
    }
    let version = list.metadata.resource_version.unwrap_or_default();
    let mut events = pin!(
        pods.watch(&WatchParams::default().fields(BOUND), &version)
            .await?
    );
    while let Some(event) = events.try_next().await? {
        if let WatchEvent::Added(pod) | WatchEvent::Modified(pod) = event {
            tend(client, &pod, rule(&pod)).await?;
        }
    }
    Ok(())
}

async fn tend(client: &Client, pod: &Pod, fate: Fate) -> Result<()> {
    if pod
        .spec
        .as_ref()
        .and_then(|spec| spec.node_name.as_deref())
        .is_some_and(real::is_real)
    {
        return Ok(());
    }
    let pods = Api::<Pod>::namespaced(client.clone(), &pod.namespace().unwrap_or_default());
    let outcome = if pod.metadata.deletion_timestamp.is_some() {
        if fate == Fate::Linger {
            return Ok(());
        }
        let same_pod = Preconditions {
            uid: pod.uid(),
            resource_version: None,
        };
        pods.delete(
            &pod.name_any(),
            &DeleteParams::default()
                .grace_period(0)
                .preconditions(same_pod),
        )
        .await
        .map(drop)
    } else {
        if is_reported(pod, &fate) {
            return Ok(());
        }
        let Some(host_ip) = host_ip(client, pod).await? else {
            return Ok(());
        };
        let status = status(
            pod,
            &fate,
            &host_ip,
            claimed_efa_devices(client, pod).await?,
        )?;
        let patch = json!({"metadata": {"uid": pod.uid()}, "status": status});
        pods.patch_status(
            &pod.name_any(),
            &PatchParams::default(),
            &Patch::Strategic(patch),
        )
        .await
        .map(drop)
    };
    match outcome {
        // The pod has gone since the event, or another has taken its name.
        Err(kube::Error::Api(status)) if matches!(status.code, 404 | 409) => Ok(()),
        outcome => Ok(outcome?),
    }
}

/// Whether the status already shows the fate, or has passed the point where it could.
fn is_reported(pod: &Pod, fate: &Fate) -> bool {
    let Some(status) = &pod.status else {
        return false;
    };
    let container = status.container_statuses.iter().flatten().next();
    let waiting = container.and_then(|container| {
        container
            .state
            .as_ref()?
            .waiting
            .as_ref()?
            .reason
            .as_deref()
    });
    match (status.phase.as_deref(), fate) {
        (Some("Failed" | "Succeeded"), _) => true,
        (_, Fate::Evict(_)) => false,
        (Some("Running"), _) => true,
        (_, Fate::Hold) => waiting == Some("ContainerCreating"),
        (_, Fate::FailPull(_)) => waiting == Some("ErrImagePull"),
        (_, Fate::Run | Fate::Linger) => false,
    }
}

/// None if the node is gone, and its kubelet with it.
async fn host_ip(client: &Client, pod: &Pod) -> Result<Option<String>> {
    let name = pod
        .spec
        .as_ref()
        .and_then(|spec| spec.node_name.as_deref())
        .context("the pod is not bound")?;
    let node = Api::<Node>::all(client.clone()).get_opt(name).await?;
    let addresses = node
        .and_then(|node| node.status?.addresses)
        .unwrap_or_default();
    Ok(addresses
        .into_iter()
        .find(|address| address.type_ == "InternalIP")
        .map(|address| address.address))
}

/// The network devices that the scheduler has allocated to the pod's claims.
async fn claimed_efa_devices(client: &Client, pod: &Pod) -> Result<u32> {
    let claims = pod
        .spec
        .iter()
        .flat_map(|spec| &spec.resource_claims)
        .flatten();
    let namespace = pod.namespace().unwrap_or_default();
    let mut devices = 0;
    for name in Vec::from_iter(claims.filter_map(|claim| claim.resource_claim_name.as_ref())) {
        let path = format!("/apis/resource.k8s.io/v1/namespaces/{namespace}/resourceclaims/{name}");
        let claim: Value = client
            .request(http::Request::get(path).body(Vec::new())?)
            .await?;
        let results = claim["status"]["allocation"]["devices"]["results"]
            .as_array()
            .into_iter()
            .flatten();
        devices += results
            .filter(|result| result["driver"] == "dra.net")
            .count() as u32;
    }
    Ok(devices)
}

fn status(pod: &Pod, fate: &Fate, host_ip: &str, claimed_efa: u32) -> Result<Value> {
    let spec = pod.spec.as_ref().context("the pod has no spec")?;
    let now = jiff::Timestamp::now().strftime("%FT%TZ").to_string();
    let (phase, state) = match fate {
        Fate::Run | Fate::Linger => ("Running", json!({"running": {"startedAt": now}})),
        Fate::Hold => (
            "Pending",
            json!({"waiting": {"reason": "ContainerCreating"}}),
        ),
        Fate::FailPull(message) => (
            "Pending",
            json!({"waiting": {"reason": "ErrImagePull", "message": message}}),
        ),
        Fate::Evict(_) => ("Failed", terminated(137, "Error", &now)),
    };
    let ready = phase == "Running";
    let report = |containers: &[Container], state: &Value, ready: bool| -> Vec<Value> {
        let one = |container: &Container| {
            json!({
                "name": container.name, "image": container.image, "imageID": "", "restartCount": 0,
                "ready": ready, "started": state.get("running").is_some(), "state": state,
            })
        };
        containers.iter().map(one).collect()
    };
    let conditions = [
        ("Initialized", true),
        ("ContainersReady", ready),
        ("Ready", ready),
    ]
    .map(|(kind, holds)| {
        let status = if holds { "True" } else { "False" };
        json!({"type": kind, "status": status, "lastTransitionTime": now})
    });
    let init_containers = spec.init_containers.as_deref().unwrap_or_default();
    let mut checked = terminated(0, "Completed", &now);
    checked["terminated"]["message"] = flawless_report(
        init_containers
            .first()
            .and_then(efa_devices)
            .unwrap_or(claimed_efa),
    )
    .into();

    let mut status = json!({
        "phase": phase,
        "hostIP": host_ip,
        "conditions": conditions,
        "initContainerStatuses": report(init_containers, &checked, true),
        "containerStatuses": report(&spec.containers, &state, ready),
    });
    if pod
        .status
        .as_ref()
        .is_none_or(|status| status.start_time.is_none())
    {
        let pod_ip = if spec.host_network == Some(true) {
            host_ip.to_owned()
        } else {
            pod_network_ip().to_string()
        };
        status["startTime"] = json!(now);
        status["podIP"] = json!(pod_ip);
    }
    if let Fate::Evict(message) = fate {
        status["reason"] = json!("Evicted");
        status["message"] = json!(message);
    }
    Ok(status)
}

fn efa_devices(container: &Container) -> Option<u32> {
    container
        .resources
        .as_ref()?
        .limits
        .as_ref()?
        .get("vpc.amazonaws.com/efa")?
        .0
        .parse()
        .ok()
}

fn terminated(exit_code: i32, reason: &str, at: &str) -> Value {
    json!({
        "terminated": {"exitCode": exit_code, "reason": reason, "startedAt": at, "finishedAt": at},
    })
}

fn pod_network_ip() -> Ipv4Addr {
    Ipv4Addr::new(
        127,
        fastrand::u8(128..),
        fastrand::u8(..),
        fastrand::u8(1..255),
    )
}
