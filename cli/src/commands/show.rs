//! `berth show`.

use std::process::ExitCode;

use anyhow::Result;
use berth_api::job::Job;
use berth_api::reservation::Reservation;
use berth_core::text::printable;
use serde_json::{Value, json};

use super::SUCCESS;
use crate::output::{self, Output};
use crate::remote::{Api, Chosen, Found, Remote, Which};
use crate::screen::{card, job as job_words};
use crate::ssh::ssh_target;

/// Show one reservation or job, with its history.
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  berth show\n  berth show train -o json")]
pub struct Arguments {
    #[command(flatten)]
    which: Which,
    #[command(flatten)]
    output: Output,
}

pub async fn run(Arguments { which, output }: Arguments, remote: &Remote) -> Result<ExitCode> {
    let api = remote.api().await?;
    let (chosen, named) = match api.find_either(&which).await? {
        Found::Reservation(reservation) => {
            let text = describe(&reservation, remote)?;
            return output.format.print(&reservation, || text).and(SUCCESS);
        }
        Found::Job(chosen, named) => (chosen, named),
    };
    let reservation = match named {
        Some(reservation) => Some(*reservation),
        None => latest_reservation(&chosen, &api).await?,
    };
    let Chosen { mut job, task } = *chosen;
    job.tries = api.tries(&job, task).await?;
    let mut shown = output::harmless(&job)?;

    shown.command = by_lines(&job.command);
    shown.setup = job.setup.as_deref().map(by_lines);
    let mut text = job_words::card(&shown, &shown.tries, task);
    if let Some(reservation) = &reservation {
        text += &format!("\nReservation {}", describe(reservation, remote)?);
    }
    output
        .format
        .print(&with_reservation(&job, reservation.as_ref()), || text)
        .and(SUCCESS)
}

/// A script as text that a terminal does not obey, with its line breaks kept.
fn by_lines(script: &str) -> String {
    Vec::from_iter(script.lines().map(printable)).join("\n")
}

fn describe(reservation: &Reservation, remote: &Remote) -> Result<String> {
    let ssh_target = ssh_target(reservation, &remote.config.ssh)?;
    let shown = output::harmless(reservation)?;
    Ok(format!(
        "{}\n{}",
        card::card(&shown, ssh_target.as_ref()),
        card::history(&shown)
    ))
}

pub(super) async fn latest_reservation(
    chosen: &Chosen,
    api: &Api<'_>,
) -> Result<Option<Reservation>> {
    match api.latest_try(chosen).await? {
        Some(latest) => api.reservation(&latest.reservation_id).await.map(Some),
        None => Ok(None),
    }
}

/// One object with the fields of both. `berth run` once made a plain reservation, and scripts read
/// that one's fields by the run's name.
pub(super) fn with_reservation(job: &Job, reservation: Option<&Reservation>) -> Value {
    let mut both = json!(reservation);
    match (both.as_object_mut(), json!(job)) {
        (Some(fields), Value::Object(mut more)) => {
            // The reservation's includes its extensions.
            more.remove("duration_hours");
            fields.extend(more);
        }
        (_, job) => both = job,
    }
    both
}
