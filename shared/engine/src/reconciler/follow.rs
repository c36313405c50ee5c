//! The rounds after a reconciler's first pass, while pods start or stop, or jobs run.

use std::collections::BTreeSet;
use std::time::Duration;

use berth_core::ids::PoolName;
use berth_core::reservation::{Status, Summary};
use berth_store::PoolRead;
use jiff::Timestamp;
use tokio::time::Instant;

use super::expire::Reading;
use super::round::Round;
use super::run::Run;
use super::watch::Watch;
use crate::Engine;

/// The table cannot be watched, so it is read again this often while pods start or stop.
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
/// While jobs only run, all their news comes from their pods.
const LONGEST_PAUSE_FOR_JOBS: Duration = Duration::from_secs(20);
/// When many pods start there is always news, and listing them without a rest would swamp the API
/// server.
const REST_PER_LIST: u32 = 8;
/// So few cannot keep that up, and a long rest would only delay them.
const FEW_PODS: usize = 16;

impl Engine {
    /// Takes further rounds while anything is about to need one, in the pools that no other
    /// reconciler watches.
    pub(super) async fn follow(
        &self,
        mut pools: Vec<PoolRead>,
        mut round: Round,
        mut watch: Watch,
        run: &mut Run,
    ) {
        run.is_only_following = true;
        loop {
            let is_only_for_jobs = !pools
                .iter()
                .any(|pool| has_step_coming(pool, watch.until()));
            let pause = if is_only_for_jobs {
                LONGEST_PAUSE_FOR_JOBS
            } else {
                LONGEST_PAUSE
            };
            pools.retain(|pool| has_step_coming(pool, watch.until()) || has_running_job(pool));
            let names = self.choose_pools(&pools, &round, &mut watch, run).await;
            let time_left = watch.time_left(self.service.now());
            if names.is_empty() || time_left.is_zero() {
                return;
            }
            self.wait_for_news(&round, &names, time_left.min(pause))
                .await;
            pools = self
                .read_and_end_overdue(readings(names, &pools), run)
                .await;
            round = self.round(&mut pools, run).await;
        }
    }

    async fn choose_pools(
        &self,
        busy: &[PoolRead],
        round: &Round,
        watch: &mut Watch,
        run: &Run,
    ) -> Vec<PoolName> {
        let names: Vec<_> = if round.freed_across_pools {
            run.pools.iter().cloned().collect()
        } else {
            let busy = busy
                .iter()
                .map(PoolRead::name)
                .filter(|&name| !round.job_pools.contains(name));
            busy.chain(&round.job_pools).cloned().collect()
        };
        // A step that is due at once is not left to another watcher, which would see no pod change
        // and so wait.
        if round.is_unsettled && !names.is_empty() && self.service.now() < watch.until() {
            return names;
        }
        watch.pools_to_follow(&self.service, names).await
    }

    async fn wait_for_news(&self, round: &Round, pools: &[PoolName], limit: Duration) {
        let began = Instant::now();
        let is_watched = match &round.listing {
            _ if round.is_unsettled => true,
            Some(listing) => self
                .cluster
                .await_change(pools, &listing.pods, limit)
                .await
                .is_ok(),
            None => false,
        };
        let has_few_pods = round
            .listing
            .as_ref()
            .is_some_and(|listing| listing.pods.pods.len() <= FEW_PODS);
        let rest = round.time_to_list * if has_few_pods { 1 } else { REST_PER_LIST };
        let least = if is_watched { limit.min(rest) } else { limit };
        tokio::time::sleep_until(began + least).await;
    }
}

/// A pool that had a queue in the last round will probably need its hosts, so it is read whole at
/// once.
fn readings(names: Vec<PoolName>, last_round: &[PoolRead]) -> Vec<(PoolName, Reading)> {
    let queued = last_round
        .iter()
        .filter(|pool| pool.reservations().has_queue());
    let queued: BTreeSet<_> = queued.map(PoolRead::name).collect();
    let readings = names.into_iter().map(|name| {
        let reading = if queued.contains(&name) {
            Reading::Whole
        } else {
            Reading::WholeIfQueued
        };
        (name, reading)
    });
    readings.collect()
}

fn has_step_coming(pool: &PoolRead, deadline: Timestamp) -> bool {
    pool.reservations()
        .iter()
        .any(|summary| needs_step_by(summary, deadline) && !pool.is_set_aside(&summary.id))
}

/// A job may end at any moment, and its hosts should then be free within seconds.
fn has_running_job(pool: &PoolRead) -> bool {
    let mut live = pool.reservations().iter();
    live.any(|summary| {
        summary.job.is_some()
            && summary.status() == Status::Active
            && !pool.is_set_aside(&summary.id)
    })
}

fn needs_step_by(summary: &Summary, deadline: Timestamp) -> bool {
    let expires_soon = summary.expires_at().is_some_and(|end| end < deadline);
    let must_patch_again = summary
        .job
        .as_ref()
        .is_some_and(|job| job.tell_again_at.is_some());
    summary.status() == Status::Preparing
        || summary.is_releasing()
        || summary.is_replacing()
        || expires_soon
        || must_patch_again
}
