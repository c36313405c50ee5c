//! Jobs: what needs more tasks or more time than a simulated run has.

use std::collections::BTreeSet;

use berth_cluster::Object;
use berth_core::decide::{Change, decide};
use berth_core::facts::Failure;
use berth_core::fleet::host::Condition;
use berth_core::job::{Job, JobState, StoredResults};
use berth_core::lifecycle::{CommandEnd, JobView, TransferError};
use berth_store::Basis;

use super::*;

impl Fixture {
    async fn submit(&self, id: &str, fields: Value) {
        let mut body = json!({"type": "job", "job_id": id, "gpu_type": "h100", "duration_hours": 1, "command": "train"});
        body.as_object_mut()
            .unwrap()
            .extend(fields.as_object().unwrap().clone());
        assert!(self.send("one", body).await);
        self.settle().await;
    }

    async fn job(&self, id: &str) -> Job {
        self.store.job(&id.into()).await.unwrap().unwrap().value
    }

    async fn pods(&self) -> Vec<Object> {
        let pods = self.cluster.pods(&["h100".into()]).await.unwrap().pods;
        pods.into_iter().map(|pod| pod.object).collect()
    }

    /// `unmatched` is absent until the results are stored.
    fn report(&self, pod: &Object, status: u8, unmatched: Option<&[u32]>) {
        let stored = unmatched.map(|places| StoredResults {
            exit_status: Some(status),
            unmatched: BTreeSet::from_iter(places.iter().copied()),
        });
        let error = stored
            .is_none()
            .then(|| TransferError::Upload("S3 answered 403".into()));
        let end = Some(CommandEnd {
            is_in_setup: false,
            at: self.engine.service.now(),
            status: Some(status),
        });
        self.cluster.report_job(
            pod,
            JobView {
                end,
                stored,
                error,
                fallback: None,
            },
        );
    }
}

#[tokio::test]
async fn a_large_array_keeps_few_requests_in_the_pool_and_buries_nobody() {
    let fixture = Fixture::new(1, "").await;
    fixture
        .submit("sweep", json!({"array": "0-999", "gpu_count": 8}))
        .await;
    let live = fixture
        .engine
        .service
        .queries()
        .live(&"h100".into())
        .await
        .unwrap();
    assert_eq!(live.iter().count(), 9);

    fixture
        .reserve("two", "theirs", json!({"gpu_count": 8}))
        .await;
    let mut tasks_before = 0;
    while fixture.status("theirs").await == Status::Queued {
        fixture.report(&fixture.pods().await[0], 0, Some(&[]));
        fixture.settle().await;
        tasks_before += 1;
    }
    assert_eq!(tasks_before, 9);
}

#[tokio::test]
async fn a_week_long_job_always_has_a_grant_with_time_left() {
    let fixture = Fixture::new(
        1,
        "limits = { longest_lease = '7d', longest_lifetime = '7d' }",
    )
    .await;
    fixture.submit("long", json!({"duration_hours": 168})).await;
    for _ in 0..167 * 6 {
        fixture.pass(10);
        fixture.tick().await;
        let objects = fixture.cluster.secrets_and_services(None).await.unwrap();
        let ends: Vec<_> = objects
            .iter()
            .filter_map(|object| object.grant_expires_at)
            .collect();
        let left = ends[0]
            .duration_since(fixture.engine.service.now())
            .as_mins();
        assert!(ends.len() == 1 && (45..=60).contains(&left), "{ends:?}");
    }
    assert_eq!(fixture.job("long").await.state(), JobState::Running);
}

#[tokio::test]
async fn a_failing_upload_keeps_the_pod_through_a_cancel_and_until_the_lease_ends() {
    let fixture = Fixture::new(1, "").await;
    fixture.submit("stuck", json!({})).await;
    fixture.report(&fixture.pods().await[0], 0, None);
    fixture.settle().await;
    assert_eq!(
        fixture.job("stuck").await.obstacle.unwrap().code,
        Code::UploadFailing
    );

    fixture
        .send(
            "one",
            json!({"type": "job_cancellation", "job_id": "stuck"}),
        )
        .await;
    fixture.pass(59);
    fixture.settle().await;
    assert_eq!(fixture.pods().await.len(), 1);

    fixture.pass(1);
    fixture.settle().await;
    assert_eq!(fixture.pods().await.len(), 0);
    assert_ne!(fixture.job("stuck").await.state(), JobState::Succeeded);
}

#[tokio::test]
async fn a_results_path_is_a_mistake_only_if_no_node_has_it() {
    for (of_second_node, state) in [(1, JobState::Succeeded), (0, JobState::Failed)] {
        let fixture = Fixture::new(2, "").await;
        fixture
            .submit("group", json!({"nodes": 2, "results": ["a", "b"]}))
            .await;
        for (pod, place) in fixture.pods().await.iter().zip([0, of_second_node]) {
            fixture.report(pod, 0, Some(&[place]));
        }
        fixture.settle().await;
        let job = fixture.job("group").await;
        assert_eq!((job.state(), job.exit_status), (state, Some(0)));
    }
}

#[tokio::test]
async fn a_hung_node_is_named_at_once_and_earns_a_retry_when_the_lease_ends() {
    let fixture = Fixture::new(2, "").await;
    fixture
        .submit("hung", json!({"nodes": 2, "retries": 1}))
        .await;
    let since = Some(fixture.engine.service.now());
    fixture.cluster.change_hosts(|hosts| {
        hosts.get_mut("host-1").unwrap().condition = Condition::NotReady { since }
    });
    fixture.report(&fixture.pods().await[0], 1, Some(&[]));
    fixture.settle().await;
    assert_eq!(
        fixture.job("hung").await.obstacle.unwrap().code,
        Code::HostDegraded
    );

    fixture.pass(60);
    fixture.settle().await;
    let job = fixture.job("hung").await;
    assert_eq!((job.open[&0].try_number, job.obstacle), (2, None));
}

#[tokio::test]
async fn a_task_that_is_cancelled_as_it_fails_is_not_tried_again() {
    let fixture = Fixture::new(1, "").await;
    fixture
        .submit(
            "sweep",
            json!({"array": "4", "retries": 1, "retry_on": "failure"}),
        )
        .await;
    // The try fails, and the job has yet to learn of it.
    let before = fixture.job("sweep").await;
    let record = fixture
        .store
        .record(before.open[&4].reservation.as_ref().unwrap())
        .await
        .unwrap()
        .unwrap();
    let settings = Settings::parse("").unwrap();
    let failed = decide(
        &record.value,
        Change::Fail(Failure::RecordLost),
        &settings,
        fixture.engine.service.now(),
    );
    fixture
        .store
        .commit(&failed, Basis::Record(&record), &settings)
        .await
        .unwrap();

    fixture
        .send(
            "one",
            json!({"type": "job_cancellation", "job_id": "sweep", "task": 4}),
        )
        .await;
    fixture.settle().await;
    assert!(fixture.job("sweep").await.ended_at.is_some());
}

#[tokio::test]
async fn a_pod_is_told_twice_to_start_and_then_left_alone() {
    let fixture = Fixture::new(1, "").await;
    fixture.submit("told", json!({})).await;
    for patches in [1, 2, 2] {
        let pods = fixture.cluster.pods(&["h100".into()]).await.unwrap().pods;
        assert_eq!(pods[0].view.shell_revision, patches);
        fixture.pass(1);
        fixture.settle().await;
    }
}

#[tokio::test]
async fn a_retry_waits_for_a_new_host_but_not_for_ever() {
    for (minutes, state) in [(59, JobState::Running), (61, JobState::Failed)] {
        let fixture = Fixture::new(1, "limits.longest_wait = '1h'\ntiming.host_grace = '0s'").await;
        fixture
            .submit("retried", json!({"retries": 1, "array": "0-1%1"}))
            .await;
        fixture.report(&fixture.pods().await[0], 0, Some(&[]));
        fixture.cluster.change_hosts(|hosts| hosts.clear());
        fixture.settle().await;
        fixture.pass(minutes);
        fixture.settle().await;
        let host = calm::host("new", "p5.48xlarge", 8, 32);
        fixture
            .cluster
            .change_hosts(|hosts| drop(hosts.insert(host.name.clone(), host)));
        fixture.settle().await;
        assert_eq!(
            fixture.job("retried").await.state(),
            state,
            "{:#?}",
            fixture.job("retried").await
        );
    }
}

#[tokio::test]
async fn a_task_that_is_cancelled_before_it_begins_never_runs() {
    let fixture = Fixture::new(1, "").await;
    fixture.submit("sweep", json!({"array": "1-7:2%1"})).await;
    for task in [3, 7, 3] {
        let cancel = json!({"type": "job_cancellation", "job_id": "sweep", "task": task});
        assert!(fixture.send("one", cancel).await);
    }

    let mut ran = Vec::new();
    while let Some(pod) = fixture.pods().await.first() {
        ran.extend(
            fixture
                .record(&pod.reservation)
                .await
                .summary
                .job
                .unwrap()
                .task,
        );
        fixture.report(pod, if ran == [1] { 0 } else { 7 }, Some(&[]));
        fixture.settle().await;
    }

    let job = fixture.job("sweep").await;
    assert_eq!(ran, [1, 5]);
    assert_eq!(
        (job.ended_tasks.succeeded, job.ended_tasks.cancelled),
        (1, 2)
    );
    assert_eq!((job.state(), job.exit_status), (JobState::Failed, Some(7)));
}

#[tokio::test]
async fn results_that_were_stored_unseen_just_before_the_lease_ended_count() {
    let fixture = Fixture::new(1, "").await;
    fixture
        .submit("last-minute", json!({"duration_hours": 1}))
        .await;
    fixture.settle().await;
    fixture.report(&fixture.pods().await[0], 0, Some(&[]));
    fixture.pass(61);
    fixture.settle().await;
    assert_eq!(
        fixture.job("last-minute").await.state(),
        JobState::Succeeded
    );
}

#[tokio::test]
async fn a_cancel_that_overtakes_its_job_stays_on_the_queue() {
    let fixture = Fixture::new(1, "").await;
    let cancel = [Delivery {
        message_id: "early".into(),
        sender: Some("one".into()),
        body: json!({"type": "job_cancellation", "job_id": "late"}).to_string(),
        receive_count: 4,
    }];
    assert_eq!(fixture.engine.process(&cancel).await.unwrap().len(), 1);
    fixture.submit("late", json!({})).await;
    assert!(fixture.engine.process(&cancel).await.unwrap().is_empty());
    assert!(fixture.job("late").await.cancel.is_some());
}

#[tokio::test]
async fn the_pod_of_a_job_with_a_corrupt_record_goes_at_its_end_though_it_has_results_to_report() {
    use berth_store::table::{Key, Table, Write};

    let fixture = Fixture::new(1, "").await;
    fixture.submit("damaged", json!({})).await;
    let pod = fixture.pods().await.remove(0);
    let key = Key {
        partition: format!("reservation#{}", pod.reservation),
        sort: "record".into(),
    };
    let mut record = fixture.table.get(&[key]).await.unwrap().remove(0);
    record.body = "{broken".into();
    fixture
        .table
        .transact(vec![Write::Put(record)])
        .await
        .unwrap();
    fixture.report(&pod, 0, Some(&[]));
    fixture.pass(61);
    fixture.settle().await;
    assert_eq!(fixture.pods().await, []);
}
