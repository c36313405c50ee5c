//! The client's messages, through the real engine in memory.
#![allow(clippy::unwrap_used)]
// The engine's futures nest deeper than the default allows.
#![recursion_limit = "256"]

use std::sync::{Arc, Mutex};

use berth_core::facts::Code;
use berth_core::reservation::{Record, Status};
use berth_core::settings::Settings;
use berth_engine::{Delivery, Engine, Trigger};
use berth_gpu_dev::group::GroupState;
use berth_sim::{MemoryTable, calm, released};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

const ADA: &str = "AROADEV:ada";
const GROUP: &str = "99999999-0000-4000-8000-000000000000";

struct Installation {
    engine: Engine,
    now: Arc<Mutex<Timestamp>>,
    sent: Mutex<u32>,
}

impl Installation {
    async fn new(settings: &str) -> Self {
        let hosts = [
            ("p5.48xlarge", 8, 32),
            ("p5.48xlarge", 8, 32),
            ("g4dn.2xlarge", 1, 0),
            ("c7i.8xlarge", 0, 0),
        ];
        let table = Arc::new(MemoryTable::default());
        let mut engine = calm::engine(table.clone(), calm::cluster(&hosts));
        berth_gpu_dev::install(&mut engine, table, None);
        engine
            .service
            .put_settings(settings, &Settings::parse(settings).unwrap())
            .await
            .unwrap();
        let now = Arc::new(Mutex::new(Timestamp::now()));
        let clock = Arc::clone(&now);
        engine.service.clock = Arc::new(move || *clock.lock().unwrap());
        Self {
            engine,
            now,
            sent: Mutex::default(),
        }
    }

    /// Each message is delivered twice.
    async fn send_as(&self, sender: &str, mut body: Value) {
        body["version"] = "0.7.16".into();
        body.as_object_mut()
            .unwrap()
            .entry("user_id")
            .or_insert("ada".into());
        *self.sent.lock().unwrap() += 1;
        let message_id = self.sent.lock().unwrap().to_string().into();
        let delivery = Delivery {
            message_id,
            sender: Some(sender.into()),
            body: body.to_string(),
            receive_count: 1,
        };
        assert_eq!(
            self.engine
                .process(&[delivery.clone(), delivery])
                .await
                .unwrap(),
            [""; 0],
            "{body}"
        );
    }

    async fn send(&self, body: Value) {
        self.send_as(ADA, body).await;
    }

    async fn tick(&self) {
        self.engine
            .reconcile(Trigger::Tick, std::time::Duration::ZERO)
            .await
            .unwrap();
    }

    async fn record(&self, id: &str) -> Option<Record> {
        self.engine
            .service
            .queries()
            .record(&id.into())
            .await
            .unwrap()
            .map(|stored| stored.value)
    }

    async fn status(&self, id: &str) -> Option<Status> {
        self.record(id).await.map(|record| record.summary.status())
    }
}

fn id(n: u32) -> String {
    format!("{n:08}-0000-4000-8000-000000000000")
}

fn reserve(n: u32, fields: Value) -> Value {
    let mut body = json!({
        "reservation_id": id(n), "gpu_type": "h100", "gpu_count": 1, "duration_hours": 2.0, "name": null,
        "created_at": "2027-01-04T09:00:00.000001", "status": "pending", "github_user": "1", "source_command": "reserve",
        "jupyter_enabled": false, "recreate_env": false, "no_persistent_disk": true, "preserve_entrypoint": false,
    });
    body.as_object_mut()
        .unwrap()
        .extend(fields.as_object().unwrap().clone());
    body
}

fn node(index: u32) -> Value {
    let name = format!("ring - Node {}/2", index + 1);
    let fields = json!({
        "is_multinode": true, "master_reservation_id": GROUP, "node_index": index, "total_nodes": 2, "gpu_count": 8,
        "total_gpu_count": 16, "name": name, "spot": false,
    });
    reserve(index, fields)
}

fn cancel(target: &str) -> Value {
    json!({"type": "cancellation", "reservation_id": target, "requested_at": "2027-01-04T09:00:00"})
}

#[tokio::test]
async fn a_group_is_one_record_and_a_cancel_of_any_node_ends_it_in_every_order() {
    for order in [
        [0, 1, 2],
        [0, 2, 1],
        [1, 0, 2],
        [1, 2, 0],
        [2, 0, 1],
        [2, 1, 0],
    ] {
        let installation = Installation::new("").await;
        let messages = [node(0), node(1), cancel(&id(1))];
        for step in order {
            installation.send(messages[step].clone()).await;
        }
        let summary = installation.record(GROUP).await.unwrap().summary;
        assert_eq!(
            (
                summary.status(),
                summary.resources.nodes,
                summary.name.as_deref()
            ),
            (Status::Cancelled, 2, Some("ring")),
            "{order:?}"
        );
        assert_eq!(
            (
                installation.status(&id(0)).await,
                installation.status(&id(1)).await
            ),
            (None, None)
        );
    }
}

#[tokio::test]
async fn a_group_with_a_message_missing_holds_nothing_and_fails() {
    let installation = Installation::new("").await;
    installation.send(node(1)).await;
    installation.tick().await;
    assert_eq!(installation.status(GROUP).await, None);

    *installation.now.lock().unwrap() += SignedDuration::from_secs(60);
    installation.tick().await;
    installation.send(node(0)).await;

    assert!(
        installation
            .record(GROUP)
            .await
            .unwrap()
            .refusal()
            .unwrap()
            .message
            .contains("only 1 of the group's 2")
    );
}

#[tokio::test]
async fn extending_each_node_in_turn_extends_the_group_once() {
    let installation = Installation::new("").await;
    installation.send(node(0)).await;
    installation.send(node(1)).await;
    // One is refused, and must not count as time that the other node can catch up on.
    for (node, hours, lease) in [
        (0, 1, 3),
        (1, 1, 3),
        (1, 2, 5),
        (0, 3, 6),
        (0, 9999, 6),
        (1, 2, 7),
    ] {
        let by_command = json!({
            "action": "extend_reservation",
            "reservation_id": id(node),
            "extension_hours": hours,
        });
        let by_sdk = json!({"type": "extend", "reservation_id": id(node), "extend_hours": hours});
        installation
            .send(if node == 0 { by_command } else { by_sdk })
            .await;
        assert_eq!(
            installation
                .record(GROUP)
                .await
                .unwrap()
                .summary
                .resources
                .lease
                .as_hours(),
            lease
        );
    }
}

#[tokio::test]
async fn what_berth_lacks_is_refused_in_words_or_warned_of() {
    let installation = Installation::new("").await;
    let lacking = [
        (json!({"dockerfile": "A".repeat(900_000)}), "Dockerfile"),
        (json!({"jupyter_enabled": true}), "Jupyter"),
        (json!({"ref": "pr/1"}), "--ref"),
        (json!({"preserve_entrypoint": true}), "entrypoint"),
        (json!({"disk_name": "work"}), "no storage"),
        (json!({"github_user": ""}), "Nobody could log in"),
        (json!({"user_id": "bo"}), "not the name that AWS has"),
    ];
    for ((fields, words), n) in lacking.into_iter().zip(10..) {
        installation.send(reserve(n, fields)).await;
        let record = installation.record(&id(n)).await.unwrap();
        assert!(
            record.refusal().unwrap().message.contains(words) && record.summary.user_id == "ada",
            "{record:?}"
        );
    }

    installation
        .send(reserve(
            1,
            json!({"ref": "none", "recreate_env": true, "no_persistent_disk": false, "novel": 1}),
        ))
        .await;
    let record = installation.record(&id(1)).await.unwrap();
    assert_eq!(record.summary.status(), Status::Preparing);
    assert_eq!(
        record.warnings().map(|note| note.code).collect::<Vec<_>>(),
        [Code::IgnoredField; 3]
    );
}

#[tokio::test]
async fn the_clients_own_type_names_are_served() {
    let installation = Installation::new("").await;
    for (n, gpu_type, host) in [(1, "t4-small", "host-2"), (2, "cpu-spot", "host-3")] {
        installation
            .send(reserve(n, json!({"gpu_type": gpu_type})))
            .await;
        let record = installation.record(&id(n)).await.unwrap();
        assert_eq!(
            (&*record.summary.seats()[0].host, record.warnings().count()),
            (host, 0)
        );
    }
}

#[tokio::test]
async fn only_the_first_of_two_reservations_gets_the_default_disk() {
    let installation = Installation::new("storage.class = 'gp3'").await;
    for (n, disk) in [(1, Some("default")), (2, None)] {
        installation
            .send(reserve(n, json!({"no_persistent_disk": false})))
            .await;
        let summary = installation.record(&id(n)).await.unwrap().summary;
        assert_eq!(
            (summary.status(), summary.resources.disk.as_deref()),
            (Status::Preparing, disk)
        );
    }
}

#[tokio::test]
async fn a_stranger_can_neither_join_nor_cancel_a_group() {
    let installation = Installation::new("").await;
    installation.send(node(0)).await;
    let as_bo = |mut body: Value| {
        body["user_id"] = "bo".into();
        body
    };
    installation
        .send_as("AROADEV:bo", as_bo(reserve(7, node(1))))
        .await;
    assert_eq!(installation.status(GROUP).await, None);

    installation.send(node(1)).await;
    for target in [&id(0), GROUP, "0"] {
        installation
            .send_as("AROADEV:bo", as_bo(cancel(target)))
            .await;
    }
    installation.send(cancel("0000000")).await;
    assert_eq!(installation.status(GROUP).await, Some(Status::Preparing));
    installation.send(cancel("00000001")).await;
    assert_eq!(installation.status(GROUP).await, Some(Status::Cancelled));
}

#[tokio::test]
async fn a_group_that_a_released_version_was_gathering_is_still_known() {
    let stored = || {
        let table = Arc::new(released::table().unwrap());
        let mut engine = calm::engine(table.clone(), calm::cluster(&[]));
        berth_gpu_dev::install(&mut engine, table, None);
        engine.service.clock = Arc::new(|| released::TIME + SignedDuration::from_mins(2));
        Installation {
            engine,
            now: Arc::default(),
            sent: Mutex::default(),
        }
    };
    let installation = stored();
    installation.tick().await;
    assert!(
        installation
            .record(GROUP)
            .await
            .unwrap()
            .refusal()
            .unwrap()
            .message
            .contains("only 1 of the group's 2")
    );

    let installation = stored();
    installation
        .send_as("000000000000", cancel(&id(1)[..8]))
        .await;
    assert!(
        installation
            .engine
            .service
            .queries()
            .is_cancelled_early(&GROUP.into(), &"user:ada".into())
            .await
            .unwrap()
    );

    let item = released::items()
        .unwrap()
        .into_iter()
        .find(|item| item.key.sort == "gpu-dev")
        .unwrap();
    assert_eq!(
        json!(item.read::<GroupState>().unwrap().value),
        item.read::<Value>().unwrap().value
    );
}
