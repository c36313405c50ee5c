//! Items that cannot be read, in the real table and through the real commands.

use anyhow::{Result, ensure};
use aws_sdk_dynamodb::types::AttributeValue;
use berth_core::reservation::Status;
use berth_lab::{FakeNode, Lab};
use serde_json::json;

use crate::lasting_trouble::{admin, doctor_until};
use crate::messages::reserve;
use crate::troubles::{start, tick_until};

/// One of each kind but the report, which a tick writes over. SPARE stands for a host that nothing
/// runs on.
const CORRUPT: [(&str, &str); 16] = [
    ("installation", "settings"),
    ("pool#h100", "head"),
    ("owner#user:ada", "usage"),
    ("owner#user:ada", "disks"),
    ("pool#h100", "host#gone"),
    ("pool#h100", "entry#stray"),
    ("pool#h100", "closure#SPARE#open-ended"),
    ("pool#h100", "failed-start#SPARE#someone"),
    ("reservation#other", "record"),
    ("reservation#other", "message#1"),
    ("owner#someone", "reservation#other"),
    ("owner#someone", "ended#2026-01-01T00:00:00.000000Z#old"),
    ("owner#someone", "disk-message#1"),
    ("ledger", "2100-01-01T00:00:00.000000Z#old"),
    ("disks", "someone#home"),
    ("reservation#old", "gpu-dev"),
];

async fn corrupt(lab: &Lab, partition: &str, sort: &str) -> Result<()> {
    let text = |text: &str| AttributeValue::S(text.into());
    let update = lab
        .stack
        .dynamodb()
        .update_item()
        .table_name(&lab.stack.outputs.table_name);
    let update = update
        .key("pk", text(partition))
        .key("sk", text(sort))
        .update_expression("SET body = :body");
    update
        .expression_attribute_values(":body", text("{broken"))
        .send()
        .await?;
    Ok(())
}

#[tokio::test]
async fn with_a_corrupt_item_of_each_kind_leases_end_and_doctor_names_them_all() -> Result<()> {
    let nodes = [
        FakeNode::new("p5.48xlarge")?,
        FakeNode::new("p5.48xlarge")?,
        FakeNode::new("g5.48xlarge")?,
    ];
    let lab = Lab::start(&nodes).await?;
    let admin = admin(&lab).await?;
    lab.stack.tick().await?;
    let used = start(&lab, reserve("other", "h100", 1))
        .await?
        .summary
        .seats()[0]
        .host
        .clone();
    let spare = nodes
        .iter()
        .map(FakeNode::name)
        .find(|name| *name != used)
        .unwrap();
    let keys = CORRUPT.map(|(partition, sort)| (partition, sort.replace("SPARE", &spare)));
    let mut short = reserve("lease", "h100", 1);
    short["duration_hours"] = json!(15.0 / 3600.0);
    start(&lab, short).await?;

    for (partition, sort) in &keys {
        corrupt(&lab, partition, sort).await?;
    }

    let lease = tick_until(&lab, "lease", |record| !record.summary.is_live()).await?;
    assert_eq!(lease.summary.status(), Status::Expired);
    let names_all = |said: &str| {
        keys.iter()
            .all(|(partition, sort)| said.contains(&format!("{partition} / {sort} ")))
    };
    doctor_until(&lab, &admin, "table", names_all).await?;
    doctor_until(&lab, &admin, "settings", |said| {
        said.contains("last valid settings stay in use")
    })
    .await?;
    start(&lab, reserve("elsewhere", "a10g", 1)).await?;
    for command in ["list --everyone --all", "hosts", "avail", "usage"] {
        admin.run(&format!("berth {command}")).await?;
    }
    lab.stack.send(reserve("waits", "h100", 1)).await?;
    lab.wait_for("waits", Status::Queued).await?;
    assert_eq!(
        admin.json("berth show waits").await?["waiting"]["reason"]["code"],
        "paused"
    );

    // Each line of the repair's report ends with the command that removes its item.
    lab.stack.configure("").await?;
    let repair = admin.attempt("berth repair").await?;
    ensure!(
        repair.status == Some(1) && repair.out.contains("Rebuilt pool#h100 / head."),
        "{repair:#?}"
    );
    tick_until(&lab, "waits", |record| {
        record.summary.status() == Status::Active
    })
    .await?;
    for command in repair
        .out
        .lines()
        .filter_map(|line| Some(line.split_once(", run: ")?.1))
    {
        let removal = admin.attempt(command).await?;
        ensure!(removal.err.contains("which held: {broken"), "{removal:#?}");
    }
    admin
        .fails(2, "berth repair --remove a b --remove c d")
        .await?;
    assert_eq!(admin.run("berth repair").await?, "Nothing needs repair.\n");
    doctor_until(&lab, &admin, "table", |said| said.starts_with("ok")).await?;
    assert_eq!(
        tick_until(&lab, "other", |record| !record.summary.is_live())
            .await?
            .summary
            .status(),
        Status::Failed
    );
    assert!(
        admin
            .fails(1, "berth repair --remove reservation#waits record")
            .await?
            .contains("can be read")
    );
    Ok(())
}
