//! Keeping each pool's inventory in step with the cluster's nodes.

use std::collections::{BTreeMap, BTreeSet};

use berth_core::fleet::host::Host;
use berth_core::ids::{HostName, PoolName};
use berth_core::reservation::Summary;
use berth_core::settings::Settings;
use berth_store::PoolSnapshot;

use crate::Engine;
use crate::concurrently::try_concurrently;
use crate::error::EngineError;

/// Nodes as the cluster has just given them, by name. `None` is a node that is gone, or belongs to
/// another pool.
pub(crate) type LiveHosts = BTreeMap<HostName, Option<Host>>;

impl Engine {
    /// Reads these hosts of a pool from the cluster.
    pub(crate) async fn read_hosts(
        &self,
        names: Vec<&HostName>,
        snapshot: &PoolSnapshot,
        settings: &Settings,
    ) -> Result<LiveHosts, EngineError> {
        let mut hosts = try_concurrently(names.iter().map(|name| self.cluster.host(name))).await?;
        // Only a tick looks for new DRA drivers, so a fleet without any pays nothing here.
        let had_dra = |host: &&mut Host| {
            snapshot
                .pool
                .hosts
                .get(&host.name)
                .is_some_and(|known| known.dra.is_used())
        };
        let mut with_dra: Vec<_> = hosts.iter_mut().flatten().filter(had_dra).collect();
        if !with_dra.is_empty() {
            self.cluster.add_dra_devices(&mut with_dra).await?;
        }
        let pool = &snapshot.name;
        let members = hosts
            .into_iter()
            .map(|host| host.filter(|host| pool_of(host, settings) == Some(pool)));
        Ok(names.into_iter().cloned().zip(members).collect())
    }

    /// Takes in what was read of hosts that the pool has, and says whether its inventory was wrong.
    pub(crate) async fn correct_inventory(
        &self,
        snapshot: &mut PoolSnapshot,
        mut live: LiveHosts,
        settings: &Settings,
    ) -> Result<bool, EngineError> {
        live.retain(|name, _| snapshot.pool.hosts.contains(name));
        let hosts = self.with_history(live, snapshot, settings);
        Ok(self.service.store.update_hosts(snapshot, hosts).await?)
    }

    /// Makes the pool's inventory match a list of all the cluster's hosts.
    pub(crate) async fn sync_inventory(
        &self,
        snapshot: &mut PoolSnapshot,
        all: &[Host],
        settings: &Settings,
    ) -> Result<(), EngineError> {
        let mut live: LiveHosts = snapshot
            .pool
            .hosts
            .all()
            .map(|host| (host.name.clone(), None))
            .collect();
        let members = all
            .iter()
            .filter(|host| pool_of(host, settings) == Some(&snapshot.name));
        live.extend(members.map(|host| (host.name.clone(), Some(host.clone()))));
        let mut hosts = self.with_history(live, snapshot, settings);
        // An inconsistent pool's allocations are not all known, so no other pool may take a host
        // from it.
        hosts.retain(|_, host| host.is_some() || !snapshot.pool.is_inconsistent);
        let is_new = |host: &&Host| !snapshot.pool.hosts.contains(&host.name);
        let new_names: BTreeSet<_> = hosts
            .values()
            .flatten()
            .filter(is_new)
            .map(|host| host.name.clone())
            .collect();
        self.mark_hosts_of_other_pools(&mut hosts, &new_names, &snapshot.name, settings)
            .await?;
        self.forget_blocks_of_old_nodes(&hosts, snapshot, settings)
            .await?;
        let written = self
            .service
            .store
            .update_hosts(snapshot, hosts.clone())
            .await;

        // With other settings, another pool may have taken the same hosts meanwhile. Each looks again
        // after its own write, so at least one sees the other. A write that failed may have landed.
        hosts.retain(|name, _| {
            new_names.contains(name) && (written.is_err() || snapshot.pool.hosts.contains(name))
        });
        self.mark_hosts_of_other_pools(&mut hosts, &new_names, &snapshot.name, settings)
            .await?;
        // The others need no change, and must not be added without another look.
        hosts.retain(|name, host| {
            snapshot.pool.hosts.contains(name)
                || host
                    .as_ref()
                    .is_some_and(|host| host.held_in_pool.is_some())
        });
        self.service.store.update_hosts(snapshot, hosts).await?;
        Ok(written.map(drop)?)
    }

    fn with_history(
        &self,
        mut live: LiveHosts,
        snapshot: &PoolSnapshot,
        settings: &Settings,
    ) -> LiveHosts {
        let grace = settings.timing.host_grace;
        for (name, slot) in &mut live {
            let previous = snapshot.pool.hosts.get(name);
            let host = slot
                .take()
                .map(|host| host.tolerating(&settings.hosts.tolerated_taints));
            *slot = host.map(|host| host.following(previous, grace, self.service.now()));
        }
        live
    }

    /// Allocations are kept by pool. So a host that changes pool is lent again only once its old
    /// pool has let go of it.
    async fn mark_hosts_of_other_pools(
        &self,
        hosts: &mut LiveHosts,
        new_names: &BTreeSet<HostName>,
        pool: &PoolName,
        settings: &Settings,
    ) -> Result<(), EngineError> {
        let mut newcomers: Vec<_> = hosts.values_mut().flatten().collect();
        newcomers.retain(|host| host.held_in_pool.is_some() || new_names.contains(&host.name));
        if newcomers.is_empty() {
            return Ok(());
        }
        let (_, mut names) = self.service.store.settings().await?;
        names.remove(pool);
        let mut old_pools = BTreeMap::new();
        let mut inconsistent = BTreeSet::new();
        for other in try_concurrently(
            names
                .iter()
                .map(|name| self.service.store.pool(name, settings)),
        )
        .await?
        {
            let PoolSnapshot { name, pool, .. } = other;
            let listed = pool
                .hosts
                .all()
                .filter(|host| host.held_in_pool.is_none())
                .map(|host| &host.name);
            let lent = pool
                .reservations
                .iter()
                .flat_map(Summary::seats)
                .map(|seat| &seat.host);
            old_pools.extend(listed.chain(lent).map(|host| (host.clone(), name.clone())));
            if pool.is_inconsistent {
                inconsistent.insert(name);
            }
        }
        for host in newcomers {
            let in_doubt = host
                .held_in_pool
                .take()
                .filter(|pool| inconsistent.contains(pool));
            host.held_in_pool = old_pools.remove(&host.name).or(in_doubt);
        }
        Ok(())
    }

    /// EKS names a node by its address, so a later node would inherit the block of a node that has
    /// gone. A block moves with a node that changes pool.
    async fn forget_blocks_of_old_nodes(
        &self,
        hosts: &LiveHosts,
        snapshot: &PoolSnapshot,
        settings: &Settings,
    ) -> Result<(), EngineError> {
        let pool = &snapshot.pool;
        for name in BTreeSet::from_iter(pool.blocks.keys().chain(pool.windows.keys())) {
            let listed = hosts.get(name).and_then(Option::as_ref);
            if listed.is_some_and(|host| !is_replacement(host, snapshot)) {
                continue;
            }
            // The list of hosts may be older than the block.
            if let Some(node) = self.cluster.host(name).await? {
                match pool_of(&node, settings) {
                    Some(new_pool) if *new_pool != snapshot.name => {
                        self.service.store.copy_blocks(pool, new_pool, name).await?
                    }
                    _ if is_replacement(&node, snapshot) => {}
                    _ => continue,
                }
            }
            self.service
                .store
                .unblock_host(&snapshot.name, name)
                .await?;
            tracing::info!(
                host = %name,
                "The node has left its pool, so its drain, windows or quarantine there have ended.",
            );
        }
        Ok(())
    }
}

/// Whether the node is newer than the inventory's node of the same name.
fn is_replacement(node: &Host, snapshot: &PoolSnapshot) -> bool {
    snapshot
        .pool
        .hosts
        .get(&node.name)
        .is_some_and(|old| old.joined_at < node.joined_at)
}

fn pool_of<'a>(host: &Host, settings: &'a Settings) -> Option<&'a PoolName> {
    settings
        .catalogue
        .get(&host.instance_type)
        .map(|row| &row.model)
}
