//! `berth usage`.

mod csv;
mod text;

use std::process::ExitCode;

use anyhow::{Result, ensure};
use berth_api::usage::UsageByMonth;
use jiff::Timestamp;

use super::SUCCESS;
use crate::output::{self, Format, Output};
use crate::remote::Remote;
use crate::screen::words;
use crate::times;

/// Sum GPU-hours and their cost, by user, team or reservation.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  berth usage --since 7d
  berth usage --user ada --by reservation
  berth usage --monthly --by team                 each team's monthly totals
  berth usage --since 2027-01-01 --until 2027-02-01 -o csv")]
pub struct Arguments {
    /// The start of the period: a local date or time, or how long ago [default: 30d]
    #[arg(long, value_name = "WHEN", value_parser = times::past)]
    since: Option<Timestamp>,
    /// The end of the period: a local date or time, or how long ago [default: now]
    #[arg(long, value_name = "WHEN", value_parser = times::past)]
    until: Option<Timestamp>,
    /// How to group the rows
    #[arg(long, default_value = "user", ignore_case = true)]
    by: Grouping,
    /// Count only this user, by name or owner id
    #[arg(long, value_name = "NAME")]
    user: Option<String>,
    /// Count only this team
    #[arg(long, value_name = "NAME")]
    team: Option<String>,
    /// Show totals for each calendar month in UTC, by default for the last year; these totals are
    /// kept after the reservations' records expire
    #[arg(long)]
    monthly: bool,
    /// The output format
    #[arg(
        short,
        long,
        default_value = "text",
        ignore_case = true,
        value_name = "FORMAT"
    )]
    output: Form,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Grouping {
    User,
    Team,
    Reservation,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Form {
    Text,
    Json,
    Yaml,
    Csv,
}

pub async fn run(
    Arguments {
        since,
        until,
        by,
        user,
        team,
        monthly,
        output,
    }: Arguments,
    remote: &Remote,
) -> Result<ExitCode> {
    // An older API knows none of these, so each is sent only when it is asked for.
    let grouping = match by {
        Grouping::User => None,
        Grouping::Team => Some("team".to_owned()),
        Grouping::Reservation => Some("reservation".to_owned()),
    };
    let is_filtered = user.is_some() || team.is_some();
    let view = [("by", grouping), ("user", user), ("team", team)];
    let period = |since: Option<Timestamp>, until: Option<Timestamp>| {
        [("since", since), ("until", until)]
            .map(|(name, time)| (name, time.map(|time| time.to_string())))
    };
    let output = match output {
        Form::Text => Some(Output {
            format: Format::Text,
        }),
        Form::Json => Some(Output {
            format: Format::Json,
        }),
        Form::Yaml => Some(Output {
            format: Format::Yaml,
        }),
        Form::Csv => None,
    };
    if monthly {
        ensure!(
            by != Grouping::Reservation,
            "monthly sums are by user or team. For reservations, give --since and --until instead."
        );

        let period = period(since.map(times::date_in_utc), until.map(times::date_in_utc));
        let all: UsageByMonth = remote
            .api()
            .await?
            .get(&["usage", "months"], &[&period[..], &view].concat())
            .await?;
        return match output {
            Some(output) => output.show(&all, |all| text::of_months(&all.months, by)),
            None => output::print_bytes(&csv::of_months(&output::harmless(&all)?.months)?),
        }
        .and(SUCCESS);
    }
    let usage = remote
        .api()
        .await?
        .usage(&period(since, until), &view)
        .await?;
    if is_filtered && usage.rows.is_empty() {
        output::remark(
            "Names must match exactly. `berth usage` and `berth usage --by team` show them.",
        );
    }
    if since.is_some_and(|since| since < usage.since) {
        output::remark(&format!(
            "Records are kept only from {}, so the report starts there. --monthly goes further \
             back.",
            words::clock(usage.since)
        ));
    }
    match output {
        Some(output) => output.show(&usage, |usage| text::of_period(usage, by)),
        None => output::print_bytes(&csv::of_period(&output::harmless(&usage)?.rows)?),
    }
    .and(SUCCESS)
}
