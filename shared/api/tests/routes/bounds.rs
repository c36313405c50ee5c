//! Replies that grow with the fleet, the queue or the history.

use std::collections::BTreeSet;

use berth_api::capacity::Hosts;
use berth_api::reservation::{Reservation, Reservations, Status};
use berth_api::usage::Usage;
use berth_core::decide::{Lookups, Submission, intake};
use berth_core::identity::Caller;
use berth_core::request::Body;
use berth_store::{Basis, Store};
use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::{ADMIN, BOT, Installation, ONE, TWO, request};

/// The text that takes the most room in a reply: each character is escaped, and then escaped again.
fn bulky(number: usize) -> String {
    format!("{}{number:04}", "\u{1}".repeat(508))
}

/// A reply that Lambda would carry, with a quarter of its limit to spare.
async fn get_bounded<T: DeserializeOwned>(installation: &Installation, path: &str) -> T {
    let reply = installation.get(ONE, path).await;
    let size = json!({"body": reply.to_string()}).to_string().len();
    assert!(size < 4_500_000, "{path} gives {size} bytes");
    serde_json::from_value(reply).unwrap()
}

/// Queues r0, r1 and so on, with bulky names and owners. The route would plan the whole pool for
/// each.
async fn flood(installation: &Installation, count: usize, fields: Value) {
    let store = Store::new(installation.table.clone());
    let (settings, _) = store.settings().await.unwrap();
    let pool = store.pool(&"h100".into(), &settings).await.unwrap().pool;
    let request = Body::parse(&request("any", fields).to_string())
        .unwrap()
        .into_reserve()
        .command
        .request;
    for number in 0..count {
        let caller = Caller::named(&bulky(number));
        let id = format!("r{number}").into();
        let (_, owned_id) = store.record_and_owned_id(&id, &caller.owner).await.unwrap();
        let submission = Submission {
            job: None,
            id,
            name: Some(bulky(number)),
            caller,
            request: request.clone(),
        };
        let decision = intake(
            &submission,
            &Lookups::default(),
            &pool,
            &settings,
            installation.engine.service.now(),
        );
        store
            .commit(
                &decision,
                Basis::New {
                    owned_id: &owned_id,
                    disks: None,
                    pool: None,
                    job: None,
                },
                &settings,
            )
            .await
            .unwrap();
    }
}

#[tokio::test]
async fn a_long_queue_loses_its_last_bookings_and_no_host() {
    let installation = Installation::with_hosts(16).await;
    flood(&installation, 60, json!({"nodes": 16, "duration_hours": 1})).await;
    installation.settle().await;

    let reply: Hosts = get_bounded(&installation, "/v1/hosts").await;

    assert_eq!((reply.hosts.len(), reply.next_cursor), (16, None));
    let shown = reply.hosts[0].bookings.len();
    assert!((30..60).contains(&shown), "{shown}");
    for host in &reply.hosts {
        let ids: Vec<_> = host
            .bookings
            .iter()
            .map(|booking| booking.reservation_id.clone())
            .collect();
        assert_eq!(
            ids,
            (0..shown)
                .map(|number| format!("r{number}"))
                .collect::<Vec<_>>()
        );
        assert_eq!(
            (host.bookings[0].status, host.omitted_bookings as usize),
            (Status::Active, 60 - shown)
        );
    }
}

#[tokio::test]
async fn hosts_whose_holders_fill_a_reply_come_in_pages() {
    let installation = Installation::with_hosts(60).await;
    flood(&installation, 480, json!({"gpu_count": 1})).await;
    installation.settle().await;

    let first: Hosts = get_bounded(&installation, "/v1/hosts").await;
    let second: Hosts = get_bounded(
        &installation,
        &format!("/v1/hosts?cursor={}", first.next_cursor.unwrap()),
    )
    .await;

    assert_eq!(second.next_cursor, None);
    let hosts = [first.hosts, second.hosts].concat();
    assert_eq!(
        (
            hosts.len(),
            hosts
                .iter()
                .map(|host| &host.name)
                .collect::<BTreeSet<_>>()
                .len()
        ),
        (60, 60)
    );
    assert!(
        hosts
            .iter()
            .all(|host| host.bookings.len() == 8 && host.omitted_bookings == 0)
    );
    assert_eq!(
        installation
            .refusal(ONE, "GET /v1/hosts?cursor=x", "")
            .await,
        "422 invalid_request"
    );
}

#[tokio::test]
async fn a_page_of_bulky_reservations_ends_early_and_the_next_goes_on() {
    let installation = Installation::new().await;
    flood(&installation, 500, json!({})).await;

    let path = "/v1/reservations?everyone=true&limit=500";
    let first: Reservations = get_bounded(&installation, path).await;
    let second: Reservations = get_bounded(
        &installation,
        &format!("{path}&cursor={}", first.next_cursor.unwrap()),
    )
    .await;

    assert_eq!(second.next_cursor, None);
    let all = [first.reservations, second.reservations].concat();
    assert_eq!(
        (
            all.len(),
            all.iter()
                .map(|one| &one.reservation_id)
                .collect::<BTreeSet<_>>()
                .len()
        ),
        (500, 500)
    );
}

#[tokio::test]
async fn too_many_disks_are_refused_and_one_owners_can_be_listed() {
    let installation = Installation::new().await;
    installation.configure("storage.class = 'gp3'").await;
    for number in 0..600 {
        let (status, reply) = installation
            .call(
                BOT,
                "POST /v1/disks",
                json!({"disk_name": "a", "user_id": bulky(number)}),
            )
            .await;
        assert_eq!(status, 200, "{reply}");
    }
    installation
        .call(ONE, "POST /v1/disks", json!({"disk_name": "mine"}))
        .await;

    assert_eq!(
        installation
            .refusal(ADMIN, "GET /v1/disks?everyone=true", "")
            .await,
        "422 over_limit"
    );
    let path = format!("/v1/disks?owner={ONE}");
    for caller in [ADMIN, ONE] {
        let disks = installation.get(caller, &path).await["disks"].clone();
        assert_eq!(
            (disks.as_array().unwrap().len(), &disks[0]["disk_name"]),
            (1, &json!("mine"))
        );
    }
    assert_eq!(
        installation.refusal(TWO, &format!("GET {path}"), "").await,
        "403 forbidden"
    );
}

async fn cancel(installation: &Installation, id: &str) -> Reservation {
    serde_json::from_value(
        installation
            .call(ONE, &format!("POST /v1/reservations/{id}/cancel"), "")
            .await
            .1,
    )
    .unwrap()
}

#[tokio::test]
async fn a_long_history_is_summed_exactly_in_pages_or_refused() {
    let installation = Installation::new().await;
    for id in ["slow-to-stop", "open"] {
        installation.reserve(ONE, id, json!({"gpu_count": 1})).await;
    }
    installation.settle().await;
    let mut ended = vec![cancel(&installation, "slow-to-stop").await];
    let mut last_round = Timestamp::now();
    // The table in memory gives three items a read.
    for round in 0..12 {
        last_round = Timestamp::now();
        let ids: Vec<_> = (0..14).map(|number| format!("r{round}-{number}")).collect();
        for id in &ids {
            installation.reserve(ONE, id, json!({"gpu_count": 1})).await;
        }
        installation.settle_except("slow-to-stop").await;
        for id in &ids {
            ended.push(cancel(&installation, id).await);
        }
    }
    installation.settle_except("slow-to-stop").await;

    assert_eq!(
        installation.refusal(ONE, "GET /v1/usage", "").await,
        "422 over_limit"
    );
    let recent: Usage = get_bounded(&installation, &format!("/v1/usage?since={last_round}")).await;
    assert_eq!(
        (recent.rows[0].reservations, recent.next_cursor),
        (15, None)
    );

    let first: Usage = get_bounded(&installation, "/v1/usage?paged=true").await;
    let next = format!("/v1/usage?cursor={}", first.next_cursor.as_ref().unwrap());
    let open: Reservation = get_bounded(&installation, "/v1/reservations/open").await;
    let hours = |one: &Reservation| {
        one.ended_at
            .unwrap_or(first.until)
            .duration_since(one.started_at.unwrap())
            .as_secs_f64()
            / 3600.0
    };
    let expected: f64 = ended.iter().chain([&open]).map(hours).sum();
    // First as things stand, and then with both live ones moved to the ledger since the first page.
    for _ in 0..2 {
        let second: Usage = get_bounded(&installation, &next).await;
        assert_eq!(
            (second.since, second.until, &second.next_cursor),
            (first.since, first.until, &None)
        );
        let mut sum = first.clone();
        sum.add(second.rows);
        assert_eq!((sum.rows.len(), sum.rows[0].reservations), (1, 170));
        assert!((sum.rows[0].gpu_hours / expected - 1.0).abs() < 1e-9);
        cancel(&installation, "open").await;
        installation.settle().await;
    }
    assert_eq!(
        installation
            .refusal(ONE, "GET /v1/usage?cursor=1_2_3", "")
            .await,
        "422 invalid_request"
    );
}
