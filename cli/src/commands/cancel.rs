//! `berth cancel`.

use std::collections::BTreeSet;
use std::process::ExitCode;

use anyhow::{Context, Result};
use berth_api::Whoami;
use berth_api::reservation::{Cancellation, Reservation, Reservations, Status};
use berth_core::text::{at_most, printable, quoted};

use super::{SUCCESS, ssh_target};
use crate::output::Output;
use crate::remote::{Api, ApiError, Remote, Which};
use crate::screen::words;

/// End reservations now.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  berth cancel
  berth cancel 3f2a train
  berth cancel --all                             all of yours
  berth cancel --all --user ada --reason idle    for admins")]
pub struct Arguments {
    /// Names, ids or id prefixes; not needed if you have only one reservation
    #[arg(value_name = "ID")]
    reservations: Vec<String>,
    /// All your reservations that have not ended, queued ones too
    #[arg(long, conflicts_with = "reservations")]
    all: bool,
    /// With --all, another user's, by name or owner id; for admins
    #[arg(
        long,
        value_name = "NAME",
        requires = "all",
        conflicts_with = "reservations"
    )]
    user: Option<String>,
    /// Shown to the owner
    #[arg(long)]
    reason: Option<String>,
    #[command(flatten)]
    output: Output,
}

pub async fn run(arguments: Arguments, remote: &Remote) -> Result<ExitCode> {
    let api = remote.api().await?;
    let mut chosen = choose(&arguments, &api).await?;
    if chosen.len() > 1 || arguments.user.is_some() {
        check_rights(&chosen, &api).await?;
    }
    // Otherwise a queued one would start on the hosts that another has just given back.
    chosen.sort_by_key(|reservation| reservation.status != Status::Queued);

    let cancellation = Cancellation {
        reason: arguments.reason,
    };
    let mut reservations = Vec::new();
    let mut lines = Vec::new();
    let outcome = async {
        for before in &chosen {
            let after = api
                .post(
                    &["reservations", &before.reservation_id, "cancel"],
                    &[],
                    &cancellation,
                )
                .await?;
            lines.push(describe(before, &after));
            ssh_target(&after, &remote.config.ssh)?;
            reservations.push(after);
        }
        SUCCESS
    }
    .await;

    let format = arguments.output.format;
    if arguments.all && chosen.is_empty() {
        lines.push("There is nothing to cancel.".to_owned());
    }
    if arguments.all || arguments.reservations.len() > 1 {
        format.print(
            &Reservations {
                reservations,
                next_cursor: None,
            },
            || lines.join("\n"),
        )?;
    } else if let Some(only) = reservations.first() {
        format.print(only, || lines.join("\n"))?;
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
async fn choose(arguments: &Arguments, api: &Api<'_>) -> Result<Vec<Reservation>> {
    if let Some(user) = &arguments.user {
        return of_user(user, api.open(true).await?);
    }
    if arguments.all {
        return api.open(false).await;
    }
    if arguments.reservations.is_empty() {
        return Ok(vec![api.find(&Which { reservation: None }).await?]);
    }
    let mut chosen: Vec<Reservation> = Vec::new();
    for word in &arguments.reservations {
        let found = api
            .find(&Which {
                reservation: Some(word.clone()),
            })
            .await;
        let found = if arguments.reservations.len() > 1 {
            found.context("nothing was cancelled")?
        } else {
            found?
        };
        chosen.retain(|earlier| earlier.reservation_id != found.reservation_id);
        chosen.push(found);
    }
    Ok(chosen)
}

/// Anyone can send any name, so a name must stand for just one owner.
fn of_user(user: &str, mut open: Vec<Reservation>) -> Result<Vec<Reservation>> {
    let is_owner_id = open.iter().any(|one| one.owner == user);
    let named = open.iter().filter(|one| {
        if is_owner_id {
            one.owner == user
        } else {
            one.user_id == user
        }
    });
    let owners: BTreeSet<_> = named.map(|one| one.owner.clone()).collect();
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
    open.retain(|one| owners.contains(&one.owner));
    Ok(open)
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
        let list: Reservations =
            serde_json::from_str(include_str!("../../testdata/reservations.json")).unwrap();
        let of = |owner: &str, user_id: &str| Reservation {
            owner: owner.into(),
            user_id: user_id.into(),
            ..list.reservations[0].clone()
        };
        let open = vec![
            of("AIDA1", "ada"),
            of("AIDA2", "ada"),
            of("AIDA2", "AIDA1"),
            of("AIDA3", "bo"),
        ];
        let owners = |user| {
            of_user(user, open.clone())
                .map(|found| Vec::from_iter(found.into_iter().map(|one| one.owner)))
        };
        assert!(
            owners("ada")
                .unwrap_err()
                .to_string()
                .contains("AIDA1, AIDA2")
        );
        assert!(owners("cy").is_err());
        assert_eq!(owners("AIDA1").unwrap(), ["AIDA1"]);
        assert_eq!(owners("bo").unwrap(), ["AIDA3"]);
    }
}
