//! A lab whose nodes run pods: a kubelet, containerd and kube-proxy in namespaces of their own. It
//! needs root.
//!
//! Each node has a public address on the machine's loopback, and berth is set to hand those out. So
//! any process can reach both the lab's services and a reservation's sshd, with no wrapper.

mod gpu_dev;
mod machine;
mod network;
mod node;
mod provisioner;
mod registry;
mod shared;
mod ssh;

use std::ffi::{OsStr, OsString};
use std::ops::Deref;
use std::path::PathBuf;
use std::{env, iter};

use anyhow::{Context, Result};
use futures::future::try_join_all;
use tokio::process::Command;
use tokio::sync::OnceCell;

pub use self::machine::{obstacle, runs_here};
use self::network::Network;
pub(crate) use self::network::is_real;
pub use self::node::RealNode;
pub use self::provisioner::STORAGE_CLASS;
pub use self::registry::Outage;
pub use self::shared::in_shared_lab;
pub use self::ssh::{Key, Login};
use crate::stack::Deployment;
use crate::{Cluster, FakeNode, GitHub, Kubelet, Lab, Sandbox, Stack, User, Version, tools};

/// The lab's images. The registry has all but the last, and every real node starts with all but the
/// last two.
pub mod images {
    /// Debian with bash, tar, rsync, sudo, Python, libfabric and OpenSSH, and no `dev`. It is every type's
    /// default, and the EFA check's.
    pub const SHELL: &str = "lab.invalid/shell:1";
    /// The same with a locked `dev` of its own, whose id is 1000, and with bash as /bin/sh.
    pub const OWN_DEV: &str = "lab.invalid/own-dev:1";
    /// [`SHELL`] with Open MPI.
    pub const MPI: &str = "lab.invalid/mpi:1";
    /// Debian without OpenSSH, which its apt can install without a network.
    pub const DEBIAN: &str = "lab.invalid/debian:1";
    /// A shell, but neither OpenSSH nor a package manager.
    pub const BUSYBOX: &str = "lab.invalid/busybox:1";
    /// Nothing but /bin/sleep.
    pub const PAUSE: &str = "lab.invalid/pause:1";
    /// [`SHELL`] with one more layer, which holds /etc/pulled. Only the registry has it.
    pub const PULLED: &str = "lab.invalid/pulled:1";
    /// The registry answers that it has no such image.
    pub const MISSING: &str = "lab.invalid/missing:1";
}

/// The template's default. With less, a slow start would be left to the next tick.
const WATCH_SECONDS: u32 = 45;

/// A [`Lab`] with real nodes. Made-up ones can be added to its cluster too.
pub struct RealLab {
    /// In the order in which they were asked for.
    pub nodes: Vec<RealNode>,
    /// A key to put in requests. [`Self::login`] uses it.
    pub key: Key,
    /// A folder that is at this same path on every node, for hostPath and local volumes.
    pub shared: PathBuf,
    network: Network,
    programs: PathBuf,
    island: OnceCell<OsString>,
    lab: Lab,
}

impl RealLab {
    /// Starts a lab with a real node for each description. Ask [`runs_here`] first.
    pub async fn start(nodes: &[FakeNode]) -> Result<Self> {
        Self::start_with(nodes, &[]).await
    }

    /// The same, with more of the stack's parameters, each as NAME=VALUE.
    pub async fn start_with(nodes: &[FakeNode], parameters: &[&str]) -> Result<Self> {
        Self::start_at(&Version::Checkout, nodes, parameters).await
    }

    /// The same, for any version of berth.
    pub async fn start_at(
        version: &Version,
        nodes: &[FakeNode],
        parameters: &[&str],
    ) -> Result<Self> {
        let (programs, _) = tokio::try_join!(tools::NODES.bin(), tools::DEBIAN.prefix())?;
        let sandbox = Sandbox::new()?;
        let shared = sandbox.folder("shared")?;
        let github = GitHub::start(&sandbox).await?;
        let cluster = Cluster::start_with(&sandbox, version, &[network::node_port_flag()]).await?;
        let network = Network::start(&sandbox, &cluster).await?;

        let boot = |(node, number): (_, _)| {
            RealNode::start(
                &sandbox,
                &cluster,
                &network,
                &shared,
                (node, FakeNode::efa_count(node)),
                number,
            )
        };
        let settings = settings()?;
        let deployment = Deployment {
            version,
            watch_seconds: WATCH_SECONDS,
            parameters,
            settings: &settings,
        };
        let (nodes, mut stack, ()) = tokio::try_join!(
            try_join_all(nodes.iter().zip(1..).map(boot)),
            Stack::deploy_with(&sandbox, &cluster.address, &github.url, deployment),
            registry::start(&sandbox, &network),
        )?;
        let bucket = network.relay_in("s3-relay", stack.aws.port()).await?;
        if matches!(version, Version::Checkout) {
            stack
                .keep_setting(&format!("jobs.s3_endpoint = 'http://{bucket}'"))
                .await?;
        }
        let key = Key::generate(&sandbox).await?;
        let kubelet = Kubelet::start(&sandbox, &cluster)?;
        Ok(Self {
            nodes,
            key,
            shared,
            network,
            programs,
            island: OnceCell::new(),
            lab: Lab {
                stack,
                kubelet,
                cluster,
                github,
                sandbox,
            },
        })
    }

    /// Upgrades a release to the checkout, in the order that docs/operators/upgrade.md gives.
    pub async fn upgrade(&mut self) -> Result<()> {
        self.cluster.apply_infra(crate::cluster::NAMESPACE).await?;
        self.lab.stack = self.stack.upgrade(&self.sandbox).await?;
        Ok(())
    }

    /// A process on this machine that ends with the lab. It finds the lab's AWS, and ssh and rsync
    /// on its PATH.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let inherited = env::var_os("PATH").unwrap_or_default();
        let path =
            env::join_paths(iter::once(self.programs.clone()).chain(env::split_paths(&inherited)));
        let mut command = Command::from(self.sandbox.command(program));
        command
            .env("PATH", path.unwrap_or(inherited))
            .envs(self.stack.aws.environment())
            .kill_on_drop(true);
        command
    }

    /// Adds a node with this many EFA devices, which it advertises only after
    /// [`RealNode::report_efa`].
    pub async fn launch(&self, node: &FakeNode, efa: u32, number: u32) -> Result<RealNode> {
        let silent = node.clone().efa(0);
        RealNode::start(
            &self.sandbox,
            &self.cluster,
            &self.network,
            &self.shared,
            (&silent, efa),
            number,
        )
        .await
    }

    /// A developer with the stack's user policy, who has ssh and rsync but no key yet.
    pub async fn user(&self, name: &str) -> Result<User> {
        let user = User::sign_in(
            &self.sandbox,
            &self.stack,
            name,
            &[&self.stack.outputs.user_policy_arn],
        )
        .await?;
        user.with_programs(&self.programs)
    }

    /// An operator with the stack's admin policy and the cluster's kubeconfig too.
    pub async fn operator(&self, name: &str) -> Result<User> {
        let policies = [
            &*self.stack.outputs.user_policy_arn,
            &self.stack.outputs.admin_policy_arn,
        ];
        let user = User::sign_in(&self.sandbox, &self.stack, name, &policies).await?;
        user.with("KUBECONFIG", &self.cluster.kubeconfig)
            .with_programs(&self.programs)
    }

    /// Gives a user ssh, and moves them to a network with no route to anything but the lab's AWS
    /// and its ssh ports.
    pub async fn cut_off(&self, user: User) -> Result<User> {
        let port = self.stack.aws.port();
        let flag = self
            .island
            .get_or_try_init(|| self.network.island(port))
            .await?;
        user.in_namespace(flag.clone())
            .with_programs(&self.programs)
    }

    /// Has nftables drop all traffic between the two nodes of each pair, and no other.
    pub async fn cut_links(&self, pairs: &[(&RealNode, &RealNode)]) -> Result<()> {
        let ends = pairs
            .iter()
            .flat_map(|(one, other)| [(one, other), (other, one)]);
        let rules: String = ends
            .map(|(from, to)| {
                format!(
                    "ip saddr {} ip daddr {} drop; ",
                    from.private_address, to.private_address
                )
            })
            .collect();
        let script = format!(
            "table bridge cuts {{ }}; delete table bridge cuts; \
             table bridge cuts {{ chain forward {{ type filter hook forward priority 0; {rules} }}; }}"
        );
        self.nft(&script).await
    }

    /// Runs an nftables script on the nodes' network.
    async fn nft(&self, script: &str) -> Result<()> {
        let mut nft = self.command_inside("chroot");
        nft.arg(tools::DEBIAN.prefix().await?.join("root"))
            .args(["/usr/sbin/nft", script]);
        crate::command::output(&mut nft).await.map(drop)
    }

    /// A process on the nodes' network. It reaches private and pod addresses, but not the machine's
    /// loopback.
    pub fn command_inside(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = self.command("nsenter");
        command.arg(self.network.nsenter_flag()).arg(program);
        command
    }
}

impl Deref for RealLab {
    type Target = Lab;

    fn deref(&self) -> &Lab {
        &self.lab
    }
}

fn settings() -> Result<String> {
    let catalogue: toml::Table = include_str!("../../../shared/core/catalogue.toml").parse()?;
    let names = catalogue
        .get("images")
        .and_then(toml::Value::as_table)
        .context("the catalogue has no images")?
        .keys();
    let images: String = names
        .map(|name| format!("catalogue.images.{name}.reference = {:?}\n", images::SHELL))
        .collect();
    Ok(images + "access.ssh_address = \"public\"")
}

fn file(name: &str) -> PathBuf {
    crate::checkout::path("tests/lab/real").join(name)
}
