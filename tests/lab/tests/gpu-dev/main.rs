//! The `gpu-dev` suite: the public client, unmodified and with no route out, against berth on real
//! nodes.
//!
//! The client exits 0 after most failures, so every test looks at what it printed, or at berth's
//! state.
#![allow(clippy::unwrap_used)]

mod command;
mod sdk;
mod view;

use std::ops::Deref;

use anyhow::{Result, ensure};
use berth_core::reservation::{Status, Summary};
use berth_lab::real;
use berth_lab::{FakeNode, RealLab, User, Version, tools};

fn with_lab(test: impl AsyncFnOnce(&'static RealLab) -> Result<()>) -> Result<()> {
    let start = async || {
        let nodes = ["g5.48xlarge", "p5.48xlarge", "p5.48xlarge"].map(FakeNode::new);
        let nodes = nodes.into_iter().collect::<Result<Vec<_>>>()?;
        let parameters = ["GpuDev=with-proxy"];
        let (lab, _) = tokio::try_join!(
            RealLab::start_with(&nodes, &parameters),
            tools::GPU_DEV.bin()
        )?;
        // Made-up hosts, for tests that never log in.
        let sliced = FakeNode::new("p6-b200.48xlarge")?.gpus(6).mig("1g.23gb", 4);
        for node in [
            FakeNode::new("c7i.8xlarge")?,
            FakeNode::new("p4d.24xlarge")?,
            FakeNode::new("g4dn.2xlarge")?,
            sliced,
        ] {
            lab.cluster.add_node(&node).await?;
        }
        lab.start_provisioner().await?;
        lab.stack.configure("storage.class = 'lab'").await?;
        lab.stack.tick().await?;
        Ok(lab)
    };
    real::in_shared_lab(start, test)
}

/// Someone who has set the client up as docs/operators/gpu-dev.md says, and has only its policy.
struct Client {
    user: User,
    lab: &'static RealLab,
}

impl Client {
    async fn new(lab: &'static RealLab, name: &str) -> Result<Self> {
        Ok(Self {
            user: lab.gpu_dev_user(name, &Version::Checkout).await?,
            lab,
        })
    }

    /// All that `gpu-dev LINE` printed, on one line.
    async fn says(&self, line: &str) -> Result<String> {
        let ran = self.attempt(&format!("exec 2>&1; gpu-dev {line}")).await?;
        Ok(ran.out.split_whitespace().collect::<Vec<_>>().join(" "))
    }

    async fn reserve(&self, options: &str) -> Result<String> {
        self.says(&format!(
            "reserve --no-interactive --no-connect -h 1 {options}"
        ))
        .await
    }

    /// Their reservations that have not ended.
    async fn live(&self) -> Result<Vec<Summary>> {
        let store = self.lab.stack.store();
        let mut live = Vec::new();
        for id in store.own_ids(&self.id.as_str().into(), "").await? {
            live.extend(
                store
                    .record(&id)
                    .await?
                    .map(|stored| stored.value.summary)
                    .filter(|summary| !summary.status().is_ended()),
            );
        }
        Ok(live)
    }

    /// Reserves, and gives the one reservation that they then have.
    async fn active(&self, options: &str) -> Result<Summary> {
        let said = self.reserve(options).await?;
        let mut live = self.live().await?;
        ensure!(said.contains("eservation complete!"), "{said}");
        ensure!(
            live.len() == 1 && live[0].status() == Status::Active,
            "{said}\n{live:?}"
        );
        Ok(live.remove(0))
    }

    async fn cancel(&self, typed: &str, summary: &Summary) -> Result<()> {
        self.says(&format!("cancel {typed} --force")).await?;
        self.lab
            .wait_for(&summary.id, Status::Cancelled)
            .await
            .map(drop)
    }

    /// Repeats a line until it prints these words.
    async fn comes_to_say(&self, line: &str, words: &str) -> Result<String> {
        let says_it = async || {
            let said = self.says(line).await?;
            ensure!(said.contains(words), "{said}");
            Ok(said)
        };
        self.lab
            .sandbox
            .wait_until(&format!("`gpu-dev {line}` says {words}"), says_it)
            .await
    }
}

impl Deref for Client {
    type Target = User;

    fn deref(&self) -> &User {
        &self.user
    }
}
