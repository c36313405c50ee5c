use serde_json::json;

use crate::{Installation, ONE, TWO};

/// Every page's ids, with a space between pages.
async fn pages(installation: &Installation, query: &str) -> String {
    let mut all = String::new();
    let mut cursor = String::new();
    loop {
        let page = installation
            .get(ONE, &format!("/v1/reservations?{query}{cursor}"))
            .await;
        all.extend(
            page["reservations"]
                .as_array()
                .unwrap()
                .iter()
                .map(|one| one["reservation_id"].as_str().unwrap()),
        );
        let Some(next) = page["next_cursor"].as_str() else {
            return all.trim_end().to_owned();
        };
        (cursor, all) = (format!("&cursor={next}"), all + " ");
    }
}

#[tokio::test]
async fn pages_hold_each_match_once_with_the_live_ones_first() {
    let installation = Installation::new().await;
    for id in ["a", "b", "c", "d", "e", "f", "g", "h"] {
        installation
            .reserve(
                if "ch".contains(id) { TWO } else { ONE },
                id,
                json!({"name": id}),
            )
            .await;
    }
    for (caller, id) in [(ONE, "e"), (TWO, "c"), (ONE, "a"), (ONE, "f")] {
        installation
            .call(caller, &format!("POST /v1/reservations/{id}/cancel"), "")
            .await;
    }
    installation.settle().await;
    for (query, expected) in [
        ("limit=100", "gdbfae"),
        ("limit=1", "g d b f a e"),
        ("limit=3&everyone=true", "hgd bfa ce"),
        ("status=active", "db"),
        ("status=queued,Cancelled&limit=2", "gf ae"),
        ("everyone=true&user_id=two", "hc"),
        ("name=a", "a"),
        ("gpu_type=H100", "gdbfae"),
        ("gpu_type=t4", ""),
    ] {
        assert_eq!(pages(&installation, query).await, expected, "{query}");
    }
    let last = &installation.get(TWO, "/v1/reservations").await["reservations"][0]["waiting"];
    assert!(
        last["position"] == 2 && last["estimated_start"].is_string(),
        "{last}"
    );
}
