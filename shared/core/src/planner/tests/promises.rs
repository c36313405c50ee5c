//! A start that has been given holds.

use std::collections::BTreeMap;

use jiff::Timestamp;
use proptest::prelude::*;
use serde_json::json;

use super::{NO_ALLOWANCE, outcomes};
use crate::decide::amend::{self, Extension};
use crate::decide::{Blame, Change, FailedAttempt};
use crate::facts::{Failure, MoveCause};
use crate::fixtures::{World, minutes, ready, seeded};
use crate::fleet::block::HostBlock;
use crate::identity::Caller;
use crate::ids::ReservationId;
use crate::planner;
use crate::reservation::{Record, Status};

/// Both hosts are busy for an hour. r3 then needs both, and r4 would take one for four days.
fn group_before_a_long_lease() -> World {
    let mut world = World::h100(2, NO_ALLOWANCE);
    world.active(json!({"gpu_count": 8, "duration_hours": 1}));
    world.active(json!({"gpu_count": 8, "duration_hours": 1}));
    world.request(json!({"nodes": 2, "duration_hours": 1}));
    world.request(json!({"gpu_count": 8, "duration_hours": 96, "user_id": "other"}));
    world.publish();
    world.pool.blocks.insert(
        "a".into(),
        HostBlock::Drain {
            host: "a".into(),
            reason: "a look".into(),
        },
    );
    world
}

#[test]
fn a_brief_drain_moves_nobody() {
    let mut world = group_before_a_long_lease();
    for _ in 0..5 {
        assert_eq!(world.publish().moves, []);
        world.now += minutes(1);
    }
    world.pool.blocks.clear();
    assert_eq!(world.publish().moves, []);
    assert_eq!(outcomes(&world), ["r3 in 55m", "r4 in 115m"]);
}

#[test]
fn a_drain_that_lasts_is_given_as_the_cause() {
    let mut world = group_before_a_long_lease();
    world.publish();
    world.now += minutes(10);
    let moves = world.publish().moves;
    assert_eq!(
        (moves.len(), moves[0].id.as_str(), moves[0].to),
        (1, "r3", None)
    );
    assert!(matches!(&moves[0].cause, MoveCause::HostClosed(closed) if closed.host == "a"));
}

#[test]
fn a_request_that_was_at_its_quota_does_not_come_back_ahead_of_a_promise() {
    let mut world = World::h100(2, &format!("{NO_ALLOWANCE}limits.gpus_per_user = 8"));
    world.active(json!({"gpu_count": 8, "duration_hours": 1}));
    world.active(json!({"gpu_count": 8, "duration_hours": 48, "user_id": "long"}));
    world.ask(8, 24.0);
    world.request(json!({"gpu_count": 8, "duration_hours": 1, "user_id": "next"}));
    world.publish();
    assert_eq!(outcomes(&world), ["r3 unknown", "r4 in 60m"]);

    world.now += minutes(60);
    world.forget("r1");
    assert_eq!(outcomes(&world), ["r3 in 60m", "r4 on a"]);
}

#[test]
fn a_forced_extension_is_given_as_the_cause() {
    let mut world = World::h100(1, "");
    let mut running = world.active(json!({"gpu_count": 8, "duration_hours": 1}));
    world.ask(8, 1.0);
    world.ask(8, 1.0);
    world.publish();
    world.apply(
        &mut running,
        Change::Extend {
            by: "admin".into(),
            duration: minutes(60),
            is_forced: true,
        },
    );
    let causes = Vec::from_iter(world.publish().moves.into_iter().map(|moved| moved.cause));
    assert_eq!(
        causes,
        vec![
            MoveCause::ForcedExtension {
                reservation: "r1".into()
            };
            2
        ]
    );
    assert_eq!(outcomes(&world), ["r2 in 122m", "r3 in 192m"]);
}

#[test]
fn the_host_that_a_retry_leaves_goes_to_the_next_in_the_queue() {
    let mut world = World::h100(2, NO_ALLOWANCE);
    world.active(json!({"gpu_count": 8, "duration_hours": 1}));
    world.now += minutes(1);
    let first = world.request(json!({"gpu_count": 8, "duration_hours": 1, "user_id": "one"}));
    let mut first = world.grant(first);
    world.now += minutes(1);
    for user in ["two", "three"] {
        world.request(json!({"gpu_count": 8, "duration_hours": 1, "user_id": user}));
    }
    world.publish();
    world.now += minutes(1);
    let failure = FailedAttempt {
        hosts: vec!["b".into()],
        cause: Failure::RecordLost,
        blame: Blame::Host,
    };
    world.apply(&mut first, Change::FailAttempt(failure));
    world.apply(&mut first, Change::Release);
    assert_eq!(outcomes(&world), ["r2 in 57m", "r3 on b", "r4 in 59m"]);
}

#[derive(Clone, Debug)]
enum Action {
    Ask {
        size: (u32, u32),
        hours: i64,
        user: u8,
        timing: u8,
    },
    Cancel(prop::sample::Index),
    Extend(prop::sample::Index),
    Wait(i64),
}

fn actions() -> impl Strategy<Value = Vec<Action>> {
    let size = prop::sample::select(&[(1, 1), (2, 1), (4, 1), (8, 1), (8, 2)][..]);
    let action = prop_oneof![
        5 => (size, 1..6_i64, 0..4_u8, 0..8_u8).prop_map(|(size, hours, user, timing)| Action::Ask { size, hours, user, timing }),
        1 => any::<prop::sample::Index>().prop_map(Action::Cancel),
        1 => any::<prop::sample::Index>().prop_map(Action::Extend),
        2 => (1..120_i64).prop_map(Action::Wait),
    ];
    prop::collection::vec(action, 1..30)
}

/// A pool in which everything starts and stops on time, and no host is lost.
struct Punctual {
    world: World,
    records: BTreeMap<ReservationId, Record>,
    promises: BTreeMap<ReservationId, Timestamp>,
}

impl Punctual {
    fn act(&mut self, action: Action) {
        let world = &mut self.world;
        let chosen = |index: prop::sample::Index| {
            self.records
                .keys()
                .nth(index.index(self.records.len().max(1)))
                .cloned()
        };
        match action {
            Action::Ask {
                size: (gpu_count, nodes),
                hours,
                user,
                timing,
            } => {
                let mut fields = json!({"gpu_count": gpu_count, "nodes": nodes, "duration_hours": hours, "user_id": user.to_string()});
                let later = json!(world.now + minutes(hours * 70));
                match timing {
                    0 | 1 => fields["start_at"] = later,
                    2 => fields["not_before"] = later,
                    3 => fields["min_duration_hours"] = json!(0.5),
                    4 => fields["disk_name"] = json!("home"),
                    _ => {}
                }
                self.records.extend(
                    world
                        .try_request(fields)
                        .map(|record| (record.summary.id.clone(), record)),
                );
            }
            Action::Cancel(index) => chosen(index).into_iter().for_each(|id| self.end(&id)),
            Action::Extend(index) => chosen(index).into_iter().for_each(|id| self.extend(&id)),
            Action::Wait(length) => {
                let until = world.now + minutes(length);
                while self.world.now < until {
                    self.world.now = self.next_event().map_or(until, |next| next.min(until));
                    self.settle();
                }
            }
        }
        self.settle();
    }

    fn next_event(&self) -> Option<Timestamp> {
        let ends = self
            .records
            .values()
            .filter_map(|record| record.summary.expires_at());
        let starts = self
            .world
            .pool
            .calendar
            .slots
            .values()
            .map(|slot| slot.start);
        ends.chain(starts)
            .filter(|&time| time > self.world.now)
            .min()
    }

    fn end(&mut self, id: &ReservationId) {
        self.records.remove(id);
        self.world.forget(id);
    }

    fn extend(&mut self, id: &ReservationId) {
        let World {
            pool,
            settings,
            now,
            ..
        } = &self.world;
        let record = self.records.get_mut(id).unwrap();
        let extension = Extension {
            by: minutes(45),
            force: false,
        };
        if let Ok(change) = amend::extend(
            &record.summary,
            extension,
            &Caller::named(""),
            pool,
            settings,
            *now,
        ) {
            let plan = planner::plan_with_change(
                pool,
                &record.summary.extended(extension.by),
                None,
                settings,
                *now,
            );
            assert_eq!(plan.moves, []);
            self.world.apply(record, change);
            self.world.pool.calendar = plan.calendar();
        }
    }

    fn settle(&mut self) {
        let now = self.world.now;
        let over = self
            .records
            .values()
            .filter(|record| record.summary.expires_at().is_some_and(|end| end <= now));
        for id in Vec::from_iter(over.map(|record| record.summary.id.clone())) {
            self.end(&id);
        }
        let plan = self.world.publish();
        assert_eq!(plan.moves, []);
        for wait in plan.waits {
            if let Some(promise) = self.promises.get(&wait.id) {
                assert!(
                    wait.estimated_start
                        .is_some_and(|start| now <= start && start <= *promise),
                    "{wait:?} after {promise}"
                );
            }
            self.promises
                .extend(wait.estimated_start.map(|start| (wait.id, start)));
        }
        for start in plan.starts {
            let record = self.records.get_mut(&start.id).unwrap();
            self.world.apply(record, Change::Grant(start));
            self.world.apply(record, ready());
        }
        self.check_limits();
    }

    fn check_limits(&self) {
        let live = &self.world.pool.reservations;
        assert!(live.lent().values().all(|&gpus| gpus <= 8));
        assert!(
            live.held_by_owner()
                .values()
                .all(|&slices| slices <= 16 * 7)
        );
        let running = || {
            live.iter()
                .filter(|summary| summary.status() == Status::Active)
        };
        let of_team = running().filter(|summary| summary.resources.team.is_some());
        assert!(of_team.map(|summary| summary.resources.gpus()).sum::<f64>() <= 16.0);
        let disks = Vec::from_iter(running().filter_map(|summary| summary.disk_id()));
        assert!(
            disks
                .iter()
                .all(|disk| disks.iter().filter(|other| *other == disk).count() == 1)
        );
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 100, ..seeded() })]

    #[test]
    fn no_user_can_move_a_start_later(actions in actions(), hosts in 2..4_usize) {
        let limits = "storage.class = 'gp3'\nlimits = { gpus_per_user = 16, fair_share = '4h' }";
        let team = "teams.one = { members = ['user:0', 'user:1'], gpus.h100 = 16 }";
        let mut pool = Punctual {
            world: World::h100(hosts, &format!("{NO_ALLOWANCE}{limits}\n{team}")),
            records: BTreeMap::new(),
            promises: BTreeMap::new(),
        };
        actions.into_iter().for_each(|action| pool.act(action));
        pool.act(Action::Wait(10_000));
        prop_assert!(pool.records.is_empty());
    }
}

#[test]
fn a_late_start_is_planned_for_its_whole_length() {
    let mut world = World::h100(1, "");
    let holder = world.active(json!({"gpu_count": 8, "duration_hours": 1}));
    world.ask(8, 1.0);
    let behind = world.ask(8, 1.0).summary.id;
    world.publish();

    // The host comes free 100 s late, which is within the second request's allowance.
    let late = jiff::SignedDuration::from_secs(100);
    world.now = world
        .pool
        .calendar
        .slots
        .values()
        .map(|slot| slot.start)
        .min()
        .unwrap()
        + late;
    world.forget(&holder.summary.id);
    let plan = world.publish();
    assert_eq!((plan.starts.len(), &plan.moves[..]), (1, &[][..]));
    assert_eq!(
        plan.earliest_starts[&behind],
        (world.now + minutes(70)).as_second()
    );
}

#[test]
fn a_slot_outlasts_the_grace_period_until_a_tick_has_looked_at_its_host() {
    let mut world = World::h100(1, NO_ALLOWANCE);
    let grace = world.settings.timing.host_grace;
    let good = world.host("a").clone();
    let mut sick = good.clone();
    sick.condition = crate::fleet::host::Condition::NotReady {
        since: Some(world.now),
    };
    *world.host("a") = sick.clone().following(Some(&good), grace, world.now);
    world.ask(8, 1.0);
    world.publish();

    world.now += grace + jiff::SignedDuration::from_secs(6);
    assert_eq!(world.publish().moves, []);
    let known = world.host("a").clone();
    world.now += minutes(2);
    *world.host("a") = sick.following(Some(&known), grace, world.now);
    assert_eq!(world.publish().moves[0].to, None);
}

#[test]
fn a_slot_that_loses_its_host_and_then_meets_its_quota_is_told_of_both() {
    let mut world = World::h100(2, &format!("limits.gpus_per_user = 8\n{NO_ALLOWANCE}"));
    for (user, hours) in [("one", 1), ("two", 3)] {
        world.active(json!({"gpu_count": 8, "duration_hours": hours, "user_id": user}));
    }
    world.request(
        json!({"gpu_count": 8, "duration_hours": 1, "not_before": world.now + minutes(150)}),
    );
    world.ask(8, 1.0);
    world.publish();
    world.pool.hosts.remove("a");
    let moves = world.publish().moves;
    let later = moves.iter().find(|moved| moved.id == "r4").unwrap();
    let both = MoveCause::IneligibleLater {
        of_host: Box::new(MoveCause::HostLost { host: "a".into() }),
        reason: Box::new(crate::facts::WaitReason::AtQuota { quota: 8 }),
    };
    assert_eq!((later.to, &later.cause), (None, &both));
}
