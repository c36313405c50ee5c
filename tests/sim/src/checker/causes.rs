//! Every failed attempt and every quarantine needs a cause, and the blame must fall where that
//! cause lies.

use std::collections::{BTreeMap, BTreeSet};

use berth_core::fleet::block::HostBlock;
use berth_core::ids::{HostName, OwnerId, ReservationId};
use berth_core::reservation::{Status, Summary};
use jiff::Timestamp;

use super::{Checker, Member, ensure, hosts_held};
use crate::scenario::{QUARANTINE_SECONDS, START_LIMIT_SECONDS};

const MOST_ATTEMPTS: usize = 3;

/// Why a pod did not start.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Cause {
    Host(HostName),
    /// It failed on this host, but nothing shows that the host is to blame.
    Unclear(HostName),
    /// Its image does not exist.
    Request,
    /// The API server refused an object.
    Installation,
    /// Something else removed its pod, its node or its volume.
    Accident,
}

#[derive(Default)]
pub(super) struct Causes {
    /// By reservation and attempt.
    of_attempts: BTreeMap<(String, u32), Vec<Cause>>,
    /// When each pod's gate was opened.
    launched: BTreeMap<Member, Timestamp>,
    /// Hosts with a dead EFA device, or a pod that would not stop. Either alone is enough for a
    /// quarantine.
    proven_faulty: BTreeSet<HostName>,
    /// Attempts that went back to the queue for one fault on their only host, so berth knows where
    /// they failed.
    failures: Vec<Failure>,
    quarantines: Vec<Quarantine>,
}

struct Failure {
    reservation: ReservationId,
    owner: OwnerId,
    attempt: u32,
    host: HostName,
    attempt_began: Timestamp,
    is_the_hosts: bool,
}

struct Quarantine {
    pool: String,
    host: HostName,
    until: Timestamp,
    is_proven: bool,
}

impl Checker {
    pub fn attempt_met(&mut self, reservation: &str, attempt: u32, cause: Cause) {
        self.causes
            .of_attempts
            .entry((reservation.to_owned(), attempt))
            .or_default()
            .push(cause);
    }

    pub fn pod_launched(&mut self, member: Member, now: Timestamp) {
        self.causes.launched.entry(member).or_insert(now);
    }

    pub fn host_is_faulty(&mut self, host: &str) {
        self.causes.proven_faulty.insert(host.into());
    }

    pub(super) fn is_quarantined(&self, host: &str, now: Timestamp) -> bool {
        self.causes
            .quarantines
            .iter()
            .any(|quarantine| quarantine.host == host && quarantine.until > now)
    }

    /// Whether the reservation may have reason to stay away from the host.
    pub(super) fn has_failed_on(&self, summary: &Summary, host: &str) -> bool {
        self.has_met(summary, &Cause::Host(host.into()))
            || self.has_met(summary, &Cause::Unclear(host.into()))
    }

    /// Whether an earlier attempt of the reservation has failed on some host.
    pub fn avoids_a_host(&self, reservation: &str) -> bool {
        self.entries
            .get(reservation)
            .is_some_and(|summary| !summary.avoid.is_empty())
    }

    fn has_met(&self, summary: &Summary, cause: &Cause) -> bool {
        (1..=summary.attempts).any(|attempt| self.causes_of(&summary.id, attempt).contains(cause))
    }

    fn causes_of(&self, reservation: &str, attempt: u32) -> &[Cause] {
        self.causes
            .of_attempts
            .get(&(reservation.to_owned(), attempt))
            .map_or(&[], Vec::as_slice)
    }

    /// Judges `preparing -> queued` and `preparing -> failed`.
    pub(super) fn check_failed_attempt(
        &mut self,
        was: &Summary,
        status: Status,
        now: Timestamp,
    ) -> Result<(), String> {
        if hosts_held(was).any(|host| self.vanished_nodes.contains(host)) {
            self.attempt_met(&was.id, was.attempts, Cause::Accident);
        }
        let is_overdue = |at: &Timestamp| {
            at.duration_since(was.state.changed_at()).as_secs() >= START_LIMIT_SECONDS
        };
        let launched = |rank| {
            self.causes
                .launched
                .get(&(was.id.clone(), was.attempts, rank))
        };
        if (0..was.resources.nodes).any(|rank| is_overdue(launched(rank).unwrap_or(&now))) {
            self.attempt_met(&was.id, was.attempts, Cause::Installation);
        }
        let causes = self.causes_of(&was.id, was.attempts).to_vec();
        ensure(
            !causes.is_empty(),
            "P12: its attempt was given up without cause",
        )?;
        if status == Status::Failed {
            let is_charged = |attempt: &u32| {
                self.causes_of(&was.id, *attempt)
                    .iter()
                    .any(|c| *c != Cause::Installation)
            };
            let is_spent = (1..=was.attempts).filter(is_charged).count() >= MOST_ATTEMPTS;
            return ensure(
                is_spent || causes.contains(&Cause::Request),
                "P12: it failed, but not by its own fault",
            );
        }
        if let ([cause @ (Cause::Host(host) | Cause::Unclear(host))], 1) =
            (causes.as_slice(), was.resources.nodes)
        {
            self.causes.failures.push(Failure {
                reservation: was.id.clone(),
                owner: was.owner.clone(),
                attempt: was.attempts,
                host: host.clone(),
                attempt_began: was.state.changed_at(),
                is_the_hosts: matches!(cause, Cause::Host(_)),
            });
        }
        Ok(())
    }

    /// Judges the hosts that a grant chose.
    pub(super) fn check_chosen_hosts(
        &mut self,
        summary: &Summary,
        now: Timestamp,
    ) -> Result<(), String> {
        for host in hosts_held(summary) {
            if self
                .causes
                .failures
                .iter()
                .any(|failure| failure.reservation == summary.id && failure.host == *host)
            {
                self.count("went back to the only host");
                let could_serve = self.hosts_for(summary).any(|other| {
                    self.was_always_usable(&other.name) && !self.has_failed_on(summary, &other.name)
                });
                ensure(
                    !could_serve,
                    "P12: it went back to a host that failed it, though another could serve it",
                )?;
            }
            ensure(
                !self.is_known_to_be_sick(host, summary, now),
                "P12: a host that keeps failing is still lent",
            )?;
        }
        Ok(())
    }

    /// Two owners' first attempts have just failed there and been released, and the pool's cap has
    /// room.
    fn is_known_to_be_sick(&self, host: &str, summary: &Summary, now: Timestamp) -> bool {
        let counts = |failure: &&Failure| {
            let holder = self.entries.get(&failure.reservation);
            let is_released = holder.is_none_or(|holder| {
                holder.allocation().is_none() || holder.attempts > failure.attempt
            });
            let is_recent =
                now.duration_since(failure.attempt_began).as_secs() < QUARANTINE_SECONDS;
            failure.host == host
                && failure.is_the_hosts
                && failure.attempt == 1
                && is_released
                && is_recent
        };
        let owners: BTreeSet<_> = self
            .causes
            .failures
            .iter()
            .filter(counts)
            .map(|failure| &failure.owner)
            .collect();
        let pool = &summary.resources.kind.pool;
        owners.len() > 1
            && pool != "h200"
            && self
                .causes
                .quarantines
                .iter()
                .all(|earlier| earlier.pool != *pool)
    }

    pub(super) fn check_quarantine(
        &mut self,
        pool: &str,
        block: HostBlock,
        now: Timestamp,
    ) -> Result<(), String> {
        let HostBlock::Quarantine(quarantine) = block else {
            return Err("P12: a host was closed for good".into());
        };
        let host = quarantine.host;
        let until = quarantine.until;
        let is_proven = self.causes.proven_faulty.contains(&host);
        if !is_proven {
            let failed_there = self
                .records
                .values()
                .filter(|record| self.has_met(&record.summary, &Cause::Host(host.clone())));
            let owners: BTreeSet<_> = failed_there.map(|record| &record.summary.owner).collect();
            ensure(
                owners.len() > 1,
                &format!("P12: {host} was quarantined without cause"),
            )?;
            // No pool here has enough hosts for the cap to be above one.
            let is_another = |other: &Quarantine| {
                !other.is_proven && other.pool == pool && other.host != host && other.until > now
            };
            ensure(
                !self.causes.quarantines.iter().any(is_another),
                "P12: too much of the pool is quarantined",
            )?;
        }
        self.count(if is_proven {
            "quarantined for a proven fault"
        } else {
            "quarantined for failed starts"
        });
        self.causes.quarantines.push(Quarantine {
            pool: pool.to_owned(),
            host,
            until,
            is_proven,
        });
        Ok(())
    }
}
