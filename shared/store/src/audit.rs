//! Going through the whole table, to find the items that cannot be read before somebody needs them.

use std::collections::BTreeSet;

use berth_core::decide::PublishedEvent;
use berth_core::decide::job::Template;
use berth_core::disk::Disk;
use berth_core::fleet::block::{FailedStart, HostBlock, Window};
use berth_core::fleet::host::Host;
use berth_core::health::Health;
use berth_core::ids::ReservationId;
use berth_core::job::{Job, Try};
use berth_core::notification::{Addressed, Notification, Preferences, Webhooks};
use berth_core::pool::{Slot, Waiting};
use berth_core::reservation::{Record, Summary};
use berth_core::usage::{FleetUse, LedgerPlace, MonthlySum};
use serde_json::Value;

use crate::calendar::Shard;
use crate::error::{BadItem, StoreError};
use crate::items::{Head, OwnedId, Receipt, SettingsItem, Usage};
use crate::keys::{ItemKind, RESERVATION};
use crate::metering::Meter;
use crate::notifications::Outages;
use crate::store::Store;
use crate::table::{Item, Key};
use crate::watchers::Watcher;

/// What one part of the table held.
#[derive(Debug, Default)]
pub struct Audit {
    pub bad_items: Vec<BadItem>,
    /// The summaries of the records that a pool should list.
    pub live: Vec<Summary>,
    /// Ids whose record was looked for, because of an entry or an earlier report, and is not there.
    pub without_record: Vec<ReservationId>,
    /// Where to go on from. `None` at the table's end.
    pub next: Option<Key>,
}

impl Store {
    /// Checks the next items after a key, and again the ones that were bad before.
    pub async fn audit(
        &self,
        after: Option<&Key>,
        limit: u16,
        known_bad: &[Key],
    ) -> Result<Audit, StoreError> {
        let page = self.table.scan(after, limit).await?;
        let mut items = page.items;
        let records = items
            .iter()
            .filter_map(|item| Some(Key::record(&item.key.entry_id()?)));
        let mut wanted: BTreeSet<_> = known_bad.iter().cloned().chain(records).collect();
        wanted.retain(|key| items.iter().all(|item| item.key != *key));
        items.extend(
            self.table
                .get(&Vec::from_iter(wanted.iter().cloned()))
                .await?,
        );
        wanted.retain(|key| {
            key.kind() == ItemKind::Record && items.iter().all(|item| item.key != *key)
        });
        Ok(Audit {
            bad_items: items.iter().filter_map(|item| check(item).err()).collect(),
            live: items.iter().filter_map(live_summary).collect(),
            without_record: wanted
                .iter()
                .filter_map(|key| Some(key.partition.strip_prefix(RESERVATION)?.into()))
                .collect(),
            next: page.next,
        })
    }
}

pub(crate) fn live_summary(item: &Item) -> Option<Summary> {
    let record = (item.key.kind() == ItemKind::Record).then(|| item.view::<Record>().ok())??;
    Some(record.summary).filter(Summary::is_live)
}

/// Reads an item as its usual reader would.
pub(crate) fn check(item: &Item) -> Result<(), BadItem> {
    match item.key.kind() {
        ItemKind::Record => item.read::<Record>().map(drop),
        ItemKind::Head => item.read::<Head>().map(drop),
        ItemKind::Usage => item.read::<Usage>().map(drop),
        ItemKind::OwnedId => item.read::<OwnedId>().map(drop),
        ItemKind::Disk => item.read::<Disk>().map(drop),
        ItemKind::DiskCount => item.read::<()>().map(drop),
        ItemKind::Settings | ItemKind::LastGoodSettings => item.view::<SettingsItem>().map(drop),
        ItemKind::Health => item.view::<Health>().map(drop),
        ItemKind::Receipt => item.view::<Receipt>().map(drop),
        ItemKind::Entry | ItemKind::Ledger => item.view::<Summary>().map(drop),
        ItemKind::Host => item.view::<Host>().map(drop),
        ItemKind::HostBlock => item.view::<HostBlock>().map(drop),
        ItemKind::Window => item.view::<Window>().map(drop),
        ItemKind::Slots => item.read::<Shard<Slot>>().map(drop),
        ItemKind::Waits => item.view::<Shard<Waiting>>().map(drop),
        ItemKind::FailedStart => item.view::<FailedStart>().map(drop),
        ItemKind::Watcher => item.view::<Watcher>().map(drop),
        ItemKind::Event => item.view::<PublishedEvent>().map(drop),
        ItemKind::Job => item.read::<Job>().map(drop),
        ItemKind::JobTemplate => item.read::<Template>().map(drop),
        ItemKind::JobTry => item.view::<Try>().map(drop),
        ItemKind::JobIndex => Ok(()),
        ItemKind::Webhooks => item.read::<Webhooks>().map(drop),
        ItemKind::Outages => item.view::<Outages>().map(drop),
        ItemKind::Preferences => item.read::<Preferences>().map(drop),
        ItemKind::Notification => item.view::<Notification>().map(drop),
        ItemKind::Addressed => item.view::<Addressed>().map(drop),
        ItemKind::MonthlySum => item.read::<MonthlySum>().map(drop),
        ItemKind::SummedLedger => item.view::<LedgerPlace>().map(drop),
        ItemKind::Meter => item.read::<Meter>().map(drop),
        ItemKind::FleetUse => item.read::<FleetUse>().map(drop),
        ItemKind::Other => item.view::<Value>().map(drop),
    }
}
