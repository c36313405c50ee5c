//! `berth efa`: checks and fixes the EFA requests of manifests that berth did not write.

mod text;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result};
use berth_core::settings::Settings;
use berth_core::text::printable;
use berth_efa_lint::{Entry, Fleet, Manifest, Outcome};
use serde::Serialize;

use crate::files;
use crate::output::{self, Format};

/// Check or fix the EFA requests of any Kubernetes manifest.
#[derive(clap::Args)]
pub struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Report pod templates that ask for the wrong number of EFA devices.
    #[command(after_help = "\
Examples:
  berth efa check jobs/*.yaml
  helm template ./chart | berth efa check -
  kubectl get nodes -o json > cluster.json
  berth efa check --cluster cluster.json -o json job.yaml

Exit status: 0; 1 on a finding; 2 if a file could not be read.
A template that could not be judged is listed, and is not a finding.")]
    Check {
        #[command(flatten)]
        sources: Sources,
        /// The output format
        #[arg(short, long, default_value = "text", ignore_case = true)]
        output: Format,
        /// Manifests as YAML or JSON; - is standard input
        #[arg(required = true, value_name = "FILE")]
        files: Vec<PathBuf>,
    },
    /// Print a manifest with the right EFA requests and limits, and nothing else changed.
    #[command(after_help = "\
Examples:
  berth efa fix job.yaml > fixed.yaml
  berth efa fix job.yaml | diff job.yaml -
  kustomize build . | berth efa fix --cluster cluster.json - | kubectl apply -f -

The file itself is never written. What changed goes to standard error.

Exit status: 0; 1 if a finding remains; 2, with nothing printed, if the file could not be read or
changed safely.")]
    Fix {
        #[command(flatten)]
        sources: Sources,
        /// A manifest as YAML or JSON; - is standard input
        file: PathBuf,
    },
}

/// Where the counts come from.
#[derive(clap::Args)]
struct Sources {
    /// The output of `kubectl get nodes -o json` (or yaml); instance types and EFA counts then come
    /// from the nodes
    #[arg(long, value_name = "FILE")]
    cluster: Option<PathBuf>,
    /// The operator's TOML settings file, whose changes to the instance type catalogue then apply
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
}

impl Sources {
    fn read(&self) -> Result<Fleet> {
        let settings = match &self.config {
            Some(path) => files::settings(path)?.1,
            None => Settings::parse("")?,
        };
        let nodes = match &self.cluster {
            Some(path) => Some(files::read(
                path,
                files::LARGEST_DUMP,
                berth_efa_lint::read_nodes,
            )?),
            None => None,
        };
        Ok(Fleet {
            catalogue: settings.catalogue,
            nodes,
        })
    }
}

/// The output of `berth efa check`.
#[derive(Serialize)]
struct Report {
    templates: Vec<Entry>,
    errors: Vec<Unreadable>,
}

#[derive(Serialize)]
struct Unreadable {
    file: String,
    message: String,
}

pub fn run(arguments: &Arguments) -> Result<ExitCode> {
    match &arguments.command {
        Command::Check {
            sources,
            output,
            files,
        } => check(files, &sources.read()?, *output),
        Command::Fix { sources, file } => fix(file, &sources.read()?),
    }
}

fn check(paths: &[PathBuf], fleet: &Fleet, format: Format) -> Result<ExitCode> {
    let mut manifests = Vec::new();
    let mut errors = Vec::new();
    for path in paths {
        let file = printable(&path.to_string_lossy());
        match files::read(path, files::LARGEST_FILE, Manifest::parse) {
            Ok(manifest) => manifests.push((file, manifest)),
            Err(error) => errors.push(Unreadable {
                file,
                message: printable(&format!("{error:#}")),
            }),
        }
    }
    let report = Report {
        templates: berth_efa_lint::check(&manifests, fleet),
        errors,
    };
    for error in &report.errors {
        output::remark(&format!("berth: {}", error.message));
    }
    format.print(&report, || text::describe_check(&report))?;
    let has_finding = report
        .templates
        .iter()
        .any(|entry| entry.outcome == Outcome::Finding);
    Ok(ExitCode::from(if report.errors.is_empty() {
        u8::from(has_finding)
    } else {
        2
    }))
}

fn fix(path: &Path, fleet: &Fleet) -> Result<ExitCode> {
    let file = printable(&path.to_string_lossy());
    let manifest = files::read(path, files::LARGEST_FILE, Manifest::parse)?;
    let fixed = berth_efa_lint::fix(&file, &manifest, fleet)
        .with_context(|| format!("cannot fix {file} safely"))?;
    output::print_bytes(&fixed.bytes)?;
    output::remark(&text::describe_fix(&fixed.entries));
    let has_unfixed = fixed
        .entries
        .iter()
        .any(|entry| entry.outcome == Outcome::Finding && !entry.fixable);
    Ok(ExitCode::from(u8::from(has_unfixed)))
}
