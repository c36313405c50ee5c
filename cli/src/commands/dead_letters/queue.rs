//! The dead-letter queue. SQS cannot fetch a message by its id, or without hiding it. So messages
//! are received until the wanted one comes, and the others are then put back.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail};
use aws_sdk_sqs::types::{Message, MessageSystemAttributeName as Attribute};
use berth_core::text::quoted;
use futures::stream::{self, StreamExt};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::output;
use crate::remote::sqs_error;
use crate::remote::{ApiError, Remote};

/// Long enough for a search and a replay. If the command is killed, the messages come back after
/// this.
const HIDDEN_SECONDS: i32 = 120;
/// With any wait SQS asks all its servers, and not a sample.
const WAIT_SECONDS: i32 = 2;
const MOST_LISTED: usize = 1000;
const CALLS_AT_ONCE: usize = 16;

/// A message as its sender sent it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Letter {
    pub message_id: String,
    /// SQS's `SenderId`.
    pub sender: Option<String>,
    pub sent_at: Option<Timestamp>,
    pub body: String,
}

/// A message that is hidden from others until it is deleted or put back.
pub struct Held {
    pub letter: Letter,
    receipt: String,
}

impl Held {
    fn of(message: Message) -> Option<Self> {
        let mut attributes = message.attributes.unwrap_or_default();
        let sent = attributes
            .get(&Attribute::SentTimestamp)
            .and_then(|millis| millis.parse().ok());
        let letter = Letter {
            message_id: message.message_id?,
            sender: attributes.remove(&Attribute::SenderId),
            sent_at: sent.and_then(|millis| Timestamp::from_millisecond(millis).ok()),
            body: message.body.unwrap_or_default(),
        };
        Some(Self {
            letter,
            receipt: message.receipt_handle?,
        })
    }
}

/// By message id.
type Received = BTreeMap<String, Held>;

pub struct Queue {
    sqs: aws_sdk_sqs::Client,
    url: String,
}

impl Queue {
    pub async fn of(remote: &Remote) -> Result<Self> {
        let url = remote.output("DeadLetterQueueUrl").await?.to_owned();
        Ok(Self {
            sqs: aws_sdk_sqs::Client::new(&remote.account.sdk),
            url,
        })
    }

    /// The messages, oldest first.
    pub async fn list(&self) -> Result<Vec<Letter>> {
        let received = self
            .receive_until(|received| received.len() >= MOST_LISTED)
            .await?;
        let mut letters: Vec<_> = received.values().map(|held| held.letter.clone()).collect();
        self.put_back(received.into_values()).await;
        if letters.len() >= MOST_LISTED {
            output::remark(&format!(
                "The list stops at {} messages. The queue may hold more.",
                letters.len()
            ));
        }
        letters.sort_by_key(|letter| letter.sent_at);
        Ok(letters)
    }

    /// Holds the message with this id.
    pub async fn take(&self, message_id: &str) -> Result<Held> {
        let mut received = self
            .receive_until(|received| received.contains_key(message_id))
            .await?;
        let wanted = received.remove(message_id);
        self.put_back(received.into_values()).await;
        match wanted {
            Some(held) => Ok(held),
            None => bail!(ApiError::Refused(format!(
                "Message {} not found. Run `berth dead-letters list` to see the ids. One that \
                 another command has read may be hidden for two minutes.",
                quoted(message_id)
            ))),
        }
    }

    pub async fn delete(&self, held: &Held) -> Result<()> {
        let delete = self
            .sqs
            .delete_message()
            .queue_url(&self.url)
            .receipt_handle(&held.receipt);
        delete
            .send()
            .await
            .map(drop)
            .map_err(sqs_error)
            .context("cannot delete the message, so it stays on the dead-letter queue")
    }

    /// A failure is only a delay, since SQS puts them back by itself.
    pub async fn put_back(&self, messages: impl IntoIterator<Item = Held>) {
        let show = self
            .sqs
            .change_message_visibility()
            .queue_url(&self.url)
            .visibility_timeout(0);
        let calls = messages
            .into_iter()
            .map(|held| show.clone().receipt_handle(held.receipt).send());
        let results: Vec<_> = stream::iter(calls)
            .buffer_unordered(CALLS_AT_ONCE)
            .collect()
            .await;
        if results.iter().any(Result::is_err) {
            output::remark(
                "berth: some messages could not be put back at once, and stay hidden for two \
                 minutes.",
            );
        }
    }

    /// Receives until there is enough, or nothing new comes.
    async fn receive_until(&self, is_enough: impl Fn(&Received) -> bool) -> Result<Received> {
        let mut received = Received::new();
        loop {
            let count_before = received.len();
            match self.receive().await {
                Ok(more) => received.extend(
                    more.into_iter()
                        .map(|held| (held.letter.message_id.clone(), held)),
                ),
                Err(error) => {
                    self.put_back(received.into_values()).await;
                    return Err(error);
                }
            }
            if received.len() == count_before || is_enough(&received) {
                return Ok(received);
            }
        }
    }

    async fn receive(&self) -> Result<Vec<Held>> {
        let receive = self
            .sqs
            .receive_message()
            .queue_url(&self.url)
            .max_number_of_messages(10);
        let receive = receive
            .visibility_timeout(HIDDEN_SECONDS)
            .wait_time_seconds(WAIT_SECONDS);
        let reply = receive
            .message_system_attribute_names(Attribute::All)
            .send()
            .await
            .map_err(sqs_error);
        let reply = reply
            .context("cannot read the dead-letter queue, which takes the stack's admin policy")?;
        Ok(reply
            .messages
            .into_iter()
            .flatten()
            .filter_map(Held::of)
            .collect())
    }
}
