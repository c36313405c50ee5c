//! Choosing the most useful reason for a wait.

use jiff::Timestamp;

use super::candidates::Candidates;
use super::gap_index::Vacancy;
use super::need::Need;
use super::outcome::NewHosts;
use crate::facts::{Delay, Few, HostGroup, Obstacle, ObstacleCause, WaitReason};
use crate::fleet::host::Host;
use crate::reservation::Summary;
use crate::resources::Resources;

pub(super) fn paused(request: &Summary, now: Timestamp) -> Option<WaitReason> {
    let pause = request.pause.as_ref().filter(|pause| pause.until > now)?;
    Some(WaitReason::Paused {
        cause: pause.cause.clone(),
    })
}

/// For a request that has a gap, but not now.
pub(super) fn later(
    need: Need,
    candidates: &Candidates,
    vacancy: &Vacancy,
    now: Timestamp,
) -> WaitReason {
    let request = need.request;
    let suits = |host: &Host| need.resources.is_selected(host);
    let efa_obstacle = candidates
        .obstacles
        .iter()
        .take_while(|(_, cause)| matches!(cause, ObstacleCause::NoEfa(_)))
        .find(|(host, _)| suits(host));
    paused(request, now).unwrap_or_else(|| WaitReason::Delayed {
        wanted: request.resources.wanted(),
        delay: delay(need, candidates, vacancy, now),
        efa_obstacle: efa_obstacle.map(|(host, cause)| Obstacle {
            host: host.name.clone(),
            cause: cause.clone(),
        }),
    })
}

fn delay(need: Need, candidates: &Candidates, vacancy: &Vacancy, now: Timestamp) -> Delay {
    let request = need.request;
    let nodes = request.resources.nodes as usize;
    let enough_is_free = vacancy.with_room.iter().any(|&hosts| hosts >= nodes);
    let awaits_retry_delay = request.avoid.values().any(|&until| until > now);
    if request.is_releasing() || enough_is_free && awaits_retry_delay {
        Delay::Retrying
    } else if enough_is_free && !request.avoid.is_empty() {
        Delay::FailedOn {
            hosts: request.avoid.keys().cloned().collect(),
        }
    } else if enough_is_free && vacancy.is_all_closing {
        Delay::DowntimeAhead
    } else if enough_is_free && need.waits_for_nearest {
        Delay::NearestHosts
    } else if enough_is_free {
        Delay::HeldForEarlier
    } else if vacancy.is_all_closed {
        Delay::AllHostsClosed
    } else if nodes > 1 {
        Delay::TooFewFreeHosts {
            groups: groups(candidates, vacancy.with_room.iter().copied()),
        }
    } else {
        Delay::TooFewFreeDevices {
            most_on_one_host: vacancy.most_on_one_host,
        }
    }
}

/// For a request that no host can take, however long it waits, until something changes.
/// `sizes` counts the hosts of each group that suit it.
pub(super) fn no_gap(
    resources: &Resources,
    candidates: &Candidates,
    sizes: &[usize],
    obstacles: Few<Obstacle>,
) -> WaitReason {
    let wanted = resources.wanted();
    let largest = sizes.iter().copied().max().unwrap_or_default();
    if largest >= resources.nodes as usize {
        WaitReason::HostsEndTooSoon { wanted }
    } else if largest > 0 {
        let groups = groups(candidates, sizes.iter().copied());
        WaitReason::NoGroupFits {
            wanted,
            groups,
            obstacles,
        }
    } else if obstacles.is_empty() {
        WaitReason::NoHosts { wanted }
    } else {
        WaitReason::NoUsableHost { wanted, obstacles }
    }
}

pub(super) fn new_hosts(
    request: &Summary,
    hosts: &NewHosts,
    obstacle: Option<Obstacle>,
    now: Timestamp,
) -> WaitReason {
    WaitReason::NewHosts {
        instance_type: hosts.instance_type.clone(),
        nodes: request.resources.nodes,
        zone: hosts.zone.clone(),
        waited: request.time_in_queue(now),
        obstacle,
    }
}

/// Each group of candidates, with its count of hosts.
fn groups(candidates: &Candidates, counts: impl Iterator<Item = usize>) -> Few<HostGroup> {
    let samples: Vec<_> = candidates
        .groups
        .iter()
        .map(|members| &candidates.hosts[members[0]])
        .collect();
    let groups = samples.iter().zip(counts).map(|(sample, hosts)| {
        let host = sample.host;
        let shares_its_zone = samples
            .iter()
            .filter(|other| other.host.zone == host.zone)
            .count()
            > 1;
        let hardware = shares_its_zone.then(|| {
            (
                host.instance_type.clone(),
                sample.efa_devices().unwrap_or_default(),
            )
        });
        HostGroup {
            zone: host.zone.clone(),
            hosts,
            hardware,
        }
    });
    groups.collect()
}
