//! Money, teams and the fleet in usage reports.

use std::sync::atomic::{AtomicI64, Ordering};

use jiff::{SignedDuration, Timestamp};

use super::*;

/// Two hosts at 56 an hour, for the last two hours of January and the first two of February. ONE holds
/// a host throughout, and TWO half of the other for the first hour.
async fn four_hours() -> Installation {
    let start: Timestamp = "2027-01-31T22:00:00Z".parse().unwrap();
    let hours = Arc::new(AtomicI64::new(0));
    let passed = Arc::clone(&hours);
    let berth = Installation::on_clock(
        2,
        Arc::new(move || start + SignedDuration::from_hours(passed.load(Ordering::Relaxed))),
    )
    .await;
    berth
        .configure(&format!(
            "prices = {{ 'p5.48xlarge' = 56 }}\nteams.vision.members = ['{ONE}']"
        ))
        .await;
    assert_eq!(
        berth.reserve(ONE, "long", json!({})).await["price_per_hour"],
        Value::Null
    );
    berth
        .reserve(
            TWO,
            "short",
            json!({"gpu_count": 4, "duration_hours": 3, "name": "probe"}),
        )
        .await;
    berth.settle().await;
    assert_eq!(
        berth.get(TWO, "/v1/reservations/short").await["price_per_hour"],
        28.0
    );
    hours.store(1, Ordering::Relaxed);
    berth
        .call(TWO, "POST /v1/reservations/short/cancel", "")
        .await;
    berth.settle().await;
    hours.store(4, Ordering::Relaxed);
    berth.settle().await;
    berth
}

fn columns(rows: &Value, names: &[&str]) -> Value {
    rows.as_array()
        .unwrap()
        .iter()
        .map(|row| Value::from_iter(names.iter().map(|name| row[name].clone())))
        .collect()
}

#[tokio::test]
async fn the_rows_and_what_nobody_held_add_up_to_the_fleet() {
    let berth = four_hours().await;
    let usage = berth.get(TWO, "/v1/usage").await;
    assert_eq!(
        columns(
            &usage["rows"],
            &[
                "user_id",
                "asked_gpu_hours",
                "gpu_hours",
                "busy_gpu_hours",
                "cost"
            ]
        ),
        json!([
            ["one", 32.0, 32.0, 32.0, 224.0],
            ["two", 12.0, 4.0, 4.0, 28.0]
        ])
    );
    let fleet = ["gpu_hours", "cost", "unheld_gpu_hours", "unheld_cost"];
    assert_eq!(
        columns(&usage["fleet"], &fleet),
        json!([[64.0, 448.0, 28.0, 196.0]])
    );
    assert_eq!(usage["fleet_since"], "2027-01-31T22:00:00Z");

    let part = berth
        .get(
            TWO,
            "/v1/usage?since=2027-01-31T22:30:00Z&until=2027-02-01T00:30:00Z",
        )
        .await;
    assert_eq!(
        columns(&part["fleet"], &fleet),
        json!([[32.0, 224.0, 14.0, 98.0]])
    );

    let months = berth.get(TWO, "/v1/usage/months?by=team").await["months"].clone();
    assert_eq!(
        columns(&months, &["since"]),
        json!([["2027-01-01T00:00:00Z"], ["2027-02-01T00:00:00Z"]])
    );
    assert_eq!(
        columns(&months[0]["rows"], &["team", "owner", "cost"]),
        json!([["vision", "", 112.0], [null, "", 28.0]])
    );
    assert_eq!(
        columns(&months[0]["fleet"], &fleet),
        json!([[32.0, 224.0, 12.0, 84.0]])
    );
    assert_eq!(
        columns(&months[1]["fleet"], &fleet),
        json!([[32.0, 224.0, 16.0, 112.0]])
    );
}

#[tokio::test]
async fn one_users_or_teams_report_has_only_their_rows_and_no_fleet() {
    let berth = four_hours().await;
    for (filter, row) in [
        ("user=two", json!(["short", "probe", null])),
        ("user=AROADEV:one", json!(["long", null, "vision"])),
        ("team=vision", json!(["long", null, "vision"])),
    ] {
        let usage = berth
            .get(ONE, &format!("/v1/usage?by=reservation&{filter}"))
            .await;
        assert_eq!(
            columns(&usage["rows"], &["reservation_id", "name", "team"]),
            json!([row])
        );
        assert_eq!(usage["fleet"], json!([]));
    }
    for query in ["by=reservation", "by=owner", "since=2030-01-01T00:00:00Z"] {
        assert_eq!(
            berth
                .refusal(ONE, &format!("GET /v1/usage/months?{query}"), "")
                .await,
            "422 invalid_request"
        );
    }
}
