//! Removing objects that no record wants, such as those of an invocation that stalled.

use std::collections::{BTreeMap, BTreeSet};

use berth_cluster::Object;
use berth_core::ids::{PoolName, ReservationId};
use berth_core::reservation::Summary;
use berth_store::{PoolRead, StoreError};

use crate::Engine;
use crate::concurrently::try_concurrently;
use crate::error::EngineError;

impl Engine {
    /// Objects are listed first and records read second, so an object is never newer than the
    /// record that judges it.
    ///
    /// `known` only saves reads: an object that it accounts for is left for the next tick to look
    /// at.
    pub(super) async fn collect_orphans(
        &self,
        pool_names: &BTreeSet<PoolName>,
        other_objects: Vec<Object>,
        known: &[PoolRead],
    ) -> Result<(), EngineError> {
        let pods = self
            .cluster
            .pods(&Vec::from_iter(pool_names.iter().cloned()))
            .await?
            .pods;
        let objects = pods.into_iter().map(|pod| pod.object).chain(other_objects);
        let mut suspects: BTreeMap<ReservationId, Vec<Object>> = BTreeMap::new();
        for object in objects.filter(|object| !is_accounted_for(object, known)) {
            suspects
                .entry(object.reservation.clone())
                .or_default()
                .push(object);
        }
        let may_lack_an_entry = known.iter().any(PoolRead::is_inconsistent);
        let mut orphans = Vec::new();
        for (reservation_id, mut objects) in suspects {
            let summary = match self.service.store.record(&reservation_id).await {
                // The audit names the record. Its objects may be in use.
                Err(StoreError::BadItem(_)) => continue,
                read => read?.map(|stored| stored.value.summary),
            };
            if let Some(summary) = summary
                .as_ref()
                .filter(|summary| may_lack_an_entry && summary.allocation().is_some())
            {
                self.restore_entry(summary).await?;
            }
            objects.retain(|object| {
                summary
                    .as_ref()
                    .is_none_or(|summary| !summary.wants_pods(object.attempt))
            });
            orphans.extend(objects);
        }
        try_concurrently(orphans.iter().map(|orphan| self.remove_orphan(orphan))).await?;
        Ok(())
    }

    async fn remove_orphan(&self, orphan: &Object) -> Result<(), EngineError> {
        self.cluster.delete(orphan).await?;
        let Object {
            reservation,
            kind,
            name,
            ..
        } = orphan;
        tracing::info!(reservation_id = %reservation, %kind, name, "Removed an orphan.");
        Ok(())
    }

    /// Puts a reservation back into its pool, if its entry has gone missing. Otherwise its lease
    /// would never end.
    pub(super) async fn restore_entry(&self, summary: &Summary) -> Result<(), EngineError> {
        if self
            .service
            .store
            .restore_entry(&summary.resources.kind.pool, &summary.id)
            .await?
        {
            tracing::warn!(
                reservation_id = %summary.id,
                "Restored a reservation's entry from its record.",
            );
        }
        Ok(())
    }
}

fn is_accounted_for(object: &Object, pools: &[PoolRead]) -> bool {
    let mut summaries = pools
        .iter()
        .filter_map(|pool| pool.reservations().get(&object.reservation));
    summaries.any(|summary| summary.allocation().is_some() && summary.attempts == object.attempt)
}
