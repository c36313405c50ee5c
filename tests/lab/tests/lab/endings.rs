//! However a reservation ends, it leaves nothing behind and its hosts can be had again.

use anyhow::{Context, Result, ensure};
use berth_core::reservation::Status;
use berth_lab::{FakeNode, Fate, Lab};
use kube::ResourceExt;
use serde_json::json;

use crate::messages::{cancel, reserve};

async fn assert_nothing_is_left(lab: &Lab, id: &str) -> Result<()> {
    let is_released = async || {
        let record = lab.stack.record(id).await?.context("it has no record")?;
        ensure!(
            record.summary.allocation().is_none(),
            "it still holds {:?}",
            record.summary.seats()
        );
        let objects = lab.cluster.objects().await?;
        ensure!(objects.is_empty(), "{objects:?} are left");
        Ok(())
    };
    lab.sandbox
        .wait_until(&format!("{id} has left nothing behind"), is_released)
        .await?;

    lab.stack.send(reserve("next", "h100", 8)).await?;
    lab.wait_for("next", Status::Active).await.map(drop)
}

#[tokio::test]
async fn a_cancelled_group_leaves_nothing_behind() -> Result<()> {
    let lab = Lab::start(&[FakeNode::new("p5.48xlarge")?, FakeNode::new("p5.48xlarge")?]).await?;
    let mut group = reserve("group", "h100", 8);
    group["nodes"] = json!(2);
    lab.stack.send(group).await?;
    lab.wait_for("group", Status::Active).await?;

    lab.stack.send(cancel("group")).await?;

    lab.wait_for("group", Status::Cancelled).await?;
    assert_nothing_is_left(&lab, "group").await
}

#[tokio::test]
async fn a_reservation_cancelled_while_it_starts_leaves_nothing_behind() -> Result<()> {
    let lab = Lab::start(&[FakeNode::new("p5.48xlarge")?]).await?;
    lab.kubelet
        .decide(|pod| match pod.labels().get("berth.dev/reservation") {
            Some(id) if id == "slow" => Fate::Hold,
            _ => Fate::Run,
        });
    lab.stack.send(reserve("slow", "h100", 4)).await?;
    lab.wait_for_empty_queue().await?;
    lab.wait_for("slow", Status::Preparing).await?;

    lab.stack.send(cancel("slow")).await?;

    lab.wait_for("slow", Status::Cancelled).await?;
    assert_nothing_is_left(&lab, "slow").await
}

#[tokio::test]
async fn an_expired_reservation_leaves_nothing_behind() -> Result<()> {
    let lab = Lab::start(&[FakeNode::new("p5.48xlarge")?]).await?;
    let mut brief = reserve("brief", "h100", 4);
    brief["duration_hours"] = json!(0.001);
    lab.stack.send(brief).await?;

    // Ticks are driven from here, so as not to wait a minute for the schedule's.
    let has_ended = async || {
        lab.stack.tick().await?;
        let record = lab
            .stack
            .record("brief")
            .await?
            .context("it has no record")?;
        ensure!(
            record.summary.status().is_ended(),
            "it is {}",
            record.summary.status()
        );
        Ok(record)
    };
    let record = lab
        .sandbox
        .wait_until("the lease has ended", has_ended)
        .await?;

    assert_eq!(
        record.summary.status(),
        Status::Expired,
        "{:?}",
        record.reason
    );
    assert!(record.summary.ended_at().unwrap() >= record.summary.expires_at().unwrap());
    assert_nothing_is_left(&lab, "brief").await
}
