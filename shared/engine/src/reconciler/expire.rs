//! Reading pools, and ending the leases and the waits whose time is up. That needs no cluster, and
//! always comes first.

use berth_core::ids::PoolName;
use berth_core::lifecycle;
use berth_core::reservation::{Ending, Status, Summary};
use berth_core::settings::Settings;
use berth_store::{PoolRead, StoreError};

use super::run::Run;
use crate::Engine;
use crate::concurrently::concurrently;
use crate::error::EngineError;

/// How much of a pool to read.
#[derive(Clone, Copy)]
pub(super) enum Reading {
    Whole,
    /// Only the planner needs the hosts.
    WholeIfQueued,
}

impl Engine {
    /// A pool that cannot be read is reported and left out.
    pub(super) async fn read_and_end_overdue(
        &self,
        wanted: Vec<(PoolName, Reading)>,
        run: &mut Run,
    ) -> Vec<PoolRead> {
        let reads = wanted
            .iter()
            .map(|(name, reading)| self.read_pool(name, *reading, &run.settings));
        let results = concurrently(reads).await;
        let mut pools = Vec::new();
        for ((name, _), result) in wanted.iter().zip(results) {
            pools.extend(run.report.check(name, result));
        }
        for pool in &mut pools {
            for bad in pool.bad_items() {
                run.report.bad_item(bad.clone());
            }
            if pool.is_inconsistent() {
                run.report
                    .failed(pool.name(), StoreError::Inconsistent(pool.name().clone()));
            }
            self.end_overdue(pool, run).await;
        }
        pools
    }

    /// Leases must end even while the allocations change too fast to be matched with their head.
    async fn read_pool(
        &self,
        name: &PoolName,
        reading: Reading,
        settings: &Settings,
    ) -> Result<PoolRead, StoreError> {
        let store = &self.service.store;
        let read = match reading {
            Reading::Whole => store.pool(name, settings).await.map(PoolRead::from),
            Reading::WholeIfQueued => store.read_entries_or_pool(name, settings).await,
        };
        match read {
            Err(StoreError::Conflict) => store.pool_entries(name).await.map(PoolRead::Entries),
            read => read,
        }
    }

    async fn end_overdue(&self, pool: &mut PoolRead, run: &mut Run) {
        let now = self.service.now();
        let mut overdue = Vec::new();
        for summary in pool.reservations().iter() {
            if (run.has_settings || summary.status() == Status::Active)
                && let Some(change) = lifecycle::overdue(summary, &run.settings, now)
            {
                overdue.push((summary.clone(), change));
            }
        }
        for (summary, change) in overdue {
            let result = self.service.update(&summary, change, &run.settings).await;
            if let Err(EngineError::Store(StoreError::BadItem(bad))) = &result {
                pool.set_aside(summary.id.clone());
                // A later version ends its own records.
                if !bad.is_newer {
                    stop_pods_of_corrupt_record(&summary, pool);
                }
            }
            if let Some(Some(record)) = run.report.check(&summary.id, result) {
                pool.update(&record.summary);
            }
        }
    }
}

/// A corrupt record cannot be ended, but its pods can be. For the rest of this run, its lease
/// counts as over.
fn stop_pods_of_corrupt_record(summary: &Summary, pool: &mut PoolRead) {
    if let Some(expires_at) = summary.expires_at() {
        pool.update(&Summary {
            state: summary.state.ended(Ending::Expired, expires_at),
            // Its results would have to be written to the record before its pods could go.
            job: None,
            ..summary.clone()
        });
    }
}
