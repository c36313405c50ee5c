//! Hosts for the lost members of a running group.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::candidates::Candidate;
use super::need::Need;
use super::seats::{host_warnings, seat};
use super::sizing::Taken;
use super::state::Planner;
use crate::facts::Warning;
use crate::fleet::host::Host;
use crate::pool::Pool;
use crate::reservation::{Seat, Summary};
use crate::settings::Settings;

/// A seat for each of these ranks until the lease ends, with warnings about their hosts, or
/// `None` if there are too few hosts.
///
/// Every slot is booked first, so a replacement moves nobody's start. A member gets its old host
/// again only if that is sound and no other is free.
pub(crate) fn replacement_seats(
    pool: &Pool,
    group: &Summary,
    ranks: &[u32],
    settings: &Settings,
    now: Timestamp,
) -> Option<(BTreeMap<u32, Seat>, Vec<Warning>)> {
    let mut schedule = Planner::run(pool, settings, now).schedule;
    let until = schedule.occupancy.released_at(group)?;
    let need = Need {
        length: until - now.as_second(),
        ..schedule.need(group)
    };
    let seats = group.seats();
    let like = seats.first()?;

    let mut candidates = schedule.candidates_now(need);
    candidates.retain(|(candidate, _)| is_alike(candidate, like));
    let members = seats.iter().filter_map(|seat| pool.hosts.get(&seat.host));
    candidates.sort_by_cached_key(|(candidate, _)| {
        let domains = candidate.host.domains(candidate.row);
        let theirs = members
            .clone()
            .flat_map(|member| member.domains(candidate.row));
        let shared = theirs
            .filter(|domain| domains.contains(domain))
            .map(|(level, _)| level)
            .min();
        (
            group.avoid.contains_key(&candidate.host.name),
            shared.is_none(),
            shared,
        )
    });

    let mut free = candidates.iter().filter(|(_, has_room)| *has_room);
    let is_sound = |candidate: &Candidate| {
        candidate.opens_at <= now
            && !candidate
                .downtime
                .iter()
                .any(|downtime| downtime.overlaps(now.as_second(), until))
    };
    let mut chosen = BTreeMap::new();
    let mut warnings = Vec::new();
    for &rank in ranks {
        let old = seats.get(rank as usize)?;
        let own = || {
            candidates
                .iter()
                .find(|(candidate, _)| candidate.host.name == old.host && is_sound(candidate))
        };
        let (candidate, _) = free.next().or_else(own)?;
        // A member has its host to itself.
        let share = candidate
            .pod_size(&group.resources)
            .share(Taken::default())?;
        let new = Seat {
            generation: old.generation + 1,
            ..seat(candidate, share, like.claims.nvlink_channel)
        };
        chosen.insert(rank, new);
        warnings.extend(host_warnings(candidate, &group.resources, share));
        let domain = candidate.host.nvlink_domain(candidate.row);
        let is_apart =
            |member: &Host| domain.is_none() || member.nvlink_domain(candidate.row) != domain;
        if candidate.row.has_multi_node_nvlink() && members.clone().any(is_apart) {
            warnings.push(Warning::SplitNvlinkDomains);
        }
    }
    Some((chosen, warnings))
}

fn is_alike(candidate: &Candidate, like: &Seat) -> bool {
    let efa = like.efa.map(|grant| (grant.devices, grant.host_network));
    candidate.group() == (&like.zone, &like.instance_type, efa)
        && (candidate.offers_nvlink_channel() || !like.claims.nvlink_channel)
}
