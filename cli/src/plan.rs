//! `berth plan`: the functions' own planner and pod builder, on files.

mod arrivals;
mod fleet;
mod text;

use std::num::NonZeroU16;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use berth_api::reservation::Alternative;
use berth_cluster::Installation;
use berth_cluster::manifests::{self, Manifest, SshKeys};
use berth_core::facts::Note;
use berth_core::planner::Wait;
use berth_core::reservation::{Record, Status};
use berth_core::settings::Settings;
use berth_core::text::printable;
use berth_input as input;
use jiff::Timestamp;
use serde::Serialize;
use serde_json::Value;

use self::fleet::Fleet;
use crate::files;
use crate::output::{self, Format};

/// Show offline where requests would run, and the pods that they would get.
#[derive(clap::Args)]
#[command(after_help = "\
Example:
  kubectl get nodes,pods -A -o json > cluster.json
  berth plan --cluster cluster.json requests.yaml

Exit status: 0; 1 if a request was rejected; 2 if a file could not be read.")]
pub struct Arguments {
    /// The output of `kubectl get nodes,pods -A -o json` (or yaml); with DRA, add resourceslices
    /// and resourceclaims
    #[arg(long, value_name = "FILE")]
    cluster: PathBuf,
    /// The operator's TOML settings file
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Plan as if it were this time, such as 2027-01-04T09:00:00Z
    #[arg(long, value_name = "TIME", value_parser = time)]
    now: Option<Timestamp>,
    /// The output format
    #[arg(short, long, default_value = "text", ignore_case = true)]
    output: Format,
    /// Requests as JSON, JSON Lines, YAML or a saved SQS event, planned in order; - is standard
    /// input
    #[arg(required = true)]
    requests: Vec<PathBuf>,
}

fn time(text: &str) -> Result<Timestamp> {
    let time: Timestamp = text
        .parse()
        .map_err(|_| anyhow::anyhow!("give a time with its zone, such as 2027-01-04T09:00:00Z"))?;
    ensure!(
        (0..100_000_000_000).contains(&time.as_second()),
        "give a year from 1970 to 5000"
    );
    Ok(time)
}

/// One request and what would become of it.
struct Planned {
    /// The file and the place in it.
    source: String,
    record: Record,
    wait: Option<Wait>,
}

#[derive(Serialize)]
struct Report<'a> {
    reservations: Vec<Reservation<'a>>,
}

#[derive(Serialize)]
struct Reservation<'a> {
    reservation_id: &'a str,
    outcome: &'static str,
    hosts: Vec<&'a str>,
    objects: Vec<Value>,
    warnings: Vec<&'a Note>,
    reason: Option<Note>,
    estimated_start: Option<Timestamp>,
    /// As granted, for a request that is placed.
    duration_hours: Option<f64>,
    alternatives: Vec<Alternative>,
}

pub fn run(arguments: &Arguments) -> Result<ExitCode> {
    let mut settings = match &arguments.config {
        Some(path) => files::settings(path)?.1,
        None => Settings::parse("")?,
    };
    let now = arguments.now.unwrap_or_else(Timestamp::now);
    // Here every request joins the queue before any starts, which the processor's would not.
    settings.limits.queued_per_user = NonZeroU16::MAX;
    let hosts = files::read(&arguments.cluster, files::LARGEST_DUMP, input::hosts)?;
    let mut messages = Vec::new();
    for path in &arguments.requests {
        let found = files::read(path, files::LARGEST_FILE, input::messages)?;
        messages.extend(
            found
                .into_iter()
                .map(|envelope| (format!("{}, {}", path.display(), envelope.place), envelope)),
        );
    }

    let mut fleet = Fleet::new(hosts, &settings, now);
    let mut all = fleet.intake(arrivals::read(messages, &settings));
    fleet.admit(&mut all);

    let report = Report {
        reservations: all.iter().map(Planned::report).collect(),
    };
    arguments
        .output
        .print(&report, || text::describe(&all, &fleet))?;
    let refusals: Vec<_> = all
        .iter()
        .filter_map(|one| Some((&one.source, one.record.reason.as_ref()?)))
        .collect();
    for (source, reason) in refusals.iter().filter(|_| arguments.output != Format::Text) {
        output::remark(&format!("berth: {}: {reason}", printable(source)));
    }
    Ok(ExitCode::from(u8::from(!refusals.is_empty())))
}

impl Planned {
    fn outcome(&self) -> &'static str {
        match self.record.summary.status() {
            Status::Preparing => "placed",
            Status::Queued => "queued",
            _ => "rejected",
        }
    }

    fn report(&self) -> Reservation<'_> {
        let Self { record, wait, .. } = self;
        let installation = Installation {
            name: "berth".to_owned(),
            namespace: "berth".to_owned(),
        };
        let pvc = manifests::new_volume(record, &installation).map(|pvc| serde_json::json!(pvc));
        let objects = manifests::build(record, &installation, &SshKeys::placeholders());
        Reservation {
            reservation_id: &record.summary.id,
            outcome: self.outcome(),
            hosts: record
                .summary
                .seats()
                .iter()
                .map(|seat| seat.host.as_str())
                .collect(),
            objects: pvc
                .into_iter()
                .chain(objects.iter().map(Manifest::to_json))
                .collect(),
            warnings: record.warnings().collect(),
            reason: record
                .reason
                .clone()
                .or(wait.as_ref().map(|wait| wait.reason.note())),
            estimated_start: wait.as_ref().and_then(|wait| wait.estimated_start),
            duration_hours: record
                .refusal()
                .is_none()
                .then(|| record.summary.resources.lease.as_secs_f64() / 3600.0),
            alternatives: wait
                .iter()
                .flat_map(|wait| &wait.alternatives)
                .map(Alternative::from)
                .collect(),
        }
    }
}
