//! How many calls each step of a reservation makes. The benchmark counts the same on real servers.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use berth_cluster::Cluster;
use berth_engine::{Delivery, Trigger, WakeUp};
use berth_sim::{MemoryTable, calm};
use berth_store::StoreError;
use berth_store::table::{Item, Key, Page, Query, ScanPage, Table, Write};
use serde_json::{Value, json};

#[derive(Default)]
struct CountingTable {
    table: MemoryTable,
    calls: AtomicUsize,
}

#[async_trait]
impl Table for CountingTable {
    async fn get(&self, keys: &[Key]) -> Result<Vec<Item>, StoreError> {
        self.calls.fetch_add(1, Ordering::Relaxed);
        self.table.get(keys).await
    }

    /// The table in memory has tiny pages, so only a query's first page counts.
    async fn query(&self, query: &Query) -> Result<Page, StoreError> {
        if query.after.is_none() {
            self.calls.fetch_add(1, Ordering::Relaxed);
        }
        self.table.query(query).await
    }

    async fn scan(&self, after: Option<&Key>, limit: u16) -> Result<ScanPage, StoreError> {
        self.calls.fetch_add(1, Ordering::Relaxed);
        self.table.scan(after, limit).await
    }

    async fn transact(&self, writes: Vec<Write>) -> Result<(), StoreError> {
        self.calls.fetch_add(1, Ordering::Relaxed);
        self.table.transact(writes).await
    }
}

/// Each step of one whole-host reservation, with its calls to the table and to the cluster.
async fn calls_on_a_fleet_of(hosts: usize) -> Vec<(&'static str, usize, usize)> {
    let table = Arc::new(CountingTable::default());
    let cluster = calm::cluster(&vec![("p5.48xlarge", 8, 32); hosts]);
    let engine = calm::engine(table.clone(), cluster.clone());
    let send = async |message_id: &str, body: Value| {
        let delivery = Delivery {
            message_id: message_id.into(),
            sender: Some("one".into()),
            body: body.to_string(),
            receive_count: 1,
        };
        assert!(engine.process(&[delivery]).await.unwrap().is_empty());
    };
    let wake = async || {
        engine
            .reconcile(
                Trigger::Wake(WakeUp::for_pools(["h100".into()])),
                Duration::ZERO,
            )
            .await
            .unwrap()
    };
    let play_kubelet = async || {
        for pod in cluster.pods(&["h100".into()]).await.unwrap().pods {
            cluster.finish(&pod.object);
        }
    };
    let mut steps = Vec::new();
    let mut measure = async |name, step: &mut (dyn Future<Output = ()> + Unpin)| {
        let table_calls = table.calls.load(Ordering::Relaxed);
        let cluster_calls = cluster.calls();
        step.await;
        steps.push((
            name,
            table.calls.load(Ordering::Relaxed) - table_calls,
            cluster.calls() - cluster_calls,
        ));
        play_kubelet().await;
    };

    engine
        .reconcile(Trigger::Tick, Duration::ZERO)
        .await
        .unwrap();
    let request =
        json!({"reservation_id": "a", "gpu_type": "h100", "gpu_count": 8, "github_user": "1"});
    measure("reserve", &mut Box::pin(send("1", request))).await;
    measure("mark ready", &mut Box::pin(wake())).await;
    let extension = json!({"type": "extend", "reservation_id": "a", "extension_hours": 1});
    measure("extend", &mut Box::pin(send("2", extension))).await;
    measure("refresh pods", &mut Box::pin(wake())).await;
    measure(
        "cancel",
        &mut Box::pin(send(
            "3",
            json!({"type": "cancellation", "reservation_id": "a"}),
        )),
    )
    .await;
    measure("delete pods", &mut Box::pin(wake())).await;
    measure("release", &mut Box::pin(wake())).await;
    steps
}

#[tokio::test]
async fn a_reservation_makes_these_calls_whatever_the_size_of_the_fleet() {
    let expected = [
        ("reserve", 7, 4),
        ("mark ready", 4, 3),
        ("extend", 5, 0),
        ("refresh pods", 3, 2),
        ("cancel", 4, 0),
        ("delete pods", 2, 2),
        ("release", 7, 3),
    ];
    assert_eq!(calls_on_a_fleet_of(4).await, expected);
    assert_eq!(calls_on_a_fleet_of(100).await, expected);
}
