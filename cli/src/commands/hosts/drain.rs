//! `berth hosts drain`.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use berth_api::capacity::{Drain, DrainSeveral, Host, Hosts};
use berth_api::reservation::Status;
use berth_core::text::shortened;
use jiff::{SignedDuration, Timestamp};

use super::{Choice, holders, state};
use crate::output::{self, Output};
use crate::remote::Api;
use crate::remote::host_names::whole_names;
use crate::screen::words;
use crate::times;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    choice: Choice,
    /// The local time when the drain starts, such as "sat 22:00"; no new lease runs into the drain
    /// [default: now]
    #[arg(long, value_name = "TIME", value_parser = times::time)]
    at: Option<Timestamp>,
    /// How long the drain lasts, such as 4h [default: until restored]
    #[arg(long = "for", value_name = "LENGTH", value_parser = times::length)]
    length: Option<SignedDuration>,
    /// The reason for the drain, shown to users who wait for these hosts
    #[arg(long)]
    reason: Option<String>,
}

pub(super) async fn run(
    arguments: Arguments,
    all: &Hosts,
    api: &Api<'_>,
    output: Output,
) -> Result<()> {
    let Arguments {
        choice,
        at: from,
        length,
        reason,
    } = arguments;
    let start = from.unwrap_or(all.now);
    let until = length
        .map(|length| start.checked_add(length))
        .transpose()
        .context("--for is too long")?;

    let text =
        |hosts: &[Host]| describe(hosts, from, until, start) + &displaced(all, hosts, start, until);

    if let Some(only) = choice.only_host(all) {
        let host: Host = api
            .post(
                &["hosts", only, "drain"],
                &[],
                Drain {
                    reason,
                    from,
                    until,
                },
            )
            .await?;
        return output.show(&host, |host| text(std::slice::from_ref(host)));
    }
    let several = DrainSeveral {
        hosts: whole_names(&choice.hosts, all),
        selector: choice.selector.into_iter().collect(),
        reason,
        from,
        until,
    };
    let drained: Hosts = api.post(&["hosts", "drain"], &[], several).await?;
    output.show(&drained, |drained| text(&drained.hosts))
}

fn describe(
    hosts: &[Host],
    from: Option<Timestamp>,
    until: Option<Timestamp>,
    start: Timestamp,
) -> String {
    if from.is_none() && until.is_none() {
        return Vec::from_iter(hosts.iter().map(state)).join("\n");
    }
    let when = words::period(start, until);
    let mut text: String = hosts
        .iter()
        .map(|host| format!("{} has a window: {when}.\n", host.name))
        .collect();
    let in_the_way: BTreeMap<_, _> = hosts
        .iter()
        .flat_map(holders)
        .filter(|booking| booking.until > start)
        .map(|booking| (&booking.reservation_id, booking))
        .collect();
    if in_the_way.is_empty() {
        return text + "No reservation runs into it.";
    }
    let ids = words::DistinctIds::new(in_the_way.keys().map(|id| id.as_str()));
    let rows = in_the_way.values().map(|booking| {
        vec![
            ids.shown(&booking.reservation_id).to_owned(),
            shortened(&booking.user_id, 24),
            words::clock(booking.until),
        ]
    });
    text += "\nThese reservations run into it. They go on unless they are cancelled.\n";
    text + &output::table(&["ID", "USER", "UNTIL"], rows)
}

/// The bookings that were on these hosts at that time. `before` was read before the drain.
fn displaced(
    before: &Hosts,
    drained: &[Host],
    from: Timestamp,
    until: Option<Timestamp>,
) -> String {
    let hosts = before
        .hosts
        .iter()
        .filter(|host| drained.iter().any(|one| one.name == host.name));
    let bookings = hosts.flat_map(|host| &host.bookings).filter(|booking| {
        booking.is_fixed
            && booking.status == Status::Queued
            && booking.until > from
            && until.is_none_or(|until| booking.from < until)
    });
    let bookings: BTreeMap<_, _> = bookings
        .map(|booking| (&booking.reservation_id, booking))
        .collect();
    if bookings.is_empty() {
        return String::new();
    }
    let rows = bookings.values().map(|booking| {
        vec![
            words::short_id(&booking.reservation_id).to_owned(),
            shortened(&booking.user_id, 24),
            words::clock(booking.from),
        ]
    });
    format!(
        "\n\nThese bookings need other hosts now. Their owners are told if there are none.\n{}",
        output::table(&["ID", "USER", "BOOKED FOR"], rows)
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_window_names_the_reservations_that_run_into_it() {
        let all: Hosts =
            serde_json::from_str(include_str!("../../../testdata/hosts.json")).unwrap();
        let after = |hours| all.now + SignedDuration::from_hours(hours);
        insta::assert_snapshot!(describe(
            &all.hosts,
            Some(after(1)),
            Some(after(5)),
            after(1)
        ));
        assert!(
            describe(&all.hosts, Some(after(999)), None, after(999))
                .ends_with("No reservation runs into it.")
        );
    }

    #[test]
    fn a_window_names_the_bookings_that_it_displaces() {
        let mut all: Hosts =
            serde_json::from_str(include_str!("../../../testdata/hosts.json")).unwrap();
        let mut bookings = all.hosts.iter_mut().flat_map(|host| &mut host.bookings);
        let booked = bookings
            .find(|booking| booking.status == Status::Queued)
            .unwrap();
        booked.is_fixed = true;
        let booked = booked.clone();
        assert!(displaced(&all, &all.hosts, booked.from, None).contains(&booked.user_id));
        assert_eq!(displaced(&all, &all.hosts, all.now, Some(booked.from)), "");
    }
}
