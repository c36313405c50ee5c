//! The API against its own OpenAPI document.

use anyhow::{Result, ensure};
use berth_lab::{FakeNode, Lab, User, checkout, tools};

/// In a lab of its own, since it reserves and drains whatever it can think of.
#[tokio::test]
async fn schemathesis_finds_no_fault() -> Result<()> {
    let lab = Lab::start(&[FakeNode::new("p5.48xlarge")?]).await?;
    let user = User::sign_in(
        &lab.sandbox,
        &lab.stack,
        "fuzzer",
        &[&lab.stack.outputs.user_policy_arn],
    )
    .await?;
    lab.stack
        .configure(&format!("access.admins = [{:?}]", user.id))
        .await?;
    lab.stack.tick().await?;

    let mut python = user.command(tools::SCHEMATHESIS.program("python").await?);
    let ran = python
        .arg(checkout::script("check_api.py"))
        .arg(&lab.stack.outputs.api_url)
        .output()
        .await?;

    let report = String::from_utf8_lossy(&ran.stdout);
    ensure!(
        ran.status.success(),
        "{report}\n{}",
        String::from_utf8_lossy(&ran.stderr)
    );
    eprintln!("{report}");
    // Had every request been turned away at the door, there would have been no fault to find.
    assert!(
        !user
            .run("berth list --all")
            .await?
            .starts_with("No reservations")
    );
    Ok(())
}
