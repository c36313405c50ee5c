//! What could be reserved, and when. Each answer is the planner's own for such a request, so it can
//! be had.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};

use crate::decide::{queued_summary, resources_for};
use crate::facts::ObstacleCause;
use crate::fleet::catalogue::{Device, Kind};
use crate::fleet::host::{Allocatable, Host, WHOLE_GPUS};
use crate::identity::Caller;
use crate::ids::{PoolName, ReservationId};
use crate::planner::{self, Downtime, HostStatus, Outcome};
use crate::pool::{Lent, Pool};
use crate::request::Request;
use crate::reservation::Summary;
use crate::resources::Resources;
use crate::settings::Settings;

/// One kind of hardware.
#[derive(Clone, Debug)]
pub struct Offer {
    pub kind: Kind,
    pub hosts: usize,
    /// GPUs, MIG slices or CPU hosts.
    pub total: u32,
    /// On open hosts and not allocated, though perhaps held for a queued request.
    pub free: u32,
    /// The usual sizes, each with what would become of it.
    pub sizes: Vec<(Resources, Outcome)>,
}

/// What the pool offers this caller, as one of this team, for a lease of this length.
pub fn offers(
    (name, pool): (&PoolName, &Pool),
    (caller, team): (&Caller, Option<&str>),
    lease: SignedDuration,
    settings: &Settings,
    now: Timestamp,
) -> Vec<Offer> {
    let query = Query {
        pool,
        lent: pool.reservations.lent(),
        caller,
        team,
        lease,
        settings,
        now,
    };
    kinds(name, pool, settings)
        .into_iter()
        .filter_map(|(kind, device)| query.offer(kind, device))
        .collect()
}

/// A time in which hosts are booked or closed.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Period {
    pub from: Timestamp,
    pub until: Option<Timestamp>,
    pub kind: PeriodKind,
    /// A booking's user, or a window's reason.
    pub label: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display)]
#[strum(serialize_all = "snake_case")]
pub enum PeriodKind {
    Booking,
    Maintenance,
    EndDate,
}

/// The pool's bookings, windows and end dates, earliest first, each with its number of hosts.
pub fn upcoming(pool: &Pool, settings: &Settings, now: Timestamp) -> BTreeMap<Period, u32> {
    let mut periods = BTreeMap::new();
    for booking in pool
        .reservations
        .iter()
        .filter(|summary| summary.is_waiting_booking())
    {
        if let Some(from) = pool.calendar.slot_of(booking).map(|slot| slot.promise) {
            let until = Some(from + booking.resources.lease);
            let period = Period {
                from,
                until,
                kind: PeriodKind::Booking,
                label: booking.user_id.clone(),
            };
            *periods.entry(period).or_default() += booking.resources.nodes;
        }
    }
    for Downtime { from, until, cause } in pool
        .hosts
        .selected()
        .flat_map(|host| planner::downtime(host, pool, settings, now))
    {
        let (kind, label) = match cause {
            ObstacleCause::Maintenance { reason, .. } => (PeriodKind::Maintenance, reason),
            _ => (PeriodKind::EndDate, String::new()),
        };
        *periods
            .entry(Period {
                from,
                until,
                kind,
                label,
            })
            .or_default() += 1;
    }
    periods
}

struct Query<'a> {
    pool: &'a Pool,
    lent: Lent<'a>,
    caller: &'a Caller,
    team: Option<&'a str>,
    lease: SignedDuration,
    settings: &'a Settings,
    now: Timestamp,
}

impl Query<'_> {
    /// `device` is the kind's key in a host's devices. A CPU type has none.
    fn offer(&self, kind: Kind, device: Option<&str>) -> Option<Offer> {
        let hosts: Vec<_> = self
            .pool
            .hosts_of(&kind, &self.settings.catalogue)
            .collect();
        let mut host_sizes: Vec<_> = hosts.iter().map(|host| stock(host, device).total).collect();
        let total = host_sizes.iter().sum();
        host_sizes.extend(self.launchable_sizes(&kind, &hosts));
        if host_sizes.is_empty() {
            return None;
        }
        let requests: Vec<_> = usual_sizes(&host_sizes)
            .filter_map(|(gpu_count, nodes)| self.request(&kind, gpu_count, nodes))
            .collect();
        let outcomes = planner::probe(self.pool, &requests, self.settings, self.now);
        Some(Offer {
            hosts: hosts.len(),
            total,
            free: hosts.iter().map(|host| self.free(host, device)).sum(),
            sizes: requests
                .into_iter()
                .map(|request| request.resources)
                .zip(outcomes)
                .collect(),
            kind: kind.clone(),
        })
    }

    fn free(&self, host: &Host, device: Option<&str>) -> u32 {
        if planner::host_status(host, self.pool, self.settings, self.now) != HostStatus::Open {
            return 0;
        }
        let lent = self
            .lent
            .get(&(host.name.as_str(), device))
            .copied()
            .unwrap_or_default();
        stock(host, device).free().saturating_sub(lent)
    }

    /// The size of each host that an autoscaler may still launch.
    fn launchable_sizes(&self, kind: &Kind, present: &[&Host]) -> Vec<u32> {
        let mut sizes = Vec::new();
        for (instance_type, row, ceiling) in self.settings.autoscaled() {
            if row.model == kind.pool && !matches!(kind.device, Device::Mig(_)) {
                let there = present
                    .iter()
                    .filter(|host| host.instance_type == instance_type)
                    .count();
                sizes.extend(std::iter::repeat_n(
                    row.gpus.max(1),
                    (ceiling as usize).saturating_sub(there),
                ));
            }
        }
        sizes
    }

    fn request(&self, kind: &Kind, gpu_count: u32, nodes: u32) -> Option<Summary> {
        let gpu_type = kind.name.clone();
        let request = Request {
            gpu_type,
            gpu_count: Some(gpu_count),
            nodes,
            lease: self.lease,
            ..Request::default()
        };
        let mut resources = resources_for(&request, self.pool, self.settings).ok()?;
        resources.team = self.team.map(str::to_owned);
        Some(queued_summary(
            ReservationId::default(),
            self.caller,
            resources,
            self.now,
        ))
    }
}

/// A CPU host counts as one device.
fn stock(host: &Host, device: Option<&str>) -> Allocatable {
    match device {
        Some(key) => host
            .devices
            .get(key)
            .map(|devices| devices.stock)
            .unwrap_or_default(),
        None => Allocatable {
            total: 1,
            foreign: 0,
        },
    }
}

/// The pool's model and each MIG profile that a host has, with their keys in a host's devices.
fn kinds<'a>(
    name: &PoolName,
    pool: &'a Pool,
    settings: &Settings,
) -> BTreeMap<Kind, Option<&'a str>> {
    let mut names = BTreeSet::from([(name.to_string(), WHOLE_GPUS)]);
    for host in pool.hosts.selected() {
        let Some(row) = settings.catalogue.get(&host.instance_type) else {
            continue;
        };
        names.extend(
            host.mig_profiles()
                .map(|profile| (format!("{}-mig-{profile}", row.model), profile.as_str())),
        );
    }
    let mut kinds = BTreeMap::new();
    for (name, key) in names {
        if let Ok(kind) = settings.catalogue.resolve(&name) {
            let device = (kind.device != Device::Cpu).then_some(key);
            kinds.insert(kind, device);
        }
    }
    kinds
}

/// GPUs and nodes: powers of two up to the largest host, and then of such hosts.
fn usual_sizes(host_sizes: &[u32]) -> impl Iterator<Item = (u32, u32)> + use<> {
    let largest = host_sizes.iter().copied().max().unwrap_or_default().max(1);
    let count = host_sizes.iter().filter(|&&size| size == largest).count();
    let parts = [1, 2, 4, 8, 16]
        .into_iter()
        .filter(move |&gpus| gpus < largest);
    let groups = [1, 2, 4, 8]
        .into_iter()
        .filter(move |&nodes| nodes == 1 || nodes as usize <= count);
    parts
        .map(|gpus| (gpus, 1))
        .chain(groups.map(move |nodes| (largest, nodes)))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;
    use crate::fixtures::{World, minutes, seeded};

    proptest! {
            #![proptest_config(seeded())]

            #[test]
            fn what_is_advertised_is_what_a_request_gets(
                earlier in prop::collection::vec((prop::sample::select(vec![1, 2, 4, 8]), 1..9_u32, any::<bool>()), 0..9),
                (hosts, hours, quota) in (1..4_usize, 1..9_i64, prop::sample::select(vec![8, 16, 999])),
            ) {
                let build = || {
                    let mut world = World::h100(hosts, &format!("limits.gpus_per_user = {quota}"));
                    for &(gpus, hours, is_mine) in &earlier {
                        let user_id = if is_mine { "dev" } else { "other" };
                        let record = world.request(json!({
                            "gpu_count": gpus,
                            "duration_hours": hours,
                            "user_id": user_id,
                        }));
                        if world.plan().starts.iter().any(|start| start.id == record.summary.id) {
                            world.grant(record);
                        }
                    }
                    world
                };
                let world = build();
                let [offer] = &offers((&"h100".into(), &world.pool), (&Caller::named("dev"), None), minutes(hours * 60), &world.settings, world.now)[..] else {
                    panic!("one kind")
                };
                let held: u32 = world.pool.reservations.iter().map(|summary| summary.held_slices() / 7).sum();
                prop_assert_eq!((offer.total, offer.free + held), (hosts as u32 * 8, offer.total));
                prop_assert!(offer.sizes.len() >= 4);
                for (resources, outcome) in &offer.sizes {
                    let mut world = build();
                    let fields = json!({
                        "gpu_count": resources.gpu_count,
                        "nodes": resources.nodes,
                        "duration_hours": hours,
                    });
                    let id = world.request(fields).summary.id;
    let plan = world.plan();
                    let waits_until = plan.waits.iter().find(|wait| wait.id == id).map(|wait| wait.estimated_start);
                    match outcome {
                        Outcome::Start(_) => prop_assert_eq!(waits_until, None),
                        Outcome::Wait(wait) => prop_assert_eq!(waits_until, Some(wait.estimated_start)),
                    }
                }
            }
        }
}
