//! `berth wait`.

use std::process::ExitCode;

use anyhow::Result;
use berth_api::reservation::{Reservation, Reservations, Status};
use jiff::Timestamp;

use super::{INTERRUPTED, SUCCESS};
use crate::job::follow::{Follower, OWN_FAILURE};
use crate::output::{self, Output};
use crate::remote::{
    Api, ApiError, Chosen, ENDED_STATUSES, Found, JobFilter, Remote, Which, WhichJob,
};
use crate::screen::{card, job as job_words, progress};
use crate::ssh::ssh_target;

/// Wait until a reservation is ready, or a job has ended.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  berth wait train
  berth wait                                      your latest job or reservation

Exit status for a job: the command's, or for an array that of the first task to fail; 124 if the \
                        job timed out; 125 if it failed otherwise, or berth did; 130 if it was \
                        cancelled. For a reservation: 0 if it is ready; 130 if it was cancelled; \
                        125 if it has ended otherwise, or berth failed. Ctrl-C stops waiting, and \
                        cancels nothing.")]
pub struct Arguments {
    /// A name, id or id prefix, with .N for one task of an array [default: your latest job or reservation]
    #[arg(value_name = "ID")]
    id: Option<String>,
    #[command(flatten)]
    output: Output,
}

pub async fn run(Arguments { id, output }: Arguments, remote: &Remote) -> Result<ExitCode> {
    let api = remote.api().await?;
    let found = match id {
        Some(id) => {
            api.find_either(&Which {
                reservation: Some(id),
            })
            .await?
        }
        None => latest(&api).await?,
    };
    match found {
        Found::Reservation(reservation) => {
            for_reservation(*reservation, &api, remote, output).await
        }
        Found::Job(chosen, _) => for_job(*chosen, &api, output).await,
    }
}

async fn latest(api: &Api<'_>) -> Result<Found> {
    let job = api.jobs(JobFilter::default(), 1).await?.jobs.pop();
    // One that has just failed is no longer open, and an older job's success must not stand in for it.
    let ended = last_ended(job.as_ref().map(|job| job.created_at), api).await?;
    let open = api.open(false).await?;
    let own = open
        .into_iter()
        .filter(|one| one.job_id.is_none())
        .chain(ended);
    match (own.max_by_key(|one| one.created_at), job) {
        (None, None) => {
            let message = "You have no job and no reservation. Start one with `berth submit` or \
                           `berth reserve`.";
            Err(ApiError::Refused(message.to_owned()).into())
        }
        (Some(reservation), job)
            if job
                .as_ref()
                .is_none_or(|job| job.created_at < reservation.created_at) =>
        {
            Ok(Found::Reservation(Box::new(
                api.reservation(&reservation.reservation_id).await?,
            )))
        }
        _ => Ok(Found::Job(
            Box::new(api.find_job(&WhichJob { job: None }).await?),
            None,
        )),
    }
}

/// The last reservation to end that is not a job's try. An array can have thousands of tries, so
/// the search stops at the submission of the latest job, which wins over anything older.
async fn last_ended(submitted_at: Option<Timestamp>, api: &Api<'_>) -> Result<Option<Reservation>> {
    let is_older = |one: &Reservation| one.ended_at.is_some_and(|end| Some(end) < submitted_at);
    let mut cursor = None;
    loop {
        let query = [
            ("status", Some(ENDED_STATUSES.to_owned())),
            ("cursor", cursor),
        ];
        let page: Reservations = api.get(&["reservations"], &query).await?;
        let is_last = page.next_cursor.is_none() || page.reservations.iter().any(is_older);
        let found = page
            .reservations
            .into_iter()
            .find(|one| one.job_id.is_none());
        if found.is_some() || is_last {
            return Ok(found);
        }
        cursor = page.next_cursor;
    }
}

async fn for_reservation(
    reservation: Reservation,
    api: &Api<'_>,
    remote: &Remote,
    output: Output,
) -> Result<ExitCode> {
    let reservation = progress::follow(api, reservation).await?;
    let ssh_target = ssh_target(&reservation, &remote.config.ssh)?;
    output.show(&reservation, |shown| card::card(shown, ssh_target.as_ref()))?;
    match reservation.status {
        Status::Active => SUCCESS,
        Status::Cancelled => Ok(INTERRUPTED.into()),
        _ => Ok(OWN_FAILURE.into()),
    }
}

async fn for_job(chosen: Chosen, api: &Api<'_>, output: Output) -> Result<ExitCode> {
    let try_number = api.latest_try(&chosen).await?.map_or(1, |one| one.number);
    let mut follower = Follower::new(api, chosen, try_number, None);
    follower.follow(|_, _| false).await?;
    let (state, _, reason) = follower.outcome();
    let Chosen { job, task } = &follower.chosen;
    let task = task
        .map(|index| format!("Task {index} of "))
        .unwrap_or_default();
    let reason = output::harmless(&reason.cloned())?;
    let reason = reason.map(|reason| reason.message).unwrap_or_default();
    output.show(job, |job| {
        format!(
            "{task}{}: {}. {reason}",
            job_words::title(job),
            job_words::state_word(state)
        )
    })?;
    Ok(follower.exit_status().into())
}
