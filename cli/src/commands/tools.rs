//! `berth code`, `jupyter`, `forward` and `cp`: thin wrappers over ssh.

use std::io::Write;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode, Stdio};

use anyhow::{Context, Result, bail, ensure};
use berth_core::text::quoted;
use uuid::Uuid;

use crate::remote::{Remote, Which};
use crate::ssh::{self, NOT_INSTALLED, entries, login, shell_word};
use crate::{output, values};

const MUST_FORWARD: &str = "-oExitOnForwardFailure=yes";

/// Open a reservation in VS Code.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  berth code
  berth code train --folder project --editor cursor

The editor needs its Remote SSH extension. The first use adds an Include line to ~/.ssh/config.")]
pub struct Code {
    #[command(flatten)]
    pod: Pod,
    /// The folder to open in the pod; a relative path starts at /home/dev
    #[arg(long, default_value = "/home/dev", value_name = "PATH")]
    folder: String,
    /// The command that starts the editor
    #[arg(long, default_value = "code", value_name = "PROGRAM")]
    editor: String,
}

/// Run JupyterLab in a reservation, and forward its port to this machine.
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  berth jupyter\n  berth jupyter train --port 9999\n\nJupyterLab stops when this command ends."
)]
pub struct Jupyter {
    #[command(flatten)]
    pod: Pod,
    /// The local port for JupyterLab
    #[arg(long, default_value = "8888", value_parser = clap::value_parser!(u16).range(1..))]
    port: u16,
}

/// Forward local ports to a reservation until Ctrl-C.
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  berth forward 6006\n  berth forward 8080:80,6006 train")]
pub struct Forward {
    /// The ports to forward, each as PORT or LOCAL:REMOTE, separated by commas
    #[arg(value_name = "PORT")]
    ports: String,
    #[command(flatten)]
    pod: Pod,
}

/// Copy files or folders to or from a reservation.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  berth cp data.csv src :               to the home of your only reservation
  berth cp train:out/model.pt .

A path in a reservation is ID:PATH. Write a local name that has a colon as ./NAME.")]
pub struct Copy {
    /// The sources, and then the destination
    #[arg(value_name = "PATH", num_args = 2.., required = true)]
    paths: Vec<String>,
    /// Folders are always copied.
    #[arg(short, long, hide = true)]
    recursive: bool,
    /// The node of a multi-node reservation, counted from 0
    #[arg(long, default_value = "0", value_name = "N")]
    node: usize,
}

#[derive(clap::Args)]
struct Pod {
    #[command(flatten)]
    which: Which,
    /// The node of a multi-node reservation, counted from 0
    #[arg(long, default_value = "0", value_name = "N")]
    node: usize,
}

pub async fn code(
    Code {
        pod,
        folder,
        editor,
    }: Code,
    remote: &Remote,
) -> Result<ExitCode> {
    let target = login::prepare(&pod.which, pod.node, remote).await?;
    target.endpoint(pod.node)?;
    entries::write_hook(&remote.config.flags)?;
    if !entries::are_included() {
        output::remark(&format!(
            "{} now includes berth's entries.",
            entries::include()?.display()
        ));
    }
    let host = if pod.node == 0 {
        target.alias
    } else {
        format!("{}.{}", target.alias, pod.node)
    };
    let folder =
        std::path::Path::new("/home/dev").join(folder.strip_prefix("~/").unwrap_or(&folder));
    let error = Command::new(&editor)
        .args(["--remote", &format!("ssh-remote+{host}")])
        .arg(folder)
        .exec();
    Err(error).with_context(|| {
        format!(
            "cannot run {}. Put it on your PATH, name another with --editor, or connect to the host {host} in the editor",
            quoted(&editor)
        )
    })
}

/// On the host network, loopback is the whole node's. So the server has a token, which goes by
/// standard input, where no list of processes shows it.
pub async fn jupyter(Jupyter { pod, port }: Jupyter, remote: &Remote) -> Result<ExitCode> {
    let is_free = std::net::TcpListener::bind(("127.0.0.1", port)).is_ok();
    ensure!(
        is_free,
        "the port {port} is in use on this machine. Give another with --port."
    );
    let target = login::prepare(&pod.which, pod.node, remote).await?;
    let token = Uuid::new_v4().simple().to_string();
    // Between the ports that programs choose and the NodePorts.
    let remote_port = 20_000 + Uuid::new_v4().as_u128() % 9000;
    let line = format!(
        "exec sh -c {} jupyter {remote_port}",
        shell_word(include_str!("tools/jupyter.sh"))
    );
    let flags = [
        MUST_FORWARD,
        "-L",
        &format!("127.0.0.1:{port}:127.0.0.1:{remote_port}"),
    ];
    let mut ssh = target
        .ssh(pod.node, &flags, Some(&line))?
        .stdin(Stdio::piped())
        .spawn()
        .context(NOT_INSTALLED)?;
    // The server stops when this closes.
    let mut input = ssh.stdin.take().context("ssh has no standard input")?;
    if writeln!(input, "{token}").is_ok() {
        output::print(&format!(
            "Once it has started, open http://127.0.0.1:{port}/lab?token={token}"
        ))?;
    }
    let status = ssh.wait()?.code().and_then(|code| u8::try_from(code).ok());
    Ok(status.unwrap_or(ssh::OWN_FAILURE).into())
}

pub async fn forward(Forward { ports, pod }: Forward, remote: &Remote) -> Result<ExitCode> {
    let forwards = ports
        .split(',')
        .map(|port| values::forward(port.trim()))
        .collect::<Result<Vec<_>>>()
        .context("the ports come first, and then the reservation")?;
    let target = login::prepare(&pod.which, pod.node, remote).await?;
    let mut flags = vec!["-N", MUST_FORWARD];
    flags.extend(forwards.iter().flat_map(|forward| ["-L", forward]));
    output::remark(&format!("Forwarding {} until Ctrl-C.", forwards.join(", ")));
    Err(target.ssh(pod.node, &flags, None)?.exec()).context(NOT_INSTALLED)
}

pub async fn copy(Copy { paths, node, .. }: Copy, remote: &Remote) -> Result<ExitCode> {
    let mut named: Vec<_> = paths
        .iter()
        .filter_map(|path| Some(in_reservation(path)?.0))
        .collect();
    let is_upload = paths.last().and_then(|last| in_reservation(last)).is_some();
    let is_one_way = named.len() == if is_upload { 1 } else { paths.len() - 1 };
    named.dedup();
    let ([id], true) = (&named[..], is_one_way) else {
        bail!(
            "either the destination or all the sources must be in one reservation, as ID:PATH or :PATH"
        );
    };
    let which = Which {
        reservation: (!id.is_empty()).then(|| (*id).to_owned()),
    };
    let (mut scp, host) = login::prepare(&which, node, remote).await?.scp(node)?;
    let for_scp = |path: &String| {
        in_reservation(path).map_or_else(|| path.clone(), |(_, path)| format!("{host}{path}"))
    };
    Err(scp.args(paths.iter().map(for_scp)).exec())
        .context("cannot run scp. Install OpenSSH's client")
}

/// As scp has it, a colon after a slash is part of a local path.
fn in_reservation(path: &str) -> Option<(&str, &str)> {
    path.split_once(':').filter(|(id, _)| !id.contains('/'))
}
