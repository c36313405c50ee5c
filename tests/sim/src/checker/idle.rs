//! P8, for the ends that come early: a reclaim, berth-release and a shortened lease.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use berth_cluster::Object;
use berth_core::facts::Code;
use berth_core::ids::{PoolName, ReservationId};
use berth_core::reservation::{Record, Status, Summary};
use jiff::{SignedDuration, Timestamp};

use super::{Checker, Member, ensure, member, new_history};
use crate::scenario::idle::{
    IDLE_SECONDS, IdleRules, RECLAIM_DELAY_SECONDS, UNUSED_BOOKING_SECONDS,
};
use crate::scenario::{ADMIN, Intent, Sent};
use crate::world::START;

#[derive(Default)]
pub(super) struct Idleness {
    rules: Option<IdleRules>,
    /// The unbroken times in which nothing happened in a pod, and it said so.
    quiet: BTreeMap<Member, Vec<Range<Timestamp>>>,
    released: BTreeSet<(ReservationId, u32)>,
    /// When the owner was last told of a deadline, unless that has been withdrawn.
    warned_at: BTreeMap<ReservationId, Timestamp>,
    kept_until: BTreeMap<ReservationId, Timestamp>,
    /// When a request last left each pool's queue.
    last_waited: BTreeMap<PoolName, Timestamp>,
}

impl Idleness {
    pub fn under(rules: Option<IdleRules>) -> Self {
        Self {
            rules,
            ..Self::default()
        }
    }
}

impl Checker {
    pub fn was_quiet(&mut self, pod: &Object, time: Range<Timestamp>) {
        let times = self.idleness.quiet.entry(member(pod)).or_default();
        match times.last_mut() {
            Some(last) if last.end == time.start => last.end = time.end,
            _ => times.push(time),
        }
    }

    pub fn release_was_run(&mut self, pod: &Object) {
        self.idleness
            .released
            .insert((pod.reservation.clone(), pod.attempt));
    }

    pub(super) fn was_released_from_inside(&mut self, summary: &Summary) -> bool {
        let was_released = self
            .idleness
            .released
            .contains(&(summary.id.clone(), summary.attempts));
        if was_released {
            self.count("released from inside");
        }
        was_released && summary.job.is_none()
    }

    /// Notes what the owner is told and asks for, by which a reclaim will be judged.
    pub(super) fn follow_idleness(
        &mut self,
        before: &Record,
        after: &Record,
        asked: Option<&Sent>,
        now: Timestamp,
    ) -> Result<(), String> {
        let summary = &after.summary;
        if before.summary.status() == Status::Queued {
            self.idleness
                .last_waited
                .insert(summary.resources.kind.pool.clone(), now);
        }
        for item in new_history(Some(before), after) {
            match (item.note.code, asked) {
                (Code::Idle, _) => {
                    self.count("warned as idle");
                    let may_warn = self
                        .idleness
                        .rules
                        .is_some_and(|rules| rules.policy != "report");
                    ensure(
                        may_warn,
                        "P8: it was warned, though the policy only reports",
                    )?;
                    ensure(
                        self.was_all_quiet(summary, item.at, item.at, 150),
                        "P8: it was warned, though it was not idle",
                    )?;
                    self.idleness.warned_at.remove(&summary.id);
                    if item.note.message.contains("unless you use it") {
                        self.idleness.warned_at.insert(summary.id.clone(), item.at);
                    }
                }
                (
                    Code::Kept,
                    Some(Sent {
                        intent: Intent::Keep { minutes },
                        ..
                    }),
                ) => {
                    self.count("kept");
                    self.idleness.warned_at.remove(&summary.id);
                    let until = (item.at + SignedDuration::from_mins(*minutes))
                        .min(summary.expires_at().unwrap_or(now));
                    self.idleness
                        .kept_until
                        .insert(summary.id.clone(), until - SignedDuration::from_secs(1));
                }
                (Code::Recovered, _) if item.note.message.contains("as idle") => {
                    self.count("an idle warning was withdrawn");
                    self.idleness.warned_at.remove(&summary.id);
                }
                _ => {}
            }
        }
        Ok(())
    }

    pub(super) fn check_reclaim(&mut self, was: &Summary, now: Timestamp) -> Result<(), String> {
        self.count("reclaimed");
        let is_allowed = self.idleness.rules.is_some_and(|rules| {
            rules.policy == "reclaim"
                && (rules.reclaims_without_disk || was.resources.disk.is_some())
        });
        ensure(
            is_allowed && was.job.is_none(),
            "P8: it was reclaimed against the policy",
        )?;
        let warned_at = *self
            .idleness
            .warned_at
            .get(&was.id)
            .ok_or("P8: it was reclaimed without a warning")?;
        let deadline = warned_at + SignedDuration::from_secs(RECLAIM_DELAY_SECONDS);
        ensure(
            deadline <= now,
            "P8: it was reclaimed before its delay had passed",
        )?;
        ensure(
            self.was_all_quiet(was, warned_at, deadline, 0),
            "P8: it was reclaimed, though it was not idle",
        )?;
        let is_kept = self
            .idleness
            .kept_until
            .get(&was.id)
            .is_some_and(|until| *until > warned_at);
        ensure(!is_kept, "P8: it was reclaimed while it was kept")?;
        // The last in the queue may have left it while the reclaim was on its way.
        let pool = &was.resources.kind.pool;
        let waits = |other: &Summary| {
            other.status() == Status::Queued && other.resources.kind.pool == *pool
        };
        let has_waited = self
            .idleness
            .last_waited
            .get(pool)
            .is_some_and(|at| *at >= deadline);
        ensure(
            has_waited || self.entries.values().any(waits),
            "P8: it was reclaimed, though nobody waits",
        )
    }

    /// Whether every member was quiet for the policy's time before `from`, and until `until`, or some
    /// seconds before that.
    fn was_all_quiet(
        &self,
        summary: &Summary,
        from: Timestamp,
        until: Timestamp,
        lag_seconds: i64,
    ) -> bool {
        let is_booking = summary.resources.start.booked().is_some();
        let start = from
            - SignedDuration::from_secs(if is_booking {
                UNUSED_BOOKING_SECONDS
            } else {
                IDLE_SECONDS
            });
        let end = until - SignedDuration::from_secs(lag_seconds);
        (0..summary.resources.nodes).all(|rank| {
            let member = (summary.id.clone(), summary.attempts, rank);
            let mut quiet = self.idleness.quiet.get(&member).into_iter().flatten();
            summary
                .allocation()
                .is_some_and(|allocation| allocation.lost.contains(&rank))
                || quiet.any(|time| time.start <= start && end <= time.end)
        })
    }

    pub(super) fn check_shortening(
        &mut self,
        was: &Summary,
        after: &Record,
        asked: Option<&Sent>,
    ) -> Result<(), String> {
        let Some(Sent {
            message_id,
            at,
            sender: ADMIN,
            intent: Intent::Shorten { minutes },
            ..
        }) = asked
        else {
            return Err("P8: its lease was shortened, and no admin asked".to_owned());
        };
        self.count("shortened");
        ensure(
            self.granted_extensions.insert(message_id.clone()),
            "P5: a lease was shortened twice by one message",
        )?;
        let end = after.summary.expires_at();
        let has_notice = Some(START + *at + SignedDuration::from_mins(*minutes)) <= end
            && end < was.expires_at();
        let is_told = after
            .warnings()
            .any(|warning| warning.code == Code::Shortened);
        ensure(
            has_notice && is_told,
            "P8: its lease was shortened without notice",
        )
    }
}
