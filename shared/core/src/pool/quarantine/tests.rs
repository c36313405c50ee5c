use jiff::SignedDuration;
use serde_json::json;

use super::*;
use crate::fixtures::{World, minutes};
use crate::fleet::block::{FailedStart, HostBlock};
use crate::fleet::host::{Condition, Host};

/// Changes the host c as the inventory would on reading it again.
fn see(world: &mut World, change: fn(&mut Host)) {
    let mut live = crate::sample::host("c", "p5.48xlarge", &world.settings.catalogue).unwrap();
    change(&mut live);
    *world.host("c") = live.following(
        world.pool.hosts.get("c"),
        world.settings.timing.host_grace,
        world.now,
    );
}

const TROUBLES: [fn(&mut Host); 5] = [
    |host| host.condition = Condition::NotReady { since: None },
    |host| host.condition = Condition::Tainted("node.kubernetes.io/disk-pressure".into()),
    |host| host.condition = Condition::Unhealthy("AcceleratedHardwareReady".into()),
    |host| host.efa.total = 0,
    |host| host.devices.clear(),
];

#[test]
fn every_brief_trouble_keeps_a_waiting_groups_place_for_the_same_time() {
    for trouble in TROUBLES {
        let mut world = World::h100(3, "");
        world.active(json!({"gpu_count": 8, "duration_hours": 1}));
        world.request(json!({"nodes": 3}));
        world.ask(8, 168.0);
        world.ask(8, 168.0);
        let expected = world.plan().waits[0].estimated_start.unwrap();
        for _ in 0..10 {
            see(&mut world, trouble);
            assert_eq!(world.plan().starts, []);
            assert_eq!(world.plan().waits[0].estimated_start, Some(expected));
            world.now += minutes(1);
        }
        // The next tick's reading ends the grace period. So does the lack of one.
        assert_eq!(world.plan().waits[0].estimated_start, Some(expected));
        let unread = crate::planner::plan(
            &world.pool,
            &world.settings,
            world.now + jiff::SignedDuration::from_secs(70),
        );
        see(&mut world, trouble);
        for plan in [unread, world.plan()] {
            assert_eq!(plan.waits[0].estimated_start, None);
            assert!(!plan.starts.is_empty());
        }
    }
}

#[test]
fn a_host_that_recovers_is_lent_at_once_and_a_cordon_gets_no_grace() {
    let mut world = World::h100(3, "");
    world.request(json!({"nodes": 3}));
    see(&mut world, TROUBLES[3]);
    assert_eq!(
        world.plan().waits[0].estimated_start,
        Some(world.now + minutes(10))
    );
    see(&mut world, |_| {});
    assert_eq!(world.plan().starts.len(), 1);
    see(&mut world, |host| host.condition = Condition::Cordoned);
    assert_eq!(world.plan().waits[0].estimated_start, None);
}

#[test]
fn a_host_is_not_lent_in_the_last_second_of_its_grace_period() {
    let mut world = World::h100(3, "");
    world.request(json!({"nodes": 3}));
    world.now += SignedDuration::from_millis(900);
    see(&mut world, TROUBLES[0]);
    world.now += minutes(10) - SignedDuration::from_millis(1);
    assert_eq!(world.plan().starts, []);
}

#[test]
fn a_request_that_needs_no_efa_does_not_wait_for_it() {
    let mut world = World::h100(3, "hosts.closed = ['a', 'b']");
    see(&mut world, TROUBLES[3]);
    world.ask(1, 1.0);
    assert_eq!(world.plan().starts.len(), 1);
}

fn fail(world: &mut World, host: &str, owner: &str) {
    let failure = FailedStart {
        host: host.into(),
        owner: owner.into(),
        at: world.now,
        cause: "No space.".into(),
    };
    world.pool.failed_starts.push(failure);
}

fn quarantine(world: &mut World) -> Option<String> {
    let block = next_quarantine(&world.pool, &world.settings, world.now)?;
    world
        .pool
        .blocks
        .insert(block.host.clone(), HostBlock::Quarantine(block.clone()));
    Some(block.host.to_string())
}

#[test]
fn it_takes_recent_failures_of_two_owners_on_the_same_node() {
    let mut world = World::h100(3, "");
    fail(&mut world, "a", "one");
    world.now += minutes(60);
    fail(&mut world, "a", "two");
    assert_eq!(quarantine(&mut world), None);
    fail(&mut world, "a", "three");
    world.host("a").joined_at = Some(world.now + minutes(1));
    assert_eq!(quarantine(&mut world), None);
    world.host("a").joined_at = None;
    assert_eq!(quarantine(&mut world).unwrap(), "a");
    assert_eq!(
        world.pool.quarantines(world.now).next().unwrap().reason,
        "starts of 2 users failed there. The latest: No space"
    );
}

#[test]
fn at_most_a_third_of_a_pool_is_closed_for_failed_starts() {
    for (hosts, cap) in [(1, 1), (5, 1), (6, 2), (9, 3)] {
        let mut world = World::h100(hosts, "");
        for host in Vec::from_iter(world.pool.hosts.all().map(|host| host.name.clone())) {
            fail(&mut world, &host, "one");
            fail(&mut world, &host, "two");
        }
        assert_eq!(std::iter::from_fn(|| quarantine(&mut world)).count(), cap);
    }
}
