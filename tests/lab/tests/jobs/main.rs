//! The `jobs` suite: the built command, the functions, the bucket and real nodes. All its tests but
//! those of grants share one lab.

mod grants;
mod recipes;
mod retries;
mod run;
mod submit;

use anyhow::{Context, Result, ensure};
use berth_lab::{FakeNode, RealLab, User, real};
use serde_json::{Value, json};

const SETTINGS: &str = r#"
pods.mounts = [{ claim = "efs", path = "/shared" }]
storage.class = "lab"
"#;

async fn start() -> Result<RealLab> {
    // One a10g host for most tests, two of l4 for groups, and two of t4, of which one gets lost.
    let nodes = [
        "g5.48xlarge",
        "g6.xlarge",
        "g6.xlarge",
        "g4dn.xlarge",
        "g4dn.xlarge",
    ]
    .map(FakeNode::new);
    let lab = RealLab::start(&nodes.into_iter().collect::<Result<Vec<_>>>()?).await?;
    lab.start_provisioner().await?;
    lab.share_a_folder().await?;
    lab.stack.configure(SETTINGS).await?;
    lab.stack.tick().await?;
    Ok(lab)
}

fn with_lab(test: impl AsyncFnOnce(&'static RealLab) -> Result<()>) -> Result<()> {
    real::in_shared_lab(start, test)
}

async fn holds_nothing(user: &User) -> Result<bool> {
    Ok(user.json("berth list").await?["reservations"] == json!([]))
}

/// Submits from the folder `job`, and returns the job's id.
async fn submit(user: &User, flags: &str, command: &str) -> Result<String> {
    let line = format!("mkdir -p job; cd job; berth submit {flags} -o json -- '{command}'");
    let job: Value = serde_json::from_str(&user.run(&line).await?)?;
    Ok(job["job_id"].as_str().context("it has no id")?.to_owned())
}

async fn until_logged(lab: &RealLab, user: &User, id: &str, text: &str) -> Result<()> {
    let has_logged = async || {
        tokio::time::sleep(std::time::Duration::from_secs(1)).await;
        let log = user.run(&format!("berth logs {id}")).await?;
        ensure!(log.contains(text), "its log is {log:?}");
        Ok(())
    };
    lab.sandbox
        .wait_until(&format!("{id} prints {text:?}"), has_logged)
        .await
}

/// Waits for the job's end, which must have this exit status, and returns the job.
async fn ends_with(user: &User, id: &str, status: i32) -> Result<Value> {
    let ran = user.attempt(&format!("berth wait {id} -o json")).await?;
    ensure!(
        ran.status == Some(status),
        "{ran:#?}\n{:#?}",
        user.attempt(&format!("berth logs {id}")).await?
    );
    Ok(serde_json::from_str(&ran.out)?)
}
