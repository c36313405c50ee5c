//! Whether a host takes new reservations, whatever they ask for.

use jiff::Timestamp;

use super::downtime::{Downtime, downtime};
use crate::facts::{Obstacle, ObstacleCause};
use crate::fleet::block::HostBlock;
use crate::fleet::catalogue::InstanceType;
use crate::fleet::host::{Condition, Host};
use crate::pool::Pool;
use crate::settings::Settings;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum HostStatus {
    Open,
    /// It stays on the timeline from this time.
    ClosedUntil(Timestamp, Obstacle),
    /// Nobody can say until when.
    Closed(Obstacle),
}

pub fn host_status(host: &Host, pool: &Pool, settings: &Settings, now: Timestamp) -> HostStatus {
    let obstacle = |cause| Obstacle {
        host: host.name.clone(),
        cause,
    };
    match available_at(host, pool, settings, now) {
        Ok(at) if at <= now => HostStatus::Open,
        Ok(at) => HostStatus::ClosedUntil(at, obstacle(passing_cause(host, pool, settings, now))),
        Err(cause) => HostStatus::Closed(obstacle(cause)),
    }
}

/// The downtime that has begun and ends last.
fn present_downtime(
    host: &Host,
    pool: &Pool,
    settings: &Settings,
    now: Timestamp,
) -> Option<Downtime> {
    let begun = downtime(host, pool, settings, now)
        .into_iter()
        .filter(|downtime| downtime.from <= now);
    begun.max_by_key(|downtime| downtime.seconds().1)
}

fn passing_cause(host: &Host, pool: &Pool, settings: &Settings, now: Timestamp) -> ObstacleCause {
    if let Some(downtime) = present_downtime(host, pool, settings, now) {
        return downtime.cause;
    }
    match (pool.blocks.get(&host.name), &host.condition) {
        (Some(HostBlock::Quarantine(quarantine)), _) if now < quarantine.until => {
            ObstacleCause::Quarantined {
                reason: quarantine.reason.clone(),
            }
        }
        (_, Condition::Tainted(key)) => ObstacleCause::BrieflyTainted { key: key.clone() },
        (_, Condition::Unhealthy(witness)) => ObstacleCause::Unhealthy {
            witness: witness.clone(),
        },
        _ => ObstacleCause::NotReady,
    }
}

/// When the host next takes reservations, or why nobody can say.
pub(super) fn available_at(
    host: &Host,
    pool: &Pool,
    settings: &Settings,
    now: Timestamp,
) -> Result<Timestamp, ObstacleCause> {
    if settings.hosts.closed.contains(host.name.as_str()) {
        return Err(ObstacleCause::ClosedBySettings);
    }
    let unblocked_at = match pool.blocks.get(&host.name) {
        Some(HostBlock::Drain { reason, .. }) => {
            return Err(ObstacleCause::Drained {
                reason: reason.clone(),
            });
        }
        Some(HostBlock::Quarantine(quarantine)) => quarantine.until.max(now),
        None => now,
    };
    let unblocked_at = match present_downtime(host, pool, settings, now) {
        Some(Downtime {
            until: None, cause, ..
        }) => return Err(cause),
        Some(Downtime {
            until: Some(until), ..
        }) => unblocked_at.max(until),
        None => unblocked_at,
    };
    if let Some(old_pool) = &host.held_in_pool {
        return Err(ObstacleCause::HeldInOldPool {
            pool: old_pool.clone(),
        });
    }
    let grace = settings.timing.host_grace;
    match &host.condition {
        Condition::Ready => Ok(unblocked_at),
        _ if let Some((_, until)) = host.expected_back(grace, now) => Ok(unblocked_at.max(until)),
        // A dump of a cluster has no history, but a node itself says since when it has not been
        // ready.
        Condition::NotReady { since: Some(since) } if now.duration_since(*since) < grace => {
            Ok(unblocked_at.max((*since).min(now) + grace))
        }
        Condition::NotReady { .. } => Err(ObstacleCause::NotReady),
        Condition::Cordoned => Err(ObstacleCause::Cordoned),
        Condition::Tainted(key) => Err(ObstacleCause::Tainted { key: key.clone() }),
        Condition::Unhealthy(witness) => Err(ObstacleCause::Unhealthy {
            witness: witness.clone(),
        }),
    }
}

/// Whether what a new host lacks may be only a matter of time. Its device plugins report one by
/// one.
pub(super) fn is_new_and_unready(
    host: &Host,
    row: &InstanceType,
    settings: &Settings,
    now: Timestamp,
) -> bool {
    let is_new = host
        .joined_at
        .is_some_and(|at| now.duration_since(at).abs() < settings.timing.plugin_allowance);
    let awaits_efa = row.gpus > 0 && row.efa > 0 && host.efa.total == 0;
    is_new && host.degraded.is_none() && (!is_ready_but_for_efa(host, row) || awaits_efa)
}

pub(super) fn is_ready_but_for_efa(host: &Host, row: &InstanceType) -> bool {
    let is_starting = matches!(
        host.condition,
        Condition::NotReady { .. } | Condition::Tainted(_)
    );
    !is_starting && (row.gpus == 0 || host.devices.values().any(|devices| devices.stock.total > 0))
}
