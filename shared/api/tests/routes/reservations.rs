use berth_engine::Delivery;
use serde_json::{Value, json};

use crate::{ADMIN, Installation, ONE, TWO, request};

#[tokio::test]
async fn every_route_refuses_a_request_without_an_identity() {
    let installation = Installation::new().await;
    let document = installation.get(ONE, "/v1/openapi.json").await;
    let mut lines = vec!["GET /v1/openapi.json".to_owned()];
    for (path, methods) in document["paths"].as_object().unwrap() {
        let path = path.replace(['{', '}'], "");
        lines.extend(
            methods
                .as_object()
                .unwrap()
                .keys()
                .map(|method| format!("{} {path}", method.to_uppercase())),
        );
    }
    assert!(lines.len() > 12);
    for line in lines {
        assert_eq!(
            installation.refusal("", &line, "{}").await,
            "401 unauthenticated",
            "{line}"
        );
    }
}

#[tokio::test]
async fn a_repeat_is_the_same_reservation_and_a_reused_id_is_refused() {
    let installation = Installation::new().await;
    let first = installation.reserve(ONE, "a", json!({})).await;
    let (status, again) = installation
        .call(ONE, "POST /v1/reservations", request("a", json!({})))
        .await;
    assert_eq!((status, &again["created_at"]), (200, &first["created_at"]));
    assert_eq!(
        installation
            .refusal(TWO, "POST /v1/reservations", request("a", json!({})))
            .await,
        "409 id_taken"
    );

    let line = "POST /v1/reservations idempotency-key=k";
    let body = request("", json!({"reservation_id": null}));
    let mut replies = Vec::new();
    for caller in [ONE, ONE, TWO] {
        let (status, reply) = installation.call(caller, line, &body).await;
        replies.push((status, reply["reservation_id"].clone()));
    }
    assert_eq!([replies[0].0, replies[1].0, replies[2].0], [201, 200, 201]);
    assert!(replies[0].1 == replies[1].1 && replies[0].1 != replies[2].1);
}

#[tokio::test]
async fn a_dry_run_stores_nothing_and_a_refusal_leaves_its_record() {
    let installation = Installation::new().await;
    let (_, rehearsed) = installation
        .call(
            ONE,
            "POST /v1/reservations?dry_run=true",
            request("a", json!({})),
        )
        .await;
    assert_eq!(
        (&rehearsed["status"], &rehearsed["hosts"][0]["efa_devices"]),
        (&json!("preparing"), &json!(32))
    );
    let misspelt = request("a", json!({"gpus": 8}));
    assert_eq!(
        installation
            .refusal(ONE, "POST /v1/reservations?dry_run=true", &misspelt)
            .await,
        "422 unknown_field"
    );
    assert_eq!(
        installation
            .refusal(
                ONE,
                "POST /v1/reservations?dryrun=true",
                request("a", json!({}))
            )
            .await,
        "422 invalid_request"
    );
    assert_eq!(
        installation.get(ONE, "/v1/reservations").await["reservations"],
        json!([])
    );

    for _ in 0..2 {
        let (status, problem) = installation
            .call(ONE, "POST /v1/reservations", &misspelt)
            .await;
        assert_eq!((status, &problem["reservation_id"]), (422, &json!("a")));
    }
    assert_eq!(
        installation.get(ONE, "/v1/reservations/a").await["details"]["reason"]["code"],
        "unknown_field"
    );
}

#[tokio::test]
async fn a_dry_run_under_a_used_id_answers_as_the_real_call_does() {
    let installation = Installation::new().await;
    installation.reserve(ONE, "taken", json!({})).await;
    installation.settle().await;
    installation
        .call(
            ONE,
            "POST /v1/reservations",
            request("refused", json!({"gpus": 8})),
        )
        .await;
    installation
        .call(ONE, "POST /v1/reservations/overtaken/cancel", "")
        .await;
    for (caller, body, expected) in [
        (TWO, request("taken", json!({})), json!(409)),
        (ONE, request("taken", json!({"gpu_count": 1})), json!(409)),
        (ONE, request("taken", json!({})), json!("active")),
        (ONE, request("refused", json!({"gpus": 8})), json!(422)),
        (ONE, request("overtaken", json!({})), json!("cancelled")),
    ] {
        for line in [
            "POST /v1/reservations?dry_run=true",
            "POST /v1/reservations",
        ] {
            assert_eq!(
                installation.call(caller, line, &body).await.1["status"],
                expected,
                "{line} {body}"
            );
        }
    }
}

#[tokio::test]
async fn an_id_too_long_for_the_table_is_refused() {
    let installation = Installation::new().await;
    let path = format!("/v1/reservations/a{}", "-".repeat(3000));
    for line in [
        format!("GET {path}"),
        format!("GET {path}/event"),
        format!("POST {path}/cancel"),
    ] {
        assert_eq!(
            installation.refusal(ONE, &line, "").await,
            "422 invalid_request"
        );
    }
}

#[tokio::test]
async fn a_stranger_sees_who_holds_what_and_can_change_nothing() {
    let installation = Installation::new().await;
    installation
        .reserve(
            ONE,
            "a",
            json!({"env": {"TOKEN": "hunter2"}, "image": "private/image"}),
        )
        .await;
    installation.settle().await;
    let own = installation.get(ONE, "/v1/reservations/a").await;
    let seen = installation.get(TWO, "/v1/reservations/a").await;
    assert_eq!(own["details"]["connection"]["endpoints"][0]["port"], 2222);
    assert_eq!(
        (&seen["user_id"], &seen["expires_at"], &seen["details"]),
        (&json!("one"), &own["expires_at"], &Value::Null)
    );
    for path in [
        "reservations/a",
        "reservations?everyone=true",
        "hosts",
        "usage",
        "availability",
    ] {
        let text = installation
            .get(TWO, &format!("/v1/{path}"))
            .await
            .to_string();
        assert!(
            ![
                "TOKEN",
                "hunter2",
                "ssh-ed25519",
                "private/image",
                "\"port\""
            ]
            .iter()
            .any(|secret| text.contains(secret))
        );
    }
    for (line, body) in [
        ("POST /v1/reservations/a/cancel", json!({"user_id": ONE})),
        (
            "POST /v1/reservations/a/cancel berth-user-id=AROADEV:one",
            json!({}),
        ),
        (
            "POST /v1/reservations/a/extend",
            json!({"extension_hours": 1}),
        ),
        ("POST /v1/reservations/a/keys", json!({"github_user": "2"})),
        ("GET /v1/reservations/a/event", json!({})),
        ("POST /v1/hosts/host-0/drain", json!({})),
        ("POST /v1/hosts/host-0/restore", json!({})),
    ] {
        assert_eq!(
            installation.refusal(TWO, line, body).await,
            "403 forbidden",
            "{line}"
        );
    }
    assert_eq!(installation.get(ONE, "/v1/reservations/a").await, own);
    let for_admin = installation
        .get(ADMIN, "/v1/reservations/a/event")
        .await
        .to_string();
    assert!(for_admin.contains("TOKEN") && !for_admin.contains("hunter2"));
}

#[tokio::test]
async fn a_trusted_sender_acts_for_the_user_it_names() {
    let installation = Installation::new().await;
    assert_eq!(
        installation
            .reserve("AIDABOT", "a", json!({"user_id": "x"}))
            .await["owner"],
        "user:x"
    );
    assert_eq!(
        installation
            .refusal(
                "AIDABOT",
                "POST /v1/reservations/a/cancel berth-user-id=y",
                ""
            )
            .await,
        "403 forbidden"
    );
    assert_eq!(
        installation
            .call(
                "AIDABOT",
                "POST /v1/reservations/a/cancel berth-user-id=x",
                ""
            )
            .await
            .1["status"],
        "cancelled"
    );
}

#[tokio::test]
async fn an_extension_counts_once_for_each_key_and_never_delays_the_next() {
    let installation = Installation::new().await;
    installation
        .reserve(ONE, "a", json!({"nodes": 2, "duration_hours": 1}))
        .await;
    installation.settle().await;
    let line = |key| format!("POST /v1/reservations/a/extend idempotency-key={key}");
    let body = json!({"extension_hours": 1});
    for (key, hours) in [(1, 2.0), (1, 2.0), (2, 3.0)] {
        assert_eq!(
            installation.call(ONE, &line(key), &body).await.1["duration_hours"],
            hours
        );
    }
    assert_eq!(
        installation.reserve(TWO, "b", json!({})).await["waiting"]["position"],
        1
    );
    assert_eq!(
        installation.refusal(ONE, &line(3), &body).await,
        "409 would_delay"
    );
}

#[tokio::test]
async fn an_event_replays_as_one_new_reservation_of_the_same_request() {
    let installation = Installation::new().await;
    installation
        .reserve(
            ONE,
            "a",
            json!({"env": {"X": "$é"}, "efa": "off", "duration_hours": 0.1, "name": "n"}),
        )
        .await;
    let event = installation.get(ONE, "/v1/reservations/a/event").await;
    let text = |pointer: &str| {
        event["Records"][0]
            .pointer(pointer)
            .unwrap()
            .as_str()
            .unwrap()
            .to_owned()
    };
    let delivery = Delivery {
        message_id: text("/messageId").into(),
        sender: Some(text("/attributes/SenderId")),
        body: text("/body"),
        receive_count: 1,
    };
    assert!(
        installation
            .engine
            .process(&[delivery.clone(), delivery])
            .await
            .unwrap()
            .is_empty()
    );

    let list = installation.get(ONE, "/v1/reservations").await;
    let [copy, original] = &list["reservations"].as_array().unwrap()[..] else {
        panic!("{list}")
    };
    let record = async |one: &Value| {
        let record = installation
            .engine
            .service
            .queries()
            .record(&one["reservation_id"].as_str().unwrap().into())
            .await
            .unwrap()
            .unwrap()
            .value;
        (
            record.summary.resources,
            record.summary.name,
            record.workload.env,
            record.workload.keys,
        )
    };
    assert_eq!(record(copy).await, record(original).await);
}

#[tokio::test]
async fn every_error_is_a_problem_with_a_code() {
    let installation = Installation::new().await;
    installation.reserve(ONE, "a", json!({})).await;
    for (line, body, expected) in [
        ("GET /v2", "", "404 no_route"),
        ("DELETE /v1/reservations/a", "", "405 no_route"),
        ("GET /v1/reservations/b", "", "404 not_found"),
        ("GET /v1/reservations/%FF", "", "422 invalid_request"),
        ("GET /v1/reservations?cursor=x", "", "422 invalid_request"),
        (
            "GET /v1/reservations?status=running",
            "",
            "422 invalid_request",
        ),
        (
            "GET /v1/availability?duration_hours=NaN",
            "",
            "422 invalid_request",
        ),
        ("GET /v1/hosts?gpu_type=h101", "", "422 unknown_type"),
        (
            "GET /v1/usage?until=-009999-01-03T00:00:00Z",
            "",
            "422 invalid_request",
        ),
        ("POST /v1/reservations", "{", "422 invalid_request"),
        (
            "POST /v1/reservations",
            &" ".repeat(2 << 20),
            "422 over_limit",
        ),
        (
            "POST /v1/reservations",
            r#"{"type": "cancellation", "reservation_id": "a"}"#,
            "422 invalid_request",
        ),
        (
            "POST /v1/reservations/a/extend",
            r#"{"action": "cancellation"}"#,
            "422 invalid_request",
        ),
        (
            "POST /v1/reservations/b/cancel",
            r#"{"reservation_id": "a"}"#,
            "422 invalid_request",
        ),
    ] {
        assert_eq!(
            installation.refusal(ONE, line, body).await,
            expected,
            "{line}"
        );
    }
    assert_eq!(
        installation.get(ONE, "/v1/reservations/a").await["status"],
        "queued"
    );
}
