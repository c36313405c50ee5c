//! The real table.

use std::collections::HashMap;
use std::time::Duration;

use async_trait::async_trait;
use aws_sdk_dynamodb::Client;
use aws_sdk_dynamodb::error::{BuildError, ProvideErrorMetadata};
use aws_sdk_dynamodb::operation::transact_write_items::TransactWriteItemsError;
use aws_sdk_dynamodb::types::{AttributeValue, Delete, KeysAndAttributes, Put, TransactWriteItem};
use jiff::Timestamp;

use crate::backoff::Backoff;
use crate::error::StoreError;
use crate::table::{Item, Key, Page, Query, ScanPage, Table, Write};

const KEYS_PER_BATCH: usize = 100;
const TRIES_PER_BATCH: u32 = 5;

type Attributes = HashMap<String, AttributeValue>;

/// A table in DynamoDB, with the string keys `pk` and `sk`.
pub struct DynamoTable {
    client: Client,
    name: String,
}

impl DynamoTable {
    /// Uses the table of this name.
    pub fn new(client: Client, name: impl Into<String>) -> Self {
        Self {
            client,
            name: name.into(),
        }
    }

    fn action(&self, write: Write) -> Result<TransactWriteItem, BuildError> {
        let put = |item| {
            Put::builder()
                .table_name(&self.name)
                .set_item(Some(attributes(item)))
        };
        let action = TransactWriteItem::builder();
        let action = match write {
            Write::Put(item) => action.put(put(item).build()?),
            Write::Swap(item @ Item { revision: ..=1, .. }) => action.put(
                put(item)
                    .condition_expression("attribute_not_exists(pk)")
                    .build()?,
            ),
            Write::Swap(item @ Item { revision, .. }) => action.put(
                put(item)
                    .condition_expression("#revision = :read")
                    .expression_attribute_names("#revision", "revision")
                    .expression_attribute_values(":read", number(revision - 1))
                    .build()?,
            ),
            Write::Delete(key) => action.delete(
                Delete::builder()
                    .table_name(&self.name)
                    .set_key(Some(key_attributes(key)))
                    .build()?,
            ),
        };
        Ok(action.build())
    }

    /// DynamoDB may answer a batch in part, and says which keys are left.
    async fn get_batch(&self, keys: &[Key], items: &mut Vec<Item>) -> Result<(), StoreError> {
        let keys = keys.iter().cloned().map(key_attributes).collect();
        let mut left = KeysAndAttributes::builder()
            .set_keys(Some(keys))
            .consistent_read(true)
            .build()
            .map_err(StoreError::unavailable)?;
        let mut backoff = Backoff::new(Duration::from_millis(25));
        for _ in 0..TRIES_PER_BATCH {
            let request = self
                .client
                .batch_get_item()
                .request_items(&self.name, left.clone());
            let reply = request.send().await.map_err(failure)?;
            for found in reply
                .responses
                .into_iter()
                .flat_map(HashMap::into_values)
                .flatten()
            {
                items.push(item(found));
            }
            match reply
                .unprocessed_keys
                .into_iter()
                .flat_map(HashMap::into_values)
                .find(|rest| !rest.keys.is_empty())
            {
                Some(rest) => left.keys = rest.keys,
                None => return Ok(()),
            }
            backoff.wait().await;
        }
        Err(StoreError::Throttled)
    }
}

#[async_trait]
impl Table for DynamoTable {
    async fn get(&self, keys: &[Key]) -> Result<Vec<Item>, StoreError> {
        let mut items = Vec::new();
        for batch in keys.chunks(KEYS_PER_BATCH) {
            self.get_batch(batch, &mut items).await?;
        }
        Ok(items)
    }

    async fn query(&self, query: &Query) -> Result<Page, StoreError> {
        let Query {
            partition,
            prefix,
            descending,
            after,
            limit,
        } = query.clone();
        let start = after.map(|sort| {
            key_attributes(Key {
                partition: partition.clone(),
                sort,
            })
        });
        let request = self
            .client
            .query()
            .table_name(&self.name)
            .consistent_read(true);
        let request = request.set_limit(limit.map(i32::from));
        let request = request
            .scan_index_forward(!descending)
            .set_exclusive_start_key(start);
        let request = request.expression_attribute_values(":pk", AttributeValue::S(partition));
        // DynamoDB refuses an empty string in a key condition.
        let request = if prefix.is_empty() {
            request.key_condition_expression("pk = :pk")
        } else {
            let request = request.expression_attribute_values(":prefix", AttributeValue::S(prefix));
            request.key_condition_expression("pk = :pk AND begins_with(sk, :prefix)")
        };
        let reply = request.send().await.map_err(failure)?;
        Ok(Page {
            items: reply.items.into_iter().flatten().map(item).collect(),
            next: reply
                .last_evaluated_key
                .and_then(|mut last| take_text(&mut last, "sk")),
        })
    }

    async fn scan(&self, after: Option<&Key>, limit: u16) -> Result<ScanPage, StoreError> {
        let request = self
            .client
            .scan()
            .table_name(&self.name)
            .consistent_read(true)
            .limit(limit.into());
        let reply = request
            .set_exclusive_start_key(after.cloned().map(key_attributes))
            .send()
            .await
            .map_err(failure)?;
        Ok(ScanPage {
            items: reply.items.into_iter().flatten().map(item).collect(),
            next: reply.last_evaluated_key.map(|last| item(last).key),
        })
    }

    async fn transact(&self, writes: Vec<Write>) -> Result<(), StoreError> {
        let actions = writes
            .into_iter()
            .map(|write| self.action(write))
            .collect::<Result<_, _>>();
        let request = self
            .client
            .transact_write_items()
            .set_transact_items(Some(actions.map_err(StoreError::unavailable)?));
        match request.send().await {
            Ok(_) => Ok(()),
            Err(error) => Err(error
                .as_service_error()
                .and_then(cancellation)
                .unwrap_or_else(|| failure(error))),
        }
    }
}

/// Why a transaction was cancelled, if trying again can help. The SDK retries neither kind.
fn cancellation(error: &TransactWriteItemsError) -> Option<StoreError> {
    let TransactWriteItemsError::TransactionCanceledException(cancelled) = error else {
        return None;
    };
    cancelled
        .cancellation_reasons()
        .iter()
        .find_map(|reason| match reason.code()? {
            "ConditionalCheckFailed" | "TransactionConflict" => Some(StoreError::Conflict),
            "ThrottlingError" | "ProvisionedThroughputExceeded" => Some(StoreError::Throttled),
            _ => None,
        })
}

fn failure(
    error: impl ProvideErrorMetadata + std::error::Error + Send + Sync + 'static,
) -> StoreError {
    match error.code() {
        Some(
            "ThrottlingException"
            | "ProvisionedThroughputExceededException"
            | "RequestLimitExceeded",
        ) => StoreError::Throttled,
        // The SDK has no type for some of them, such as a denial, and would print its Debug form.
        Some(code) => {
            StoreError::unavailable(format!("{code}: {}", error.message().unwrap_or_default()))
        }
        None => StoreError::unavailable(error),
    }
}

fn number(value: impl ToString) -> AttributeValue {
    AttributeValue::N(value.to_string())
}

fn key_attributes(Key { partition, sort }: Key) -> Attributes {
    HashMap::from([
        ("pk".into(), AttributeValue::S(partition)),
        ("sk".into(), AttributeValue::S(sort)),
    ])
}

fn attributes(
    Item {
        key,
        format,
        revision,
        body,
        expires,
    }: Item,
) -> Attributes {
    let mut all = key_attributes(key);
    all.extend([
        ("format".into(), number(format)),
        ("revision".into(), number(revision)),
    ]);
    all.insert("body".into(), AttributeValue::S(body));
    all.extend(expires.map(|time| ("expires".into(), number(time.as_second()))));
    all
}

fn take_text(attributes: &mut Attributes, name: &str) -> Option<String> {
    match attributes.remove(name)? {
        AttributeValue::S(text) | AttributeValue::N(text) => Some(text),
        _ => None,
    }
}

/// An item that lacks an attribute gets the format 0, so that it spoils only itself and not its
/// whole page.
fn item(mut attributes: Attributes) -> Item {
    let mut take = |name| take_text(&mut attributes, name);
    let key = Key {
        partition: take("pk").unwrap_or_default(),
        sort: take("sk").unwrap_or_default(),
    };
    let expires =
        take("expires").and_then(|seconds| Timestamp::from_second(seconds.parse().ok()?).ok());
    let revision = take("revision")
        .and_then(|number| number.parse().ok())
        .filter(|number| (1..u64::MAX).contains(number));
    let body = take("body");
    let format = take("format")
        .and_then(|number| number.parse().ok())
        .filter(|_| revision.is_some() && body.is_some());
    Item {
        key,
        format: format.unwrap_or_default(),
        revision: revision.unwrap_or_default(),
        body: body.unwrap_or_default(),
        expires,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn attributes_keep_their_released_names() {
        let text = |text: &str| AttributeValue::S(text.into());
        let stored = [
            ("pk", text("p")),
            ("sk", text("s")),
            ("format", number(1)),
            ("revision", number(7)),
            ("body", text("{}")),
            ("expires", number(60)),
        ];
        let stored = Attributes::from(stored.map(|(name, value)| (name.to_owned(), value)));
        let key = Key {
            partition: "p".into(),
            sort: "s".into(),
        };
        let read = Item {
            key,
            format: 1,
            revision: 7,
            body: "{}".into(),
            expires: Some(Timestamp::constant(60, 0)),
        };
        assert_eq!(item(stored.clone()), read);
        assert_eq!(attributes(read), stored);
    }
}
