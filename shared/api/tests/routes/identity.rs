//! Sessions whose names will not last.

use super::*;

const GENERATED: &str = "AROADEV:botocore-session-1798197855";

#[tokio::test]
async fn a_generated_session_name_is_warned_of_and_refused_only_by_the_setting() {
    let installation = Installation::new().await;
    let whoami = installation.get(GENERATED, "/v1/whoami").await;
    assert_eq!(
        (&whoami["owner"], &whoami["warnings"][0]["code"]),
        (&json!(GENERATED), &json!("generated_session"))
    );
    assert_eq!(
        installation.get(ONE, "/v1/whoami").await["warnings"],
        json!([])
    );
    let warning =
        &installation.reserve(GENERATED, "first", json!({})).await["details"]["warnings"][0];
    assert!(
        warning["message"]
            .as_str()
            .unwrap()
            .contains("Set role_session_name"),
        "{warning}"
    );

    installation
        .configure("access.refuse_generated_sessions = true\nstorage.class = 'gp3'")
        .await;
    for (line, body) in [
        ("POST /v1/reservations", request("second", json!({}))),
        ("POST /v1/disks", json!({"disk_name": "d"})),
    ] {
        assert_eq!(
            installation.refusal(GENERATED, line, body).await,
            "403 generated_session"
        );
    }
    assert_eq!(
        installation
            .call(GENERATED, "POST /v1/reservations/first/cancel", "")
            .await
            .0,
        200
    );
    installation.reserve(ONE, "third", json!({})).await;
}
