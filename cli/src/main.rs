//! The `berth` command.
// The engine's futures nest deeper than the default allows.
#![recursion_limit = "256"]

mod commands;
mod config;
mod doctor;
mod efa;
mod fabric;
mod files;
mod flag_names;
mod interruptions;
mod job;
mod output;
mod plan;
mod proxy;
#[cfg(test)]
mod reference;
mod remote;
mod screen;
mod ssh;
mod terminal;
mod times;
mod ui;
mod usage_tips;
mod values;

use std::process::ExitCode;

use anyhow::Result;
use berth_core::text::printable;
use clap::{CommandFactory, Parser, Subcommand};

use crate::commands::{
    avail, cancel, changes, dead_letters, disks, fetch, hosts, jobs, limits, list, notify,
    offboard, repair, replace, replay, reserve, run, settings, share, shell, show, submit,
    timeline, tools, usage, wait, watch, webhooks, whoami,
};
use crate::remote::{ApiError, Remote};

/// Reserve GPU hosts on an EKS cluster.
#[derive(Parser)]
#[command(
    name = "berth",
    version,
    max_term_width = 100,
    after_help = "\
Examples:
  berth reserve h100:8 --hours 4        reserve a whole host
  berth ssh                             log in to the reservation
  berth submit h100 -- python train.py  queue a job, and return at once
  berth run a10g -- python train.py     run a job, and download its results

Exit status: 0; 1 if berth refused, or a reservation failed; 2 if the command
or a file is wrong, or an API request failed; 130 after Ctrl-C."
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    flags: config::Flags,
}

#[derive(Subcommand)]
enum Command {
    Reserve(reserve::Arguments),
    Ssh(shell::Arguments),
    Code(tools::Code),
    Jupyter(tools::Jupyter),
    Forward(tools::Forward),
    Cp(tools::Copy),
    Run(run::Arguments),
    Submit(submit::Arguments),
    Jobs(jobs::List),
    Logs(jobs::PrintLogs),
    Wait(wait::Arguments),
    Fetch(fetch::Arguments),
    #[command(aliases = ["ls", "status", "queue"])]
    List(list::Arguments),
    Show(show::Arguments),
    Extend(changes::Extend),
    Keep(changes::Keep),
    Replace(replace::Arguments),
    Share(share::Share),
    Unshare(share::Unshare),
    #[command(alias = "release")]
    Cancel(cancel::Arguments),
    Disk(disks::Arguments),
    Ui(ui::Arguments),
    Avail(avail::Arguments),
    Timeline(timeline::Arguments),
    Usage(usage::Arguments),
    Limits(limits::Arguments),
    Notify(notify::Arguments),
    Watch(watch::Arguments),
    Whoami(whoami::Arguments),
    SshConfig(shell::SshConfig),
    Plan(plan::Arguments),
    Efa(efa::Arguments),
    Fabric(fabric::Arguments),
    Event(replay::Event),
    Replay(replay::Arguments),
    Hosts(hosts::Arguments),
    Promote(changes::Promote),
    Shorten(changes::Shorten),
    Offboard(offboard::Arguments),
    Webhooks(webhooks::Arguments),
    Config(settings::Arguments),
    Doctor(doctor::Arguments),
    Repair(repair::Arguments),
    DeadLetters(dead_letters::Arguments),
    /// Print a shell completion script.
    #[command(after_help = "Example:\n  berth completions bash > \
                            ~/.local/share/bash-completion/completions/berth")]
    Completions {
        /// The shell to print the script for
        shell: clap_complete::Shell,
    },
}

impl Command {
    /// Whether a refusal is about a file, a message or an item, whose fields are not flags.
    fn keeps_field_names(&self) -> bool {
        match self {
            Self::Submit(arguments) => arguments.has_file(),
            Self::DeadLetters(_) | Self::Replay(_) | Self::Repair(_) => true,
            _ => false,
        }
    }
}

async fn dispatch(Cli { command, flags }: Cli) -> Result<ExitCode> {
    let remote = async || Remote::new(&flags).await;
    match command {
        Command::Reserve(arguments) => reserve::run(arguments, &remote().await?).await,
        Command::Ssh(arguments) => shell::run(arguments, &remote().await?).await,
        Command::Run(arguments) => run::run(arguments, &remote().await?).await,
        Command::List(arguments) => list::run(arguments, &remote().await?).await,
        Command::Show(arguments) => show::run(arguments, &remote().await?).await,
        Command::Submit(arguments) => submit::run(arguments, &remote().await?).await,
        Command::Jobs(arguments) => jobs::list(arguments, &remote().await?).await,
        Command::Logs(arguments) => jobs::logs(arguments, &remote().await?).await,
        Command::Wait(arguments) => wait::run(arguments, &remote().await?).await,
        Command::Keep(arguments) => changes::keep(arguments, &remote().await?).await,
        Command::Shorten(arguments) => changes::shorten(arguments, &remote().await?).await,
        Command::Notify(arguments) => notify::run(arguments, &remote().await?).await,
        Command::Watch(arguments) => watch::run(arguments, &remote().await?).await,
        Command::Webhooks(arguments) => webhooks::run(arguments, &remote().await?).await,
        Command::Fetch(arguments) => fetch::run(arguments, &remote().await?).await,
        Command::Extend(arguments) => changes::extend(arguments, &remote().await?).await,
        Command::Share(arguments) => share::share(arguments, &remote().await?).await,
        Command::Unshare(arguments) => share::unshare(arguments, &remote().await?).await,
        Command::Offboard(arguments) => offboard::run(arguments, &remote().await?).await,
        Command::Code(arguments) => tools::code(arguments, &remote().await?).await,
        Command::Jupyter(arguments) => tools::jupyter(arguments, &remote().await?).await,
        Command::Forward(arguments) => tools::forward(arguments, &remote().await?).await,
        Command::Cp(arguments) => tools::copy(arguments, &remote().await?).await,
        Command::Cancel(arguments) => cancel::run(arguments, &remote().await?).await,
        Command::Promote(arguments) => changes::promote(arguments, &remote().await?).await,
        Command::Limits(arguments) => limits::run(arguments, &remote().await?).await,
        Command::Disk(arguments) => disks::run(arguments, &remote().await?).await,
        Command::Ui(arguments) => ui::run(arguments, &remote().await?).await,
        Command::Avail(arguments) => avail::run(arguments, &remote().await?).await,
        Command::Timeline(arguments) => timeline::run(arguments, &remote().await?).await,
        Command::Usage(arguments) => usage::run(arguments, &remote().await?).await,
        Command::Whoami(arguments) => whoami::run(arguments, &remote().await?).await,
        Command::SshConfig(arguments) => shell::ssh_config(arguments, &remote().await?).await,
        Command::Plan(arguments) => plan::run(&arguments),
        Command::Fabric(arguments) => fabric::run(arguments, &remote().await?).await,
        Command::Replace(arguments) => replace::run(arguments, &remote().await?).await,
        Command::Efa(arguments) => efa::run(&arguments),
        Command::Event(arguments) => replay::event(arguments, &remote().await?).await,
        Command::Replay(arguments) => replay::run(arguments, &remote().await?).await,
        Command::Hosts(arguments) => hosts::run(arguments, &remote().await?).await,
        Command::Config(arguments) => settings::run(arguments, &remote().await?).await,
        Command::Doctor(arguments) => doctor::run(arguments, &remote().await?).await,
        Command::Repair(arguments) => repair::run(arguments, &remote().await?).await,
        Command::DeadLetters(arguments) => dead_letters::run(arguments, &remote().await?).await,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "berth", &mut script);
            output::print_bytes(&script).map(|()| ExitCode::SUCCESS)
        }
    }
}

fn report_error(error: &anyhow::Error, status: u8) -> ExitCode {
    let lines: Vec<_> = format!("{error:#}").lines().map(printable).collect();
    output::remark(&format!("berth: {}", lines.join("\n")));
    status.into()
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    if let Some(host) = proxy::requested(std::env::args_os()) {
        return proxy::run(&host).map_or_else(
            |error| report_error(&error, ssh::OWN_FAILURE),
            |()| ExitCode::SUCCESS,
        );
    }
    let arguments = Vec::from_iter(std::env::args_os());
    let cli = Cli::try_parse_from(&arguments)
        .unwrap_or_else(|error| usage_tips::improve(error, &arguments).exit());
    // These commands exit with the status of the user's command, so berth's own failure needs a
    // distinct status.
    let own_failure = match cli.command {
        Command::Run(_) | Command::Wait(_) => Some(job::follow::OWN_FAILURE),
        Command::Ssh(_) => Some(ssh::OWN_FAILURE),
        _ => None,
    };
    let has_time_flag = std::env::args_os()
        .take_while(|word| word != "--")
        .any(|word| word.as_encoded_bytes().starts_with(b"--time"));
    let has_fields = cli.command.keeps_field_names();
    dispatch(cli).await.unwrap_or_else(|mut error| {
        if let Some(ApiError::Refused(message)) = error.downcast_mut().filter(|_| !has_fields) {
            *message = flag_names::in_place_of_fields(message, has_time_flag);
        }
        report_error(
            &error,
            own_failure.unwrap_or(if ApiError::is_refusal(&error) { 1 } else { 2 }),
        )
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_command_has_examples_and_they_parse() {
        let mut cli = Cli::command();
        cli.build();
        for command in cli
            .get_subcommands()
            .filter(|command| command.get_name() != "help")
        {
            let helps = [command]
                .into_iter()
                .chain(command.get_subcommands())
                .filter_map(|one| one.get_after_help());
            let helps: String = helps.map(|help| format!("{help}\n")).collect();
            let examples: Vec<_> = helps
                .lines()
                .filter(|line| line.starts_with("  berth "))
                .collect();
            assert!(!examples.is_empty(), "{}", command.get_name());
            for example in examples {
                let words = shlex::split(example.trim().split("  ").next().unwrap()).unwrap();
                let words = words
                    .iter()
                    .take_while(|word| !["|", ">", "<"].contains(&word.as_str()));
                assert!(Cli::try_parse_from(words).is_ok(), "{example}");
            }
        }
    }

    #[test]
    fn only_commands_with_flags_for_fields_rename_them() {
        let keeps = |line: &str| {
            Cli::try_parse_from(line.split(' '))
                .unwrap()
                .command
                .keeps_field_names()
        };
        assert!(keeps("berth dead-letters replay 5fea7756"));
        assert!(keeps("berth submit -f job.yaml"));
        assert!(!keeps("berth submit h100 -- true"));
    }

    #[test]
    fn every_command_and_argument_has_help() {
        let mut pending = vec![Cli::command()];
        while let Some(command) = pending.pop() {
            let name = command.get_name();
            assert!(command.get_about().is_some(), "{name}");
            for argument in command.get_arguments() {
                assert!(
                    argument.get_help().is_some(),
                    "{name} {}",
                    argument.get_id()
                );
            }
            pending.extend(command.get_subcommands().cloned());
        }
    }
}
