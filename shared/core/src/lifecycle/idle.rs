//! The idle policy: who is warned, and whose hosts are taken back.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};

use crate::activity::Activity;
use crate::decide::{Change, IdleStep};
use crate::facts::Few;
use crate::ids::ReservationId;
use crate::planner::worth_reclaiming;
use crate::pool::Pool;
use crate::reservation::{Status, Summary};
use crate::settings::{Idle, IdlePolicy, Settings};

/// The most idle reservations that one tick considers for a reclaim, since each costs a run of the
/// planner. The others are considered once these have ended or are in use again.
const MOST_CANDIDATES: usize = 50;
/// Activity is stored once in this many samples, or sooner when an idle reservation is used again.
const SAMPLES_PER_WRITE: i32 = 5;
const STORED_ACTIVITY_LASTS: SignedDuration = SignedDuration::from_mins(15);

/// An active reservation, and its activity as it has just been read.
#[derive(Clone, Copy)]
struct Sampled<'a> {
    summary: &'a Summary,
    activity: Activity,
}

/// The changes that these reservations' latest activity calls for.
pub fn idle_changes(
    activities: &BTreeMap<ReservationId, Activity>,
    pool: &Pool,
    settings: &Settings,
    now: Timestamp,
) -> Vec<(Summary, Change)> {
    let policy = &settings.idle;
    let sampled = activities.iter().filter_map(|(id, &activity)| {
        Some(Sampled {
            summary: pool.reservations.get(id)?,
            activity,
        })
    });
    let sampled: Vec<_> = sampled.filter(Sampled::is_current).collect();

    // One that was not read in this tick is not changed, but others may be needed together with it.
    let unread = pool
        .reservations
        .iter()
        .filter(|summary| !activities.contains_key(&summary.id));
    let unread = unread.filter_map(|summary| {
        Some(Sampled {
            summary,
            activity: summary.activity?,
        })
    });
    let unread: Vec<_> = unread
        .filter(|one| one.is_current() && one.was_lately_idle(policy, now))
        .collect();

    // Those that are warned already, and then the longest idle, are the first to go.
    let mut idle: Vec<_> = sampled
        .iter()
        .filter(|one| one.is_idle(policy, now))
        .collect();
    idle.extend(&unread);
    idle.sort_by_key(|one| {
        Reverse((
            one.may_be_reclaimed(policy),
            one.reclaim_at().is_some(),
            one.activity.idle_for(),
        ))
    });
    idle.truncate(MOST_CANDIDATES);
    let needed_among = |is_wanted: &dyn Fn(&Sampled) -> bool, due_at| {
        let wanted = idle.iter().rev().filter(|one| is_wanted(one));
        worth_reclaiming(
            &Vec::from_iter(wanted.map(|one| one.summary)),
            due_at,
            pool,
            settings,
            now,
        )
    };
    let is_due = |one: &Sampled| {
        one.may_be_reclaimed(policy)
            && one.has_let_delay_pass()
            && activities.contains_key(&one.summary.id)
    };
    let mut due = needed_among(&is_due, now);
    let deadlines = idle.iter().filter_map(|one| one.reclaim_at());
    let first_deadline = deadlines.min().unwrap_or(now + policy.reclaim_delay);
    let mut reclaimable = needed_among(&|one| one.may_be_reclaimed(policy), first_deadline);
    let has_first_warning = sampled
        .iter()
        .any(|one| one.summary.idle_warning.is_none() && one.is_idle(policy, now));
    let mut in_the_way = needed_among(&|_| has_first_warning, now);

    let changes = sampled.iter().filter_map(|one| {
        let id = &one.summary.id;
        let warning = one.summary.idle_warning;
        let step = if !one.is_idle(policy, now) {
            warning.map(|_| IdleStep::CallOff)
        } else if let Some(waiting) = due.remove(id) {
            Some(IdleStep::Reclaim { waiting })
        } else if let Some(waiting) = reclaimable
            .remove(id)
            .filter(|_| one.outlasts_delay(policy, now))
        {
            let delay = Some(policy.reclaim_delay);
            one.reclaim_at()
                .is_none()
                .then_some(IdleStep::Warn { waiting, delay })
        } else {
            // A deadline that nobody needs any more is withdrawn, so whoever waits next brings a
            // new delay.
            let waiting = in_the_way.remove(id).unwrap_or(Few::of(&[]));
            (warning.is_none() || one.reclaim_at().is_some()).then_some(IdleStep::Warn {
                waiting,
                delay: None,
            })
        };
        let change = Change::Sampled {
            activity: one.activity,
            step: step.clone(),
        };
        (step.is_some() || one.is_worth_storing(policy)).then(|| (one.summary.clone(), change))
    });
    changes.collect()
}

impl Sampled<'_> {
    /// False if it has ended, or another invocation has stored later samples.
    fn is_current(&self) -> bool {
        self.summary.status() == Status::Active
            && self.summary.activity.is_none_or(|stored| {
                stored.sampled_until <= self.activity.sampled_until
                    && stored.busy_until <= self.activity.busy_until
            })
    }

    /// Whether it has been idle long enough for a warning, and all the time since any that it has.
    fn is_idle(&self, policy: &Idle, now: Timestamp) -> bool {
        let Self { summary, activity } = self;
        let (since, limit) = match summary.resources.start.booked().max(summary.started_at()) {
            // The first sample has the pod's own start in it.
            Some(start)
                if summary.resources.start.booked().is_some()
                    && activity.busy_until <= start + policy.sample_interval() =>
            {
                (
                    activity.busy_until.max(start),
                    policy.unused_booking_after.min(policy.after),
                )
            }
            _ => (activity.busy_until, policy.after),
        };
        policy.policy != IdlePolicy::Report
            && activity.is_fresh(now)
            && activity.sampled_until.duration_since(since) >= limit
            && summary
                .idle_warning
                .is_none_or(|warning| activity.busy_until + limit <= warning.at)
            && summary.keep.is_none_or(|keep| keep.until <= now)
            && summary.job.as_ref().is_none_or(|job| job.stop.is_none())
    }

    /// The same by its stored activity, which is written only now and then.
    fn was_lately_idle(&self, policy: &Idle, now: Timestamp) -> bool {
        let read_at = self.activity.sampled_until;
        now <= read_at + STORED_ACTIVITY_LASTS
            && self.is_idle(policy, read_at)
            && self.summary.keep.is_none_or(|keep| keep.until <= now)
    }

    /// A job has a time limit of its own, and nobody at its terminal to call a reclaim off.
    fn may_be_reclaimed(&self, policy: &Idle) -> bool {
        policy.policy == IdlePolicy::Reclaim
            && self.summary.job.is_none()
            && (self.summary.resources.disk.is_some() || policy.reclaim_without_disk)
    }

    fn reclaim_at(&self) -> Option<Timestamp> {
        self.summary.idle_warning?.reclaim_at
    }

    /// Whether its lease would still run at its deadline.
    fn outlasts_delay(&self, policy: &Idle, now: Timestamp) -> bool {
        self.summary.expires_at() > Some(self.reclaim_at().unwrap_or(now + policy.reclaim_delay))
    }

    /// It goes by the samples and not the clock, so that use in the last minute counts too.
    fn has_let_delay_pass(&self) -> bool {
        self.reclaim_at()
            .is_some_and(|deadline| deadline <= self.activity.sampled_until)
    }

    fn is_worth_storing(&self, policy: &Idle) -> bool {
        let Some(stored) = self.summary.activity else {
            return Some(self.activity.sampled_until) > self.summary.started_at();
        };
        let interval: SignedDuration = policy.sample_interval() * SAMPLES_PER_WRITE;
        let has_woken =
            stored.idle_for() >= interval && self.activity.busy_until > stored.busy_until;
        has_woken
            || self
                .activity
                .sampled_until
                .duration_since(stored.sampled_until)
                >= interval
    }
}

#[cfg(test)]
mod tests;
