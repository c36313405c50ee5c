//! Reads of single items and of key ranges, on which the rest of the store is built.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use berth_core::settings::Settings;

use crate::error::StoreError;
use crate::host_cache::HostCache;
use crate::items::Stored;
use crate::schema::Persist;
use crate::table::{Item, Key, MOST_WRITES, Query, Table, Write};

/// berth's state, on any [`Table`].
pub struct Store {
    pub(crate) table: Arc<dyn Table>,
    /// The last document and its meaning, because it rarely changes and every invocation needs it.
    pub(crate) parsed_settings: Mutex<Option<(String, Arc<Settings>)>>,
    pub(crate) hosts: HostCache,
}

impl Store {
    /// Keeps the state in this table.
    pub fn new(table: Arc<dyn Table>) -> Self {
        Self {
            table,
            parsed_settings: Mutex::default(),
            hosts: HostCache::default(),
        }
    }

    /// One item that may be changed and written back.
    pub(crate) async fn read_one<T: Persist>(
        &self,
        key: Key,
    ) -> Result<Option<Stored<T>>, StoreError> {
        Ok(self.item(key).await?.as_ref().map(Item::read).transpose()?)
    }

    /// One item that will not be written back.
    pub(crate) async fn view<T: Persist>(&self, key: Key) -> Result<Option<T>, StoreError> {
        Ok(self.item(key).await?.as_ref().map(Item::view).transpose()?)
    }

    pub(crate) async fn item(&self, key: Key) -> Result<Option<Item>, StoreError> {
        Ok(self.table.get(&[key]).await?.pop())
    }

    /// The items of these ids in one call, with `None` for one that is missing. One that `decode`
    /// rejects is left out.
    pub(crate) async fn read_by_ids<I: Clone + Ord, T>(
        &self,
        ids: &[I],
        key: fn(&I) -> Key,
        decode: impl Fn(&Item) -> Option<T>,
    ) -> Result<BTreeMap<I, Option<T>>, StoreError> {
        if ids.is_empty() {
            return Ok(BTreeMap::new());
        }
        let ids: BTreeMap<_, _> = ids.iter().map(|id| (key(id), id)).collect();
        let items = self.table.get(&Vec::from_iter(ids.keys().cloned())).await?;
        let items: BTreeMap<_, _> = items.iter().map(|item| (&item.key, item)).collect();
        let values = ids.iter().filter_map(|(key, &id)| match items.get(key) {
            Some(item) => Some((id.clone(), Some(decode(item)?))),
            None => Some((id.clone(), None)),
        });
        Ok(values.collect())
    }

    /// One page of the items whose keys begin like this one, and where the next page begins.
    ///
    /// A cursor leaves out the prefix, so that no cursor can lead outside it.
    pub(crate) async fn page(
        &self,
        Key {
            partition,
            sort: prefix,
        }: Key,
        after: Option<&str>,
        limit: u16,
        descending: bool,
    ) -> Result<(Vec<Item>, Option<String>), StoreError> {
        let after = after.map(|after| format!("{prefix}{after}"));
        let query = Query {
            partition,
            prefix,
            descending,
            after,
            limit: Some(limit),
        };
        let page = self.table.query(&query).await?;
        let next = page
            .next
            .and_then(|next| Some(next.strip_prefix(&query.prefix)?.to_owned()));
        Ok((page.items, next))
    }

    /// The same in ascending order, as values. One that cannot be read is left out, and the audit names it.
    pub(crate) async fn page_of<T: Persist>(
        &self,
        start: Key,
        after: Option<&str>,
        limit: u16,
    ) -> Result<(Vec<T>, Option<String>), StoreError> {
        let (items, next) = self.page(start, after, limit, false).await?;
        Ok((
            items.iter().filter_map(|item| item.view().ok()).collect(),
            next,
        ))
    }

    /// Writes one value, on condition of the revision at which it was read.
    pub(crate) async fn swap<T: Persist>(
        &self,
        key: Key,
        changed: &Stored<T>,
    ) -> Result<(), StoreError> {
        self.table
            .transact(vec![Write::Swap(Item::after(
                changed.revision,
                key,
                &changed.value,
            )?)])
            .await
    }

    /// One transaction, unless there is nothing to write.
    pub(crate) async fn transact_unless_empty(&self, writes: Vec<Write>) -> Result<(), StoreError> {
        if writes.is_empty() {
            return Ok(());
        }
        self.table.transact(writes).await
    }

    /// As many transactions as the writes need, in order.
    pub(crate) async fn write_in_batches(&self, writes: &[Write]) -> Result<(), StoreError> {
        for batch in writes.chunks(MOST_WRITES) {
            self.table.transact(batch.to_vec()).await?;
        }
        Ok(())
    }

    /// Two items in one call.
    pub(crate) async fn read_pair<A: Persist, B: Persist>(
        &self,
        keys: [Key; 2],
    ) -> Result<(Option<Stored<A>>, Option<Stored<B>>), StoreError> {
        let items = self.table.get(&keys).await?;
        let [first, second] = keys.map(|key| items.iter().find(|item| item.key == key));
        Ok((
            first.map(Item::read).transpose()?,
            second.map(Item::read).transpose()?,
        ))
    }
}
