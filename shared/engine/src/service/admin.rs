//! What operators do: settings, drains and repairs. The caller checks that they may.

use berth_core::fleet::block::HostBlock;
use berth_core::ids::{HostName, PoolName};
use berth_core::settings::Settings;
use berth_store::table::Key;
use berth_store::{Removal, Repair, StoreError};

use super::ReservationService;
use crate::error::EngineError;
use crate::ports::WakeUp;

impl ReservationService {
    /// Stores a settings document, of which `settings` is the meaning.
    pub async fn put_settings(&self, toml: &str, settings: &Settings) -> Result<(), StoreError> {
        self.store.put_settings(toml, settings).await?;
        self.wake(WakeUp::for_pools(settings.catalogue.pools()))
            .await;
        Ok(())
    }

    /// Gives a host no new reservation.
    pub async fn drain_host(
        &self,
        pool: &PoolName,
        host: HostName,
        reason: String,
    ) -> Result<(), StoreError> {
        self.store
            .block_host(pool, &HostBlock::Drain { host, reason })
            .await
    }

    /// Ends a host's drain or quarantine.
    pub async fn restore_host(&self, pool: &PoolName, host: &HostName) -> Result<(), StoreError> {
        self.store.unblock_host(pool, host).await?;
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
