//! `berth ssh` and `berth ssh-config`.

use std::collections::BTreeSet;
use std::io::{self, IsTerminal};
use std::os::unix::process::CommandExt;
use std::process::ExitCode;

use anyhow::{Context, Result};
use berth_api::reservation::{Reservation, Status};
use berth_core::job::command_line;

use super::SUCCESS;
use crate::remote::{Api, Remote, Which};
use crate::ssh::{self, entries, login, ssh_target};
use crate::{output, values};

/// Log in to a reservation, or run a command in it.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  berth ssh
  berth ssh train --node 1 -- nvidia-smi -L
  berth ssh -L 8888

If the reservation has not started yet, berth waits.
Exit status: the command's, or 255 if ssh or berth failed.")]
pub struct Arguments {
    #[command(flatten)]
    which: Which,
    /// The node of a multi-node reservation, counted from 0
    #[arg(long, default_value = "0", value_name = "N")]
    node: usize,
    /// Forward a local port, as ssh -L does; PORT alone forwards to the same port in the pod
    #[arg(short = 'L', long, value_name = "PORT:HOST:PORT", value_parser = values::forward)]
    forward: Vec<String>,
    /// Only forward ports, and start no shell
    #[arg(short = 'N', long, requires = "forward", conflicts_with = "command")]
    no_shell: bool,
    /// Let the pod use your ssh agent
    #[arg(short = 'A', long)]
    forward_agent: bool,
    /// The command to run in place of a shell; quote it to use pipes or &&
    #[arg(last = true)]
    command: Vec<String>,
}

/// Print ssh config entries for your reservations.
#[derive(clap::Args)]
#[command(after_help = "\
Example:
  berth ssh-config --install    run once; ssh, scp and VS Code then accept berth-NAME")]
pub struct SshConfig {
    /// Add one Include line to ~/.ssh/config, which covers later reservations too
    #[arg(long)]
    install: bool,
    /// Write one alias's entry; ssh runs this
    #[arg(long, value_name = "ALIAS", hide = true, conflicts_with = "install")]
    refresh: Option<String>,
}

pub async fn run(arguments: Arguments, remote: &Remote) -> Result<ExitCode> {
    let ssh_target = login::prepare(&arguments.which, arguments.node, remote).await?;

    let mut flags: Vec<_> = arguments
        .forward
        .iter()
        .flat_map(|ports| ["-L", ports])
        .collect();
    flags.extend(arguments.forward_agent.then_some("-A"));
    flags.extend(arguments.no_shell.then_some("-N"));
    // With a command, ssh allocates no terminal by default, and top or vim would not work.
    if io::stdin().is_terminal() && io::stdout().is_terminal() {
        flags.extend(["-t", "-oLogLevel=ERROR"]);
    }
    let line = (!arguments.command.is_empty()).then(|| command_line(&arguments.command));
    Err(ssh_target
        .ssh(arguments.node, &flags, line.as_deref())?
        .exec())
    .context(ssh::NOT_INSTALLED)
}

/// The active reservations that the user may log in to. One whose name a newer one has too goes by
/// its id, since an alias can lead to only one.
async fn with_distinct_aliases(api: &Api<'_>) -> Result<Vec<Reservation>> {
    let mut active = api.open_and_shared().await?;
    active.retain(|one| one.status == Status::Active);
    let mut aliases = BTreeSet::new();
    for one in &mut active {
        if !aliases.insert(ssh::alias(one)) {
            one.name = None;
        }
    }
    Ok(active)
}

pub async fn ssh_config(
    SshConfig { install, refresh }: SshConfig,
    remote: &Remote,
) -> Result<ExitCode> {
    let api = remote.api().await?;
    let mut targets = Vec::new();
    for listed in with_distinct_aliases(&api).await? {
        let is_asked_for = |host: &String| {
            host.strip_prefix(&ssh::alias(&listed))
                .is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
        };
        if !refresh.as_ref().is_none_or(is_asked_for) {
            continue;
        }
        let whole = Reservation {
            name: listed.name,
            ..api.reservation(&listed.reservation_id).await?
        };
        match refresh {
            Some(_) => targets.push(login::with_own_key(&whole, &api, remote).await?),
            None => targets.extend(ssh_target(&whole, &remote.config.ssh)?),
        }
    }
    if !install {
        return output::print_bytes(
            targets
                .iter()
                .map(ssh::SshTarget::entry)
                .collect::<String>()
                .as_bytes(),
        )
        .and(SUCCESS);
    }
    entries::write_hook(&remote.config.flags)?;
    let aliases: String = targets
        .iter()
        .map(|ssh_target| format!("\n  ssh {}", ssh_target.alias))
        .collect();
    output::print(&format!(
        "{} now includes berth's entries.{aliases}",
        entries::include()?.display()
    ))
    .and(SUCCESS)
}
