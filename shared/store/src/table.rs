//! The little that berth needs of DynamoDB. Everything above this runs unchanged on a table in
//! memory.

use async_trait::async_trait;
use jiff::Timestamp;

use crate::error::StoreError;
pub use crate::keys::Key;

/// DynamoDB's limit on the actions of one transaction.
pub const MOST_WRITES: usize = 100;

/// An item is always read and written whole, so its content is one JSON document.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Item {
    pub key: Key,
    /// The version of the body's layout. It is 0 on an item that lacks any of berth's attributes.
    pub format: u32,
    /// From 1, and one more with each conditional write.
    pub revision: u64,
    pub body: String,
    /// When DynamoDB may delete it. That is only tidying: it can come days late.
    pub expires: Option<Timestamp>,
}

/// One action of a transaction.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Write {
    /// Only if the item's revision is the one before this; for revision 1, only if there is no
    /// item.
    Swap(Item),
    Put(Item),
    Delete(Key),
}

/// A part of a partition.
#[derive(Clone, Debug, Default)]
pub struct Query {
    pub partition: String,
    /// Of the sort key.
    pub prefix: String,
    pub descending: bool,
    /// The sort key at which the last page stopped.
    pub after: Option<String>,
    /// The most items that are worth reading for one page.
    pub limit: Option<u16>,
}

/// One page of a query. Only a missing `next` ends the results; an empty page does not.
#[derive(Clone, Debug)]
pub struct Page {
    pub items: Vec<Item>,
    pub next: Option<String>,
}

/// One page of the whole table, in no particular order.
#[derive(Clone, Debug)]
pub struct ScanPage {
    pub items: Vec<Item>,
    pub next: Option<Key>,
}

/// Strongly consistent reads, and transactions. No read of several items is a snapshot.
#[async_trait]
pub trait Table: Send + Sync {
    /// Those of the items that exist, in any order. The keys are distinct.
    async fn get(&self, keys: &[Key]) -> Result<Vec<Item>, StoreError>;

    /// One page, in the order of the sort key.
    async fn query(&self, query: &Query) -> Result<Page, StoreError>;

    /// At most `limit` items of any partition. Only the audit and repairs use it.
    async fn scan(&self, after: Option<&Key>, limit: u16) -> Result<ScanPage, StoreError>;

    /// All of the writes or none. At most [`MOST_WRITES`], each to another item.
    async fn transact(&self, writes: Vec<Write>) -> Result<(), StoreError>;
}

impl dyn Table {
    /// Every item whose key begins like this one.
    pub async fn all(
        &self,
        Key {
            partition,
            sort: prefix,
        }: Key,
    ) -> Result<Vec<Item>, StoreError> {
        let mut items = Vec::new();
        let mut query = Query {
            partition,
            prefix,
            ..Query::default()
        };
        loop {
            let page = self.query(&query).await?;
            items.extend(page.items);
            query.after = page.next;
            if query.after.is_none() {
                return Ok(items);
            }
        }
    }
}

impl Write {
    /// The item that it writes.
    pub fn key(&self) -> &Key {
        match self {
            Self::Swap(item) | Self::Put(item) => &item.key,
            Self::Delete(key) => key,
        }
    }
}
