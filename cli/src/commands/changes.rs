//! `berth extend`, `keep`, `promote` and `shorten`.

use std::process::ExitCode;

use anyhow::Result;
use berth_api::reservation::{self, Extension, Reservation, Shortening};

use jiff::SignedDuration;

use super::SUCCESS;
use crate::output::Output;
use crate::remote::{Remote, Which};
use crate::screen::words;
use crate::{times, values};

/// Move a queued request to the front of its queue; for admins.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  berth promote 3f2a9c1b")]
pub struct Promote {
    /// The reservation's id, as `berth list --everyone` shows it
    id: String,
    #[command(flatten)]
    output: Output,
}

/// Add time to a reservation, unless that would delay another request.
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  berth extend --hours 2\n  berth extend train --hours 0.5")]
pub struct Extend {
    #[command(flatten)]
    which: Which,
    /// The time to add, such as 2 or 90m
    #[arg(long, default_value = "1", value_parser = values::hours)]
    hours: f64,
    /// Extend even if that delays other requests; for admins
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    output: Output,
}

/// Exempt a reservation from idle warnings and reclaiming for a time.
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  berth keep\n  berth keep train --hours 4\n\nThis does not \
                  lengthen the lease; `berth extend` does."
)]
pub struct Keep {
    #[command(flatten)]
    which: Which,
    /// How long the exemption lasts from now, such as 4 or 90m [default: 2]
    #[arg(long, value_parser = values::hours)]
    hours: Option<f64>,
    #[command(flatten)]
    output: Output,
}

/// Make a lease end sooner, with notice and a reason; for admins.
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  berth shorten 3f2a9c1b --notice 1h --reason 'needed for the release'"
)]
pub struct Shorten {
    /// The reservation's id, as `berth list --everyone` shows it
    id: String,
    /// The time from now until the lease ends, such as 45m or 2h [default: 30m]
    #[arg(long, value_name = "TIME", value_parser = times::length)]
    notice: Option<SignedDuration>,
    /// The reason for shortening, which the owner sees
    #[arg(long)]
    reason: String,
    #[command(flatten)]
    output: Output,
}

async fn change(
    which: &Which,
    route: &str,
    body: impl serde::Serialize,
    remote: &Remote,
) -> Result<Reservation> {
    let api = remote.api().await?;
    let id = api.find(which).await?.reservation_id;
    api.post(&["reservations", &id, route], &[], body).await
}

pub async fn promote(Promote { id, output }: Promote, remote: &Remote) -> Result<ExitCode> {
    let which = Which {
        reservation: Some(id),
    };
    let promoted = change(&which, "promote", serde_json::json!({}), remote).await?;
    let text = |promoted: &Reservation| {
        format!(
            "Moved {} to the front of its queue. Delayed users are notified.\n\
             `berth show {}` has its new start time in a few seconds.",
            words::title(promoted),
            words::handle(promoted)
        )
    };
    output.show(&promoted, text).and(SUCCESS)
}

pub async fn extend(
    Extend {
        which,
        hours,
        force,
        output,
    }: Extend,
    remote: &Remote,
) -> Result<ExitCode> {
    let body = Extension {
        extension_hours: hours,
        force,
    };
    let extended = change(&which, "extend", body, remote).await?;
    let text = |extended: &Reservation| match extended.expires_at {
        Some(end) => format!(
            "{} now ends at {}.",
            words::title(extended),
            words::moment(end)
        ),
        None => format!(
            "{} will last {}.",
            words::title(extended),
            words::hours(extended.duration_hours)
        ),
    };
    output.show(&extended, text).and(SUCCESS)
}

pub async fn keep(
    Keep {
        which,
        hours,
        output,
    }: Keep,
    remote: &Remote,
) -> Result<ExitCode> {
    let body = reservation::Keep { keep_hours: hours };
    let kept = change(&which, "keep", body, remote).await?;
    let text = |kept: &Reservation| {
        let until = kept.kept_until.map(words::moment).unwrap_or_default();
        format!(
            "{} is kept until {until}, even if it is idle.",
            words::title(kept)
        )
    };
    output.show(&kept, text).and(SUCCESS)
}

pub async fn shorten(
    Shorten {
        id,
        notice,
        reason,
        output,
    }: Shorten,
    remote: &Remote,
) -> Result<ExitCode> {
    let notice_hours = notice.map(|notice| notice.as_secs_f64() / 3600.0);
    let shortening = Shortening {
        notice_hours,
        reason,
    };
    let which = Which {
        reservation: Some(id),
    };
    let shortened = change(&which, "shorten", shortening, remote).await?;
    let text = |shortened: &Reservation| {
        let end = shortened.expires_at.map(words::moment).unwrap_or_default();
        format!(
            "{} now ends at {end}, and {} is told why.",
            words::title(shortened),
            shortened.user_id
        )
    };
    output.show(&shortened, text).and(SUCCESS)
}
