//! Having hosts pull the images of the requests that wait for them.

use std::collections::{BTreeMap, BTreeSet};

use berth_cluster::ClusterError;
use berth_cluster::manifests::{self, Manifest};
use berth_core::planner::{self, NextOnHost};
use berth_core::reservation::{Status, Summary};
use berth_core::settings::Settings;
use berth_store::PoolRead;

use crate::Engine;
use crate::concurrently::try_concurrently;
use crate::error::EngineError;

impl Engine {
    /// Makes the prefetch pods the ones that the pools' calendars call for.
    pub(super) async fn sync_prefetch_pods(
        &self,
        pools: &[PoolRead],
        settings: &Settings,
    ) -> Result<(), EngineError> {
        let now = self.service.now();
        let snapshots = pools.iter().filter_map(PoolRead::whole);
        let next: Vec<_> = snapshots
            .flat_map(|snapshot| planner::next_on_each_host(&snapshot.pool, settings, now))
            .collect();
        let mut missing = self.wanted_prefetch_pods(&next, settings).await?;
        let mut unwanted = self.cluster.prefetch_pods().await?;
        unwanted.retain(|found| missing.remove(&found.object.name).is_none());

        // A starting pod may be waiting for this very pull.
        let live = pools.iter().flat_map(|pool| pool.reservations().iter());
        let starting = live.filter(|summary| summary.status() == Status::Preparing);
        let pulling: BTreeSet<_> = starting
            .flat_map(Summary::seats)
            .map(|seat| &seat.host)
            .collect();
        unwanted.retain(|found| {
            found
                .host
                .as_ref()
                .is_none_or(|host| !pulling.contains(host))
        });

        let deleted = try_concurrently(
            unwanted
                .iter()
                .map(|found| self.cluster.delete(&found.object)),
        )
        .await;
        try_concurrently(missing.values().map(|pod| self.create_prefetch_pod(pod))).await?;
        Ok(deleted.map(drop)?)
    }

    /// By name.
    async fn wanted_prefetch_pods(
        &self,
        next: &[NextOnHost<'_>],
        settings: &Settings,
    ) -> Result<BTreeMap<String, Manifest>, EngineError> {
        let with_own_image = next
            .iter()
            .filter(|next| next.request.resources.image.is_some());
        let ids: Vec<_> = with_own_image.map(|next| next.request.id.clone()).collect();
        let records = self.service.store.records(&ids).await?;
        let installation = self.cluster.installation();
        let mut wanted = BTreeMap::new();
        for next in next {
            let record = records.get(&next.request.id).and_then(Option::as_ref);
            // Even a host that lists the user's tag may have an older image under it.
            let own_image = record.and_then(|record| record.workload.image.as_deref());
            for image in next
                .missing_operator_images(settings)
                .into_iter()
                .chain(own_image)
            {
                let is_users_image = Some(image) == own_image;
                let pod = manifests::prefetch_pod(
                    next.host,
                    image,
                    is_users_image,
                    settings,
                    installation,
                );
                wanted.insert(pod.name.clone(), pod);
            }
        }
        Ok(wanted)
    }

    /// A refusal is no fault of the installation's: a policy may well forbid a user's image, and the
    /// user is told that when the request starts.
    async fn create_prefetch_pod(&self, pod: &Manifest) -> Result<(), ClusterError> {
        match self.cluster.create(pod).await {
            Err(ClusterError::Refused(error)) => {
                tracing::info!(error, "Kubernetes refused a prefetch pod.");
                Ok(())
            }
            created => created.map(drop),
        }
    }
}
