//! Lambda's events, in the engine's terms.

use std::str::FromStr;

use aws_lambda_events::sqs::{SqsBatchResponse, SqsEvent, SqsMessage};
use berth_engine::{Cause, Delivery, EngineError, Processed, Trigger, WakeUp, with_causes};
use serde_json::Value;

use crate::wake_queue;

/// A batch from the request queue, in the order of sending.
pub fn deliveries(mut event: SqsEvent) -> Result<Vec<Delivery>, Cause> {
    event
        .records
        .sort_by_key(|record| number::<u64>(record, "SentTimestamp"));
    let mut deliveries = Vec::new();
    for mut record in event.records {
        deliveries.push(Delivery {
            receive_count: number(&record, "ApproximateReceiveCount").unwrap_or(1),
            message_id: record
                .message_id
                .ok_or("a record of the event has no messageId")?
                .into(),
            sender: record.attributes.remove("SenderId"),
            body: record.body.unwrap_or_default(),
        });
    }
    Ok(deliveries)
}

fn number<T: FromStr>(record: &SqsMessage, attribute: &str) -> Option<T> {
    record.attributes.get(attribute)?.parse().ok()
}

/// The reply that leaves the unhandled messages on the queue.
pub fn batch_reply(
    processed: Result<Vec<Processed>, EngineError>,
) -> Result<SqsBatchResponse, Cause> {
    let processed = processed.map_err(|error| with_causes(&error))?;
    let unhandled = processed.into_iter().filter(|one| one.result.is_err());
    let mut response = SqsBatchResponse::default();
    response.set_failures(unhandled.map(|one| String::from(one.message_id)));
    Ok(response)
}

/// A batch from the wake-up queue is one wake-up. Any other event is a tick.
pub fn trigger(event: Value) -> Trigger {
    let Ok(event) = serde_json::from_value::<SqsEvent>(event) else {
        return Trigger::Tick;
    };
    let mut all = WakeUp::default();
    for record in event.records {
        match record.body.as_deref().and_then(wake_queue::decode) {
            Some(wake_up) => all.add(wake_up),
            None => return Trigger::Tick,
        }
    }
    Trigger::Wake(all)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn whatever_is_not_a_wake_up_visits_every_pool() {
        let records = |bodies: &[&str]| {
            json!({"Records": bodies.iter().map(|body| json!({
            "body": body,
        })).collect::<Value>()})
        };
        let h100 = r#"{"pools": ["h100"]}"#;
        let t4 = r#"{"pools": ["t4"]}"#;
        assert_eq!(
            trigger(records(&[h100, t4])),
            Trigger::Wake(WakeUp::for_pools(["h100".into(), "t4".into()]))
        );
        assert_eq!(
            trigger(records(&[r#"{"pools": [], "disks": true}"#])),
            Trigger::Wake(WakeUp::for_disks())
        );
        assert_eq!(trigger(records(&[h100, "?"])), Trigger::Tick);
        assert_eq!(trigger(json!({"source": "aws.events"})), Trigger::Tick);
    }
}
