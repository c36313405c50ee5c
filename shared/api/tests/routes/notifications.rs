//! Events, preferences, keep and shorten.

use berth_core::identity::Caller;

use super::*;

#[tokio::test]
async fn callers_get_their_own_events_in_the_form_that_receivers_do() {
    let berth = Installation::new().await;
    berth.reserve(ONE, "a", json!({})).await;
    berth.settle().await;
    berth
        .call(
            ADMIN,
            "POST /v1/reservations/a/cancel",
            json!({"reason": "cables"}),
        )
        .await;

    let mut cursor = "since=2020-01-01T00:00:00Z".to_owned();
    let mut events = Vec::new();
    loop {
        let page = berth.get(ONE, &format!("/v1/events?{cursor}")).await;
        events.extend(page["events"].as_array().unwrap().clone());
        let Some(next) = page["next_cursor"].as_str() else {
            break;
        };
        cursor = format!("cursor={}", next.replace('#', "%23"));
    }
    let queries = berth.engine.service.queries();
    let stored = queries
        .notifications(&ONE.into(), jiff::Timestamp::UNIX_EPOCH, None, 10)
        .await
        .unwrap()
        .0;
    assert_eq!(json!(events), json!(stored));
    assert_eq!(
        [
            &events[0]["event"],
            &events[1]["event"],
            &events[1]["message"]
        ],
        ["ready", "ended", "Cancelled by an admin: cables"]
    );
    assert_eq!(berth.get(ADMIN, "/v1/events").await["events"], json!([]));
    let later = format!("/v1/events?since={}", events[1]["at"].as_str().unwrap());
    assert_eq!(berth.get(ONE, &later).await["events"], json!([events[1]]));

    let test = berth
        .engine
        .service
        .send_test(&Caller::named("ada"))
        .await
        .unwrap();
    assert_eq!(
        json!(berth_api::notification::Notification::from(test.clone())),
        json!(test)
    );
}

#[tokio::test]
async fn preferences_name_no_url_and_say_when_they_have_no_effect() {
    let berth = Installation::new().await;
    for (body, refusal) in [
        (
            json!({"webhook": "https://a.example"}),
            "422 invalid_request",
        ),
        (json!({"email": "https://a.example"}), "422 invalid_request"),
        (
            json!({"slack_member": "U012AB3CD", "events": ["redy"]}),
            "422 invalid_request",
        ),
        (json!({"email": "ada@example.com"}), "422 unsupported"),
    ] {
        assert_eq!(
            berth.refusal(ONE, "POST /v1/notify", &body).await,
            refusal,
            "{body}"
        );
    }
    let nothing = json!({"email": null, "slack_member": null, "events": null, "warnings": []});
    assert_eq!(berth.get(ONE, "/v1/notify").await, nothing);

    let (_, chosen) = berth
        .call(
            ONE,
            "POST /v1/notify",
            json!({"slack_member": "U012AB3CD", "events": []}),
        )
        .await;
    assert_eq!(
        (&chosen["events"], &chosen["warnings"][0]["code"]),
        (&json!([]), &json!("unsupported"))
    );
    assert_eq!(berth.get(TWO, "/v1/notify").await, nothing);
}

#[tokio::test]
async fn keep_and_shorten_are_bounded_and_need_their_rights() {
    let berth = Installation::new().await;
    berth.reserve(ONE, "a", json!({"duration_hours": 24})).await;
    let [keep, shorten] =
        ["keep", "shorten"].map(|change| format!("POST /v1/reservations/a/{change}"));
    assert_eq!(berth.refusal(ONE, &keep, "").await, "422 invalid_request");
    berth.settle().await;
    for (caller, line, body, refusal) in [
        (TWO, &keep, json!({}), "403 forbidden"),
        (ONE, &keep, json!({"keep_hours": 13}), "422 over_limit"),
        (ONE, &keep, json!({"hours": 1}), "422 unknown_field"),
        (ONE, &shorten, json!({"reason": "mine"}), "403 forbidden"),
        (
            ADMIN,
            &shorten,
            json!({"reason": " "}),
            "422 invalid_request",
        ),
        (
            ADMIN,
            &shorten,
            json!({"reason": "why", "notice_hours": 1e6}),
            "422 invalid_request",
        ),
    ] {
        assert_eq!(
            berth.refusal(caller, line, &body).await,
            refusal,
            "{line} {body}"
        );
    }
    assert!(berth.call(ONE, &keep, "").await.1["kept_until"].is_string());
    let (_, shortened) = berth
        .call(ADMIN, &shorten, json!({"reason": "a release"}))
        .await;
    assert!(
        (shortened["duration_hours"].as_f64().unwrap() - 0.5).abs() < 0.1,
        "{shortened}"
    );

    let extend = (
        "POST /v1/reservations/a/extend",
        json!({"extension_hours": 1}),
    );
    assert_eq!(
        berth.refusal(ONE, extend.0, &extend.1).await,
        "403 forbidden"
    );
    let (status, extended) = berth.call(ADMIN, extend.0, &extend.1).await;
    let warnings = extended["details"]["warnings"].as_array().unwrap();
    assert!(
        warnings
            .iter()
            .all(|warning| warning["code"] != "shortened"),
        "{status} {warnings:?}"
    );
}
