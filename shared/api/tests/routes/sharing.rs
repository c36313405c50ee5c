//! Guests, their keys, and names in the place of ids.

use serde_json::{Value, json};

use crate::{Installation, ONE, TWO, request};

const KEYS: &str = "POST /v1/reservations/mine/keys";
const UNSHARE: &str = "POST /v1/reservations/mine/unshare";

fn new_key() -> String {
    berth_cluster::manifests::SshKeys::generate()
        .unwrap()
        .peer
        .public
}

async fn keys_of(berth: &Installation) -> Value {
    berth.get(ONE, "/v1/reservations/mine").await["details"]["ssh_public_keys"].clone()
}

#[tokio::test]
async fn a_guest_can_only_look_and_add_keys_and_those_go_with_them() {
    let berth = Installation::new().await;
    berth.reserve(ONE, "mine", json!({})).await;
    let own = keys_of(&berth).await;
    let theirs = json!({"ssh_public_keys": [new_key()]});
    assert_eq!(berth.refusal(TWO, KEYS, &theirs).await, "403 forbidden");
    assert_eq!(
        berth.refusal(ONE, KEYS, json!({"user": "two"})).await,
        "404 not_found"
    );

    assert_eq!(berth.call(ONE, KEYS, json!({"user": TWO})).await.0, 200);
    assert_eq!(berth.call(TWO, KEYS, &theirs).await.0, 200);
    berth
        .call(ONE, KEYS, json!({"user": "AROADEV:three"}))
        .await;
    // Being named as a guest makes nobody known.
    assert_eq!(
        berth.refusal(ONE, "GET /v1/users/three", "").await,
        "404 not_found"
    );
    assert_eq!(
        berth
            .call("AROADEV:three", UNSHARE, json!({"user": "three"}))
            .await
            .0,
        200
    );
    berth
        .call(ONE, KEYS, json!({"user": "AROADEV:three"}))
        .await;
    assert_ne!(keys_of(&berth).await, own);
    // A released client's list stays the caller's own.
    assert_eq!(
        berth.get(TWO, "/v1/reservations").await["reservations"],
        json!([])
    );
    let shared = berth.get(TWO, "/v1/reservations?shared=true").await;
    assert_eq!(shared["reservations"][0]["is_shared_with_you"], true);
    for (line, body) in [
        (KEYS, json!({"user": "AROADEV:four"})),
        (UNSHARE, json!({"user": "three"})),
        (UNSHARE, json!({"ssh_public_keys": own})),
        ("POST /v1/reservations/mine/cancel", json!({})),
        (
            "POST /v1/reservations/mine/extend",
            json!({"extension_hours": 1}),
        ),
    ] {
        assert_eq!(
            berth.refusal(TWO, line, body).await,
            "403 forbidden",
            "{line}"
        );
    }

    assert_eq!(
        berth.call(ONE, UNSHARE, json!({"user": "two"})).await.0,
        200
    );
    assert_eq!(keys_of(&berth).await, own);
    assert_eq!(berth.refusal(TWO, KEYS, &theirs).await, "403 forbidden");
}

#[tokio::test]
async fn a_key_can_be_revoked_unless_it_is_the_last() {
    let berth = Installation::new().await;
    berth.reserve(ONE, "mine", json!({})).await;
    let first = json!({"ssh_public_keys": keys_of(&berth).await});
    assert_eq!(
        berth.refusal(ONE, UNSHARE, &first).await,
        "422 invalid_request"
    );

    let second = new_key();
    berth
        .call(ONE, KEYS, json!({"ssh_public_keys": [second]}))
        .await;
    assert_eq!(berth.call(ONE, UNSHARE, &first).await.0, 200);
    assert_eq!(keys_of(&berth).await, json!([second]));
    assert_eq!(berth.refusal(ONE, UNSHARE, &first).await, "404 not_found");
}

#[tokio::test]
async fn a_name_finds_only_the_callers_one_reservation_with_it() {
    let berth = Installation::new().await;
    berth.reserve(ONE, "a", json!({"name": "dev"})).await;
    assert_eq!(
        berth.get(ONE, "/v1/reservations/dev").await["reservation_id"],
        "a"
    );
    assert_eq!(
        berth.refusal(TWO, "GET /v1/reservations/dev", "").await,
        "404 not_found"
    );
    berth.reserve(ONE, "b", json!({"name": "dev"})).await;
    assert_eq!(
        berth.refusal(ONE, "GET /v1/reservations/dev", "").await,
        "409 ambiguous_id"
    );
}

#[tokio::test]
async fn a_field_is_suggested_only_if_it_is_close() {
    let berth = Installation::new().await;
    for (field, is_close) in [("imgae", true), ("notify", false), ("command", false)] {
        let (_, problem) = berth
            .call(
                ONE,
                "POST /v1/reservations",
                request(field, json!({field: "x"})),
            )
            .await;
        assert_eq!(problem["code"], "unknown_field");
        assert_eq!(
            problem["detail"].as_str().unwrap().contains("Did you mean"),
            is_close,
            "{problem}"
        );
    }
}

#[tokio::test]
async fn a_guest_with_the_last_key_is_removed_and_the_owner_is_warned() {
    let berth = Installation::new().await;
    berth.reserve(ONE, "mine", json!({})).await;
    let own = json!({"ssh_public_keys": keys_of(&berth).await});
    let theirs = json!({"ssh_public_keys": [new_key()]});
    let is_warned = |reservation: &Value| {
        let warnings = reservation["details"]["warnings"].as_array().unwrap();
        warnings.iter().any(|warning| warning["code"] == "no_keys")
    };
    berth.call(ONE, KEYS, json!({"user": TWO})).await;
    berth.call(TWO, KEYS, &theirs).await;
    assert_eq!(berth.call(ONE, UNSHARE, &own).await.0, 200);
    let (_, problem) = berth.call(ONE, UNSHARE, &theirs).await;
    assert!(
        problem["detail"]
            .as_str()
            .unwrap()
            .contains("no key would be left")
    );

    let (status, unshared) = berth.call(ONE, UNSHARE, json!({"user": "two"})).await;
    assert_eq!((status, is_warned(&unshared)), (200, true));
    assert_eq!(keys_of(&berth).await, json!([]));
    assert!(!is_warned(&berth.call(ONE, KEYS, &own).await.1));
}

#[tokio::test]
async fn a_replay_has_no_key_of_a_guest_and_no_more_than_the_longest_lease() {
    let berth = Installation::new().await;
    berth.configure("limits.longest_lease = '2h'").await;
    berth
        .reserve(ONE, "mine", json!({"duration_hours": 2}))
        .await;
    let own = keys_of(&berth).await;
    for (caller, line, body) in [
        (
            ONE,
            "POST /v1/reservations/mine/extend",
            json!({"extension_hours": 1}),
        ),
        (ONE, KEYS, json!({"user": TWO})),
        (TWO, KEYS, json!({"ssh_public_keys": [new_key()]})),
    ] {
        assert_eq!(berth.call(caller, line, body).await.0, 200, "{line}");
    }
    let event = berth.get(ONE, "/v1/reservations/mine/event").await;
    let body: Value = serde_json::from_str(event["Records"][0]["body"].as_str().unwrap()).unwrap();
    assert_eq!(body["duration_hours"], 2.0);
    assert_eq!(body["ssh_public_keys"], own);
}
