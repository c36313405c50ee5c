//! Nodes, Services and volumes that change under berth.

use berth_cluster::ObjectKind;
use berth_core::disk::Fault;
use berth_core::fleet::block::HostBlock;
use berth_core::ids::{DiskId, HostName};

use super::*;

async fn drain(fixture: &Fixture, host: &str) {
    let block = HostBlock::Drain {
        host: host.into(),
        reason: "drained".into(),
    };
    fixture
        .store
        .block_host(&"h100".into(), &block)
        .await
        .unwrap();
}

async fn closed(fixture: &Fixture, pool: &str) -> Vec<HostName> {
    let store = &fixture.store;
    store
        .pool(&pool.into(), &store.settings().await.unwrap().0)
        .await
        .unwrap()
        .pool
        .blocks
        .into_keys()
        .collect()
}

#[tokio::test]
async fn a_drain_ends_with_its_node_and_follows_it_to_another_pool() {
    let fixture = Fixture::new(3, "").await;
    for host in ["host-0", "host-1", "host-2"] {
        drain(&fixture, host).await;
    }
    fixture.cluster.change_hosts(|hosts| {
        hosts.remove("host-0");
        hosts.get_mut("host-1").unwrap().joined_at = Some(released::TIME);
    });
    fixture.tick().await;
    assert_eq!(closed(&fixture, "h100").await, ["host-2"]);

    fixture
        .configure("catalogue.types.'p5.48xlarge'.model = 'h200'")
        .await;
    fixture.tick().await;
    assert_eq!(
        (
            closed(&fixture, "h100").await,
            closed(&fixture, "h200").await
        ),
        (vec![], vec!["host-2".into()])
    );
}

#[tokio::test]
async fn a_host_that_changes_pool_is_lent_again_only_when_its_old_lease_has_ended() {
    let fixture = Fixture::new(1, "").await;
    fixture.reserve("one", "old", json!({"gpu_count": 8})).await;
    fixture
        .configure("catalogue.types.'p5.48xlarge'.model = 'h200'")
        .await;
    let new = fixture
        .reserve("two", "new", json!({"gpu_type": "h200", "gpu_count": 8}))
        .await;
    assert_eq!(
        [fixture.status("old").await, new.summary.status()],
        [Status::Active, Status::Queued]
    );

    fixture.pass(61);
    fixture.settle().await;
    fixture.settle().await;
    assert_eq!(fixture.status("new").await, Status::Active);
}

#[tokio::test]
async fn a_groups_deleted_service_is_made_again() {
    let fixture = Fixture::new(2, "").await;
    fixture.reserve("one", "group", json!({"nodes": 2})).await;
    let services = async || {
        let secrets_and_services = fixture
            .cluster
            .secrets_and_services(None)
            .await
            .unwrap()
            .into_iter();
        secrets_and_services
            .filter(|object| object.kind == ObjectKind::Service)
            .collect::<Vec<_>>()
    };
    let old = services().await.remove(0);
    fixture.cluster.delete(&old).await.unwrap();

    fixture.tick().await;

    assert_eq!(services().await[0].name, old.name);
    let history = fixture.record("group").await.history;
    let latest: Vec<_> = history[history.len() - 2..]
        .iter()
        .map(|event| event.note.code)
        .collect();
    assert_eq!(latest, [Code::ServiceLost, Code::Recovered]);
}

async fn fault(fixture: &Fixture, name: &str) -> Option<Fault> {
    fixture
        .store
        .disk(&DiskId {
            owner: "one".into(),
            name: name.into(),
        })
        .await
        .unwrap()
        .unwrap()
        .value
        .fault
}

#[tokio::test]
async fn a_volume_that_is_deleted_in_use_is_warned_of_and_shown_as_lost() {
    let fixture = Fixture::new(1, "").await;
    let record = fixture
        .reserve("one", "mine", json!({"disk_name": "home"}))
        .await;
    assert_eq!(fault(&fixture, "home").await, None);
    fixture
        .cluster
        .delete_volume(&record.summary.home().unwrap().pvc_name)
        .await
        .unwrap();

    fixture.tick().await;

    assert_eq!(fixture.warnings("mine").await[0], Code::DiskLost);
    assert_eq!(
        (fixture.status("mine").await, fault(&fixture, "home").await),
        (Status::Active, Some(Fault::Lost))
    );
}

#[tokio::test]
async fn a_copy_that_never_finishes_is_given_up() {
    let fixture = Fixture::new(1, "").await;
    let record = fixture
        .reserve("one", "first", json!({"disk_name": "home"}))
        .await;
    fixture
        .send(
            "one",
            json!({"type": "clone_disk", "source_disk": "home", "disk_name": "copy"}),
        )
        .await;
    // Without its source, the clone's claim is never bound.
    fixture
        .cluster
        .delete_volume(&record.summary.home().unwrap().pvc_name)
        .await
        .unwrap();
    fixture
        .reserve("one", "second", json!({"disk_name": "copy"}))
        .await;

    fixture.pass(23 * 60);
    fixture.settle().await;
    assert_eq!(
        (
            fault(&fixture, "copy").await,
            fixture.status("second").await
        ),
        (None, Status::Queued)
    );
    fixture.pass(61);
    fixture.settle().await;
    assert_eq!(fault(&fixture, "copy").await, Some(Fault::CopyFailed));
    assert!(
        fixture
            .record("second")
            .await
            .reason
            .unwrap()
            .message
            .contains("was never copied")
    );
}

#[tokio::test]
async fn deleted_copies_count_against_a_limit_until_they_are_erased() {
    let fixture = Fixture::new(1, "storage.disks_per_user = 2").await;
    fixture
        .reserve("one", "first", json!({"disk_name": "home"}))
        .await;
    let clone_and_delete = async |name: String| {
        fixture
            .send(
                "one",
                json!({"type": "clone_disk", "source_disk": "home", "disk_name": name}),
            )
            .await;
        fixture
            .send("one", json!({"type": "delete_disk", "disk_name": name}))
            .await;
        fixture
            .store
            .disk(&DiskId {
                owner: "one".into(),
                name,
            })
            .await
            .unwrap()
            .is_some()
    };
    for n in 0..14 {
        assert_eq!(clone_and_delete(format!("copy-{n}")).await, n < 12, "{n}");
    }
    fixture.pass(31 * 24 * 60);
    fixture.settle().await;
    assert!(clone_and_delete("later".into()).await);
}

#[tokio::test]
async fn the_first_settings_do_not_forget_a_pool_that_they_rename() {
    let store = berth_store::Store::new(Arc::new(MemoryTable::default()));
    let document = "catalogue.types.'p6-b200.48xlarge'.model = 'blackwell'";
    let settings = Settings::parse(document).unwrap();
    assert!(!settings.catalogue.pools().contains("b200"));
    store.put_settings(document, &settings).await.unwrap();
    assert!(store.settings().await.unwrap().1.contains("b200"));
}

#[tokio::test]
async fn a_service_that_a_late_start_step_makes_again_on_another_port_is_followed() {
    let fixture = Fixture::new(1, "").await;
    let record = fixture.reserve("one", "a", json!({})).await;
    let cluster = &fixture.cluster;
    let objects = cluster.secrets_and_services(None).await.unwrap();
    let old = objects
        .iter()
        .find(|object| object.kind == ObjectKind::Service)
        .unwrap();
    cluster.delete(old).await.unwrap();
    let manifest = berth_cluster::manifests::services(&record, cluster.installation()).remove(0);
    let new = cluster.create(&manifest.on_any_port()).await.unwrap();
    assert_ne!(new.node_port, old.node_port);

    fixture.tick().await;

    let connection = fixture.record("a").await.connection.unwrap();
    assert_eq!(Some(connection.endpoints[0].port), new.node_port);
    assert!(fixture.warnings("a").await.contains(&Code::PortChanged));
}
