//! `berth list`.

use std::process::ExitCode;

use anyhow::Result;
use berth_api::reservation::{Reservation, Reservations, Status};
use berth_core::text::shortened;

use super::SUCCESS;
use crate::output::{self, Output};
use crate::remote::Remote;
use crate::screen::words;
use crate::ssh::entries;

/// List reservations.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  berth list                        yours that have not ended
  berth list --all                  and the ended ones
  berth list --everyone --type h100")]
pub struct Arguments {
    /// Include ended reservations
    #[arg(short, long)]
    all: bool,
    /// Everyone's reservations
    #[arg(short = 'A', long)]
    everyone: bool,
    /// One user's reservations
    #[arg(long, value_name = "NAME")]
    user: Option<String>,
    /// Only this type
    #[arg(long = "type", value_name = "TYPE")]
    gpu_type: Option<String>,
    /// Only these statuses, such as failed,expired
    #[arg(long, conflicts_with = "all")]
    status: Option<String>,
    /// The maximum number to show
    #[arg(
        long,
        default_value = "100",
        value_name = "N",
        value_parser = clap::value_parser!(u32).range(1..),
    )]
    limit: u32,
    #[command(flatten)]
    output: Output,
}

pub async fn run(arguments: Arguments, remote: &Remote) -> Result<ExitCode> {
    let Arguments {
        all,
        everyone,
        user,
        gpu_type,
        status,
        limit,
        output,
    } = arguments;
    let everyone = everyone || user.is_some();
    let status =
        status.or_else(|| (!all).then(|| Status::OPEN.map(|status| status.to_string()).join(",")));
    let filter = [
        ("everyone", Some(everyone.to_string())),
        ("user_id", user),
        ("gpu_type", gpu_type),
        ("status", status),
    ];
    let list = remote.api().await?.list(&filter, limit as usize).await?;
    list.reservations
        .iter()
        .filter(|one| one.status.is_ended())
        .try_for_each(entries::forget)?;
    output.show(&list, |list| table(list, everyone))?;
    if list.next_cursor.is_some() {
        output::remark(&format!(
            "These are the first {limit}. Raise --limit for more."
        ));
    }
    SUCCESS
}

fn table(list: &Reservations, everyone: bool) -> String {
    if list.reservations.is_empty() {
        return "No reservations. Make one with `berth reserve`; `berth avail` shows what is free."
            .to_owned();
    }
    let ids = words::DistinctIds::new(
        list.reservations
            .iter()
            .map(|one| one.reservation_id.as_str()),
    );
    let has_activity = list.reservations.iter().any(|one| one.activity.is_some());
    let row = |one: &Reservation| {
        let id = ids.shown(&one.reservation_id);
        let name = one.name.as_deref().unwrap_or("-");
        let user = everyone.then(|| shortened(&one.user_id, 24));
        let rest = [words::size_of(one), one.status.to_string(), when(one)];
        [id.to_owned(), shortened(name, 24)]
            .into_iter()
            .chain(user)
            .chain(rest)
            .chain(has_activity.then(|| one.activity.as_ref().map_or("-".into(), words::activity)))
            .collect()
    };
    let heading: Vec<_> = ["ID", "NAME"]
        .into_iter()
        .chain(everyone.then_some("USER"))
        .chain(["SIZE", "STATUS", "WHEN"])
        .chain(has_activity.then_some("USE"))
        .collect();
    output::table(&heading, list.reservations.iter().map(row))
}

fn when(reservation: &Reservation) -> String {
    match reservation {
        Reservation {
            ended_at: Some(end),
            ..
        } => format!("ended {}", words::clock(*end)),
        Reservation {
            expires_at: Some(end),
            ..
        } => format!("ends {}", words::clock(*end)),
        Reservation {
            start_at: Some(at), ..
        } if words::is_booked(reservation) => format!("booked for {}", words::clock(*at)),
        Reservation {
            waiting: Some(waiting),
            ..
        } => {
            let start = waiting
                .estimated_start
                .map_or("start unknown".into(), |at| {
                    format!("starts {}", words::clock(at))
                });
            format!("#{}, {start}", waiting.position)
        }
        _ => "starting".to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn own_reservations() {
        let list = serde_json::from_str(include_str!("../../testdata/reservations.json")).unwrap();
        insta::assert_snapshot!(table(&list, false));
    }

    #[test]
    fn everyones_reservations() {
        let list = serde_json::from_str(include_str!("../../testdata/reservations.json")).unwrap();
        insta::assert_snapshot!(table(&list, true));
    }
}
