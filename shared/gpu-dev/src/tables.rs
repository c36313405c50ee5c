//! Reads and writes the client's DynamoDB tables.

use std::collections::HashMap;
use std::env;

use aws_config::SdkConfig;
use aws_sdk_dynamodb::Client;
use aws_sdk_dynamodb::types::AttributeValue;
use berth_engine::Cause;
use jiff::Timestamp;
use serde_json::Value;

use crate::rows::Row;

/// What a row was derived from. A row from another source may replace it only after it has expired.
const SOURCE: &str = "berth_source";
const VERSION: &str = "berth_version";
const EXPIRES: &str = "expires";

/// The client has these names compiled in.
#[derive(Clone, Copy, strum::AsRefStr)]
pub(crate) enum ClientTable {
    #[strum(serialize = "pytorch-gpu-dev-reservations")]
    Reservations,
    #[strum(serialize = "pytorch-gpu-dev-gpu-availability")]
    Availability,
    #[strum(serialize = "pytorch-gpu-dev-disks")]
    Disks,
}

impl ClientTable {
    fn key_names(self) -> &'static [&'static str] {
        match self {
            Self::Reservations => &["reservation_id"],
            Self::Availability => &["gpu_type"],
            Self::Disks => &["user_id", "disk_name"],
        }
    }
}

/// Where a row comes from, and how recent it is: first by revision, then by the time of the read.
#[derive(Clone, Copy)]
pub(crate) struct Provenance<'a> {
    pub source: &'a str,
    pub revision: u64,
    pub read_at: Timestamp,
}

/// A row as DynamoDB has it.
pub(crate) struct StoredRow(HashMap<String, AttributeValue>);

impl StoredRow {
    pub fn text(&self, name: &str) -> Option<&str> {
        self.0.get(name)?.as_s().ok().map(String::as_str)
    }

    pub fn source(&self) -> Option<&str> {
        self.text(SOURCE)
    }

    /// Whether this row is from another source and has not expired, so that [`Tables::put`] will
    /// not replace it.
    pub fn blocks(&self, source: &str, now: Timestamp) -> bool {
        let expires = self
            .0
            .get(EXPIRES)
            .and_then(|value| value.as_n().ok()?.parse::<i64>().ok());
        let has_expired = expires.is_some_and(|second| second < now.as_second());
        self.source().is_some_and(|own| own != source) && !has_expired
    }

    pub fn has_key_of(&self, row: &Row, table: ClientTable) -> bool {
        table
            .key_names()
            .iter()
            .all(|&name| self.text(name) == row.get(name).and_then(Value::as_str))
    }

    /// Whether the client would see no difference between this and `row`.
    pub fn shows(&self, row: &Row) -> bool {
        let visible = |mut item: HashMap<String, AttributeValue>| {
            item.retain(|name, _| ![SOURCE, VERSION, EXPIRES].contains(&name.as_str()));
            item
        };
        visible(self.0.clone()) == visible(item(row.clone()))
    }
}

/// The client's tables.
pub struct Tables {
    client: Client,
    pub(crate) has_proxy: bool,
}

impl Tables {
    /// The tables, if `BERTH_GPU_DEV` says that the stack has them.
    pub fn from_env(config: &SdkConfig) -> Option<Self> {
        let mode = env::var("BERTH_GPU_DEV")
            .ok()
            .filter(|mode| ["enabled", "with-proxy"].contains(&mode.as_str()))?;
        Some(Self {
            client: Client::new(config),
            has_proxy: mode == "with-proxy",
        })
    }

    /// The stored row that has this row's key.
    pub(crate) async fn get(
        &self,
        table: ClientTable,
        row: &Row,
    ) -> Result<Option<StoredRow>, Cause> {
        let mut key = row.clone();
        key.retain(|name, _| table.key_names().contains(&name.as_str()));
        let get = self
            .client
            .get_item()
            .table_name(table.as_ref())
            .set_key(Some(item(key)))
            .consistent_read(true);
        Ok(get.send().await?.item.map(StoredRow))
    }

    /// Does nothing if the table has a more recent row under this key, or one from another source.
    pub(crate) async fn put(
        &self,
        table: ClientTable,
        row: Row,
        provenance: Provenance<'_>,
    ) -> Result<(), Cause> {
        let Provenance {
            source,
            revision,
            read_at,
        } = provenance;
        let source = AttributeValue::S(source.to_owned());
        let version = AttributeValue::S(format!("{revision:020}/{:020}", read_at.as_nanosecond()));
        let put = self
            .client
            .put_item()
            .table_name(table.as_ref())
            .set_item(Some(item(row)))
            .item(SOURCE, source.clone())
            .item(VERSION, version.clone())
            .condition_expression(format!(
                "attribute_not_exists({VERSION}) OR ({SOURCE} = :source AND {VERSION} < :version) \
                 OR #expires < :now"
            ))
            .expression_attribute_names("#expires", EXPIRES)
            .expression_attribute_values(":source", source)
            .expression_attribute_values(":version", version)
            .expression_attribute_values(
                ":now",
                AttributeValue::N(read_at.as_second().to_string()),
            );
        match put.send().await {
            Ok(_) => Ok(()),
            Err(error)
                if error
                    .as_service_error()
                    .is_some_and(|error| error.is_conditional_check_failed_exception()) =>
            {
                Ok(())
            }
            Err(error) => Err(error.into()),
        }
    }

    pub(crate) async fn scan(&self, table: ClientTable) -> Result<Vec<StoredRow>, Cause> {
        let items = self
            .client
            .scan()
            .table_name(table.as_ref())
            .into_paginator()
            .items()
            .send()
            .try_collect()
            .await?;
        Ok(items.into_iter().map(StoredRow).collect())
    }

    pub(crate) async fn reservations_with_status(
        &self,
        status: &str,
    ) -> Result<Vec<StoredRow>, Cause> {
        let query = self
            .client
            .query()
            .table_name(ClientTable::Reservations.as_ref())
            .index_name("StatusIndex")
            .key_condition_expression("#status = :status")
            .expression_attribute_names("#status", "status")
            .expression_attribute_values(":status", AttributeValue::S(status.to_owned()));
        let items = query.into_paginator().items().send().try_collect().await?;
        Ok(items.into_iter().map(StoredRow).collect())
    }
}

fn item(row: Row) -> HashMap<String, AttributeValue> {
    row.into_iter()
        .filter_map(|(name, value)| Some((name, attribute(value)?)))
        .collect()
}

fn attribute(value: Value) -> Option<AttributeValue> {
    Some(match value {
        Value::Null => return None,
        Value::Bool(flag) => AttributeValue::Bool(flag),
        // DynamoDB gives 2.0 back as 2, which would make a row look changed.
        Value::Number(number) if number.is_f64() => AttributeValue::N(number.as_f64()?.to_string()),
        Value::Number(number) => AttributeValue::N(number.to_string()),
        Value::String(text) => AttributeValue::S(text),
        Value::Array(items) => AttributeValue::L(items.into_iter().filter_map(attribute).collect()),
        Value::Object(row) => AttributeValue::M(item(row)),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_row_blocks_other_sources_until_it_expires() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let mut row = Row::from_iter([(SOURCE.to_owned(), "AROAONE:ada".into())]);
        let lasting = StoredRow(item(row.clone()));
        assert!(lasting.blocks("AROATWO:ada", at(101)));
        assert!(!lasting.blocks("AROAONE:ada", at(101)));

        row.insert(EXPIRES.to_owned(), 100.into());
        let expiring = StoredRow(item(row));
        assert!(expiring.blocks("AROATWO:ada", at(100)));
        assert!(!expiring.blocks("AROATWO:ada", at(101)));
    }
}
