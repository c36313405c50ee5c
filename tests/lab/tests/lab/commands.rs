//! `cargo xtask`, as the README and the manual use it.

use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use berth_lab::{Delivery, Sandbox, checkout, command, real, sqs_event};
use tokio::process::Command;

use crate::messages::reserve;

/// xtask with a background lab of its own, which ends when the sandbox takes its folder away.
struct Xtask {
    binary: PathBuf,
    sandbox: Sandbox,
}

impl Xtask {
    async fn new() -> Result<Self> {
        Ok(Self {
            binary: checkout::build("xtask").await?,
            sandbox: Sandbox::new()?,
        })
    }

    fn command(&self, arguments: &[&str]) -> Command {
        let mut xtask = Command::new(&self.binary);
        xtask
            .args(arguments)
            .current_dir(self.sandbox.state())
            .env("BERTH_LAB_DIR", self.sandbox.state());
        xtask
    }

    async fn run(&self, arguments: &[&str]) -> Result<String> {
        command::output(&mut self.command(arguments)).await
    }

    /// What a shell has in a variable after `eval "$(cargo xtask lab env)"`.
    async fn variable(&self, name: &str) -> Result<String> {
        let script = format!("{}printf %s \"${name}\"", self.run(&["lab", "env"]).await?);
        command::output(Command::new("sh").arg("-c").arg(script)).await
    }
}

/// How many lines of a table have all these cells.
fn rows(table: &str, cells: &[&str]) -> usize {
    let has = |line: &str, wanted: &str| line.split(['│', '┆']).any(|cell| cell.trim() == wanted);
    table
        .lines()
        .filter(|line| cells.iter().all(|wanted| has(line, wanted)))
        .count()
}

#[tokio::test]
async fn the_demo_shows_what_became_of_each_event() -> Result<()> {
    let said = Xtask::new().await?.run(&["demo"]).await?;
    let (table, ending) = said.split_once("Logs: ").context("it names no logs")?;

    let counts = [
        &["active", "32"][..],
        &["active", "16"],
        &["active", "no"],
        &["failed"],
        &["queued"],
    ];
    assert_eq!(
        counts.map(|cells| rows(table, cells)),
        [2, 1, 2, 1, 0],
        "{table}"
    );
    assert_eq!(table.matches("ssh -p ").count(), 6, "{table}");
    assert_eq!(table.matches("ssh -p 2222 ").count(), 4, "{table}");
    assert!(table.contains("v0.5.10"), "{table}");
    let last_words = if real::obstacle().is_none() {
        "rank 1 of 2\n"
    } else {
        "so no sshd listens.\n"
    };
    assert!(ending.ends_with(last_words), "{ending}");
    Ok(())
}

#[tokio::test]
async fn replay_starts_a_lab_when_none_is_running() -> Result<()> {
    let xtask = Xtask::new().await?;
    xtask.sandbox.write(
        "event.json",
        sqs_event(&[Delivery::new(reserve("saved", "h100", 8))]).to_string(),
    )?;

    let table = xtask.run(&["replay", "event.json"]).await?;

    assert_eq!(rows(&table, &["event.json", "active", "32"]), 1, "{table}");
    Ok(())
}

#[tokio::test]
async fn replay_uses_the_running_lab_and_fails_when_a_record_does() -> Result<()> {
    let xtask = Xtask::new().await?;
    xtask
        .sandbox
        .write("first.json", reserve("first", "b300", 8).to_string())?;
    xtask
        .sandbox
        .write("second.json", reserve("second", "b300", 8).to_string())?;
    xtask
        .sandbox
        .write("same-id.json", reserve("first", "h100", 1).to_string())?;
    xtask
        .sandbox
        .write("invalid.yaml", "gpu_type: h100\ngpus: 8\n")?;
    xtask.sandbox.write(
        "unreadable.json",
        sqs_event(&[Delivery::new("not JSON")]).to_string(),
    )?;
    xtask.run(&["lab", "up"]).await?;
    let kubeconfig = xtask.variable("KUBECONFIG").await?;

    // The lab has one b300, so the second waits only if both went to the same lab.
    for (file, status, exit_code) in [
        ("first.json", "active", 0),
        ("second.json", "queued", 0),
        ("same-id.json", "failed", 1),
        ("invalid.yaml", "failed", 1),
        ("unreadable.json", "unprocessed", 1),
    ] {
        let output = xtask.command(&["replay", file]).output().await?;
        let table = String::from_utf8_lossy(&output.stdout);
        assert_eq!(
            (rows(&table, &[file, status]), output.status.code()),
            (1, Some(exit_code)),
            "{output:?}"
        );
    }

    xtask.run(&["lab", "down"]).await?;
    assert!(!Path::new(&kubeconfig).exists());
    assert!(xtask.run(&["lab", "env"]).await.is_err());
    Ok(())
}

#[tokio::test]
async fn a_lab_does_not_outlive_a_killed_owner() -> Result<()> {
    let xtask = Xtask::new().await?;
    let mut owner = xtask
        .command(&["lab", "serve"])
        .stderr(Stdio::null())
        .kill_on_drop(true)
        .spawn()?;
    let kubeconfig = xtask
        .sandbox
        .wait_until("the lab is up", async || xtask.variable("KUBECONFIG").await)
        .await?;
    let endpoint = xtask.variable("AWS_ENDPOINT_URL").await?;
    let ministack = endpoint.strip_prefix("http://").context("not a URL")?;
    TcpStream::connect(ministack)?;

    owner.kill().await?;

    let is_gone = async || {
        ensure!(
            TcpStream::connect(ministack).is_err(),
            "ministack still listens"
        );
        ensure!(!Path::new(&kubeconfig).exists(), "its state is still there");
        Ok(())
    };
    xtask.sandbox.wait_until("the lab is gone", is_gone).await?;
    assert!(xtask.run(&["lab", "env"]).await.is_err());
    Ok(())
}
