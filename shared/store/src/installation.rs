//! The settings, and the latest tick's report.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, PoisonError};

use berth_core::health::Health;
use berth_core::ids::PoolName;
use berth_core::settings::Settings;

use crate::error::{BadItem, StoreError};
use crate::items::SettingsItem;
use crate::notifications::{Outages, outages_key};
use crate::store::Store;
use crate::table::{Item, Key, Write};
use crate::watchers::WatchMark;

/// Settings, and every pool that may hold reservations.
pub type SettingsAndPools = (Arc<Settings>, BTreeSet<PoolName>);

/// All that the reconciler needs to begin, read in one call.
pub struct InstallationState {
    /// The stored settings, or else the last ones that a tick understood, if there are any.
    pub settings: Option<SettingsAndPools>,
    /// Why the stored settings are not in use.
    pub settings_fault: Option<BadItem>,
    pub health: Result<Option<Health>, BadItem>,
    pub outages: Outages,
    /// The write that keeps the stored settings as the last good ones, if they are good and new.
    new_fallback: Option<Write>,
}

impl Store {
    /// The stored settings or, if this version cannot read them, the last ones that it could.
    pub async fn settings(&self) -> Result<SettingsAndPools, StoreError> {
        let items = self
            .table
            .get(&[Key::settings(), Key::last_good_settings()])
            .await?;
        let (settings, fault) = self.choose_settings(&items);
        fault.iter().for_each(|fault| tracing::warn!("{fault}"));
        Ok(settings.ok_or_else(|| fault.unwrap_or_else(missing_settings))?)
    }

    /// The settings and the latest report, and in the same call these pools' marks.
    pub async fn installation_and_marks(
        &self,
        pools: &BTreeSet<PoolName>,
    ) -> Result<(InstallationState, BTreeMap<PoolName, WatchMark>), StoreError> {
        let mut keys = BTreeSet::from([
            Key::settings(),
            Key::last_good_settings(),
            Key::health(),
            outages_key(),
        ]);
        keys.extend(pools.iter().map(Key::watcher));
        let items = self.table.get(&Vec::from_iter(keys)).await?;
        let marks = pools
            .iter()
            .map(|pool| (pool.clone(), WatchMark::among(&items, pool)))
            .collect();
        let (settings, settings_fault) = self.choose_settings(&items);
        let fallback = find(&items, &Key::last_good_settings());
        let is_new = |item: &&Item| {
            fallback.is_none_or(|old| (old.format, &old.body) != (item.format, &item.body))
        };
        let copy = |item: &Item| {
            Write::Put(Item {
                key: Key::last_good_settings(),
                ..item.clone()
            })
        };
        let new_fallback = find(&items, &Key::settings())
            .filter(|_| settings_fault.is_none())
            .filter(is_new)
            .map(copy);
        let outages = find(&items, &outages_key()).and_then(|item| item.view().ok());
        let health = find(&items, &Key::health()).map(Item::view).transpose();
        Ok((
            InstallationState {
                settings,
                settings_fault,
                health,
                outages: outages.unwrap_or_default(),
                new_fallback,
            },
            marks,
        ))
    }

    /// The settings to use, and what is wrong with the stored ones.
    fn choose_settings(&self, items: &[Item]) -> (Option<SettingsAndPools>, Option<BadItem>) {
        let fallback = find(items, &Key::last_good_settings());
        let stored = match find(items, &Key::settings()) {
            None if fallback.is_some() => Err(missing_settings()),
            item => self.parse_settings(item),
        };
        match stored {
            Ok(settings) => (Some(settings), None),
            Err(fault) => (
                fallback.and_then(|item| self.parse_settings(Some(item)).ok()),
                Some(fault),
            ),
        }
    }

    /// Keeps the settings that were read, in case the next ones cannot be.
    pub async fn keep_as_last_good(&self, state: &InstallationState) -> Result<(), StoreError> {
        match &state.new_fallback {
            Some(write) => self.table.transact(vec![write.clone()]).await,
            None => Ok(()),
        }
    }

    fn parse_settings(&self, item: Option<&Item>) -> Result<SettingsAndPools, BadItem> {
        let SettingsItem { toml, pools } = item.map(Item::view).transpose()?.unwrap_or_default();
        let mut parsed = self
            .parsed_settings
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        let settings = match &*parsed {
            Some((text, settings)) if *text == toml => Arc::clone(settings),
            _ => {
                let unreadable = |error| {
                    BadItem::corrupt(
                        &Key::settings(),
                        format!("its document is invalid: {error}"),
                    )
                };
                let settings = Arc::new(Settings::parse(&toml).map_err(unreadable)?);
                *parsed = Some((toml, Arc::clone(&settings)));
                settings
            }
        };
        let pools = settings
            .catalogue
            .pools()
            .into_iter()
            .chain(pools)
            .collect();
        Ok((settings, pools))
    }

    /// The settings as the operator wrote them. If their item is bad, the last good ones and its
    /// fault.
    pub async fn settings_document(&self) -> Result<(String, Option<BadItem>), StoreError> {
        let stored = self.item(Key::settings()).await?;
        let fault = match stored.as_ref().map(Item::view::<SettingsItem>) {
            Some(Ok(item)) => return Ok((item.toml, None)),
            Some(Err(fault)) => Some(fault),
            None => None,
        };
        match (
            self.view::<SettingsItem>(Key::last_good_settings()).await?,
            fault,
        ) {
            (Some(last_good), fault) => {
                Ok((last_good.toml, Some(fault.unwrap_or_else(missing_settings))))
            }
            (None, Some(fault)) => Err(fault.into()),
            (None, None) => Ok((String::new(), None)),
        }
    }

    /// Stores a settings document, of which `settings` is the meaning. It replaces a corrupt item
    /// too.
    pub async fn put_settings(&self, toml: &str, settings: &Settings) -> Result<(), StoreError> {
        let stored = self.item(Key::settings()).await?;
        let known_pools = match stored.as_ref().map(Item::read::<SettingsItem>).transpose() {
            Ok(Some(known)) => known.value.pools,
            Err(bad) if bad.is_newer => return Err(bad.into()),
            // What has been in use: the last good settings, or else the built-in catalogue.
            _ => Vec::from_iter(
                self.settings()
                    .await
                    .or_else(|_| self.parse_settings(None))?
                    .1,
            ),
        };
        let pools: BTreeSet<_> = settings
            .catalogue
            .pools()
            .into_iter()
            .chain(known_pools)
            .collect();
        let item = SettingsItem {
            toml: toml.to_owned(),
            pools: pools.into_iter().collect(),
        };
        self.table
            .transact(vec![Write::replacing(
                stored.as_ref(),
                Key::settings(),
                &item,
            )?])
            .await
    }

    /// How the latest tick fared.
    pub async fn health(&self) -> Result<Option<Health>, StoreError> {
        self.view(Key::health()).await
    }

    /// Records how this tick fared.
    pub async fn put_health(&self, health: &Health) -> Result<(), StoreError> {
        self.table
            .transact(vec![Write::Put(Item::after(0, Key::health(), health)?)])
            .await
    }
}

fn find<'a>(items: &'a [Item], key: &Key) -> Option<&'a Item> {
    items.iter().find(|item| item.key == *key)
}

fn missing_settings() -> BadItem {
    BadItem::corrupt(&Key::settings(), "it has been deleted")
}
