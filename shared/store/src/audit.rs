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
use crate::schema::{Persist, to_json};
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
    reencode(item).map(drop)
}

fn changeable<T: Persist>(item: &Item) -> Result<Value, BadItem> {
    Ok(to_json(&item.read::<T>()?.value))
}

fn viewed<T: Persist>(item: &Item) -> Result<Value, BadItem> {
    Ok(to_json(&item.view::<T>()?))
}

/// The item's content, as this version would write it after reading it.
pub fn reencode(item: &Item) -> Result<Value, BadItem> {
    match item.key.kind() {
        ItemKind::Record => changeable::<Record>(item),
        ItemKind::Head => changeable::<Head>(item),
        ItemKind::Usage => changeable::<Usage>(item),
        ItemKind::OwnedId => changeable::<OwnedId>(item),
        ItemKind::Disk => changeable::<Disk>(item),
        ItemKind::DiskCount => changeable::<()>(item),
        ItemKind::Settings | ItemKind::LastGoodSettings => viewed::<SettingsItem>(item),
        ItemKind::Health => viewed::<Health>(item),
        ItemKind::Receipt => viewed::<Receipt>(item),
        ItemKind::Entry | ItemKind::Ledger => viewed::<Summary>(item),
        ItemKind::Host => viewed::<Host>(item),
        ItemKind::HostBlock => viewed::<HostBlock>(item),
        ItemKind::Window => viewed::<Window>(item),
        ItemKind::Slots => changeable::<Shard<Slot>>(item),
        ItemKind::Waits => viewed::<Shard<Waiting>>(item),
        ItemKind::FailedStart => viewed::<FailedStart>(item),
        ItemKind::Watcher => viewed::<Watcher>(item),
        ItemKind::Event => viewed::<PublishedEvent>(item),
        ItemKind::Job => changeable::<Job>(item),
        ItemKind::JobTemplate => changeable::<Template>(item),
        ItemKind::JobTry => viewed::<Try>(item),
        ItemKind::JobIndex => Ok(Value::Null),
        ItemKind::Webhooks => changeable::<Webhooks>(item),
        ItemKind::Outages => viewed::<Outages>(item),
        ItemKind::Preferences => changeable::<Preferences>(item),
        ItemKind::Notification => viewed::<Notification>(item),
        ItemKind::Addressed => viewed::<Addressed>(item),
        ItemKind::MonthlySum => changeable::<MonthlySum>(item),
        ItemKind::SummedLedger => viewed::<LedgerPlace>(item),
        ItemKind::Meter => changeable::<Meter>(item),
        ItemKind::FleetUse => changeable::<FleetUse>(item),
        ItemKind::Other => viewed::<Value>(item),
    }
}

#[cfg(test)]
mod tests {
    use strum::IntoEnumIterator;

    use super::*;

    const FIXTURES: [&str; 2] = [
        include_str!("../../../tests/sim/released/format-1.jsonl"),
        include_str!("../../../tests/sim/released/format-1-more-kinds.jsonl"),
    ];

    #[test]
    fn every_kind_of_item_has_a_fixture() {
        let kind = |line| {
            let (partition, sort, ..): (String, String, u32, u64, Value) =
                serde_json::from_str(line).unwrap();
            Key { partition, sort }.kind()
        };
        let known = Vec::from_iter(FIXTURES.iter().flat_map(|file| file.lines()).map(kind));
        let missing = Vec::from_iter(ItemKind::iter().filter(|kind| !known.contains(kind)));
        assert_eq!(missing, [], "add a file to tests/sim/released");
    }
}
