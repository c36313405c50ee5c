//! `berth list`.

use std::process::ExitCode;

use anyhow::Result;

use berth_api::reservation::{Activity, Reservation, Reservations, Status};
use berth_core::text::{counted, printable, quoted, shortened};
use futures::future::try_join_all;

use super::SUCCESS;
use crate::output::{self, Format, Output};
use crate::remote::{Api, OPEN_STATUSES, OwnerLookup, Remote};
use crate::screen::words;
use crate::ssh::entries;

const MOST_REASONS: usize = 10;

/// List reservations.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  berth list                        your queued and running reservations
  berth list --all                  your ended reservations too
  berth list --everyone --type h100")]
pub struct Arguments {
    /// Include ended reservations
    #[arg(short, long)]
    all: bool,
    /// List every user's reservations
    #[arg(short = 'A', long)]
    everyone: bool,
    /// List this user's reservations, by name or owner id
    #[arg(long, value_name = "NAME")]
    user: Option<String>,
    /// List only reservations of this GPU type
    #[arg(long = "type", value_name = "TYPE")]
    gpu_type: Option<String>,
    /// List only reservations with these statuses, such as failed,expired
    #[arg(long)]
    status: Option<String>,
    /// The maximum number of reservations to list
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

/// The reservations that match the flags.
struct Listing {
    list: Reservations,
    /// What to print if there are none, when the usual advice does not apply.
    if_empty: Option<String>,
}

pub async fn run(arguments: Arguments, remote: &Remote) -> Result<ExitCode> {
    let api = remote.api().await?;
    let Listing { list, if_empty } = fetch(&arguments, &api).await?;
    forget_ended(&list)?;
    let footer = match (arguments.output.format, if_empty) {
        (Format::Text, Some(text)) if list.reservations.is_empty() => {
            return output::print(&text).and(SUCCESS);
        }
        (Format::Text, _) => failures(&list, &api).await?,
        _ => String::new(),
    };
    let shows_users =
        arguments.includes_others() || list.reservations.iter().any(|one| one.is_shared_with_you);
    arguments
        .output
        .show(&list, |list| table(list, shows_users) + &footer)?;
    if list.next_cursor.is_some() {
        output::remark(&format!(
            "These are the first {}. Raise --limit for more.",
            arguments.limit
        ));
    }
    SUCCESS
}

impl Arguments {
    fn includes_others(&self) -> bool {
        self.everyone || self.user.is_some()
    }

    fn filter(&self, whose: (&'static str, Option<String>)) -> [(&'static str, Option<String>); 4] {
        let open = (!self.all).then(|| OPEN_STATUSES.to_owned());
        [
            ("everyone", Some(self.includes_others().to_string())),
            whose,
            ("gpu_type", self.gpu_type.clone()),
            ("status", self.status.clone().or(open)),
        ]
    }
}

async fn fetch(arguments: &Arguments, api: &Api<'_>) -> Result<Listing> {
    let filter = arguments.filter(("user_id", arguments.user.clone()));
    let list = api
        .list_with_shared(&filter, arguments.limit as usize)
        .await?;
    if let Some(user) = &arguments.user
        && list.reservations.is_empty()
    {
        return fetch_by_owner(user, arguments, api).await;
    }
    let is_filtered = arguments.status.is_some() || arguments.gpu_type.is_some();
    let if_empty = is_filtered.then(|| "No reservations match.".to_owned());
    Ok(Listing { list, if_empty })
}

/// `--user` may be an owner id, or a name that the owner's reservations do not have.
async fn fetch_by_owner(user: &str, arguments: &Arguments, api: &Api<'_>) -> Result<Listing> {
    Ok(match api.look_up_owner(user).await? {
        OwnerLookup::Found(owner) => {
            let filter = arguments.filter(("owner", Some(owner)));
            Listing {
                list: api.list(&filter, arguments.limit as usize).await?,
                if_empty: Some(format!(
                    "{} has no such reservations. --all includes the ended ones.",
                    quoted(user)
                )),
            }
        }
        OwnerLookup::Refused(reason) => Listing {
            list: Reservations {
                reservations: Vec::new(),
                next_cursor: None,
            },
            if_empty: Some(output::wrapped(&printable(&format!(
                "No reservations. {reason}"
            )))),
        },
    })
}

/// Removes the ssh config entries of the reservations that have ended.
fn forget_ended(list: &Reservations) -> Result<()> {
    list.reservations
        .iter()
        .filter(|one| one.status.is_ended())
        .try_for_each(entries::forget)
}

/// The reasons of the first few failed reservations, where the user may see them. A list leaves
/// reasons out, so each reservation is fetched.
async fn failures(list: &Reservations, api: &Api<'_>) -> Result<String> {
    let failed = list
        .reservations
        .iter()
        .filter(|one| one.status == Status::Failed)
        .take(MOST_REASONS);
    let records = try_join_all(failed.map(|one| api.reservation(&one.reservation_id))).await?;
    let lines = records.iter().filter_map(|one| {
        let reason = one.details.as_ref()?.reason.as_ref()?;
        Some(output::labelled(
            words::short_id(&one.reservation_id),
            &printable(&reason.message),
        ))
    });
    let lines: String = lines.collect();
    Ok(if lines.is_empty() {
        lines
    } else {
        format!("\n\nWhy they failed:\n{lines}")
    })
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
            activity:
                Some(Activity {
                    reclaim_at: Some(at),
                    ..
                }),
            ..
        } => format!("to be reclaimed at {}", words::clock(*at)),
        Reservation {
            expires_at: Some(end),
            lost_nodes,
            ..
        } if !lost_nodes.is_empty() => format!(
            "{} lost, ends {}",
            counted(lost_nodes.len(), "node"),
            words::clock(*end)
        ),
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
