//! Placeholders over time.

use super::*;

const UP_TO_FOUR: &str = "hosts.autoscaled = { 'p5.48xlarge' = 4 }";

impl Fixture {
    /// The reservation of each placeholder.
    async fn placeholders(&self) -> Vec<String> {
        let all = self.cluster.placeholders(&["h100".into()]).await.unwrap();
        all.into_iter()
            .map(|placeholder| placeholder.object.reservation.into())
            .collect()
    }
}

#[tokio::test]
async fn half_a_group_is_let_go_after_an_hour_and_asked_for_again_later() {
    let fixture = Fixture::new(1, UP_TO_FOUR).await;
    fixture.reserve("ada", "group", json!({"nodes": 2})).await;

    for (minutes, placeholders) in [(59, 2), (2, 0), (59, 0), (4, 2)] {
        fixture.pass(minutes);
        assert_eq!(fixture.tick().await, []);
        assert_eq!(
            fixture.placeholders().await.len(),
            placeholders,
            "after {minutes} more minutes"
        );
    }
    let record = fixture.record("group").await;
    let events: Vec<_> = record.history.iter().map(|event| event.note.code).collect();
    assert_eq!(
        (record.summary.status(), events),
        (Status::Queued, vec![Code::Recorded, Code::NewHost])
    );
}

#[tokio::test]
async fn a_marker_that_is_refused_keeps_no_placeholder_from_coming_or_going() {
    let fixture = Fixture::new(1, &format!("{UP_TO_FOUR}\nhosts.closed = ['host-0']")).await;
    fixture.cluster.refuse("berth-keep-off");
    let tick = async || {
        fixture
            .engine
            .reconcile(Trigger::Tick, Duration::ZERO)
            .await
    };
    for id in ["first", "second"] {
        let request =
            json!({"reservation_id": id, "gpu_type": "h100", "gpu_count": 8, "github_user": "1"});
        assert!(fixture.send("ada", request).await);
    }
    assert!(tick().await.is_err());
    assert_eq!(fixture.placeholders().await, ["first", "second"]);

    assert!(
        fixture
            .send(
                "ada",
                json!({"type": "cancellation", "reservation_id": "first"})
            )
            .await
    );
    assert!(tick().await.is_err());
    assert_eq!(fixture.placeholders().await, ["second"]);
}
