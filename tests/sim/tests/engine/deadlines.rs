//! A cluster that does not answer, and functions that must end in time. The time is simulated.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use berth_core::health::{Contact, Problem};
use berth_core::metrics::Metric;
use berth_core::reservation::Status;
use berth_engine::{Cause, Deadline, Delivery, EngineError, GitHub, Trigger, WakeUp, Waker};
use serde_json::{Value, json};
use tokio::time::Instant;

use crate::Fixture;

const CALL_LIMIT: Duration = Duration::from_secs(20);
const PROCESSOR_TIME: Duration = Duration::from_mins(1);

#[derive(Default)]
struct WakeUps(Mutex<Vec<WakeUp>>);

#[async_trait]
impl Waker for WakeUps {
    async fn wake(&self, wake_up: WakeUp, _: Duration) -> Result<(), Cause> {
        self.0.lock().unwrap().push(wake_up);
        Ok(())
    }
}

struct SilentGitHub;

#[async_trait]
impl GitHub for SilentGitHub {
    async fn keys(&self, _: &str, _: &str) -> Result<Option<String>, Cause> {
        std::future::pending().await
    }
}

fn delivery(id: &str, body: Value) -> Delivery {
    Delivery {
        message_id: id.into(),
        sender: Some("ada".into()),
        body: body.to_string(),
        receive_count: 1,
    }
}

fn request(id: &str, gpu_type: &str) -> Delivery {
    delivery(
        id,
        json!({"reservation_id": id, "gpu_type": gpu_type, "github_user": "1"}),
    )
}

fn cancel(id: &str) -> Delivery {
    delivery(
        "cancel",
        json!({"type": "cancellation", "reservation_id": id}),
    )
}

#[tokio::test(start_paused = true)]
async fn a_silent_cluster_is_asked_once_a_batch_and_holds_back_only_what_needs_it() {
    let fixture = Fixture::new(2, "").await;
    fixture.reserve("ada", "old", json!({})).await;
    fixture.cluster.fall_silent(CALL_LIMIT);
    // The inventory has only h100 hosts, so the cluster has the last word on the others.
    let batch = [
        request("a", "t4"),
        request("b", "t4"),
        request("c", "a100"),
        request("d", "h100"),
        cancel("old"),
    ];
    let began = Instant::now();

    assert_eq!(
        fixture.engine.process(&batch).await.unwrap(),
        ["a", "b", "c"]
    );

    assert_eq!(began.elapsed(), CALL_LIMIT);
    assert_eq!(
        (fixture.status("d").await, fixture.status("old").await),
        (Status::Queued, Status::Cancelled)
    );
}

#[tokio::test(start_paused = true)]
async fn the_processor_returns_what_it_had_no_time_for_and_still_sends_its_wake_up() {
    let mut fixture = Fixture::new(2, "").await;
    fixture.reserve("ada", "old", json!({})).await;
    let wake_ups = Arc::new(WakeUps::default());
    fixture.engine.service.waker = wake_ups.clone();
    fixture.engine.service.github = Arc::new(SilentGitHub);
    let batch = [
        cancel("old"),
        request("hangs", "h100"),
        request("never-begun", "h100"),
    ];
    let began = Instant::now();

    let processed = fixture
        .engine
        .process_until(&batch, Deadline::after(PROCESSOR_TIME))
        .await
        .unwrap();

    let returned: Vec<_> = processed
        .into_iter()
        .filter(|one| one.result.is_err())
        .map(|one| one.message_id)
        .collect();
    assert_eq!(returned, ["hangs", "never-begun"]);
    assert_eq!(began.elapsed(), Duration::from_secs(56));
    assert_eq!(fixture.status("old").await, Status::Cancelled);
    assert_eq!(
        *wake_ups.0.lock().unwrap(),
        [WakeUp::for_pools(["h100".into()])]
    );
}

#[tokio::test(start_paused = true)]
async fn a_tick_that_runs_out_of_time_has_ended_leases_and_stores_its_report() {
    let fixture = Fixture::new(1, "").await;
    fixture.reserve("ada", "overdue", json!({})).await;
    fixture.pass(61);
    fixture.cluster.fall_silent(Duration::from_secs(100));
    let began = Instant::now();
    let deadline = Deadline::after(Duration::from_mins(2));

    fixture
        .engine
        .reconcile_until(Trigger::Tick, Duration::ZERO, deadline)
        .await
        .unwrap_err();

    assert_eq!(began.elapsed(), Duration::from_secs(110));
    assert_eq!(fixture.status("overdue").await, Status::Expired);
    let health = fixture.store.health().await.unwrap().unwrap();
    let late = Problem::FailedStep {
        subject: "tick".into(),
        error: "the function ran out of time".into(),
    };
    assert_eq!(
        (health.contact, health.problems.last()),
        (Contact::Unreachable, Some(&late))
    );
    assert_eq!(fixture.latest(Metric::Ticks), 0.0);
}

#[tokio::test(start_paused = true)]
async fn a_woken_reconciler_stops_at_its_deadline() {
    let fixture = Fixture::new(1, "").await;
    fixture.reserve("ada", "mine", json!({})).await;
    fixture.cluster.fall_silent(Duration::from_mins(5));
    let began = Instant::now();
    let time = Duration::from_mins(2);

    let wake_up = Trigger::Wake(WakeUp::for_pools(["h100".into()]));
    let result = fixture
        .engine
        .reconcile_until(wake_up, Duration::ZERO, Deadline::after(time))
        .await;

    assert!(matches!(result, Err(EngineError::OutOfTime)), "{result:?}");
    assert_eq!(began.elapsed(), time);
}
