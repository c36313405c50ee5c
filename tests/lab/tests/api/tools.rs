//! The wrappers over ssh. The editor and JupyterLab are stand-ins.

use std::net::TcpListener;
use std::process::Stdio;

use anyhow::{Context, Result};
use berth_lab::{RealLab, User};
use tokio::io::{AsyncBufReadExt, BufReader};

use crate::with_lab;

/// It connects as VS Code does: by the host's name alone, with the user's ssh settings.
pub const EDITOR: &str = "#!/bin/sh\n[ \"$1\" = --remote ] && exec ssh -F ~/.ssh/config \"${2#ssh-remote+}\" ls \"$3\"\n";

pub fn free_port() -> Result<u16> {
    Ok(TcpListener::bind("127.0.0.1:0")?.local_addr()?.port())
}

async fn copies_and_edits(user: &User) -> Result<()> {
    user.run("mkdir src && echo one > 'src/a b' && echo two > ./odd:name")
        .await?;
    user.run("berth cp src ./odd:name : && berth cp 'bench:src/a b' bench:odd:name src/..")
        .await?;
    assert_eq!(
        user.run("cat 'a b'; berth ssh -- cat odd:name").await?,
        "one\ntwo\n"
    );
    assert!(
        user.fails(2, "berth cp src other")
            .await?
            .contains("ID:PATH")
    );

    std::fs::write(user.home.join("editor"), EDITOR)?;
    user.run("chmod +x editor").await?;
    assert_eq!(
        user.run("berth code --editor ./editor --folder src")
            .await?,
        "a b\n"
    );
    assert!(
        user.fails(2, "berth code --editor ./none")
            .await?
            .contains("berth-bench")
    );
    Ok(())
}

pub async fn get(lab: &RealLab, port: u16, path: &str) -> Result<String> {
    let client = reqwest::Client::builder().no_proxy().build()?;
    let url = format!("http://127.0.0.1:{port}/{path}");
    let answers = async || {
        Ok(client
            .get(&url)
            .send()
            .await?
            .error_for_status()?
            .text()
            .await?)
    };
    lab.sandbox.wait_until("the tunnel answers", answers).await
}

async fn forwards(lab: &RealLab, user: &User) -> Result<()> {
    user.run("berth ssh -- 'python3 -m http.server --bind 127.0.0.1 6006 >/dev/null 2>&1 &'")
        .await?;
    for start in ["forward", "ssh -N -L"] {
        let port = free_port()?;
        let mut tunnel = user.command("berth");
        let _tunnel = tunnel
            .args(start.split(' '))
            .arg(format!("{port}:6006"))
            .stderr(Stdio::null())
            .spawn()?;
        assert_eq!(get(lab, port, "src/a%20b").await?, "one\n");
    }
    Ok(())
}

async fn serves_notebooks(lab: &RealLab, user: &User) -> Result<()> {
    let port = free_port()?;
    let missing = user
        .fails(127, &format!("berth jupyter --port {port}"))
        .await?;
    assert!(missing.contains("pip install"), "{missing}");

    std::fs::write(
        user.home.join("jupyter-lab"),
        include_str!("jupyter-lab.sh"),
    )?;
    user.run("chmod +x jupyter-lab && berth ssh -- mkdir -p .local/bin && berth cp jupyter-lab :.local/bin").await?;
    let mut jupyter = user.command("berth");
    let mut jupyter = jupyter
        .args(["jupyter", "--port", &port.to_string()])
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()?;
    let mut said = String::new();
    BufReader::new(jupyter.stdout.take().context("no output")?)
        .read_line(&mut said)
        .await?;
    let (_, token) = said
        .trim()
        .split_once("/lab?token=")
        .context(said.clone())?;
    assert_eq!(
        (token.len(), get(lab, port, "lab").await?.as_str()),
        (32, token)
    );

    let command_lines = async || {
        user.run("berth ssh -- 'cat /proc/[0-9]*/cmdline; true'")
            .await
    };
    let running = command_lines().await?;
    assert!(
        running.contains("served") && !running.contains(token),
        "{running}"
    );
    jupyter.kill().await?;
    let has_stopped = async || {
        anyhow::ensure!(!command_lines().await?.contains("served"), "it still runs");
        Ok(())
    };
    lab.sandbox
        .wait_until("the server stops with the command", has_stopped)
        .await
}

#[test]
fn files_an_editor_ports_and_notebooks_reach_the_pod() -> Result<()> {
    with_lab(async |lab| {
        let user = lab.user("maker").await?;
        user.run("berth reserve a10g --name bench").await?;
        lab.sandbox
            .wait_until("ssh answers", async || user.run("berth ssh -- true").await)
            .await?;
        copies_and_edits(&user).await?;
        forwards(lab, &user).await?;
        serves_notebooks(lab, &user).await?;
        user.run("berth cancel").await.map(drop)
    })
}
