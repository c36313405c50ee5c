//! The command as researchers install it.

use std::process::Stdio;

use anyhow::{Context, Result, ensure};

use crate::with_lab;

#[test]
#[ignore = "it needs a wheel, whose path is in BERTH_WHEEL, and building one takes minutes"]
fn the_wheel_reserves_and_logs_in_from_a_fresh_venv() -> Result<()> {
    let wheel = std::env::var("BERTH_WHEEL").context("set BERTH_WHEEL")?;
    with_lab(async |lab| {
        let user = lab.user("researcher").await?;
        user.run("python3 -m venv venv").await?;
        let mut pip = user.command("venv/bin/pip");
        let installed = pip
            .args(["install", "--no-index", &wheel])
            .stdout(Stdio::null())
            .status()
            .await?;
        ensure!(installed.success(), "pip failed");
        let programs = user.home.join("venv/bin");
        let user = user.with_programs(&programs)?;
        assert!(
            user.run("command -v berth")
                .await?
                .ends_with("venv/bin/berth\n")
        );

        user.run("berth reserve a10g").await?;
        let is_in = async || user.run("berth ssh -- id -un").await;
        assert_eq!(lab.sandbox.wait_until("ssh answers", is_in).await?, "dev\n");
        user.run("berth cancel").await.map(drop)
    })
}
