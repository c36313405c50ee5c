//! Writing a pool's inventory and its blocks.

use std::collections::BTreeMap;

use berth_core::fleet::block::{HostBlock, Quarantine};
use berth_core::fleet::host::Host;
use berth_core::ids::{HostName, PoolName};

use crate::error::StoreError;
use crate::keys::HOST;
use crate::snapshot::PoolSnapshot;
use crate::store::Store;
use crate::table::{Item, Key, Write};

/// DynamoDB's limit, less one for the head.
const WRITES_PER_TRANSACTION: usize = 99;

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
        for (name, host) in hosts {
            let key = Key::in_pool(&snapshot.name, HOST, &name);
            match host {
                host if host.as_ref() == snapshot.pool.hosts.get(&name) => {}
                Some(host) => {
                    writes.push(Write::Put(Item::after(0, key, &host)?));
                    snapshot.pool.hosts.insert(host);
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
            let written = if removes_a_host && snapshot.can_grant() {
                self.transact_with_head(snapshot, batch.to_vec()).await
            } else {
                self.table.transact(batch.to_vec()).await
            };
            match written {
                // Another invocation is writing the same news. The snapshot has it either way.
                Ok(()) | Err(StoreError::Conflict) => {}
                Err(error) => return Err(error),
            }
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

    /// Ends a host's drain and quarantine, and forgets its failed starts.
    pub async fn unblock_host(&self, pool: &PoolName, host: &HostName) -> Result<(), StoreError> {
        let failures = self
            .table
            .all(Key::failed_start(pool, host, ""))
            .await?
            .into_iter()
            .map(|item| item.key);
        let keys = [false, true]
            .map(|is_timed| Key::block(pool, host, is_timed))
            .into_iter()
            .chain(failures);
        self.table
            .transact(
                keys.take(WRITES_PER_TRANSACTION)
                    .map(Write::Delete)
                    .collect(),
            )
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

fn block_write(pool: &PoolName, block: &HostBlock) -> Result<Write, StoreError> {
    let key = Key::block(pool, block.host(), block.until().is_some());
    Ok(Write::Put(Item::after(0, key, block)?.until(block.until())))
}
