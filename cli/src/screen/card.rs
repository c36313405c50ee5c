//! One reservation in full.

use berth_api::reservation::{Details, Placement, Reservation, Status};
use berth_core::text::counted;

use super::words;
use crate::output::labelled;
use crate::ssh::{SshTarget, entries};
use crate::terminal;

/// What the card shows about logging in.
struct Login<'a> {
    alias: &'a str,
    nodes: usize,
    /// Whether the user's ssh config already includes berth's entries.
    is_installed: bool,
}

/// Everything about a reservation except its history.
pub fn card(reservation: &Reservation, ssh_target: Option<&SshTarget>) -> String {
    heading(reservation) + &facts(reservation) + &how_to_log_in(reservation, ssh_target)
}

fn how_to_log_in(reservation: &Reservation, ssh_target: Option<&SshTarget>) -> String {
    // An admin sees anyone's connection, but has no key in the pod.
    let may_log_in = reservation.is_yours || reservation.is_shared_with_you;
    let Some(SshTarget {
        alias, endpoints, ..
    }) = ssh_target.filter(|_| may_log_in)
    else {
        return String::new();
    };
    login(
        reservation,
        &Login {
            alias,
            nodes: endpoints.len(),
            is_installed: entries::are_included(),
        },
    )
}

fn heading(reservation: &Reservation) -> String {
    format!(
        "{}  {}\n",
        terminal::style(words::title(reservation)).bold(),
        words::status(reservation.status)
    )
}

fn login(
    reservation: &Reservation,
    Login {
        alias,
        nodes,
        is_installed,
    }: &Login,
) -> String {
    let others = if *nodes > 1 {
        format!(" [--node 0..{}]", nodes - 1)
    } else {
        String::new()
    };
    let after = if *is_installed {
        ""
    } else {
        ", after `berth ssh-config --install`"
    };
    labelled(
        "log in",
        &format!("berth ssh {}{others}", words::handle(reservation)),
    ) + &labelled("alias", &format!("{alias} in VS Code, rsync or scp{after}"))
}

pub fn facts(reservation: &Reservation) -> String {
    let Reservation {
        user_id,
        status,
        waiting,
        details,
        ..
    } = reservation;
    let mut lines = Vec::new();
    lines.extend((!reservation.is_yours).then(|| ("user", user_id.clone())));
    if reservation.nodes > 0 {
        lines.push((
            "size",
            format!(
                "{} for {}",
                words::size_of(reservation),
                words::hours(reservation.duration_hours)
            ),
        ));
    }
    lines.extend(
        (!reservation.guests.is_empty()).then(|| ("shared", reservation.guests.join(", "))),
    );
    if *status == Status::Queued && waiting.is_none() && !words::is_booked(reservation) {
        lines.push((
            "now",
            "It is being placed, which takes a few seconds.".to_owned(),
        ));
    }
    lines.extend(reservation.team.iter().map(|team| ("team", team.clone())));
    lines.extend(reservation.start_at.map(|at| ("booked", words::moment(at))));
    lines.extend(
        reservation
            .hosts
            .iter()
            .filter(|_| !status.is_ended())
            .map(|host| ("host", placement(host))),
    );
    if let Some(waiting) = waiting.as_ref().filter(|_| !words::is_booked(reservation)) {
        let start = waiting
            .estimated_start
            .map_or("start time unknown".into(), |at| {
                format!("expected at {}", words::moment(at))
            });
        lines.push(("queue", format!("number {}, {start}", waiting.position)));
        lines.extend(words::likely_start(waiting).map(|at| ("likely", words::moment(at))));
        lines.push(("reason", waiting.reason.message.clone()));
        lines.extend(words::alternatives(waiting).map(|text| ("instead", text)));
    }
    match (reservation.ended_at, reservation.expires_at) {
        (Some(end), _) => lines.push(("ended", words::moment(end))),
        (None, Some(end)) => lines.push(("ends", words::moment(end))),
        (None, None) => {}
    }
    if let Some(activity) = &reservation.activity {
        lines.push((
            "use",
            format!(
                "{}, as of {}",
                words::activity(activity),
                words::clock(activity.sampled_at)
            ),
        ));
    }
    let kept_until = reservation
        .kept_until
        .filter(|until| *status == Status::Active && *until > terminal::now().timestamp());
    lines.extend(kept_until.map(|until| {
        (
            "kept",
            format!("until {}, even if it is idle", words::moment(until)),
        )
    }));
    lines.extend(
        reservation
            .price_per_hour
            .map(|price| ("price", format!("{price:.2} an hour"))),
    );
    if let Some(Details {
        progress,
        reason,
        warnings,
        efa_verdict,
        image,
        ..
    }) = details
    {
        lines.extend(reason.iter().map(|note| ("reason", note.message.clone())));
        lines.extend(progress.iter().map(|note| ("now", note.message.clone())));
        lines.extend(image.iter().map(|image| ("image", short_image(image))));
        lines.extend(efa_verdict.iter().map(|note| ("efa", note.message.clone())));
        lines.extend(
            warnings
                .iter()
                .map(|note| ("warning", note.message.clone())),
        );
        if *status == Status::Active && reservation.job_id.is_none() {
            let on = if reservation.nodes > 1 {
                " on node 0"
            } else {
                ""
            };
            let kept = reservation
                .disk_name
                .as_ref()
                .map(|disk| format!("Only /home/dev{on} is kept, on the disk {disk}."));
            lines.push((
                "files",
                kept.unwrap_or(
                    "Deleted when the reservation ends, so copy out what you need.".into(),
                ),
            ));
        }
    }
    lines
        .iter()
        .map(|(label, text)| labelled(label, text))
        .collect()
}

/// An image reference cannot wrap, so a long reference is shown without its registry and path.
fn short_image(reference: &str) -> String {
    match reference.rsplit_once('/') {
        Some((_, name)) if reference.len() > 68 => format!("…/{name}"),
        _ => reference.to_owned(),
    }
}

fn placement(
    Placement {
        host,
        instance_type,
        zone,
        cpu_millis,
        memory_mib,
        efa_devices,
    }: &Placement,
) -> String {
    let efa = if *efa_devices == 0 {
        "no EFA".to_owned()
    } else {
        counted(*efa_devices, "EFA device")
    };
    let cpus = if *cpu_millis < 10_000 {
        format!("{:.1}", f64::from(*cpu_millis) / 1000.0)
    } else {
        (cpu_millis / 1000).to_string()
    };
    format!(
        "{host}\n{instance_type} in {zone}: {cpus} CPUs, {} GiB, {efa}",
        memory_mib / 1024
    )
}

pub fn history(reservation: &Reservation) -> String {
    let mut text = String::new();
    for event in reservation
        .details
        .iter()
        .flat_map(|details| &details.history)
    {
        let line = match &event.by {
            Some(caller) if *caller != reservation.owner => format!("{} ({caller})", event.message),
            _ => event.message.clone(),
        };
        text += &labelled(&words::clock(event.at), &line);
    }
    text
}

#[cfg(test)]
mod tests {
    use berth_api::reservation::Reservations;

    use super::*;

    fn reservation(status: Status) -> Reservation {
        let list: Reservations =
            serde_json::from_str(include_str!("../../testdata/reservations.json")).unwrap();
        list.reservations
            .into_iter()
            .find(|reservation| reservation.status == status)
            .unwrap()
    }

    #[test]
    fn queued() {
        let queued = reservation(Status::Queued);
        insta::assert_snapshot!(format!("{}\n{}", card(&queued, None), history(&queued)));
    }

    #[test]
    fn active_group() {
        let active = reservation(Status::Active);
        let login = login(
            &active,
            &Login {
                alias: "berth-train",
                nodes: 2,
                is_installed: false,
            },
        );
        insta::assert_snapshot!(format!(
            "{}{login}\n{}",
            card(&active, None),
            history(&active)
        ));
    }

    #[test]
    fn failed() {
        let failed = reservation(Status::Failed);
        insta::assert_snapshot!(format!("{}\n{}", card(&failed, None), history(&failed)));
    }
}
