//! Several reconcilers and one pool, on simulated time.

use std::sync::Arc;
use std::time::Duration;

use berth_cluster::Cluster;
use berth_core::reservation::Status;
use berth_engine::{Deadline, Trigger, WakeUp};
use berth_sim::{calm, released};
use berth_store::table::{Item, Key, Table, Write};
use futures::future::join_all;
use serde_json::json;
use tokio::time::{Instant, sleep_until, timeout_at};

use crate::Fixture;
use crate::writes::Network;

const WATCH: Duration = Duration::from_secs(45);

/// A pool in which the pod of `slow` is starting. Times are in seconds since then.
struct Pool {
    fixture: Fixture,
    began: Instant,
}

impl Pool {
    async fn new() -> Self {
        let mut fixture = Fixture::new(2, "").await;
        let began = Instant::now();
        fixture.engine.service.clock = Arc::new(move || released::TIME + began.elapsed());
        let pool = Self { fixture, began };
        pool.request("slow").await;
        pool
    }

    fn at(&self, second: u64) -> Instant {
        self.began + Duration::from_secs(second)
    }

    async fn request(&self, id: &str) {
        assert!(
            self.fixture
                .send(
                    "ada",
                    json!({"reservation_id": id, "gpu_type": "h100", "github_user": "1"})
                )
                .await
        );
    }

    /// Wakes a reconciler at this time, and returns the time at which it leaves.
    async fn wake_at(&self, second: u64) -> u64 {
        sleep_until(self.at(second)).await;
        let trigger = Trigger::Wake(WakeUp::for_pools(["h100".into()]));
        let deadline = Deadline::after(Duration::from_mins(2));
        self.fixture
            .engine
            .reconcile_until(trigger, WATCH, deadline)
            .await
            .unwrap();
        self.began.elapsed().as_secs()
    }

    async fn ready_at(&self, second: u64, id: &str) {
        sleep_until(self.at(second)).await;
        let pods = self
            .fixture
            .cluster
            .pods(&["h100".into()])
            .await
            .unwrap()
            .pods;
        self.fixture.cluster.finish(
            &pods
                .iter()
                .find(|pod| pod.object.reservation == id)
                .unwrap()
                .object,
        );
    }

    async fn put_mark(&self, format: u32, body: &str) -> Item {
        let key = Key {
            partition: "watcher#h100".into(),
            sort: "mark".into(),
        };
        let item = Item {
            key,
            format,
            revision: 1,
            body: body.into(),
            expires: None,
        };
        self.fixture
            .table
            .transact(vec![Write::Put(item.clone())])
            .await
            .unwrap();
        item
    }
}

#[tokio::test(start_paused = true)]
async fn one_reconciler_watches_and_the_others_leave_after_their_pass() {
    let pool = Pool::new().await;

    let (left_at, ()) = tokio::join!(
        join_all([0, 1, 2, 3].map(|at| pool.wake_at(at))),
        pool.ready_at(22, "slow")
    );

    assert_eq!(left_at, [22, 1, 2, 3]);
    assert_eq!(pool.fixture.status("slow").await, Status::Active);
    assert_eq!(pool.fixture.tick().await, [], "the audit accepts the mark");
    let repair = pool.fixture.store.repair().await.unwrap();
    assert_eq!((repair.rebuilt, repair.left), (vec![], vec![]));
}

#[tokio::test(start_paused = true)]
async fn a_watcher_whose_time_is_nearly_over_stays_for_the_one_that_left() {
    let pool = Pool::new().await;

    let (first, second, ()) =
        tokio::join!(pool.wake_at(0), pool.wake_at(44), pool.ready_at(72, "slow"));

    assert_eq!((first, second), (72, 44));
    assert_eq!(pool.fixture.status("slow").await, Status::Active);
}

#[tokio::test(start_paused = true)]
async fn a_watcher_that_sees_nothing_more_to_do_looks_again_if_another_has_left() {
    let pool = Pool::new().await;
    let network = Network::slow(pool.fixture.table.clone(), Duration::from_secs(2));
    let mut watcher = calm::engine(Arc::new(network), pool.fixture.cluster.clone());
    watcher.service.clock = pool.fixture.engine.service.clock.clone();
    // The watcher's hand-over lands at 12 s, and the write that gives up its mark would land at 14
    // s.
    let newcomer = async {
        pool.ready_at(10, "slow").await;
        sleep_until(pool.at(13)).await;
        assert_eq!(pool.fixture.status("slow").await, Status::Active);
        pool.request("next").await;
        assert_eq!(pool.wake_at(13).await, 13);
        pool.ready_at(20, "next").await;
    };

    let (watched, ()) = tokio::join!(
        watcher.reconcile(Trigger::Wake(WakeUp::for_pools(["h100".into()])), WATCH),
        newcomer
    );

    watched.unwrap();
    assert_eq!(pool.fixture.status("next").await, Status::Active);
}

#[tokio::test(start_paused = true)]
async fn a_newcomer_takes_over_from_a_watcher_that_cannot_stay_long_enough() {
    let pool = Pool::new().await;

    let left_at = join_all([0, 31, 61].map(|at| pool.wake_at(at))).await;

    assert_eq!(left_at, [65, 31, 106]);
}

#[tokio::test(start_paused = true)]
async fn a_watcher_that_has_finished_keeps_nobody_away() {
    let pool = Pool::new().await;
    assert_eq!(tokio::join!(pool.wake_at(0), pool.ready_at(2, "slow")).0, 2);
    pool.request("next").await;

    assert_eq!(tokio::join!(pool.wake_at(3), pool.ready_at(9, "next")).0, 9);
}

#[tokio::test(start_paused = true)]
async fn a_crashed_watcher_costs_only_a_delay() {
    let pool = Pool::new().await;
    timeout_at(pool.at(1), pool.wake_at(0)).await.unwrap_err();
    pool.request("next").await;
    pool.ready_at(2, "slow").await;

    // It counts on the dead watcher, but does its own pass.
    assert_eq!(pool.wake_at(3).await, 3);
    assert_eq!(pool.fixture.status("slow").await, Status::Active);

    assert_eq!(
        tokio::join!(pool.wake_at(60), pool.ready_at(72, "next")).0,
        72
    );
    assert_eq!(pool.fixture.status("next").await, Status::Active);
}

#[tokio::test(start_paused = true)]
async fn a_corrupt_mark_is_replaced() {
    let pool = Pool::new().await;
    pool.put_mark(1, "{broken").await;

    assert_eq!(join_all([0, 1].map(|at| pool.wake_at(at))).await, [46, 1]);
}

#[tokio::test(start_paused = true)]
async fn a_later_versions_mark_is_left_alone_and_stops_no_watch() {
    let pool = Pool::new().await;
    let mark = pool.put_mark(2, "{}").await;

    assert_eq!(join_all([0, 1].map(|at| pool.wake_at(at))).await, [45, 46]);
    assert_eq!(
        pool.fixture
            .table
            .get(std::slice::from_ref(&mark.key))
            .await
            .unwrap(),
        [mark]
    );
}

#[tokio::test(start_paused = true)]
async fn a_reconciler_woken_only_to_follow_leaves_without_a_pass_unless_nobody_watches() {
    let pool = Pool::new().await;
    let follow = async || {
        let wake_up = WakeUp {
            is_only_to_follow: true,
            ..WakeUp::for_pools(["h100".into()])
        };
        pool.fixture
            .engine
            .reconcile(Trigger::Wake(wake_up), WATCH)
            .await
            .unwrap();
        pool.began.elapsed().as_secs()
    };
    let newcomer = async {
        sleep_until(pool.at(42)).await;
        let calls = pool.fixture.cluster.calls();
        assert_eq!((follow().await, pool.fixture.cluster.calls()), (42, calls));
        pool.ready_at(62, "slow").await;
    };
    assert_eq!(tokio::join!(follow(), newcomer).0, 62);
    assert_eq!(pool.fixture.status("slow").await, Status::Active);
}
