//! The nodes' network: a namespace with a bridge and a name server. Only relays join it to the
//! machine's loopback.

use std::ffi::OsString;
use std::net::{Ipv4Addr, TcpStream};
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::process;

use anyhow::{Context, Result};
use berth_core::efa::HOST_SSH_PORT;

use super::{file, registry};
use crate::{Cluster, Sandbox, checkout, command, tools};

/// As in hub.sh.
pub(super) const HUB: Ipv4Addr = Ipv4Addr::new(10, 77, 0, 1);
/// Few, because a relay listens on each.
const NODE_PORTS: RangeInclusive<u16> = 30_000..=30_255;

const KUBELET_PORT: u16 = 10_250;

pub(super) struct Network {
    /// The admin's, for use inside.
    pub kubeconfig: String,
    namespace: PathBuf,
    /// The middle of the public addresses. It is a port that this lab holds, so no other lab has
    /// the same.
    block: [u8; 2],
    sandbox: Sandbox,
}

/// One node's addresses.
pub(super) struct Addresses {
    pub private: Ipv4Addr,
    pub public: Ipv4Addr,
    pub pods: String,
}

impl Network {
    pub async fn start(sandbox: &Sandbox, cluster: &Cluster) -> Result<Self> {
        let (_, api_port) = cluster
            .address
            .endpoint
            .rsplit_once(':')
            .context("the API server has no port")?;
        let network = Self {
            kubeconfig: cluster.kubeconfig_through(&format!("{HUB}:{api_port}")),
            namespace: sandbox.state().join("hub"),
            block: sandbox.port()?.to_be_bytes(),
            sandbox: sandbox.clone(),
        };
        sandbox.write("hub-kubeconfig", &network.kubeconfig)?;
        let zone = "kubernetes cluster.local {\nkubeconfig hub-kubeconfig lab\n}";
        let hosts = format!("hosts /dev/null {0} {{\n{HUB} {0}\n}}", registry::HOST);
        sandbox.write(
            "Corefile",
            format!(".:53 {{\nbind {HUB}\n{hosts}\n{zone}\n}}\n"),
        )?;

        let mut hub = sandbox.command("unshare");
        hub.args(["--net", "sh"])
            .arg(file("hub.sh"))
            .arg(tools::DEBIAN.prefix().await?.join("root"));
        sandbox.serve(
            "coredns",
            hub.arg(&network.namespace)
                .arg(tools::NODES.program("coredns").await?),
        )?;
        sandbox
            .wait_until("the nodes' network exists", async || {
                Ok(network.namespace.metadata()?)
            })
            .await?;

        network.relay_in("api-relay", api_port).await?;
        Ok(network)
    }

    /// Lets nodes and pods reach a port on the machine's loopback. Returns their address for it.
    pub async fn relay_in(&self, name: &str, port: &str) -> Result<String> {
        let mut relay = self.sandbox.command("nsenter");
        relay
            .arg(self.nsenter_flag())
            .arg(tools::PYTHON.program("python").await?)
            .arg(checkout::script("relay.py"));
        relay.args([
            &format!("/proc/{}/ns/net", process::id()),
            &HUB.to_string(),
            "127.0.0.1",
            port,
        ]);
        self.sandbox.serve(name, &mut relay)?;
        Ok(format!("{HUB}:{port}"))
    }

    /// Makes a namespace that has only loopback, on which this port and every node's ssh ports lead
    /// to the machine's. It gives what makes nsenter join it.
    pub async fn island(&self, port: &str) -> Result<OsString> {
        let link = self.sandbox.state().join("island");
        let mut flag = OsString::from("--net=");
        flag.push(&link);
        let mut holder = self.sandbox.command("unshare");
        holder.args([
            "--net",
            "sh",
            "-ec",
            r#"chroot "$0" ip link set lo up; ln -s /proc/$$/ns/net "$1"; exec sleep 1d"#,
        ]);
        self.sandbox.serve(
            "island",
            holder
                .arg(tools::DEBIAN.prefix().await?.join("root"))
                .arg(&link),
        )?;
        self.sandbox
            .wait_until("the island exists", async || Ok(link.metadata()?))
            .await?;

        let mut relay = self.sandbox.command("nsenter");
        relay
            .arg(&flag)
            .arg(tools::PYTHON.program("python").await?)
            .arg(checkout::script("relay.py"));
        relay.args([
            &format!("/proc/{}/ns/net", process::id()),
            "0.0.0.0",
            "",
            port,
        ]);
        relay.args(
            NODE_PORTS
                .chain([HOST_SSH_PORT])
                .map(|port| port.to_string()),
        );
        self.sandbox.serve("island-relay", &mut relay)?;
        let mut probe = self.sandbox.command("nsenter");
        probe.arg(&flag).args([
            "bash",
            "-c",
            &format!("until : >/dev/tcp/127.0.0.1/{HOST_SSH_PORT}; do sleep 0.1; done"),
        ]);
        self.sandbox
            .supervise("the island is relayed", command::output(&mut probe.into()))
            .await?;
        Ok(flag)
    }

    /// What makes nsenter join it.
    pub fn nsenter_flag(&self) -> OsString {
        let mut flag = OsString::from("--net=");
        flag.push(&self.namespace);
        flag
    }

    /// Gives a node its addresses, and opens its ssh ports and its kubelet's on the public one. Numbers start at 1.
    pub async fn connect(&self, number: u32) -> Result<Addresses> {
        let host = u8::try_from(number + 10)
            .ok()
            .filter(|host| *host < 255)
            .context("too many real nodes")?;
        let [a, b, c, _] = HUB.octets();
        let private = Ipv4Addr::new(a, b, c, host);
        let public = Ipv4Addr::new(127, self.block[0], self.block[1], host);

        let mut relay = self.sandbox.command(tools::PYTHON.program("python").await?);
        relay
            .arg(checkout::script("relay.py"))
            .arg(&self.namespace)
            .args([public, private].map(|ip| ip.to_string()));
        relay.args(
            NODE_PORTS
                .chain([KUBELET_PORT, HOST_SSH_PORT])
                .map(|port| port.to_string()),
        );
        self.sandbox.serve(&format!("relay-{host}"), &mut relay)?;
        let listens = async || Ok(TcpStream::connect((public, HOST_SSH_PORT))?);
        self.sandbox
            .wait_until(&format!("{public} is relayed"), listens)
            .await?;
        Ok(Addresses {
            private,
            public,
            pods: format!("10.78.{host}.0/24"),
        })
    }
}

/// Keeps the API server to the ports that are relayed.
pub(super) fn node_port_flag() -> String {
    format!(
        "--service-node-port-range={}-{}",
        NODE_PORTS.start(),
        NODE_PORTS.end()
    )
}

/// Whether a node of this name has a kubelet of its own.
pub(crate) fn is_real(node: &str) -> bool {
    node.starts_with("ip-10-77-0-")
}
