//! Which hosts an autoscaler should add for the requests that wait, within each type's ceiling.
//!
//! Hosts are always asked for whole. One that was launched for a single GPU would have no EFA, and
//! would then hold a place under the ceiling that no group could use.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use super::host_status::{available_at, is_new_and_unready};
use super::outcome::{NewHosts, Start};
use crate::efa;
use crate::fleet::catalogue::{Device, InstanceType};
use crate::fleet::host::{Condition, Host};
use crate::ids::HostName;
use crate::pool::Pool;
use crate::reservation::{Status, Summary};
use crate::resources::{EfaMode, Resources};
use crate::settings::Settings;

/// What is left under the ceilings, as the queue is planned.
pub(super) struct Autoscale<'a> {
    pool: &'a Pool,
    settings: &'a Settings,
    now: Timestamp,
    /// Hosts that a reservation holds.
    lent: BTreeSet<HostName>,
    /// The idle hosts that earlier groups count on.
    counted_on: BTreeSet<&'a HostName>,
    /// How many hosts earlier requests have asked for, by instance type.
    asked: BTreeMap<&'a str, u32>,
    /// Those hosts, with the room that their requests leave on them.
    future_hosts: Vec<FutureHost<'a>>,
}

struct FutureHost<'a> {
    instance_type: &'a str,
    zone: Option<&'a str>,
    gpus_left: u32,
}

/// The hosts that would serve one request, and what they would take from later requests.
pub(super) struct Launch<'a> {
    pub hosts: NewHosts,
    takes: Takes<'a>,
}

enum Takes<'a> {
    /// GPUs of a host that an earlier request asks for.
    Room { future_host: usize, gpus: u32 },
    Hosts {
        new: u32,
        idle: Vec<&'a HostName>,
        future_host: FutureHost<'a>,
    },
}

/// The smallest autoscaled type that could serve the request, with its ceiling.
pub(crate) fn autoscaled_type<'a>(
    resources: &Resources,
    settings: &'a Settings,
) -> Option<(&'a str, &'a InstanceType, u32)> {
    let Resources { kind, nodes, .. } = resources;
    let suitable = settings.autoscaled().filter(|&(name, row, ceiling)| {
        settings.catalogue.serves(kind, name, row)
            && !matches!(kind.device, Device::Mig(_))
            && *nodes <= ceiling
            && resources.fits_host_size(row)
            && (resources.efa != EfaMode::Required || efa::expected_efa(row, resources) > 0)
    });
    suitable.min_by_key(|(_, row, _)| (row.gpus, row.vcpus))
}

impl<'a> Autoscale<'a> {
    pub fn new(pool: &'a Pool, settings: &'a Settings, now: Timestamp) -> Self {
        let mut lent = BTreeSet::new();
        if !settings.hosts.autoscaled.is_empty() {
            lent.extend(
                pool.reservations
                    .iter()
                    .flat_map(Summary::seats)
                    .map(|seat| seat.host.clone()),
            );
        }
        Self {
            pool,
            settings,
            now,
            lent,
            counted_on: BTreeSet::new(),
            asked: BTreeMap::new(),
            future_hosts: Vec::new(),
        }
    }

    pub fn mark_lent(&mut self, start: &Start) {
        if !self.settings.hosts.autoscaled.is_empty() {
            self.lent
                .extend(start.seats.iter().map(|seat| seat.host.clone()));
        }
    }

    /// The hosts to ask for, if new ones would serve this request and fit under the ceiling.
    pub fn propose(&self, resources: &Resources, zone: Option<&'a str>) -> Option<Launch<'a>> {
        let (instance_type, row, ceiling) = autoscaled_type(resources, self.settings)?;
        let mut hosts = NewHosts {
            instance_type: instance_type.to_owned(),
            count: 0,
            idle_hosts: 0,
            zone: zone.map(str::to_owned),
        };
        if let Some(future_host) = self.future_host_with_room(instance_type, zone, resources) {
            return Some(Launch {
                hosts,
                takes: Takes::Room {
                    future_host,
                    gpus: resources.gpu_count,
                },
            });
        }

        let mut idle = self.idle_in_one_zone(instance_type, row, zone);
        idle.truncate(resources.nodes as usize - 1);
        let new = resources.nodes - idle.len() as u32;
        // A host that has just joined is one that was asked for, and its placeholder must stay
        // until it is usable.
        let settled = self
            .hosts_of(instance_type)
            .filter(|host| !is_new_and_unready(host, row, self.settings, self.now));
        let asked = self.asked.get(instance_type).copied().unwrap_or_default();
        if settled.count() as u32 + asked + new > ceiling {
            return None;
        }
        // The idle hosts get placeholders too, which keeps them and draws the new ones to their
        // zone.
        hosts.count = resources.nodes;
        hosts.idle_hosts = idle.len() as u32;
        let future_host = FutureHost {
            instance_type,
            zone,
            gpus_left: row.gpus - resources.gpu_count,
        };
        Some(Launch {
            hosts,
            takes: Takes::Hosts {
                new,
                idle,
                future_host,
            },
        })
    }

    pub fn book(&mut self, launch: Launch<'a>) {
        match launch.takes {
            Takes::Room { future_host, gpus } => self.future_hosts[future_host].gpus_left -= gpus,
            Takes::Hosts {
                new,
                idle,
                future_host,
            } => {
                self.counted_on.extend(idle);
                *self.asked.entry(future_host.instance_type).or_default() += new;
                self.future_hosts.push(future_host);
            }
        }
    }

    /// A placeholder that settles on a host launches nothing, and Kubernetes does not know that
    /// berth has closed a host or is starting a reservation there.
    ///
    /// A host that is open but does not suit a request is left to its placeholder. The next host
    /// would be no different, and the autoscaler would launch one after another up to the ceiling.
    pub fn hosts_to_keep_off(&self) -> Vec<HostName> {
        if self.asked.is_empty() {
            return Vec::new();
        }
        let active = self
            .pool
            .reservations
            .iter()
            .filter(|summary| summary.status() == Status::Active);
        let occupied: BTreeSet<_> = active
            .flat_map(Summary::seats)
            .map(|seat| &seat.host)
            .collect();
        let hosts = self.pool.hosts.selected().filter(|host| {
            let attracts_placeholders = self.asked.contains_key(host.instance_type.as_str())
                && matches!(host.condition, Condition::Ready | Condition::Unhealthy(_))
                && !occupied.contains(&host.name)
                && host
                    .devices
                    .values()
                    .all(|devices| devices.stock.foreign == 0);
            attracts_placeholders && (self.lent.contains(&host.name) || !self.is_open(host))
        });
        hosts.map(|host| host.name.clone()).collect()
    }

    fn future_host_with_room(
        &self,
        instance_type: &str,
        zone: Option<&str>,
        resources: &Resources,
    ) -> Option<usize> {
        if resources.nodes > 1 {
            return None;
        }
        self.future_hosts.iter().position(|host| {
            host.instance_type == instance_type
                && (zone.is_none() || zone == host.zone)
                && host.gpus_left >= resources.devices_per_host()
        })
    }

    fn hosts_of(&self, instance_type: &str) -> impl Iterator<Item = &'a Host> {
        self.pool
            .hosts
            .selected()
            .filter(move |host| host.instance_type == instance_type)
    }

    fn is_open(&self, host: &Host) -> bool {
        available_at(host, self.pool, self.settings, self.now).is_ok_and(|at| at <= self.now)
    }

    fn is_idle(&self, host: &Host, row: &InstanceType) -> bool {
        !self.lent.contains(&host.name)
            && !self.counted_on.contains(&host.name)
            && (row.enough_efa()..=row.efa).contains(&host.efa.free())
            && host
                .devices
                .values()
                .map(|devices| devices.stock.free())
                .sum::<u32>()
                == row.gpus
            && self.is_open(host)
    }

    /// The idle hosts of the given zone, or else of the zone that has most.
    fn idle_in_one_zone(
        &self,
        instance_type: &str,
        row: &InstanceType,
        zone: Option<&str>,
    ) -> Vec<&'a HostName> {
        let mut by_zone: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for host in self.hosts_of(instance_type) {
            if zone.is_none_or(|zone| zone == host.zone) && self.is_idle(host, row) {
                by_zone.entry(&host.zone).or_default().push(&host.name);
            }
        }
        by_zone
            .into_values()
            .max_by_key(Vec::len)
            .unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::facts::Code;
    use crate::fixtures::{World, minutes};

    const UP_TO_THREE: &str = "hosts.autoscaled = { 'p5.48xlarge' = 3 }";

    /// For each waiting request, how many placeholders it has, if it awaits a new host.
    fn asked(world: &World) -> Vec<Option<u32>> {
        world
            .plan()
            .waits
            .iter()
            .map(|wait| wait.new_hosts.as_ref().map(|hosts| hosts.count))
            .collect()
    }

    #[test]
    fn an_empty_pool_grows_for_whole_hosts_up_to_its_ceiling() {
        let mut world = World::h100(0, UP_TO_THREE);
        assert_eq!(
            world.try_request(json!({"nodes": 4})).unwrap_err().code,
            Code::NoHosts
        );
        assert_eq!(
            world
                .try_request(json!({"gpu_type": "h100-mig-1g"}))
                .unwrap_err()
                .code,
            Code::NoHosts
        );
        assert_eq!(
            world
                .request(json!({"nodes": 2}))
                .summary
                .resources
                .gpu_count,
            8
        );
        for gpus in [4, 8, 4, 1] {
            world.ask(gpus, 1.0);
        }
        assert_eq!(asked(&world), [Some(2), Some(1), None, Some(0), None]);

        world.now += minutes(7);
        let wait = &world.plan().waits[0];
        assert_eq!(
            (wait.reason.code(), wait.estimated_start),
            (Code::NewHost, None)
        );
        assert!(
            wait.reason
                .to_string()
                .starts_with("Waiting for a new host (2 p5.48xlarge in one zone), 6m so far.")
        );
    }

    #[test]
    fn a_group_keeps_asking_while_its_hosts_arrive_one_by_one() {
        let mut world = World::h100(1, "hosts.autoscaled = { 'p5.48xlarge' = 2 }");
        world.request(json!({"nodes": 2}));
        assert_eq!(asked(&world), [Some(2)]);

        let mut world = World::h100(2, "hosts.autoscaled = { 'p5.48xlarge' = 2 }");
        world.active(json!({}));
        world.request(json!({"nodes": 2}));
        assert_eq!(asked(&world), [None]);
    }

    #[test]
    fn a_new_node_is_not_taken_for_one_without_efa() {
        let mut world = World::h100(1, "hosts.autoscaled = { 'p5.48xlarge' = 1 }");
        (world.host("a").joined_at, world.host("a").efa.total) = (Some(world.now), 0);
        world.ask(8, 1.0);
        assert_eq!(asked(&world), [Some(1)]);

        world.now += minutes(10);
        assert_eq!(
            world.plan().starts[0].warnings[0].code(),
            Code::EfaUnavailable
        );
    }

    #[test]
    fn placeholders_are_kept_off_hosts_that_are_closed_or_being_started_on() {
        let mut world = World::h100(
            5,
            "hosts = { autoscaled = { 'p5.48xlarge' = 9 }, closed = ['c'] }",
        );
        world.active(json!({"gpu_count": 8}));
        let starting = world.ask(8, 1.0);
        world.grant(starting);
        assert_eq!(world.plan().no_placeholders_on, [""; 0]);

        (world.host("e").joined_at, world.host("e").efa.total) = (Some(world.now), 0);
        world.request(json!({"nodes": 2}));
        // a is full, d is the group's first host, and e is on its way to being the second.
        assert_eq!(world.plan().no_placeholders_on, ["b", "c"]);
    }

    #[test]
    fn a_host_that_does_not_suit_the_request_is_named_and_draws_no_others_after_it() {
        let mut world = World::h100(1, UP_TO_THREE);
        world.host("a").taints = vec!["vpc.amazonaws.com/efa".into()];
        world.ask(1, 1.0);
        let plan = world.plan();
        assert_eq!(plan.no_placeholders_on, [""; 0]);
        assert!(
            plan.waits[0]
                .reason
                .to_string()
                .contains("a has the taint vpc.amazonaws.com/efa"),
            "{plan:?}"
        );
    }

    #[test]
    fn another_teams_hosts_do_not_count_towards_the_ceiling() {
        let mut world = World::h100(
            2,
            "hosts = { autoscaled = { 'p5.48xlarge' = 2 }, selector = { team = 'berth' } }",
        );
        world.ask(8, 1.0);
        assert_eq!(asked(&world), [Some(1)]);
    }

    #[test]
    fn a_user_at_their_quota_launches_nothing() {
        let mut world = World::h100(0, &format!("{UP_TO_THREE}\nlimits.gpus_per_user = 8"));
        world.ask(8, 1.0);
        world.ask(8, 1.0);
        assert_eq!(asked(&world), [Some(1), None]);
    }
}
