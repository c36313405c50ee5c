//! Writing a pool's inventory, its blocks and its windows.

use std::collections::BTreeMap;
use std::time::Duration;

use berth_core::fleet::block::{HostBlock, Quarantine, Window};
use berth_core::fleet::host::Host;
use berth_core::ids::{HostName, PoolName};
use berth_core::pool::Pool;

use crate::backoff::Backoff;
use crate::error::StoreError;
use crate::items::Head;
use crate::keys::HOST;
use crate::snapshot::PoolSnapshot;
use crate::store::Store;
use crate::table::{Item, Key, MOST_WRITES, Write};

/// One is left for the head.
const WRITES_PER_TRANSACTION: usize = MOST_WRITES - 1;

const FIRST_PAUSE: Duration = Duration::from_millis(5);
const TRIES: u32 = 6;

impl Store {
    /// Writes hosts into a pool's inventory, or with `None` takes them out. Says whether anything
    /// differed.
    ///
    /// A stalled writer may put back an old state. That is safe, since a grant reads its hosts from
    /// the cluster.
    pub async fn update_hosts(
        &self,
        snapshot: &mut PoolSnapshot,
        hosts: BTreeMap<HostName, Option<Host>>,
    ) -> Result<bool, StoreError> {
        let mut writes = Vec::new();
        let mut newcomers = Vec::new();
        for (name, host) in hosts {
            let key = Key::in_pool(&snapshot.name, HOST, &name);
            match host {
                host if host.as_ref() == snapshot.pool.hosts.get(&name) => {}
                Some(host) => {
                    writes.push(Write::Put(Item::after(0, key, &host)?));
                    if snapshot.pool.hosts.contains(&name) {
                        snapshot.pool.hosts.insert(host);
                    } else {
                        newcomers.push(host);
                    }
                }
                None => {
                    writes.push(Write::Delete(key));
                    snapshot.pool.hosts.remove(&name);
                }
            }
        }
        let differed = !writes.is_empty();
        // A host whose item is bad is still lent, from the snapshot. The item is left for the
        // operator to see.
        writes.retain(|write| snapshot.bad_items.iter().all(|bad| bad.key != *write.key()));
        for batch in writes.chunks(WRITES_PER_TRANSACTION) {
            // Another pool may take a host that has left this one, so a grant that was planned with
            // it must fail.
            let removes_a_host = batch.iter().any(|write| matches!(write, Write::Delete(_)));
            if removes_a_host && snapshot.can_grant() {
                match self.transact_with_head(snapshot, batch.to_vec()).await {
                    Ok(()) => {}
                    // Another invocation has changed the pool, and the next tick writes what is left.
                    Err(StoreError::Conflict) => newcomers.clear(),
                    Err(error) => return Err(error),
                }
            } else {
                // Another invocation may be writing the same news.
                let backoff = Backoff::new(FIRST_PAUSE);
                backoff
                    .retry(
                        || self.table.transact(batch.to_vec()),
                        |error, tries| matches!(error, StoreError::Conflict) && tries < TRIES,
                    )
                    .await?;
            }
        }
        // Other pools and other invocations go by the stored inventory, so a host is not lent before it
        // is there.
        for host in newcomers {
            snapshot.pool.hosts.insert(host);
        }
        Ok(differed)
    }

    /// Closes a host. A quarantine and a drain are separate items, so a quarantine never cuts a
    /// drain short.
    pub async fn block_host(&self, pool: &PoolName, block: &HostBlock) -> Result<(), StoreError> {
        self.table.transact(vec![block_write(pool, block)?]).await
    }

    /// Closes a host for its failed starts, which are then forgotten. The head keeps two such
    /// quarantines from passing the pool's cap together.
    pub async fn quarantine(
        &self,
        snapshot: &mut PoolSnapshot,
        quarantine: Quarantine,
    ) -> Result<(), StoreError> {
        let host = quarantine.host.clone();
        let block = HostBlock::Quarantine(quarantine);
        let mut writes = vec![block_write(&snapshot.name, &block)?];
        let failures = snapshot
            .pool
            .failed_starts
            .iter()
            .filter(|failure| failure.host == host);
        let keys = failures
            .map(|failure| Key::failed_start(&snapshot.name, &failure.host, &failure.owner));
        writes.extend(keys.take(WRITES_PER_TRANSACTION - 1).map(Write::Delete));
        self.transact_with_head(snapshot, writes).await?;
        snapshot
            .pool
            .failed_starts
            .retain(|failure| failure.host != host);
        snapshot.pool.blocks.insert(host, block);
        Ok(())
    }

    /// Plans maintenance. It goes through the head, so that no grant that was planned without it
    /// lands after it.
    pub async fn add_windows(
        &self,
        snapshot: &mut PoolSnapshot,
        windows: &[Window],
    ) -> Result<(), StoreError> {
        for batch in windows.chunks(WRITES_PER_TRANSACTION) {
            let writes = batch
                .iter()
                .map(|window| window_write(&snapshot.name, window))
                .collect::<Result<_, _>>()?;
            if snapshot.can_grant() {
                self.transact_with_head(snapshot, writes).await?;
            } else {
                self.table.transact(writes).await?;
            }
        }
        Ok(())
    }

    /// Gives another pool the drain, quarantine and windows of a host that has moved there.
    pub async fn copy_blocks(
        &self,
        from: &Pool,
        to: &PoolName,
        host: &HostName,
    ) -> Result<(), StoreError> {
        let block = from.blocks.get(host).map(|block| block_write(to, block));
        let windows = from
            .windows
            .get(host)
            .into_iter()
            .flatten()
            .map(|window| window_write(to, window));
        let writes = block
            .into_iter()
            .chain(windows)
            .collect::<Result<Vec<_>, _>>()?;
        self.write_in_batches(&writes).await?;

        // A grant that was planned from an earlier read of that pool must fail.
        let touch = match self.item(Key::head(to)).await? {
            Some(head) => head.touched(),
            None => Some(Write::Swap(Item::after(
                0,
                Key::head(to),
                &Head::default(),
            )?)),
        };
        match self.transact_unless_empty(Vec::from_iter(touch)).await {
            // Another write has done that.
            Err(StoreError::Conflict) => Ok(()),
            touched => touched,
        }
    }

    /// Ends a host's drain, quarantine and windows, and forgets its failed starts.
    pub async fn unblock_host(&self, pool: &PoolName, host: &HostName) -> Result<(), StoreError> {
        let mut keys = Vec::from([false, true].map(|is_timed| Key::block(pool, host, is_timed)));
        for prefix in [
            Key::window(pool, host, None),
            Key::failed_start(pool, host, ""),
        ] {
            keys.extend(
                self.table
                    .all(prefix)
                    .await?
                    .into_iter()
                    .map(|item| item.key),
            );
        }
        self.write_in_batches(&Vec::from_iter(keys.into_iter().map(Write::Delete)))
            .await
    }

    /// Makes these writes if no allocation has changed since the pool was read, and fails whatever
    /// was planned before.
    async fn transact_with_head(
        &self,
        snapshot: &mut PoolSnapshot,
        mut writes: Vec<Write>,
    ) -> Result<(), StoreError> {
        let head = &mut snapshot.head;
        writes.push(Write::Swap(Item::after(
            head.revision,
            Key::head(&snapshot.name),
            &head.value,
        )?));
        self.table.transact(writes).await?;
        head.revision += 1;
        Ok(())
    }
}

fn window_write(pool: &PoolName, window: &Window) -> Result<Write, StoreError> {
    let key = Key::window(pool, &window.host, Some(window.from));
    Ok(Write::Put(Item::after(0, key, window)?.until(window.until)))
}

fn block_write(pool: &PoolName, block: &HostBlock) -> Result<Write, StoreError> {
    let key = Key::block(pool, block.host(), block.until().is_some());
    Ok(Write::Put(Item::after(0, key, block)?.until(block.until())))
}
