//! What is whose.

use anyhow::{Context, Result, ensure};
use berth_core::disk::{Disk, State};
use berth_core::ids::DiskId;
use jiff::Timestamp;

use berth_lab::{RealLab, User};

use crate::{SETTINGS, disk, inside, until_free, with_lab};

#[test]
fn nobody_reaches_anothers_disk_or_folder_until_an_admin_hands_it_over() -> Result<()> {
    with_lab(async |lab| {
        let (ada, bo, admin) =
            tokio::try_join!(lab.user("ada"), lab.user("bo"), lab.user("admin"))?;
        tokio::try_join!(
            ada.run("berth reserve a10g --disk home --name a"),
            bo.run("berth reserve a10g --disk home --name b")
        )?;
        inside(
            lab,
            &ada,
            "a",
            "echo hers | tee secret /shared/me/mine; sudo touch /shared/all/common",
        )
        .await?;
        let look = "ls secret /shared/me/mine /shared/all/common 2>/dev/null; touch /shared/me/his";
        assert_eq!(inside(lab, &bo, "b", look).await?, "/shared/all/common\n");
        let pods = lab
            .cluster
            .kubectl(&[
                "get",
                "pods",
                "-o",
                "jsonpath={.items[0].spec.serviceAccountName}",
            ])
            .await?;
        assert_eq!(pods, "users");
        tokio::try_join!(ada.run("berth cancel"), bo.run("berth cancel"))?;
        let hers = until_free(lab, &ada, "home").await?;
        assert_ne!(until_free(lab, &bo, "home").await?["claim"], hers["claim"]);

        let from = &ada.id;
        let to = &admin.id;
        for line in [
            "list --everyone".to_owned(),
            format!("delete home --owner {from}"),
            format!("give home --owner {from} --to {to}"),
        ] {
            assert!(
                bo.fails(1, &format!("berth disk {line}"))
                    .await?
                    .contains("Only an admin"),
                "{line}"
            );
        }
        let forged = serde_json::json!({
            "type": "delete_disk",
            "disk_name": "home",
            "owner": from,
            "user_id": from,
        });
        assert_eq!(
            lab.stack
                .deliver(&[berth_lab::Delivery {
                    sender: bo.id.clone(),
                    ..berth_lab::Delivery::new(forged)
                }])
                .await?,
            [""; 0]
        );
        assert_eq!(disk(&ada, "home").await?, hers);

        lab.stack
            .configure(&format!("access.admins = [{to:?}]\n{SETTINGS}"))
            .await?;
        admin
            .fails(1, "berth disk give home --owner ada --to nobody")
            .await?;
        admin
            .run(&format!("berth disk give home --owner ada --to {to}"))
            .await?;
        assert!(ada.run("berth disk list").await?.starts_with("No disks."));
        admin.run("berth reserve a10g --disk home --name c").await?;
        assert_eq!(inside(lab, &admin, "c", "cat secret").await?, "hers\n");
        offboards(lab, &admin, &ada).await?;
        admin.run("berth cancel c").await.map(drop)
    })
}

/// The lab has one list of admins, so this goes on from the test that sets it.
async fn offboards(lab: &RealLab, admin: &User, heir: &User) -> Result<()> {
    let leaver = lab.user("leaver").await?;
    leaver
        .run("berth reserve a10g --disk thesis --name last")
        .await?;
    inside(lab, &leaver, "last", "echo done > chapter").await?;
    leaver
        .run("mkdir job && cd job && berth submit a10g -- sleep 600")
        .await?;
    admin.run("berth share c leaver").await?;
    assert!(
        heir.fails(1, "berth offboard leaver")
            .await?
            .contains("Only an admin")
    );
    admin
        .fails(1, "berth offboard leaver --give-disks-to nobody")
        .await?;

    heir.run("berth disk create spare").await?;
    leaver.run("berth disk create spare").await?;
    assert!(
        admin
            .fails(1, "berth offboard leaver --give-disks-to ada")
            .await?
            .contains("has a disk spare too")
    );
    admin.run("berth disk delete spare --owner leaver").await?;

    let plan = admin
        .json("berth offboard leaver --give-disks-to ada --dry-run")
        .await?;
    for kind in ["jobs", "reservations", "shares", "disks"] {
        assert_eq!(plan[kind].as_array().map(Vec::len), Some(1), "{plan}");
    }
    assert_eq!(leaver.json("berth show last").await?["status"], "active");

    admin
        .run("berth offboard leaver --give-disks-to ada")
        .await?;
    let left = admin.json("berth offboard leaver --dry-run").await?;
    for kind in ["jobs", "reservations", "shares", "disks"] {
        assert_eq!(left[kind], serde_json::json!([]), "{left}");
    }
    assert_eq!(
        disk(heir, "thesis").await?["claim"]
            .as_str()
            .map(|claim| lab.folder_of(claim).exists()),
        Some(true)
    );
    Ok(())
}

#[test]
fn a_deleted_disk_is_erased_when_its_time_is_up_and_not_before() -> Result<()> {
    with_lab(async |lab| {
        let user = lab.user("tidy").await?;
        user.run("berth reserve l4 --disk old && berth cancel")
            .await?;
        let claim = until_free(lab, &user, "old").await?["claim"]
            .as_str()
            .context("no claim")?
            .to_owned();
        // By the queue, as the user.
        let delete = serde_json::json!({"type": "delete_disk", "disk_name": "old"});
        lab.stack
            .deliver(&[berth_lab::Delivery {
                sender: user.id.clone(),
                ..berth_lab::Delivery::new(delete)
            }])
            .await?;
        lab.sandbox
            .wait_until("a tick has run", async || lab.stack.tick().await)
            .await?;
        assert!(disk(&user, "old").await?["status"] == "deleted" && lab.folder_of(&claim).exists());

        let store = lab.stack.store();
        let now = Timestamp::now();
        let stored = store
            .disk(&DiskId {
                owner: user.id.as_str().into(),
                name: "old".into(),
            })
            .await?
            .context("it has no item")?;
        store
            .swap_disk(
                &stored,
                Disk {
                    state: State::Deleted { until: now },
                    ..stored.value.clone()
                },
                now,
            )
            .await?;

        let is_erased = async || {
            lab.stack.tick().await?;
            ensure!(!lab.folder_of(&claim).exists(), "its files are there");
            Ok(())
        };
        lab.sandbox.wait_until("it is erased", is_erased).await?;
        assert!(
            user.fails(1, "berth disk restore old")
                .await?
                .contains("no disk old")
        );
        Ok(())
    })
}
