//! Sentences about why a request waits.

use jiff::SignedDuration;

use super::lists::{joined, listed};
use super::obstacle::obstacle;
use crate::facts::{Code, Delay, Few, HostGroup, Note, Obstacle, Unit, WaitReason, Wanted};
use crate::text::{counted, span, span_in_minutes, utc};

pub(super) fn reason(reason: &WaitReason) -> Note {
    let (code, message) = match reason {
        WaitReason::PoolNeedsRepair => (
            Code::Paused,
            "Waiting for the operator to repair berth's records; `berth doctor` says which. The \
             request keeps its place."
                .to_owned(),
        ),
        WaitReason::Paused { cause } => (
            Code::Paused,
            format!(
                "Waiting for the operator to fix the installation. berth keeps trying. {cause}"
            ),
        ),
        WaitReason::AboveQuota { quota } => (
            Code::AtQuota,
            format!(
                "The limit for one user is now {}, and this request alone is above it. Cancel it \
                 and ask for less, or ask the operator to raise the limit.",
                counted(*quota, "GPU")
            ),
        ),
        WaitReason::AtQuota { quota } => (
            Code::AtQuota,
            format!(
                "Waiting for your other reservations: with them, this one would pass your limit \
                 of {}. It can start when one of them ends or is cancelled.",
                counted(*quota, "GPU")
            ),
        ),
        WaitReason::AtTeamLimit { team, model, limit } => (
            Code::AtTeamLimit,
            format!(
                "Waiting for the team {team}: with its other reservations, this one would pass \
                 its limit of {}. `berth limits` shows what is in use.",
                counted(*limit, &format!("{model} GPU"))
            ),
        ),
        WaitReason::BookingWithoutHosts => (
            Code::NotFree,
            "The hosts of this booking are lost, and no others are free at its time. berth keeps \
             looking; after that time it starts as soon as it can."
                .to_owned(),
        ),
        WaitReason::OverShare { share_gpu_hours } => (
            Code::OverShare,
            format!(
                "Waiting for its turn: your running and promised reservations fill your share of \
                 {share_gpu_hours} GPU-hours. It gets a start time as they progress, and starts \
                 sooner if hosts are idle."
            ),
        ),
        WaitReason::CalendarFull => (
            Code::Busy,
            "Waiting for its turn: the calendar is full. It gets a start time as others start, \
             and starts sooner if hosts are idle."
                .to_owned(),
        ),
        WaitReason::Booked { start_at } => {
            (Code::Booked, format!("Booked for {}.", utc(*start_at)))
        }
        WaitReason::NotBefore { time } => (
            Code::NotBefore,
            format!("Waiting until {}, as it asked.", utc(*time)),
        ),
        WaitReason::HostsEndTooSoon { wanted } => (
            Code::HostClosing,
            format!(
                "Waiting for {}: the hosts that could take it close before its lease would end. A \
                 shorter lease may fit.",
                hardware(wanted)
            ),
        ),
        WaitReason::DiskHeld { disk, holder } => (
            Code::DiskBusy,
            format!(
                "Waiting for the disk {disk}, which your reservation {holder} holds. It can start \
                 when that reservation has ended."
            ),
        ),
        WaitReason::DiskPromised { disk, earlier } => (
            Code::DiskBusy,
            format!("Waiting for the disk {disk}, which your request {earlier} has first."),
        ),
        WaitReason::DiskDeleted { disk } => (
            Code::DiskBusy,
            format!(
                "Waiting for the disk {disk}, which is deleted. Restore it, or cancel this \
                 request."
            ),
        ),
        WaitReason::DiskCopying { disk } => (
            Code::DiskBusy,
            format!("Waiting for the disk {disk}, which is still being copied."),
        ),
        WaitReason::Delayed {
            wanted,
            delay: cause,
            efa_obstacle,
        } => {
            let (code, cause) = delay(cause);
            (
                code,
                format!(
                    "Waiting for {}: {cause}.{}",
                    hardware(wanted),
                    obstacle_suffix(efa_obstacle)
                ),
            )
        }
        WaitReason::DiskZone { wanted, disk, zone } => (
            Code::DiskZone,
            format!(
                "Waiting for {} in {zone}, where the disk {disk} is. Another zone has room now, \
                 for a request without it.",
                hardware(wanted)
            ),
        ),
        WaitReason::NoGroupFits {
            wanted,
            groups,
            obstacles,
        } => {
            let message = format!(
                "Waiting for {}, of one instance type and with equal EFA: {}.{} {}",
                hardware(wanted),
                by_zone(groups, |hosts| format!("only {hosts}")),
                split_by_dra(groups),
                sentences(obstacles)
            );
            (Code::NoGroupFits, message.trim_end().to_owned())
        }
        WaitReason::NoUsableHost { wanted, obstacles } => (
            obstacles
                .first
                .first()
                .map_or(Code::NoUsableHost, |first| obstacle(first).code),
            format!(
                "Waiting for {}, which no host can offer. {}",
                hardware(wanted),
                sentences(obstacles)
            ),
        ),
        WaitReason::NoHosts { wanted } => (
            Code::NoHosts,
            format!(
                "Waiting for {}: the cluster has no such host now.",
                hardware(wanted)
            ),
        ),
        WaitReason::NewHosts {
            instance_type,
            nodes,
            zone,
            waited,
            obstacle,
        } => {
            let message = new_hosts(instance_type, *nodes, zone.as_deref(), *waited);
            (Code::NewHost, message + &obstacle_suffix(obstacle))
        }
        WaitReason::NewHostsOnHold { left } => (
            Code::NewHost,
            format!(
                "Waiting for new hosts. Only some came last time, and they were let go. berth \
                 asks again in {}.",
                span_in_minutes(*left)
            ),
        ),
    };
    Note::new(code, message)
}

fn delay(delay: &Delay) -> (Code, String) {
    match delay {
        Delay::Retrying => (
            Code::Retrying,
            "the last attempt failed, and the next one keeps its place in the queue".to_owned(),
        ),
        Delay::FailedOn { hosts } => (
            Code::Busy,
            format!(
                "it failed to start on {}, and keeps its place in the queue for another host",
                listed(hosts)
            ),
        ),
        Delay::HeldForEarlier => (
            Code::HeldForEarlier,
            "what is free is held for an earlier request. A shorter lease may fit first".to_owned(),
        ),
        Delay::NearestHosts => (
            Code::Busy,
            "those that are free are not the nearest, or are held for an earlier request. With \
             placement soonest it may start first"
                .to_owned(),
        ),
        Delay::DowntimeAhead => (
            Code::HostClosing,
            "what is free closes before its lease would end. A shorter lease may fit first"
                .to_owned(),
        ),
        Delay::AllHostsClosed => (
            Code::Busy,
            "every host that could take it is out of service for a short time".to_owned(),
        ),
        Delay::TooFewFreeHosts { groups } => {
            (Code::Busy, by_zone(groups, |hosts| format!("{hosts} free")))
        }
        Delay::TooFewFreeDevices {
            most_on_one_host: 0,
        } => (Code::Busy, "all are in use".to_owned()),
        Delay::TooFewFreeDevices { most_on_one_host } => (
            Code::Busy,
            format!("the most free on any host is {most_on_one_host}"),
        ),
    }
}

fn new_hosts(
    instance_type: &str,
    nodes: u32,
    zone: Option<&str>,
    waited: SignedDuration,
) -> String {
    let hosts = match nodes {
        1 => instance_type.to_owned(),
        _ => format!("{nodes} {instance_type} in one zone"),
    };
    let place = zone
        .map(|zone| format!(" in {zone}, where the disk is"))
        .unwrap_or_default();
    let waited = match waited.as_mins() {
        ..1 => "under a minute".to_owned(),
        minutes => span(SignedDuration::from_mins(minutes)),
    };
    format!(
        "Waiting for a new host ({hosts}){place}, {waited} so far. The autoscaler has been asked; \
         it depends on AWS having one."
    )
}

fn hardware(
    Wanted {
        gpu_type,
        count,
        unit,
    }: &Wanted,
) -> String {
    match unit {
        Unit::WholeHosts => format!("{count} whole {gpu_type} hosts in one zone"),
        Unit::CpuHost => format!("a {gpu_type} host"),
        Unit::Gpus => format!(
            "{} on one host",
            counted(*count, &format!("{gpu_type} GPU"))
        ),
        Unit::MigSlices => format!(
            "{} on one host",
            counted(*count, &format!("{gpu_type} slice"))
        ),
    }
}

/// Explains why two groups of hosts have the same zone and hardware. The only possible cause is
/// that one offers EFA by DRA and the other by the device plugin.
fn split_by_dra(groups: &Few<HostGroup>) -> &'static str {
    let kinds: std::collections::BTreeSet<_> = groups
        .first
        .iter()
        .map(|group| (&group.zone, &group.hardware))
        .collect();
    if kinds.len() < groups.first.len() {
        " Hosts with EFA by DRA join those with the device plugin only if efa.host_network \
         is false."
    } else {
        ""
    }
}

/// "us-east-2a has 1 free, us-east-2b has 0 free".
fn by_zone(groups: &Few<HostGroup>, amount: fn(usize) -> String) -> String {
    joined(groups, ", ", |group| {
        let zone = if group.zone.is_empty() {
            "the unnamed zone"
        } else {
            &group.zone
        };
        let amount = amount(group.hosts);
        match &group.hardware {
            Some((instance_type, efa)) => {
                format!("{zone} has {amount} ({instance_type}, {efa} EFA)")
            }
            None => format!("{zone} has {amount}"),
        }
    })
}

fn sentences(obstacles: &Few<Obstacle>) -> String {
    let mut sentences: Vec<_> = obstacles
        .first
        .iter()
        .map(|one| obstacle(one).message)
        .collect();
    match obstacles.omitted {
        0 => {}
        more => sentences.push(format!(
            "{} cannot take it either.",
            counted(more, "more host")
        )),
    }
    sentences.join(" ")
}

/// The obstacle's sentence with a space before it, or nothing.
fn obstacle_suffix(passed_over: &Option<Obstacle>) -> String {
    passed_over
        .as_ref()
        .map(|one| format!(" {}", obstacle(one)))
        .unwrap_or_default()
}
