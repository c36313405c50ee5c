//! What one waiting user's poll reads, on the engine in memory.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use async_trait::async_trait;
use berth_core::identity::Caller;
use berth_core::ids::ReservationId;
use berth_engine::{Delivery, StoreError, Trigger};
use berth_sim::{MemoryTable, calm};
use berth_store::table::{Item, Key, Page, Query, ScanPage, Table, Write};
use serde_json::json;

use super::Figures;

const HOSTS: usize = 400;
const WAITING: usize = 400;

#[derive(Default)]
struct MeteredTable {
    table: MemoryTable,
    bytes_read: AtomicUsize,
}

impl MeteredTable {
    fn count(&self, items: &[Item]) {
        let sizes = items
            .iter()
            .map(|item| item.key.partition.len() + item.key.sort.len() + item.body.len());
        self.bytes_read.fetch_add(sizes.sum(), Ordering::Relaxed);
    }
}

#[async_trait]
impl Table for MeteredTable {
    async fn get(&self, keys: &[Key]) -> Result<Vec<Item>, StoreError> {
        self.table
            .get(keys)
            .await
            .inspect(|items| self.count(items))
    }

    async fn query(&self, query: &Query) -> Result<Page, StoreError> {
        self.table
            .query(query)
            .await
            .inspect(|page| self.count(&page.items))
    }

    async fn scan(&self, after: Option<&Key>, limit: u16) -> Result<ScanPage, StoreError> {
        self.table
            .scan(after, limit)
            .await
            .inspect(|page| self.count(&page.items))
    }

    async fn transact(&self, writes: Vec<Write>) -> Result<(), StoreError> {
        self.table.transact(writes).await
    }
}

pub async fn measure(figures: &mut Figures) -> Result<()> {
    let table = Arc::new(MeteredTable::default());
    let engine = calm::engine(
        table.clone(),
        calm::cluster(&[("p5.48xlarge", 8, 32); HOSTS]),
    );
    engine.reconcile(Trigger::Tick, Duration::ZERO).await?;
    let id = |number: usize| format!("{number:08x}-0000-4000-8000-000000000000");
    let owner = |number: usize| format!("AROAEXAMPLEROLE:user-{}", number % 50);
    let deliveries = Vec::from_iter((0..HOSTS + WAITING).map(|number| Delivery {
        message_id: number.to_string().into(),
        sender: Some(owner(number)),
        body: json!({"reservation_id": id(number), "gpu_type": "h100", "gpu_count": 8, "github_user": "1"}).to_string(),
        receive_count: 1,
    }));
    ensure!(
        engine.process(&deliveries).await?.is_empty(),
        "the processor failed"
    );

    // The three reads of GET /v1/reservations/ID.
    let queries = engine.service.queries();
    let mut most = 0;
    for number in HOSTS..HOSTS + WAITING {
        table.bytes_read.store(0, Ordering::Relaxed);
        let (settings, _) = queries.settings().await?;
        let caller = Caller::new(&owner(number), None, &settings.access);
        let record = queries
            .look_up(&ReservationId::from(id(number)).into(), &caller)
            .await??;
        let waiting = queries.standing(record, &settings).await?.waiting;
        waiting
            .and_then(|waiting| waiting.estimated_start)
            .context("a request has no start time")?;
        most = most.max(table.bytes_read.load(Ordering::Relaxed));
    }
    figures.add(
        "poll_read_kib",
        most as f64 / 1024.0,
        &format!("the most among {WAITING} waiting"),
    );
    Ok(())
}
