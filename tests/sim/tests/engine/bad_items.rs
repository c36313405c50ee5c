//! One item that cannot be read, of each kind.

use std::collections::BTreeSet;

use berth_core::fleet::block::{FailedStart, HostBlock, Window};
use berth_store::Removal;
use berth_store::table::{Item, Key, Table, Write};

use super::*;

/// A table with an item of every kind. `lease` runs for an hour, and `next` waits for its host.
async fn in_use() -> Fixture {
    let fixture = Fixture::new(3, "limits.gpus_per_user = 16").await;
    let store = &fixture.store;
    store
        .block_host(
            &"h100".into(),
            &HostBlock::Drain {
                host: "host-2".into(),
                reason: "drained".into(),
            },
        )
        .await
        .unwrap();
    let failure = FailedStart {
        host: "host-2".into(),
        owner: "one".into(),
        at: released::TIME,
        cause: "No.".into(),
    };
    let window = Window {
        host: "host-2".into(),
        reason: "cables".into(),
        from: released::TIME,
        until: None,
    };
    let items = [
        Item::after(0, key("pool#h100", "failed-start#host-2#one"), &failure),
        Item::after(0, key("pool#h100", "window#host-2#now"), &window),
    ];
    fixture
        .table
        .transact(items.map(|item| Write::Put(item.unwrap())).into())
        .await
        .unwrap();
    fixture.reserve("one", "ended", json!({})).await;
    fixture
        .send(
            "one",
            json!({"type": "cancellation", "reservation_id": "ended"}),
        )
        .await;
    fixture
        .send("one", json!({"type": "create_disk", "disk_name": "home"}))
        .await;
    fixture
        .reserve("one", "lease", json!({"gpu_count": 8, "disk_name": "home"}))
        .await;
    fixture
        .reserve("two", "other", json!({"gpu_count": 8, "duration_hours": 9}))
        .await;
    fixture
        .reserve("three", "next", json!({"gpu_count": 8}))
        .await;
    assert_eq!(
        [fixture.status("lease").await, fixture.status("next").await],
        [Status::Active, Status::Queued]
    );
    fixture
}

async fn items(fixture: &Fixture) -> Vec<Item> {
    fixture.table.scan(None, 1000).await.unwrap().items
}

async fn has_pods(fixture: &Fixture, id: &str) -> bool {
    fixture
        .cluster
        .pods(&["h100".into()])
        .await
        .unwrap()
        .pods
        .iter()
        .any(|pod| pod.object.reservation == id)
}

fn names(problems: &[Problem], key: &Key) -> bool {
    problems.iter().any(|problem| match problem {
        Problem::BadItem {
            partition, sort, ..
        } => (partition, sort) == (&key.partition, &key.sort),
        _ => false,
    })
}

fn key(partition: &str, sort: &str) -> Key {
    Key {
        partition: partition.into(),
        sort: sort.into(),
    }
}

#[tokio::test(start_paused = true)]
async fn whichever_item_is_corrupt_leases_end_and_a_repair_restores_the_pool() {
    let all = items(&in_use().await).await;
    let kinds: BTreeSet<_> = all
        .iter()
        .map(|item| item.key.sort.split('#').next().unwrap())
        .collect();
    assert_eq!(kinds.len(), 24, "{kinds:?}");
    for item in all {
        let fixture = in_use().await;
        let store = &fixture.store;
        let key = &item.key;
        fixture
            .table
            .transact(vec![Write::Put(Item {
                body: "{\"SECRET".into(),
                ..item.clone()
            })])
            .await
            .unwrap();

        let problems = fixture.tick().await;
        assert!(
            names(&problems, key) && fixture.latest(Metric::Problems) > 0.0,
            "{key}: {problems:?}"
        );
        assert!(!format!("{problems:?}").contains("SECRET"));
        fixture.pass(61);
        fixture.settle().await;
        assert!(
            !has_pods(&fixture, "lease").await && has_pods(&fixture, "other").await,
            "{key}"
        );

        let (settings, _) = store.settings().await.unwrap();
        let now = fixture.engine.service.now();
        store.remove_item(key, &settings, now).await.unwrap();
        assert_eq!(store.repair().await.unwrap().left, [], "{key}");
        assert_eq!(fixture.settle().await, [], "{key}");
        assert_eq!(store.repair().await.unwrap().rebuilt, [], "{key}");
        let expected = if key.partition == "reservation#next" {
            Status::Failed
        } else {
            Status::Active
        };
        assert_eq!(fixture.status("next").await, expected, "{key}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_missing_entry_is_put_back_and_a_wrong_head_is_named_and_repaired() {
    let fixture = in_use().await;
    let store = &fixture.store;
    let missing = ["entry#lease", "entry#next"].map(|sort| Write::Delete(key("pool#h100", sort)));
    fixture.table.transact(missing.into()).await.unwrap();
    assert_eq!(fixture.settle().await, []);
    assert_eq!(
        store
            .pool_entries(&"h100".into())
            .await
            .unwrap()
            .reservations
            .iter()
            .len(),
        3
    );

    let head = items(&fixture)
        .await
        .into_iter()
        .find(|item| item.key.sort == "head")
        .unwrap();
    fixture
        .table
        .transact(vec![Write::Put(Item {
            body: r#"{"digest":7}"#.into(),
            ..head
        })])
        .await
        .unwrap();
    fixture.pass(61);
    assert_eq!(
        fixture.settle().await,
        [Problem::InconsistentPool {
            pool: "h100".into()
        }]
    );
    assert_eq!(
        [fixture.status("lease").await, fixture.status("next").await],
        [Status::Expired, Status::Queued]
    );

    let repair = store.repair().await.unwrap();
    assert_eq!(repair.rebuilt, [key("pool#h100", "head")]);
    assert_eq!(
        (fixture.settle().await, fixture.status("next").await),
        (vec![], Status::Active)
    );
}

#[tokio::test(start_paused = true)]
async fn a_lost_node_is_noticed_while_its_pool_is_inconsistent() {
    let fixture = in_use().await;
    let entries = fixture
        .store
        .pool_entries(&"h100".into())
        .await
        .unwrap()
        .reservations;
    let host = entries
        .iter()
        .find(|summary| summary.id == "other")
        .unwrap()
        .seats()[0]
        .host
        .clone();
    let head = items(&fixture)
        .await
        .into_iter()
        .find(|item| item.key.sort == "head")
        .unwrap();
    fixture
        .table
        .transact(vec![Write::Put(Item {
            body: "{broken".into(),
            ..head
        })])
        .await
        .unwrap();

    fixture
        .cluster
        .change_hosts(|hosts| drop(hosts.remove(&host)));
    fixture.settle().await;

    assert_eq!(
        [fixture.status("other").await, fixture.status("lease").await],
        [Status::Failed, Status::Active]
    );
}

#[tokio::test(start_paused = true)]
async fn a_later_versions_request_is_passed_over_and_never_rewritten() {
    for newer in [
        |item: &mut Item| item.format = 2,
        |item: &mut Item| item.body.insert_str(1, r#""start_at":1,"#),
    ] {
        let fixture = in_use().await;
        let store = &fixture.store;
        fixture
            .reserve("four", "behind", json!({"gpu_count": 8}))
            .await;
        let mut record = items(&fixture)
            .await
            .into_iter()
            .find(|item| item.key == key("reservation#next", "record"))
            .unwrap();
        newer(&mut record);
        fixture
            .table
            .transact(vec![Write::Put(record.clone())])
            .await
            .unwrap();

        fixture.pass(61);
        assert!(names(&fixture.settle().await, &record.key));
        assert!(
            !fixture
                .send(
                    "three",
                    json!({"type": "cancellation", "reservation_id": "next"})
                )
                .await
        );
        assert_eq!(fixture.latest(Metric::FailedMessages), 1.0);
        let repair = store.repair().await.unwrap();

        assert_eq!(
            (repair.left.len(), fixture.status("behind").await),
            (1, Status::Active)
        );
        assert!(items(&fixture).await.contains(&record));
    }
}

#[tokio::test(start_paused = true)]
async fn settings_from_a_later_version_leave_the_last_good_ones_in_use() {
    let fixture = in_use().await;
    let store = &fixture.store;
    store
        .put_settings("[from_later]", &Settings::parse("").unwrap())
        .await
        .unwrap();

    let cold_start = berth_store::Store::new(fixture.table.clone());
    assert_eq!(
        cold_start.settings().await.unwrap().0.limits.gpus_per_user,
        Some(16)
    );
    let problems = fixture.tick().await;
    assert!(
        matches!(&problems[..], [Problem::UnreadableSettings { cause, has_fallback: true }] if cause.contains("from_later"))
    );

    // With nothing to fall back on, leases still end, and nothing is granted under rules that are
    // not known.
    fixture
        .table
        .transact(vec![Write::Delete(key(
            "installation",
            "last-good-settings",
        ))])
        .await
        .unwrap();
    fixture.pass(8 * 24 * 60);
    assert!(matches!(
        fixture.settle().await[..],
        [Problem::UnreadableSettings {
            has_fallback: false,
            ..
        }]
    ));
    assert_eq!(
        (
            has_pods(&fixture, "lease").await,
            fixture.status("next").await
        ),
        (false, Status::Queued)
    );
}

#[tokio::test(start_paused = true)]
async fn a_lease_that_holds_its_hosts_past_its_end_is_measured() {
    let fixture = in_use().await;
    assert_eq!(fixture.latest(Metric::OverdueSeconds), 0.0);
    fixture.pass(90);
    fixture.tick().await;
    assert!((1700.0..1720.0).contains(&fixture.latest(Metric::OverdueSeconds)));
}

#[tokio::test(start_paused = true)]
async fn a_lease_ends_after_an_earlier_version_has_dropped_fields_from_its_record() {
    let fixture = in_use().await;
    let mut item = items(&fixture)
        .await
        .into_iter()
        .find(|item| item.key == key("reservation#lease", "record"))
        .unwrap();
    let mut record: Value = serde_json::from_str(&item.body).unwrap();
    record["entry"]["claim"]
        .as_object_mut()
        .unwrap()
        .remove("grace_period")
        .unwrap();
    item.body = record.to_string();
    fixture
        .table
        .transact(vec![Write::Put(item)])
        .await
        .unwrap();

    fixture.pass(61);
    fixture.settle().await;

    assert_eq!(fixture.status("lease").await, Status::Expired);
}

#[tokio::test(start_paused = true)]
async fn a_deleted_record_is_named_and_only_its_removal_ends_the_reservation() {
    let fixture = in_use().await;
    let store = &fixture.store;
    let record = key("reservation#other", "record");
    fixture
        .table
        .transact(vec![Write::Delete(record.clone())])
        .await
        .unwrap();

    assert!(names(&fixture.settle().await, &record));
    assert_eq!(store.repair().await.unwrap().left[0].key, record);
    fixture.settle().await;
    assert!(has_pods(&fixture, "other").await);

    store
        .remove_item(&record, &store.settings().await.unwrap().0, released::TIME)
        .await
        .unwrap();
    assert_eq!(
        (fixture.settle().await, fixture.status("other").await),
        (vec![], Status::Failed)
    );
}

#[tokio::test(start_paused = true)]
async fn an_entry_whose_record_is_bad_too_keeps_its_host_from_being_lent() {
    let fixture = in_use().await;
    let store = &fixture.store;
    let (settings, _) = store.settings().await.unwrap();
    let keys = [
        key("pool#h100", "entry#other"),
        key("reservation#other", "record"),
    ];
    for item in items(&fixture)
        .await
        .into_iter()
        .filter(|item| keys.contains(&item.key))
    {
        fixture
            .table
            .transact(vec![Write::Put(Item {
                body: "{".into(),
                ..item
            })])
            .await
            .unwrap();
    }

    let removal = store
        .remove_item(&keys[0], &settings, released::TIME)
        .await
        .unwrap();
    assert!(matches!(removal, Removal::RecordFirst(record) if record == keys[1]));
    assert_eq!(store.repair().await.unwrap().left.len(), 2);
    fixture.settle().await;
    assert_eq!(
        (
            has_pods(&fixture, "other").await,
            fixture.status("next").await
        ),
        (true, Status::Queued)
    );

    store
        .remove_item(&keys[1], &settings, released::TIME)
        .await
        .unwrap();
    assert_eq!(store.repair().await.unwrap().left, []);
    assert_eq!(
        (fixture.settle().await, has_pods(&fixture, "other").await),
        (vec![], false)
    );
}

#[tokio::test(start_paused = true)]
async fn settings_that_are_deleted_or_of_a_later_format_can_be_seen_and_put_back() {
    let stored = items(&in_use().await)
        .await
        .into_iter()
        .find(|item| item.key.sort == "settings")
        .unwrap();
    for damage in [
        Write::Delete(stored.key.clone()),
        Write::Put(Item {
            format: 2,
            ..stored.clone()
        }),
    ] {
        let fixture = in_use().await;
        let store = &fixture.store;
        fixture.table.transact(vec![damage]).await.unwrap();

        let (settings, _) = store.settings().await.unwrap();
        let (document, fault) = store.settings_document().await.unwrap();
        assert!(
            settings.limits.gpus_per_user == Some(16)
                && document.contains("gpus_per_user")
                && fault.is_some()
        );
        assert!(matches!(
            fixture.tick().await[0],
            Problem::UnreadableSettings {
                has_fallback: true,
                ..
            }
        ));

        store
            .remove_item(&stored.key, &settings, released::TIME)
            .await
            .unwrap();
        assert_eq!(
            (
                fixture.tick().await,
                store.settings_document().await.unwrap()
            ),
            (vec![], (document, None))
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_pool_with_a_missing_entry_lets_no_host_move_to_another() {
    let fixture = Fixture::new(1, "").await;
    fixture.reserve("one", "old", json!({})).await;
    fixture
        .table
        .transact(vec![Write::Delete(key("pool#h100", "entry#old"))])
        .await
        .unwrap();
    fixture
        .configure("catalogue.types.'p5.48xlarge'.model = 'h200'")
        .await;

    let new = fixture
        .reserve("two", "new", json!({"gpu_type": "h200", "gpu_count": 8}))
        .await;

    assert_eq!(new.summary.status(), Status::Queued);
}

#[tokio::test]
async fn a_request_is_served_though_the_only_hosts_item_is_bad() {
    let fixture = Fixture::new(1, "").await;
    let garbage = Item::after(0, key("pool#h100", "host#host-0"), &()).unwrap();
    fixture
        .table
        .transact(vec![Write::Put(garbage)])
        .await
        .unwrap();

    let record = fixture.reserve("one", "a", json!({})).await;

    assert_eq!(record.summary.status(), Status::Active, "{record:?}");
}
