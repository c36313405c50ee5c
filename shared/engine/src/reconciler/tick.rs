//! A tick's first pass, over every pool.

use std::time::Duration;

use berth_core::fleet::host::Host;
use berth_core::health::Health;
use berth_store::{InstallationState, PoolRead};

use super::expire::Reading;
use super::notify::report_outages;
use super::round::Round;
use super::run::Run;
use crate::Engine;
use crate::error::EngineError;
use crate::processor::Batch;

/// A tick that runs out of time must still store its report, or `berth doctor` could not say why.
const TIME_TO_PUBLISH: Duration = Duration::from_secs(10);

impl Engine {
    pub(super) async fn tick(
        &self,
        state: &InstallationState,
        run: &mut Run,
    ) -> (Vec<PoolRead>, Round) {
        // Leases end first, so that nothing slow can delay them.
        let wanted = run
            .pools
            .iter()
            .map(|pool| (pool.clone(), Reading::Whole))
            .collect();
        let mut pools = self.read_and_end_overdue(wanted, run).await;

        let mut health = self.begin_health(run);
        report_outages(&state.outages, &mut run.report);
        let deadline = run.deadline.less(TIME_TO_PUBLISH);
        let steps = async {
            Ok::<_, EngineError>(self.tick_steps(&mut pools, state, &mut health, run).await)
        };
        let round = deadline.run(steps).await;
        let round = run.report.check("tick", round).unwrap_or_else(|| {
            run.keep_known_bad_items();
            Round::default()
        });
        self.publish_health(health, &pools, run).await;
        (pools, round)
    }

    async fn tick_steps(
        &self,
        pools: &mut [PoolRead],
        state: &InstallationState,
        health: &mut Health,
        run: &mut Run,
    ) -> Round {
        let hosts = self.sync_inventories(pools, health, run).await;
        let live_jobs = self.service.store.live_job_ids(None).await;
        run.due_jobs
            .extend(run.report.check("jobs", live_jobs).unwrap_or_default());
        let round = self.round(pools, run).await;
        if run.has_settings {
            run.report
                .check("disks", self.run_disk_tasks(&run.settings).await);
        }
        self.remove_old_placeholders(pools, run).await;
        self.inspect_and_collect(pools, hosts.as_deref(), &round, run)
            .await;
        if run.has_settings {
            self.remind_owners(pools, run).await;
            run.report.check(
                "prefetch",
                self.sync_prefetch_pods(pools, &run.settings).await,
            );
            self.read_activity(pools, round.listing.as_ref(), run).await;
            run.report
                .check("usage", self.meter_fleet(pools, run).await);
            run.report
                .check("usage", self.sum_months(pools, health.at, run).await);
        }
        self.audit(pools, health, run).await;
        run.report.check(
            "settings",
            self.service.store.keep_as_last_good(state).await,
        );
        self.finish_overdue_messages(run).await;
        round
    }

    /// Returns the cluster's hosts, if it answered.
    async fn sync_inventories(
        &self,
        pools: &mut [PoolRead],
        health: &mut Health,
        run: &mut Run,
    ) -> Option<Vec<Host>> {
        let hosts = match self.cluster.hosts().await {
            Ok(hosts) => hosts,
            Err(error) => {
                self.report_no_contact(error, health, run).await;
                return None;
            }
        };
        health.reachable_since = Some(run.reachability.answered(health.at, self.service.now()));
        for snapshot in pools
            .iter_mut()
            .filter_map(PoolRead::whole_mut)
            .filter(|_| run.has_settings)
        {
            let synced = self.sync_inventory(snapshot, &hosts, &run.settings).await;
            run.report.check("inventory", synced);
        }
        Some(hosts)
    }

    /// Each round sees to the autoscaled pools. A pool that is no longer autoscaled may have
    /// placeholders left.
    async fn remove_old_placeholders(&self, pools: &[PoolRead], run: &mut Run) {
        let fixed = pools
            .iter()
            .filter(|pool| !run.settings.autoscales(pool.name()))
            .collect();
        run.report.check(
            "placeholders",
            self.sync_placeholders(fixed, &run.settings).await,
        );
    }

    /// These steps share one list of Secrets and Services.
    async fn inspect_and_collect(
        &self,
        pools: &[PoolRead],
        hosts: Option<&[Host]>,
        round: &Round,
        run: &mut Run,
    ) {
        let Some(mut objects) = run
            .report
            .check("Services", self.cluster.secrets_and_services(None).await)
        else {
            return;
        };
        if let Some((hosts, listing)) = hosts.zip(round.listing.as_ref()) {
            self.inspect_active(pools, hosts, listing, &objects, run)
                .await;
        }
        self.renew_grants(pools, &objects, run).await;
        objects.extend(
            run.report
                .check("claims", self.cluster.claims(None).await)
                .unwrap_or_default(),
        );
        run.report.check(
            "orphans",
            self.collect_orphans(&run.pools, objects, pools).await,
        );
    }

    async fn finish_overdue_messages(&self, run: &mut Run) {
        let Some(translator) = self.translator.as_ref().filter(|_| run.has_settings) else {
            return;
        };
        let mut batch = Batch::new(self, &run.settings, &run.pools, run.deadline);
        run.report
            .check("messages", translator.finish_overdue(&mut batch).await);
        batch.admit().await;
        batch.send_wake_ups().await;
    }
}
