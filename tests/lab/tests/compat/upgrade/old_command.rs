//! The released `berth` command against the upgraded stack, on reservations that the checkout
//! wrote.

use anyhow::Result;
use berth_lab::real::Key;
use serde_json::Value;

use super::changes::guest_logins;
use super::installation::{Installation, id};
use crate::json::items;

pub async fn serves_a_user(installation: &Installation) -> Result<()> {
    let ada = &installation.old.ada;
    assert!(
        ada.run("berth reserve a10g --dry-run")
            .await?
            .starts_with("It would start now.")
    );
    assert!(ada.fails(1, "berth reserve h10:8").await?.contains("h100"));

    let late = ada
        .json("berth reserve a10g --name late --hours 1 --disk spare")
        .await?;
    assert_eq!(
        installation
            .shell(ada, "berth ssh late")
            .await?
            .ask("whoami")
            .await?,
        "dev"
    );
    assert_eq!(
        ada.json("berth extend late --hours 1").await?["duration_hours"],
        2.0
    );
    let guest = Key::generate(&installation.lab.sandbox).await?;
    ada.run(&format!(
        "berth share late --key {}.pub",
        guest.path.display()
    ))
    .await?;
    let login = &guest_logins(&late, &guest)?[0];
    installation
        .lab
        .sandbox
        .wait_until("the guest can log in", async || ada.run(login).await)
        .await?;
    assert_eq!(
        ada.json("berth reserve t4 --name behind --no-wait").await?["waiting"]["position"],
        1
    );

    for (line, expected) in [
        ("berth list --all", "group-again"),
        ("berth show behind", "queued"),
        ("berth show group-again", "berth ssh group-again"),
        ("berth avail", "h100"),
        ("berth timeline h100", "ada"),
        ("berth usage -o csv", "h100"),
        ("berth disk create later && berth disk list", "later"),
        ("berth ssh-config", "berth-late"),
    ] {
        let screen = ada.run(line).await?;
        assert!(
            screen.contains(expected),
            "`{line}` does not say {expected}:\n{screen}"
        );
    }
    for name in ["behind", "late"] {
        assert_eq!(
            ada.json(&format!("berth cancel {name}")).await?["status"],
            "cancelled"
        );
    }

    ada.run("mkdir job && cd job && echo sent > in && berth run a10g -- cp in out")
        .await?;
    assert_eq!(ada.run("cat job/out").await?, "sent\n");
    Ok(())
}

/// `doctor`, `config` and `replay` go to the table, not the API.
pub async fn serves_an_admin(installation: &Installation) -> Result<()> {
    let old = &installation.old.admin;
    let new = &installation.new.admin;

    // Each version reads the settings that the other applied, and the functions obey them.
    for (writer, reader, hours) in [(new, old, 20), (old, new, 10)] {
        let mut settings: toml::Table = writer.run("berth config show").await?.parse()?;
        settings.extend(format!("limits.longest_lease = '{hours}h'").parse::<toml::Table>()?);
        std::fs::write(writer.home.join("berth.toml"), settings.to_string())?;
        writer.run("berth config apply berth.toml").await?;
        assert_eq!(reader.run("berth config show").await?, settings.to_string());
        reader
            .run(&format!("berth reserve a10g --hours {hours} --dry-run"))
            .await?;
        reader
            .fails(
                1,
                &format!("berth reserve a10g --hours {} --dry-run", hours + 1),
            )
            .await?;
    }

    let hosts = old.json("berth hosts --type a10g").await?;
    let host = hosts["hosts"][0]["name"].as_str().unwrap();
    old.run(&format!("berth hosts drain {host} --reason 'new driver'"))
        .await?;
    assert!(old.run("berth hosts").await?.contains("new driver"));
    old.run(&format!("berth hosts restore {host}")).await?;

    // The released engine plans a pool that the checkout wrote, and the checkout then follows its
    // pod.
    let original = new
        .json("berth reserve a10g --name original --env FROM=replay")
        .await?;
    old.run("berth event original > event.json").await?;
    let replayed = replay(installation).await?;
    assert_ne!(id(&replayed), id(&original));
    installation.wait_for(id(&replayed), "active").await?;
    assert_eq!(id(&replay(installation).await?), id(&replayed));
    let mut shell = installation
        .shell(new, &format!("berth ssh {}", id(&replayed)))
        .await?;
    assert_eq!(shell.ask("printenv FROM").await?, "replay");

    installation.lab.stack.tick().await?;
    for admin in [old, new] {
        let report = admin.json("berth doctor").await?;
        let checks = items(&report["checks"]);
        assert!(
            !checks.is_empty() && checks.iter().all(|check| check["verdict"] == "ok"),
            "{report}"
        );
    }
    Ok(())
}

async fn replay(installation: &Installation) -> Result<Value> {
    Ok(installation
        .old
        .admin
        .json("berth replay event.json")
        .await?["reservations"][0]
        .take())
}
