//! The manual's first page and its recipes, run from their pages. The editor and JupyterLab are
//! stand-ins.

use std::process::Stdio;

use anyhow::{Context, Result};
use berth_lab::manual::{Page, save};
use berth_lab::{RealLab, User};
use tokio::io::{AsyncBufReadExt, BufReader};

use crate::tools::{EDITOR, free_port, get};
use crate::with_lab;

/// kube-proxy may open a NodePort a moment after the reservation is ready.
async fn until_ssh_answers(lab: &RealLab, user: &User) -> Result<()> {
    let log_in = async || user.run("berth ssh -- true").await;
    lab.sandbox
        .wait_until("ssh answers", log_in)
        .await
        .map(drop)
}

#[test]
fn the_first_ten_minutes() -> Result<()> {
    with_lab(async |lab| {
        let user = lab.user("recipe-start").await?;
        let page = Page::read("start.md")?;
        assert!(page.run(&user, "See what is free").await?.contains("a10g"));
        page.run(&user, "Reserve a GPU").await?;
        until_ssh_answers(lab, &user).await?;
        assert!(page.run(&user, "Log in").await?.contains("dev\n"));
        assert!(
            page.run(&user, "Give it back")
                .await?
                .contains("Cancelled first")
        );
        let output = page.run(&user, "Run a job").await?;
        assert!(
            output.contains("training\n") && output.contains("loss 0.1"),
            "{output}"
        );
        Ok(())
    })
}

#[test]
fn vs_code() -> Result<()> {
    with_lab(async |lab| {
        let user = lab.user("recipe-code").await?;
        std::fs::write(user.home.join("code"), EDITOR)?;
        user.run("chmod +x code").await?;
        let user = user.clone().with_programs(&user.home)?;
        let page = Page::read("recipes/vscode.md")?.with(" --disk work", "")?;
        user.run("mkdir -p project/my-project; touch project/my-project/train.py")
            .await?;

        page.run(&user, "Reserve a GPU").await?;
        until_ssh_answers(lab, &user).await?;
        assert_eq!(page.run(&user, "Open the editor").await?, "train.py\n");
        page.run(&user, "When you are done").await.map(drop)
    })
}

#[test]
fn jupyter() -> Result<()> {
    with_lab(async |lab| {
        let user = lab.user("recipe-jupyter").await?;
        let port = free_port()?;
        let page = Page::read("recipes/jupyter.md")?
            .with(" --disk work", "")?
            .with("pip install jupyterlab", "install jupyter-lab /usr/bin")?
            .with("--port 8888", &format!("--port {port}"))?;

        page.run(&user, "Reserve a GPU").await?;
        until_ssh_answers(lab, &user).await?;
        save(&user, "jupyter-lab", include_str!("jupyter-lab.sh"))?;
        user.run("berth cp project/jupyter-lab :").await?;
        page.run(&user, "Install JupyterLab").await?;

        let line = format!("exec {}", page.block("Start it", "sh")?);
        let mut shell = user.command("sh");
        let mut server = shell
            .args(["-c", &line])
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()?;
        let mut link = String::new();
        BufReader::new(server.stdout.take().context("no output")?)
            .read_line(&mut link)
            .await?;
        let (_, token) = link.trim().split_once("?token=").context(link.clone())?;
        assert_eq!(get(lab, port, "lab").await?, token);
        server.kill().await?;
        page.run(&user, "When you are done").await.map(drop)
    })
}

#[test]
fn a_booking() -> Result<()> {
    with_lab(async |lab| {
        let user = lab.user("recipe-booking").await?;
        let page = Page::read("recipes/booking.md")?.with("h100", "a100")?;
        page.run(&user, "Book the time").await?;
        let booking = user.json("berth show demo").await?;
        assert_eq!(booking["waiting"]["reason"]["code"], "booked");
        assert!(
            page.run(&user, "If plans change")
                .await?
                .contains("Cancelled demo")
        );
        Ok(())
    })
}

#[test]
fn python_through_the_queue_and_the_api() -> Result<()> {
    with_lab(async |lab| {
        let python = berth_lab::tools::PYTHON.bin().await?;
        let user = lab.user("recipe-python").await?.with_programs(&python)?;

        let page = Page::read("recipes/python-queue.md")?;
        save(&user, "send_job.py", page.block("Send a job", "python")?)?;
        page.run(&user, "Send a job").await?;
        let is_recorded = async || user.run("berth show from-queue").await;
        lab.sandbox
            .wait_until("the job is recorded", is_recorded)
            .await?;
        assert!(page.run(&user, "Follow it").await?.contains("seed 7\n"));

        let page = Page::read("recipes/python-api.md")?;
        save(
            &user,
            "berth_api.py",
            page.block("A small client", "python")?,
        )?;
        save(
            &user,
            "run_job.py",
            page.block("Run a job and read its log", "python")?,
        )?;
        let output = page.run(&user, "Run a job and read its log").await?;
        assert!(
            output.contains("succeeded") && output.contains("seed 7\n"),
            "{output}"
        );
        Ok(())
    })
}
