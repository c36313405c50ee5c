//! What a released version stored opens whole. The gpu-dev crate tests its own items.
#![allow(clippy::unwrap_used)]

use std::sync::Arc;

use berth_core::ids::OwnerId;
use berth_core::reservation::Status;
use berth_core::settings::Settings;
use berth_core::usage::Month;
use berth_engine::Delivery;
use berth_sim::{MemoryTable, calm, released};
use berth_store::schema::to_json;
use berth_store::table::{Table, Write};
use berth_store::{LedgerQuery, Store, reencode};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

const OWNER: &str = "user:ada";

/// Whether all that was stored is there. Later versions may add fields.
fn keeps(read: &Value, stored: &Value) -> bool {
    match (read, stored) {
        (Value::Object(read), Value::Object(stored)) => stored
            .iter()
            .all(|(name, stored)| read.get(name).is_some_and(|read| keeps(read, stored))),
        (Value::Array(read), Value::Array(stored)) => {
            read.len() == stored.len()
                && read
                    .iter()
                    .zip(stored)
                    .all(|(read, stored)| keeps(read, stored))
        }
        _ => read == stored,
    }
}

#[tokio::test]
async fn every_item_is_found_by_its_usual_reader_with_every_field() {
    let table = Arc::new(released::table().unwrap());
    let store = Store::new(table.clone());
    let (settings, pools) = store.settings().await.unwrap();
    let pool = async |name: &str| store.pool(&name.into(), &settings).await.unwrap();
    let ledger = async |owner: Option<OwnerId>| {
        store
            .next_ended(&mut LedgerQuery {
                owner: owner.as_ref(),
                ..LedgerQuery::default()
            })
            .await
            .unwrap()
    };
    let items = released::items().unwrap();
    for item in items
        .iter()
        .filter(|item| !item.key.to_string().contains("gpu-dev"))
    {
        let (partition, name) = item
            .key
            .partition
            .split_once('#')
            .unwrap_or((&item.key.partition, ""));
        let (kind, rest) = item
            .key
            .sort
            .split_once('#')
            .unwrap_or((&item.key.sort, ""));
        let mut stored: Value = serde_json::from_str(&item.body).unwrap();
        let read = match (partition, kind) {
            ("installation", "settings") => {
                let stored_pools = stored.as_object_mut().unwrap().remove("pools").unwrap();
                assert!(
                    stored_pools
                        .as_array()
                        .unwrap()
                        .iter()
                        .all(|pool| pools.contains(pool.as_str().unwrap()))
                );
                json!({"toml": store.settings_document().await.unwrap().0})
            }
            ("installation", "health") => to_json(&store.health().await.unwrap()),
            ("reservation", "record") => {
                to_json(&store.record(&name.into()).await.unwrap().unwrap().value)
            }
            ("reservation", "message") => {
                to_json(&store.receipt(&name.into(), &rest.into()).await.unwrap())
            }
            ("pool", "head") => to_json(&pool(name).await.head.value),
            ("pool", "entry") => to_json(
                &pool(name)
                    .await
                    .pool
                    .reservations
                    .get(&rest.into())
                    .cloned(),
            ),
            ("pool", "host") => to_json(&pool(name).await.pool.hosts.get(rest).cloned()),
            ("pool", "closure") => {
                to_json(&pool(name).await.pool.blocks[rest.split_once('#').unwrap().0])
            }
            ("owner", "usage") => to_json(
                &store
                    .records_and_usages(&ledger(None).await)
                    .await
                    .unwrap()
                    .remove(0)
                    .usage
                    .unwrap()
                    .value,
            ),
            ("owner", "reservation") => to_json(
                &store
                    .record_and_owned_id(&rest.into(), &name.into())
                    .await
                    .unwrap()
                    .1
                    .value,
            ),
            ("owner", "ended") => to_json(&ledger(Some(name.into())).await[0]),
            ("ledger", _) => to_json(&ledger(None).await[0]),
            ("owner", "disk-message") => to_json(
                &store
                    .disk_receipt(&name.into(), &rest.into())
                    .await
                    .unwrap(),
            ),
            ("disks", owner) => to_json(
                &store
                    .disks_of(&owner.into())
                    .await
                    .unwrap()
                    .iter()
                    .next()
                    .cloned(),
            ),
            ("owner", "disks") => {
                // It holds only its revision, which the next change to a disk must follow.
                let next = store
                    .disks_of(&name.into())
                    .await
                    .unwrap()
                    .writes(&[], released::TIME)
                    .unwrap();
                assert_eq!(next[0].key(), &item.key);
                json!(table.transact(next).await.unwrap())
            }
            _ => unreachable!("{}", item.key),
        };
        assert!(
            keeps(&read, &stored),
            "{}\n stored: {stored}\n read: {read}",
            item.key
        );
    }
}

#[test]
fn every_later_item_is_written_back_with_every_field() {
    for item in released::later_items().unwrap() {
        let read = reencode(&item).unwrap();
        let stored = serde_json::from_str(&item.body).unwrap();
        assert!(
            keeps(&read, &stored),
            "{}\n stored: {stored}\n read: {read}",
            item.key
        );
    }
}

#[tokio::test]
async fn every_later_kind_is_found_by_its_usual_reader() {
    let settings = Settings::parse("").unwrap();
    let (first, last) = (
        Month::of(Timestamp::UNIX_EPOCH),
        Month::of(released::TIME + SignedDuration::from_hours(24 * 999)),
    );
    for item in released::later_items().unwrap() {
        let table = Arc::new(MemoryTable::default());
        table
            .transact(vec![Write::Put(item.clone())])
            .await
            .unwrap();
        let store = Store::new(table);
        let (partition, name) = item
            .key
            .partition
            .split_once('#')
            .unwrap_or((&item.key.partition, ""));
        let pool = async || store.pool(&name.into(), &settings).await.unwrap().pool;
        let is_found = match (partition, item.key.sort.split('#').next().unwrap()) {
            ("installation", "webhooks") => store.webhooks().await.unwrap().revision > 0,
            ("installation", "outages") => {
                to_json(&store.outages().await.unwrap()) == reencode(&item).unwrap()
            }
            ("pool", "window") => !pool().await.windows.is_empty(),
            ("pool", "failed-start") => !pool().await.failed_starts.is_empty(),
            ("pool", "calendar-slots") => !pool().await.calendar.slots.is_empty(),
            ("pool", "calendar-waits") => {
                let ids = Vec::from_iter(pool().await.calendar.waits.into_keys());
                !store
                    .waits(&name.into(), &[&ids[0]])
                    .await
                    .unwrap()
                    .is_empty()
            }
            ("watcher", _) => store
                .watch_mark(&name.into())
                .await
                .unwrap()
                .watcher()
                .is_some(),
            ("outbox", _) => !store.undelivered(None).await.unwrap().events.is_empty(),
            ("job", "job") => store.job(&name.into()).await.unwrap().is_some(),
            ("job", "template") => store.job_template(&name.into()).await.is_ok(),
            ("job", "try") => !store
                .try_page(&name.into(), None, None, 9)
                .await
                .unwrap()
                .tries
                .is_empty(),
            ("live-jobs", _) => !store.live_job_ids(None).await.unwrap().is_empty(),
            ("owner", "preferences") => store.preferences(&name.into()).await.unwrap().revision > 0,
            ("owner", "notification") => !store
                .notifications_of(&name.into(), Timestamp::UNIX_EPOCH, None, 9)
                .await
                .unwrap()
                .0
                .is_empty(),
            ("notifications", _) => !store.unaddressed(None, 9).await.unwrap().0.is_empty(),
            ("destination", _) => !store.queued_for(name, None, 9).await.unwrap().0.is_empty(),
            ("monthly-sums", _) => {
                let sums = store.monthly_sums(first, last).await.unwrap();
                !store
                    .sums([&sums[0].key].into_iter())
                    .await
                    .unwrap()
                    .is_empty()
            }
            ("metering", "fleet") => store.meter().await.unwrap().is_some(),
            ("metering", "ledger") => store.summed_until().await.unwrap().is_some(),
            ("metering", "month") => !store.fleet_months(first, last).await.unwrap().is_empty(),
            ("metering", "hour") => {
                let from = reencode(&item).unwrap()["from"]
                    .as_str()
                    .unwrap()
                    .parse()
                    .unwrap();
                !store
                    .fleet_hours(&Month::of(from).period())
                    .await
                    .unwrap()
                    .is_empty()
            }
            // The first release's kinds, and those that are read only together with another item.
            _ => continue,
        };
        assert!(is_found, "{}", item.key);
    }
}

#[tokio::test]
async fn a_stored_claim_can_be_extended_and_cancelled() {
    let mut engine = calm::engine(Arc::new(released::table().unwrap()), calm::cluster(&[]));
    engine.service.clock = Arc::new(|| released::TIME);
    let deliveries = [
        json!({"type": "extend", "extension_hours": 1}),
        json!({"type": "cancellation"}),
    ]
    .map(|mut body| {
        (body["reservation_id"], body["user_id"]) = ("with-disk".into(), "ada".into());
        Delivery {
            message_id: body["type"].to_string().into(),
            sender: Some("000000000000".into()),
            body: body.to_string(),
            receive_count: 1,
        }
    });
    assert_eq!(engine.process(&deliveries).await.unwrap(), [""; 0]);
    let summary = engine
        .service
        .queries()
        .record(&"with-disk".into())
        .await
        .unwrap()
        .unwrap()
        .value
        .summary;
    assert_eq!(
        (
            summary.owner.as_str(),
            summary.status(),
            summary.resources.lease.as_hours()
        ),
        (OWNER, Status::Cancelled, 9)
    );
}
