//! Many requests, each delivered twice, while the functions' processes are killed at random.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use berth_core::facts::Code;
use berth_core::reservation::{Record, Status};
use berth_core::settings::Settings;
use berth_lab::{Delivery, FakeNode, Lab};
use futures::future::join_all;
use serde_json::json;

use crate::messages::{cancel, reserve};

const REQUESTS: usize = 200;
const STORMY_WAVES: usize = 24;
const LEASE_SECONDS: i64 = 1;
const EXTENSION_SECONDS: i64 = 2;
const SHAPES: [(u32, u32); 10] = [
    (1, 1),
    (1, 1),
    (1, 1),
    (1, 1),
    (2, 1),
    (2, 1),
    (2, 1),
    (4, 1),
    (8, 1),
    (8, 2),
];

fn id(n: usize) -> String {
    format!("storm-{n}")
}

fn is_cancelled(n: usize) -> bool {
    n.is_multiple_of(4)
}

fn is_extended(n: usize) -> bool {
    n.is_multiple_of(7)
}

fn is_invalid(n: usize) -> bool {
    n % 25 == 1
}

/// Every message twice, out of order. A cancelled request asks for a day, so only its cancel can
/// end it.
fn messages(dice: &mut fastrand::Rng) -> Vec<Delivery> {
    let mut all = Vec::new();
    for n in 0..REQUESTS {
        let (gpus, nodes) = SHAPES[dice.usize(..SHAPES.len())];
        let mut request = reserve(&id(n), if is_invalid(n) { "h10O" } else { "h100" }, gpus);
        request["nodes"] = json!(nodes);
        request["duration_hours"] = json!(if is_cancelled(n) {
            24.0
        } else {
            LEASE_SECONDS as f64 / 3600.0
        });
        let extension = json!({"type": "extend", "reservation_id": id(n), "user_id": request["user_id"],
            "extension_hours": EXTENSION_SECONDS as f64 / 3600.0});
        let bodies = [
            Some(request),
            is_cancelled(n).then(|| cancel(&id(n))),
            is_extended(n).then_some(extension),
        ];
        for delivery in bodies.into_iter().flatten().map(Delivery::new) {
            all.extend([
                (n + dice.usize(..20), delivery.clone()),
                (n + dice.usize(..60), delivery),
            ]);
        }
    }
    all.sort_by_key(|(time, _)| *time);
    all.into_iter().map(|(_, delivery)| delivery).collect()
}

/// Delivers three batches at once, as SQS would, and gives the messages that stay on the queue.
///
/// The lab's own queue cannot deliver one message id twice.
async fn deliver(lab: &Lab, wave: &[Delivery]) -> Vec<Delivery> {
    let deliver = async |batch: &[Delivery]| {
        let failed = lab.stack.deliver(batch).await.ok();
        let comes_back = |one: &&Delivery| {
            failed
                .as_ref()
                .is_none_or(|failed| failed.contains(&one.message_id))
        };
        batch.iter().filter(comes_back).cloned().collect::<Vec<_>>()
    };
    join_all(wave.chunks(10).map(deliver)).await.concat()
}

/// Ticks until the pool is empty. Each wait is for progress, so a slow machine is no failure.
async fn drain(lab: &Lab) -> Result<()> {
    let store = lab.stack.store();
    let settings = Settings::parse("")?;
    let mut live = usize::MAX;
    while live > 0 {
        let has_shrunk = async || {
            lab.stack.tick().await?;
            let entries = store
                .pool(&"h100".into(), &settings)
                .await?
                .pool
                .reservations;
            let entries: Vec<_> = entries.iter().map(|summary| summary.id.clone()).collect();
            ensure!(entries.len() < live, "{entries:?} are left");
            Ok(entries.len())
        };
        live = lab
            .sandbox
            .wait_until("more reservations have ended", has_shrunk)
            .await?;
    }
    Ok(())
}

#[tokio::test]
async fn every_request_is_accounted_for_and_nothing_is_left() -> Result<()> {
    let nodes: Vec<_> = (0..8)
        .map(|_| FakeNode::new("p5.48xlarge"))
        .collect::<Result<_>>()?;
    let lab = Lab::start(&nodes).await?;
    let mut dice = fastrand::Rng::with_seed(7);
    let mut queue = messages(&mut dice);
    let mut waves = 0;
    let mut kills = 0;

    while !queue.is_empty() {
        let wave: Vec<_> = queue.drain(..queue.len().min(30)).collect();
        let kill = async {
            tokio::time::sleep(Duration::from_millis(dice.u64(..500))).await;
            if waves < STORMY_WAVES {
                lab.stack.kill_a_function(&lab.sandbox, &mut dice).await
            } else {
                Ok(false)
            }
        };
        let (returned, killed) = tokio::join!(deliver(&lab, &wave), kill);
        queue.extend(returned);
        (waves, kills) = (waves + 1, kills + usize::from(killed?));
        ensure!(waves < 100, "{queue:?} keep coming back");
    }
    drain(&lab).await?;

    let mut outcomes = BTreeMap::<_, usize>::new();
    for n in 0..REQUESTS {
        let Record {
            summary, history, ..
        } = lab
            .stack
            .record(&id(n))
            .await?
            .context("a request has no record")?;
        let expected = [
            (is_invalid(n), Status::Failed),
            (is_cancelled(n), Status::Cancelled),
            (true, Status::Expired),
        ];
        let expected = expected
            .into_iter()
            .find_map(|(applies, status)| applies.then_some(status));
        let extensions = history
            .iter()
            .filter(|event| event.note.code == Code::Extended)
            .count();
        assert_eq!(
            (Some(summary.status()), &summary.allocation()),
            (expected, &None),
            "{}: {history:#?}",
            summary.id
        );
        assert!(extensions <= usize::from(is_extended(n)), "{history:#?}");
        if summary.status() == Status::Expired {
            assert_eq!(
                summary.resources.lease.as_secs(),
                LEASE_SECONDS + extensions as i64 * EXTENSION_SECONDS
            );
        }
        *outcomes.entry(summary.status().to_string()).or_default() += 1;
        *outcomes.entry("extended".to_owned()).or_default() += extensions;
    }
    println!("{kills} processes killed; {outcomes:?}");
    assert!(kills >= STORMY_WAVES / 2);

    // An invocation that was still under way may have left an orphan, which a tick collects.
    let is_clean = async || {
        lab.stack.tick().await?;
        let objects = lab.cluster.objects().await?;
        ensure!(objects.is_empty(), "{objects:?} are left");
        Ok(())
    };
    lab.sandbox
        .wait_until("the cluster is clean", is_clean)
        .await
}
