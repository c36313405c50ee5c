//! The operator's commands.

use anyhow::{Context, Result};
use berth_core::reservation::Status;
use berth_lab::User;
use berth_lab::real::images;
use serde_json::{Value, json};

use crate::{TRIAL, with_lab};

#[test]
fn an_admin_applies_settings_and_drains_a_host() -> Result<()> {
    with_lab(async |lab| {
        let admin = lab.operator("admin").await?;
        let settings = lab
            .stack
            .settings(&format!("access.admins = [{:?}]", admin.id))?;
        std::fs::write(admin.home.join("berth.toml"), &settings)?;

        assert!(
            admin
                .fails(2, "echo 'limit.x = 1' | berth config apply -")
                .await?
                .contains("unknown field `limit`")
        );
        admin.run("berth config apply berth.toml").await?;
        assert!(
            admin
                .fails(2, "true | berth config apply -")
                .await?
                .contains("was empty")
        );
        let without_admins = "grep -v admins berth.toml | berth config apply - --dry-run";
        let rehearsal = admin.run(without_admins).await?;
        assert!(
            rehearsal.starts_with("- access.admins = [")
                && rehearsal.contains("is removed from access.admins"),
            "{rehearsal}"
        );
        assert_eq!(admin.run("berth config show").await?, settings);
        let whoami = admin.json("berth whoami").await?;
        assert_eq!(
            (&whoami["owner"], &whoami["is_admin"]),
            (&json!(admin.id), &json!(true))
        );

        let hosts = admin.json("berth hosts --type l40s").await?;
        let host = hosts["hosts"][0]["name"].as_str().unwrap();
        admin
            .run(&format!("berth hosts drain {host} --reason 'new driver'"))
            .await?;
        let user = lab.user("waiter").await?;
        let waiting = user.json("berth reserve l40s --no-wait").await?;
        assert!(
            waiting["waiting"]["reason"]["message"]
                .as_str()
                .unwrap()
                .contains("new driver"),
            "{waiting}"
        );

        admin.run(&format!("berth hosts restore {host}")).await?;
        let id = waiting["reservation_id"].as_str().unwrap();
        lab.wait_for(id, Status::Active).await?;
        admin.run(&format!("berth cancel {id}")).await?;
        assert!(
            user.run(&format!("berth show {id}"))
                .await?
                .contains("Cancelled by an admin.")
        );
        Ok(())
    })
}

#[test]
fn a_trial_reports_what_a_user_would_get_and_releases_it() -> Result<()> {
    with_lab(async |lab| {
        let operator = lab.operator("trier").await?;
        operator
            .run("mkdir .ssh && ssh-keygen -q -t ed25519 -N '' -f .ssh/id_ed25519")
            .await?;
        let trial = async |hardware: &str| {
            let ran = operator
                .attempt(&format!(
                    "berth doctor --skip ssh-ports --trial {hardware} -o json"
                ))
                .await?;
            let report: Value =
                serde_json::from_str(&ran.out).with_context(|| format!("{ran:#?}"))?;
            let checks = report["checks"].as_array().context("no checks")?;
            let named = |name: &str| {
                checks
                    .iter()
                    .find(|finding| finding["check"] == name)
                    .with_context(|| format!("no check is named {name}"))
            };
            assert_eq!(named("bucket")?["verdict"], "ok", "{report}");
            let finding = named("trial")?;
            anyhow::Ok((
                format!("{} {}", finding["verdict"], finding["messages"]),
                report["trial"].clone(),
            ))
        };

        // The lab's default image has no EFA software, and no device plugin hides a pod's
        // neighbours' GPUs.
        let (whole, part) = tokio::try_join!(trial(TRIAL), trial("g5.48xlarge:1"))?;

        let (said, facts) = whole;
        assert!(
            said.starts_with("\"fault\"")
                && said.contains("tell the operator")
                && !said.contains("sees"),
            "{said}"
        );
        assert_eq!(
            (facts["gpus"].as_array().unwrap().len(), &facts["image"]),
            (8, &json!(images::SHELL))
        );
        assert_eq!(facts["efa_verdict"]["code"], "efa_passed");
        assert!(
            part.0.contains("The pod sees 8 GPUs, and was granted 1."),
            "{part:?}"
        );
        let left = operator.json("berth list").await?;
        assert_eq!(left["reservations"], json!([]));
        Ok(())
    })
}

#[test]
fn a_stored_reservation_can_be_replayed_once() -> Result<()> {
    with_lab(async |lab| {
        let policies = lab.stack.outputs.admin_policies();
        let user = User::sign_in(&lab.sandbox, &lab.stack, "replayer", &policies).await?;
        let user = user.with("KUBECONFIG", &lab.cluster.kubeconfig);
        let first = user.json("berth reserve a100:2 --env A=b").await?;
        user.run("berth event > event.json").await?;

        let second = &user.json("berth replay event.json").await?["reservations"][0];

        assert_ne!(second["reservation_id"], first["reservation_id"]);
        let record = lab
            .wait_for(second["reservation_id"].as_str().unwrap(), Status::Active)
            .await?;
        assert_eq!(
            (
                record.summary.resources.gpu_count,
                &*record.workload.env["A"]
            ),
            (2, "b")
        );
        user.run("berth replay event.json").await?;
        assert_eq!(
            user.json("berth list").await?["reservations"]
                .as_array()
                .unwrap()
                .len(),
            2
        );
        assert!(
            user.fails(1, "echo '{\"gpus\": 8}' | berth replay -")
                .await?
                .contains("gpu_count")
        );
        Ok(())
    })
}

#[test]
fn a_replay_refuses_a_kubeconfig_for_another_address_unless_told_of_a_tunnel() -> Result<()> {
    with_lab(async |lab| {
        let policies = lab.stack.outputs.admin_policies();
        let user = User::sign_in(&lab.sandbox, &lab.stack, "tunneller", &policies).await?;
        // The same server under another name, as a tunnel gives it.
        let mut kubeconfig: Value =
            serde_json::from_str(&std::fs::read_to_string(&lab.cluster.kubeconfig)?)?;
        let cluster = &mut kubeconfig["clusters"][0]["cluster"];
        cluster["server"] = cluster["server"]
            .as_str()
            .unwrap()
            .replace("127.0.0.1", "localhost")
            .into();
        cluster["tls-server-name"] = "127.0.0.1".into();
        let user = user.with(
            "KUBECONFIG",
            lab.sandbox
                .write("tunnel-kubeconfig", kubeconfig.to_string())?,
        );
        let request = json!({
            "reservation_id": "tunnelled",
            "gpu_type": "a100",
            "ssh_public_keys": [lab.key.public],
        });
        std::fs::write(user.home.join("request.json"), request.to_string())?;

        let refusal = user.fails(2, "berth replay request.json").await?;

        assert!(
            refusal.contains("leads to https://localhost")
                && refusal.contains("--skip-cluster-check"),
            "{refusal}"
        );
        assert!(lab.stack.record("tunnelled").await?.is_none());
        user.run("berth replay request.json --skip-cluster-check")
            .await?;
        lab.wait_for("tunnelled", Status::Active).await?;
        user.run("berth cancel tunnelled").await.map(drop)
    })
}
