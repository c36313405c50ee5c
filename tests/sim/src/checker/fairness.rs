//! Whether a start or an extension made the first in the queue wait longer, before it had a slot.
//!
//! The promise is about the plan in which it was granted. So it is judged only where the granting
//! instance is known to have seen the pool as it really is, and by brute force: the first in the
//! queue depends on claims alone.

use std::collections::BTreeMap;

use berth_core::reservation::{Status, Summary};
use jiff::{SignedDuration, Timestamp};

use super::fleet::takes_out;
use super::{Checker, gpus_of, hosts_held};
use crate::scenario::{HOST_GRACE_SECONDS, STARTUP_SECONDS, TEARDOWN_SECONDS};
use crate::trouble::{Kind, Trouble};

/// A claim that is overdue has no true end, and the planner guesses one this far ahead.
const TOLERANCE_SECONDS: i64 = 35;
const VIEW_AGE: SignedDuration = SignedDuration::from_secs(2);

/// Which instance has seen which state of which pool.
#[derive(Default)]
pub(super) struct Views {
    versions: BTreeMap<String, u64>,
    seen: BTreeMap<(usize, String), (Option<u64>, Timestamp)>,
}

impl Checker {
    pub fn began_reading(
        &mut self,
        instance: usize,
        partition: &str,
        is_whole: bool,
        now: Timestamp,
    ) {
        if let Some(pool) = partition.strip_prefix("pool#") {
            let version = self.views.versions.get(pool).copied().unwrap_or_default();
            self.views.seen.insert(
                (instance, pool.to_owned()),
                (is_whole.then_some(version), now),
            );
        }
    }

    pub(super) fn check_fairness(
        &mut self,
        instance: usize,
        was: Option<&Summary>,
        summary: &Summary,
        receipt: Option<&str>,
        now: Timestamp,
    ) -> Result<(), String> {
        let pool = &summary.resources.kind.pool;
        let is_grant = was.is_some_and(|was| was.attempts < summary.attempts);
        let is_forced = self.is_forced_extension(receipt);
        let is_extension =
            was.is_some_and(|was| was.resources.lease < summary.resources.lease) && !is_forced;

        let version = self.views.versions.entry(pool.to_string()).or_default();
        let view = self.views.seen.get_mut(&(instance, pool.to_string()));
        let view =
            view.filter(|(seen, at)| *seen == Some(*version) && now.duration_since(*at) < VIEW_AGE);
        *version += 1;
        let Some((seen, _)) = view else { return Ok(()) };
        if is_grant || was.is_none() {
            *seen = Some(*version);
        }
        let waits_with_disk =
            |other: &Summary| other.status() == Status::Queued && other.resources.disk.is_some();
        let is_plain = self.quota.is_none()
            && self.team_limit.is_none()
            && !self.has_small_share
            && !self.has_ever_had_window()
            && !self.is_autoscaled
            && !self.entries.values().chain(was).any(waits_with_disk)
            && self.vanished_nodes.is_empty()
            && !self.was_damaged
            && !self
                .fleet
                .keys()
                .any(|host| self.is_quarantined(host, now - VIEW_AGE))
            && self
                .troubles_so_far(now)
                .all(|trouble| self.keeps_estimates(trouble));
        let Some(was) = was.filter(|_| is_plain && (is_grant || is_extension)) else {
            return Ok(());
        };

        let others = || {
            self.entries
                .values()
                .filter(|other| other.resources.kind.pool == *pool && other.id != summary.id)
        };
        let is_degraded = |host: &str| {
            self.troubles_so_far(now)
                .any(|trouble| takes_out(&trouble.kind, host))
        };
        // Nobody knows when a degraded host will be back. It may be now, or at the end of its grace
        // period.
        let start = |first: &Summary, this: &Summary, recovery: i64| {
            let opens = |host: &str| Some(if is_degraded(host) { recovery } else { 0 });
            self.first_start(
                first,
                &[others().collect(), vec![this]].concat(),
                opens,
                now,
            )
        };
        let waiting = others()
            .chain([was])
            .filter(|other| other.status() == Status::Queued && start(other, was, 0).is_some());
        let first = waiting.min_by_key(|other| (other.created_at, &other.id));
        let awaits_its_slot = |first: &&Summary| {
            first.attempts == 0
                && first.resources.start.earliest().is_none()
                && self.slot_of(first).is_none()
        };
        let Some(first) = first
            .filter(|first| first.id != summary.id)
            .filter(awaits_its_slot)
        else {
            return Ok(());
        };
        let before = start(first, was, HOST_GRACE_SECONDS);
        let after = start(first, summary, 0);
        let first = &first.id;

        match before.zip(after) {
            Some((before, after)) if after <= before + TOLERANCE_SECONDS => Ok(()),
            _ => Err(format!(
                "P7: the start of {first} moved from {before:?} to {after:?}"
            )),
        }
    }

    /// Whether the pool loses no host to this trouble.
    fn keeps_estimates(&self, trouble: &Trouble) -> bool {
        match &trouble.kind {
            Kind::Degraded(host, _) => self.is_brief(trouble, host),
            Kind::ForeignPod(_) | Kind::ModelChange => false,
            _ => true,
        }
    }

    /// Seconds from now until enough hosts of one zone have room for it, going by the claims' ends.
    ///
    /// `opens` gives the second from which a host can be used, if it can be at all.
    pub(super) fn first_start(
        &self,
        waiting: &Summary,
        claims: &[&Summary],
        opens: impl Fn(&str) -> Option<i64>,
        now: Timestamp,
    ) -> Option<i64> {
        let end = |claim: &Summary| {
            let from_now = |time: Timestamp| time.duration_since(now).as_secs();
            TEARDOWN_SECONDS
                + match claim.status() {
                    Status::Active => claim.expires_at().map_or(0, from_now),
                    Status::Preparing => {
                        (from_now(claim.state.changed_at()) + STARTUP_SECONDS).max(0)
                            + claim.resources.lease.as_secs()
                    }
                    _ => from_now(claim.state.changed_at()),
                }
        };
        let fits_at = |time: &i64| {
            let mut with_room = BTreeMap::<_, u32>::new();
            for host in self
                .hosts_for(waiting)
                .filter(|host| opens(&host.name).is_some_and(|at| at <= *time))
            {
                let there = claims.iter().filter(|claim| {
                    end(claim).max(1) > *time && hosts_held(claim).any(|held| *held == host.name)
                });
                let needed = there.map(|claim| claim.resources.gpu_count).sum::<u32>()
                    + waiting.resources.gpu_count;
                *with_room.entry(&host.zone).or_default() += u32::from(needed <= gpus_of(host));
            }
            with_room
                .values()
                .any(|&hosts| hosts >= waiting.resources.nodes)
        };
        let openings = self.fleet.keys().filter_map(|host| opens(host));
        claims
            .iter()
            .map(|claim| end(claim).max(1))
            .chain(openings)
            .filter(fits_at)
            .min()
    }
}
