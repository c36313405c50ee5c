//! `berth run`: submit a job, follow it, and fetch its results.

use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use berth_api::job::{Job, JobCancellation, JobState, Work};
use berth_core::job::command_line;
use berth_core::text::{at_most, printable};
use serde_json::Map;

use super::INTERRUPTED;
use crate::interruptions::Interruptions;
use crate::job::destination::{Destination, Placed};
use crate::job::draft::{Draft, JobOptions};
use crate::job::follow::Follower;
use crate::job::logs::{Errors, Logs};
use crate::job::results::Results;
use crate::output::{self, tell};
use crate::remote::{Api, ApiError, Chosen, Remote};
use crate::screen::{job as job_words, words};
use crate::values::{self, Hardware};

/// Run a command as a job in a copy of this folder, show its output, and download its results.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  berth run a10g -- python train.py
  berth run h100 --nodes 2 --hours 12 --results out -- ./train.sh

Files that match .gitignore or .berthignore are not copied. Files that the command writes are \
                        copied back in place, or to berth-results/ if that would overwrite a \
                        local file that was not sent or has changed since.

Ctrl-C cancels the job, and brings back what it has written. If this machine loses its network or \
                        is turned off, the job goes on: use berth logs and berth fetch.

Exit status: the command's; 124 if the lease ran out; 125 if berth failed, or a --results path \
                        matched nothing; 130 after Ctrl-C.")]
pub struct Arguments {
    /// A GPU model, MIG type, CPU type or instance type, and the number of GPUs on each host
    #[arg(value_name = "TYPE[:COUNT]", value_parser = values::hardware)]
    hardware: Option<Hardware>,
    #[command(flatten)]
    options: JobOptions,
    /// The command to run on every node; quote it to use pipes or &&
    #[arg(last = true, required = true)]
    command: Vec<String>,
}

pub async fn run(
    Arguments {
        hardware,
        options,
        command,
    }: Arguments,
    remote: &Remote,
) -> Result<ExitCode> {
    let api = remote.api().await?;
    let work = Work {
        command: command_line(&command),
        separate_stderr: true,
        ..Work::default()
    };
    let mut draft = options
        .draft(hardware, work, Map::new(), &api, remote)
        .await?;
    draft.check_name_is_free(|_| true, &api).await?;
    let mut interruptions = Interruptions::catch()?;
    if interruptions
        .or(draft.upload(&api))
        .await
        .transpose()?
        .is_none()
    {
        return Ok(INTERRUPTED.into());
    }
    // A signal waits until this is done, so that there is a job to cancel.
    let job = draft.submit(&api).await?;
    tell(&format!(
        "Submitted {}, {}.",
        job_words::title(&job),
        job_words::size(&job)
    ));

    let id = job_words::handle(&job);
    let logs = Logs::new(&job, None, Errors::Apart);
    let mut follower = Follower::new(&api, Chosen { job, task: None }, 1, Some(logs));
    let come_back =
        format!("`berth show {id}` has the job's state, and `berth fetch {id}` its results");
    let mut is_cancelled = false;
    loop {
        let finish = async {
            if is_cancelled {
                cancel(&draft.id, &api).await?;
            }
            follower
                .follow(|job, _| is_upload_failing(job))
                .await
                .context(come_back.clone())?;
            bring_back(&follower, &draft, is_cancelled, &api).await
        };
        match interruptions.or(finish).await {
            Some(status) => return Ok(status?.into()),
            None if interruptions.ctrl_c_count > 1 => break,
            None if is_cancelled => {}
            None => {
                is_cancelled = true;
                tell(
                    "Cancelling the job, and bringing back the files written so far. Ctrl-C again \
                     leaves them for `berth fetch`.",
                );
            }
        }
    }
    cancel(&draft.id, &api).await?;
    tell(&format!("{come_back}."));
    Ok(INTERRUPTED.into())
}

async fn cancel(id: &str, api: &Api<'_>) -> Result<()> {
    let cancelled = api.cancel_job(id, &JobCancellation::default()).await;
    cancelled
        .map(drop)
        .with_context(|| format!("the job may still be running. Run `berth cancel {id}`"))
}

fn is_upload_failing(job: &Job) -> bool {
    job.obstacle
        .as_ref()
        .is_some_and(|obstacle| obstacle.code == "upload_failing")
}

/// Returns the exit status.
async fn bring_back(
    follower: &Follower<'_>,
    draft: &Draft,
    is_interrupted: bool,
    api: &Api<'_>,
) -> Result<u8> {
    let job = &follower.chosen.job;
    let id = job_words::handle(job);
    ensure!(!is_upload_failing(job), kept(job));
    let reason = job.reason.as_ref().map_or("", |reason| &reason.message);
    let Some(its_try) = job.tries.iter().rfind(|one| one.started_at.is_some()) else {
        if is_interrupted {
            tell(&format!("Released {}.", job_words::title(job)));
            return Ok(INTERRUPTED);
        }
        bail!(ApiError::Refused(job_words::not_started(job)));
    };

    let nothing_sent = Default::default();
    let destination = match &draft.folder {
        Some(folder) => Destination::in_place(&folder.root, &folder.stamps, &id),
        None => Destination::in_place(".".as_ref(), &nothing_sent, &id),
    };
    let mut placed = Placed::default();
    let missing = Results { api, job, its_try }
        .fetch(&destination, &mut placed)
        .await;
    let missing = missing.with_context(|| {
        format!("not all the results came back. Try again with `berth fetch {id}`")
    })?;
    output::remark(&printable(&placed.describe("", &destination.staging())));
    tell(&format!("Released {}.", job_words::title(job)));

    let code = job.reason.as_ref().map_or("", |reason| &reason.code);
    let status = follower.exit_status();
    ensure!(
        missing.is_empty(),
        "no results were stored by node {}. {reason}",
        at_most(5, missing.iter().map(u32::to_string), ", ")
    );
    ensure!(code != "results_unmatched", "{reason}");
    if is_interrupted {
        return Ok(INTERRUPTED);
    }
    ensure!(
        ["command_exited", "setup_failed"].contains(&code) || job.state == JobState::TimedOut,
        "{reason}"
    );
    if code != "command_exited" || status != 0 && job.nodes > 1 {
        tell(reason);
    }
    follower.check_written()?;
    Ok(status)
}

fn kept(job: &Job) -> String {
    let id = words::short_id(&job.job_id);
    let copy = |node| {
        format!("  berth ssh {id} --node {node} -- sudo tar -chf - runs/{id} > {id}-{node}.tar\n")
    };
    format!(
        "the results are not stored yet, so the job keeps its hosts until its lease ends, and \
         goes on trying.\nIf that works:\n  berth wait {id}; berth fetch {id}\nOr copy the files \
         yourself, and release the hosts:\n{}  berth cancel {id} --force",
        (0..job.nodes).map(copy).collect::<String>()
    )
}
