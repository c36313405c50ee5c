//! `berth fetch`.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Result;
use berth_api::job::{Job, Try};
use berth_core::names::is_label_value;
use berth_core::text::at_most;

use super::SUCCESS;
use super::jobs::try_meant;
use crate::job::RESULTS;
use crate::job::destination::{BY_NODE, Destination, Placed};

use crate::job::results::Results;
use crate::output::{self, tell};
use crate::remote::{ApiError, Chosen, Remote, WhichJob};
use crate::screen::job as job_words;

/// Download a job's results.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  berth fetch train
  berth fetch sweep out      each task that has ended, in out/task-N

No local file is overwritten. A result that differs from a local file, or from another node's, \
                        is put in by-node/RESERVATION/node-N.

Exit status: 0; 1 if some results are not in the bucket.")]
pub struct Arguments {
    #[command(flatten)]
    which: WhichJob,
    /// The local folder for the results [default: berth-results/NAME-ID]
    folder: Option<PathBuf>,
    /// The try whose results to fetch, counted from 1 [default: the latest that has run]
    #[arg(long = "try", value_name = "N")]
    try_number: Option<u32>,
}

pub async fn run(arguments: Arguments, remote: &Remote) -> Result<ExitCode> {
    let api = remote.api().await?;
    let chosen = api.find_job(&arguments.which).await?;
    let Chosen { job, task } = &chosen;
    if arguments.try_number.is_some() {
        chosen.must_be_one_task()?;
    }
    let tries = api.tries(job, *task).await?;
    let mut ended = Vec::new();
    for of_task in tries.chunk_by(|one, other| one.task == other.task) {
        let has_run = |one: &&Try| one.state.is_ended() && one.started_at.is_some();
        ended.extend(match arguments.try_number {
            None => of_task.iter().rfind(has_run),
            number => try_meant(of_task, number)?.filter(has_run),
        });
    }
    if ended.is_empty() {
        return Err(ApiError::Refused(nothing_to_fetch(job, &tries)).into());
    }

    let folder = arguments.folder.unwrap_or_else(|| default_folder(job));
    let is_whole_array = job.array.is_some() && task.is_none();
    let mut placed = Placed::default();
    let mut missing = Vec::new();
    for its_try in ended {
        let destination = Destination::merging(
            &folder,
            is_whole_array.then_some(its_try.task),
            &its_try.reservation_id,
        );
        let nodes = Results {
            api: &api,
            job,
            its_try,
        }
        .fetch(&destination, &mut placed)
        .await?;
        let of_task = job
            .array
            .as_ref()
            .map(|_| format!(" of task {}", its_try.task))
            .unwrap_or_default();
        missing.extend(nodes.iter().map(|node| format!("node {node}{of_task}")));
    }
    let staging = folder
        .join(if is_whole_array { "task-N" } else { "" })
        .join(BY_NODE);
    output::print(&placed.describe(&format!(" to {}", folder.display()), &staging))?;
    if let Some(reason) = job
        .reason
        .as_ref()
        .filter(|reason| reason.code == "results_unmatched")
    {
        tell(&reason.message);
    }
    if !job.state.is_ended() {
        tell("The job has not ended, so fetch again later for the rest.");
    }
    if !missing.is_empty() {
        return Err(ApiError::Refused(format!(
            "The bucket has no results from {}. They were lost with their host, or have expired. \
             `berth show {}` has the job's tries.",
            at_most(5, missing, ", "),
            job_words::handle(job)
        ))
        .into());
    }
    SUCCESS
}

fn nothing_to_fetch(job: &Job, tries: &[Try]) -> String {
    let id = job_words::handle(job);
    match tries.iter().rfind(|one| one.started_at.is_some()) {
        None => job_words::not_started(job),
        Some(_) => format!(
            "{} has no results yet, since they are stored at its end. Run `berth wait {id}` first.",
            job_words::title(job)
        ),
    }
}

fn default_folder(job: &Job) -> PathBuf {
    let name = job.name.as_deref().filter(|name| is_label_value(name));
    let name = name.map(|name| format!("{name}-")).unwrap_or_default();
    Path::new(RESULTS).join(name + &job_words::handle(job).replace('/', "_"))
}
