mod bookings;
mod promises;
mod topology;
mod turns;

use proptest::prelude::*;
use serde_json::json;

use super::*;
use crate::facts::{Code, Note};
use crate::fixtures::{World, minutes, seeded};
use crate::fleet::block::{HostBlock, Quarantine};
use crate::fleet::host::Condition;
use crate::fleet::mig::SLICES_PER_GPU;
use crate::pool::Pool;

const NO_ALLOWANCE: &str = "timing = { startup_allowance = \"0s\", teardown_allowance = \"0s\" }\n";

/// "r1 on a+b", "r2 in 120m", "r3 unknown", by id.
fn outcomes(world: &World) -> Vec<String> {
    let Plan { starts, waits, .. } = world.plan();
    let hosts = |start: &Start| {
        start
            .seats
            .iter()
            .map(|seat| seat.host.as_str())
            .collect::<Vec<_>>()
            .join("+")
    };
    let mut all: Vec<_> = starts
        .iter()
        .map(|start| format!("{} on {}", start.id, hosts(start)))
        .collect();
    all.extend(waits.iter().map(|wait| match wait.estimated_start {
        Some(start) => format!(
            "{} in {}m",
            wait.id,
            start.duration_since(world.now).as_mins()
        ),
        None => format!("{} unknown", wait.id),
    }));
    all.sort();
    all
}

fn first_reason(world: &World) -> Note {
    world.plan().waits.remove(0).reason.note()
}

#[test]
fn a_slot_includes_ten_minutes_of_turnover() {
    let mut world = World::h100(1, "");
    for _ in 0..3 {
        world.ask(8, 1.0);
    }
    assert_eq!(outcomes(&world), ["r1 on a", "r2 in 70m", "r3 in 140m"]);
    assert_eq!(
        world
            .plan()
            .waits
            .iter()
            .map(|wait| wait.position)
            .collect::<Vec<_>>(),
        [1, 2]
    );
}

#[test]
fn enough_gpus_in_all_but_on_no_one_host_wait_and_do_not_starve() {
    let mut world = World::h100(4, NO_ALLOWANCE);
    for _ in 0..4 {
        world.active(json!({"gpu_count": 6, "duration_hours": 2}));
    }
    world.ask(8, 1.0);
    (0..4).for_each(|_| drop(world.ask(2, 9.0)));
    world.ask(1, 2.0);
    assert_eq!(
        outcomes(&world),
        [
            "r10 on a",
            "r5 in 120m",
            "r6 on b",
            "r7 on c",
            "r8 on d",
            "r9 in 120m"
        ]
    );
    let reasons: Vec<_> = world
        .plan()
        .waits
        .into_iter()
        .map(|wait| wait.reason)
        .collect();
    assert_eq!(
        reasons[0].to_string(),
        "Waiting for 8 h100 GPUs on one host: the most free on any host is 2."
    );
    assert_eq!(reasons[1].code(), Code::HeldForEarlier);
}

#[test]
fn a_group_waits_for_one_zone_and_then_takes_it() {
    let mut world = World::h100(3, NO_ALLOWANCE);
    world.host("a").zone = "zone-b".into();
    world.host("b").zone = "zone-b".into();
    world.active(json!({"gpu_count": 8, "duration_hours": 1}));
    world.request(json!({"nodes": 2}));
    let says = "Waiting for 2 whole h100 hosts in one zone: zone-a has 1 free, zone-b has 1 free.";
    assert_eq!(
        (first_reason(&world).message.as_str(), outcomes(&world)),
        (says, vec!["r2 in 60m".into()])
    );
    world.forget("r1");
    assert_eq!(outcomes(&world), ["r2 on a+b"]);
}

#[test]
fn a_group_mixes_neither_instance_types_nor_efa_counts() {
    let mut world = World::new(&["p5e.48xlarge", "p5en.48xlarge", "p5e.48xlarge"], "");
    world.host("c").efa.total = 16;
    world.request(json!({"gpu_type": "h200", "nodes": 2}));
    assert_eq!(
        (first_reason(&world).code, outcomes(&world)),
        (Code::NoGroupFits, vec!["r1 unknown".into()])
    );
    world.host("a").efa.total = 16;
    let start = world.plan().starts.remove(0);
    assert!(
        start
            .warnings
            .iter()
            .all(|warning| warning.to_string().contains("16 of 32"))
            && start.seats.len() == 2
    );
}

#[test]
fn a_group_on_a_type_without_efa_is_told() {
    let mut world = World::new(&["g5.xlarge", "g5.xlarge"], "");
    world.request(json!({"gpu_type": "a10g", "nodes": 2}));
    assert_eq!(world.plan().starts[0].warnings[0].code(), Code::TcpOnly);
}

#[test]
fn whole_hosts_go_best_efa_first_and_shares_go_where_efa_is_poorest() {
    let fleet = || {
        let mut world = World::h100(3, "");
        (world.host("a").efa.total, world.host("b").efa.total) = (16, 0);
        world
    };
    let mut world = fleet();
    (0..3).for_each(|_| drop(world.ask(8, 1.0)));
    assert_eq!(outcomes(&world), ["r1 on c", "r2 on a", "r3 on b"]);
    let codes: Vec<_> = world
        .plan()
        .starts
        .iter()
        .map(|start| start.warnings.first().map(|note| note.code()))
        .collect();
    assert_eq!(
        codes,
        [None, Some(Code::EfaPartial), Some(Code::EfaUnavailable)]
    );
    let mut world = fleet();
    world.ask(1, 1.0);
    assert_eq!(outcomes(&world), ["r1 on b"]);
}

/// The selector is applied as hosts enter a pool, so they enter again.
fn select_another_team(world: &mut World) {
    world
        .settings
        .hosts
        .selector
        .insert("team".into(), "x".into());
    let host = world.host("a").clone();
    world.pool.hosts = Pool::empty(&world.settings).hosts;
    world.pool.hosts.insert(host);
}

#[test]
fn each_obstacle_is_named_and_gives_no_estimate() {
    type Spoil = fn(&mut World);
    let obstacles: [(Spoil, &str); 12] = [
        (
            |world| world.host("a").condition = Condition::Cordoned,
            "cordoned",
        ),
        (
            |world| world.host("a").condition = Condition::Tainted("team".into()),
            "taint team",
        ),
        (
            |world| {
                world.host("a").condition = Condition::NotReady {
                    since: Some(world.now - minutes(11)),
                }
            },
            "not ready",
        ),
        (
            |world| world.settings.hosts.closed = ["a".into()].into(),
            "maintenance",
        ),
        (select_another_team, "no such host"),
        (|world| world.gpus("a").total = 0, "NVIDIA device plugin"),
        (|world| world.gpus("a").total = 6, "only 6 GPUs"),
        (|world| world.gpus("a").total = 32, "time-slicing"),
        (|world| world.gpus("a").foreign = 1, "no known end"),
        (|world| world.host("a").ssh_port_taken = true, "port 2222"),
        (
            |world| world.host("a").pods.foreign = 110,
            "no room for a pod",
        ),
        (
            |world| world.settings.access.ssh_address = crate::settings::SshAddress::Public,
            "no public address",
        ),
    ];
    for (spoil, says) in obstacles {
        let mut world = World::h100(1, "");
        world.ask(8, 1.0);
        spoil(&mut world);
        assert_eq!(outcomes(&world), ["r1 unknown"], "{says}");
        assert!(
            first_reason(&world).message.contains(says),
            "{}",
            first_reason(&world)
        );
    }
}

#[test]
fn a_host_that_is_briefly_away_stays_on_the_timeline() {
    let mut world = World::h100(2, NO_ALLOWANCE);
    world.host("a").condition = Condition::NotReady {
        since: Some(world.now - minutes(1)),
    };
    world.request(json!({"nodes": 2, "duration_hours": 1}));
    world.ask(1, 5.0);
    assert_eq!(outcomes(&world), ["r1 in 9m", "r2 in 69m"]);
    let block = HostBlock::Quarantine(Quarantine {
        host: "b".into(),
        reason: "a fault".into(),
        until: world.now + minutes(30),
    });
    world.pool.blocks.insert("b".into(), block);
    assert_eq!(outcomes(&world), ["r1 in 30m", "r2 in 90m"]);
}

#[test]
fn a_claim_that_is_overdue_still_holds_its_host() {
    let mut world = World::h100(1, "");
    world.active(json!({"gpu_count": 8, "duration_hours": 1}));
    world.ask(1, 1.0);
    world.now += minutes(600);
    assert_eq!(outcomes(&world), ["r2 in 0m"]);
}

#[test]
fn a_user_at_their_quota_blocks_nobody() {
    let mut world = World::h100(2, &format!("{NO_ALLOWANCE}limits.gpus_per_user = 8"));
    world
        .pool
        .held_elsewhere
        .insert("user:dev".into(), 4 * SLICES_PER_GPU);
    world.ask(8, 1.0);
    world.ask(4, 1.0);
    world.ask(1, 1.0);
    world.request(json!({"user_id": "other", "gpu_count": 8}));
    assert_eq!(
        outcomes(&world),
        ["r1 unknown", "r2 on a", "r3 unknown", "r4 on b"]
    );
    assert_eq!(first_reason(&world).code, Code::AtQuota);
}

#[test]
fn shares_come_from_allocatable_and_fit_when_a_daemon_arrives_between_grants() {
    let mut world = World::new(&["g5.12xlarge"], "");
    world.host("a").memory_mib = crate::fleet::host::Allocatable {
        total: 173_400,
        foreign: 2048,
    };
    let mut memory = Vec::new();
    for daemons in [2048, 2048, 9000, 9000] {
        world.host("a").memory_mib.foreign = daemons;
        memory.push(world.active(json!({"gpu_type": "a10g"})).summary.seats()[0].memory_mib);
    }
    assert_eq!(memory, [41_971, 41_971, 38_495, 38_495]);
    assert!(memory.iter().sum::<u32>() + 9000 <= 173_400);
}

#[test]
fn a_small_share_is_reported() {
    let mut world = World::h100(1, "");
    world.host("a").cpu_millis.foreign = 150_000;
    world.ask(1, 1.0);
    assert_eq!(world.plan().starts[0].warnings[0].code(), Code::SmallShare);
}

fn requests() -> impl Strategy<Value = Vec<(u32, u32, u32)>> {
    let shape = prop::sample::select(
        &[
            (1, 1),
            (2, 1),
            (3, 1),
            (4, 1),
            (8, 1),
            (8, 2),
            (8, 3),
            (8, 9),
        ][..],
    );
    prop::collection::vec(
        (shape, 1..9_u32).prop_map(|((gpus, nodes), hours)| (gpus, nodes, hours)),
        1..20,
    )
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 100, ..seeded() })]

    #[test]
    fn neither_a_later_request_nor_its_start_moves_an_earlier_one(requests in requests(), hosts in 1..5_usize) {
        let mut world = World::h100(hosts, "");
        let mut before = Plan::default();
        for (gpus, nodes, hours) in requests {
            let record = world.request(json!({
                "gpu_count": gpus,
                "nodes": nodes,
                "duration_hours": hours,
            }));
            let estimates = |plan: &Plan| {
                let mut waits = plan.waits.clone();
                waits.sort_by_key(|wait| (wait.id.len(), wait.id.clone()));
                waits.iter().map(|wait| wait.estimated_start).collect::<Vec<_>>()
            };
            prop_assert!(estimates(&world.plan()).starts_with(&estimates(&before)));
            if !world.plan().starts.is_empty() {
                world.grant(record);
                prop_assert_eq!(estimates(&world.plan()), estimates(&before));
            }
            before = world.plan();
        }
        for host in world.pool.hosts.all().map(|host| &host.name) {
            let on_host = world.pool.reservations.iter().filter(|summary| summary.seats().iter().any(|seat| seat.host == *host));
            prop_assert!(on_host.map(|summary| summary.resources.gpu_count).sum::<u32>() <= 8);
        }
    }
}
