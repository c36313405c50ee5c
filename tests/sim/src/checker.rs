//! Asserts the promises after every step.
//!
//! It sees only what is written to the table and the cluster, and what users sent. It borrows the
//! types of the stored items to read them, and none of the code that decides anything.

mod calendar;
mod causes;
mod changes;
mod damage;
mod disks;
mod fairness;
mod fleet;
mod idle;
mod jobs;
mod notifications;
mod rest;
mod sums;

use std::collections::{BTreeMap, BTreeSet};

use berth_cluster::Object;
use berth_core::fleet::host::{Host, WHOLE_GPUS};
use berth_core::health::{Health, Problem};
use berth_core::ids::{HostName, OwnerId, ReservationId};
use berth_core::lifecycle::PodState;
use berth_core::reservation::{HistoryItem, Record, Status, Summary};
use berth_store::schema::from_json;
use berth_store::table::{Item, Write};
use jiff::Timestamp;

use self::calendar::Calendars;
pub(crate) use self::causes::Cause;
use self::causes::Causes;
use self::damage::BadItem;
use self::disks::Disks;
use self::fairness::Views;
use self::idle::Idleness;
use self::jobs::Jobs;
use self::notifications::Notifications;
pub(crate) use self::notifications::Receiver;
use crate::cluster::State;
use crate::scenario::{Intent, Scenario, Sent, TEAM};
use crate::trouble::Trouble;

/// A reservation, an attempt and a rank.
pub(crate) type Member = (ReservationId, u32, u32);

#[derive(Default)]
pub(crate) struct Checker {
    pub violation: Option<String>,
    pub counts: BTreeMap<&'static str, u64>,
    fleet: BTreeMap<HostName, Host>,
    quota: Option<u32>,
    team_limit: Option<u32>,
    has_small_share: bool,
    is_autoscaled: bool,
    troubles: Vec<Trouble>,
    /// There is no storm, so every tick does its work on time.
    is_calm: bool,
    // What the table holds.
    records: BTreeMap<ReservationId, Record>,
    entries: BTreeMap<ReservationId, Summary>,
    usage: BTreeMap<OwnerId, u64>,
    disks: Disks,
    calendars: Calendars,
    jobs: Jobs,
    idleness: Idleness,
    notifications: Notifications,
    // What has really happened.
    /// The UID of the volume that each member mounted.
    homes: BTreeMap<Member, u32>,
    delivered: BTreeMap<String, Sent>,
    acknowledged: Vec<Sent>,
    granted_extensions: BTreeSet<String>,
    were_ready: BTreeSet<Member>,
    /// By UID: pods whose EFA has a fault.
    unfit: BTreeSet<String>,
    /// Members whose EFA check showed nothing.
    unchecked: BTreeSet<Member>,
    lost: BTreeSet<Member>,
    vanished_nodes: BTreeSet<HostName>,
    shell_revisions: BTreeMap<String, u32>,
    /// What each running invocation has last read of a node.
    hosts_read: BTreeMap<(usize, HostName), Option<Host>>,
    /// Messages for which GitHub gave no answer.
    without_github: BTreeSet<String>,
    causes: Causes,
    bad_item: Option<BadItem>,
    was_damaged: bool,
    is_overwritten: bool,
    /// Of the latest tick's report.
    problems: Vec<Problem>,
    views: Views,
    stalled_since: BTreeMap<String, Timestamp>,
}

pub(crate) fn member(pod: &Object) -> Member {
    (
        pod.reservation.clone(),
        pod.attempt,
        pod.rank.unwrap_or_default(),
    )
}

fn ensure(holds: bool, violation: &str) -> Result<(), String> {
    if holds {
        Ok(())
    } else {
        Err(violation.to_owned())
    }
}

fn new_history<'a>(before: Option<&Record>, after: &'a Record) -> Vec<&'a HistoryItem> {
    let is_new = |item: &&HistoryItem| before.is_none_or(|before| !before.history.contains(item));
    after.history.iter().filter(is_new).collect()
}

fn is_over(status: Status) -> bool {
    ![Status::Queued, Status::Preparing, Status::Active].contains(&status)
}

fn counts_against_team(summary: &Summary) -> bool {
    summary.resources.kind.pool == "h100" && TEAM.contains(&summary.owner.as_str())
}

fn gpus_of(host: &Host) -> u32 {
    host.devices
        .get(WHOLE_GPUS)
        .map_or(0, |gpus| gpus.stock.total)
}

fn hosts_held(summary: &Summary) -> impl Iterator<Item = &HostName> {
    summary
        .allocation()
        .into_iter()
        .flat_map(|allocation| &allocation.seats)
        .map(|seat| &seat.host)
}

impl Checker {
    pub fn new(scenario: &Scenario) -> Self {
        let fleet = scenario
            .hosts
            .iter()
            .map(|host| (host.name.clone(), host.clone()))
            .collect();
        Self {
            fleet,
            quota: scenario.quota,
            team_limit: scenario.team_limit,
            has_small_share: scenario.has_small_share,
            is_autoscaled: scenario.is_autoscaled,
            troubles: scenario.troubles.clone(),
            is_calm: scenario.harshness == 0.0,
            idleness: Idleness::under(scenario.idle),
            ..Self::default()
        }
    }

    pub fn fail(&mut self, violation: String) {
        self.violation.get_or_insert(violation);
    }

    fn count(&mut self, what: &'static str) {
        *self.counts.entry(what).or_default() += 1;
    }

    pub fn delivered(&mut self, sent: &Sent) {
        self.delivered.insert(sent.message_id.clone(), sent.clone());
    }

    pub fn lost(&mut self, pod: &Object) {
        self.lost.insert(member(pod));
    }

    pub fn unfit(&mut self, pod: &Object) {
        self.unfit.insert(pod.uid.clone());
    }

    /// A pod that is created again runs the check again.
    pub fn efa_check_ended(&mut self, pod: &Object, showed_nothing: bool) {
        if showed_nothing {
            self.unchecked.insert(member(pod));
        } else {
            self.unchecked.remove(&member(pod));
        }
    }

    pub fn node_joined(&mut self, host: &Host) {
        self.count("a host was launched");
        self.fleet.insert(host.name.clone(), host.clone());
    }

    /// Returns the node as it is when all is well.
    pub fn node_vanished(&mut self, name: &str) -> Option<Host> {
        self.vanished_nodes.insert(name.into());
        self.fleet.get(name).cloned()
    }

    pub fn read_host(&mut self, instance: usize, name: &str, host: Option<Host>) {
        self.hosts_read.insert((instance, name.into()), host);
    }

    pub fn invocation_ended(&mut self, instance: usize) {
        self.hosts_read.retain(|(reader, _), _| *reader != instance);
    }

    pub fn github_failed(&mut self, message_id: &str) {
        self.without_github.insert(message_id.to_owned());
    }

    /// Takes in a transaction that has landed, and says what it did. Each record's writes follow it,
    /// and the totals that several grants share come with the last that changes them.
    pub fn after_transaction(
        &mut self,
        instance: usize,
        writes: &[Write],
        cluster: &State,
        now: Timestamp,
    ) -> String {
        let changes: Vec<_> = writes
            .chunk_by(|_, next| next.key().sort != "record")
            .collect();
        if changes.len() > 1 && writes[0].key().sort == "record" {
            self.count("several grants were committed together");
        }
        let mut news = Vec::new();
        for (number, writes) in changes.iter().enumerate() {
            let is_last = number + 1 == changes.len();
            news.push(self.after_change(instance, writes, is_last, cluster, now));
        }
        news.join("; ")
    }

    fn after_change(
        &mut self,
        instance: usize,
        writes: &[Write],
        is_last: bool,
        cluster: &State,
        now: Timestamp,
    ) -> String {
        let mut changed = None;
        let mut receipt = None;
        let mut disk = None;
        let mut job = None;
        let mut waits = Vec::new();
        let mut replanned_pool = None;
        let mut calendar = String::new();
        for write in writes {
            if let Err(violation) = self.check_overwrite(write) {
                self.fail(violation);
            }
            let partition = &write.key().partition;
            let sort = write.key().sort.as_str();
            let pool = partition.trim_start_matches("pool#");
            let body = match write {
                Write::Swap(Item { body, .. }) | Write::Put(Item { body, .. }) => body.as_str(),
                Write::Delete(_) => "",
            };
            match sort.split_once('#').unwrap_or((sort, "")) {
                _ if partition == "disks" => disk = from_json(body),
                _ if partition == "monthly-sums" => {
                    if let Some(Err(violation)) = from_json(body).map(|sum| self.check_sum(&sum)) {
                        self.fail(violation);
                    }
                }
                ("record", _) => changed = from_json::<Record>(body),
                ("job", "") => job = from_json(body),
                ("message" | "disk-message", id) => receipt = Some(id),
                ("entry", id) => drop(match from_json(body) {
                    Some(summary) => self.entries.insert(id.into(), summary),
                    None => self.entries.remove(id),
                }),
                ("usage", _) => {
                    let slices = serde_json::from_str::<serde_json::Value>(body)
                        .ok()
                        .and_then(|usage| usage["slices"].as_u64());
                    self.usage.insert(
                        partition.replace("owner#", "").into(),
                        slices.unwrap_or(u64::MAX),
                    );
                }
                ("health", _) => {
                    self.problems = from_json(body)
                        .map(|health: Health| health.problems)
                        .unwrap_or_default();
                }
                ("calendar-slots", _) => {
                    self.slots_written(write.key(), body);
                    calendar += body;
                    replanned_pool = Some(pool);
                }
                ("calendar-waits", _) => {
                    waits.push(body);
                    calendar += body;
                }
                ("window", place) if body.is_empty() => {
                    self.window_deleted(place.split('#').next().unwrap_or_default(), now)
                }
                ("window", _) => self.window_written(pool, body, now),
                ("closure", _) => {
                    let block = from_json(body);
                    if let Some(Err(violation)) =
                        block.map(|block| self.check_quarantine(pool, block, now))
                    {
                        self.fail(violation);
                    }
                }
                _ => {}
            }
        }
        if let Some(Err(violation)) = disk.map(|disk| self.check_disk(disk, receipt, now)) {
            self.fail(violation);
        }
        job.iter().for_each(|job| self.owe_end_of_job(job));
        if let Some(Err(violation)) = job.map(|job| self.check_job(job)) {
            self.fail(violation);
        }
        let before = changed
            .as_ref()
            .and_then(|after| self.records.insert(after.summary.id.clone(), after.clone()));
        let promises = waits.iter().try_for_each(|body| self.waits_written(body));
        if let Err(violation) =
            promises.and(replanned_pool.map_or(Ok(()), |pool| self.check_slots(pool)))
        {
            self.fail(violation);
        }
        let Some(after) = changed else {
            return format!("writes {} {calendar}", writes[0].key());
        };
        self.owe_notifications(before.as_ref(), &after);
        let judged = self.check_change(before.as_ref(), &after, receipt, cluster, now);
        let judged = judged.and(self.check_grant(instance, before.as_ref(), &after.summary, now));
        let judged = judged.and(self.check_fairness(
            instance,
            before.as_ref().map(|record| &record.summary),
            &after.summary,
            receipt,
            now,
        ));
        let is_forced = self.is_forced_extension(receipt);
        let judged = judged.and(self.check_calendar(before.as_ref(), &after, is_forced, now));
        let whole_table = |()| if is_last { self.check_table() } else { Ok(()) };
        if let Err(violation) = judged
            .and_then(whole_table)
            .and_then(|()| self.check_holders())
        {
            self.fail(format!("{violation} (writing {})", after.summary.id));
        }
        self.after_step(cluster);
        format!(
            "writes {} {:?}: {:?}",
            after.summary.id,
            after.summary.status(),
            after.history.last().map(|event| &event.note.message)
        )
    }

    /// No GPU is granted twice, no quota is passed, and the copies agree with the records.
    fn check_table(&self) -> Result<(), String> {
        let mut by_host = BTreeMap::<_, u32>::new();
        let mut by_owner = BTreeMap::<_, u32>::new();
        for Record { summary, .. } in self.records.values() {
            for host in hosts_held(summary) {
                *by_host.entry(host).or_default() += summary.resources.gpu_count;
                *by_owner.entry(&summary.owner).or_default() += summary.resources.gpu_count;
            }
            if self.entries.get(&summary.id)
                != Some(summary)
                    .filter(|_| !is_over(summary.status()) || summary.allocation().is_some())
            {
                return Err(format!(
                    "P9: the pool's copy of {} differs from its record",
                    summary.id
                ));
            }
        }
        if let Some((host, gpus)) = by_host
            .iter()
            .find(|(host, gpus)| **gpus > self.fleet.get(**host).map_or(0, gpus_of))
        {
            return Err(format!("P3: {gpus} GPUs are granted on {host}"));
        }
        if let Some(limit) = self.team_limit
            && self.held_by_team() > limit
        {
            return Err(format!(
                "quota: the team holds {} GPUs",
                self.held_by_team()
            ));
        }
        for owner in self.usage.keys().chain(by_owner.keys().copied()) {
            let gpus = by_owner.get(owner).copied().unwrap_or_default();
            let agrees =
                self.is_damaged("usage") || self.usage.get(owner) == Some(&(u64::from(gpus) * 7));
            if !agrees || self.quota.is_some_and(|quota| gpus > quota) {
                return Err(format!(
                    "quota: {owner} holds {gpus} GPUs, and their usage says {:?}",
                    self.usage.get(owner)
                ));
            }
        }
        Ok(())
    }

    fn is_forced_extension(&self, receipt: Option<&str>) -> bool {
        let sent = receipt.and_then(|id| self.delivered.get(id));
        sent.is_some_and(|sent| matches!(sent.intent, Intent::Extend { force: true, .. }))
    }

    fn held_by_team(&self) -> u32 {
        let held = self
            .entries
            .values()
            .filter(|summary| counts_against_team(summary));
        held.map(|summary| summary.resources.gpu_count * hosts_held(summary).count() as u32)
            .sum()
    }

    /// Every pod that can take GPUs has a claim on exactly those, and none is told older news than
    /// it had.
    pub fn after_step(&mut self, cluster: &State) {
        self.check_mounts(cluster);
        for (uid, pod) in &cluster.pods {
            let object = &pod.seen.object;
            let view = &pod.seen.view;
            // Without EFA a pod is behind a NodePort, which opens later than its sshd.
            let accepts_logins = view.state == PodState::Ready || pod.has_logged_in && pod.efa > 0;
            if accepts_logins && !self.unfit.contains(uid) {
                self.were_ready.insert(member(object));
            }
            let mounted = pod
                .claim
                .as_ref()
                .filter(|_| pod.is_bound)
                .and_then(|claim| cluster.volumes.get(claim));
            self.homes
                .extend(mounted.map(|(_, uid)| (member(object), *uid)));
            let is_whole = self
                .fleet
                .get(&pod.host)
                .is_some_and(|host| gpus_of(host) == pod.gpus);
            if pod.efa == 0 && is_whole && !self.may_lack_efa(&pod.host) {
                self.fail(format!(
                    "P1: {} has a whole host, but not its EFA",
                    object.name
                ));
            }
            let is_claimed =
                self.records
                    .get(&object.reservation)
                    .is_some_and(|Record { summary, .. }| {
                        let seat = hosts_held(summary).nth(view.rank as usize);
                        (summary.attempts, summary.resources.gpu_count, seat)
                            == (object.attempt, pod.gpus, Some(&pod.host))
                    });
            if pod.is_loose() && !is_claimed {
                self.fail(format!(
                    "P3: {} may run on {}, but has no claim",
                    object.name, pod.host
                ));
            }
            if self
                .shell_revisions
                .insert(uid.clone(), view.shell_revision)
                > Some(view.shell_revision)
            {
                self.fail(format!("P5: {} got its old keys back", object.name));
            }
        }
    }

    /// berth deletes nothing of an attempt that is starting or running.
    pub fn before_delete(&mut self, object: &Object, cluster: &State, now: Timestamp) {
        let exists = cluster.pods.contains_key(&object.uid)
            || cluster.secrets_and_services.contains_key(&object.uid);
        let is_in_use =
            self.records
                .get(&object.reservation)
                .is_some_and(|Record { summary, .. }| {
                    summary.attempts == object.attempt
                        && [Status::Preparing, Status::Active].contains(&summary.status())
                });
        let is_past_its_end =
            self.records
                .get(&object.reservation)
                .is_some_and(|Record { summary, .. }| {
                    self.damage_to_record(summary).is_some()
                        && summary.expires_at().is_some_and(|end| end <= now)
                });
        if exists && is_past_its_end {
            self.count("a lease ended although its record was unreadable");
            self.lost(object);
        } else if exists && is_in_use {
            self.fail(format!("P8: {} was deleted while in use", object.name));
        }
    }
}
