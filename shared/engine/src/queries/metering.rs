//! Reading the fleet's time, and each month's use.

use std::collections::{BTreeMap, HashSet};

use berth_core::reservation::Summary;
use berth_core::settings::Settings;
use berth_core::usage::{FleetUse, Month, MonthlySum, Period, add_to_months};
use berth_store::{LedgerQuery, StoreError};

use super::Queries;

/// Each read is up to 1 MB. Ticks keep the unsummed part of the ledger far shorter than this.
const MOST_LEDGER_READS: usize = 50;

/// Some months, with the reservations that have yet to be stored in their sums.
pub struct MonthlyUse {
    pub sums: Vec<MonthlySum>,
    pub fleet: Vec<FleetUse>,
}

impl Queries<'_> {
    /// The time for which the fleet has been counted.
    pub async fn metered(&self) -> Result<Option<Period>, StoreError> {
        Ok(self
            .store
            .meter()
            .await?
            .map(|meter| meter.value.since..meter.value.until))
    }

    /// The fleet's hours that reach into a period, and perhaps some beside them.
    pub async fn fleet_hours(&self, period: &Period) -> Result<Vec<FleetUse>, StoreError> {
        self.store.fleet_hours(period).await
    }

    /// These months and perhaps some beside them, or `None` while the ticks are still summing a long
    /// ledger. `live` must have been read before.
    pub async fn monthly_use(
        &self,
        (first, last): (Month, Month),
        mut live: Vec<Summary>,
        settings: &Settings,
    ) -> Result<Option<MonthlyUse>, StoreError> {
        let now = self.now();
        let metered = self.metered().await?;
        let mut ledger = LedgerQuery {
            after: self.store.summed_until().await?,
            ..LedgerQuery::default()
        };
        let stored = self.store.monthly_sums(first, last).await?;
        let mut unsummed = Vec::new();
        for _ in 0..MOST_LEDGER_READS {
            let ended = self.store.next_ended(&mut ledger).await?;
            if ended.is_empty() {
                let in_ledger: HashSet<_> = unsummed
                    .iter()
                    .map(|summary: &Summary| summary.id.clone())
                    .collect();
                live.retain(|summary| !in_ledger.contains(&summary.id));
                unsummed.extend(live);
                unsummed.sort_by_cached_key(|summary| {
                    (
                        summary.ended_at().map(|end| end.as_microsecond()),
                        summary.id.clone(),
                    )
                });
                let mut sums: BTreeMap<_, _> = stored
                    .into_iter()
                    .map(|sum| (sum.key.clone(), sum))
                    .collect();
                for summary in &unsummed {
                    add_to_months(&mut sums, summary, metered.as_ref(), settings, now);
                }
                let fleet = self.store.fleet_months(first, last).await?;
                return Ok(Some(MonthlyUse {
                    sums: sums.into_values().collect(),
                    fleet,
                }));
            }
            unsummed.extend(ended);
        }
        Ok(None)
    }
}
