//! `cargo xtask test`.

use std::io::Seek;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use berth_lab::{checkout, command, real, tools};
use clap::ValueEnum;
use tokio::process::Command;

/// In the order in which they run.
#[derive(Clone, Copy, ValueEnum)]
pub enum Suite {
    /// Every test that needs no lab
    Unit,
    /// The real binaries against ministack and a Kubernetes control plane
    Lab,
    /// From the queue to a real ssh login, on nodes that run pods. It needs root
    Nodes,
    /// The berth command and the HTTP API, on the same kind of nodes
    Api,
    /// Jobs, from the command to the bucket and back, on real nodes
    Jobs,
    /// Notifications, idle reclaim and cost, on real nodes
    Events,
    /// The network between hosts, nccl-tests and lost members, on real nodes; and DRA
    Fabric,
    /// The dashboard in headless Chromium, with a real node; and tsc, eslint and prettier
    Ui,
    /// SAM, the CDK and berth doctor
    Deploy,
    /// Disks, shared claims and hosts from zero, on real nodes
    Storage,
    /// The public gpu-dev client against berth, on real nodes
    GpuDev,
    /// An upgrade from each release, and its command against this version. It needs git history
    Compat,
    /// rustfmt, clippy, shellcheck, ruff and mypy
    Lint,
    /// A few hundred seeds of the fault simulation
    Sim,
}

/// The lab's suites often leave a core idle, so `lint` and `sim`, which only compute, run beside them at the lowest priority. Their output comes last.
pub async fn run_all() -> Result<()> {
    let mut log = tempfile::tempfile()?;
    let mut nice = Command::new("nice");
    nice.arg("-n19")
        .arg(std::env::current_exe()?)
        .args(["test", "lint", "sim"]);
    nice.stdout(log.try_clone()?).stderr(log.try_clone()?);
    let mut background = nice.kill_on_drop(true).spawn().context("cannot run nice")?;

    let mut others = Suite::value_variants().to_vec();
    others.retain(|suite| !matches!(suite, Suite::Lint | Suite::Sim));
    run(&others).await?;

    let status = background.wait().await?;
    log.rewind()?;
    std::io::copy(&mut log, &mut std::io::stdout())?;
    ensure!(status.success(), "lint or sim failed ({status})");
    Ok(())
}

pub async fn run(suites: &[Suite]) -> Result<()> {
    for suite in suites {
        match suite {
            Suite::Lint => lint().await?,
            // The other suites' targets have `test = false`, so only their names select them.
            Suite::Unit => step("unit", checkout::cargo().args(["test", "--workspace"])).await?,
            Suite::Sim => simulation_suite().await?,
            // Each test starts a lab, which keeps a core busy for about two thirds of its time.
            Suite::Lab => step("lab", test_target("lab").args(["--", "--test-threads=3"])).await?,
            Suite::Nodes => {
                on_real_nodes("nodes").await?;
                on_real_nodes("background-lab").await?;
            }
            Suite::Api => on_real_nodes("api").await?,
            Suite::Jobs => on_real_nodes("jobs").await?,
            Suite::Events => on_real_nodes("events").await?,
            Suite::Fabric => step("fabric", &mut test_target("fabric")).await?,
            Suite::Ui => step("ui", &mut test_target("ui")).await?,
            Suite::Storage => on_real_nodes("storage").await?,
            Suite::GpuDev => on_real_nodes("gpu-dev").await?,
            // Each test skips itself, since only the upgrade needs real nodes.
            Suite::Compat => step("compat", &mut test_target("compat")).await?,
            Suite::Deploy => step("deploy", &mut test_target("deploy")).await?,
        }
    }
    Ok(())
}

async fn on_real_nodes(suite: &str) -> Result<()> {
    if !real::runs_here(&format!("the {suite} suite"))? {
        return Ok(());
    }
    // The tests share one lab and mostly wait, so more can run at once than there are cores.
    step(suite, test_target(suite).args(["--", "--test-threads=8"])).await
}

fn test_target(suite: &str) -> Command {
    let mut cargo = checkout::cargo();
    cargo.args(["test", "--workspace", "--test", suite]);
    cargo
}

/// In a folder of its own, so that it does not hold the lock that the other suites' builds need.
const CLIPPY: [&str; 3] = ["clippy", "--workspace", "--target-dir=target/clippy"];
const DENY_WARNINGS: [&str; 3] = ["--", "-D", "warnings"];

/// Unoptimised, since for this many seeds the optimiser would take longer than it saves.
async fn simulation_suite() -> Result<()> {
    step("sim's checker", &mut test_target("checker")).await?;
    step(
        "sim",
        checkout::cargo().args(["run", "--quiet", "--bin=berth-sim", "--", "500", "0"]),
    )
    .await
}

/// With `--package`, the simulation is built without the AWS SDK, which would take many minutes to optimise.
pub fn simulation(seeds: u64, first_seed: u64) -> Command {
    let mut cargo = checkout::cargo();
    cargo
        .args(["run", "--quiet", "--profile=sim", "--package=berth-sim"])
        .arg("--")
        .args([seeds, first_seed].map(|n| n.to_string()));
    cargo
}

async fn lint() -> Result<()> {
    step(
        "rustfmt",
        checkout::cargo().args(["fmt", "--all", "--check"]),
    )
    .await?;
    // Even --all-targets leaves out a target with `test = false`.
    for targets in ["--all-targets", "--test=*"] {
        step(
            &format!("clippy {targets}"),
            checkout::cargo()
                .args(CLIPPY)
                .arg(targets)
                .args(DENY_WARNINGS),
        )
        .await?;
    }

    let shell_files = command::output(
        Command::new("git")
            .args(["ls-files", "-z", "*.sh", ".ci/run"])
            .current_dir(checkout::path("")),
    )
    .await?;
    let mut shellcheck = Command::new(tools::SHELLCHECK.program("shellcheck").await?);
    step(
        "shellcheck",
        shellcheck
            .args(shell_files.split_terminator('\0'))
            .current_dir(checkout::path("")),
    )
    .await?;

    lint_python("tests/lab/scripts").await?;
    lint_python("shared/cluster/pod").await
}

async fn lint_python(folder: &str) -> Result<()> {
    let linters = tools::PYTHON_LINTERS.bin().await?;
    let linter = |name: &str| {
        let mut linter = Command::new(linters.join(name));
        linter.current_dir(checkout::path(folder));
        linter
    };
    step(
        "ruff format",
        linter("ruff").args(["format", "--check", "--no-cache"]),
    )
    .await?;
    step("ruff check", linter("ruff").args(["check", "--no-cache"])).await?;
    let mut mypy = linter("mypy");
    mypy.arg("--python-executable")
        .arg(tools::PYTHON.program("python").await?);
    step(
        "mypy",
        mypy.arg("--cache-dir")
            .arg(checkout::path("target/mypy"))
            .arg("."),
    )
    .await
}

async fn step(name: &str, command: &mut Command) -> Result<()> {
    eprintln!("==> {name}");
    let started = Instant::now();
    let status = command
        .status()
        .await
        .with_context(|| format!("cannot run {name}"))?;
    ensure!(status.success(), "{name} failed ({status})");
    eprintln!("==> {name} passed in {:.1?}", started.elapsed());
    Ok(())
}
