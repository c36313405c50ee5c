//! The shared lab, and reservations in it.

use anyhow::{Context, Result};
use berth_core::reservation::{Record, Status};
use berth_lab::real::{self, Login, RealNode};
use berth_lab::{FakeNode, RealLab};
use serde_json::{Value, json};

/// Most tests take one of its eight GPUs.
pub const SHARED: &str = "g5.48xlarge";
/// There are two, for which tests queue.
pub const WHOLE: &str = "p5.48xlarge";
/// There are two, for the one test that breaks a host.
pub const BREAKABLE: &str = "p4d.24xlarge";
/// For the one test that extends a lease, which would be refused if another test were waiting for
/// its host.
pub const UNCONTESTED: &str = "g4dn.xlarge";

pub fn with_lab(test: impl AsyncFnOnce(&'static RealLab) -> Result<()>) -> Result<()> {
    let start = async || {
        let nodes = [BREAKABLE, BREAKABLE, WHOLE, WHOLE, SHARED, UNCONTESTED].map(FakeNode::new);
        RealLab::start(&nodes.into_iter().collect::<Result<Vec<_>>>()?).await
    };
    real::in_shared_lab(start, test)
}

/// It is cancelled when dropped, so that a test that fails keeps no other waiting.
pub struct Reservation {
    pub id: &'static str,
    lab: &'static RealLab,
}

impl Reservation {
    /// Asks for one GPU of the shared host, unless `fields` says otherwise.
    pub async fn send(lab: &'static RealLab, id: &'static str, fields: Value) -> Result<Self> {
        let reservation = Self { id, lab };
        let defaults = json!({"gpu_type": SHARED, "ssh_public_keys": [lab.key.public]});
        lab.stack
            .send(reservation.message(&[defaults, fields]))
            .await?;
        Ok(reservation)
    }

    pub async fn amend(&self, fields: Value) -> Result<()> {
        self.lab.stack.send(self.message(&[fields])).await.map(drop)
    }

    pub async fn reaches(&self, status: Status) -> Result<Record> {
        self.lab.wait_for(self.id, status).await
    }

    /// The way in to its first node, once it is active.
    pub async fn login(&self) -> Result<Login<'static>> {
        let record = self.reaches(Status::Active).await?;
        let login = self.lab.login(&record, 0)?;
        // berth cannot see when kube-proxy has opened a NodePort.
        if !record.summary.seats()[0].on_host_network() {
            login.wait_for("true").await?;
        }
        Ok(login)
    }

    /// The node of its first seat, once it is active.
    pub async fn node(&self) -> Result<&'static RealNode> {
        let record = self.reaches(Status::Active).await?;
        self.lab
            .nodes
            .iter()
            .find(|node| node.name == record.summary.seats()[0].host)
            .context("it is on no real node")
    }

    fn message(&self, parts: &[Value]) -> Value {
        let mut message = json!({"reservation_id": self.id, "user_id": "ada"});
        for (name, value) in parts.iter().filter_map(Value::as_object).flatten() {
            message[name] = value.clone();
        }
        message
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        tokio::spawn({
            let lab = self.lab;
            let cancel = self.message(&[json!({"type": "cancellation"})]);
            async move { lab.stack.send(cancel).await }
        });
    }
}
