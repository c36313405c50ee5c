//! `cargo xtask bench`. docs/performance.md gives each figure's method.

mod burst;
mod fleet;
mod function;
mod group;
mod handoff;
mod poll;
mod prefetch;
mod rig;
mod shell;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use berth_lab::{checkout, command, real, tools};
use clap::ValueEnum;
use serde_json::{Value, json};
use tokio::sync::OnceCell;

/// How many times a timing is taken, for its median.
const TRIES: usize = 15;

/// In the order of the table.
const TARGETS: [(&str, &str); 22] = [
    ("shell_ratio", "1.25 at most"),
    ("queued_start_ratio", "0.25 at most"),
    ("handoff_ratio", "1.5 at most"),
    ("group_ratio", "4 at most"),
    ("kube_calls", "12 at most"),
    ("aws_calls", "14 at most"),
    ("cpu_ratio", "2 at most"),
    ("cold_ratio", "2 at most"),
    ("rss_mib", "40 at most"),
    ("zip_mb", "9 at most"),
    ("tick_rss_mib", "128 at most"),
    ("plan_growth", "15 at most"),
    ("plan_growth_varied", "15 at most"),
    ("poll_read_kib", "16 at most"),
    ("burst_ratio", "2 at most"),
    ("wait_ratio", "0.61 at most"),
    ("worst_wait_ratio", "1 at most"),
    ("estimates_kept", "0.99 at least"),
    ("rounded_wait_ratio", "0.45 at most"),
    ("rounded_worst_ratio", "1.1 at most"),
    ("estimates_kept_with_quotas", "1"),
    ("likely_error", "1.5 at most"),
];

#[derive(clap::Args)]
pub struct Arguments {
    /// Print one object, with a key for each figure
    #[arg(long)]
    json: bool,
    /// Jobs to replay, as CSV with submit_minute, user, gpu_count, nodes and duration_minutes [default:
    /// generated]
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
    /// Run only these parts
    #[arg(long, value_delimiter = ',')]
    only: Vec<Part>,
    /// Measure the packages in this folder, as cargo lambda lays them out, such as another commit's
    /// [default: build them]
    #[arg(long, value_name = "DIR")]
    packages: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    Planner,
    Poll,
    Shell,
    Prefetch,
    Handoff,
    Group,
    Burst,
    Fleet,
}

/// Each figure, with what it was made from.
#[derive(Default)]
struct Figures(BTreeMap<String, (Value, String)>);

impl Figures {
    fn add(&mut self, key: &str, value: impl Into<Value>, how: &str) {
        let mut value = value.into();
        let how = how.to_owned();
        if value.is_f64() {
            value = value
                .as_f64()
                .map(|number| (number * 1e4).round() / 1e4)
                .into();
        }
        eprintln!("{key}: {value} {how}");
        self.0.insert(key.to_owned(), (value, how));
    }

    fn ratio(&mut self, key: &str, ours: f64, baseline: f64, unit: &str) {
        self.add(
            key,
            ours / baseline,
            &format!("{ours:.1} over {baseline:.1} {unit}"),
        );
    }

    fn ratio_of_medians(&mut self, key: &str, ours: Vec<Duration>, baseline: Vec<Duration>) {
        self.ratio(key, median_millis(ours), median_millis(baseline), "ms");
    }
}

fn median<T: Ord>(mut values: Vec<T>) -> Option<T> {
    values.sort_unstable();
    let middle = values.len() / 2;
    values.into_iter().nth(middle)
}

fn median_millis(times: Vec<Duration>) -> f64 {
    median(times).map_or(f64::NAN, |time| time.as_secs_f64() * 1e3)
}

pub async fn run(
    Arguments {
        json,
        trace,
        only,
        packages,
    }: Arguments,
) -> Result<()> {
    let mut figures = Figures::default();
    let built = OnceCell::new_with(packages.map(std::path::absolute).transpose()?);
    let packages = || built.get_or_try_init(build);
    for part in Part::value_variants()
        .iter()
        .filter(|part| only.is_empty() || only.contains(part))
    {
        match part {
            Part::Planner => planner(trace.as_deref(), &mut figures).await?,
            Part::Poll => poll::measure(&mut figures).await?,
            Part::Shell if real::runs_here("shell_ratio")? => {
                shell::measure(packages().await?, &mut figures).await?
            }
            Part::Prefetch if real::runs_here("queued_start_ratio")? => {
                prefetch::measure(packages().await?, &mut figures).await?
            }
            Part::Handoff if real::runs_here("handoff_ratio")? => {
                handoff::measure(packages().await?, &mut figures).await?
            }
            Part::Shell | Part::Prefetch | Part::Handoff => {}
            Part::Group => group::measure(packages().await?, &mut figures).await?,
            Part::Burst => burst::measure(packages().await?, &mut figures).await?,
            Part::Fleet => fleet::measure(packages().await?, &mut figures).await?,
        }
    }
    if json {
        let value = |key| {
            figures
                .0
                .get(key)
                .map_or(Value::Null, |(value, _)| value.clone())
        };
        println!(
            "{}",
            json!(BTreeMap::from(TARGETS.map(|(key, _)| (key, value(key)))))
        );
        return Ok(());
    }
    let mut table = comfy_table::Table::new();
    table
        .load_style(comfy_table::presets::NOTHING)
        .set_header(["FIGURE", "MEASURED", "TARGET", "FROM"]);
    for (key, target) in TARGETS {
        let (value, how) = figures
            .0
            .get(key)
            .map_or(("not run".into(), ""), |(value, how)| {
                (value.to_string(), how)
            });
        table.add_row([key, &value, target, how]);
    }
    println!("{}", table.trim_fmt());
    Ok(())
}

async fn planner(trace: Option<&Path>, figures: &mut Figures) -> Result<()> {
    let mut cargo = checkout::cargo();
    cargo
        .args(["run", "--quiet", "--release", "--package=berth-bench", "--"])
        .args(trace.map(std::path::absolute).transpose()?);
    let found: BTreeMap<String, (f64, f64, String)> =
        serde_json::from_str(&command::output(&mut cargo).await?)?;
    found
        .iter()
        .for_each(|(key, (ours, baseline, unit))| figures.ratio(key, *ours, *baseline, unit));
    Ok(())
}

/// Builds the functions with the command that `sam build` runs, and gives the folder of their
/// packages.
async fn build() -> Result<PathBuf> {
    let path = format!(
        "{}:{}",
        tools::CARGO_LAMBDA.bin().await?.display(),
        std::env::var("PATH").context("PATH is not set")?
    );
    eprintln!("Building the release binaries, which takes ten minutes the first time");
    for package in ["functions/processor", "functions/reconciler", "tests/bare"] {
        let mut cargo = checkout::cargo();
        cargo
            .env("PATH", &path)
            .current_dir(checkout::path(package))
            .args(["lambda", "build", "--release", "--lambda-dir"]);
        command::output(cargo.arg(checkout::path("target/lambda"))).await?;
    }
    Ok(checkout::path("target/lambda"))
}
