//! Promises, bookings, windows and limits.

use std::sync::Arc;

use berth_store::table::{Key, Table, Write};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use crate::{ADMIN, Installation, ONE, TWO, request};

fn in_hours(hours: i64) -> Timestamp {
    Timestamp::from_second(Timestamp::now().as_second()).unwrap()
        + SignedDuration::from_hours(hours)
}

#[tokio::test]
async fn a_poll_gives_the_promise_of_the_first_reply_without_reading_the_pool() {
    let api = Installation::with_hosts(1).await;
    api.reserve(ONE, "running", json!({"gpu_count": 4})).await;
    api.settle().await;
    let first = api.reserve(TWO, "next", json!({})).await;
    assert!(first["waiting"]["estimated_start"].is_string());
    assert_eq!(
        first["waiting"]["alternatives"][0]["message"],
        "4 GPUs start now"
    );

    let table: Arc<dyn Table> = api.table.clone();
    let pool = table
        .all(Key {
            partition: "pool#h100".into(),
            sort: String::new(),
        })
        .await
        .unwrap();
    let others = pool
        .into_iter()
        .filter(|item| !item.key.sort.starts_with("calendar-waits#"));
    table
        .transact(others.map(|item| Write::Delete(item.key)).collect())
        .await
        .unwrap();
    assert_eq!(
        api.get(TWO, "/v1/reservations/next").await["waiting"],
        first["waiting"]
    );
}

#[tokio::test]
async fn a_start_beyond_the_longest_wait_is_said_at_once() {
    let api = Installation::with_hosts(1).await;
    api.configure("limits.longest_wait = '1h'").await;
    api.reserve(ONE, "running", json!({})).await;
    let late = api.reserve(TWO, "late", json!({})).await;
    assert_eq!(
        late["details"]["warnings"][0]["code"],
        "beyond_longest_wait"
    );
    let booked = api
        .reserve(TWO, "booked", json!({"start_at": in_hours(48)}))
        .await;
    assert_eq!(booked["details"]["warnings"], json!([]));
}

#[tokio::test]
async fn a_booking_is_shown_with_its_time_and_a_dry_run_takes_none() {
    let api = Installation::with_hosts(1).await;
    let fields = json!({"start_at": in_hours(10), "duration_hours": 2});
    let (status, preview) = api
        .call(
            ONE,
            "POST /v1/reservations?dry_run=true",
            request("demo", fields.clone()),
        )
        .await;
    assert_eq!(
        (status, &preview["waiting"]["estimated_start"]),
        (200, &fields["start_at"])
    );

    let booked = api.reserve(ONE, "demo", fields.clone()).await;
    assert_eq!(
        [&booked["start_at"], &booked["waiting"]["estimated_start"]],
        [&fields["start_at"]; 2]
    );
    assert_eq!(
        api.refusal(
            TWO,
            "POST /v1/reservations",
            request("rival", fields.clone())
        )
        .await,
        "409 not_free"
    );
    assert_eq!(
        api.refusal(ADMIN, "POST /v1/reservations/demo/promote", "")
            .await,
        "422 invalid_request"
    );

    let on_host = &api.get(TWO, "/v1/hosts").await["hosts"][0]["bookings"][0];
    assert_eq!(
        (&on_host["from"], &on_host["is_fixed"]),
        (&fields["start_at"], &json!(true))
    );
    let upcoming = &api.get(TWO, "/v1/availability").await["types"][0]["upcoming"][0];
    assert_eq!(
        (&upcoming["kind"], &upcoming["label"]),
        (&json!("booking"), &json!("one"))
    );
}

#[tokio::test]
async fn windows_are_for_admins_and_go_when_the_host_is_restored() {
    let api = Installation::new().await;
    let window = |more: Value| {
        let mut body =
            json!({"hosts": ["host-0", "host-1"], "from": in_hours(2), "until": in_hours(3)});
        body.as_object_mut()
            .unwrap()
            .extend(more.as_object().unwrap().clone());
        body
    };
    for (caller, more, refusal) in [
        (ONE, json!({}), "403 forbidden"),
        (
            ADMIN,
            json!({"hosts": ["host-0", "host-9"]}),
            "404 not_found",
        ),
        (ADMIN, json!({"hosts": []}), "404 not_found"),
        (
            ADMIN,
            json!({"hosts": [], "selector": {"rack": "7"}}),
            "404 not_found",
        ),
        (ADMIN, json!({"until": in_hours(1)}), "422 invalid_request"),
        (
            ADMIN,
            json!({"until": "9999-01-01T00:00:00Z"}),
            "422 invalid_request",
        ),
        (ADMIN, json!({"from": "tomorrow"}), "422 invalid_request"),
    ] {
        assert_eq!(
            api.refusal(caller, "POST /v1/hosts/drain", window(more))
                .await,
            refusal
        );
    }
    assert_eq!(
        api.get(ONE, "/v1/hosts").await["hosts"][0]["windows"],
        json!([])
    );

    let (status, drained) = api
        .call(ADMIN, "POST /v1/hosts/drain", window(json!({})))
        .await;
    assert_eq!(
        (status, &drained["hosts"][1]["closed"]),
        (200, &Value::Null)
    );
    let long = api.reserve(ONE, "long", json!({})).await;
    assert_eq!(
        long["waiting"]["estimated_start"],
        drained["hosts"][0]["windows"][0]["until"]
    );

    let (_, restored) = api.call(ADMIN, "POST /v1/hosts/host-1/restore", "").await;
    assert_eq!(restored["windows"], json!([]));
    api.settle().await;
    assert_eq!(
        api.get(ONE, "/v1/reservations/long").await["hosts"][0]["host"],
        "host-1"
    );
}

#[tokio::test]
async fn limits_count_the_callers_own_use_and_the_whole_teams() {
    let api = Installation::new().await;
    api.configure(
        "limits.gpus_per_user = 12\nteams.vision = { members = ['AROADEV:*'], gpus.h100 = 16 }",
    )
    .await;
    api.reserve(ONE, "own", json!({"gpu_count": 2})).await;
    api.reserve(TWO, "theirs", json!({})).await;
    api.settle().await;

    let limits = api.get(ONE, "/v1/limits").await;
    let line = |limit: &Value| {
        format!(
            "{} {:.0} of {}",
            limit["name"].as_str().unwrap(),
            limit["used"].as_f64().unwrap(),
            limit["limit"]
        )
    };
    assert_eq!(
        Vec::from_iter(limits["limits"].as_array().unwrap().iter().map(line)),
        [
            "gpus_per_user 2 of 12.0",
            "booked_gpu_hours 0 of 2000.0",
            "team_gpus 10 of 16.0",
            "fair_share 16 of 384.0"
        ]
    );
    assert_eq!(api.get(ADMIN, "/v1/limits").await["teams"], json!([]));
}
