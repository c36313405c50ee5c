//! A table in memory. The lab's contract test holds it to what DynamoDB does.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;

use async_trait::async_trait;
use berth_store::StoreError;
use berth_store::table::{Item, Key, Page, Query, ScanPage, Table, Write};

use crate::lock;

const MOST_WRITES: usize = 100;
const LARGEST_ITEM: usize = 400 << 10;

/// Items as they were before a transaction.
pub(crate) type Before = Vec<(Key, Option<Item>)>;

/// A faultless table.
#[derive(Default)]
pub struct MemoryTable(Mutex<BTreeMap<Key, Item>>);

impl MemoryTable {
    pub(crate) fn item(&self, key: &Key) -> Option<Item> {
        lock(&self.0).get(key).cloned()
    }

    pub(crate) fn keys(&self) -> Vec<Key> {
        lock(&self.0).keys().cloned().collect()
    }

    /// A page of at most `size` items. Those in `stale` are shown as they were.
    pub(crate) fn page(&self, query: &Query, size: usize, stale: &Before) -> Page {
        let Query {
            partition,
            prefix,
            descending,
            after,
            limit,
        } = query;
        let size = limit.map_or(size, |limit| size.min(limit.into()));
        let is_wanted = |key: &Key| key.partition == *partition && key.sort.starts_with(prefix);
        let items = lock(&self.0);
        let first = Key {
            partition: partition.clone(),
            sort: prefix.clone(),
        };
        let current = items.range(first..).take_while(|(key, _)| is_wanted(key));
        let mut found: BTreeMap<_, _> = current.map(|(key, item)| (key, Some(item))).collect();
        found.extend(
            stale
                .iter()
                .filter(|(key, _)| is_wanted(key))
                .map(|(key, item)| (key, item.as_ref())),
        );
        let mut found: Vec<_> = found.into_values().flatten().collect();
        if *descending {
            found.reverse();
        }
        let is_past = |item: &&Item| {
            after
                .as_ref()
                .is_none_or(|last| item.key.sort != *last && (item.key.sort < *last) == *descending)
        };
        let items: Vec<_> = found
            .into_iter()
            .filter(is_past)
            .take(size)
            .cloned()
            .collect();
        // Like DynamoDB, it does not look ahead: a full page may be followed by an empty one.
        Page {
            next: items
                .last()
                .filter(|_| items.len() == size)
                .map(|last| last.key.sort.clone()),
            items,
        }
    }

    pub(crate) fn write(&self, writes: &[Write]) -> Result<Before, StoreError> {
        let keys: BTreeSet<_> = writes.iter().map(Write::key).collect();
        let is_too_large = |write: &Write| matches!(write, Write::Swap(item) | Write::Put(item) if item.body.len() > LARGEST_ITEM);
        if keys.len() != writes.len()
            || !(1..=MOST_WRITES).contains(&keys.len())
            || writes.iter().any(is_too_large)
        {
            return Err(StoreError::unavailable(
                "DynamoDB refuses such a transaction",
            ));
        }
        let mut items = lock(&self.0);
        let revision = |key| items.get(key).map_or(0, |item| item.revision);
        if writes.iter().any(
            |write| matches!(write, Write::Swap(item) if item.revision != revision(&item.key) + 1),
        ) {
            return Err(StoreError::Conflict);
        }
        let apply = |write: &Write| match write {
            Write::Swap(item) | Write::Put(item) => (
                item.key.clone(),
                items.insert(item.key.clone(), item.clone()),
            ),
            Write::Delete(key) => (key.clone(), items.remove(key)),
        };
        Ok(writes.iter().map(apply).collect())
    }
}

#[async_trait]
impl Table for MemoryTable {
    async fn get(&self, keys: &[Key]) -> Result<Vec<Item>, StoreError> {
        Ok(keys.iter().filter_map(|key| self.item(key)).collect())
    }

    async fn query(&self, query: &Query) -> Result<Page, StoreError> {
        Ok(self.page(query, 3, &Vec::new()))
    }

    async fn scan(&self, after: Option<&Key>, limit: u16) -> Result<ScanPage, StoreError> {
        let items = lock(&self.0);
        let rest = items
            .values()
            .filter(|item| after.is_none_or(|last| item.key > *last));
        let items: Vec<_> = rest.take(limit.into()).cloned().collect();
        Ok(ScanPage {
            next: items
                .last()
                .filter(|_| items.len() == usize::from(limit))
                .map(|last| last.key.clone()),
            items,
        })
    }

    async fn transact(&self, writes: Vec<Write>) -> Result<(), StoreError> {
        self.write(&writes).map(drop)
    }
}
