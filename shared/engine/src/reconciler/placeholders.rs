//! Showing an autoscaler the requests that wait in the table, where it cannot see them.

use std::collections::BTreeMap;

use berth_cluster::Placeholder;
use berth_cluster::manifests::{self, Manifest};
use berth_core::decide::Change;
use berth_core::ids::HostName;
use berth_core::planner;
use berth_core::pool::Pool;
use berth_core::settings::Settings;
use berth_store::PoolRead;

use crate::Engine;
use crate::concurrently::try_concurrently;
use crate::error::EngineError;

#[derive(Default)]
struct Wanted {
    placeholders: Vec<Manifest>,
    /// By the host that each keeps placeholders off.
    markers: BTreeMap<HostName, Manifest>,
}

impl Wanted {
    fn includes(
        &self,
        Placeholder {
            object,
            is_spent,
            host,
        }: &Placeholder,
    ) -> bool {
        let is_marker = self
            .markers
            .values()
            .any(|marker| marker.name == object.name);
        let is_placeholder = self
            .placeholders
            .iter()
            .any(|placeholder| placeholder.name == object.name);
        let is_misplaced = host
            .as_ref()
            .is_some_and(|host| self.markers.contains_key(host));
        !is_spent && (is_marker || is_placeholder && !is_misplaced)
    }
}

impl Engine {
    /// Makes these pools' placeholders the ones that their plans call for. The tick fixes what a
    /// stalled call leaves.
    pub(super) async fn sync_placeholders(
        &self,
        mut pools: Vec<&PoolRead>,
        settings: &Settings,
    ) -> Result<(), EngineError> {
        // A queue cannot be planned without its pool's hosts.
        pools.retain(|pool| pool.whole().is_some() || !pool.reservations().has_queue());
        if pools.is_empty() {
            return Ok(());
        }
        // No failure may keep an old placeholder in place, since a reservation's pod may be waiting
        // for its GPUs.
        let mut outcomes = Vec::new();
        let mut wanted = Wanted::default();
        for snapshot in pools.iter().filter_map(|pool| pool.whole()) {
            if settings.autoscales(&snapshot.name) {
                outcomes.push(self.add_wanted(&mut wanted, &snapshot.pool, settings).await);
            }
        }
        let names: Vec<_> = pools.iter().map(|pool| pool.name().clone()).collect();
        let found = self.cluster.placeholders(&names).await?;
        let (kept, unwanted): (Vec<_>, Vec<_>) =
            found.into_iter().partition(|found| wanted.includes(found));

        // Markers come first, or a placeholder that is made again would settle where it was.
        outcomes.push(
            self.create_missing(wanted.markers.values().collect(), &kept)
                .await,
        );
        let deletions = unwanted
            .iter()
            .map(|placeholder| self.cluster.delete(&placeholder.object));
        outcomes.push(
            try_concurrently(deletions)
                .await
                .map(drop)
                .map_err(EngineError::from),
        );
        outcomes.push(
            self.create_missing(wanted.placeholders.iter().collect(), &kept)
                .await,
        );
        outcomes.into_iter().collect()
    }

    async fn add_wanted(
        &self,
        wanted: &mut Wanted,
        pool: &Pool,
        settings: &Settings,
    ) -> Result<(), EngineError> {
        let installation = self.cluster.installation();
        let now = self.service.now();
        let plan = planner::plan(pool, settings, now);
        let mut outcome = Ok(());
        for wait in &plan.waits {
            let Some(request) = pool.reservations.get(&wait.id) else {
                continue;
            };
            let group = planner::next_partial_group(
                request,
                wait.new_hosts.as_ref(),
                &settings.timing,
                now,
            );
            if group != request.partial_group {
                let updated = self
                    .service
                    .update(request, Change::PartialGroup(group), settings)
                    .await;
                outcome = outcome.and(updated.map(drop));
            }
            let is_on_hold = group.is_some_and(|group| group.pause_left(now).is_some());
            if let Some(hosts) = wait.new_hosts.as_ref().filter(|_| !is_on_hold) {
                wanted.placeholders.extend(manifests::placeholders(
                    request,
                    hosts,
                    settings,
                    installation,
                ));
            }
        }
        for host in plan
            .no_placeholders_on
            .iter()
            .filter_map(|name| pool.hosts.get(name))
        {
            if let Some(marker) = manifests::keep_off_marker(host, settings, installation) {
                wanted.markers.insert(host.name.clone(), marker);
            }
        }
        outcome
    }

    async fn create_missing(
        &self,
        mut wanted: Vec<&Manifest>,
        existing: &[Placeholder],
    ) -> Result<(), EngineError> {
        wanted.retain(|manifest| {
            existing
                .iter()
                .all(|found| found.object.name != manifest.name)
        });
        try_concurrently(
            wanted
                .into_iter()
                .map(|manifest| self.cluster.create(manifest)),
        )
        .await?;
        Ok(())
    }
}
