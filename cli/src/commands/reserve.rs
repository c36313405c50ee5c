//! `berth reserve`.

use std::process::ExitCode;

use anyhow::Result;
use berth_api::reservation::{Reservation, Status};
use uuid::Uuid;

use super::request::{RequestFlags, check_disk_name, check_name_is_free};
use super::{INTERRUPTED, SUCCESS};
use crate::output::{self, Output};
use crate::remote::{ApiError, Remote};
use crate::screen::{card, progress, words};
use crate::ssh::{has_ended, ssh_target};
use crate::values::{self, Hardware};

/// Reserve GPUs, and wait until you can log in.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  berth reserve h100:8 --hours 4          a whole host, with EFA
  berth reserve h100 --nodes 2            two whole hosts
  berth reserve l4 --name demo --no-wait  one GPU; log in later with berth ssh
  berth reserve h100:8 --at 14:00         book a time; \"tue 14:00\" works too
  berth reserve h100 --min-hours 2        take a shorter lease rather than wait
  berth reserve b200:8 --dry-run          when would it start?")]
pub struct Arguments {
    /// A GPU model, MIG type, CPU type or instance type, and the number of GPUs on each host
    #[arg(value_name = "TYPE[:COUNT]", value_parser = values::hardware)]
    hardware: Option<Hardware>,
    #[command(flatten)]
    flags: RequestFlags,
    /// Show what would happen, and reserve nothing
    #[arg(long)]
    dry_run: bool,
    /// Return once the request is queued; implied by --at
    #[arg(long)]
    no_wait: bool,
    #[command(flatten)]
    output: Output,
}

pub async fn run(mut arguments: Arguments, remote: &Remote) -> Result<ExitCode> {
    let defaults = &remote.config.defaults;
    let hardware = arguments
        .flags
        .apply_defaults(arguments.hardware, defaults)?;
    let api = remote.api().await?;
    let output = arguments.output;
    let mut request = arguments.flags.request(hardware, &api, remote).await?;
    request.disk_name = request
        .disk_name
        .or(defaults.disk.clone())
        .filter(|name| !name.is_empty());
    if let Some(disk) = &request.disk_name {
        check_disk_name(disk, &api).await?;
    }
    if let Some(name) = &request.name {
        check_name_is_free(name, |_| true, &api).await?;
    }
    // The client picks the id, so the request can be retried, or cancelled before the reply arrives.
    let id = Uuid::new_v4().to_string();
    request.reservation_id = Some(id.clone());
    if arguments.dry_run {
        let preview = api
            .post(
                &["reservations"],
                &[("dry_run", Some("true".into()))],
                &request,
            )
            .await?;
        return output.show(&preview, dry_run).and(SUCCESS);
    }
    let size = words::size(
        &request.gpu_type,
        request.gpu_count.unwrap_or(0),
        request.nodes.unwrap_or(1),
    );
    let short = words::short_id(&id);
    let still_held = format!(
        "{short} ({size}) has not been cancelled.\n  log in: berth ssh {short}\n  cancel: berth \
         cancel {short}"
    );
    let maybe_held = format!(
        "{short} ({size}) may have been reserved.\n  check:  berth list\n  cancel: berth cancel \
         {id}"
    );
    let mut is_confirmed = false;
    let reserve = async {
        let reservation: Reservation = api.post(&["reservations"], &[], &request).await?;
        is_confirmed = true;
        if arguments.no_wait || request.start_at.is_some() {
            Ok(reservation)
        } else {
            progress::follow(&api, reservation).await
        }
    };
    let outcome = tokio::select! {
        outcome = reserve => Some(outcome),
        _ = tokio::signal::ctrl_c() => None,
    };
    let advice = if is_confirmed {
        &still_held
    } else {
        &maybe_held
    };
    let reservation = match outcome {
        Some(Ok(reservation)) => reservation,
        Some(Err(error)) if !is_confirmed && !ApiError::is_transient(&error) => return Err(error),
        Some(Err(error)) => {
            output::remark(advice);
            return Err(error);
        }
        None => {
            output::remark(&format!("\n{advice}"));
            return Ok(INTERRUPTED.into());
        }
    };
    let ssh_target = ssh_target(&reservation, &remote.config.ssh)
        .inspect_err(|_| output::remark(&still_held))?;
    if reservation.status.is_ended() {
        output.show(&reservation, |_| String::new())?;
        return Err(has_ended(&reservation));
    }
    let hint = if ssh_target.is_some() {
        String::new()
    } else {
        output::labelled(
            "log in",
            &format!(
                "berth ssh {}, which waits until the reservation is ready",
                words::handle(&reservation)
            ),
        )
    };
    output
        .show(&reservation, |shown| {
            card::card(shown, ssh_target.as_ref()) + &hint
        })
        .and(SUCCESS)
}

fn dry_run(preview: &Reservation) -> String {
    let verdict = if preview.status == Status::Preparing {
        "start now"
    } else if words::is_booked(preview) {
        "be booked"
    } else {
        "wait"
    };
    format!(
        "The reservation would {verdict}. Nothing was reserved.\n{}",
        card::facts(preview)
    )
}
