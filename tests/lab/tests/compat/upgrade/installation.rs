//! A release, its users, and what they hold when it is upgraded.

use anyhow::{Context, Result, bail};
use berth_lab::real::{self, RealNode, images};
use berth_lab::{FakeNode, RealLab, User, Version, package, tools};
use serde_json::{Value, json};

use super::shell::Shell;
use crate::json::items;

/// The people with one version of the `berth` command.
pub struct Users {
    pub ada: User,
    pub admin: User,
}

pub struct Installation {
    pub lab: RealLab,
    /// With the released command.
    pub old: Users,
    /// The same people, with the checkout's command.
    pub new: Users,
    /// Has the gpu-dev client.
    pub grace: User,
}

/// Opened under the release.
pub struct Shells {
    pub work: Shell,
    /// On the group's second node.
    pub group: Shell,
    pub gpu_dev: Shell,
}

impl Installation {
    pub async fn start(release: &Version) -> Result<Self> {
        // Built now, so that the upgrade does not compile while a short lease runs.
        for function in package::FUNCTIONS {
            Version::Checkout.function(function).await?;
        }
        let nodes = ["p5.48xlarge", "p5.48xlarge", "g5.48xlarge", "g4dn.xlarge"].map(FakeNode::new);
        let nodes = nodes.into_iter().collect::<Result<Vec<_>>>()?;
        let start = RealLab::start_at(release, &nodes, &["GpuDev=with-proxy"]);
        let (lab, _) = tokio::try_join!(start, tools::GPU_DEV.bin())?;
        lab.nodes
            .iter()
            .try_for_each(RealNode::start_cuda_quickly)?;
        lab.start_provisioner().await?;
        declare_efa_plugin(&lab).await?;

        let admin = User::sign_in(
            &lab.sandbox,
            &lab.stack,
            "admin",
            &lab.stack.outputs.admin_policies(),
        )
        .await?;
        let admin = admin
            .with("KUBECONFIG", &lab.cluster.kubeconfig)
            .with_programs(&tools::NODES.bin().await?)?;
        let new = Users {
            ada: lab.user("ada").await?,
            admin,
        };
        let old = Users {
            ada: new.ada.with_version(release).await?,
            admin: new.admin.with_version(release).await?,
        };
        let released_berth = release.binary("berth").await?;
        for user in [&old.ada, &old.admin] {
            assert_eq!(
                user.run("command -v berth").await?.trim(),
                released_berth.to_string_lossy()
            );
        }
        let grace = lab.gpu_dev_user("grace", release).await?;

        let settings = format!(
            "storage.class = {:?}\naccess.admins = [{:?}]",
            real::STORAGE_CLASS,
            new.admin.id
        );
        lab.stack
            .configure_by_command(&lab.sandbox, release, &settings)
            .await?;
        lab.stack.tick().await?;
        old.ada
            .run("mkdir .ssh && ssh-keygen -q -t ed25519 -N '' -f .ssh/id_ed25519")
            .await?;
        Ok(Self {
            lab,
            old,
            new,
            grace,
        })
    }

    /// Makes reservations in every state, with the released command.
    pub async fn fill(&self) -> Result<Shells> {
        let ada = &self.old.ada;
        ada.run("berth reserve a10g --name cancelled && berth cancel cancelled")
            .await?;
        ada.fails(
            1,
            &format!("berth reserve a10g --name failed --image {}", images::PAUSE),
        )
        .await?;
        let expired = ada
            .json("berth reserve a10g --name expired --hours 0.001 --no-wait")
            .await?;

        ada.run("berth reserve t4 --name holder").await?;
        for name in ["first", "second"] {
            assert_eq!(
                ada.json(&format!("berth reserve t4 --name {name} --no-wait"))
                    .await?["status"],
                "queued"
            );
        }

        ada.run("berth disk create spare --gib 10").await?;
        ada.run("berth reserve a10g --name work --disk work --hours 4 --env NOTE=kept")
            .await?;
        let mut work = self.shell(ada, "berth ssh work").await?;
        work.ask("echo before > file").await?;
        ada.run("berth reserve h100 --nodes 2 --name group --hours 4")
            .await?;
        let group = self.shell(ada, "berth ssh group --node 1").await?;

        self.grace
            .run("gpu-dev reserve --no-interactive --no-connect --no-persist -h 1 -t a10g -g 1")
            .await?;
        let gpu_dev = self
            .shell(
                &self.grace,
                &format!("gpu-dev connect {}", self.gpu_dev_id().await?),
            )
            .await?;

        self.wait_for(id(&expired), "expired").await?;
        Ok(Shells {
            work,
            group,
            gpu_dev,
        })
    }

    pub async fn shell(&self, user: &User, login: &str) -> Result<Shell> {
        Shell::open(&self.lab.sandbox, user, login).await
    }

    /// Waits until a reservation has this status, and returns it. Ticks spare the wait for the
    /// schedule.
    pub async fn wait_for(&self, id: &str, status: &str) -> Result<Value> {
        let has_status = async || {
            let shown = self.old.admin.json(&format!("berth show {id}")).await?;
            if shown["status"] != status {
                self.lab.stack.tick().await?;
                bail!("{shown}");
            }
            Ok(shown)
        };
        self.lab
            .sandbox
            .wait_until(&format!("{id} is {status}"), has_status)
            .await
    }

    /// Of every reservation, ended or not, sorted.
    pub async fn reservation_ids(&self) -> Result<Vec<String>> {
        let mut ids: Vec<_> = self
            .reservations()
            .await?
            .iter()
            .map(|one| id(one).to_owned())
            .collect();
        ids.sort();
        Ok(ids)
    }

    pub async fn gpu_dev_id(&self) -> Result<String> {
        let reservations = self.reservations().await?;
        let hers = reservations
            .iter()
            .find(|one| one["owner"] == *self.grace.id);
        Ok(id(hers.context("gpu-dev has reserved nothing")?).to_owned())
    }

    async fn reservations(&self) -> Result<Vec<Value>> {
        Ok(
            items(&self.old.admin.json("berth list --everyone --all").await?["reservations"])
                .to_vec(),
        )
    }
}

pub fn id(reservation: &Value) -> &str {
    reservation["reservation_id"].as_str().unwrap()
}

/// `berth doctor` looks for the plugin's DaemonSet. This one runs on no node.
async fn declare_efa_plugin(lab: &RealLab) -> Result<()> {
    let labels = json!({"app": "efa"});
    let container =
        json!({"name": "main", "image": "lab.invalid/aws-efa-k8s-device-plugin:v0.5.10"});
    let pod = json!({"nodeSelector": {"on": "no-node"}, "containers": [container]});
    let spec = json!({
        "selector": {"matchLabels": labels},
        "template": {"metadata": {"labels": labels}, "spec": pod},
    });
    let set = json!({
        "apiVersion": "apps/v1",
        "kind": "DaemonSet",
        "metadata": {"name": "efa"},
        "spec": spec,
    });
    lab.sandbox.write("efa-plugin.json", set.to_string())?;
    lab.cluster
        .kubectl(&[
            "apply",
            "--namespace=kube-system",
            "--filename=efa-plugin.json",
        ])
        .await
        .map(drop)
}
