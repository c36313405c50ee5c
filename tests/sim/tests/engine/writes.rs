//! Writes that are slow, or land without a reply, at moments that random faults rarely find.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use berth_core::health::Problem;
use berth_core::reservation::Status;
use berth_engine::{Delivery, Trigger};
use berth_sim::{MemoryTable, calm};
use berth_store::StoreError;
use berth_store::table::{Item, Key, Page, Query, ScanPage, Table, Write};
use serde_json::json;

#[derive(Default)]
pub struct Network {
    table: Arc<MemoryTable>,
    /// Before each write, so that others run between any two calls.
    delay: Option<Duration>,
    /// Of the next write of a record.
    loses_a_reply: AtomicBool,
    /// The next write of hosts.
    throttles_hosts: AtomicBool,
}

impl Network {
    pub fn slow(table: Arc<MemoryTable>, delay: Duration) -> Self {
        Self {
            table,
            delay: Some(delay),
            ..Self::default()
        }
    }
}

#[async_trait]
impl Table for Network {
    async fn get(&self, keys: &[Key]) -> Result<Vec<Item>, StoreError> {
        self.table.get(keys).await
    }

    async fn query(&self, query: &Query) -> Result<Page, StoreError> {
        self.table.query(query).await
    }

    async fn scan(&self, after: Option<&Key>, limit: u16) -> Result<ScanPage, StoreError> {
        self.table.scan(after, limit).await
    }

    async fn transact(&self, writes: Vec<Write>) -> Result<(), StoreError> {
        if let Some(delay) = self.delay {
            tokio::time::sleep(delay).await;
        }
        if writes[0].key().sort.starts_with("host#")
            && self.throttles_hosts.swap(false, Ordering::Relaxed)
        {
            return Err(StoreError::Throttled);
        }
        let is_lost =
            writes[0].key().sort == "record" && self.loses_a_reply.swap(false, Ordering::Relaxed);
        self.table.transact(writes).await?;
        if is_lost {
            Err(StoreError::unavailable("timed out"))
        } else {
            Ok(())
        }
    }
}

#[tokio::test(start_paused = true)]
async fn forty_changes_to_one_record_at_once_all_land() {
    let network = Network::slow(Arc::default(), Duration::from_millis(100));
    let mut engine = calm::engine(Arc::new(network), calm::cluster(&[("p5.48xlarge", 8, 32)]));
    let began = tokio::time::Instant::now();
    engine.service.clock = Arc::new(move || berth_sim::released::TIME + began.elapsed());
    let send = async |id: u32, body: serde_json::Value| {
        let body = body.to_string();
        let delivery = Delivery {
            message_id: id.to_string().into(),
            sender: Some("one".into()),
            body,
            receive_count: 1,
        };
        engine.process(&[delivery]).await.unwrap()
    };
    send(
        0,
        json!({"reservation_id": "mine", "gpu_type": "h100", "github_user": "1"}),
    )
    .await;
    let extend = |id| {
        send(
            id,
            json!({"type": "extend", "reservation_id": "mine", "extension_hours": 1}),
        )
    };
    assert_eq!(
        futures::future::join_all((1..=40).map(extend))
            .await
            .concat(),
        [""; 0]
    );
    assert_eq!(
        engine
            .service
            .queries()
            .record(&"mine".into())
            .await
            .unwrap()
            .unwrap()
            .value
            .summary
            .resources
            .lease
            .as_hours(),
        48
    );
}

#[tokio::test]
async fn a_request_whose_write_timed_out_keeps_its_place_in_the_batch() {
    let network = Network {
        loses_a_reply: true.into(),
        ..Network::default()
    };
    let engine = calm::engine(Arc::new(network), calm::cluster(&[("p5.48xlarge", 8, 32)]));
    let delivery = |id: &str| Delivery {
        message_id: id.into(),
        sender: Some("AIDAONE".into()),
        body: json!({"reservation_id": id, "gpu_type": "h100", "gpu_count": 8, "github_user": "1"})
            .to_string(),
        receive_count: 1,
    };
    assert_eq!(
        engine
            .process(&[delivery("first"), delivery("second")])
            .await
            .unwrap(),
        ["first"]
    );
    for (id, status) in [("first", Status::Preparing), ("second", Status::Queued)] {
        assert_eq!(
            engine
                .service
                .queries()
                .record(&id.into())
                .await
                .unwrap()
                .unwrap()
                .value
                .summary
                .status(),
            status,
            "{id}"
        );
    }
}

#[tokio::test]
async fn a_throttled_inventory_is_reported_and_the_next_tick_completes_it() {
    let network = Network {
        throttles_hosts: true.into(),
        ..Network::default()
    };
    let engine = calm::engine(
        Arc::new(network),
        calm::cluster(&[("p5.48xlarge", 8, 32); 150]),
    );
    let queries = engine.service.queries();

    engine
        .reconcile(Trigger::Tick, Duration::ZERO)
        .await
        .unwrap_err();
    let throttled = Problem::FailedStep {
        subject: "inventory".into(),
        error: "DynamoDB is throttling requests".into(),
    };
    assert_eq!(
        queries.health().await.unwrap().unwrap().problems,
        [throttled]
    );

    engine
        .reconcile(Trigger::Tick, Duration::ZERO)
        .await
        .unwrap();
    let (settings, _) = queries.settings().await.unwrap();
    assert_eq!(
        queries
            .pool(&"h100".into(), &settings)
            .await
            .unwrap()
            .hosts
            .all()
            .count(),
        150
    );
}
