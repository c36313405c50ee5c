//! What Lambda hands the processor, and what it gets back, for going around the queue.

use anyhow::{Context, Result};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::aws::{ACCOUNT, REGION};

/// One record of an SQS event.
#[derive(Clone, Debug)]
pub struct Delivery {
    pub message_id: String,
    /// `SenderId`.
    pub sender: String,
    pub body: String,
}

impl Delivery {
    /// A new message from the lab's trusted sender.
    pub fn new(body: impl ToString) -> Self {
        Self {
            message_id: uuid::Uuid::new_v4().to_string(),
            sender: ACCOUNT.to_owned(),
            body: body.to_string(),
        }
    }
}

/// The event that delivers these messages as one batch.
pub fn sqs_event(deliveries: &[Delivery]) -> Value {
    let now = jiff::Timestamp::now().as_millisecond().to_string();
    let record = |delivery: &Delivery| {
        json!({
            "messageId": delivery.message_id,
            "receiptHandle": "none",
            "body": delivery.body,
            "attributes": {"SenderId": delivery.sender, "SentTimestamp": now, "ApproximateReceiveCount": "1"},
            "messageAttributes": {},
            "eventSource": "aws:sqs",
            "awsRegion": REGION,
        })
    };
    json!({"Records": deliveries.iter().map(record).collect::<Vec<_>>()})
}

/// The messages that the processor's reply leaves on the queue.
pub fn failed_message_ids(reply: &Value) -> Result<Vec<String>> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Failure {
        item_identifier: String,
    }

    let failures = Vec::<Failure>::deserialize(&reply["batchItemFailures"]);
    let failures = failures.with_context(|| format!("{reply} is not a reply to an SQS batch"))?;
    Ok(failures
        .into_iter()
        .map(|failure| failure.item_identifier)
        .collect())
}
