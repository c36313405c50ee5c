//! The mark of the reconciler that watches a pool. It only saves work: nothing else is conditional
//! on it.

use berth_core::ids::PoolName;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::error::StoreError;
use crate::store::Store;
use crate::stored_as_is;
use crate::table::{Item, Key, Write};

/// A reconciler that follows a pool's pods.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Watcher {
    /// When it means to leave. Another reconciler may move this up to `limit`.
    pub until: Timestamp,
    /// When it must leave. This also tells it from other reconcilers.
    pub limit: Timestamp,
}

stored_as_is!(Watcher);

/// A pool's mark as it was last read or written.
#[derive(Clone, Debug)]
pub struct WatchMark {
    key: Key,
    item: Option<Item>,
}

impl WatchMark {
    pub(crate) fn among(items: &[Item], pool: &PoolName) -> Self {
        let key = Key::watcher(pool);
        Self {
            item: items.iter().find(|item| item.key == key).cloned(),
            key,
        }
    }

    /// The last watcher, whose time may be over. A mark that cannot be read has none.
    pub fn watcher(&self) -> Option<Watcher> {
        Some(self.item.as_ref()?.read().ok()?.value)
    }
}

impl Store {
    /// Reads a pool's mark.
    pub async fn watch_mark(&self, pool: &PoolName) -> Result<WatchMark, StoreError> {
        Ok(WatchMark::among(
            &self.table.get(&[Key::watcher(pool)]).await?,
            pool,
        ))
    }

    /// Writes the mark, on condition that nobody else has. It replaces a corrupt one, but not a
    /// later version's.
    pub async fn put_watcher(
        &self,
        mark: &mut WatchMark,
        watcher: Watcher,
    ) -> Result<(), StoreError> {
        if let Some(Err(bad)) = mark.item.as_ref().map(Item::read::<Watcher>)
            && bad.is_newer
        {
            return Err(bad.into());
        }
        let write = Write::replacing(mark.item.as_ref(), mark.key.clone(), &watcher)?;
        self.table.transact(vec![write.clone()]).await?;
        if let Write::Swap(item) | Write::Put(item) = write {
            mark.item = Some(item);
        }
        Ok(())
    }
}
