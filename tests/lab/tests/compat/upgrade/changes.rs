//! What the checkout does with the reservations that a release started.

use anyhow::{Context, Result, ensure};
use berth_lab::real::Key;
use jiff::Timestamp;
use serde_json::Value;

use super::installation::{Installation, Shells, id};
use super::shell::Shell;

/// Two minutes. It has to outlast the upgrade, which takes a few seconds.
const SHORT_LEASE_HOURS: f64 = 2.0 / 60.0;

/// The lease that starts before the upgrade and ends after it.
pub struct ShortLease {
    reservation: Value,
    pub shell: Shell,
}

pub async fn start_short_lease(installation: &Installation) -> Result<ShortLease> {
    let ada = &installation.old.ada;
    let reservation = ada
        .json(&format!(
            "berth reserve a10g --name short --hours {SHORT_LEASE_HOURS}"
        ))
        .await?;
    Ok(ShortLease {
        reservation,
        shell: installation.shell(ada, "berth ssh short").await?,
    })
}

pub async fn the_short_lease_expires(installation: &Installation, lease: ShortLease) -> Result<()> {
    let ended = installation
        .wait_for(id(&lease.reservation), "expired")
        .await?;
    assert!(
        time(&ended["ended_at"])? >= time(&lease.reservation["expires_at"])?,
        "{ended}"
    );
    lease.shell.closes().await
}

pub async fn extend_and_share(installation: &Installation, shells: &mut Shells) -> Result<()> {
    let ada = &installation.new.ada;
    let guest = Key::generate(&installation.lab.sandbox).await?;
    for name in ["work", "group"] {
        let before = ada.json(&format!("berth show {name}")).await?;
        let after = ada.json(&format!("berth extend {name} --hours 2")).await?;
        assert_eq!(
            time(&after["expires_at"])?
                .duration_since(time(&before["expires_at"])?)
                .as_mins(),
            120
        );

        let logins = guest_logins(&before, &guest)?;
        for login in &logins {
            assert!(ada.fails(255, login).await?.contains("Permission denied"));
        }
        ada.run(&format!(
            "berth share {name} --key {}.pub",
            guest.path.display()
        ))
        .await?;
        for login in &logins {
            installation
                .lab
                .sandbox
                .wait_until("the guest can log in", async || ada.run(login).await)
                .await?;
        }
    }
    assert_eq!(ada.run("berth ssh work -- printenv NOTE").await?, "kept\n");
    assert_eq!(
        shells.group.ask("ssh -n node-0 printenv NODE_RANK").await?,
        "0"
    );
    Ok(())
}

pub async fn the_queue_moves_in_its_old_order(installation: &Installation) -> Result<()> {
    let ada = &installation.new.ada;
    ada.run("berth cancel holder").await?;
    installation
        .wait_for(id(&ada.json("berth show first").await?), "active")
        .await?;
    assert_eq!(
        installation
            .shell(ada, "berth ssh first")
            .await?
            .ask("whoami")
            .await?,
        "dev"
    );
    assert_eq!(
        ada.json("berth show second").await?["waiting"]["position"],
        1
    );
    assert_eq!(
        ada.json("berth cancel second").await?["status"],
        "cancelled"
    );
    Ok(())
}

pub async fn gpu_dev_extends(installation: &Installation) -> Result<()> {
    let id = installation.gpu_dev_id().await?;
    installation
        .grace
        .run(&format!("gpu-dev edit {id} --no-interactive --extend 2"))
        .await?;
    assert_eq!(
        installation
            .new
            .admin
            .json(&format!("berth show {id}"))
            .await?["duration_hours"],
        3.0
    );
    gpu_dev_lists(installation, &id, "active").await
}

/// Ends the reservations that have shells open. Their hosts and their disk then serve new ones.
pub async fn cancel_and_reuse(installation: &Installation, shells: Shells) -> Result<()> {
    let ada = &installation.new.ada;
    let gpu_dev_id = installation.gpu_dev_id().await?;
    ada.run("berth cancel work && berth cancel group").await?;
    installation
        .grace
        .run(&format!("gpu-dev cancel {gpu_dev_id} --force"))
        .await?;
    installation.wait_for(&gpu_dev_id, "cancelled").await?;
    tokio::try_join!(
        shells.work.closes(),
        shells.group.closes(),
        shells.gpu_dev.closes()
    )?;
    gpu_dev_lists(installation, &gpu_dev_id, "cancelled").await?;

    for line in [
        "a10g --disk work --name work-again",
        "h100 --nodes 2 --name group-again",
    ] {
        installation
            .wait_for(
                id(&ada.json(&format!("berth reserve {line} --no-wait")).await?),
                "active",
            )
            .await?;
    }
    assert_eq!(
        installation
            .shell(ada, "berth ssh work-again")
            .await?
            .ask("cat file")
            .await?,
        "before"
    );
    Ok(())
}

async fn gpu_dev_lists(installation: &Installation, id: &str, status: &str) -> Result<()> {
    let is_listed = async || {
        let list = installation.grace.run("gpu-dev list").await?;
        ensure!(
            list.lines()
                .any(|line| line.contains(&id[..8]) && line.contains(status)),
            "{list}"
        );
        Ok(())
    };
    installation
        .lab
        .sandbox
        .wait_until(&format!("gpu-dev lists {id} as {status}"), is_listed)
        .await
}

/// For each node of a reservation, a line that logs in with only this key.
pub fn guest_logins(reservation: &Value, key: &Key) -> Result<Vec<String>> {
    let endpoints = reservation["details"]["connection"]["endpoints"]
        .as_array()
        .context("it has no endpoints")?;
    let options = "-F /dev/null -oIdentitiesOnly=yes -oStrictHostKeyChecking=no \
                   -oUserKnownHostsFile=/dev/null";
    let login = |endpoint: &Value| {
        format!(
            "ssh {options} -i {} -p {} dev@{} true",
            key.path.display(),
            endpoint["port"],
            endpoint["address"]
        )
    };
    Ok(endpoints.iter().map(login).collect())
}

fn time(value: &Value) -> Result<Timestamp> {
    Ok(value
        .as_str()
        .with_context(|| format!("{value} is not a time"))?
        .parse()?)
}
