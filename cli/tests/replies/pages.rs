//! Replies that come in pages, or are cut.

use serde_json::{Value, json};

use crate::{Api, refusal};

const NOW: &str = "2027-01-04T09:00:00Z";

fn host(name: &str, gpus: u32, omitted_bookings: u32) -> Value {
    let holder = json!({"reservation_id": name, "user_id": "ada", "is_yours": false, "status": "active",
        "gpu_type": "h100", "gpu_count": 8, "from": NOW, "until": "2027-01-04T12:00:00Z"});
    json!({"name": name, "gpu_type": "h100", "instance_type": "p5.48xlarge", "zone": "a", "gpus": gpus,
        "foreign_gpus": 0, "efa_devices": 32, "bookings": [holder], "omitted_bookings": omitted_bookings})
}

fn two_pages_of_hosts() -> Api {
    Api::start(|request| match request {
        "GET /v1/hosts?gpu_type=h100" => {
            json!({"now": NOW, "hosts": [host("first", 8, 2)], "next_cursor": "next"})
        }
        "GET /v1/hosts?gpu_type=h100&cursor=next" => {
            json!({"now": NOW, "hosts": [host("second", 6, 3)]})
        }
        _ => refusal(request),
    })
}

#[test]
fn every_page_of_hosts_is_shown_and_a_cut_is_named() {
    let api = two_pages_of_hosts();
    for line in ["timeline h100", "hosts --type h100 -o json"] {
        let ran = api.berth(line);
        assert!(
            ran.out.contains("first") && ran.out.contains("second"),
            "{ran:?}"
        );
        assert!(ran.err.contains("left out (5 bookings)"), "{ran:?}");
    }
}

#[test]
fn a_host_that_has_lost_gpus_is_not_shown_as_overfull() {
    let table = two_pages_of_hosts().berth("hosts --type h100").out;
    assert!(
        table.contains("8 of 8") && table.contains("8 (host reports 6)"),
        "{table}"
    );
}

fn usage(rows: &[(&str, u32)], next_cursor: Option<&str>) -> Value {
    let row = |(owner, hours): &(&str, u32)| {
        json!({"user_id": owner, "owner": owner, "gpu_type": "h100", "reservations": 1, "gpu_hours": hours,
            "node_hours": 1})
    };
    let rows: Vec<_> = rows.iter().map(row).collect();
    json!({"since": "2027-01-01T00:00:00Z", "until": NOW, "rows": rows, "next_cursor": next_cursor})
}

#[test]
fn usage_is_the_sum_of_its_pages() {
    let api = Api::start(|request| match request {
        "GET /v1/usage?paged=true" => usage(&[("ada", 5), ("bo", 4)], Some("next")),
        "GET /v1/usage?cursor=next" => usage(&[("bo", 3)], None),
        _ => refusal("Too many."),
    });
    let ran = api.berth("usage -o csv");
    let rows: Vec<_> = ran.out.lines().skip(1).collect();
    assert_eq!(
        rows,
        [
            r#""bo","bo","h100",2,7.0000,2.0000,0.0000,0.0000,"","","","""#,
            r#""ada","ada","h100",1,5.0000,1.0000,0.0000,0.0000,"","","","""#
        ],
        "{ran:?}"
    );
}

#[test]
fn a_page_of_usage_that_fails_leaves_no_sum() {
    let api = Api::start(|request| match request {
        "GET /v1/usage?paged=true" => usage(&[("ada", 5)], Some("next")),
        _ => refusal("No."),
    });
    let ran = api.berth("usage");
    assert_eq!((ran.status, &*ran.out), (Some(1), ""));
}
