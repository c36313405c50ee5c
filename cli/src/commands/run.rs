//! `berth run`: a reservation that lasts as long as one command.

mod folder;
mod job;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use berth_api::reservation::Reservation;
use jiff::Timestamp;

use self::folder::Folder;
use self::job::Job;
use super::reserve::Wanted;
use super::{INTERRUPTED, has_ended, ssh_target};
use crate::interruptions::Interruptions;
use crate::output;
use crate::remote::{Api, ApiError, Remote};
use crate::screen::{progress, words};

/// The same exit statuses as timeout(1) and docker.
const OUT_OF_TIME: u8 = 124;
pub const OWN_FAILURE: u8 = 125;

/// Reserve GPUs, run a command in a copy of this folder, and release them.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  berth run a10g -- python train.py
  berth run h100 --nodes 2 --hours 12 --results out -- ./train.sh

Files that match .gitignore or .berthignore are not copied. Files that the
command writes are copied back in place, or to berth-results/ if that would
overwrite a local file that was not sent or has changed since.

The reservation is released once the results are back. If the connection is
lost, a copy fails or a --results path matches nothing, the reservation is kept
until its lease ends, and berth prints how to fetch the files and cancel.

Exit status: the command's; 124 if the lease ran out; 125 if berth failed or
kept the reservation; 130 after Ctrl-C.")]
pub struct Arguments {
    #[command(flatten)]
    wanted: Wanted,
    /// Copy back only the files under this path, following symbolic links
    #[arg(long, value_name = "PATH")]
    results: Vec<PathBuf>,
    /// Runs on every node. Quote the command to use pipes or &&
    #[arg(last = true, required = true)]
    command: Vec<String>,
}

/// What to do with the reservation after the run.
enum Outcome {
    /// With this exit status.
    Release(u8),
    /// The reservation may hold the only copy of the results. The text says why, and what to do.
    Keep(String),
}

pub async fn run(
    Arguments {
        wanted,
        results,
        command,
    }: Arguments,
    remote: &Remote,
) -> Result<ExitCode> {
    let api = remote.api().await?;
    // Packed first, so that no GPU sits idle during packing, and unfinished edits made while queued
    // are not run.
    let folder = Folder::pack(&results)?;
    let (id, request) = wanted.request(&api, remote).await?;
    let mut interruptions = Interruptions::catch()?;
    let created = match interruptions
        .or(api.post::<Reservation>(&["reservations"], &[], &request))
        .await
    {
        Some(Err(error)) if !ApiError::is_transient(&error) => return Err(error),
        created => created,
    };
    let outcome = async {
        let Some(created) = created.transpose()? else {
            return Ok(Outcome::Release(INTERRUPTED));
        };
        let Some(ready) = interruptions
            .or(progress::follow(&api, created))
            .await
            .transpose()?
        else {
            return Ok(Outcome::Release(INTERRUPTED));
        };
        let ssh_target =
            ssh_target(&ready, &remote.config.ssh)?.ok_or_else(|| has_ended(&ready))?;
        work(
            &Job::new(&ssh_target, &id),
            &command,
            &folder,
            &ready,
            &api,
            &mut interruptions,
        )
        .await
    };
    let outcome = match outcome.await {
        Ok(Outcome::Keep(explanation)) => bail!(explanation),
        Ok(Outcome::Release(status)) => Ok(status),
        Err(error) => Err(error),
    };
    let released = release(&id, &api, remote).await;
    if let (Err(error), Err(_)) = (&released, &outcome) {
        output::remark(&format!("berth: {error:#}"));
    }
    Ok(outcome.and_then(|status| released.map(|()| status))?.into())
}

async fn work(
    job: &Job<'_>,
    command: &[String],
    folder: &Folder,
    ready: &Reservation,
    api: &Api<'_>,
    interruptions: &mut Interruptions,
) -> Result<Outcome> {
    for warning in ready.details.iter().flat_map(|details| &details.warnings) {
        output::remark(&format!(
            "Warning: {}",
            berth_core::text::printable(&warning.message)
        ));
    }
    output::remark(&format!(
        "Copying {folder} to {}, {}.",
        words::title(ready),
        words::size_of(ready)
    ));
    let Some(()) = interruptions.or(job.copy_out(folder)).await.transpose()? else {
        return Ok(Outcome::Release(INTERRUPTED));
    };
    let timed = async {
        tokio::select! {
            status = job.run(command) => status,
            () = nearly_over(ready, api) => {
                output::remark("The lease is nearly over, so berth stops waiting for the command. \
                     Next time, raise --hours.");
                Ok(OUT_OF_TIME)
            }
        }
    };
    let status = interruptions.or(timed).await.unwrap_or_else(|| {
        output::remark(
            "\nCopying back the files written so far. Ctrl-C again skips that, and those files \
             are lost.",
        );
        Ok(INTERRUPTED)
    });
    let copied = match interruptions.or(job.copy_back(folder)).await {
        Some(copied) => copied,
        None if interruptions.ctrl_c_count > 1 => return Ok(Outcome::Release(INTERRUPTED)),
        None => Err(anyhow!("the copy was interrupted")),
    };
    let failure = match (status, copied) {
        (Ok(status), Ok(())) => return Ok(Outcome::Release(status)),
        (Ok(status), Err(error)) => error.context(format!(
            "the command's status was {status}, but not all its results came back"
        )),
        (Err(error), _) => error,
    };
    let latest = api
        .reservation(&ready.reservation_id)
        .await
        .unwrap_or_else(|_| ready.clone());
    if latest.status.is_ended() {
        return Err(has_ended(&latest));
    }
    Ok(Outcome::Keep(explain_kept(&failure, job, &latest)))
}

fn explain_kept(failure: &anyhow::Error, job: &Job<'_>, reservation: &Reservation) -> String {
    let title = words::title(reservation);
    let end = reservation
        .expires_at
        .map_or_else(|| "its lease ends".to_owned(), words::moment);
    let fetch = job.fetch_commands().join("\n  ");
    let id = words::short_id(&reservation.reservation_id);
    format!(
        "{failure:#}.\n{title} is kept, with its files, until {end}.\nTo fetch them (put sudo \
         before tar if some are root's):\n  {fetch}\nThen, to release its hosts:\n  berth cancel \
         {id}"
    )
}

/// Returns shortly before the lease ends, in time to copy the results back. An extension delays the
/// return.
async fn nearly_over(ready: &Reservation, api: &Api<'_>) {
    let margin = Duration::from_secs_f64((ready.duration_hours * 360.0).clamp(0.0, 300.0));
    let mut end = ready.expires_at;
    while let Some(left) = end.and_then(|end| {
        Duration::try_from(end.duration_since(Timestamp::now()))
            .ok()?
            .checked_sub(margin)
    }) {
        // In steps, because the timer stands still while a laptop sleeps.
        tokio::time::sleep(left.min(Duration::from_mins(1))).await;
        if left <= Duration::from_mins(1) {
            end = api
                .reservation(&ready.reservation_id)
                .await
                .map_or(end, |now| now.expires_at);
        }
    }
}

async fn release(id: &str, api: &Api<'_>, remote: &Remote) -> Result<()> {
    match api.cancel(id).await {
        Ok(ended) => ssh_target(&ended, &remote.config.ssh)
            .map(|_| output::remark(&format!("Released {}.", words::title(&ended)))),
        // The request never arrived. The server remembers the cancel in case the request arrives
        // late.
        Err(error) if ApiError::is_refusal(&error) => Ok(()),
        Err(error) => Err(error).context(format!(
            "the hosts may still be held. Run `berth cancel {id}`"
        )),
    }
}
