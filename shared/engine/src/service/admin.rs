//! What operators do: settings, drains and repairs. The caller checks that they may.

use berth_core::fleet::block::{HostBlock, Window};
use berth_core::ids::{HostName, PoolName};
use berth_core::settings::Settings;
use berth_store::table::Key;
use berth_store::{Removal, Repair, StoreError};
use jiff::Timestamp;

use super::ReservationService;
use crate::error::EngineError;
use crate::ports::WakeUp;

/// Why and when an admin closes hosts. With neither time it is a drain, and otherwise a window.
#[derive(Clone, Debug)]
pub struct Maintenance {
    pub reason: String,
    pub from: Option<Timestamp>,
    pub until: Option<Timestamp>,
}

impl ReservationService {
    /// Stores a settings document, of which `settings` is the meaning.
    pub async fn put_settings(&self, toml: &str, settings: &Settings) -> Result<(), StoreError> {
        self.store.put_settings(toml, settings).await?;
        self.wake(WakeUp::for_pools(settings.catalogue.pools()))
            .await;
        Ok(())
    }

    /// Closes these hosts of one pool. The woken reconciler tells those whom that delays.
    pub async fn close_hosts(
        &self,
        pool: &PoolName,
        hosts: &[HostName],
        maintenance: &Maintenance,
        settings: &Settings,
    ) -> Result<(), EngineError> {
        let Maintenance {
            reason,
            from,
            until,
        } = maintenance;
        if from.is_none() && until.is_none() {
            for host in hosts {
                let drain = HostBlock::Drain {
                    host: host.clone(),
                    reason: reason.clone(),
                };
                self.store.block_host(pool, &drain).await?;
            }
        } else {
            let from = from.unwrap_or(self.now());
            let window = |host: &HostName| Window {
                host: host.clone(),
                reason: reason.clone(),
                from,
                until: *until,
            };
            let windows: Vec<_> = hosts.iter().map(window).collect();
            self.retry(pool, || async {
                let mut snapshot = self.store.pool(pool, settings).await?;
                Ok(self.store.add_windows(&mut snapshot, &windows).await?)
            })
            .await?;
        }
        self.wake(WakeUp::for_pools([pool.clone()])).await;
        Ok(())
    }

    /// Ends these hosts' drains, windows and quarantines.
    pub async fn restore_hosts(
        &self,
        pool: &PoolName,
        hosts: &[HostName],
    ) -> Result<(), StoreError> {
        for host in hosts {
            self.store.unblock_host(pool, host).await?;
        }
        self.wake(WakeUp::for_pools([pool.clone()])).await;
        Ok(())
    }

    /// Removes an item that cannot be read. A repair should follow.
    pub async fn remove_item(
        &self,
        key: &Key,
        settings: &Settings,
    ) -> Result<Removal, EngineError> {
        self.retry("repair", || async {
            Ok(self.store.remove_item(key, settings, self.now()).await?)
        })
        .await
    }

    /// Makes every derived item agree with the records, and wakes these pools.
    pub async fn repair(
        &self,
        pools: impl IntoIterator<Item = PoolName>,
    ) -> Result<Repair, EngineError> {
        let repair = self
            .retry("repair", || async { Ok(self.store.repair().await?) })
            .await?;
        self.wake(WakeUp::for_pools(pools)).await;
        Ok(repair)
    }
}
