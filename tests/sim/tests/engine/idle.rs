//! From pods' logs to a warning, a reclaim or a release, and an admin's shortening.

use berth_core::activity::{GpuUse, PodLog, Sample};
use berth_core::fleet::host::Condition;
use jiff::SignedDuration;

use super::*;

const RECLAIM: &str = "idle = { policy = 'reclaim', after = '10m', reclaim_delay = '5m', \
                       reclaim_without_disk = true }";

impl Fixture {
    async fn print(&self, id: &str, ranks: &[u32], print: impl Fn(&mut PodLog)) {
        for pod in self.cluster.pods(&["h100".into()]).await.unwrap().pods {
            if pod.object.reservation == id && ranks.contains(&pod.view.rank) {
                self.cluster.print(&pod.object, &print);
            }
        }
    }

    /// These members print a quiet sample in each minute, and a tick follows.
    async fn stay_idle(&self, id: &str, ranks: &[u32], minutes: i64) -> Vec<Problem> {
        let mut problems = Vec::new();
        for _ in 0..minutes {
            self.pass(1);
            let sample = Sample {
                ended_at: self.engine.service.now(),
                length: SignedDuration::from_mins(1),
                gpu: Some(GpuUse { mean: 0, peak: 0 }),
                cpu_millis: 0,
                has_keystrokes: false,
            };
            self.print(id, ranks, |log| log.samples.push(sample)).await;
            problems = self.tick().await;
        }
        problems
    }

    /// A group holds both hosts, and another waits.
    async fn with_a_group() -> Self {
        let fixture = Self::new(2, RECLAIM).await;
        for (owner, id) in [("one", "group"), ("two", "next")] {
            fixture
                .reserve(
                    owner,
                    id,
                    json!({"gpu_count": 8, "nodes": 2, "duration_hours": 8}),
                )
                .await;
        }
        fixture
    }
}

#[tokio::test]
async fn a_group_is_reclaimed_only_once_every_member_reports_and_is_idle() {
    let fixture = Fixture::with_a_group().await;
    fixture.stay_idle("group", &[0], 30).await;
    assert_eq!(fixture.record("group").await.summary.activity, None);
    fixture.stay_idle("group", &[0, 1], 14).await;
    assert_eq!(
        fixture.warnings("group").await,
        [Code::ImageLacksEfa, Code::Idle]
    );
    fixture.stay_idle("group", &[0, 1], 1).await;
    fixture.settle().await;
    assert_eq!(
        [fixture.status("group").await, fixture.status("next").await],
        [Status::Expired, Status::Active]
    );
}

#[tokio::test]
async fn nothing_is_reclaimed_while_logs_cannot_be_read_and_the_operator_is_told() {
    let fixture = Fixture::with_a_group().await;
    fixture.stay_idle("group", &[0, 1], 10).await;
    let since = Some(fixture.engine.service.now());
    fixture.cluster.change_hosts(|hosts| {
        hosts
            .values_mut()
            .for_each(|host| host.condition = Condition::NotReady { since })
    });
    let problems = fixture.stay_idle("group", &[0, 1], 8).await;
    assert!(
        matches!(problems[..], [Problem::UnreadableLogs { .. }]),
        "{problems:?}"
    );
    assert_eq!(fixture.status("group").await, Status::Active);
}

#[tokio::test]
async fn activity_is_written_once_in_five_minutes() {
    let fixture = Fixture::new(1, "").await;
    fixture.reserve("one", "a", json!({})).await;
    let revision = async || {
        fixture
            .store
            .record(&"a".into())
            .await
            .unwrap()
            .unwrap()
            .revision
    };
    let before = revision().await;
    fixture.stay_idle("a", &[0], 21).await;
    assert_eq!(revision().await - before, 5);
    assert_eq!(
        fixture
            .record("a")
            .await
            .summary
            .activity
            .unwrap()
            .idle_for()
            .as_mins(),
        21
    );
}

#[tokio::test]
async fn berth_release_on_any_member_ends_the_group() {
    let fixture = Fixture::with_a_group().await;
    fixture
        .print("group", &[1], |log| log.asks_for_release = true)
        .await;
    fixture.settle().await;
    assert_eq!(
        [fixture.status("group").await, fixture.status("next").await],
        [Status::Cancelled, Status::Active]
    );
}

#[tokio::test]
async fn a_shortened_lease_moves_the_next_start_forward_and_ends_at_its_new_time() {
    let fixture = Fixture::with_a_group().await;
    let shorten = json!({"type": "shorten", "reservation_id": "group", "notice_hours": 1, "reason": "a release"});
    assert!(fixture.send("one", shorten.clone()).await);
    assert_eq!(
        fixture
            .record("group")
            .await
            .history
            .last()
            .unwrap()
            .note
            .code,
        Code::Forbidden
    );
    assert!(fixture.send("admin", shorten).await);
    assert_eq!(fixture.settle().await, []);

    let end = fixture.engine.service.now() + SignedDuration::from_hours(1);
    assert_eq!(
        fixture.record("group").await.summary.expires_at(),
        Some(end)
    );
    let waits = fixture
        .store
        .waits(&"h100".into(), &[&"next".into()])
        .await
        .unwrap();
    assert!(waits["next"].estimated_start.unwrap() <= end + SignedDuration::from_mins(3));
    fixture.pass(60);
    fixture.settle().await;
    fixture.pass(3);
    fixture.settle().await;
    assert_eq!(
        [fixture.status("group").await, fixture.status("next").await],
        [Status::Expired, Status::Active]
    );
}
