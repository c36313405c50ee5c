//! berth under the name `gpu-dev-ssh-proxy`, which is how the gpu-dev client's `submit` and SDK
//! reach a pod.

use std::ffi::OsString;
use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use berth_core::text::quoted;

use crate::config::{Config, Flags};

/// The host that ssh asks for, if this program was started under that name.
pub fn requested(mut arguments: impl Iterator<Item = OsString>) -> Option<String> {
    arguments
        .next()
        .filter(|name| Path::new(name).file_name() == Some("gpu-dev-ssh-proxy".as_ref()))?;
    Some(
        arguments
            .next()
            .unwrap_or_default()
            .to_string_lossy()
            .into_owned(),
    )
}

/// Connects standard input and output to the pod's sshd, through the user's jump host or proxy
/// command if set.
pub fn run(host: &str) -> Result<()> {
    let address = berth_gpu_dev::proxy::address(host).with_context(|| {
        format!(
            "{} is not a berth host. For another installation, use the gpu-dev client's own proxy.",
            quoted(host)
        )
    })?;
    let ssh = Config::load(&Flags::default())?.ssh;
    if let Some(jump_host) = ssh.jump_host {
        let error = Command::new("ssh")
            .args(["-W", &address.to_string()])
            .args(jump_arguments(&jump_host))
            .exec();
        return Err(error).context(crate::ssh::NOT_INSTALLED);
    }
    if let Some(line) = ssh.proxy_command {
        let ip = address.ip().to_string();
        let port = address.port().to_string();
        let parts: Vec<_> = line
            .split("%%")
            .map(|part| part.replace("%h", &ip).replace("%p", &port))
            .collect();
        return Err(Command::new("sh").args(["-c", &parts.join("%")]).exec())
            .context("cannot run ssh.proxy_command");
    }
    relay(address).with_context(|| {
        format!(
            "cannot reach {address}. For private nodes, set ssh.jump_host in berth's config.toml"
        )
    })
}

/// `jump_host` is a ProxyJump value, so it may list several hops. ssh logs in to the last through
/// the others, and takes a port in its destination only in a URL.
fn jump_arguments(jump_host: &str) -> Vec<String> {
    let url = |hop: &str| format!("ssh://{}", hop.trim_start_matches("ssh://"));
    match jump_host.rsplit_once(',') {
        Some((earlier, last)) => vec!["-J".to_owned(), earlier.to_owned(), url(last)],
        None => vec![url(jump_host)],
    }
}

fn relay(address: SocketAddr) -> io::Result<()> {
    let mut incoming = TcpStream::connect_timeout(&address, Duration::from_secs(20))?;
    incoming.set_nodelay(true)?;
    let mut outgoing = incoming.try_clone()?;
    thread::spawn(move || {
        pump(&mut io::stdin(), &mut outgoing).and(outgoing.shutdown(Shutdown::Write))
    });
    pump(&mut incoming, &mut io::stdout())
}

/// Unlike `io::copy`, flushes after every read.
fn pump(from: &mut impl Read, to: &mut impl Write) -> io::Result<()> {
    let mut buffer = vec![0; 64 << 10];
    while let length @ 1.. = from.read(&mut buffer)? {
        to.write_all(&buffer[..length])?;
        to.flush()?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_of_several_jump_hosts_is_the_destination() {
        assert_eq!(jump_arguments("me@a:2222"), ["ssh://me@a:2222"]);
        assert_eq!(jump_arguments("ssh://a"), ["ssh://a"]);
        assert_eq!(
            jump_arguments("a,b,me@c:22"),
            ["-J", "a,b", "ssh://me@c:22"]
        );
    }
}
