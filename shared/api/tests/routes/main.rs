//! The routes over the real engine, with the table and the cluster in memory.
#![allow(clippy::unwrap_used)]

mod bounds;
mod calendar;
mod capacity;
mod deadline;
mod identity;
mod jobs;
mod lists;
mod manual;
mod notifications;
mod reservations;
mod sharing;
mod usage;

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::{Body, to_bytes};
use axum::http::Request;
use berth_api::server::{self, Identity};
use berth_cluster::Cluster;
use berth_core::settings::Settings;
use berth_engine::{Clock, Engine, Trigger};
use berth_sim::{MemoryBucket, MemoryCluster, MemoryTable, calm};
use serde_json::{Value, json};
use tower::ServiceExt;

const ONE: &str = "AROADEV:one";
const TWO: &str = "AROADEV:two";
const ADMIN: &str = "AIDAADMIN";
const BOT: &str = "AIDABOT";

struct Installation {
    router: Router,
    engine: Engine,
    table: Arc<MemoryTable>,
    cluster: Arc<MemoryCluster>,
    bucket: Arc<MemoryBucket>,
}

impl Installation {
    /// Two h100 hosts, host-0 and host-1.
    async fn new() -> Self {
        Self::with_hosts(2).await
    }

    async fn with_hosts(count: usize) -> Self {
        Self::on_clock(count, Arc::new(jiff::Timestamp::now)).await
    }

    async fn on_clock(count: usize, clock: Clock) -> Self {
        let table = Arc::new(MemoryTable::default());
        let cluster = calm::cluster(&vec![("p5.48xlarge", 8, 32); count]);
        let bucket = Arc::new(MemoryBucket::default());
        let mut service = calm::engine(table.clone(), cluster.clone()).service;
        service.bucket = Some(bucket.clone());
        service.clock = clock.clone();
        let mut engine = calm::engine(table.clone(), cluster.clone());
        engine.service.clock = clock;
        let installation = Self {
            router: server::router(service),
            bucket,
            engine,
            table,
            cluster,
        };
        installation.configure("").await;
        installation.settle().await;
        installation
    }

    async fn configure(&self, more: &str) {
        let settings =
            format!("access.admins = ['{ADMIN}']\naccess.trusted_senders = ['{BOT}']\n{more}");
        self.engine
            .service
            .put_settings(&settings, &Settings::parse(&settings).unwrap())
            .await
            .unwrap();
    }

    /// Starts and ends whatever is due.
    async fn settle(&self) {
        self.settle_except("").await;
    }

    /// The same, but one reservation's pods stay as they are.
    async fn settle_except(&self, id: &str) {
        for _ in 0..4 {
            self.engine
                .reconcile(Trigger::Tick, Duration::ZERO)
                .await
                .unwrap();
            for pod in self.cluster.pods(&["h100".into()]).await.unwrap().pods {
                if pod.object.reservation != id {
                    self.cluster.finish(&pod.object);
                }
            }
        }
    }

    /// `line` is a method and a path, and then any headers as NAME=VALUE.
    async fn call(&self, caller: &str, line: &str, body: impl ToString) -> (u16, Value) {
        let mut words = line.split(' ');
        let mut request = Request::builder()
            .method(words.next().unwrap())
            .uri(words.next().unwrap());
        for (name, value) in words.filter_map(|header| header.split_once('=')) {
            request = request.header(name, value);
        }
        if !caller.is_empty() {
            request = request.extension(Identity {
                id: caller.into(),
                arn: None,
            });
        }
        let reply = self
            .router
            .clone()
            .oneshot(request.body(Body::from(body.to_string())).unwrap())
            .await
            .unwrap();
        let expected = if reply.status().is_success() {
            "application/json"
        } else {
            "application/problem+json"
        };
        assert_eq!(reply.headers()["content-type"], expected, "{line}");
        let status = reply.status().as_u16();
        (
            status,
            serde_json::from_slice(&to_bytes(reply.into_body(), usize::MAX).await.unwrap())
                .unwrap(),
        )
    }

    async fn get(&self, caller: &str, path: &str) -> Value {
        let (status, reply) = self.call(caller, &format!("GET {path}"), "").await;
        assert_eq!(status, 200, "{reply}");
        reply
    }

    /// The status and the code.
    async fn refusal(&self, caller: &str, line: &str, body: impl ToString) -> String {
        let (status, problem) = self.call(caller, line, body).await;
        format!("{status} {}", problem["code"].as_str().unwrap_or_default())
    }

    async fn reserve(&self, caller: &str, id: &str, fields: Value) -> Value {
        let (status, reply) = self
            .call(caller, "POST /v1/reservations", request(id, fields))
            .await;
        assert_eq!(status, 201, "{reply}");
        reply
    }
}

fn request(id: &str, fields: Value) -> Value {
    let mut body =
        json!({"reservation_id": id, "gpu_type": "h100", "gpu_count": 8, "github_user": "1"});
    body.as_object_mut()
        .unwrap()
        .extend(fields.as_object().unwrap().clone());
    body
}
