//! The stored calendar: races, other pools, upgrades and damage.

use std::sync::Arc;
use std::time::Duration;

use berth_core::facts::Code;
use berth_core::pool::Waiting;
use berth_core::reservation::Status;
use berth_core::settings::Settings;
use berth_engine::Delivery;
use berth_sim::{calm, released};
use berth_store::table::{Item, Key, Table, Write};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use crate::Fixture;
use crate::writes::Network;

impl Fixture {
    async fn waiting(&self, id: &str) -> Waiting {
        let queries = self.engine.service.queries();
        let (settings, _) = queries.settings().await.unwrap();
        queries
            .standing(self.record(id).await, &settings)
            .await
            .unwrap()
            .waiting
            .unwrap()
    }

    async fn promise(&self, id: &str) -> Timestamp {
        self.waiting(id).await.estimated_start.unwrap()
    }

    async fn calendar_items(&self) -> Vec<Item> {
        let table: Arc<dyn Table> = self.table.clone();
        table
            .all(Key {
                partition: "pool#h100".into(),
                sort: "calendar-".into(),
            })
            .await
            .unwrap()
    }

    /// A running reservation, and these behind it.
    async fn with_queue(ids: &[&str]) -> Self {
        let fixture = Self::new(1, "").await;
        for id in ["running"].iter().chain(ids) {
            fixture.reserve(id, id, whole_host()).await;
        }
        fixture
    }
}

fn whole_host() -> Value {
    json!({"gpu_count": 8})
}

#[tokio::test(start_paused = true)]
async fn of_racing_bookings_for_one_slot_just_one_wins() {
    let fixture = Fixture::new(1, "").await;
    let start_at = released::TIME + SignedDuration::from_hours(5);
    let book = async |number: u64| {
        // Every one of them has planned before any commits.
        let network = Network::slow(fixture.table.clone(), Duration::from_millis(10 + number));
        let mut engine = calm::engine(Arc::new(network), fixture.cluster.clone());
        engine.service.clock = Arc::new(|| released::TIME);
        let id = format!("booking-{number}");
        let body = json!({"reservation_id": id, "gpu_type": "h100", "gpu_count": 8, "github_user": "1", "start_at": start_at});
        let delivery = Delivery {
            message_id: id.as_str().into(),
            sender: Some(id.clone()),
            body: body.to_string(),
            receive_count: 1,
        };
        assert!(engine.process(&[delivery]).await.unwrap().is_empty());
        fixture
            .record(&id)
            .await
            .refusal()
            .map(|refusal| refusal.code)
    };
    let mut refusals = futures::future::join_all((0..4).map(book)).await;
    refusals.sort_by_key(Option::is_some);
    assert_eq!(
        refusals,
        [
            None,
            Some(Code::NotFree),
            Some(Code::NotFree),
            Some(Code::NotFree)
        ]
    );
}

#[tokio::test]
async fn requests_that_were_queued_without_a_calendar_get_slots_in_their_old_order() {
    let ids = ["z-first", "a-second", "m-third"];
    let fixture = Fixture::with_queue(&ids).await;
    // As the first release leaves a pool: entries, and a head with nothing but the digest.
    let mut writes = Vec::from_iter(
        fixture
            .calendar_items()
            .await
            .into_iter()
            .map(|item| Write::Delete(item.key)),
    );
    let head = Key {
        partition: "pool#h100".into(),
        sort: "head".into(),
    };
    let mut head = fixture.table.get(&[head]).await.unwrap().remove(0);
    head.body =
        json!({"digest": serde_json::from_str::<Value>(&head.body).unwrap()["digest"]}).to_string();
    writes.push(Write::Put(head));
    fixture.table.transact(writes).await.unwrap();
    assert_eq!(fixture.waiting("z-first").await.estimated_start, None);

    fixture
        .reserve(
            "newcomer",
            "newcomer",
            json!({"gpu_count": 8, "duration_hours": 0.5}),
        )
        .await;
    let mut promises = Vec::new();
    for id in ids.into_iter().chain(["newcomer"]) {
        promises.push(fixture.promise(id).await);
    }
    assert!(promises.is_sorted_by(|a, b| a < b), "{promises:?}");
}

#[tokio::test]
async fn a_promise_keeps_its_quota_from_a_later_request_in_another_pool() {
    let fixture = Fixture::new(1, "limits.gpus_per_user = 8").await;
    let host = calm::host("other", "g5.12xlarge", 4, 1);
    fixture
        .cluster
        .change_hosts(|hosts| drop(hosts.insert(host.name.clone(), host)));
    fixture.reserve("other", "running", whole_host()).await;
    fixture.reserve("one", "promised", whole_host()).await;
    let promise = fixture.promise("promised").await;

    fixture
        .reserve(
            "one",
            "later",
            json!({"gpu_type": "a10g", "duration_hours": 24}),
        )
        .await;
    assert_eq!(fixture.waiting("later").await.reason.code, Code::AtQuota);
    assert_eq!(fixture.promise("promised").await, promise);

    fixture
        .send(
            "one",
            json!({"type": "cancellation", "reservation_id": "promised"}),
        )
        .await;
    fixture.tick().await;
    assert_eq!(fixture.status("later").await, Status::Preparing);
}

#[tokio::test]
async fn a_moved_start_is_told_once_with_its_cause() {
    let fixture = Fixture::with_queue(&["next"]).await;
    let before = fixture.promise("next").await;
    let extension =
        json!({"type": "extend", "reservation_id": "running", "extension_hours": 2, "force": true});
    fixture.send("admin", extension).await;
    fixture.settle().await;

    assert_eq!(
        fixture
            .promise("next")
            .await
            .duration_since(before)
            .as_hours(),
        2
    );
    let history = fixture.record("next").await.history;
    let moves = Vec::from_iter(
        history
            .iter()
            .filter(|item| item.note.code == Code::StartMoved),
    );
    assert_eq!(moves.len(), 1, "{history:?}");
    assert!(
        moves[0]
            .note
            .message
            .ends_with("extended the reservation running by force.")
    );
}

#[tokio::test]
async fn a_quiet_queue_is_not_written_again_and_an_empty_one_leaves_nothing() {
    let fixture = Fixture::with_queue(&["next"]).await;
    let head = async || {
        let (settings, _) = fixture.store.settings().await.unwrap();
        fixture
            .store
            .pool(&"h100".into(), &settings)
            .await
            .unwrap()
            .head
    };
    let before = head().await;
    fixture.pass(5);
    fixture.tick().await;
    assert_eq!(head().await, before);

    fixture
        .send(
            "next",
            json!({"type": "cancellation", "reservation_id": "next"}),
        )
        .await;
    fixture.tick().await;
    assert_eq!(fixture.calendar_items().await, []);
}

#[tokio::test]
async fn a_damaged_calendar_is_made_again() {
    let fixture = Fixture::with_queue(&["next", "last"]).await;
    let before = fixture.calendar_items().await;
    let damaged = before.iter().map(|item| {
        Write::Put(Item {
            body: "{broken".into(),
            ..item.clone()
        })
    });
    fixture.table.transact(damaged.collect()).await.unwrap();

    assert!(!fixture.tick().await.is_empty());
    assert_eq!(fixture.tick().await, []);
    assert!(fixture.promise("next").await < fixture.promise("last").await);
}

#[tokio::test]
async fn a_quota_that_is_set_on_a_long_queue_reaches_every_owner() {
    let fixture = Fixture::with_queue(&[]).await;
    for number in 0..110 {
        let request =
            json!({"reservation_id": number.to_string(), "gpu_type": "h100", "github_user": "1"});
        assert!(fixture.send(&format!("user-{number}"), request).await);
    }
    fixture.configure("limits.gpus_per_user = 8").await;
    assert_eq!(fixture.tick().await, []);
    for number in 0..110 {
        let summary = fixture.record(&number.to_string()).await.summary;
        let mut stored = fixture
            .store
            .records_and_usages(std::slice::from_ref(&summary))
            .await
            .unwrap();
        let usage = stored.remove(0).usage.unwrap();
        assert_eq!(usage.value.promised["h100"][0].id, summary.id);
    }
}

#[tokio::test]
async fn a_lease_that_ends_early_brings_likely_starts_forward() {
    let fixture = Fixture::with_queue(&["next", "last"]).await;
    fixture
        .send(
            "running",
            json!({"type": "cancellation", "reservation_id": "running"}),
        )
        .await;
    fixture.settle().await;
    let (settings, _) = fixture.store.settings().await.unwrap();
    let pool = fixture
        .store
        .pool(&"h100".into(), &settings)
        .await
        .unwrap()
        .pool;
    assert!(pool.unused_share.used() < 0.98);
    let waiting = fixture.waiting("last").await;
    assert!(
        waiting.likely_start < waiting.estimated_start,
        "{waiting:?}"
    );
}

#[tokio::test]
async fn a_plan_that_crosses_a_cancel_does_not_keep_the_owners_quota() {
    let fixture = Fixture::new(1, "limits.gpus_per_user = 8").await;
    fixture
        .reserve("one", "holder", json!({"gpu_count": 8}))
        .await;
    let owner = fixture
        .reserve("two", "waits", json!({"gpu_count": 8}))
        .await
        .summary
        .owner;
    let store = &fixture.store;
    let (settings, _) = store.settings().await.unwrap();
    let promised_in_h100 = async || {
        let mut other = store.pool(&"h200".into(), &settings).await.unwrap();
        store
            .read_usage(&mut other, vec![owner.clone()])
            .await
            .unwrap();
        other.pool.promised_elsewhere[&owner].len()
    };

    let mut stale = store.pool(&"h100".into(), &settings).await.unwrap();
    assert!(
        fixture
            .send(
                "two",
                json!({"type": "cancellation", "reservation_id": "waits"})
            )
            .await
    );
    assert_eq!(promised_in_h100().await, 0);
    // The queue was read before the cancel, and the usage after it.
    stale.forget_usage(&owner);
    store
        .read_owners(&mut stale, &settings.limits)
        .await
        .unwrap();
    let calendar = stale.pool.calendar.clone();
    store
        .put_calendar(&mut stale, calendar, &settings.limits)
        .await
        .unwrap();
    assert_eq!(promised_in_h100().await, 1);

    fixture.tick().await;

    assert_eq!(promised_in_h100().await, 0);
}

#[tokio::test]
async fn a_disk_is_read_again_with_its_owners_usage() {
    let fixture = Fixture::new(1, "").await;
    fixture
        .reserve("two", "holder", json!({"gpu_count": 8}))
        .await;
    let waiting = fixture
        .reserve("one", "waiting", json!({"disk_name": "home"}))
        .await
        .summary;
    let settings = Settings::parse("").unwrap();
    let mut snapshot = fixture.store.pool(&"h100".into(), &settings).await.unwrap();

    // As a grant in another pool would, after this pool was read.
    let id = waiting.disk_id().unwrap();
    let before = fixture.store.disk(&id).await.unwrap().unwrap();
    let mut held = before.value.clone();
    held.holder = Some("elsewhere".into());
    fixture
        .store
        .swap_disk(&before, held.clone(), released::TIME)
        .await
        .unwrap();

    snapshot.forget_usage(&waiting.owner);
    fixture
        .store
        .read_owners(&mut snapshot, &settings.limits)
        .await
        .unwrap();
    assert_eq!(snapshot.pool.disks[&id], held);
}
