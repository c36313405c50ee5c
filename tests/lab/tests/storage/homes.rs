//! One user's disk, from one reservation to the next.

use anyhow::{Context, Result, ensure};
use berth_core::reservation::Status;
use berth_lab::real::images;
use serde_json::Value;

use crate::{disk, inside, until_free, with_lab};

fn id(reservation: &Value) -> &str {
    reservation["reservation_id"].as_str().unwrap_or_default()
}

#[test]
fn files_outlive_a_cancel_an_expiry_and_a_killed_function() -> Result<()> {
    with_lab(async |lab| {
        let user = lab.user("keeper").await?;
        let card = user
            .run("berth reserve a10g --disk work --name one")
            .await?;
        assert!(
            card.contains("new and empty") && card.contains("on the disk work"),
            "{card}"
        );
        inside(lab, &user, "one", "echo one > log; sudo touch roots").await?;
        assert!(
            user.fails(1, "berth disk delete work")
                .await?
                .contains("holds the disk work")
        );
        user.run("berth cancel one").await?;

        // In another pool, and in an image whose own dev has another id.
        let second = user
            .json(&format!(
                "berth reserve l4 --disk work --name two --hours 0.012 --image {}",
                images::OWN_DEV
            ))
            .await?;
        assert_eq!(second["details"]["warnings"], serde_json::json!([]));
        assert_eq!(
            inside(lab, &user, "two", "echo two >> log; stat -c %U log roots").await?,
            "dev\nroot\n"
        );
        let has_expired = async || {
            lab.stack.tick().await?;
            ensure!(
                lab.stack
                    .record(id(&second))
                    .await?
                    .is_some_and(|record| record.summary.status() == Status::Expired)
            );
            Ok(())
        };
        lab.sandbox
            .wait_until("it has expired", has_expired)
            .await?;

        // The reconciler that is following its pod dies. The tick has to take over.
        let third = user
            .json("berth reserve a10g --disk work --name three --no-wait")
            .await?;
        let has_a_claim = async || {
            lab.stack
                .record(id(&third))
                .await?
                .and_then(|record| record.summary.allocation().cloned())
                .context("it waits")
        };
        lab.sandbox.wait_until("it is granted", has_a_claim).await?;
        assert!(lab.stack.kill_every("reconciler", &lab.sandbox).await? > 0);
        let is_active = async || {
            lab.stack.tick().await?;
            ensure!(
                lab.stack
                    .record(id(&third))
                    .await?
                    .is_some_and(|record| record.summary.status() == Status::Active)
            );
            Ok(())
        };
        lab.sandbox.wait_until("it is active", is_active).await?;
        assert_eq!(inside(lab, &user, "three", "cat log").await?, "one\ntwo\n");
        user.run("berth cancel three").await.map(drop)
    })
}

#[test]
fn two_pools_race_for_one_disk_and_take_turns() -> Result<()> {
    with_lab(async |lab| {
        let user = lab.user("racer").await?;
        user.run(
            "mkdir .ssh; ssh-keygen -q -t ed25519 -N '' -f .ssh/id_ed25519; berth disk create \
             prize --gib 10",
        )
        .await?;
        let reserve = async |pool| {
            user.json(&format!(
                "berth reserve {pool} --disk prize --name {pool} --no-wait"
            ))
            .await
        };
        let both = <[_; 2]>::from(tokio::try_join!(reserve("a10g"), reserve("l4"))?);

        let holder = async || {
            disk(&user, "prize").await?["held_by"]
                .as_str()
                .map(str::to_owned)
                .context("it is free")
        };
        let holder = lab.sandbox.wait_until("one has it", holder).await?;
        let [winner, loser] = if id(&both[0]) == holder {
            ["a10g", "l4"]
        } else {
            ["l4", "a10g"]
        };
        inside(lab, &user, winner, "echo first > turn").await?;
        let waiting = user.json(&format!("berth show {loser}")).await?;
        let reason = &waiting["waiting"]["reason"];
        assert!(
            reason["code"] == "disk_busy" && reason["message"].to_string().contains(&holder),
            "{waiting}"
        );

        user.run(&format!("berth cancel {winner}")).await?;
        assert_eq!(inside(lab, &user, loser, "cat turn").await?, "first\n");
        user.run("berth cancel").await.map(drop)
    })
}

#[test]
fn a_disk_pins_its_zone_and_says_so() -> Result<()> {
    with_lab(async |lab| {
        let (user, other) = tokio::try_join!(lab.user("pinned"), lab.user("neighbour"))?;
        let first = user.json("berth reserve t4 --disk here").await?;
        let zone = first["hosts"][0]["zone"]
            .as_str()
            .context("it has no zone")?;
        user.run("berth cancel").await?;
        assert_eq!(until_free(lab, &user, "here").await?["zone"], zone);
        other
            .run(&format!(
                "berth reserve t4 --node-label topology.kubernetes.io/zone={zone}"
            ))
            .await?;

        let waiting = &user.json("berth reserve t4 --disk here --no-wait").await?["waiting"];

        assert!(
            waiting["reason"]["code"] == "disk_zone"
                && waiting["reason"].to_string().contains(zone),
            "{waiting}"
        );
        other.run("berth cancel").await?;
        inside(lab, &user, "", "true").await?;
        assert_eq!(user.json("berth show").await?["hosts"][0]["zone"], zone);
        Ok(())
    })
}

#[test]
fn a_clone_is_a_copy_and_a_deleted_disk_comes_back_but_a_lost_one_is_never_empty() -> Result<()> {
    with_lab(async |lab| {
        let user = lab.user("cloner").await?;
        user.run("berth reserve a10g --disk source --name a")
            .await?;
        inside(lab, &user, "a", "echo before > file").await?;
        user.run("berth disk clone source copy").await?;
        let is_copied = async || {
            lab.stack.tick().await?;
            ensure!(disk(&user, "copy").await?["status"] == "free");
            Ok(())
        };
        lab.sandbox
            .wait_until("the copy is made", is_copied)
            .await?;
        user.run("berth ssh a -- 'echo after > file' && berth cancel a")
            .await?;

        assert!(
            user.run("berth disk delete copy")
                .await?
                .contains("berth disk restore copy")
        );
        assert!(
            user.fails(1, "berth reserve a10g --disk copy")
                .await?
                .contains("is deleted")
        );
        user.run("berth disk restore copy && berth reserve a10g --disk copy --name b")
            .await?;
        assert_eq!(inside(lab, &user, "b", "cat file").await?, "before\n");
        user.run("berth cancel b").await?;

        let claim = until_free(lab, &user, "source").await?["claim"]
            .as_str()
            .context("no claim")?
            .to_owned();
        lab.cluster
            .kubectl(&["delete", "persistentvolumeclaim", &claim])
            .await?;
        assert!(
            user.fails(1, "berth reserve a10g --disk source")
                .await?
                .contains("will not put an empty one")
        );
        assert!(
            !lab.cluster
                .kubectl(&["get", "persistentvolumeclaims"])
                .await?
                .contains(&claim)
        );
        Ok(())
    })
}

#[test]
fn a_disk_in_use_grows_and_never_shrinks() -> Result<()> {
    with_lab(async |lab| {
        let user = lab.user("hoarder").await?;
        user.run("berth disk create data --gib 10 && berth reserve l4 --disk data")
            .await?;
        let grown = user.json("berth disk resize data --gib 30").await?;
        assert_eq!(grown["size_gib"], 30);
        let claim = grown["claim"].as_str().unwrap();
        let asked = [
            "get",
            "pvc",
            claim,
            "-o",
            "jsonpath={.spec.resources.requests.storage}",
        ];
        assert_eq!(lab.cluster.kubectl(&asked).await?, "30Gi");
        assert!(
            user.fails(1, "berth disk resize data --gib 20")
                .await?
                .contains("can only grow")
        );
        let slip = user
            .attempt("berth reserve l4 --disk dtaa --dry-run")
            .await?;
        assert!(slip.err.contains("Did you mean \"data\"?"), "{slip:?}");
        user.run("berth cancel").await.map(drop)
    })
}
