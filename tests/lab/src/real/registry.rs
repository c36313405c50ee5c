//! The image registry `lab.invalid`, and outages between it and a node.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use tokio::process::Command;

use super::network::{HUB, Network};
use super::{RealLab, RealNode, file};
use crate::{Sandbox, checkout, command, tools};

/// As in debian.sh and the folder real/registries.
pub(super) const HOST: &str = "lab.invalid";
/// As in registry.yaml.
const PORT: &str = "80";
/// Where the registry keeps its blobs and repositories, below its root.
const STORAGE: &str = "registry/docker/registry/v2";

/// Why a node cannot pull.
#[derive(Clone, Copy, Debug)]
pub enum Outage {
    /// The registry's port refuses the node's connections.
    Refused,
    /// The name server refuses the node's queries. Pods on the node's own network lose it too.
    Dns,
}

/// Starts Debian's docker-registry on the nodes' network. Its repositories are this lab's own copy.
pub(super) async fn start(sandbox: &Sandbox, network: &Network) -> Result<()> {
    let debian = tools::DEBIAN.prefix().await?;
    let storage = sandbox.folder(STORAGE)?;
    // Links to the blobs, in folders of this lab's own, so that it can add more.
    let mut link_blobs = Command::new("cp");
    link_blobs
        .arg("-RsT")
        .arg(debian.join(STORAGE).join("blobs"))
        .arg(storage.join("blobs"));
    command::output(&mut link_blobs).await?;
    copy_folder(
        debian.join(STORAGE).join("repositories"),
        storage.join("repositories"),
    )
    .await?;

    let mut registry = sandbox.command("nsenter");
    registry
        .arg(network.nsenter_flag())
        .arg(debian.join("root/usr/bin/docker-registry"));
    sandbox.serve("registry", registry.arg("serve").arg(file("registry.yaml")))?;
    let listens = async || {
        let mut probe = sandbox.command("nsenter");
        probe.arg(network.nsenter_flag()).args([
            "bash",
            "-c",
            &format!(": >/dev/tcp/{HUB}/{PORT}"),
        ]);
        command::output(&mut probe.into()).await
    };
    sandbox
        .wait_until("the registry listens", listens)
        .await
        .map(drop)
}

impl RealLab {
    /// Publishes a copy of [`super::images::PULLED`] as `lab.invalid/NAME:1`, and returns that
    /// reference.
    ///
    /// A node keeps what it has pulled, so in a shared lab only a new name is sure to reach the
    /// registry.
    pub async fn publish_image(&self, name: &str) -> Result<String> {
        let repositories = self.sandbox.state().join(STORAGE).join("repositories");
        ensure!(
            !repositories.join(name).exists(),
            "the registry already has an image called {name}"
        );
        copy_folder(repositories.join("pulled"), repositories.join(name)).await?;
        Ok(format!("{HOST}/{name}:1"))
    }

    /// The same, with one more layer of this many random megabytes, which no node can have.
    pub async fn publish_large_image(&self, name: &str, megabytes: u32) -> Result<String> {
        let reference = self.publish_image(name).await?;
        let mut python = self.command(tools::PYTHON.program("python").await?);
        python
            .arg(checkout::script("add_layer.py"))
            .arg(self.sandbox.state().join(STORAGE));
        command::output(python.args([name, &megabytes.to_string()])).await?;
        Ok(reference)
    }

    /// Has the registry send at most this many megabytes a second, to all nodes together.
    pub async fn slow_registry(&self, megabytes_per_second: u32) -> Result<()> {
        let rule =
            format!("tcp sport {PORT} limit rate over {megabytes_per_second} mbytes/second drop");
        let chain = format!("chain output {{ type filter hook output priority 0; {rule}; }}");
        self.nft(&format!("table ip slow {{ {chain}; }}")).await
    }

    /// Pushes [`super::images::SHELL`] over an image that [`Self::publish_image`] made, under the
    /// same tag.
    pub async fn push_again(&self, name: &str) -> Result<()> {
        let repositories = self.sandbox.state().join(STORAGE).join("repositories");
        copy_folder(repositories.join("shell"), repositories.join(name)).await
    }

    /// Makes every pull of one node fail. The node stays ready, and still runs the images that it
    /// has.
    pub async fn block_registry(&self, node: &RealNode, outage: Outage) -> Result<()> {
        self.change_firewall("--append", node, outage).await
    }

    /// Ends an outage that [`Self::block_registry`] began.
    pub async fn unblock_registry(&self, node: &RealNode, outage: Outage) -> Result<()> {
        self.change_firewall("--delete", node, outage).await
    }

    async fn change_firewall(&self, action: &str, node: &RealNode, outage: Outage) -> Result<()> {
        let (protocol, port) = match outage {
            Outage::Refused => ("tcp", PORT),
            Outage::Dns => ("udp", "53"),
        };
        let mut iptables = self.command_inside("chroot");
        iptables
            .arg(tools::DEBIAN.prefix().await?.join("root"))
            .args(["/usr/sbin/iptables", action, "INPUT"]);
        iptables.args([
            "--source",
            &node.private_address.to_string(),
            "--protocol",
            protocol,
            "--dport",
            port,
        ]);
        command::output(iptables.args(["--jump", "REJECT"]))
            .await
            .map(drop)
    }
}

async fn copy_folder(from: PathBuf, to: PathBuf) -> Result<()> {
    command::output(Command::new("cp").arg("-RT").arg(from).arg(to))
        .await
        .map(drop)
}
