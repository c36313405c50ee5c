//! Whether one change to one record had a right to happen.

use std::collections::BTreeSet;

use berth_core::facts::{Code, Note};
use berth_core::fleet::host::{Condition, Host};
use berth_core::ids::ReservationId;
use berth_core::reservation::{Record, Status, Summary};
use jiff::Timestamp;

use super::{Checker, ensure, gpus_of, hosts_held, is_over};
use crate::cluster::State;
use crate::scenario::{ADMIN, Intent, Sent, TEAM, key_of};
use crate::trouble::Kind;

fn may_change(sent: &Sent, summary: &Summary) -> bool {
    sent.reservation == summary.id && (sent.sender == summary.owner || sent.sender == ADMIN)
}

impl Checker {
    pub(super) fn check_change(
        &mut self,
        before: Option<&Record>,
        after: &Record,
        receipt: Option<&str>,
        cluster: &State,
        now: Timestamp,
    ) -> Result<(), String> {
        let summary = &after.summary;
        let is_cancelled = |sent: &Sent| {
            matches!(sent.intent, Intent::Cancel { .. })
                && sent.reservation == summary.id
                && sent.sender == summary.owner
        };
        ensure(
            is_over(summary.status()) || !self.acknowledged.iter().any(is_cancelled),
            "P5: it lives on after its cancel",
        )?;
        let Some(
            before @ Record {
                summary: was,
                workload,
                reason,
                ..
            },
        ) = before
        else {
            return match &summary.job {
                Some(job) => self.check_new_try(after, job),
                None => self.check_new(after, now),
            };
        };

        let fixed = |summary: &Summary| {
            (
                summary.owner.clone(),
                summary.created_at,
                summary.resources.gpu_count,
                summary.resources.nodes,
            )
        };
        ensure(
            fixed(was) == fixed(summary),
            "P10: its owner, its place in the queue or its size changed",
        )?;
        ensure(
            !is_over(was.status()) || was.status() == summary.status(),
            "P5: it had ended",
        )?;

        if after
            .reason
            .as_ref()
            .is_some_and(|reason| reason.code == Code::RecordLost)
            && *reason != after.reason
        {
            self.count("an admin removed a live record");
            return ensure(
                self.damage_to_record(was).is_some(),
                "P8: a sound record was replaced",
            );
        }
        ensure(
            !is_over(was.status()) || *reason == after.reason,
            "P5: it had ended for another reason",
        )?;

        let asked = receipt
            .and_then(|id| self.delivered.get(id))
            .filter(|sent| may_change(sent, summary))
            .cloned();
        ensure(
            receipt.is_none() || asked.is_some(),
            "P10: a stranger's message was written to it",
        )?;
        self.follow_idleness(before, after, asked.as_ref(), now)?;
        let mut keys = workload.keys.clone();
        keys.extend(
            asked
                .iter()
                .filter(|sent| sent.intent == Intent::AddUser)
                .map(|sent| key_of(&sent.message_id)),
        );
        ensure(
            after.workload.keys.is_superset(&workload.keys)
                && keys.is_superset(&after.workload.keys),
            "P10: its keys changed unasked",
        )?;
        if summary.attempts > was.attempts && summary.resources.lease != was.resources.lease {
            self.count("took a shorter lease");
            let allowed =
                was.resources.min_lease.unwrap_or(was.resources.lease)..was.resources.lease;
            ensure(
                allowed.contains(&summary.resources.lease),
                "P10: it got a lease that it does not accept",
            )?;
        } else if summary.expires_at() < was.expires_at() {
            self.check_shortening(was, after, asked.as_ref())?;
        } else if summary.resources.lease != was.resources.lease {
            self.check_extension(was, summary, asked.as_ref())?;
        }

        let is_early = was.expires_at().is_none_or(|end| now < end);
        if let Some(job) = &summary.job
            && !is_over(was.status())
            && (summary.status() == Status::Cancelled
                || summary.status() == Status::Expired && is_early)
        {
            return self.check_early_end(was, job, summary.status());
        }
        let (name, allowed) = match (was.status(), summary.status()) {
            (before, after) if before == after => return Ok(()),
            (Status::Queued, Status::Preparing) => ("granted", was.allocation().is_none()),
            (Status::Preparing, Status::Queued | Status::Failed) => {
                self.count(if summary.status() == Status::Queued {
                    "sent back to the queue"
                } else {
                    "failed to start"
                });
                return self.check_failed_attempt(was, summary.status(), now);
            }
            (Status::Preparing, Status::Active) => {
                return self
                    .check_home(summary)
                    .and(self.check_hand_over(after, cluster));
            }
            (_, Status::Cancelled) => (
                "cancelled",
                asked.is_some_and(|sent| matches!(sent.intent, Intent::Cancel { .. }))
                    || was.status() == Status::Active && self.was_released_from_inside(was),
            ),
            (Status::Active, Status::Expired)
                if after
                    .reason
                    .as_ref()
                    .is_some_and(|why| why.code == Code::Reclaimed) =>
            {
                return self.check_reclaim(was, now);
            }
            (Status::Active, Status::Expired) => {
                ("expired", was.expires_at().is_some_and(|end| end <= now))
            }
            (Status::Active, Status::Failed) => ("lost", self.is_all_lost(was)),
            (Status::Queued, Status::Failed)
                if after
                    .reason
                    .as_ref()
                    .is_some_and(|why| why.code == Code::DiskLost) =>
            {
                ("lost its disk", self.has_lost_its_disk(was))
            }
            (Status::Queued, Status::Failed) => {
                let since = was
                    .pause
                    .as_ref()
                    .map_or(was.state.changed_at(), |pause| pause.first_paused_at);
                ("waited too long", now.duration_since(since).as_mins() >= 12)
            }
            _ => ("made an impossible change", false),
        };
        self.count(name);
        ensure(
            allowed,
            &format!("P8: it {name} without cause, from {:?}", was.status()),
        )
    }

    /// A new record is what its owner, and nobody else, asked for.
    fn check_new(
        &mut self,
        Record {
            summary,
            workload,
            reason,
            ..
        }: &Record,
        now: Timestamp,
    ) -> Result<(), String> {
        if let Some(reason) = reason
            .as_ref()
            .filter(|_| summary.status() == Status::Failed)
        {
            self.count("refused");
            return ensure(
                self.may_refuse(summary, reason.code, now),
                &format!("P2: it was refused without cause: {reason}"),
            );
        }
        let by_owner = || {
            self.delivered
                .values()
                .filter(|sent| sent.reservation == summary.id && sent.sender == summary.owner)
        };
        let is_its_request = |sent: &Sent| {
            let Intent::Reserve {
                gpu_type,
                gpus,
                nodes,
                minutes,
                disk,
                ..
            } = sent.intent
            else {
                return false;
            };
            let resources = &summary.resources;
            (gpu_type, gpus, nodes, minutes)
                == (
                    &*resources.kind.name,
                    resources.gpu_count,
                    resources.nodes,
                    resources.lease.as_mins(),
                )
                && disk == resources.disk.as_deref()
                && workload.keys == [key_of(&sent.message_id)].into()
        };
        ensure(
            by_owner().any(is_its_request),
            "P10: its owner never asked for it",
        )?;
        if summary.status() != Status::Queued {
            ensure(
                by_owner().any(|sent| matches!(sent.intent, Intent::Cancel { .. })),
                "P10: it came cancelled by a stranger",
            )?;
            self.count("cancelled before it arrived");
        }
        Ok(())
    }

    fn may_refuse(&self, summary: &Summary, code: Code, now: Timestamp) -> bool {
        let mut requests = self
            .delivered
            .values()
            .filter(|sent| sent.sender == summary.owner);
        requests.any(|sent| {
            let Intent::Reserve {
                gpu_type,
                gpus,
                nodes,
                disk,
                ..
            } = sent.intent
            else {
                return false;
            };
            match code {
                Code::IdTaken => {
                    let is_anothers =
                        |record: &Record| !record.workload.keys.contains(&key_of(&sent.message_id));
                    summary.id == ReservationId::derived_from(&sent.message_id.as_str().into())
                        && self
                            .records
                            .get(sent.reservation.as_str())
                            .is_some_and(is_anothers)
                }
                _ if sent.reservation != summary.id => false,
                Code::OverQuota => {
                    let team_limit = self
                        .team_limit
                        .filter(|_| gpu_type == "h100" && TEAM.contains(&sent.sender));
                    self.quota
                        .into_iter()
                        .chain(team_limit)
                        .any(|limit| gpus * nodes > limit)
                }
                Code::NotFree => sent.is_booking(),
                Code::DiskDeleted | Code::AlreadyEnded => {
                    disk.is_some_and(|name| self.was_deleted(&summary.owner, name))
                }
                Code::InvalidRequest => {
                    gpu_type != "a10g" && self.troubles.iter().any(|t| t.kind == Kind::ModelChange)
                }
                Code::NoHosts => {
                    let has_moved = gpu_type != "a10g" && self.have_hosts_moved(now);
                    has_moved || !self.vanished_nodes.is_empty()
                }
                _ => self.without_github.contains(&sent.message_id),
            }
        })
    }

    /// A grant goes only to hosts that the same invocation has seen fit for it.
    pub(super) fn check_grant(
        &mut self,
        instance: usize,
        before: Option<&Record>,
        summary: &Summary,
        now: Timestamp,
    ) -> Result<(), String> {
        if before.is_none_or(|before| before.summary.attempts == summary.attempts) {
            return Ok(());
        }
        let is_fit = |host: &Host| {
            let foreign: u32 = host
                .devices
                .values()
                .map(|devices| devices.stock.foreign)
                .sum();
            host.condition == Condition::Ready
                && gpus_of(host) >= foreign + summary.resources.gpu_count
        };
        for name in hosts_held(summary) {
            let read = self
                .hosts_read
                .get(&(instance, name.clone()))
                .and_then(Option::as_ref);
            ensure(
                read.is_some_and(is_fit),
                &format!("P3: it was granted {name}, which was seen to be unfit"),
            )?;
        }
        self.check_chosen_hosts(summary, now)
    }

    fn check_extension(
        &mut self,
        was: &Summary,
        summary: &Summary,
        asked: Option<&Sent>,
    ) -> Result<(), String> {
        let Some(Sent {
            message_id,
            sender,
            intent: Intent::Extend { minutes, force },
            ..
        }) = asked
        else {
            return Err("P10: its lease changed unasked".to_owned());
        };
        self.count("extended");
        let added = summary.resources.lease - was.resources.lease;
        ensure(
            self.granted_extensions.insert(message_id.clone()),
            "P5: one extension was applied twice",
        )?;
        ensure(
            added.as_mins() == *minutes
                && summary.expires_at() == was.expires_at().map(|end| end + added),
            "P5: the wrong time was added",
        )?;
        ensure(
            summary.resources.lease.as_mins() <= 9 && (!force || *sender == ADMIN),
            "P10: an extension passed its sender's rights",
        )
    }

    fn check_hand_over(&mut self, record: &Record, cluster: &State) -> Result<(), String> {
        let Record {
            summary,
            connection,
            efa_verdict,
            ..
        } = record;
        let nodes = summary.resources.nodes;
        self.count(if nodes > 1 {
            "handed over, as a group"
        } else {
            "handed over"
        });
        let hosts: BTreeSet<_> = hosts_held(summary).collect();
        let zones: BTreeSet<_> = hosts
            .iter()
            .filter_map(|host| self.fleet.get(*host))
            .map(|host| &host.zone)
            .collect();
        ensure(
            (hosts.len(), zones.len()) == (nodes as usize, 1),
            "P4: its hosts are too few, or in two zones",
        )?;
        let was_ready = |rank| {
            self.were_ready
                .contains(&(summary.id.clone(), summary.attempts, rank))
        };
        ensure(
            (0..nodes).all(was_ready),
            "P4: it is active, though a member was never ready, with its EFA checked",
        )?;
        if (0..nodes).any(|rank| {
            self.unchecked
                .contains(&(summary.id.clone(), summary.attempts, rank))
        }) {
            self.count("handed over with its EFA unchecked");
            let says_so = |note: &Note| note.code == Code::EfaUnknown;
            let is_told =
                efa_verdict.as_ref().is_some_and(says_so) && record.warnings().any(says_so);
            ensure(
                is_told,
                "P6: its EFA check showed nothing, and its owner was not told",
            )?;
        }
        let mut its_own = cluster.secrets_and_services.values().filter(|object| {
            (&object.reservation, object.attempt) == (&summary.id, summary.attempts)
        });
        let host_key = connection
            .as_ref()
            .filter(|login_objects| login_objects.endpoints.len() == hosts.len())
            .map(|login_objects| &login_objects.host_key);
        ensure(
            host_key.is_some() && its_own.any(|object| object.host_key.as_ref() == host_key),
            "P6: the way in is not its pods'",
        )
    }

    fn is_all_lost(&self, summary: &Summary) -> bool {
        let is_lost = |(host, rank)| {
            self.vanished_nodes.contains(host)
                || self
                    .lost
                    .contains(&(summary.id.clone(), summary.attempts, rank))
        };
        hosts_held(summary).zip(0..).all(is_lost)
    }
}
