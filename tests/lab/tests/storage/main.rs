//! The `storage` suite: disks, shared claims and hosts from zero, on real nodes. All its tests
//! share one lab.

mod from_zero;
mod homes;
mod mirrors;
mod owners;
mod saving;

use anyhow::{Context, Result, ensure};
use berth_lab::real;
use berth_lab::{FakeNode, RealLab, User};
use serde_json::Value;

const SETTINGS: &str = r#"
hosts.autoscaled = { "p5.48xlarge" = 2 }
timing.plugin_allowance = "10m"
pods.service_account = "users"
pods.image_pull_secrets = ["registry"]
pods.mounts = [
    { claim = "efs", path = "/shared/all" },
    { claim = "efs", path = "/shared/me", per_owner = true },
]
[storage]
class = "lab"
keep_deleted = "1h"
"#;

fn with_lab(test: impl AsyncFnOnce(&'static RealLab) -> Result<()>) -> Result<()> {
    let start = async || {
        let [a10g, l4, t4] = ["g5.48xlarge", "g6.48xlarge", "g4dn.xlarge"].map(FakeNode::new);
        let t4 = t4?;
        // The pools a10g and l4 share a zone. t4 has one GPU in it, and one in another.
        let lab = RealLab::start(&[a10g?, l4?, t4.clone(), t4.zone("us-east-2b")]).await?;
        lab.start_provisioner().await?;
        lab.share_a_folder().await?;
        lab.cluster
            .kubectl(&["create", "serviceaccount", "users"])
            .await?;
        lab.stack.configure(SETTINGS).await?;
        lab.stack.tick().await?;
        Ok(lab)
    };
    real::in_shared_lab(start, test)
}

/// Runs a line in the user's reservation. berth cannot see when kube-proxy has opened a NodePort.
async fn inside(lab: &RealLab, user: &User, name: &str, line: &str) -> Result<String> {
    lab.sandbox
        .wait_until("ssh answers", async || {
            user.run(&format!("berth ssh {name} -- true")).await
        })
        .await?;
    user.run(&format!("berth ssh {name} -- '{line}'")).await
}

async fn disk(user: &User, name: &str) -> Result<Value> {
    let list = user.json("berth disk list").await?;
    let mut disks = list["disks"].as_array().into_iter().flatten();
    disks
        .find(|disk| disk["disk_name"] == name)
        .cloned()
        .with_context(|| format!("{name} is not in {list}"))
}

async fn until_free(lab: &RealLab, user: &User, name: &str) -> Result<Value> {
    let is_free = async || {
        let disk = disk(user, name).await?;
        ensure!(disk["status"] == "free", "{disk}");
        Ok(disk)
    };
    lab.sandbox
        .wait_until(&format!("{name} is free"), is_free)
        .await
}
