//! Counting the fleet's time, and adding ended reservations to their months.

use std::collections::{BTreeMap, BTreeSet};

use berth_core::reservation::Summary;
use berth_core::usage::{SumKey, add_to_months, hourly_use, hours_between};
use berth_store::{LedgerQuery, PoolRead, StoreError, Stored};
use jiff::{SignedDuration, Timestamp};

use super::run::Run;
use crate::Engine;

/// After a gap between ticks, the fleet is taken to have been as it is now.
const HOURS_PER_TICK: usize = 24;
const RESERVATIONS_PER_TICK: u16 = 500;
/// By then, whoever ended a reservation has committed that.
const SETTLED_AFTER: SignedDuration = SignedDuration::from_mins(10);

impl Engine {
    /// A tick that lacks a pool's hosts leaves its minute to the next.
    pub(super) async fn meter_fleet(
        &self,
        pools: &[PoolRead],
        run: &Run,
    ) -> Result<(), StoreError> {
        let whole: Vec<_> = pools.iter().filter_map(PoolRead::whole).collect();
        if whole.len() < run.pools.len() {
            return Ok(());
        }
        let store = &self.service.store;
        let now = self.service.now();
        let Some(mut meter) = store.meter().await? else {
            return store.start_meter(now).await;
        };
        // A host that changes pool is in both for a time.
        let hosts = whole
            .iter()
            .flat_map(|snapshot| snapshot.pool.hosts.selected());
        let hosts: BTreeMap<_, _> = hosts.map(|host| (&host.name, host)).collect();
        let hosts = Vec::from_iter(hosts.into_values());
        let hours: Vec<_> = hours_between(meter.value.until..now)
            .take(HOURS_PER_TICK)
            .collect();
        for hour in hours {
            let added = hourly_use(&hosts, &hour, &run.settings);
            store
                .add_fleet_use(&mut meter, &added, now + run.settings.limits.keep_records)
                .await?;
        }
        Ok(())
    }

    /// A reservation enters the ledger under the time of its end, but only once its pods are gone. So
    /// the sums stop short of the first that has yet to. The pools were read by `read_at`.
    pub(super) async fn sum_months(
        &self,
        pools: &[PoolRead],
        read_at: Timestamp,
        run: &Run,
    ) -> Result<(), StoreError> {
        if pools.len() < run.pools.len() || pools.iter().any(PoolRead::is_inconsistent) {
            return Ok(());
        }
        let store = &self.service.store;
        let live = pools.iter().flat_map(|pool| pool.reservations().iter());
        let limit = live.filter_map(Summary::ended_at).fold(read_at, Ord::min) - SETTLED_AFTER;
        let mut ledger = LedgerQuery {
            after: store.summed_until().await?,
            page_size: Some(RESERVATIONS_PER_TICK),
            ..LedgerQuery::default()
        };
        let mut ended = store.next_ended(&mut ledger).await?;
        ended.retain(|summary| summary.ended_at() < Some(limit));
        let Some(reached) = ended
            .last()
            .map(|last| (last.state.changed_at(), last.id.clone()))
        else {
            return Ok(());
        };

        let keys: BTreeSet<_> = ended
            .iter()
            .flat_map(|summary| SumKey::all_of(summary, &run.settings, read_at))
            .collect();
        let stored = store.sums(keys.iter()).await?;
        let metered = store
            .meter()
            .await?
            .map(|meter| meter.value.since..Timestamp::MAX);
        let mut sums = stored
            .iter()
            .map(|(key, sum)| (key.clone(), sum.value.clone()))
            .collect();
        for summary in &ended {
            add_to_months(&mut sums, summary, metered.as_ref(), &run.settings, read_at);
        }
        let revision = |key: &SumKey| stored.get(key).map_or(0, |sum| sum.revision);
        let changed = sums.into_iter().map(|(key, value)| Stored {
            revision: revision(&key),
            value,
        });
        store.swap_sums(&Vec::from_iter(changed), &reached).await
    }
}
