//! A local AWS and a real Kubernetes control plane, on loopback, without root or Docker.
//!
//! [`Lab`] starts everything. A test that needs less makes a [`Sandbox`] and starts only a
//! [`Stack`] or a [`Cluster`] in it. Any number of labs can run at once. [`RealLab`] adds nodes
//! that run pods, and needs root.

pub mod aws;
pub mod checkout;
pub mod cluster;
pub mod command;
pub mod manual;
pub mod package;
pub mod real;
pub mod release;
pub mod tools;

mod certificates;
mod delivery;
mod github;
mod kubelet;
mod node;
mod sandbox;
mod session;
mod skip;
mod stack;
mod user;
mod version;

use anyhow::{Context, Result, ensure};
use berth_core::reservation::{Record, Status};

pub use crate::cluster::{Cluster, ClusterAddress};
pub use crate::delivery::{Delivery, failed_message_ids, sqs_event};
pub use crate::github::GitHub;
pub use crate::kubelet::{Fate, Kubelet};
pub use crate::node::FakeNode;
pub use crate::real::RealLab;
pub use crate::sandbox::Sandbox;
pub use crate::session::Session;
pub use crate::stack::{Outputs, Stack};
pub use crate::user::{Ran, User};
pub use crate::version::Version;

/// berth, deployed and signed in to a cluster. Dropping it ends all of it.
pub struct Lab {
    /// The queues, the table and the functions.
    pub stack: Stack,
    /// Reports on the pods of made-up nodes.
    pub kubelet: Kubelet,
    /// The control plane.
    pub cluster: Cluster,
    /// Where the functions look for users' keys.
    pub github: GitHub,
    /// Logs, and waiting.
    pub sandbox: Sandbox,
}

impl Lab {
    /// Starts a lab whose cluster has these nodes.
    pub async fn start(nodes: &[FakeNode]) -> Result<Self> {
        Self::start_in(Sandbox::new()?, nodes, &[]).await
    }

    /// A lab without nodes, whose `audit.log` has a line for each call that a function makes to
    /// Kubernetes.
    pub async fn start_audited() -> Result<Self> {
        let sandbox = Sandbox::new()?;
        let omitted = ["ResponseStarted", "ResponseComplete"];
        let rules = [serde_json::json!({
            "level": "Metadata",
            "userGroups": [cluster::GROUP],
            "omitStages": omitted,
        })];
        let policy =
            serde_json::json!({"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "rules": rules});
        sandbox.write("audit.json", policy.to_string())?;
        let flags = [
            "--audit-policy-file=audit.json".into(),
            format!("--audit-log-path={}/audit.log", sandbox.logs().display()),
        ];
        Self::start_in(sandbox, &[], &flags).await
    }

    async fn start_in(sandbox: Sandbox, nodes: &[FakeNode], flags: &[String]) -> Result<Self> {
        let github = GitHub::start(&sandbox).await?;
        let cluster = Cluster::start_with(&sandbox, &Version::Checkout, flags).await?;
        for node in nodes {
            cluster.add_node(node).await?;
        }
        let kubelet = Kubelet::start(&sandbox, &cluster)?;
        let stack = Stack::deploy(&sandbox, &cluster.address, &github.url).await?;
        Ok(Self {
            stack,
            kubelet,
            cluster,
            github,
            sandbox,
        })
    }

    /// Waits until a reservation has this status. One that ends in another way fails the wait at
    /// once.
    pub async fn wait_for(&self, id: &str, status: Status) -> Result<Record> {
        let has_arrived = async || {
            let record = self.stack.record(id).await?.context("it has no record")?;
            let now = record.summary.status();
            ensure!(
                now == status || now.is_ended(),
                "it is {now}: {:?}",
                record.history.last()
            );
            Ok(record)
        };
        let record = self
            .sandbox
            .wait_until(&format!("{id} is {status}"), has_arrived)
            .await?;
        let now = record.summary.status();
        let logs = self.sandbox.logs().display();
        ensure!(
            now == status,
            "{id} is {now}: {:?}; see the logs in {logs}",
            record.reason
        );
        Ok(record)
    }

    /// Waits until the processor has dealt with every message that was sent.
    pub async fn wait_for_empty_queue(&self) -> Result<()> {
        let is_empty = async || {
            let backlog = self.stack.backlog().await?;
            ensure!(backlog == 0, "{backlog} messages are left");
            Ok(())
        };
        self.sandbox
            .wait_until("the request queue is empty", is_empty)
            .await
    }
}
