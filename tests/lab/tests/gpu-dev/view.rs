//! The client's tables, as a view that only ever follows berth's.

use std::collections::HashMap;

use anyhow::{Context, Result, ensure};
use aws_sdk_dynamodb::types::AttributeValue;
use berth_core::reservation::Status;
use berth_lab::{Delivery, RealLab};
use serde_json::json;

use crate::{Client, with_lab};

const TABLE: &str = "pytorch-gpu-dev-reservations";

type Row = HashMap<String, AttributeValue>;

/// The rows that were derived from one of berth's records.
pub async fn rows_of(lab: &RealLab, record_id: &str) -> Result<Vec<Row>> {
    let mut rows = lab
        .stack
        .dynamodb()
        .scan()
        .table_name(TABLE)
        .send()
        .await?
        .items
        .unwrap_or_default();
    rows.retain(|row| {
        row.get("berth_source")
            .is_some_and(|source| source.as_s().is_ok_and(|id| id == record_id))
    });
    Ok(rows)
}

async fn until_shown(lab: &RealLab, record_id: &str, status: &str) -> Result<Row> {
    let is_shown = async || {
        lab.stack.tick().await?;
        let row = rows_of(lab, record_id)
            .await?
            .pop()
            .context("it has no row")?;
        ensure!(row["status"] == AttributeValue::S(status.into()), "{row:?}");
        Ok(row)
    };
    lab.sandbox
        .wait_until(&format!("{record_id} is shown as {status}"), is_shown)
        .await
}

#[test]
fn the_tick_rewrites_only_a_wrong_row_and_nothing_moves_one_backwards() -> Result<()> {
    with_lab(async |lab| {
        let user = Client::new(lab, "viewed").await?;
        let dynamodb = lab.stack.dynamodb();
        let entry = user.active("-t a100 -g 1 --no-persist").await?;
        let key = AttributeValue::S(entry.id.to_string());
        let keys = lab.wait_for(&entry.id, Status::Active).await?.workload.keys;
        assert!(!format!("{:?}", rows_of(lab, &entry.id).await?).contains(keys.first().unwrap()));

        // A rewrite would change berth_version, which holds the time of the read.
        let before = until_shown(lab, &entry.id, "active").await?;
        lab.sandbox
            .wait_until("a tick has run", async || lab.stack.tick().await)
            .await?;
        assert_eq!(rows_of(lab, &entry.id).await?, [before]);

        dynamodb
            .delete_item()
            .table_name(TABLE)
            .key("reservation_id", key)
            .send()
            .await?;
        let mut row = until_shown(lab, &entry.id, "active").await?;

        // To this row, every writer is one that read long ago.
        row.extend([
            ("berth_version".into(), AttributeValue::S("9".repeat(20))),
            ("name".into(), AttributeValue::S("later".into())),
        ]);
        dynamodb
            .put_item()
            .table_name(TABLE)
            .set_item(Some(row.clone()))
            .send()
            .await?;
        user.cancel(&entry.id, &entry).await?;
        lab.sandbox
            .wait_until("a tick has run", async || lab.stack.tick().await)
            .await?;
        assert_eq!(rows_of(lab, &entry.id).await?, [row]);
        Ok(())
    })
}

#[test]
fn a_stranger_gets_into_nobodys_list_and_half_a_group_fails() -> Result<()> {
    with_lab(async |lab| {
        let victim = Client::new(lab, "victim").await?;
        let posing = "0a000000-0000-4000-8000-000000000000";
        let half = "0b000000-0000-4000-8000-000000000000";
        let message = |id, user_id| {
            json!({
                "version": "0.7.16",
                "reservation_id": id,
                "user_id": user_id,
                "gpu_type": "a100",
                "gpu_count": 8,
                "github_user": "victim",
            })
        };
        let mut node = message(half, "mallory");
        node.as_object_mut().unwrap().extend([
            ("is_multinode".into(), json!(true)),
            ("master_reservation_id".into(), json!("half")),
            ("node_index".into(), json!(0)),
            ("total_nodes".into(), json!(2)),
        ]);
        let deliveries = [message(posing, "victim"), node].map(|body| Delivery {
            sender: "AROAX:mallory".into(),
            ..Delivery::new(body)
        });

        assert_eq!(lab.stack.deliver(&deliveries).await?, [""; 0]);

        let row = until_shown(lab, posing, "failed").await?;
        assert_eq!(row["user_id"].as_s().unwrap(), "mallory");
        assert!(!victim.says("list").await?.contains("0a000000"));
        until_shown(lab, "half", "pending").await?;
        // The schedule's own ticks are enough.
        lab.wait_for("half", Status::Failed).await?;
        assert!(
            until_shown(lab, "half", "failed").await?["failure_reason"]
                .as_s()
                .unwrap()
                .contains("only 1")
        );
        Ok(())
    })
}
