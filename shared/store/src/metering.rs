//! The sums behind cost reports: the fleet's own time, and each month's use.

use std::collections::BTreeMap;

use berth_core::usage::{FleetUse, LedgerPlace, Month, MonthlySum, Period, SumKey};
use jiff::Timestamp;

use crate::error::StoreError;
use crate::items::Stored;
use crate::schema::Persist;
use crate::snapshot::hash;
use crate::store::Store;
use crate::table::{Item, Key, Write};

const PAGE_SIZE: u16 = 1000;

const METERING: &str = "metering";
const SUMS: &str = "monthly-sums";
const HOUR: &str = "hour#";
const MONTH: &str = "month#";

/// The time for which the fleet has been counted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Meter {
    pub since: Timestamp,
    pub until: Timestamp,
}

fn meter_key() -> Key {
    Key::new(METERING, "fleet")
}

fn summed_key() -> Key {
    Key::new(METERING, "ledger")
}

fn hour_name(time: Timestamp) -> String {
    time.strftime("%Y-%m-%dT%H").to_string()
}

/// An owner's id may hold any character, and be longer than a key may.
fn sum_key(
    SumKey {
        month,
        owner,
        user_id,
        team,
        gpu_type,
    }: &SumKey,
) -> Key {
    let whose = serde_json::json!([owner, user_id, team, gpu_type]).to_string();
    Key::new(SUMS, format!("{month}#{:016x}", hash(&whose)))
}

impl Store {
    pub async fn meter(&self) -> Result<Option<Stored<Meter>>, StoreError> {
        self.read_one(meter_key()).await
    }

    pub async fn start_meter(&self, now: Timestamp) -> Result<(), StoreError> {
        self.swap(
            meter_key(),
            &Stored {
                value: Meter {
                    since: now,
                    until: now,
                },
                revision: 0,
            },
        )
        .await
    }

    /// Adds a part of one hour to that hour and its month, and moves the meter to its end. No time
    /// counts twice, since that is conditional on the meter.
    pub async fn add_fleet_use(
        &self,
        meter: &mut Stored<Meter>,
        added: &FleetUse,
        keep_hour_until: Timestamp,
    ) -> Result<(), StoreError> {
        let hour_key = Key::new(METERING, format!("{HOUR}{}", hour_name(added.from)));
        let month_key = Key::new(METERING, format!("{MONTH}{}", Month::of(added.from)));
        let (hour, month) = self
            .read_pair::<FleetUse, FleetUse>([hour_key.clone(), month_key.clone()])
            .await?;
        let moved = Meter {
            until: added.until,
            ..meter.value
        };
        let mut writes = vec![Write::Swap(Item::after(
            meter.revision,
            meter_key(),
            &moved,
        )?)];
        for (key, stored, expires) in [
            (hour_key, hour, Some(keep_hour_until)),
            (month_key, month, None),
        ] {
            let mut sum = added.clone();
            stored.iter().for_each(|stored| sum.add(&stored.value));
            let revision = stored.map_or(0, |stored| stored.revision);
            writes.push(Write::Swap(
                Item::after(revision, key, &sum)?.until(expires),
            ));
        }
        self.table.transact(writes).await?;
        *meter = Stored {
            value: moved,
            revision: meter.revision,
        }
        .written();
        Ok(())
    }

    /// The hours that reach into a period.
    pub async fn fleet_hours(&self, period: &Period) -> Result<Vec<FleetUse>, StoreError> {
        let day = period.start.strftime("%Y-%m-%d").to_string();
        self.all_between(Key::new(METERING, HOUR), day, &hour_name(period.end))
            .await
    }

    pub async fn fleet_months(
        &self,
        first: Month,
        last: Month,
    ) -> Result<Vec<FleetUse>, StoreError> {
        let year = first.period().start.strftime("%Y").to_string();
        self.all_between(Key::new(METERING, MONTH), year, &last.to_string())
            .await
    }

    pub async fn monthly_sums(
        &self,
        first: Month,
        last: Month,
    ) -> Result<Vec<MonthlySum>, StoreError> {
        self.all_between(Key::new(SUMS, ""), first.to_string(), &format!("{last}#~"))
            .await
    }

    /// Every item from after one place to another, and perhaps some more.
    async fn all_between<T: Persist>(
        &self,
        start: Key,
        mut after: String,
        last: &str,
    ) -> Result<Vec<T>, StoreError> {
        let mut all = Vec::new();
        loop {
            let (page, next) = self.page_of(start.clone(), Some(&after), PAGE_SIZE).await?;
            all.extend(page);
            match next.filter(|next| next.as_str() < last) {
                Some(next) => after = next,
                None => return Ok(all),
            }
        }
    }

    /// A place up to which every reservation in the ledger is in the monthly sums. It only saves
    /// reading, since each sum knows what it counts.
    pub async fn summed_until(&self) -> Result<Option<LedgerPlace>, StoreError> {
        Ok(self
            .item(summed_key())
            .await?
            .and_then(|item| item.view().ok()))
    }

    /// Those of these sums that exist. The keys are distinct.
    pub async fn sums(
        &self,
        keys: impl Iterator<Item = &SumKey>,
    ) -> Result<BTreeMap<SumKey, Stored<MonthlySum>>, StoreError> {
        let items = self.table.get(&Vec::from_iter(keys.map(sum_key))).await?;
        let sums = items.iter().map(|item| {
            item.read::<MonthlySum>()
                .map(|sum| (sum.value.key.clone(), sum))
        });
        Ok(sums.collect::<Result<_, _>>()?)
    }

    /// Writes each sum on condition of its revision, and then notes the place that they have reached.
    pub async fn swap_sums(
        &self,
        sums: &[Stored<MonthlySum>],
        reached: &LedgerPlace,
    ) -> Result<(), StoreError> {
        let mut writes = Vec::new();
        for Stored { value, revision } in sums {
            writes.push(Write::Swap(Item::after(
                *revision,
                sum_key(&value.key),
                value,
            )?));
        }
        writes.push(Write::Put(Item::after(0, summed_key(), reached)?));
        self.write_in_batches(&writes).await
    }
}
