//! Events are committed with the state, and reach their consumers at least once.

use std::collections::BTreeSet;
use std::sync::atomic::AtomicBool;

use async_trait::async_trait;
use berth_core::decide::PublishedEvent;
use berth_core::ids::ReservationId;
use berth_engine::{Cause, EngineError, EventConsumer, Queries};

use super::*;

#[derive(Default)]
struct Recorder {
    is_down: AtomicBool,
    events: Mutex<Vec<PublishedEvent>>,
}

#[async_trait]
impl EventConsumer for Recorder {
    async fn consume(&self, events: &[PublishedEvent], _: &Queries) -> Result<(), Cause> {
        let is_poison = |event: &PublishedEvent| event.reservation_id == "poison";
        if self.is_down.load(Ordering::Relaxed) || events.iter().any(is_poison) {
            return Err("it is down".into());
        }
        self.events.lock().unwrap().extend_from_slice(events);
        Ok(())
    }

    async fn refresh(&self, _: &BTreeSet<ReservationId>, _: &Queries) -> Result<(), Cause> {
        Ok(())
    }
}

impl Recorder {
    fn take(&self) -> Vec<PublishedEvent> {
        std::mem::take(&mut self.events.lock().unwrap())
    }
}

async fn with_recorder() -> (Fixture, Arc<Recorder>) {
    let mut fixture = Fixture::new(1, "").await;
    let recorder = Arc::new(Recorder::default());
    fixture.engine.service.consumers.push(recorder.clone());
    (fixture, recorder)
}

fn request() -> Value {
    json!({"reservation_id": "mine", "gpu_type": "h100", "github_user": "1"})
}

fn codes(events: &[PublishedEvent]) -> Vec<Code> {
    events.iter().map(|event| event.note.code).collect()
}

#[tokio::test]
async fn an_event_comes_at_once_and_again_from_one_tick_under_the_same_number() {
    let (fixture, recorder) = with_recorder().await;
    fixture.send("one", request()).await;
    let at_once = recorder.take();
    assert_eq!(codes(&at_once), [Code::Recorded, Code::Granted]);
    assert!(at_once[0].number < at_once[1].number);

    fixture.tick().await;
    let again = recorder.take();
    assert!(
        at_once.iter().all(|event| again.contains(event)),
        "{again:?}"
    );
    fixture.tick().await;
    assert_eq!(recorder.take(), []);
}

#[tokio::test]
async fn a_consumer_that_is_down_delays_no_lease_and_misses_no_event() {
    let (fixture, recorder) = with_recorder().await;
    recorder.is_down.store(true, Ordering::Relaxed);
    assert!(fixture.send("one", request()).await);
    assert!(
        fixture
            .send(
                "one",
                json!({"type": "cancellation", "reservation_id": "mine"})
            )
            .await
    );
    let tick = fixture
        .engine
        .reconcile(Trigger::Tick, Duration::ZERO)
        .await;
    assert!(matches!(tick, Err(EngineError::Consumer(_))), "{tick:?}");
    assert_eq!(fixture.status("mine").await, Status::Cancelled);

    recorder.is_down.store(false, Ordering::Relaxed);
    fixture.settle().await;

    let mut events = recorder.take();
    events.sort_by_key(|event| event.number);
    events.dedup();
    let history: Vec<_> = fixture
        .record("mine")
        .await
        .history
        .into_iter()
        .map(|item| item.note.code)
        .collect();
    assert_eq!(
        history,
        [
            Code::Recorded,
            Code::Granted,
            Code::Cancelled,
            Code::Released
        ]
    );
    assert_eq!(codes(&events), history);
}

#[tokio::test]
async fn each_event_is_measured_once() {
    let (fixture, _) = with_recorder().await;
    fixture.reserve("one", "mine", json!({})).await;
    fixture.settle().await;
    let count = |metric| {
        fixture
            .figures
            .lock()
            .unwrap()
            .iter()
            .filter(|(name, _)| *name == metric)
            .count()
    };
    assert_eq!(
        [count(Metric::WaitSeconds), count(Metric::ReadySeconds)],
        [1, 1]
    );
}

#[tokio::test]
async fn an_event_that_a_consumer_never_takes_holds_up_no_other_and_is_given_up() {
    let (fixture, recorder) = with_recorder().await;
    let mut poison = request();
    poison["reservation_id"] = "poison".into();
    poison["gpu_type"] = "unknown".into();
    fixture.send("one", poison).await;
    fixture.send("one", request()).await;
    recorder.take();
    let tick = async || {
        fixture
            .engine
            .reconcile(Trigger::Tick, Duration::ZERO)
            .await
    };

    tick().await.unwrap_err();
    assert!(codes(&recorder.take()).contains(&Code::Granted));
    assert_eq!(fixture.latest(Metric::Ticks), 1.0);

    fixture.pass(60);
    tick().await.unwrap_err();
    tick().await.unwrap();
}

#[tokio::test]
async fn a_failing_consumer_is_in_the_report_for_as_long_as_it_fails() {
    let (fixture, recorder) = with_recorder().await;
    recorder.is_down.store(true, Ordering::Relaxed);
    fixture.send("one", request()).await;
    for _ in 0..2 {
        fixture
            .engine
            .reconcile(Trigger::Tick, Duration::ZERO)
            .await
            .unwrap_err();
        let problems = fixture.store.health().await.unwrap().unwrap().problems;
        assert!(
            matches!(&problems[..], [Problem::FailedStep { subject, .. }] if subject == "events"),
            "{problems:?}"
        );
    }
    recorder.is_down.store(false, Ordering::Relaxed);
    assert_eq!(fixture.tick().await, []);
}
