//! Exact courses of events, on the engine in memory with a clock that the test moves.
#![allow(clippy::unwrap_used)]

mod bad_items;
mod calendar;
mod calls;
mod changes;
mod cluster;
mod deadlines;
mod events;
mod growth;
mod idle;
mod jobs;
mod metering;
mod notifications;
mod replacement;
mod speed;
mod watchers;
mod writes;

use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use berth_cluster::Cluster;
use berth_core::facts::Code;
use berth_core::health::Problem;
use berth_core::metrics::Metric;
use berth_core::reservation::{Record, Status};
use berth_core::settings::Settings;
use berth_engine::{Delivery, Engine, Trigger};
use berth_sim::{MemoryCluster, MemoryTable, calm, released};
use berth_store::Store;
use serde_json::{Value, json};

struct Fixture {
    engine: Engine,
    /// A second way to the same table, since the engine keeps its own store private.
    store: Store,
    table: Arc<MemoryTable>,
    cluster: Arc<MemoryCluster>,
    seconds: Arc<AtomicI64>,
    figures: Arc<Mutex<Vec<(Metric, f64)>>>,
}

impl Fixture {
    /// This many p5.48xlarge, named host-0, host-1 and so on.
    async fn new(hosts: usize, settings: &str) -> Self {
        let table = Arc::new(MemoryTable::default());
        let cluster = calm::cluster(&vec![("p5.48xlarge", 8, 32); hosts]);
        let seconds = Arc::new(AtomicI64::new(0));
        let figures = Arc::new(Mutex::new(Vec::new()));
        let mut engine = calm::engine(table.clone(), cluster.clone());
        let passed = Arc::clone(&seconds);
        engine.service.clock = Arc::new(move || {
            released::TIME + jiff::SignedDuration::from_secs(passed.load(Ordering::Relaxed))
        });
        let measured = Arc::clone(&figures);
        engine.meter = Some(Arc::new(move |_, new| measured.lock().unwrap().extend(new)));
        let fixture = Self {
            engine,
            store: Store::new(table.clone()),
            table,
            cluster,
            seconds,
            figures,
        };
        fixture.configure(settings).await;
        fixture.tick().await;
        fixture
    }

    async fn configure(&self, settings: &str) {
        let document = format!("storage.class = 'gp3'\naccess.admins = ['admin']\n{settings}");
        self.store
            .put_settings(&document, &Settings::parse(&document).unwrap())
            .await
            .unwrap();
    }

    fn pass(&self, minutes: i64) {
        self.seconds.fetch_add(minutes * 60, Ordering::Relaxed);
    }

    /// Sends a message, and says whether it was acknowledged.
    async fn send(&self, sender: &str, body: Value) -> bool {
        self.seconds.fetch_add(1, Ordering::Relaxed);
        let message_id = self.engine.service.now().to_string().into();
        let delivery = Delivery {
            message_id,
            sender: Some(sender.into()),
            body: body.to_string(),
            receive_count: 1,
        };
        self.engine.process(&[delivery]).await.unwrap().is_empty()
    }

    /// Asks for one GPU for an hour, unless `fields` says otherwise.
    async fn reserve(&self, owner: &str, id: &str, fields: Value) -> Record {
        let mut body = json!({
            "reservation_id": id,
            "gpu_type": "h100",
            "duration_hours": 1,
            "github_user": "1",
        });
        body.as_object_mut()
            .unwrap()
            .extend(fields.as_object().unwrap().clone());
        assert!(self.send(owner, body).await);
        self.settle().await;
        self.record(id).await
    }

    /// One tick, and the problems in its report.
    async fn tick(&self) -> Vec<Problem> {
        self.engine
            .reconcile(Trigger::Tick, Duration::ZERO)
            .await
            .unwrap();
        self.store.health().await.unwrap().unwrap().problems
    }

    /// Ticks, with pods starting and stopping well, until all that can happen has.
    async fn settle(&self) -> Vec<Problem> {
        for _ in 0..4 {
            self.tick().await;
            for pod in self
                .cluster
                .pods(&["h100".into(), "h200".into()])
                .await
                .unwrap()
                .pods
            {
                self.cluster.finish(&pod.object);
            }
        }
        self.tick().await
    }

    async fn record(&self, id: &str) -> Record {
        self.store.record(&id.into()).await.unwrap().unwrap().value
    }

    async fn status(&self, id: &str) -> Status {
        self.record(id).await.summary.status()
    }

    async fn warnings(&self, id: &str) -> Vec<Code> {
        self.record(id)
            .await
            .warnings()
            .map(|warning| warning.code)
            .collect()
    }

    fn latest(&self, metric: Metric) -> f64 {
        self.figures
            .lock()
            .unwrap()
            .iter()
            .rfind(|(name, _)| *name == metric)
            .unwrap()
            .1
    }
}
