//! Bookings, windows, end dates and flexible leases. It is 09:00.

use jiff::Timestamp;
use serde_json::json;

use super::{NO_ALLOWANCE, first_reason, outcomes};
use crate::decide::amend::{self, Extension};
use crate::facts::{Alternative, Code, MoveCause, Refusal};
use crate::fixtures::{World, minutes};
use crate::fleet::block::{HostBlock, Window};
use crate::fleet::host::{Condition, EndDate};
use crate::identity::Caller;
use crate::pool::{BookedTime, Commitment};
use crate::reservation::Record;

fn at(time: &str) -> Timestamp {
    format!("2027-01-04T{time}:00Z").parse().unwrap()
}

fn booking(time: &str, hours: u32) -> serde_json::Value {
    json!({"gpu_count": 8, "duration_hours": hours, "start_at": at(time)})
}

fn extend(world: &World, record: &Record, hours: i64) -> Result<(), Refusal> {
    let extension = Extension {
        by: minutes(hours * 60),
        force: false,
    };
    amend::extend(
        &record.summary,
        extension,
        &Caller::named("dev"),
        &world.pool,
        &world.settings,
        world.now,
    )
    .map(drop)
}

#[test]
fn a_booking_gets_its_hosts_early_enough_and_keeps_its_end() {
    let mut world = World::h100(1, "");
    let booked = world.request(booking("14:00", 2));
    assert_eq!(world.plan().waits[0].estimated_start, Some(at("14:00")));

    world.now = at("13:50");
    assert_eq!(world.publish().starts, []);
    world.now = at("13:51");
    let mut booked = world.grant(booked);
    world.now = at("13:53");
    world.apply(&mut booked, crate::fixtures::ready());
    assert_eq!(booked.summary.expires_at(), Some(at("16:00")));
}

#[test]
fn the_time_that_a_refusal_offers_is_accepted_and_moves_nobody() {
    let mut world = World::h100(1, "");
    world.active(json!({"gpu_count": 8, "duration_hours": 2}));
    world.request(json!({"gpu_count": 8, "duration_hours": 3, "user_id": "other"}));
    world.publish();

    let refusal = world.try_request(booking("08:00", 1)).unwrap_err();
    assert!(refusal.message.contains("has passed"), "{refusal}");
    for too_early in ["09:05", "12:00"] {
        let refusal = world.try_request(booking(too_early, 1)).unwrap_err();
        assert_eq!(refusal.code, Code::NotFree);
        assert!(
            refusal.message.contains("is 2027-01-04 14:21 UTC."),
            "{refusal}"
        );
    }
    assert!(world.try_request(booking("14:20", 1)).is_err());
    world.request(json!({"gpu_count": 8, "duration_hours": 1, "start_at": "2027-01-04 14:21 UTC"}));
    assert_eq!(outcomes(&world), ["r2 in 122m", "r3 in 321m"]);
}

#[test]
fn bookings_are_limited_in_distance_and_in_hours() {
    let mut world = World::h100(
        2,
        "limits = { booking_horizon = '6h', booked_gpu_hours = 20 }",
    );
    assert_eq!(
        world.try_request(booking("15:01", 1)).unwrap_err().code,
        Code::OverLimit
    );
    assert_eq!(
        world
            .try_request(json!({"not_before": at("15:01")}))
            .unwrap_err()
            .code,
        Code::OverLimit
    );
    world.request(booking("15:00", 2));
    let refusal = world.try_request(booking("12:00", 1)).unwrap_err();
    assert!(
        refusal.message.contains("You have 16, and this needs 8"),
        "{refusal}"
    );
}

#[test]
fn a_booking_whose_host_is_lost_goes_ahead_of_the_queue_or_is_told() {
    let mut world = World::h100(2, NO_ALLOWANCE);
    world.request(booking("12:00", 2));
    world.request(
        json!({"gpu_count": 8, "duration_hours": 4, "not_before": at("11:00"), "user_id": "other"}),
    );
    let booked_host = world.publish().slots["r1"].hosts[0].clone();

    world.pool.hosts.remove(&booked_host);
    let plan = world.publish();
    assert_eq!(outcomes(&world), ["r1 in 180m", "r2 in 300m"]);
    assert_eq!(
        (plan.moves.len(), &plan.moves[0].cause),
        (1, &MoveCause::HostLost { host: booked_host })
    );

    let last_host = world.host(&plan.slots["r1"].hosts[0]).clone();
    world.pool.hosts.remove(&last_host.name);
    assert!(
        world
            .publish()
            .moves
            .iter()
            .any(|moved| moved.id == "r1" && moved.to.is_none())
    );
    assert_eq!(first_reason(&world).code, Code::NotFree);

    world.pool.hosts.insert(last_host);
    assert_eq!(world.publish().restored_bookings, ["r1"]);
    assert_eq!(world.publish().restored_bookings, [""; 0]);
}

#[test]
fn a_booking_keeps_its_owners_quota_only_for_its_own_time() {
    let mut world = World::h100(3, "limits.gpus_per_user = 8");
    world.request(booking("14:00", 2));
    let before = world.active(json!({"gpu_count": 8, "duration_hours": 2}));
    assert_eq!(extend(&world, &before, 1), Ok(()));
    assert_eq!(
        extend(&world, &before, 4).unwrap_err().code(),
        Code::WouldDelay
    );
    let refusal = world.try_request(booking("15:00", 2)).unwrap_err();
    assert!(
        refusal.message.contains("is 2027-01-04 16:11 UTC."),
        "{refusal}"
    );
    world.request(booking("16:11", 2));
}

#[test]
fn a_flexible_lease_ends_before_its_owners_booking_needs_the_quota() {
    let mut world = World::h100(2, "limits.gpus_per_user = 8");
    world.request(booking("15:00", 1));
    world.request(json!({"gpu_count": 8, "duration_hours": 12, "min_duration_hours": 1}));
    assert_eq!(world.plan().starts[0].lease, minutes(341));
}

#[test]
fn a_flexible_lease_has_a_gap_before_a_later_request_does() {
    let mut world = World::h100(1, NO_ALLOWANCE);
    world.request(booking("13:00", 8));
    world.request(json!({"gpu_count": 8, "duration_hours": 8, "min_duration_hours": 1}));
    world.request(json!({"gpu_count": 8, "duration_hours": 3, "user_id": "later"}));
    assert_eq!(outcomes(&world)[1], "r2 on a");
}

#[test]
fn a_booking_behind_a_slow_start_is_late_by_only_that_much() {
    let mut world = World::h100(1, "");
    world.request(booking("12:00", 1));
    let slow = world.request(json!({"gpu_count": 8, "min_duration_hours": 1, "user_id": "slow"}));
    world.request(json!({"gpu_count": 8, "duration_hours": 100, "user_id": "long"}));
    world.publish();
    let mut slow = world.grant(slow);
    world.now += minutes(28);
    world.apply(&mut slow, crate::fixtures::ready());

    let moves = world.publish().moves;
    assert_eq!(
        (moves[0].id.as_str(), &moves[0].cause),
        (
            "r1",
            &MoveCause::Overrun {
                reservation: "r2".into()
            }
        )
    );
    for now in ["10:00", "12:05"] {
        world.now = at(now);
        let plan = world.publish();
        assert_eq!((plan.slots["r1"].start, plan.moves), (at("12:11"), vec![]));
    }
}

#[test]
fn what_lies_far_ahead_takes_nothing_from_today() {
    let far = "2027-02-01T09:00:00Z";
    let mut world = World::h100(1, "teams.one = { members = ['user:dev'], gpus.h100 = 8 }");
    world.active(json!({"gpu_count": 8, "duration_hours": 1, "user_id": "other"}));
    world.request(json!({"gpu_count": 8, "duration_hours": 48, "start_at": far}));
    world.request(json!({"gpu_count": 8, "not_before": far}));
    world.request(json!({"gpu_count": 8, "not_before": at("23:00")}));
    world.ask(1, 1.0);
    assert_eq!(
        outcomes(&world)[1..],
        ["r3 unknown", "r4 in 840m", "r5 in 62m"]
    );
}

#[test]
fn a_promise_is_not_taken_back_for_what_may_end_in_another_pool() {
    let mut world = World::h100(1, "limits.gpus_per_user = 8");
    world.active(json!({"gpu_count": 8, "duration_hours": 5, "user_id": "other"}));
    world.pool.held_elsewhere.insert("user:dev".into(), 4 * 7);
    world.ask(4, 1.0);
    world.publish();
    let booked = Some(BookedTime {
        start_at: at("12:00"),
        lease: minutes(60),
    });
    let commitment = Commitment {
        id: "elsewhere".into(),
        slices: 4 * 7,
        disk: None,
        not_before: None,
        booked,
    };
    world
        .pool
        .promised_elsewhere
        .insert("user:dev".into(), vec![commitment]);
    assert_eq!(world.publish().moves, []);
}

#[test]
fn no_lease_or_extension_runs_into_a_window() {
    let mut world = World::h100(1, NO_ALLOWANCE);
    let window = Window {
        host: "a".into(),
        reason: "new cables".into(),
        from: at("12:00"),
        until: Some(at("13:00")),
    };
    world.pool.windows.insert("a".into(), vec![window]);
    let running = world.active(json!({"duration_hours": 2}));
    world.ask(1, 4.0);
    assert_eq!(outcomes(&world), ["r2 in 240m"]);
    assert_eq!(first_reason(&world).code, Code::HostClosing);

    assert_eq!(extend(&world, &running, 1), Ok(()));
    let refusal = extend(&world, &running, 2).unwrap_err().note();
    assert!(
        refusal.message.contains("is 1h.") && refusal.message.contains("new cables"),
        "{refusal}"
    );
}

#[test]
fn only_force_extends_a_lease_on_a_host_that_is_drained_or_cordoned() {
    type Close = fn(&mut World);
    let closings: [Close; 3] = [
        |world| {
            drop(world.pool.blocks.insert(
                "a".into(),
                HostBlock::Drain {
                    host: "a".into(),
                    reason: "cables".into(),
                },
            ))
        },
        |world| world.host("a").condition = Condition::Cordoned,
        |world| world.settings.hosts.closed = ["a".into()].into(),
    ];
    for close in closings {
        let mut world = World::h100(1, "");
        let running = world.active(json!({}));
        close(&mut world);
        assert_eq!(
            extend(&world, &running, 1).unwrap_err().code(),
            Code::HostClosing
        );
        let admin = Caller {
            is_admin: true,
            ..Caller::named("admin")
        };
        let forced = Extension {
            by: minutes(60),
            force: true,
        };
        assert!(
            amend::extend(
                &running.summary,
                forced,
                &admin,
                &world.pool,
                &world.settings,
                world.now
            )
            .is_ok()
        );
    }
}

#[test]
fn a_host_lends_nothing_past_its_end_date_or_its_capacity_block() {
    let mut world = World::h100(
        3,
        &format!("{NO_ALLOWANCE}hosts.capacity_blocks.cr-1 = 2027-01-04T14:10:00Z"),
    );
    world.host("a").end_date = Some(EndDate::At(at("11:00")));
    world.host("b").labels.insert(
        "karpenter.k8s.aws/capacity-reservation-id".into(),
        "cr-1".into(),
    );
    world.host("c").end_date = Some(EndDate::Unreadable);
    for hours in [4.5, 4.0, 2.0] {
        world.ask(8, hours);
    }
    assert_eq!(outcomes(&world), ["r1 unknown", "r2 on b", "r3 on a"]);
    assert_eq!(first_reason(&world).code, Code::HostClosing);
}

#[test]
fn a_flexible_lease_takes_the_gap_that_a_fixed_one_is_offered() {
    let mut world = World::h100(1, NO_ALLOWANCE);
    world.active(json!({"gpu_count": 4, "duration_hours": 4}));
    world.request(json!({"gpu_count": 8, "duration_hours": 2, "user_id": "other"}));
    world.ask(2, 8.0);
    world.request(json!({"gpu_count": 2, "duration_hours": 8, "min_duration_hours": 5}));
    let flexible =
        world.request(json!({"gpu_count": 2, "duration_hours": 8, "min_duration_hours": 1}));

    let plan = world.publish();
    assert_eq!(
        plan.waits[0].alternatives,
        [Alternative::Smaller {
            nodes: 1,
            gpu_count: 2
        }]
    );
    assert_eq!(
        plan.waits[1].alternatives,
        [Alternative::Shorter {
            lease: minutes(225)
        }]
    );
    assert_eq!(world.grant(flexible).summary.resources.lease, minutes(240));
    assert_eq!(outcomes(&world), ["r2 in 240m", "r3 in 360m", "r4 in 360m"]);
}
