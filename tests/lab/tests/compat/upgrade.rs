//! A release in use on real nodes, upgraded in place to the checkout.

mod changes;
mod installation;
mod old_command;
mod repeats;
mod shell;

use std::fs;

use anyhow::{Context, Result};
use berth_lab::{Version, package, real};
use serde_json::{Value, json};

use self::installation::{Installation, Shells};
use self::repeats::Repeats;
use crate::{for_each_release, test_name};

#[tokio::test(flavor = "multi_thread")]
async fn a_release_in_use_is_upgraded_in_place() -> Result<()> {
    if !real::runs_here(&test_name())? {
        return Ok(());
    }
    for_each_release(async |release| {
        let mut installation = Installation::start(release).await?;
        let logs = format!(
            "see the logs in {}",
            installation.lab.sandbox.logs().display()
        );
        use_and_upgrade(&mut installation, release)
            .await
            .context(logs)
    })
    .await
}

async fn use_and_upgrade(installation: &mut Installation, release: &Version) -> Result<()> {
    let repeats = Repeats::send(installation).await?;
    let mut shells = installation.fill().await?;
    assert_functions_run(installation, release).await?;
    installation.old.admin.run("berth doctor").await?;
    let ids = installation.reservation_ids().await?;
    let before = snapshot(installation, &ids).await?;
    let mut short_lease = changes::start_short_lease(installation).await?;

    installation.lab.upgrade().await?;

    short_lease.shell.assert_is_open().await?;
    assert_functions_run(installation, &Version::Checkout).await?;
    assert_eq!(snapshot(installation, &ids).await?, before);
    assert_shells_are_open(&mut shells).await?;
    installation.new.admin.run("berth doctor").await?;

    repeats.change_nothing(installation).await?;
    changes::extend_and_share(installation, &mut shells).await?;
    changes::the_queue_moves_in_its_old_order(installation).await?;
    changes::gpu_dev_extends(installation).await?;
    assert_shells_are_open(&mut shells).await?;
    changes::cancel_and_reuse(installation, shells).await?;

    old_command::serves_a_user(installation).await?;
    old_command::serves_an_admin(installation).await?;
    changes::the_short_lease_expires(installation, short_lease).await?;
    assert_eq!(installation.lab.stack.dead_letters().await?, [""; 0]);
    Ok(())
}

/// Calls every function, and then compares each of their processes with this version's binary.
async fn assert_functions_run(installation: &Installation, version: &Version) -> Result<()> {
    let stack = &installation.lab.stack;
    stack.deliver(&[]).await?;
    stack.tick().await?;
    installation.old.ada.run("berth list").await?;

    for function in package::FUNCTIONS {
        let expected = fs::read(version.function(function).await?)?;
        let mut running = stack.executables(&function.to_lowercase(), &installation.lab.sandbox)?;
        running.dedup();
        assert!(!running.is_empty(), "{function} has no process");
        for executable in running {
            let is_expected = fs::read(&executable)? == expected;
            assert!(
                is_expected,
                "{function} runs {}, not {}'s binary",
                executable.display(),
                version.name()
            );
        }
    }
    Ok(())
}

/// All that an upgrade must leave as it is. The released command reads it, and so leaves out any
/// new fields.
async fn snapshot(installation: &Installation, ids: &[String]) -> Result<Value> {
    let admin = &installation.old.admin;
    let mut reservations = serde_json::Map::new();
    for id in ids {
        let mut shown = admin.json(&format!("berth show {id}")).await?;
        // Sentences may be reworded, and the hosts of an ended reservation go when its pods have.
        let details = shown["details"].take();
        for field in [
            "connection",
            "image",
            "env_names",
            "ssh_public_keys",
            "github_users",
        ] {
            shown[field] = details[field].clone();
        }
        shown["reason"] = details["reason"]["code"].clone();
        shown["waiting"] = shown["waiting"]["position"].clone();
        if !shown["ended_at"].is_null() {
            shown["hosts"].take();
        }
        reservations.insert(id.clone(), shown);
    }
    let outputs = &installation.lab.stack.outputs;
    Ok(json!({
        "reservations": reservations,
        "disks": installation.old.ada.json("berth disk list").await?,
        "settings": admin.run("berth config show").await?,
        "addresses": [outputs.api_url, outputs.request_queue_url, outputs.table_name, outputs.user_policy_arn],
    }))
}

async fn assert_shells_are_open(shells: &mut Shells) -> Result<()> {
    for shell in [&mut shells.work, &mut shells.group, &mut shells.gpu_dev] {
        shell.assert_is_open().await?;
    }
    Ok(())
}
