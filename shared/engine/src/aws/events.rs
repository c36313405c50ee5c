//! Lambda's events, in the engine's terms.

use aws_lambda_events::sqs::{SqsBatchResponse, SqsEvent};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Cause, Delivery, EngineError, Trigger, with_causes};

#[derive(Serialize, Deserialize)]
pub(super) struct WakeUp {
    pub pools: Vec<String>,
}

/// A batch from the request queue, in the order of sending.
pub fn deliveries(mut event: SqsEvent) -> Result<Vec<Delivery>, Cause> {
    event
        .records
        .sort_by_key(|record| record.attributes.get("SentTimestamp").and_then(|sent| sent.parse::<u64>().ok()));
    let deliveries = event.records.into_iter().map(|mut record| {
        let (sender, body) = (record.attributes.remove("SenderId"), record.body.unwrap_or_default());
        let receive_count = record.attributes.get("ApproximateReceiveCount").and_then(|count| count.parse().ok());
        Some(Delivery { message_id: record.message_id?, sender, body, receive_count: receive_count.unwrap_or(1) })
    });
    Ok(deliveries.collect::<Option<_>>().ok_or("a record of the event has no messageId")?)
}

/// The reply that leaves the messages with these ids on the queue.
pub fn batch_reply(failed: Result<Vec<String>, EngineError>) -> Result<SqsBatchResponse, Cause> {
    let mut response = SqsBatchResponse::default();
    response.set_failures(failed.map_err(|error| with_causes(&error))?);
    Ok(response)
}

/// A batch from the wake-up queue names its pools. Any other event is a tick.
pub fn trigger(event: Value) -> Trigger {
    let wake_ups = serde_json::from_value::<SqsEvent>(event).ok().and_then(|event| {
        let bodies = event.records.into_iter().map(|record| serde_json::from_str::<WakeUp>(&record.body?).ok());
        bodies.collect::<Option<Vec<_>>>()
    });
    wake_ups.map_or(Trigger::Tick, |all| Trigger::Wake(all.into_iter().flat_map(|wake_up| wake_up.pools).collect()))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn whatever_is_not_a_wake_up_visits_every_pool() {
        let records =
            |bodies: &[&str]| json!({"Records": bodies.iter().map(|body| json!({"body": body})).collect::<Value>()});
        let (h100, t4) = (r#"{"pools": ["h100"]}"#, r#"{"pools": ["t4"]}"#);
        assert_eq!(trigger(records(&[h100, t4])), Trigger::Wake(vec!["h100".into(), "t4".into()]));
        assert_eq!(trigger(records(&[h100, "?"])), Trigger::Tick);
        assert_eq!(trigger(json!({"source": "aws.events"})), Trigger::Tick);
    }
}
