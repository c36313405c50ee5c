//! P7, for every waiting request: a start that has been given moves later only for a real cause,
//! and its owner is told. Nothing is granted or extended into a slot or a window.

use std::collections::{BTreeMap, BTreeSet};

use berth_core::facts::Code;
use berth_core::fleet::block::Window;
use berth_core::ids::{HostName, PoolName, ReservationId};
use berth_core::pool::{Slot, Waiting};
use berth_core::reservation::{Record, Status, Summary};
use berth_store::schema::from_json;
use berth_store::table::Key;
use jiff::{SignedDuration, Timestamp};

use super::{Checker, ensure, gpus_of, hosts_held};
use crate::scenario::{HOST_GRACE_SECONDS, STARTUP_SECONDS, TEARDOWN_SECONDS};
use crate::trouble::{Kind, Trouble};

/// A booking gets its hosts a tick earlier than its allowance for starting needs.
const TICK_SECONDS: i64 = 60;
/// A plan is acted on for 15 seconds, and a slot may begin late by its allowance for starting.
const SLACK_SECONDS: i64 = 16 + STARTUP_SECONDS;
/// A start that is up to two minutes late has not moved. The next tick sees that it is later.
const LATEST_NOTICE_SECONDS: i64 = 125;

#[derive(Default)]
pub(super) struct Calendars {
    shards: BTreeMap<Key, BTreeMap<ReservationId, Slot>>,
    /// What a poll would have been told, and has not been taken back.
    promises: BTreeMap<ReservationId, Promise>,
    /// Each with its pool, and when it was stored.
    windows: Vec<(Window, PoolName, Timestamp)>,
    /// Pools in which these things have happened.
    with_forced_extension: BTreeSet<PoolName>,
    with_promotion: BTreeSet<PoolName>,
    with_retry: BTreeSet<PoolName>,
}

struct Promise {
    attempts: u32,
    start: Timestamp,
    /// How many moves the owner had been told of before it.
    moves_told: usize,
}

/// Some GPUs of some hosts, from one second to another.
struct Use<'a> {
    id: &'a ReservationId,
    hosts: Vec<&'a HostName>,
    gpus: u32,
    from: i64,
    until: i64,
    /// How late it may begin and keep its end.
    slack: i64,
}

fn moves_told(record: &Record) -> usize {
    record
        .history
        .iter()
        .filter(|item| item.note.code == Code::StartMoved)
        .count()
}

fn slot_use<'a>(request: &'a Summary, slot: &'a Slot) -> Use<'a> {
    let from = slot.start.as_second();
    let until = from + STARTUP_SECONDS + request.resources.lease.as_secs() + TEARDOWN_SECONDS;
    let lead = if request.resources.start.booked().is_some() {
        TICK_SECONDS
    } else {
        0
    };
    Use {
        id: &request.id,
        hosts: slot.hosts.iter().collect(),
        gpus: request.resources.gpu_count,
        from,
        until: until + lead,
        slack: SLACK_SECONDS + lead,
    }
}

/// What a reservation holds, if it starts and stops within its allowances.
fn held_use(summary: &Summary) -> Use<'_> {
    let changed_at = summary.state.changed_at().as_second();
    let booked_for = summary
        .resources
        .start
        .booked()
        .map_or(0, Timestamp::as_second);
    let end = match summary.status() {
        Status::Preparing => {
            (changed_at + STARTUP_SECONDS).max(booked_for) + summary.resources.lease.as_secs()
        }
        Status::Active => summary.expires_at().map_or(0, Timestamp::as_second),
        _ => changed_at,
    };
    Use {
        id: &summary.id,
        hosts: hosts_held(summary).collect(),
        gpus: summary.resources.gpu_count,
        from: 0,
        until: end + TEARDOWN_SECONDS,
        slack: 0,
    }
}

impl Checker {
    pub(super) fn slot_of(&self, request: &Summary) -> Option<&Slot> {
        let slot = self
            .calendars
            .shards
            .values()
            .find_map(|shard| shard.get(&request.id));
        slot.filter(|slot| request.status() == Status::Queued && slot.attempts == request.attempts)
    }

    pub(super) fn has_window(&self, host: &str, now: Timestamp) -> bool {
        self.calendars
            .windows
            .iter()
            .any(|(window, ..)| window.host == host && window.until > Some(now))
    }

    pub(super) fn has_ever_had_window(&self) -> bool {
        !self.calendars.windows.is_empty()
    }

    pub(super) fn slots_written(&mut self, key: &Key, body: &str) {
        self.calendars
            .shards
            .insert(key.clone(), from_json(body).unwrap_or_default());
    }

    /// A window goes with a node that leaves the cluster.
    pub(super) fn window_deleted(&mut self, host: &str, now: Timestamp) {
        for (window, ..) in &mut self.calendars.windows {
            if window.host == host && self.vanished_nodes.contains(host) {
                window.from = window.from.min(now);
                window.until = window.until.min(Some(now));
            }
        }
    }

    pub(super) fn window_written(&mut self, pool: &str, body: &str, now: Timestamp) {
        self.calendars
            .windows
            .extend(from_json(body).map(|window| (window, pool.into(), now)));
    }

    /// Checks what polls are told from now on against what they were told before.
    pub(super) fn waits_written(&mut self, body: &str) -> Result<(), String> {
        let waits: BTreeMap<ReservationId, Waiting> = from_json(body).unwrap_or_default();
        for (id, waiting) in waits {
            let Some(record) = self
                .records
                .get(&id)
                .filter(|record| record.summary.status() == Status::Queued)
            else {
                continue;
            };
            ensure(
                !self.blames_brief_trouble(&waiting),
                "P7: a host in brief trouble has left the calendar",
            )?;
            let attempts = record.summary.attempts;
            let moves_told = moves_told(record);
            // A damaged item can take a slot with it, or keep its owner from being told.
            let earlier = self
                .calendars
                .promises
                .remove(&id)
                .filter(|earlier| earlier.attempts == attempts && !self.was_damaged);
            let moves_before = match earlier {
                Some(earlier)
                    if waiting
                        .estimated_start
                        .is_none_or(|start| start > earlier.start) =>
                {
                    if moves_told == earlier.moves_told {
                        return Err(format!(
                            "P7: the start of {id} moved from {} to {:?} in silence",
                            earlier.start, waiting.estimated_start
                        ));
                    }
                    self.count("a start moved later, and its owner was told");
                    moves_told
                }
                Some(earlier) if waiting.estimated_start == Some(earlier.start) => {
                    earlier.moves_told
                }
                Some(earlier) => {
                    self.count("a start moved forward");
                    earlier.moves_told
                }
                None => moves_told,
            };
            let promise = waiting.estimated_start.map(|start| Promise {
                attempts,
                start,
                moves_told: moves_before,
            });
            self.calendars
                .promises
                .extend(promise.map(|promise| (id, promise)));
        }
        Ok(())
    }

    fn blames_brief_trouble(&self, waiting: &Waiting) -> bool {
        let is_blamed = |host: &str| {
            let symptoms = ["advertises no GPUs", "is not ready", "has the taint"];
            symptoms.iter().any(|symptom| {
                waiting
                    .reason
                    .message
                    .contains(&format!("{host} {symptom}"))
            })
        };
        self.troubles.iter().any(|trouble| matches!(&trouble.kind, Kind::Degraded(host, _) if self.is_brief(trouble, host) && is_blamed(host)))
    }

    /// Whether its promised start has passed, and it has neither started nor got another.
    pub(super) fn is_past_its_promise(&self, request: &Summary, now: Timestamp) -> bool {
        let promise = self.slot_of(request).map(|slot| slot.promise);
        promise.is_some_and(|promise| now.duration_since(promise).as_secs() > LATEST_NOTICE_SECONDS)
    }

    fn slot_uses(&self, pool: &str) -> Vec<Use<'_>> {
        let requests = self
            .entries
            .values()
            .filter(|request| request.resources.kind.pool == pool);
        let slots = requests.filter_map(|request| Some((request, self.slot_of(request)?)));
        // A slot in doubt names hosts that it may never get.
        let certain = slots.filter(|(_, slot)| slot.in_doubt_since.is_none());
        certain
            .map(|(request, slot)| slot_use(request, slot))
            .collect()
    }

    /// Whether its hosts have room for it beside these others, once it has surely begun.
    fn has_room(&self, wanted: &Use, others: &[&Use]) -> bool {
        let at = wanted.from + wanted.slack;
        wanted.hosts.iter().all(|host| {
            let there = others.iter().filter(|other| {
                other.id != wanted.id
                    && other.hosts.contains(host)
                    && other.from <= wanted.from
                    && at < other.until
            });
            there.map(|other| other.gpus).sum::<u32>() + wanted.gpus
                <= self.fleet.get(*host).map_or(0, gpus_of)
        })
    }

    /// No GPU is promised twice.
    pub(super) fn check_slots(&self, pool: &str) -> Result<(), String> {
        let slots = self.slot_uses(pool);
        match slots
            .iter()
            .find(|slot| !self.has_room(slot, &Vec::from_iter(&slots)))
        {
            Some(slot) => Err(format!("P7: the slot of {} is promised twice", slot.id)),
            None => Ok(()),
        }
    }

    pub(super) fn check_calendar(
        &mut self,
        before: Option<&Record>,
        after: &Record,
        is_forced: bool,
        now: Timestamp,
    ) -> Result<(), String> {
        let summary = &after.summary;
        let pool = &summary.resources.kind.pool;
        let Some(before) = before else {
            if summary.is_waiting_booking() {
                self.count("booked");
                let promise = self.slot_of(summary).map(|slot| slot.promise);
                return ensure(
                    promise == summary.resources.start.booked(),
                    "P7: it was booked without a slot at its time",
                );
            }
            return Ok(());
        };
        let was = &before.summary;
        let is_grant = was.attempts < summary.attempts;
        let is_extension = was.resources.lease < summary.resources.lease;
        for (has_happened, pools) in [
            (
                is_extension && is_forced,
                &mut self.calendars.with_forced_extension,
            ),
            (
                was.promoted_at != summary.promoted_at,
                &mut self.calendars.with_promotion,
            ),
            (
                was.status() == Status::Preparing && summary.status() == Status::Queued,
                &mut self.calendars.with_retry,
            ),
        ] {
            pools.extend(has_happened.then(|| pool.clone()));
        }
        if moves_told(after) > moves_told(before) {
            return self.check_cause(after, now);
        }
        if is_grant {
            let lead = if summary.resources.start.booked().is_some() {
                STARTUP_SECONDS + TICK_SECONDS
            } else {
                0
            };
            let earliest = summary
                .resources
                .start
                .earliest()
                .map_or(0, Timestamp::as_second)
                - lead;
            ensure(
                now.as_second() >= earliest,
                "P7: it started before its time",
            )?;
        }
        if summary.allocation().is_some() && (is_grant || is_extension) {
            self.check_windows(was, summary)?;
            if !is_forced && !self.was_damaged {
                return self.check_slots_are_kept(was, summary);
            }
        }
        Ok(())
    }

    fn check_slots_are_kept(&mut self, was: &Summary, summary: &Summary) -> Result<(), String> {
        let pool = &summary.resources.kind.pool;
        let slots = self.slot_uses(pool);
        let holders = self.entries.values().filter(|other| other.id != summary.id);
        let held: Vec<_> = holders.map(held_use).collect();
        let [before, after] = [was, summary].map(held_use);
        let has_room = |slot: &Use, this: &Use| {
            self.has_room(
                slot,
                &Vec::from_iter(held.iter().chain(&slots).chain([this])),
            )
        };
        if let Some(taken) = slots
            .iter()
            .find(|slot| has_room(slot, &before) && !has_room(slot, &after))
        {
            return Err(format!("P7: it has taken the slot of {}", taken.id));
        }
        if !slots.is_empty() {
            self.count("started or was extended beside other requests' slots");
        }
        Ok(())
    }

    fn check_windows(&mut self, was: &Summary, summary: &Summary) -> Result<(), String> {
        let [before, after] = [was, summary].map(held_use);
        let decided_at = summary.state.changed_at();
        let from = if was.allocation().is_some() {
            before.until
        } else {
            decided_at.as_second()
        };
        for (window, pool, stored_at) in self.calendars.windows.clone() {
            // Within its transaction's few milliseconds, a read can see the head without the window.
            let was_known = stored_at + SignedDuration::from_secs(1) < decided_at;
            if was_known
                && pool == summary.resources.kind.pool
                && after.hosts.contains(&&window.host)
            {
                self.count("started or was extended on a host with a window");
                let is_clear = after.until <= window.from.as_second() + SLACK_SECONDS
                    || window.until.is_some_and(|until| until.as_second() <= from);
                ensure(is_clear, "P7: its lease runs into a window")?;
            }
        }
        Ok(())
    }

    /// What the owner has just been told must really have happened.
    fn check_cause(&self, record: &Record, now: Timestamp) -> Result<(), String> {
        let pool = &record.summary.resources.kind.pool;
        let told = record.history.last().map_or("", |item| &item.note.message);
        let calendars = &self.calendars;
        let names = |host: &str| told.contains(&format!("{host} "));
        let has_no_time = told.contains("no new time");
        let is_real = if told.contains("by force") {
            calendars.with_forced_extension.contains(pool)
        } else if told.contains("front of the queue") {
            calendars.with_promotion.contains(pool)
        } else if told.contains("failed to start") {
            calendars.with_retry.contains(pool)
        } else if told.contains("A booking has lost") {
            self.delivered.values().any(|sent| sent.is_booking())
        } else if told.contains("was slow") || told.contains("could not be started") {
            // Ticks are a minute apart, so something is nearly always a little late.
            true
        } else if told.contains("where the disk is") {
            // A new disk gets its zone from its first pod, which may come after the promise.
            let disks = self.disks.items.values();
            disks
                .filter_map(|disk| disk.zone.as_ref())
                .any(|zone| told.contains(&format!("not in {zone},")))
        } else if let Some((of_host, _)) = told.split_once("At the next free time:") {
            // The host only moved it, and its owner's other reservations took the time after.
            let is_in_trouble = |host: &str| {
                of_host.contains(&format!("{host} ")) && self.may_be_lost(host, false, now)
            };
            let has_another = self.entries.values().any(|other| {
                let is_rival =
                    other.owner == record.summary.owner || super::counts_against_team(other);
                is_rival && other.id != record.summary.id
            });
            self.fleet.keys().any(|host| is_in_trouble(host))
                && (has_another || self.may_lose_eligibility(&record.summary, now))
        } else if told.contains("Waiting for") {
            self.may_lose_eligibility(&record.summary, now)
        } else {
            self.fleet
                .keys()
                .any(|host| names(host) && self.may_be_lost(host, has_no_time, now))
        };
        ensure(
            is_real,
            &format!(
                "P7: the start of {} moved without cause: {told}",
                record.summary.id
            ),
        )
    }

    /// Neither a quota nor a disk takes a slot away, unless the disk is deleted, the installation
    /// is broken, or something has been put ahead of the slot.
    fn may_lose_eligibility(&self, request: &Summary, now: Timestamp) -> bool {
        let calendars = &self.calendars;
        let disk = request.resources.disk.as_deref();
        self.was_damaged
            || request.pause.is_some()
            || disk.is_some_and(|name| self.was_deleted(&request.owner, name))
            || self.delivered.values().any(|sent| sent.is_booking())
            || calendars
                .with_promotion
                .contains(&request.resources.kind.pool)
            || !calendars.with_retry.is_empty()
            || self.have_hosts_moved(now)
    }

    /// A host in brief trouble delays a start, but takes no slot away.
    fn may_be_lost(&self, host: &str, has_no_time: bool, now: Timestamp) -> bool {
        let is_lasting = |trouble: &Trouble| match &trouble.kind {
            Kind::Degraded(name, _) => {
                name == host && !(has_no_time && self.is_brief(trouble, host))
            }
            Kind::ForeignPod(name) => name == host,
            Kind::ModelChange => true,
            _ => false,
        };
        let recently = now - SignedDuration::from_secs(HOST_GRACE_SECONDS * 3);
        self.was_damaged
            || self.vanished_nodes.contains(host)
            || self
                .fleet
                .get(host)
                .is_some_and(|host| host.joined_at.is_some())
            || self.is_quarantined(host, recently)
            || self
                .calendars
                .windows
                .iter()
                .any(|(window, ..)| window.host == host)
            || self.troubles_so_far(now).any(is_lasting)
    }
}
