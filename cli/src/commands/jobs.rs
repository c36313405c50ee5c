//! `berth jobs` and `berth logs`.

use std::process::ExitCode;

use anyhow::Result;
use berth_api::job::Try;
use berth_core::text::counted;

use super::SUCCESS;
use crate::job::follow::Follower;
use crate::job::logs::{Errors, Logs};
use crate::output::{self, Output, tell};
use crate::remote::{ApiError, Chosen, JobFilter, Remote, WhichJob};
use crate::screen::job as job_words;

/// List jobs, newest first.
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  berth jobs\n  berth jobs --open -o json")]
pub struct List {
    /// List only queued and running jobs
    #[arg(long)]
    open: bool,
    /// List every user's jobs; for admins
    #[arg(short = 'A', long)]
    everyone: bool,
    /// The maximum number of jobs to list
    #[arg(long, default_value = "100", value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    limit: u32,
    #[command(flatten)]
    output: Output,
}

/// Print a job's standard output and standard error.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  berth logs train -f
  berth logs train --node 1 > node-1.log
  berth logs sweep.7                        one task of an array")]
pub struct PrintLogs {
    #[command(flatten)]
    which: WhichJob,
    /// Keep printing until the job ends; Ctrl-C leaves the job running
    #[arg(short, long)]
    follow: bool,
    /// Print only this node's output, unchanged [default: all, with [N] before each line]
    #[arg(long, value_name = "N")]
    node: Option<u32>,
    /// The try whose output to print, counted from 1 [default: the latest]
    #[arg(long = "try", value_name = "N")]
    try_number: Option<u32>,
}

pub async fn list(
    List {
        open,
        everyone,
        limit,
        output,
    }: List,
    remote: &Remote,
) -> Result<ExitCode> {
    let list = remote
        .api()
        .await?
        .jobs(JobFilter { everyone, open }, limit as usize)
        .await?;
    output.show(&list, |list| job_words::table(list, everyone))?;
    if list.next_cursor.is_some() {
        output::remark(&format!(
            "These are the latest {limit}. Raise --limit for more."
        ));
    }
    SUCCESS
}

pub async fn logs(arguments: PrintLogs, remote: &Remote) -> Result<ExitCode> {
    let api = remote.api().await?;
    let chosen = api.find_job(&arguments.which).await?;
    chosen.must_be_one_task()?;
    let Chosen { job, task } = &chosen;
    if let Some(node) = arguments.node.filter(|node| *node >= job.nodes) {
        let nodes = counted(job.nodes, "node");
        return Err(ApiError::Refused(format!(
            "There is no node {node}: the job has {nodes}, counted from 0."
        ))
        .into());
    }
    let tries = api.tries(job, *task).await?;
    let its_try = try_meant(&tries, arguments.try_number)?;
    let mut logs = Logs::new(job, arguments.node, Errors::WithOutput);
    if arguments.follow && !job.state.is_ended() {
        let mut follower = Follower::new(
            &api,
            chosen,
            its_try.map_or(1, |one| one.number),
            Some(logs),
        );
        follower
            .follow(|_, logs| logs.is_some_and(|logs| logs.is_closed))
            .await?;
        return follower.check_written().and(SUCCESS);
    }
    if let Some(its_try) = its_try {
        logs.print_new(&api, its_try).await?;
        logs.finish_try();
        logs.check_written()?;
    }
    match its_try.filter(|one| one.started_at.is_some()) {
        _ if logs.has_printed => {}
        None => tell(&job_words::not_started(job)),
        Some(one) if one.state.is_ended() => {
            tell("The job printed nothing, or its log has expired from the bucket.")
        }
        Some(_) => tell("The job has printed nothing yet."),
    }
    SUCCESS
}

/// The latest of one task's tries, unless a number is given.
pub(super) fn try_meant(tries: &[Try], number: Option<u32>) -> Result<Option<&Try>> {
    let found = tries
        .iter()
        .rfind(|one| number.is_none_or(|number| number == one.number));
    match number {
        Some(number) if found.is_none() => Err(ApiError::Refused(format!(
            "There is no try {number}. Tries count from 1, and the job has had {}.",
            tries.len()
        ))
        .into()),
        _ => Ok(found),
    }
}
