//! The commands that talk to an installation.

pub mod avail;
pub mod cancel;
pub mod changes;
pub mod dead_letters;
pub mod disks;
pub mod fetch;
pub mod hosts;
pub mod jobs;
pub mod limits;
pub mod list;
pub mod notify;
pub mod offboard;
pub mod repair;
pub mod replace;
pub mod replay;
pub mod reserve;
pub mod run;
pub mod settings;
pub mod share;
pub mod shell;
pub mod show;
pub mod submit;
pub mod timeline;
pub mod tools;
pub mod usage;
pub mod wait;
pub mod watch;
pub mod webhooks;
pub mod whoami;

use std::process::ExitCode;

use anyhow::Result;
use berth_api::reservation::{Reservation, Status};

use crate::config::SshSettings;
use crate::remote::ApiError;
use crate::screen::words;
use crate::ssh::{SshTarget, entries};

const SUCCESS: Result<ExitCode> = Ok(ExitCode::SUCCESS);
/// 128 and SIGINT, as a shell reports it.
pub const INTERRUPTED: u8 = 130;

/// Updates the reservation's ssh config entry. Returns the ssh target if the caller can log in.
pub fn ssh_target(reservation: &Reservation, settings: &SshSettings) -> Result<Option<SshTarget>> {
    if reservation.status.is_ended() {
        entries::forget(reservation)?;
    }
    let can_log_in = reservation.status == Status::Active && reservation.details.is_some();
    can_log_in
        .then(|| SshTarget::open(reservation, settings))
        .transpose()
}

/// The error for a command that needs an active reservation, when the reservation has ended.
pub fn has_ended(reservation: &Reservation) -> anyhow::Error {
    let reason = reservation
        .details
        .as_ref()
        .and_then(|details| details.reason.as_ref());
    let reason = reason.map_or("", |reason| &reason.message);
    ApiError::Refused(format!(
        "{} has ended ({}). {reason}",
        words::title(reservation),
        reservation.status
    ))
    .into()
}
