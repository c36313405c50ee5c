use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use crate::{ADMIN, Installation, ONE, TWO};

fn time(value: &Value) -> Timestamp {
    value.as_str().unwrap().parse().unwrap()
}

#[tokio::test]
async fn a_drained_host_is_offered_to_nobody_until_it_is_restored() {
    let installation = Installation::new().await;
    let fits_now = async || {
        let offer = installation.get(ONE, "/v1/availability").await["types"][0].clone();
        let sizes = offer["sizes"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|size| size["waiting"].is_null());
        let gpus =
            sizes.map(|size| size["gpu_count"].as_u64().unwrap() * size["nodes"].as_u64().unwrap());
        (offer["free"].as_u64().unwrap(), gpus.collect::<Vec<_>>())
    };
    assert_eq!(fits_now().await, (16, vec![1, 2, 4, 8, 16]));
    installation
        .reserve(ONE, "a", json!({"gpu_count": 5}))
        .await;
    installation.settle().await;
    let (_, host) = installation
        .call(
            ADMIN,
            "POST /v1/hosts/host-1/drain",
            json!({"reason": "new\u{1b}fan"}),
        )
        .await;
    assert_eq!(
        host["closed"]["message"],
        "host-1 is closed: new\\u{1b}fan."
    );
    assert_eq!(fits_now().await, (3, vec![1, 2]));

    let waiting = installation.reserve(TWO, "b", json!({})).await["waiting"].clone();
    let bookings = installation.get(ONE, "/v1/hosts").await["hosts"][0]["bookings"].clone();
    assert_eq!(
        (&bookings[0]["user_id"], &bookings[1]["from"]),
        (&json!("one"), &waiting["estimated_start"])
    );
    assert_eq!(
        installation
            .call(ADMIN, "POST /v1/hosts/host-1/restore", "")
            .await
            .1["closed"],
        Value::Null
    );
    installation.settle().await;
    assert_eq!(
        installation.get(TWO, "/v1/reservations/b").await["hosts"][0]["host"],
        "host-1"
    );
    assert_eq!(
        installation
            .refusal(ADMIN, "POST /v1/hosts/host-2/drain", "")
            .await,
        "404 not_found"
    );
}

#[tokio::test]
async fn usage_is_the_time_held_inside_the_period() {
    let installation = Installation::new().await;
    installation.reserve(ONE, "a", json!({"nodes": 2})).await;
    installation.reserve(TWO, "never-starts", json!({})).await;
    installation.settle().await;
    installation
        .call(TWO, "POST /v1/reservations/never-starts/cancel", "")
        .await;
    let (_, ended) = installation
        .call(ONE, "POST /v1/reservations/a/cancel", "")
        .await;
    let start = time(&ended["started_at"]);
    let end = time(&ended["ended_at"]);
    let middle = start + end.duration_since(start) / 2;
    // First while its pods are stopping, and then from the ledger.
    for _ in 0..2 {
        for (since, held) in [
            (
                start - SignedDuration::from_hours(1),
                end.duration_since(start),
            ),
            (middle, end.duration_since(middle)),
        ] {
            let rows = installation
                .get(TWO, &format!("/v1/usage?since={since}"))
                .await["rows"]
                .clone();
            assert_eq!(
                (rows.as_array().unwrap().len(), &rows[0]["owner"]),
                (1, &json!(ONE))
            );
            assert!(
                (rows[0]["gpu_hours"].as_f64().unwrap() * 3600.0 / held.as_secs_f64() - 16.0).abs()
                    < 1e-6
            );
        }
        installation.settle().await;
    }
}
