//! A plan, for people.

use berth_core::efa;
use berth_core::facts::Code;
use berth_core::reservation::{Record, Seat};
use berth_core::resources::Resources;
use berth_core::text::{counted, printable, span, utc};

use super::Planned;
use super::fleet::Fleet;
use crate::output::labelled;

pub(super) fn describe(all: &[Planned], fleet: &Fleet) -> String {
    let mut text: String = all
        .iter()
        .map(|one| describe_one(one, fleet) + "\n")
        .collect();
    let count = |outcome| all.iter().filter(|one| one.outcome() == outcome).count();
    text += &format!(
        "{} placed, {} queued, {} rejected",
        count("placed"),
        count("queued"),
        count("rejected")
    );
    text
}

fn describe_one(planned: &Planned, fleet: &Fleet) -> String {
    let Planned {
        source,
        record: record @ Record { summary, .. },
        wait,
    } = planned;
    let mut lines = Vec::new();
    match &record.reason {
        Some(reason) => {
            lines.extend([("from", source.clone()), ("reason", reason.message.clone())])
        }
        None => lines.push(("wants", wants(&summary.resources))),
    }
    lines.extend(summary.seats().iter().map(|seat| ("host", host(seat))));
    if let Some((allocation, seat)) = summary.allocation().zip(summary.seats().first()) {
        let why_none = || {
            let host = fleet
                .pools
                .get(&summary.resources.kind.pool)?
                .hosts
                .get(&seat.host)?;
            let why = efa::why_none(
                fleet.settings.catalogue.get(&seat.instance_type)?,
                host,
                &summary.resources,
            );
            let is_warned = record
                .warnings()
                .any(|warning| matches!(warning.code, Code::EfaUnavailable | Code::TcpOnly));
            Some(if is_warned {
                "none; see the warning".to_owned()
            } else {
                format!("none. {why}")
            })
        };
        lines.push(("efa", granted(seat).or_else(why_none).unwrap_or_default()));
        lines.push((
            "image",
            record
                .workload
                .image
                .as_ref()
                .unwrap_or(&allocation.default_image.reference)
                .clone(),
        ));
    }
    if let Some(wait) = wait {
        let start = wait.estimated_start.map_or_else(
            || "not known".to_owned(),
            |start| {
                format!(
                    "in {} ({})",
                    span(start.duration_since(fleet.now)),
                    utc(start)
                )
            },
        );
        lines.extend([
            ("place", format!("{} in the queue", wait.position)),
            ("reason", wait.reason.to_string()),
            ("start", start),
        ]);
        if !wait.alternatives.is_empty() {
            lines.push((
                "instead",
                Vec::from_iter(wait.alternatives.iter().map(ToString::to_string)).join("; "),
            ));
        }
    }
    lines.extend(
        record
            .warnings()
            .map(|warning| ("warning", warning.message.clone())),
    );
    lines.extend(record.workload.github_users.iter().map(|user| {
        (
            "keys",
            format!("those of {user} on GitHub (not fetched for a plan)"),
        )
    }));
    let title = printable(summary.name.as_deref().unwrap_or(&summary.id));
    let body: String = lines
        .iter()
        .map(|(label, text)| labelled(label, &printable(text)))
        .collect();
    format!("{title}: {}\n{body}", planned.outcome())
}

fn wants(
    Resources {
        kind,
        gpu_count,
        nodes,
        lease,
        ..
    }: &Resources,
) -> String {
    let each = if *gpu_count == 0 {
        kind.name.clone()
    } else {
        format!("{gpu_count} x {}", kind.name)
    };
    let hosts = if *nodes > 1 {
        format!(" on each of {nodes} hosts")
    } else {
        String::new()
    };
    format!("{each}{hosts}, for {}", span(*lease))
}

fn host(
    Seat {
        host,
        instance_type,
        zone,
        cpu_millis,
        memory_mib,
        ..
    }: &Seat,
) -> String {
    let cpus = f64::from(*cpu_millis) / 1000.0;
    let gib = f64::from(*memory_mib) / 1024.0;
    format!("{host} ({instance_type}, {zone}): {cpus:.1} CPUs, {gib:.1} GiB")
}

fn granted(seat: &Seat) -> Option<String> {
    let grant = seat.efa?;
    let network = if grant.host_network { "host" } else { "pod" };
    let devices = counted(grant.devices, "device");
    let port = seat.ssh_port();
    Some(format!(
        "{devices}, {} MiB of hugepages, {network} network, sshd on {port}",
        grant.hugepages_mib
    ))
}
