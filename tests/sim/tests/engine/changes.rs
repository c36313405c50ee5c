//! Users' changes: whose reservation an id means, repeats, limits and contention.

use berth_core::disk::request::{Action, DiskRequest};
use berth_core::identity::Caller;
use berth_core::request::{Amend, Amendment, Target};
use berth_engine::{Amended, Sender};
use jiff::SignedDuration;

use super::*;

const UUID: &str = "8a488e1b-0000-4000-8000-000000000000";

async fn caller(fixture: &Fixture, sender: &str) -> Caller {
    Caller::new(
        sender,
        None,
        &fixture.store.settings().await.unwrap().0.access,
    )
}

async fn with_key(fixture: &Fixture, sender: &str, key: &str) -> Sender {
    Sender {
        caller: caller(fixture, sender).await,
        message_id: key.into(),
        must_answer: false,
    }
}

/// The refusal's code, if it is refused.
async fn extend(fixture: &Fixture, sender: &str, id: &str, hours: i64, key: &str) -> Option<Code> {
    let service = &fixture.engine.service;
    let (settings, _) = fixture.store.settings().await.unwrap();
    let extension = Ok(Amendment::Extend {
        by: SignedDuration::from_hours(hours),
        force: false,
    });
    let command = Amend {
        target: Target::parse(id).unwrap(),
        amendment: extension,
    };
    match service
        .amend(&command, &with_key(fixture, sender, key).await, &settings)
        .await
        .unwrap()
    {
        Amended::Done(_) => None,
        Amended::Refused { refusal, .. } => Some(refusal.code()),
        Amended::NotFound => Some(Code::NotFound),
    }
}

#[tokio::test]
async fn another_users_id_does_not_hide_a_short_id() {
    for (owner, means) in [("one", Ok(UUID)), ("admin", Err(Code::AmbiguousId))] {
        let fixture = Fixture::new(1, "").await;
        fixture.reserve(owner, UUID, json!({})).await;
        fixture.reserve("two", "8a488e1b", json!({})).await;
        for (sender, expected) in [(owner, means), ("two", Ok("8a488e1b"))] {
            let found = fixture
                .engine
                .service
                .queries()
                .look_up(
                    &Target::parse("8a488e1b").unwrap(),
                    &caller(&fixture, sender).await,
                )
                .await
                .unwrap();
            assert_eq!(
                found
                    .as_ref()
                    .map(|record| &*record.summary.id)
                    .map_err(|refusal| refusal.code()),
                expected
            );
        }
    }
}

#[tokio::test]
async fn a_key_that_is_reused_for_another_change_is_refused() {
    let fixture = Fixture::new(1, "").await;
    fixture.reserve("one", "mine", json!({})).await;
    for (hours, refusal) in [(1, None), (1, None), (2, Some(Code::KeyReused))] {
        assert_eq!(extend(&fixture, "one", "mine", hours, "key").await, refusal);
    }
    assert_eq!(
        fixture
            .record("mine")
            .await
            .summary
            .resources
            .lease
            .as_hours(),
        2
    );

    let service = &fixture.engine.service;
    let (settings, _) = fixture.store.settings().await.unwrap();
    for (name, refusal) in [("a", None), ("a", None), ("b", Some(Code::KeyReused))] {
        fixture
            .send("one", json!({"type": "create_disk", "disk_name": name}))
            .await;
        let request = DiskRequest {
            name: name.into(),
            owner: None,
            action: Action::Delete,
        };
        let outcome = service
            .change_disk(&request, &with_key(&fixture, "one", "key").await, &settings)
            .await
            .unwrap();
        assert_eq!(outcome.err().map(|refusal| refusal.code()), refusal);
    }
}

#[tokio::test]
async fn refusals_do_not_push_events_out_of_the_history() {
    let fixture = Fixture::new(1, "").await;
    fixture.reserve("one", "mine", json!({})).await;
    fixture
        .send(
            "admin",
            json!({"type": "cancellation", "reservation_id": "mine"}),
        )
        .await;
    let before = fixture.record("mine").await.history;
    for key in 0..60 {
        assert_eq!(
            extend(&fixture, "one", "mine", 1, &key.to_string()).await,
            Some(Code::AlreadyEnded)
        );
    }
    let after = fixture.record("mine").await.history;
    assert_eq!(
        (&after[..before.len()], after.len()),
        (&before[..], before.len() + 1)
    );
}

#[tokio::test]
async fn one_owners_queue_has_a_cap_that_holds_nobody_else_up() {
    let fixture = Fixture::new(1, "limits.queued_per_user = 2").await;
    let mut statuses = Vec::new();
    for (owner, id) in [
        ("one", "a"),
        ("one", "b"),
        ("one", "c"),
        ("one", "d"),
        ("two", "e"),
    ] {
        statuses.push(
            fixture
                .reserve(owner, id, json!({"gpu_count": 8}))
                .await
                .summary
                .status(),
        );
    }
    assert_eq!(
        statuses,
        [
            Status::Active,
            Status::Queued,
            Status::Queued,
            Status::Failed,
            Status::Queued
        ]
    );
    assert!(
        fixture
            .record("d")
            .await
            .reason
            .unwrap()
            .message
            .starts_with("You have 2 requests waiting")
    );
}

#[tokio::test]
async fn a_request_above_a_lowered_quota_is_told_so() {
    let fixture = Fixture::new(1, "").await;
    fixture
        .reserve("one", "holder", json!({"gpu_count": 8}))
        .await;
    fixture
        .reserve("two", "large", json!({"gpu_count": 8}))
        .await;
    let settings = Settings::parse("limits.gpus_per_user = 4").unwrap();
    let pool = fixture
        .store
        .pool(&"h100".into(), &settings)
        .await
        .unwrap()
        .pool;
    let reason = berth_core::planner::plan(&pool, &settings, released::TIME)
        .waits
        .remove(0)
        .reason;
    assert!(
        reason
            .to_string()
            .contains("now 4 GPUs, and this request alone is above it"),
        "{reason}"
    );
}

#[tokio::test]
async fn a_cancel_is_answered_when_its_record_has_expired_before_its_id() {
    use berth_store::table::{Key, Table, Write};

    let fixture = Fixture::new(1, "").await;
    let id = "00000001-0000-4000-8000-000000000000";
    fixture.reserve("one", id, json!({})).await;
    fixture.pass(61);
    fixture.settle().await;
    let record = Key {
        partition: format!("reservation#{id}"),
        sort: "record".into(),
    };
    fixture
        .table
        .transact(vec![Write::Delete(record)])
        .await
        .unwrap();
    assert!(
        fixture
            .send("one", json!({"type": "cancellation", "reservation_id": id}))
            .await
    );
}
