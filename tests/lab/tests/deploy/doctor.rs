//! `berth doctor`, with each fault present.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::time::Duration;

use anyhow::{Context, Result};
use berth_core::health::{Contact, Health};
use berth_lab::{Cluster, ClusterAddress, FakeNode, Lab, Sandbox, Stack, User};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use tokio::net::{TcpSocket, TcpStream};

/// The exit status, and what each check that did not pass said.
struct Report(i32, BTreeMap<String, String>);

impl Report {
    async fn of(admin: &User) -> Result<Self> {
        let ran = admin.attempt("berth doctor -o json").await?;
        let report: Value = serde_json::from_str(&ran.out).with_context(|| format!("{ran:#?}"))?;
        let checks = report["checks"]
            .as_array()
            .context("no checks")?
            .iter()
            .filter(|check| check["verdict"] != "ok");
        let said = |check: &Value| format!("{} {}", check["verdict"], check["messages"]);
        let said = checks.map(|check| {
            (
                check["check"].as_str().unwrap_or_default().to_owned(),
                said(check),
            )
        });
        Ok(Self(ran.status.context("it was killed")?, said.collect()))
    }

    #[track_caller]
    fn says(&self, check: &str, verdict: &str, words: &[&str]) {
        let said = self.1.get(check).map_or("ok", String::as_str);
        assert!(
            said.starts_with(&format!("{verdict:?}"))
                && words.iter().all(|word| said.contains(word)),
            "{check}: {said}"
        );
    }
}

async fn admin(sandbox: &Sandbox, stack: &Stack, cluster: &Cluster) -> Result<User> {
    let policies = [
        &*stack.outputs.user_policy_arn,
        &stack.outputs.admin_policy_arn,
    ];
    Ok(User::sign_in(sandbox, stack, "admin", &policies)
        .await?
        .with("KUBECONFIG", &cluster.kubeconfig))
}

async fn run_daemon(lab: &Lab, image: &str) -> Result<()> {
    let labels = json!({"app": "daemon"});
    let pod = json!({
        "nodeSelector": {"on": "no-node"},
        "containers": [{"name": "main", "image": image}],
    });
    let spec = json!({
        "selector": {"matchLabels": labels},
        "template": {"metadata": {"labels": labels}, "spec": pod},
    });
    let set = json!({
        "apiVersion": "apps/v1",
        "kind": "DaemonSet",
        "metadata": {"name": "daemon"},
        "spec": spec,
    });
    lab.sandbox.write("daemon.json", set.to_string())?;
    lab.cluster
        .kubectl(&["apply", "--namespace=kube-system", "--filename=daemon.json"])
        .await
        .map(drop)
}

#[tokio::test]
async fn each_fault_of_a_cluster_is_named_with_its_remedy() -> Result<()> {
    let lab = Lab::start(&[FakeNode::new("p5.48xlarge")?]).await?;
    let admin = admin(&lab.sandbox, &lab.stack, &lab.cluster).await?;
    run_daemon(&lab, "eks/aws-efa-k8s-device-plugin:v0.5.10").await?;
    lab.stack.tick().await?;
    let screen = admin.run("berth doctor").await?;
    assert!(
        screen.lines().all(|line| line.starts_with("ok ")),
        "{screen}"
    );

    // A listener whose queue is full drops packets, as a security group does.
    let [high, low] = lab.sandbox.port()?.to_be_bytes();
    let address = Ipv4Addr::new(127, high, low, 1);
    let socket = TcpSocket::new_v4()?;
    socket.bind((address, 2222).into())?;
    let _listener = socket.listen(1)?;
    let mut waiting = Vec::new();
    while let Ok(stream) =
        tokio::time::timeout(Duration::from_secs(2), TcpStream::connect((address, 2222))).await
    {
        waiting.push(stream?);
    }
    let nodes = [
        FakeNode::new("p6-b200.48xlarge")?.efa(10),
        FakeNode::new("p5.48xlarge")?.efa(16),
        FakeNode::new("p4d.24xlarge")?.efa(0),
        FakeNode::new("p5en.48xlarge")?.hugepages(0).disk(20),
        FakeNode::new("g5.xlarge")?.gpus(0),
        FakeNode::new("g5.xlarge")?.label("node.kubernetes.io/instance-type", "p9.metal"),
        FakeNode::new("g6.xlarge")?.at(address),
    ];
    for node in &nodes {
        lab.cluster.add_node(node).await?;
    }
    let names = nodes.map(|node| node.name());
    // Another p5 has no such taint, but no other p5en.
    for name in [&names[1], &names[3]] {
        lab.cluster
            .kubectl(&["taint", "node", name, "dedicated=a:NoSchedule"])
            .await?;
    }
    let unhealthy =
        json!({"status": {"conditions": [{"type": "KernelReady", "status": "False"}]}}).to_string();
    lab.cluster
        .kubectl(&[
            "patch",
            "node",
            &names[0],
            "--subresource=status",
            "--patch",
            &unhealthy,
        ])
        .await?;
    run_daemon(&lab, "eks/aws-efa-k8s-device-plugin:v0.5.4").await?;
    lab.cluster
        .kubectl(&["delete", "priorityclass", "berth-reservation.berth"])
        .await?;
    lab.cluster
        .kubectl(&["delete", "clusterrolebinding", "berth-inventory:berth"])
        .await?;
    lab.cluster
        .kubectl(&[
            "label",
            "--overwrite",
            "namespace",
            "berth",
            "pod-security.kubernetes.io/enforce=baseline",
        ])
        .await?;
    lab.stack
        .sqs()
        .send_message()
        .queue_url(&lab.stack.outputs.dead_letter_queue_url)
        .message_body("x")
        .send()
        .await?;
    let is_refused = async || lab.stack.tick().await.err().context("the tick still works");
    lab.sandbox
        .wait_until("the rights are gone", is_refused)
        .await?;

    let report = Report::of(&admin).await?;

    assert_eq!(report.0, 1);
    report.says(
        "reconciler",
        "fault",
        &["could not list nodes", "kubectl apply -k"],
    );
    report.says(
        "dead-letters",
        "fault",
        &["has 1 message.", "berth dead-letters list"],
    );
    report.says(
        "rbac",
        "fault",
        &[
            "may not get nodes everywhere, list nodes everywhere, list pods everywhere, get \
             persistentvolumes everywhere, list resourceslices everywhere, list resourceclaims \
             everywhere.",
        ],
    );
    report.says(
        "pod-security",
        "fault",
        &["violates PodSecurity", "enforce=privileged"],
    );
    report.says(
        "instance-types",
        "fault",
        &[&names[5], "p9.metal", "[catalogue.types]"],
    );
    report.says(
        "device-plugins",
        "fault",
        &[
            "v0.5.4 counts",
            "v0.5.10",
            &format!("{} advertises no GPUs", names[4]),
        ],
    );
    report.says(
        "device-plugins",
        "fault",
        &[&format!(
            "{}: it does not tolerate the taint nvidia.com/gpu",
            names[2]
        )],
    );
    let counts = [(0, "10"), (1, "16"), (2, "no")]
        .map(|(node, count)| format!("{} advertises {count} EFA", names[node]));
    report.says(
        "efa",
        "fault",
        &[&counts[0], &counts[1], &counts[2], "DRA", "launch template"],
    );
    report.says("hugepages", "fault", &[&names[3], "vm.nr_hugepages"]);
    report.says(
        "hosts",
        "fault",
        &[
            &format!("{} has the taint dedicated", names[3]),
            "according to KernelReady",
        ],
    );
    assert!(!report.1["hosts"].contains(&format!("{} has", names[1])));
    report.says("node-disks", "fault", &[&names[3], "has 20 GiB"]);
    report.says(
        "priority",
        "fault",
        &["berth-reservation.berth is missing", "kubectl apply -k"],
    );
    report.says(
        "ssh-ports",
        "fault",
        &[&names[6], "port 2222 from here", "security group"],
    );

    run_daemon(&lab, "eks/aws-dranet:v1").await?;
    lab.stack
        .configure("efa.host_network = false\nstorage.class = 'gp3'")
        .await?;
    let report = Report::of(&admin).await?;
    report.says(
        "device-plugins",
        "fault",
        &["dranet is installed", "do not add the device plugin"],
    );
    assert!(!report.1["device-plugins"].contains("Install it"));
    report.says(
        "storage",
        "fault",
        &["the storage class gp3, which does not exist"],
    );
    assert_eq!(report.1.get("pod-security"), None);
    Ok(())
}

#[tokio::test]
async fn a_reconciler_in_trouble_is_named_and_a_check_that_cannot_run_is_no_pass() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let (stack, cluster) = tokio::try_join!(Stack::alone(&sandbox), Cluster::start(&sandbox))?;
    let admin = admin(&sandbox, &stack, &cluster).await?;

    stack.tick().await.unwrap_err();
    let report = Report::of(&admin).await?;
    report.says(
        "reconciler",
        "fault",
        &["could not reach the cluster", "SubnetIds"],
    );
    report.says("kubeconfig", "not_run", &["another cluster"]);
    report.says("instance-types", "fault", &["nothing to lend"]);
    report.says("ssh-ports", "not_run", &["no ready host"]);

    // Repeated, because the schedule may write over it.
    let at = Timestamp::now() - SignedDuration::from_mins(20);
    let stale = Health {
        at,
        contact: Contact::Made,
        ..stack.store().health().await?.context("no report")?
    };
    let is_named = async || {
        stack.store().put_health(&stale).await?;
        Report::of(&admin)
            .await?
            .1
            .remove("reconciler")
            .filter(|said| said.contains("last ran 2"))
            .context("not yet")
    };
    assert!(
        sandbox
            .wait_until("the silence is named", is_named)
            .await?
            .contains("schedule")
    );

    let blind = admin.with("KUBECONFIG", "/nonexistent");
    let ran = blind.attempt("berth doctor --skip reconciler").await?;
    assert_eq!(ran.status, Some(2), "{ran:#?}");
    assert_eq!(
        ran.out
            .lines()
            .filter(|line| line.starts_with("ok "))
            .collect::<Vec<_>>(),
        ["ok       dead-letters"]
    );
    Ok(())
}

#[tokio::test]
async fn functions_that_cannot_sign_in_are_named() -> Result<()> {
    // The authenticator of another lab's cluster does not know this lab's keys, as if the access
    // entries were missing.
    let sandbox = Sandbox::new()?;
    let other = Sandbox::new()?;
    let cluster = Cluster::start(&other).await?;
    let address @ ClusterAddress { endpoint, .. } = &cluster.address;
    let stack = Stack::deploy(&sandbox, address, endpoint).await?;

    stack.tick().await.unwrap_err();

    let report = Report::of(&admin(&sandbox, &stack, &cluster).await?).await?;
    report.says(
        "reconciler",
        "fault",
        &["could not sign in", "access entries"],
    );
    Ok(())
}
