use serde_json::json;

use super::*;
use crate::decide::{decide, sharing};
use crate::facts::{Code, Note};
use crate::fixtures::{World, minutes};
use crate::request::Target;
use crate::request::keys::{GitHubReply, Logins};

fn owner() -> Caller {
    Caller::named("dev")
}

fn admin() -> Caller {
    Caller {
        is_admin: true,
        ..Caller::named("ops")
    }
}

fn try_extend(
    world: &World,
    record: &mut Record,
    by: i64,
    force: bool,
    caller: Caller,
) -> Result<(), Note> {
    let extension = Extension {
        by: minutes(by),
        force,
    };
    let change = extend(
        &record.summary,
        extension,
        &caller,
        &world.pool,
        &world.settings,
        world.now,
    );
    apply(world, record, change.map_err(|refusal| refusal.note())?, 0);
    Ok(())
}

fn apply(world: &World, record: &mut Record, change: Change, after_minutes: i64) {
    *record = decide(
        record,
        change,
        &world.settings,
        world.now + minutes(after_minutes),
    )
    .into_record();
}

/// Half a host for one hour, its other half for four, and a whole host waiting for both.
fn with_a_waiter() -> (World, Record) {
    let mut world = World::h100(1, "");
    let short = world.active(json!({"gpu_count": 4, "duration_hours": 1}));
    world.active(json!({"gpu_count": 4, "duration_hours": 4}));
    world.ask(8, 1.0);
    (world, short)
}

#[test]
fn an_extension_may_fill_the_gap_and_no_more() {
    let (world, mut record) = with_a_waiter();
    let refusal = try_extend(&world, &mut record, 181, false, owner()).unwrap_err();
    assert_eq!(refusal.code, Code::WouldDelay);
    assert!(
        refusal
            .message
            .ends_with("The longest possible extension is 3h."),
        "{refusal}"
    );
    try_extend(&world, &mut record, 180, false, owner()).unwrap();
    assert_eq!(record.summary.expires_at(), Some(world.now + minutes(240)));
}

#[test]
fn a_waiter_that_can_go_elsewhere_at_the_same_time_is_not_delayed() {
    let mut world = World::h100(2, "");
    let mut first = world.active(json!({"gpu_count": 8, "duration_hours": 1}));
    world.active(json!({"gpu_count": 8, "duration_hours": 1}));
    world.ask(8, 1.0);
    try_extend(&world, &mut first, 600, false, owner()).unwrap();
}

#[test]
fn only_an_admin_can_force_one_and_never_past_the_pods_deadline() {
    let (mut world, mut record) = with_a_waiter();
    assert_eq!(
        try_extend(&world, &mut record, 600, true, owner())
            .unwrap_err()
            .code,
        Code::Forbidden
    );
    try_extend(&world, &mut record, 600, true, admin()).unwrap();
    world.settings.limits.longest_lifetime *= 10;
    let refusal = try_extend(&world, &mut record, 14 * 24 * 60, true, admin()).unwrap_err();
    assert_eq!(refusal.code, Code::OverLimit);
    assert!(refusal.message.ends_with("is 325h."), "{refusal}");
}

#[test]
fn an_ended_reservation_stays_as_it_ended() {
    let (world, mut record) = with_a_waiter();
    apply(
        &world,
        &mut record,
        Change::Cancel {
            by: admin().owner,
            reason: None,
        },
        0,
    );
    let ended = record.clone();
    apply(
        &world,
        &mut record,
        Change::Cancel {
            by: owner().owner,
            reason: None,
        },
        1,
    );
    assert_eq!(
        try_extend(&world, &mut record, 1, false, owner())
            .unwrap_err()
            .code,
        Code::AlreadyEnded
    );
    assert_eq!(
        sharing::add_keys(
            &record,
            &Logins::default(),
            &GitHubReply::NotAsked,
            &owner()
        )
        .unwrap_err()
        .code(),
        Code::AlreadyEnded
    );
    assert_eq!(record, ended);
    assert_eq!(
        record.history.last().unwrap().by.as_deref(),
        Some("user:ops")
    );
}

#[test]
fn a_prefix_must_name_one_uuid() {
    let ids = |ids: &[&str]| ids.iter().map(|&id| id.into()).collect::<Vec<_>>();
    let expand = |target, ids| Target::parse(target).unwrap().expand(ids);
    let one = "7c1e52aa-03b4-4d6e-9a10-5f2b8c9d0e11";
    let two = "7c1e0000-03b4-4d6e-9a10-5f2b8c9d0e11";
    assert_eq!(expand("7c1e5", ids(&[one])).unwrap().as_deref(), Some(one));
    assert_eq!(
        expand("7c1e", ids(&[one, two])).unwrap_err().code(),
        Code::AmbiguousId
    );
    assert_eq!(expand("job-1", ids(&["job-10"])).unwrap(), None);
}

#[test]
fn history_keeps_its_first_line_and_its_latest() {
    let (world, mut record) = with_a_waiter();
    for minute in 0..200 {
        apply(
            &world,
            &mut record,
            Change::Extend {
                by: owner().owner,
                duration: minutes(1),
                is_forced: false,
            },
            minute,
        );
    }
    let history = &record.history;
    assert_eq!(
        (history.len(), history[0].note.code, history[49].at),
        (50, Code::Recorded, world.now + minutes(199))
    );
}

#[test]
fn extending_a_booking_counts_against_the_booked_hours() {
    let mut world = World::h100(2, "limits.booked_gpu_hours = 40");
    let start_at = world.now + minutes(600);
    let booking = json!({"gpu_count": 8, "duration_hours": 2, "start_at": start_at});
    world.request(booking.clone());
    let mut record = world.request(booking);
    let refusal = try_extend(&world, &mut record, 61, false, owner()).unwrap_err();
    assert_eq!(refusal.code, Code::OverLimit);
    assert!(refusal.message.ends_with("is 1h."), "{refusal}");
    try_extend(&world, &mut record, 60, false, owner()).unwrap();
    try_extend(&world, &mut record, 60, true, admin()).unwrap();
    assert_eq!(record.summary.resources.lease, minutes(240));
}
