//! A bad message does no harm to the others in its batch.

use anyhow::Result;
use berth_core::facts::Code;
use berth_core::reservation::Status;
use berth_lab::{Delivery, FakeNode, Lab};

use crate::messages::reserve;

pub const NOT_JSON: &str = "eight h100s, please";

pub fn mixed_batch() -> [String; 4] {
    let request = |id, gpu_type| reserve(id, gpu_type, 1).to_string();
    [
        request("before", "h100"),
        request("invalid", "h1000"),
        NOT_JSON.into(),
        request("after", "h100"),
    ]
}

pub async fn assert_each_reservation_got_its_answer(lab: &Lab) -> Result<()> {
    lab.wait_for("before", Status::Active).await?;
    lab.wait_for("after", Status::Active).await?;
    let invalid = lab.wait_for("invalid", Status::Failed).await?;
    assert_eq!(
        invalid.reason.map(|reason| reason.code),
        Some(Code::UnknownType)
    );
    Ok(())
}

#[tokio::test]
async fn only_the_unreadable_message_is_reported_as_a_failure() -> Result<()> {
    let lab = Lab::start(&[FakeNode::new("p5.48xlarge")?]).await?;
    let batch = mixed_batch().map(Delivery::new);

    assert_eq!(
        lab.stack.deliver(&batch).await?,
        [batch[2].message_id.clone()]
    );

    assert_each_reservation_got_its_answer(&lab).await
}
