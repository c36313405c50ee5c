//! The project's own commands, run as `cargo xtask`.

mod bench;
mod demo;
mod lab;
mod outcome;
mod replay;
mod requests;
mod shell;
mod suites;

use std::os::unix::process::CommandExt;
use std::path::PathBuf;

use anyhow::Result;
use clap::{Parser, Subcommand};

/// Runs berth on this machine, without AWS or Docker.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Send events/ to berth in a temporary lab, show what became of each request, and as root log
    /// in
    Demo {
        /// Instead, open the dashboard on a lab with a made-up week, until Ctrl-C
        #[arg(long)]
        ui: bool,
    },
    /// Keep a lab running in the background
    #[command(subcommand)]
    Lab(LabTask),
    /// Run requests through the processor under `cargo lambda`, in the running lab or a temporary
    /// one
    Replay {
        /// Requests as JSON, JSON Lines or YAML, or a saved SQS event
        file: PathBuf,
    },
    /// Run the real engine through seeded faults, in memory. A single seed prints its every step
    Sim {
        #[arg(long, value_parser = clap::value_parser!(u64).range(1..))]
        seeds: u64,
        #[arg(long, default_value_t = 0)]
        first_seed: u64,
    },
    /// Measure the release builds, each figure beside its baseline
    Bench(bench::Arguments),
    /// Run these suites, or all of them
    Test { suites: Vec<suites::Suite> },
}

#[derive(Subcommand)]
enum LabTask {
    /// Start it, with the demo's fleet as made-up nodes
    Up(lab::Options),
    /// Stop it and discard its state
    Down,
    /// Print the variables that point a shell at it: eval "$(cargo xtask lab env)"
    Env {
        /// Sign in as this user, with a home of their own and berth on PATH. The user `admin` is an
        /// admin
        #[arg(long = "as", value_name = "NAME", value_parser = shell::user_name)]
        user: Option<String>,
    },
    /// Be the background process
    #[command(hide = true)]
    Serve(lab::Options),
}

#[tokio::main]
async fn main() -> Result<()> {
    match Task::parse() {
        Task::Demo { ui: false } => demo::run().await,
        Task::Demo { ui: true } => demo::dashboard::run().await,
        Task::Lab(LabTask::Up(options)) => lab::up(options).await,
        Task::Lab(LabTask::Down) => lab::down(),
        Task::Lab(LabTask::Env { user }) => shell::print_environment(user.as_deref()).await,
        Task::Lab(LabTask::Serve(options)) => lab::serve(options).await,
        Task::Replay { file } => replay::run(&file).await,
        // In this process's place, so that its tally is the last line.
        Task::Sim { seeds, first_seed } => Err(suites::simulation(seeds, first_seed)
            .into_std()
            .exec()
            .into()),
        Task::Bench(arguments) => bench::run(arguments).await,
        Task::Test { suites } if suites.is_empty() => suites::run_all().await,
        Task::Test { suites } => suites::run(&suites).await,
    }
}
