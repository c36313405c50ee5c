//! Whether ssh from this machine would get through to the nodes.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::time::Duration;

use anyhow::ensure;
use berth_core::efa::HOST_SSH_PORT;
use berth_core::fleet::host::{Condition, Host};
use berth_core::settings::SshAddress;
use futures::future::join_all;
use tokio::net::TcpStream;

use super::Faults;
use super::nodes::Fleet;
use crate::config::SshSettings;

const TIME_LIMIT: Duration = Duration::from_secs(5);
/// Both ends of Kubernetes's usual range.
const NODE_PORTS: [u16; 2] = [30_000, 32_767];

/// Tries one host of each type and zone, since those share their security groups and routes.
pub async fn ssh_ports(fleet: &Fleet<'_>, ssh: &SshSettings) -> Faults {
    ensure!(
        ssh.jump_host.is_none() && ssh.proxy_command.is_none(),
        "your ssh goes through a jump host or a proxy, which this check cannot test. Run the \
         check from that host, or give --skip ssh-ports."
    );
    let ready = fleet
        .lent()
        .map(|(host, _)| host)
        .filter(|host| host.condition == Condition::Ready);
    let samples: BTreeMap<_, _> = ready
        .map(|host| ((&host.instance_type, &host.zone), host))
        .collect();
    ensure!(!samples.is_empty(), "there is no ready host to try");
    let faults = join_all(
        samples
            .into_values()
            .map(|host| try_host(host, fleet.settings.access.ssh_address)),
    )
    .await;
    Ok(faults.into_iter().flatten().collect())
}

async fn try_host(host: &Host, which: SshAddress) -> Option<String> {
    let name = &host.name;
    let Some(address) = which.of(host) else {
        return Some(format!(
            "{name} has no public address. Set access.ssh_address = \"private\"."
        ));
    };
    let ports = [HOST_SSH_PORT].into_iter().chain(NODE_PORTS);
    let blocked =
        join_all(ports.map(async |port| (!answers(address, port).await).then(|| port.to_string())))
            .await;
    let blocked: Vec<_> = blocked.into_iter().flatten().collect();
    (!blocked.is_empty()).then(|| {
        format!(
            "{name} ({address}) does not answer on port {} from here. Open {HOST_SSH_PORT} and \
             30000-32767 to users in its security group, and check the route, or give users a \
             jump host.",
            blocked.join(" or ")
        )
    })
}

/// A security group drops packets silently, so a refused connection also shows that the port is
/// reachable.
async fn answers(address: &str, port: u16) -> bool {
    let attempt = tokio::time::timeout(TIME_LIMIT, TcpStream::connect((address, port))).await;
    attempt.is_ok_and(|connected| {
        connected
            .err()
            .is_none_or(|error| error.kind() == ErrorKind::ConnectionRefused)
    })
}
