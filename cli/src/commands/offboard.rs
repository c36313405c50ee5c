//! `berth offboard`.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use berth_api::Whoami;
use berth_api::disk::{Disk, Disks, Gift, Whose};
use berth_api::job::JobCancellation;
use berth_api::reservation::{NewKeys, Reservation, Status};
use berth_core::text::counted;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::SUCCESS;
use crate::output::{self, Output, labelled};
use crate::remote::{Api, ApiError, Remote};

const REASON: &str = "its owner has been offboarded";
/// For pods to save and stop, after which their disks are free.
const TIME_TO_STOP: Duration = Duration::from_mins(15);

/// End a user's reservations, jobs and shares, and transfer or delete their disks; for admins.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  berth offboard ada --dry-run
  berth offboard ada --give-disks-to bob
  berth offboard ada --delete-disks

The command is safe to run again. It does not remove the user's AWS access.")]
pub struct Arguments {
    /// The user to offboard, by name or owner id
    user: String,
    /// Transfer the user's disks to this user
    #[arg(long, value_name = "NAME")]
    give_disks_to: Option<String>,
    /// Delete the user's disks; `berth disk restore` can undo that for a time
    #[arg(long, conflicts_with = "give_disks_to")]
    delete_disks: bool,
    /// Show what would be done, and change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    output: Output,
}

/// What an owner has, by id or name.
#[derive(Serialize, Deserialize)]
struct Holdings {
    owner: String,
    jobs: Vec<String>,
    reservations: Vec<String>,
    /// Other people's reservations.
    shares: Vec<String>,
    disks: Vec<String>,
    disks_given_to: Option<String>,
    are_disks_deleted: bool,
    is_dry_run: bool,
}

pub async fn run(arguments: Arguments, remote: &Remote) -> Result<ExitCode> {
    let api = remote.api().await?;
    let is_admin = api.get::<Whoami>(&["whoami"], &[]).await?.is_admin;
    ensure!(
        is_admin,
        ApiError::Refused("Only an admin can offboard a user. Ask one.".to_owned())
    );
    let holdings = find(&arguments, &api).await?;
    if let Some(receiver) = &holdings.disks_given_to {
        ensure!(
            *receiver != holdings.owner,
            "give their disks to someone else."
        );
        check_names_are_free(&holdings, receiver, &api).await?;
    }
    if !arguments.dry_run {
        end_work(&holdings, &api).await?;
        settle_disks(&holdings, &api).await.context(
            "their work has ended, but not all their disks are settled. Run it again, \
                 with another receiver if this one is full",
        )?;
    }
    arguments.output.show(&holdings, text).and(SUCCESS)
}

async fn all_disks(owner: &str, api: &Api<'_>) -> Result<Vec<Disk>> {
    let query = [("owner", Some(owner.to_owned()))];
    Ok(api.get::<Disks>(&["disks"], &query).await?.disks)
}

/// A deleted disk keeps its name too.
async fn check_names_are_free(holdings: &Holdings, receiver: &str, api: &Api<'_>) -> Result<()> {
    let Holdings { owner, disks, .. } = holdings;
    let theirs = all_disks(receiver, api).await?;
    let mut names = theirs.iter().map(|disk| &disk.disk_name);
    let Some(name) = names.find(|name| disks.contains(name)) else {
        return Ok(());
    };
    Err(ApiError::Refused(format!(
        "Nothing was changed: {receiver} has a disk {name} too. First give the disk of {owner} to \
         someone else, or delete it:\n  berth disk give {name} --owner {owner} --to NAME\n  \
         berth disk delete {name} --owner {owner}"
    ))
    .into())
}

async fn kept_disks(owner: &str, api: &Api<'_>) -> Result<Vec<Disk>> {
    let mut disks = all_disks(owner, api).await?;
    disks.retain(|disk| disk.erased_at.is_none());
    Ok(disks)
}

/// Both names are looked up first, so that a typing mistake changes nothing.
async fn find(arguments: &Arguments, api: &Api<'_>) -> Result<Holdings> {
    let owner = api.owner_named(&arguments.user).await?;
    let disks_given_to = match &arguments.give_disks_to {
        Some(name) => Some(api.owner_named(name).await?),
        None => None,
    };
    let mut open = api.open(true).await?;
    // Otherwise a queued one would start on the hosts that another has just given back.
    open.sort_by_key(|one| one.status != Status::Queued);
    let ids = |keeps: &dyn Fn(&Reservation) -> bool| {
        open.iter()
            .filter(|one| keeps(one))
            .map(|one| one.reservation_id.clone())
            .collect()
    };
    Ok(Holdings {
        jobs: api
            .open_jobs(true)
            .await?
            .into_iter()
            .filter(|job| job.owner == owner)
            .map(|job| job.job_id)
            .collect(),
        reservations: ids(&|one| one.owner == owner && one.job_id.is_none()),
        shares: ids(&|one| one.guests.contains(&owner)),
        disks: kept_disks(&owner, api)
            .await?
            .into_iter()
            .map(|disk| disk.disk_name)
            .collect(),
        disks_given_to,
        are_disks_deleted: arguments.delete_disks,
        is_dry_run: arguments.dry_run,
        owner,
    })
}

async fn end_work(holdings: &Holdings, api: &Api<'_>) -> Result<()> {
    let reason = || Some(REASON.to_owned());
    for id in &holdings.jobs {
        api.cancel_job(
            id,
            &JobCancellation {
                reason: reason(),
                ..JobCancellation::default()
            },
        )
        .await?;
    }
    for id in &holdings.reservations {
        api.cancel(id, reason()).await?;
    }
    for id in &holdings.shares {
        let guest = NewKeys {
            user: Some(holdings.owner.clone()),
            ..NewKeys::default()
        };
        api.post::<Reservation>(&["reservations", id, "unshare"], &[], guest)
            .await?;
    }
    Ok(())
}

async fn settle_disks(holdings: &Holdings, api: &Api<'_>) -> Result<()> {
    if holdings.disks_given_to.is_none() && !holdings.are_disks_deleted {
        return Ok(());
    }
    let is_any_held = async || {
        anyhow::Ok(
            kept_disks(&holdings.owner, api)
                .await?
                .iter()
                .any(|disk| disk.held_by.is_some()),
        )
    };
    if is_any_held().await? {
        output::remark("Waiting for their pods to stop.");
    }
    let give_up_at = Instant::now() + TIME_TO_STOP;
    while Instant::now() < give_up_at && is_any_held().await? {
        tokio::time::sleep(Duration::from_secs(2)).await;
    }
    for name in &holdings.disks {
        let owner = Some(holdings.owner.clone());
        let _: Disk = match holdings.disks_given_to.clone() {
            Some(new_owner) => {
                api.post(&["disks", name, "give"], &[], Gift { owner, new_owner })
                    .await?
            }
            None => {
                api.post(&["disks", name, "delete"], &[], Whose { owner })
                    .await?
            }
        };
    }
    Ok(())
}

fn text(holdings: &Holdings) -> String {
    let Holdings {
        owner,
        jobs,
        reservations,
        shares,
        disks,
        ..
    } = holdings;
    let fate = match &holdings.disks_given_to {
        _ if disks.is_empty() => "none".to_owned(),
        Some(receiver) => format!("{}, given to {receiver}", disks.join(", ")),
        None if holdings.are_disks_deleted => format!("{}, deleted", disks.join(", ")),
        None => format!(
            "{}, left as they are. See --give-disks-to and --delete-disks.",
            disks.join(", ")
        ),
    };
    let heading = if holdings.is_dry_run {
        format!("Nothing was changed. To offboard {owner}:\n")
    } else {
        format!("Offboarded {owner}.\n")
    };
    let lines = [
        ("cancel", format!("{} and {}", counted(reservations.len(), "reservation"), counted(jobs.len(), "job"))),
        ("unshare", format!("{} of others", counted(shares.len(), "reservation"))),
        ("disks", fate),
        ("by hand", "Remove their AWS access, their place in the settings, and any email subscription to the topic.".to_owned()),
    ];
    heading
        + &lines
            .iter()
            .map(|(label, text)| labelled(label, text))
            .collect::<String>()
}
