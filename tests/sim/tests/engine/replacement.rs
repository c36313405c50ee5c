//! A lost member's replacement, from the message to the pods.

use super::*;

#[tokio::test]
async fn a_group_gets_one_new_host_and_the_pool_stays_whole() {
    let fixture = Fixture::new(3, "").await;
    let before = fixture
        .reserve("one", "group", json!({"gpu_count": 8, "nodes": 2}))
        .await;
    let pods = async || fixture.cluster.pods(&["h100".into()]).await.unwrap().pods;
    let survivor = pods()
        .await
        .into_iter()
        .find(|pod| pod.view.rank == 0)
        .unwrap();
    fixture
        .cluster
        .change_hosts(|hosts| drop(hosts.remove("host-1")));
    fixture.tick().await;

    for sender in ["stranger", "one", "one"] {
        fixture
            .send(
                sender,
                json!({"type": "replace", "reservation_id": "group"}),
            )
            .await;
    }
    fixture
        .reserve("two", "later", json!({"gpu_count": 8}))
        .await;
    assert_eq!(fixture.settle().await, []);

    let after = fixture.record("group").await;
    let hosts: Vec<_> = after
        .summary
        .seats()
        .iter()
        .map(|seat| (seat.host.as_str(), seat.generation))
        .collect();
    assert_eq!(hosts, [("host-0", 0), ("host-2", 1)]);
    let [before, now] = [
        before.connection.unwrap(),
        after.connection.clone().unwrap(),
    ];
    assert_eq!(
        (&now.host_key, now.endpoints[1].address.as_str()),
        (&before.host_key, "host-2")
    );
    assert!(
        after.summary.allocation().unwrap().lost.is_empty() && pods().await.contains(&survivor)
    );
    assert_eq!(fixture.status("later").await, Status::Queued);

    fixture.pass(61);
    assert_eq!(fixture.settle().await, []);
    assert_eq!(
        (fixture.status("later").await, pods().await.len()),
        (Status::Active, 1)
    );
}
