//! `gpu-dev`, the command.

use anyhow::Result;
use berth_core::ids::DiskId;
use berth_core::reservation::Status;
use berth_lab::real::Key;

use crate::view::rows_of;
use crate::{Client, with_lab};

#[test]
fn one_gpu_from_reserve_to_cancel() -> Result<()> {
    with_lab(async |lab| {
        let ada = Client::new(lab, "ada").await?;
        let entry = ada.active("-t a10g -g 1 --no-persist").await?;
        let id8 = &entry.id[..8];

        let list = ada.says("list").await?;
        assert!(
            list.contains(id8) && list.contains("active") && list.contains("1x A10G"),
            "{list}"
        );
        let shown = ada.says(&format!("show {id8}")).await?;
        assert!(
            shown.contains("g5.48xlarge") && !shown.contains("Invalid"),
            "{shown}"
        );

        // Through the proxy, and then by the row's own command, with the host key pinned.
        let connect = format!("connect {id8} <<'END'\necho in as $(whoami)\nEND\n");
        ada.comes_to_say(&connect, "in as dev").await?;
        ada.run("rm .gpu-dev/*-sshconfig").await?;
        let said = ada.says(&connect).await?;
        assert!(
            said.contains("in as dev") && said.contains("StrictHostKeyChecking=yes"),
            "{said}"
        );

        let said = ada
            .says(&format!("edit {id8} --no-interactive --extend 2"))
            .await?;
        assert!(
            said.contains("Extended") && ada.live().await?[0].resources.lease.as_hours() == 3,
            "{said}"
        );
        let said = ada
            .says(&format!("edit {id8} --no-interactive --add-user nobody"))
            .await?;
        assert!(said.contains("GitHub has no user"), "{said}");
        let friend = Key::generate(&lab.sandbox).await?;
        lab.github.publish("Friend", &[&friend.public])?;
        let is_cleared = async || {
            anyhow::ensure!(!rows_of(lab, &entry.id).await?[0].contains_key("add_user_error"));
            Ok(())
        };
        lab.sandbox
            .wait_until("the old error has gone", is_cleared)
            .await?;
        let said = ada
            .says(&format!("edit {id8} --no-interactive --add-user Friend"))
            .await?;
        assert!(said.contains("added successfully"), "{said}");
        lab.login_with(&lab.wait_for(&entry.id, Status::Active).await?, 0, &friend)?
            .wait_for("true")
            .await?;

        ada.cancel(&entry.id[..4], &entry).await?;
        ada.comes_to_say("list", "cancelled").await.map(drop)
    })
}

#[test]
fn a_whole_host_and_then_sixteen_gpus() -> Result<()> {
    with_lab(async |lab| {
        let user = Client::new(lab, "big").await?;
        let whole = user.active("-t h100 -g 8 --no-persist").await?;
        assert!(whole.seats()[0].on_host_network());
        assert!(
            user.says(&format!(
                "connect {} <<'END'\necho by $FI_PROVIDER\nEND\n",
                whole.id
            ))
            .await?
            .contains("by efa")
        );
        user.cancel(&whole.id, &whole).await?;

        let group = user
            .active("-t h100 -g 16 --distributed --no-persist")
            .await?;
        assert_eq!(group.seats().len(), 2);
        let rows = rows_of(lab, &group.id).await?;
        let nodes: Vec<_> = rows
            .iter()
            .map(|row| row["reservation_id"].as_s().unwrap())
            .collect();
        for node in &nodes {
            let said = user
                .says(&format!("edit {node} --no-interactive --extend 1"))
                .await?;
            assert!(said.contains("Extended"), "{said}");
        }
        assert_eq!(user.live().await?[0].resources.lease.as_hours(), 2);

        user.cancel(&nodes[1][..8], &group).await?;
        assert!(
            !user
                .comes_to_say("list", "cancelled")
                .await?
                .contains("active")
        );
        Ok(())
    })
}

#[test]
fn a_cpu_host_a_mig_slice_and_a_small_t4() -> Result<()> {
    with_lab(async |lab| {
        let user = Client::new(lab, "small").await?;
        let table = user.says("avail").await?.to_lowercase();
        assert!(
            ["a10g", "h100", "b200-mig-1g", "cpu-x86"]
                .iter()
                .all(|name| table.contains(name)),
            "{table}"
        );
        for (options, resource) in [
            ("-t cpu-x86", None),
            ("-t b200-mig-1g -g 1", Some("nvidia.com/mig-1g.23gb")),
            ("-t t4-small -g 1", Some("nvidia.com/gpu")),
        ] {
            let entry = user.active(&format!("{options} --no-persist")).await?;
            assert_eq!(entry.seats()[0].resource.as_deref(), resource);
            user.cancel(&entry.id, &entry).await?;
        }
        Ok(())
    })
}

#[test]
fn every_refusal_ends_the_wait_and_says_why() -> Result<()> {
    with_lab(async |lab| {
        let user = Client::new(lab, "refused").await?;
        let refusals = [
            ("-t a10g -g 1 --jupyter", "runs no Jupyter"),
            (
                "-t h100 -g 16 --distributed --ref main",
                "no PyTorch checkout",
            ),
            ("-t h200 -g 1", "has no h200 hosts"),
            ("-t a10g -g 1 --dockerimage 'x[/y]'", "x(/y)"),
        ];
        for (options, words) in refusals {
            let said = user.reserve(&format!("{options} --no-persist")).await?;
            assert!(said.contains(words), "{options}: {said}");
        }
        assert_eq!(user.live().await?, []);
        Ok(())
    })
}

#[test]
fn a_disk_keeps_what_a_job_wrote() -> Result<()> {
    with_lab(async |lab| {
        let user = Client::new(lab, "keeper").await?;
        let said = user.says("disk create work").await?;
        assert!(said.contains("created successfully"), "{said}");

        user.run("mkdir job; echo input > job/in").await?;
        let job = "gpu-dev submit --gpu-type a10g --gpus 1 --disk work --runtime job -- sh -c 'cp \
                   in ~/kept; echo output > out; exit 3'";
        let ran = user.attempt(job).await?;
        assert_eq!(ran.status, Some(3), "{ran:#?}");
        assert_eq!(user.run("cat job/out").await?, "output\n");

        user.comes_to_say("disk list", "Available").await?;
        let entry = user.active("-t a10g -g 1 --disk work").await?;
        user.comes_to_say(
            &format!("connect {} <<'END'\necho kept $(cat kept)\nEND\n", entry.id),
            "kept input",
        )
        .await?;
        user.cancel(&entry.id, &entry).await?;

        user.comes_to_say("disk list", "Available").await?;
        let said = user.says("disk delete work -y").await?;
        let disk = lab
            .stack
            .store()
            .disk(&DiskId {
                owner: user.id.as_str().into(),
                name: "work".into(),
            })
            .await?
            .unwrap()
            .value;
        assert!(
            matches!(disk.state, berth_core::disk::State::Deleted { .. })
                && !said.contains("Timed out"),
            "{said}"
        );
        Ok(())
    })
}
