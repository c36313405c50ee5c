//! When failed starts close a host.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::state::Pool;
use crate::facts::QuarantineCause;
use crate::fleet::block::{FailedStart, Quarantine};
use crate::ids::HostName;
use crate::settings::Settings;

/// One owner's bad luck, or bad image, proves nothing about a host.
const OWNERS_FOR_QUARANTINE: usize = 2;
/// When most hosts fail, the cause is rarely the hosts. So failed starts close at most a third of a
/// pool.
const HOSTS_PER_QUARANTINE: usize = 3;

/// A host on which several owners' starts have failed within `timing.quarantine`, if the cap allows
/// closing it.
pub fn next_quarantine(pool: &Pool, settings: &Settings, now: Timestamp) -> Option<Quarantine> {
    let length = settings.timing.quarantine;
    let mut by_host: BTreeMap<&HostName, Vec<&FailedStart>> = BTreeMap::new();
    for failure in pool
        .failed_starts
        .iter()
        .filter(|failure| now < failure.at + length)
    {
        let host = pool.hosts.get(&failure.host);
        let is_same_node =
            host.is_some_and(|host| host.joined_at.is_none_or(|joined| joined <= failure.at));
        let is_blocked = pool
            .blocks
            .get(&failure.host)
            .is_some_and(|block| block.is_in_force(now));
        if is_same_node && !is_blocked {
            by_host.entry(&failure.host).or_default().push(failure);
        }
    }
    let (host, failures) = by_host
        .into_iter()
        .max_by_key(|(_, failures)| failures.len())?;
    let cap = (pool.hosts.selected().count() / HOSTS_PER_QUARANTINE).max(1);
    if failures.len() < OWNERS_FOR_QUARANTINE || pool.quarantines(now).count() >= cap {
        return None;
    }
    let latest = failures.iter().max_by_key(|failure| failure.at)?;
    let cause = QuarantineCause::FailedStarts {
        owners: failures.len(),
        latest_cause: latest.cause.clone(),
    };
    Some(Quarantine::new(host, &cause, now + length))
}

#[cfg(test)]
mod tests;
