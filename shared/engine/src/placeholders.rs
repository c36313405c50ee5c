//! Showing an autoscaler the demand that waits in the table, where it cannot see it.

use berth_cluster::manifests;
use berth_core::planner;
use berth_core::settings::Settings;
use berth_store::PoolSnapshot;

use crate::{Engine, EngineError, concurrently};

impl Engine {
    /// Makes these pools' placeholders the ones that their plans call for. The tick mends what a stalled call leaves.
    pub(crate) async fn show_demand(
        &self,
        snapshots: &[&PoolSnapshot],
        settings: &Settings,
    ) -> Result<(), EngineError> {
        // Of a pool that was read without its hosts, nothing can be said if anyone waits.
        let is_known = |snapshot: &&&PoolSnapshot| snapshot.is_whole || snapshot.pool.line().is_empty();
        let snapshots: Vec<_> = snapshots.iter().filter(is_known).collect();
        if snapshots.is_empty() {
            return Ok(());
        }
        let mut wanted = Vec::new();
        for PoolSnapshot { pool, .. } in snapshots.iter().filter(|snapshot| settings.autoscales(&snapshot.name)) {
            for wait in planner::plan(pool, settings, self.desk.now()).waits {
                let (Some(entry), Some(hosts)) = (pool.entries.get(&wait.id), &wait.new_hosts) else { continue };
                wanted.extend(manifests::placeholders(entry, hosts, settings, self.cluster.site()));
            }
        }
        let pools: Vec<_> = snapshots.iter().map(|snapshot| snapshot.name.clone()).collect();
        let mut there = Vec::new();
        for placeholder in self.cluster.placeholders(&pools).await? {
            if placeholder.is_spent || wanted.iter().all(|manifest| manifest.name != placeholder.object.name) {
                self.cluster.delete(&placeholder.object).await?;
            } else {
                there.push(placeholder.object.name);
            }
        }
        let missing = wanted.iter().filter(|manifest| !there.contains(&manifest.name));
        for created in concurrently(missing.map(|manifest| self.cluster.create(manifest))).await {
            created?;
        }
        Ok(())
    }
}
