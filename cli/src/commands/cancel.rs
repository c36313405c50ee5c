//! `berth cancel`.

use std::collections::BTreeSet;
use std::process::ExitCode;

use anyhow::{Context, Result};
use berth_api::Whoami;
use berth_api::job::{Job, JobCancellation};
use berth_api::reservation::{Reservation, Status};
use berth_core::text::{at_most, printable, quoted};

use serde::Serialize;

use super::SUCCESS;
use super::show::{latest_reservation, with_reservation};
use crate::output::Output;
use crate::remote::{Api, ApiError, Chosen, Found, OwnerLookup, Remote, Which};
use crate::screen::{job as job_words, words};
use crate::ssh::ssh_target;

/// End reservations or jobs now.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  berth cancel
  berth cancel 3f2a train
  berth cancel sweep.7                           one task of an array
  berth cancel --all                             all your reservations and jobs
  berth cancel --all --user ada --reason idle    for admins")]
pub struct Arguments {
    /// Names, ids or id prefixes of reservations or jobs; not needed if you have only one
    #[arg(value_name = "ID")]
    reservations: Vec<String>,
    /// Cancel all your reservations and jobs, including queued ones
    #[arg(long, conflicts_with = "reservations")]
    all: bool,
    /// With --all, cancel this user's work and not yours, by name or owner id; for admins
    #[arg(
        long,
        value_name = "NAME",
        requires = "all",
        conflicts_with = "reservations"
    )]
    user: Option<String>,
    /// The reason for cancelling, which the owner sees
    #[arg(long)]
    reason: Option<String>,
    /// Release a job's hosts even if its results cannot be stored
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    output: Output,
}

/// What was cancelled, as it is now.
#[derive(Default, Serialize)]
struct Cancelled {
    reservations: Vec<Reservation>,
    jobs: Vec<Job>,
}

pub async fn run(arguments: Arguments, remote: &Remote) -> Result<ExitCode> {
    let api = remote.api().await?;
    let (jobs, mut reservations) = choose(&arguments, &api).await?;
    if jobs.len() + reservations.len() > 1 || arguments.user.is_some() {
        check_rights(&reservations, &api).await?;
    }
    // Otherwise a queued one would start on the hosts that another has just given back.
    reservations.sort_by_key(|reservation| reservation.status != Status::Queued);

    let mut cancelled = Cancelled::default();
    let mut lines = Vec::new();
    let outcome = async {
        for before in &jobs {
            let cancellation = JobCancellation {
                task: before.task,
                reason: arguments.reason.clone(),
                force: arguments.force,
            };
            let after = api.cancel_job(&before.job.job_id, &cancellation).await?;
            lines.push(describe_job(before, &after));
            cancelled.jobs.push(after);
        }
        for before in &reservations {
            let after = api
                .cancel(&before.reservation_id, arguments.reason.clone())
                .await?;
            lines.push(describe(before, &after));
            ssh_target(&after, &remote.config.ssh)?;
            cancelled.reservations.push(after);
        }
        SUCCESS
    }
    .await;

    if arguments.all && jobs.is_empty() && reservations.is_empty() {
        lines.push("There is nothing to cancel.".to_owned());
    }
    let format = arguments.output.format;
    let text = || lines.join("\n");
    if arguments.all || arguments.reservations.len() > 1 {
        format.print(&cancelled, text)?;
    } else if let Some(only) = cancelled.reservations.first() {
        format.print(only, text)?;
    } else if let Some((job, before)) = cancelled.jobs.pop().zip(jobs.first()) {
        let after = Chosen {
            job,
            task: before.task,
        };
        let reservation = latest_reservation(&after, &api).await?;
        format.print(&with_reservation(&after.job, reservation.as_ref()), text)?;
    }
    outcome
}

/// The API would refuse another user's only after those before it had been cancelled.
async fn check_rights(chosen: &[Reservation], api: &Api<'_>) -> Result<()> {
    if let Some(others) = chosen.iter().find(|one| !one.is_yours)
        && !api.get::<Whoami>(&["whoami"], &[]).await?.is_admin
    {
        return Err(ApiError::Refused(format!(
            "Nothing was cancelled: {}",
            words::not_yours(others)
        ))
        .into());
    }
    Ok(())
}

/// Every name is looked up first, so that a typing mistake cancels nothing.
async fn choose(arguments: &Arguments, api: &Api<'_>) -> Result<(Vec<Chosen>, Vec<Reservation>)> {
    if arguments.all {
        return everything_of(arguments.user.as_deref(), api).await;
    }
    let mut words: Vec<_> = arguments.reservations.iter().cloned().map(Some).collect();
    words.extend(words.is_empty().then_some(None));
    let mut jobs: Vec<Chosen> = Vec::new();
    let mut reservations: Vec<Reservation> = Vec::new();
    for reservation in words {
        let mut found = api.find_either(&Which { reservation }).await;
        if arguments.reservations.len() > 1 {
            found = found.context("nothing was cancelled");
        }
        match found? {
            // The job may have gone on to another try.
            Found::Job(_, Some(found)) if found.status.is_ended() => reservations.push(*found),
            Found::Job(found, _) => {
                jobs.retain(|earlier| {
                    (&earlier.job.job_id, earlier.task) != (&found.job.job_id, found.task)
                });
                jobs.push(*found);
            }
            Found::Reservation(found) => {
                reservations.retain(|earlier| earlier.reservation_id != found.reservation_id);
                reservations.push(*found);
            }
        }
    }
    Ok((jobs, reservations))
}

/// A job's reservations are left to the job, which first stores their results.
async fn everything_of(
    user: Option<&str>,
    api: &Api<'_>,
) -> Result<(Vec<Chosen>, Vec<Reservation>)> {
    let mut reservations = api.open(user.is_some()).await?;
    let sees_all_jobs = user.is_some() && api.get::<Whoami>(&["whoami"], &[]).await?.is_admin;
    let mut jobs = api.open_jobs(sees_all_jobs).await?;
    if let Some(user) = user {
        let of_jobs = jobs
            .iter()
            .map(|job| (job.owner.as_str(), job.user_id.as_str()));
        let owners = reservations
            .iter()
            .map(|one| (one.owner.as_str(), one.user_id.as_str()));
        let known: Vec<_> = owners.chain(of_jobs).collect();
        let owner = match owner_named(user, &known) {
            Ok(owner) => owner,
            Err(error) => match api.look_up_owner(user).await? {
                OwnerLookup::Found(found) if known.iter().any(|(owner, _)| *owner == found) => {
                    found
                }
                _ => return Err(error),
            },
        };
        reservations.retain(|one| one.owner == owner);
        jobs.retain(|job| job.owner == owner);
    }
    reservations.retain(|one| {
        jobs.iter()
            .all(|job| Some(&job.job_id) != one.job_id.as_ref())
    });
    Ok((
        jobs.into_iter()
            .map(|job| Chosen { job, task: None })
            .collect(),
        reservations,
    ))
}

/// Anyone can send any name, so a name must stand for just one owner. `known` has owners with their
/// names.
fn owner_named(user: &str, known: &[(&str, &str)]) -> Result<String> {
    if known.iter().any(|&(owner, _)| owner == user) {
        return Ok(user.to_owned());
    }
    let owners: BTreeSet<_> = known
        .iter()
        .filter(|&&(_, name)| name == user)
        .map(|&(owner, _)| owner)
        .collect();
    if owners.len() != 1 {
        let message = if owners.is_empty() {
            format!(
                "{} has no reservation that has not ended. `berth list --everyone` shows who has.",
                quoted(user)
            )
        } else {
            let owners = at_most(5, owners.iter().map(|owner| printable(owner)), ", ");
            format!(
                "Several owners go by the name {}: {owners}. Give --user one of these.",
                quoted(user)
            )
        };
        return Err(ApiError::Refused(message).into());
    }
    Ok(owners.into_iter().collect())
}

fn describe_job(before: &Chosen, after: &Job) -> String {
    let title = job_words::title(after);
    match before.task {
        _ if before.job.state.is_ended() => format!(
            "{title} had already ended ({}).",
            job_words::state_word(after.state)
        ),
        Some(index) => format!("Cancelled task {index} of {title}."),
        None if after.is_stopping => format!(
            "Cancelled {title}. Its programs get time to save, and then `berth fetch {}` has its \
             results.",
            job_words::handle(after)
        ),
        None => format!("Cancelled {title}."),
    }
}

fn describe(before: &Reservation, after: &Reservation) -> String {
    if before.status.is_ended() {
        format!(
            "{} had already ended ({}).",
            words::title(after),
            after.status
        )
    } else {
        format!(
            "Cancelled {}, {}.",
            words::title(after),
            words::size_of(after)
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_that_two_owners_use_cancels_nothing() {
        let known = [
            ("AIDA1", "ada"),
            ("AIDA2", "ada"),
            ("AIDA2", "AIDA1"),
            ("AIDA3", "bo"),
        ];
        let owners = |user| owner_named(user, &known);
        assert!(
            owners("ada")
                .unwrap_err()
                .to_string()
                .contains("AIDA1, AIDA2")
        );
        assert!(owners("cy").is_err());
        assert_eq!(owners("AIDA1").unwrap(), "AIDA1");
        assert_eq!(owners("bo").unwrap(), "AIDA3");
    }
}
