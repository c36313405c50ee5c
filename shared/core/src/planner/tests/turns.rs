//! Fair shares, teams and promotions.

use serde_json::json;

use super::{NO_ALLOWANCE, first_reason, outcomes};
use crate::decide::Change;
use crate::facts::{Code, MoveCause};
use crate::fixtures::{World, minutes};
use crate::limits::{self, LimitKind};
use crate::pool::UnusedShare;

const TEAMS: &str = "
    teams.vision = { members = ['user:dev', 'user:ben'], gpus.h100 = 8 }
    teams.speech = { members = ['user:ben'] }";

#[test]
fn a_backlog_gets_its_slots_one_by_one_and_never_jumps_ahead() {
    let mut world = World::h100(1, NO_ALLOWANCE);
    world.active(json!({"gpu_count": 8, "duration_hours": 30}));
    world.ask(8, 30.0);
    world.ask(8, 30.0);
    world.request(json!({"gpu_count": 8, "duration_hours": 1, "user_id": "next"}));
    world.publish();
    assert_eq!(
        outcomes(&world),
        ["r2 unknown", "r3 unknown", "r4 in 1800m"]
    );
    assert_eq!(world.plan().waits[1].reason.code(), Code::OverShare);

    world.now += minutes(7 * 60);
    assert_eq!(world.publish().moves, []);
    assert_eq!(
        outcomes(&world),
        ["r2 in 1440m", "r3 unknown", "r4 in 1380m"]
    );
}

#[test]
fn a_promotion_names_itself_to_those_whom_it_delays() {
    let mut world = World::h100(1, NO_ALLOWANCE);
    world.active(json!({"gpu_count": 8, "duration_hours": 1}));
    world.ask(8, 1.0);
    let mut urgent = world.ask(8, 2.0);
    world.publish();

    world.apply(&mut urgent, Change::Promote { by: "admin".into() });
    let moves = world.publish().moves;
    assert_eq!(outcomes(&world), ["r2 in 180m", "r3 in 60m"]);
    assert_eq!(
        (moves.len(), moves[0].id.as_str(), &moves[0].cause),
        (1, "r2", &MoveCause::Promotion)
    );
    assert_eq!(world.publish().moves, []);
}

#[test]
fn the_latest_promotion_is_first() {
    let mut world = World::h100(1, NO_ALLOWANCE);
    world.active(json!({"gpu_count": 8, "duration_hours": 2}));
    for mut request in [world.ask(8, 1.0), world.ask(8, 1.0)] {
        world.now += minutes(30);
        world.apply(&mut request, Change::Promote { by: "admin".into() });
        world.publish();
    }
    assert_eq!(outcomes(&world), ["r2 in 120m", "r3 in 60m"]);
}

#[test]
fn small_requests_stop_passing_a_large_one_at_its_teams_limit() {
    let mut world = World::h100(
        2,
        &format!("{NO_ALLOWANCE}limits.longest_wait = '20h'{TEAMS}"),
    );
    world.active(json!({"duration_hours": 24}));
    let large = world.ask(8, 1.0);
    world.request(json!({"user_id": "ben", "team": "vision", "duration_hours": 1}));
    assert_eq!(outcomes(&world), ["r2 unknown", "r3 on a"]);
    world.publish();
    let waiting = &world.pool.calendar.waits["r2"];
    assert_eq!(waiting.likely_start, Some(world.now + minutes(24 * 60)));
    assert!(
        waiting
            .warning(&large.summary, &world.settings.limits)
            .is_some()
    );

    world.forget("r3");
    world.now += minutes(13 * 60);
    world.request(json!({"user_id": "ben", "team": "vision"}));
    assert_eq!(outcomes(&world), ["r2 unknown", "r4 unknown"]);
}

#[test]
fn a_request_counts_against_the_team_that_it_names_or_its_owners_only_one() {
    let mut world = World::h100(3, TEAMS);
    for (fields, code) in [
        (json!({"user_id": "ben"}), Code::InvalidRequest),
        (json!({"team": "speech"}), Code::Forbidden),
        (json!({"user_id": "cy", "team": "vision"}), Code::Forbidden),
        (json!({"nodes": 2}), Code::OverQuota),
    ] {
        assert_eq!(world.try_request(fields).unwrap_err().code, code);
    }
    let running = world.active(json!({"gpu_count": 6}));
    assert_eq!(running.summary.resources.team.as_deref(), Some("vision"));
    world.request(json!({"user_id": "ben", "team": "vision", "gpu_count": 4}));
    world.request(json!({"user_id": "ben", "team": "speech", "gpu_count": 4}));
    assert_eq!(outcomes(&world), ["r2 unknown", "r3 on b"]);
    assert!(first_reason(&world).message.contains("the team vision"));

    let all = limits::of_owner(
        &"user:ben".into(),
        &[("h100".into(), world.pool)],
        &world.settings,
        world.now,
    );
    let of_team = all
        .iter()
        .find(|limit| limit.kind == LimitKind::TeamGpus)
        .unwrap();
    assert_eq!((of_team.used, of_team.limit), (6.0, 8.0));
}

#[test]
fn a_request_behind_held_gpus_is_not_likely_to_start_now() {
    let mut world = World::h100(1, NO_ALLOWANCE);
    world.active(json!({"gpu_count": 4, "duration_hours": 5}));
    world.ask(8, 3.0);
    world.ask(2, 8.0);
    let likely = world.publish().waits[1].likely_start.unwrap();
    assert_eq!(likely.duration_since(world.now).as_hours(), 6);
}

#[test]
fn the_likely_start_counts_on_leases_being_used_as_they_have_been() {
    let mut world = World::h100(1, NO_ALLOWANCE);
    world.active(json!({"gpu_count": 8, "duration_hours": 8}));
    world.ask(8, 8.0);
    world.ask(8, 8.0);
    let likely_hours = |world: &mut World| {
        let starts = world
            .publish()
            .waits
            .into_iter()
            .map(|wait| wait.likely_start.unwrap());
        Vec::from_iter(starts.map(|start| start.duration_since(world.now).as_hours()))
    };
    assert_eq!(likely_hours(&mut world), [8, 16]);
    world.pool.unused_share = UnusedShare(500);
    assert_eq!(likely_hours(&mut world), [5, 10]);
}
