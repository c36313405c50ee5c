//! `berth ssh` and `berth ssh-config`.

use std::io::{self, IsTerminal};
use std::os::unix::process::CommandExt;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use berth_api::reservation::Status;
use berth_core::job::command_line;

use super::{SUCCESS, has_ended, ssh_target};
use crate::output;
use crate::remote::{Remote, Which};
use crate::screen::{progress, words};
use crate::ssh::{self, entries};

/// Log in to a reservation, or run a command in it.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  berth ssh
  berth ssh train --node 1 -- nvidia-smi -L
  berth ssh -L 8888:localhost:8888

If the reservation has not started yet, berth waits.
Exit status: the command's, or 255 if ssh or berth failed.")]
pub struct Arguments {
    #[command(flatten)]
    which: Which,
    /// Which node of a group
    #[arg(long, default_value = "0", value_name = "N")]
    node: usize,
    /// Forward a local port, as with ssh
    #[arg(short = 'L', long, value_name = "PORT:HOST:PORT")]
    forward: Vec<String>,
    /// Let the pod use your ssh agent
    #[arg(short = 'A', long)]
    forward_agent: bool,
    /// Quote the command to use pipes or &&
    #[arg(last = true)]
    command: Vec<String>,
}

/// Print ssh config entries for your reservations.
#[derive(clap::Args)]
#[command(after_help = "\
Example:
  berth ssh-config --install    once; then ssh, scp and VS Code know berth-NAME")]
pub struct SshConfig {
    /// Add one Include line to ~/.ssh/config, which covers later reservations too
    #[arg(long)]
    install: bool,
}

pub async fn run(arguments: Arguments, remote: &Remote) -> Result<ExitCode> {
    let api = remote.api().await?;
    let found = api.find(&arguments.which).await?;
    ensure!(found.details.is_some(), words::not_yours(&found));
    let reservation = progress::follow(&api, found).await?;
    let ssh_target =
        ssh_target(&reservation, &remote.config.ssh)?.ok_or_else(|| has_ended(&reservation))?;

    let mut flags: Vec<_> = arguments
        .forward
        .iter()
        .flat_map(|ports| ["-L", ports])
        .collect();
    flags.extend(arguments.forward_agent.then_some("-A"));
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

pub async fn ssh_config(SshConfig { install }: SshConfig, remote: &Remote) -> Result<ExitCode> {
    let api = remote.api().await?;
    let mut targets = Vec::new();
    for active in api
        .open(false)
        .await?
        .iter()
        .filter(|one| one.status == Status::Active)
    {
        targets.extend(ssh_target(
            &api.reservation(&active.reservation_id).await?,
            &remote.config.ssh,
        )?);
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
