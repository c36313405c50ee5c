//! Whether every message got its answer, nothing stalls while trouble lasts, and everything comes
//! to rest.

use berth_core::disk::State::Kept;
use berth_core::facts::Code;
use berth_core::lifecycle::PodState;
use berth_core::reservation::{Record, Status, Summary};
use jiff::Timestamp;

use super::fleet::takes_out;
use super::{Checker, Receiver, counts_against_team, hosts_held, is_over};
use crate::bad_items::Damage;
use crate::cluster::{Pod, State};
use crate::scenario::{Intent, Sent};
use crate::trouble::{Degradation, Kind};

/// Three ticks are enough to see anything and act on it.
const LONGEST_STALL_SECONDS: i64 = 170;
/// `terminating_limit` comes on top for a pod that will not stop.
const LONGEST_RELEASE_SECONDS: i64 = 290;
/// A cancel of a short id that names nothing is kept on the queue for this many deliveries.
const DELIVERIES_OF_AN_EARLY_CANCEL: u32 = 3;

const HOLDS_ITS_CLAIM: &str = "has ended, but holds its claim";

impl Checker {
    /// The processor has acknowledged the message, or given it up to the dead-letter queue.
    pub fn left_the_queue(&mut self, sent: &Sent, deliveries: u32, is_dead_letter: bool) {
        let record = self.records.get(sent.reservation.as_str());
        let lives_on = record.is_some_and(|Record { summary, .. }| {
            summary.owner == sent.sender && !is_over(summary.status())
        });
        match sent.intent {
            Intent::Extend { .. }
            | Intent::AddUser
            | Intent::Promote
            | Intent::Keep { .. }
            | Intent::Shorten { .. }
            | Intent::CancelJob { .. }
                if is_dead_letter =>
            {
                self.count("a change to no reservation was kept as a dead letter")
            }
            _ if is_dead_letter => self.fail(format!(
                "P9: {sent:?} became a dead letter, and its user sees nothing"
            )),
            Intent::Submit(_) | Intent::CancelJob { .. } => self.job_message_taken(sent),
            Intent::Reserve { .. } if record.is_none() => {
                self.fail(format!("P9: {sent:?} was taken, but has no record"))
            }
            Intent::Cancel { by_prefix: true } if deliveries >= DELIVERIES_OF_AN_EARLY_CANCEL => {}
            Intent::Cancel { .. } if lives_on => self.fail(format!(
                "P5: {} lives on after its cancel",
                sent.reservation
            )),
            _ => self.acknowledged.push(sent.clone()),
        }
    }

    /// Fails if work has been left undone for too long. It is asked between ticks, when no function
    /// is running.
    pub fn check_stalls(&mut self, cluster: &State, now: Timestamp) {
        let stall = |summary: &Summary| {
            Some(format!(
                "{} {}",
                summary.id,
                self.stall(summary, cluster, now)?
            ))
        };
        let stalls: Vec<_> = self
            .entries
            .values()
            .filter_map(stall)
            .chain(self.unreported_item())
            .chain(self.stalled_notifications(now))
            .collect();
        self.stalled_since.retain(|stall, _| stalls.contains(stall));
        for stall in stalls {
            let limit = if stall.ends_with(HOLDS_ITS_CLAIM) {
                LONGEST_RELEASE_SECONDS
            } else {
                LONGEST_STALL_SECONDS
            };
            let since = *self.stalled_since.entry(stall.clone()).or_insert(now);
            if now.duration_since(since).as_secs() > limit {
                self.fail(format!("P9: {stall}"));
            }
        }
    }

    /// Forgets the stalls seen so far, since they may have ended and come back unseen.
    pub fn skip_stalls(&mut self) {
        self.stalled_since.clear();
    }

    /// What has not come to rest yet.
    pub fn unrest(&self, cluster: &State) -> Option<String> {
        let entries = self
            .entries
            .values()
            .map(|summary| format!("{} is {:?}", summary.id, summary.status()));
        entries
            .chain(
                cluster
                    .objects()
                    .map(|object| format!("{} is left", object.name)),
            )
            .chain(self.unerased_disk())
            .chain(self.unended_job())
            .chain(self.unsent(Receiver::Topic))
            .chain(self.unsent(Receiver::Webhook))
            .next()
    }

    /// Work on this reservation that is there to be done.
    fn stall(&self, summary: &Summary, cluster: &State, now: Timestamp) -> Option<&'static str> {
        let has_outage = self
            .troubles_at(now)
            .any(|trouble| *trouble == Kind::Outage);
        let is_overdue =
            summary.status() == Status::Active && summary.expires_at().is_some_and(|end| end < now);
        let mut pods = cluster
            .pods
            .values()
            .filter(|pod| pod.seen.object.reservation == summary.id);
        match self.damage_to_record(summary) {
            Some(Damage::NewField | Damage::LaterFormat) => return None,
            Some(_) => {
                let runs_on = is_overdue
                    && !has_outage
                    && pods.any(|pod| pod.seen.view.state == PodState::Ready);
                return runs_on.then_some("has a pod that outlives its lease");
            }
            None => {}
        }
        if self.is_entry_missing(summary) && (has_outage || pods.next().is_none()) {
            return None;
        }
        match summary.status() {
            _ if is_overdue => Some("outlives its lease"),
            Status::Queued if self.is_past_its_promise(summary, now) && !self.has_bad_item() => {
                Some("is past its promised start, and has not been told")
            }
            _ if has_outage => None,
            Status::Queued => self.stall_in_queue(summary, cluster, now),
            Status::Preparing => None,
            Status::Active => self.stall_while_active(summary, cluster, now),
            Status::Expired | Status::Cancelled | Status::Failed => {
                (!self.is_left_to_a_later_version(summary)).then_some(HOLDS_ITS_CLAIM)
            }
        }
    }

    fn stall_while_active(
        &self,
        summary: &Summary,
        cluster: &State,
        now: Timestamp,
    ) -> Option<&'static str> {
        let is_running = |pod: &&Pod| {
            pod.seen.object.reservation == summary.id
                && matches!(pod.seen.view.state, PodState::Ready | PodState::Completed)
                && !self.vanished_nodes.contains(&pod.host)
        };
        let running: Vec<_> = cluster.pods.values().filter(is_running).collect();
        let record = self.records.get(&summary.id)?;
        let is_reachable = |pod: &&Pod| {
            let endpoint = record
                .connection
                .as_ref()
                .and_then(|ssh| ssh.endpoints.get(pod.seen.view.rank as usize));
            let mut services = cluster
                .secrets_and_services
                .values()
                .filter(|service| service.name == pod.seen.object.name);
            pod.efa > 0
                || services
                    .any(|service| service.node_port == endpoint.map(|endpoint| endpoint.port))
        };
        let hurts = |pod: &&Pod| {
            self.troubles_at(now).any(|trouble| match trouble {
                Kind::Degraded(host, Degradation::NotReady | Degradation::NoGpus) => {
                    *host == pod.host
                }
                Kind::Degraded(host, Degradation::NoEfa) => *host == pod.host && pod.efa > 0,
                _ => false,
            })
        };
        let is_warned = record
            .warnings()
            .any(|warning| warning.code == Code::HostDegraded);
        if running.len() == summary.resources.nodes as usize
            && running.iter().all(|pod| pod.seen.view.job.stored.is_some())
        {
            Some("has stored its results, and keeps its hosts")
        } else if running
            .iter()
            .any(|pod| pod.seen.view.shell_revision < summary.shell_revision)
        {
            Some("has a pod with old keys")
        } else if !running.iter().all(is_reachable) {
            Some("is active, but cannot be reached")
        } else if running.iter().any(hurts) && !is_warned {
            Some("is on a degraded host, and its owner has not been told")
        } else {
            None
        }
    }

    fn stall_in_queue(
        &self,
        summary: &Summary,
        cluster: &State,
        now: Timestamp,
    ) -> Option<&'static str> {
        let pool = &summary.resources.kind.pool;
        let disk = summary.disk_id().and_then(|id| self.disks.items.get(&id));
        let held: u32 = self
            .claims()
            .filter(|other| other.owner == summary.owner)
            .map(gpus_of_all_nodes)
            .sum();
        // A slot counts against a quota or a disk, in whatever pool it is.
        let is_promised_to_another = self.entries.values().any(|other| {
            let shares_quota = other.owner == summary.owner && self.quota.is_some();
            let shares_disk = other
                .disk_id()
                .is_some_and(|id| Some(id) == summary.disk_id());
            other.id != summary.id && self.slot_of(other).is_some() && (shares_quota || shares_disk)
        });
        let is_at_team_limit = counts_against_team(summary)
            && self
                .team_limit
                .is_some_and(|limit| self.held_by_team() + gpus_of_all_nodes(summary) > limit);
        let must_wait = summary.allocation().is_some()
            || summary.resources.start.earliest() > Some(now)
            || is_at_team_limit
            || is_promised_to_another && self.slot_of(summary).is_none()
            || self.must_wait_for_repair(summary)
            || self
                .quota
                .is_some_and(|quota| held + gpus_of_all_nodes(summary) > quota)
            || disk.is_some_and(|disk| {
                disk.state != Kept || disk.is_copying() || disk.holder.is_some()
            })
            || self
                .troubles_at(now)
                .any(|trouble| matches!(trouble, Kind::Refusals | Kind::RegistryDown))
            || pool == "h100" && self.have_hosts_moved(now);
        if must_wait {
            return None;
        }
        let is_out = |host: &str| {
            self.vanished_nodes.contains(host)
                || cluster
                    .hosts
                    .get(host)
                    .is_some_and(|new| new.joined_at.is_some() && new.efa.total == 0)
                || self.is_quarantined(host, now)
                || self.has_window(host, now)
                || self
                    .troubles_at(now)
                    .any(|trouble| takes_out(trouble, host))
                || self.claims().any(|other| {
                    other.resources.kind.pool != *pool && hosts_held(other).any(|h| h == host)
                })
        };
        let fits_now = |request: &Summary| {
            let opens =
                |host: &str| (!is_out(host) && !self.has_failed_on(request, host)).then_some(0);
            self.first_start(request, &self.claims().collect::<Vec<_>>(), opens, now) == Some(0)
        };
        let is_ahead = |other: &&Summary| {
            other.resources.kind.pool == *pool
                && other.status() == Status::Queued
                && other.id != summary.id
                && (other.created_at < summary.created_at || self.slot_of(other).is_some())
        };
        // An earlier request, or one with a slot, may hold hosts, the owner's quota or a disk, unless no host can ever
        // serve it.
        let may_hold_it_up = |earlier: &Summary| {
            let awaits_new_hosts =
                self.is_autoscaled && pool == "a10g" && !cluster.placeholders.is_empty();
            let is_rival = earlier.owner == summary.owner
                && (self.quota.is_some()
                    || disk.is_some() && earlier.resources.disk == summary.resources.disk);
            let exists = |host: &str| cluster.hosts.contains_key(host).then_some(0);
            awaits_new_hosts && is_rival || self.first_start(earlier, &[], exists, now).is_some()
        };
        if fits_now(summary) && !self.entries.values().filter(is_ahead).any(may_hold_it_up) {
            return Some("waits beside idle hosts");
        }
        let hosts_are_too_few = self.hosts_for(summary).count() < summary.resources.nodes as usize;
        let could_grow = self.is_autoscaled
            && pool == "a10g"
            && disk.is_none()
            && self.vanished_nodes.is_empty();
        let is_idle = self
            .claims()
            .all(|other| other.resources.kind.pool != *pool);
        let is_plain = self.quota.is_none()
            && !self.has_ever_had_window()
            && !self.hosts_for(summary).any(|host| is_out(&host.name));
        (hosts_are_too_few && could_grow && is_idle && is_plain && cluster.placeholders.is_empty())
            .then_some("waits, and no host is asked for")
    }

    fn claims(&self) -> impl Iterator<Item = &Summary> {
        self.entries
            .values()
            .filter(|summary| summary.allocation().is_some())
    }
}

fn gpus_of_all_nodes(summary: &Summary) -> u32 {
    summary.resources.gpu_count * summary.resources.nodes
}
