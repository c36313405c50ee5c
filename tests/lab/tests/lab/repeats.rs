//! SQS delivers at least once, and a repeat must change nothing.

use anyhow::Result;
use berth_core::ids::ReservationId;
use berth_core::reservation::Status;
use berth_lab::{Delivery, FakeNode, Lab};
use futures::future::try_join_all;
use serde_json::json;

use crate::messages::{KEY, reserve};

/// The host has room for more, so a second grant would show as a second set of objects.
async fn assert_served_once(lab: &Lab, id: &str) -> Result<()> {
    let record = lab.wait_for(id, Status::Active).await?;
    assert_eq!(record.summary.attempts, 1);
    let objects = lab.cluster.objects().await?;
    let kinds: Vec<_> = objects
        .iter()
        .filter_map(|object| object.split('/').next())
        .collect();
    assert_eq!(kinds, ["Pod", "Secret", "Service"], "{objects:?}");
    Ok(())
}

#[tokio::test]
async fn a_request_sent_again_changes_nothing() -> Result<()> {
    let lab = Lab::start(&[FakeNode::new("p5.48xlarge")?]).await?;
    let request = reserve("again", "h100", 1);
    lab.stack.send(&request).await?;
    let first = lab.wait_for("again", Status::Active).await?;

    lab.stack.send(&request).await?;
    lab.wait_for_empty_queue().await?;

    assert_served_once(&lab, "again").await?;
    let second = lab.wait_for("again", Status::Active).await?;
    assert_eq!(
        (second.summary.expires_at(), second.connection),
        (first.summary.expires_at(), first.connection)
    );
    assert_eq!(lab.stack.dead_letters().await?, [""; 0]);
    Ok(())
}

#[tokio::test]
async fn a_message_delivered_to_several_processors_at_once_is_served_once() -> Result<()> {
    let lab = Lab::start(&[FakeNode::new("p5.48xlarge")?]).await?;
    let delivery = Delivery::new(json!({"gpu_type": "h100", "ssh_public_keys": [KEY]}));
    let batch = [delivery.clone(), delivery.clone()];

    let left_on_queue = try_join_all((0..4).map(|_| lab.stack.deliver(&batch))).await?;

    assert_eq!(left_on_queue.concat(), [""; 0]);
    assert_served_once(
        &lab,
        &ReservationId::derived_from(&delivery.message_id.as_str().into()),
    )
    .await
}
