//! The shortcuts that make starts quicker, and the cases in which each must not be taken.

use berth_core::fleet::image::ImageKey;
use berth_engine::WakeUp;

use super::*;

const IMAGE: &str = "team/train:v2";

impl Fixture {
    fn prefetches(&self) -> Vec<(String, String)> {
        let mut all = self.cluster.prefetches();
        all.sort();
        all
    }

    async fn cache(&self, host: &str, images: &[&str]) {
        let keys = images.iter().map(|image| ImageKey::of(image)).collect();
        self.cluster
            .change_hosts(|hosts| hosts.get_mut(host).unwrap().images = keys);
        self.tick().await;
    }

    async fn host_of(&self, id: &str, fields: Value) -> String {
        let record = self.reserve(id, id, fields).await;
        record.summary.seats()[0].host.to_string()
    }
}

fn whole_host(image: &str) -> Value {
    json!({"gpu_count": 8, "image": image})
}

fn on_host_0(image: &str) -> (String, String) {
    ("host-0".to_owned(), image.to_owned())
}

#[tokio::test]
async fn a_host_pulls_only_the_next_requests_image_and_the_pod_goes_once_that_runs() {
    let fixture = Fixture::new(1, "").await;
    for (id, image) in [("now", "a:1"), ("next", "b:1"), ("last", "c:1")] {
        fixture.reserve(id, id, whole_host(image)).await;
    }
    assert_eq!(fixture.prefetches(), [on_host_0("b:1")]);

    fixture.pass(61);
    fixture.settle().await;
    assert_eq!(fixture.status("next").await, Status::Active);
    assert_eq!(fixture.prefetches(), [on_host_0("c:1")]);

    fixture.configure("hosts.prefetch_images = false").await;
    fixture.tick().await;
    assert_eq!(fixture.prefetches(), []);
}

#[tokio::test]
async fn the_operators_image_is_pulled_only_by_a_host_that_is_known_to_lack_it() {
    let fixture = Fixture::new(1, "efa.check_image = 'check:1'").await;
    for id in ["now", "next"] {
        fixture.reserve(id, id, whole_host(IMAGE)).await;
    }
    assert_eq!(fixture.prefetches(), [on_host_0(IMAGE)]);
    fixture.cache("host-0", &["other:1"]).await;
    assert_eq!(
        fixture.prefetches(),
        [on_host_0("check:1"), on_host_0(IMAGE)]
    );
    fixture.cache("host-0", &["check:1"]).await;
    assert_eq!(fixture.prefetches(), [on_host_0(IMAGE)]);
}

#[tokio::test]
async fn a_start_more_than_a_day_away_pulls_nothing_and_a_refused_pod_is_no_problem() {
    let fixture = Fixture::new(1, "").await;
    fixture
        .reserve("now", "now", json!({"gpu_count": 8, "duration_hours": 25}))
        .await;
    fixture.reserve("next", "next", whole_host(IMAGE)).await;
    assert_eq!(fixture.prefetches(), []);

    fixture.cluster.refuse("berth-prefetch");
    fixture.pass(120);
    assert_eq!(fixture.tick().await, []);
    fixture.cluster.refuse("nothing");
    fixture.tick().await;
    assert_eq!(fixture.prefetches(), [on_host_0(IMAGE)]);
}

#[tokio::test]
async fn a_host_with_the_image_is_preferred_but_not_waited_for_or_broken_up() {
    let fixture = Fixture::new(4, "").await;
    fixture.cache("host-2", &[IMAGE]).await;
    assert_eq!(fixture.host_of("a", whole_host(IMAGE)).await, "host-2");
    assert_eq!(fixture.host_of("b", whole_host(IMAGE)).await, "host-0");

    assert_eq!(fixture.host_of("c", json!({})).await, "host-1");
    fixture.cache("host-3", &[IMAGE]).await;
    assert_eq!(
        fixture.host_of("d", json!({"image": IMAGE})).await,
        "host-1"
    );
}

#[tokio::test]
async fn a_group_prefers_hosts_that_all_have_the_default_image() {
    let fixture = Fixture::new(4, "").await;
    let catalogue = Settings::parse("").unwrap().catalogue;
    let image = catalogue
        .default_image(catalogue.get("p5.48xlarge").unwrap())
        .unwrap();
    for host in ["host-1", "host-3"] {
        fixture.cache(host, &[&image.reference]).await;
    }
    let record = fixture.reserve("one", "group", json!({"nodes": 2})).await;
    let hosts = Vec::from_iter(record.summary.seats().iter().map(|seat| seat.host.as_str()));
    assert_eq!(hosts, ["host-1", "host-3"]);
}

#[tokio::test]
async fn only_a_login_on_one_hosts_network_makes_a_reservation_active_before_its_probe() {
    for (gpu_count, nodes, has_logged_in, status) in [
        (8, 1, true, Status::Active),
        (8, 1, false, Status::Preparing),
        (1, 1, true, Status::Preparing),
        (8, 2, true, Status::Preparing),
    ] {
        let fixture = Fixture::new(2, "").await;
        let request = json!({"reservation_id": "a", "gpu_type": "h100", "gpu_count": gpu_count, "nodes": nodes, "github_user": "1"});
        fixture.send("one", request).await;
        for pod in fixture.cluster.pods(&["h100".into()]).await.unwrap().pods {
            fixture.cluster.start_shell(&pod.object, has_logged_in);
        }
        fixture.tick().await;
        assert_eq!(fixture.status("a").await, status, "{gpu_count} on {nodes}");
    }
}

#[tokio::test]
async fn grants_that_are_committed_together_count_against_a_quota_together() {
    let fixture = Fixture::new(4, "limits.gpus_per_user = 13").await;
    let batch =
        Vec::from_iter((0..25).map(|number| {
            Delivery {
                message_id: number.to_string().into(),
                sender: Some(["one", "two"][number % 2].into()),
                body: json!({"gpu_type": "h100", "gpu_count": 1 + number % 2, "github_user": "1"})
                    .to_string(),
                receive_count: 1,
            }
        }));
    assert!(fixture.engine.process(&batch).await.unwrap().is_empty());
    let live = fixture
        .engine
        .service
        .queries()
        .live(&"h100".into())
        .await
        .unwrap();
    assert_eq!(
        Vec::from_iter(live.held_by_owner().into_values()),
        [13 * 7, 12 * 7]
    );
    let repair = fixture.store.repair().await.unwrap();
    assert_eq!(repair.rebuilt, [], "the head and the usage are right");
}

#[test]
fn a_wake_up_that_is_only_to_follow_never_hides_another() {
    let plain = WakeUp::for_pools(["h100".into()]);
    let following = WakeUp {
        is_only_to_follow: true,
        ..plain.clone()
    };
    for (both, expected) in [
        ([&following, &following], &following),
        ([&following, &plain], &plain),
        ([&plain, &following], &plain),
    ] {
        let mut all = WakeUp::default();
        both.into_iter()
            .for_each(|wake_up| all.add(wake_up.clone()));
        assert_eq!(all, *expected);
    }
}
