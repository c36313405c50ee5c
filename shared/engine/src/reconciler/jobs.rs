//! Finding the jobs that have work due, and doing it.

use std::collections::{BTreeMap, BTreeSet};

use berth_cluster::Object;
use berth_core::ids::{JobId, PoolName, ReservationId};
use berth_core::job::{Job, JobTry};
use berth_core::reservation::Status;
use berth_store::{PoolRead, StoreError, Stored};

use super::run::Run;
use crate::Engine;
use crate::concurrently::concurrently;
use crate::service::Advanced;

/// What the pools' entries say of jobs' tries.
pub(super) struct Tries(BTreeMap<ReservationId, (Status, JobTry)>);

impl Tries {
    pub fn of(pools: &[PoolRead]) -> Self {
        let live = pools.iter().flat_map(|pool| pool.reservations().iter());
        let tries = live.filter_map(|summary| {
            Some((summary.id.clone(), (summary.status(), summary.job.clone()?)))
        });
        Self(tries.collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The jobs of which a try has changed or gone.
    pub fn changed_jobs(self, later: &Self) -> impl Iterator<Item = JobId> {
        let changed = self
            .0
            .into_iter()
            .filter(|(id, before)| later.0.get(id) != Some(before));
        changed.map(|(_, (_, job))| job.job)
    }
}

impl Engine {
    /// Advances the run's due jobs, and those that wait for one that ends. Returns the pools that
    /// have work as a result.
    pub(super) async fn advance_due_jobs(
        &self,
        pools: &[PoolRead],
        run: &mut Run,
    ) -> BTreeSet<PoolName> {
        let due = Vec::from_iter(std::mem::take(&mut run.due_jobs));
        let mut changed_pools = BTreeSet::new();
        let mut jobs = run
            .report
            .check("jobs", self.read_jobs(&due).await)
            .unwrap_or_default();
        while run.has_settings && !jobs.is_empty() {
            let mut ended = BTreeSet::new();
            for Advanced {
                stored,
                has_changed_pool,
            } in self.advance_jobs(jobs, pools, run).await
            {
                let job = stored.value;
                changed_pools.extend(has_changed_pool.then_some(job.resources.kind.pool));
                ended.extend(job.ended_at.map(|_| job.id));
            }
            jobs = run
                .report
                .check("jobs", self.jobs_awaiting(&ended).await)
                .unwrap_or_default();
        }
        changed_pools
    }

    async fn advance_jobs(
        &self,
        jobs: Vec<Stored<Job>>,
        pools: &[PoolRead],
        run: &mut Run,
    ) -> Vec<Advanced> {
        let settings = &run.settings;
        let passes = jobs.into_iter().map(|stored| async move {
            let pool = pools
                .iter()
                .find(|pool| *pool.name() == stored.value.resources.kind.pool);
            let mut job = Advanced {
                stored,
                has_changed_pool: false,
            };
            let result = self.service.advance_job(&mut job, pool, settings).await;
            (job, result)
        });
        let mut advanced = Vec::new();
        for (job, result) in concurrently(passes).await {
            run.report.check(&job.stored.value.id, result);
            advanced.push(job);
        }
        advanced
    }

    async fn read_jobs(&self, ids: &[JobId]) -> Result<Vec<Stored<Job>>, StoreError> {
        let mut jobs = Vec::new();
        for (id, found) in self.service.store.jobs(ids).await? {
            match found {
                Some(stored) => jobs.push(stored),
                None => self.service.store.forget_job(&id).await?,
            }
        }
        Ok(jobs)
    }

    async fn jobs_awaiting(&self, ended: &BTreeSet<JobId>) -> Result<Vec<Stored<Job>>, StoreError> {
        if ended.is_empty() {
            return Ok(Vec::new());
        }
        let mut jobs = self
            .read_jobs(&self.service.store.live_job_ids(None).await?)
            .await?;
        jobs.retain(|job| job.value.awaited.iter().any(|id| ended.contains(id)));
        Ok(jobs)
    }

    /// `listed` are all the Secrets and Services.
    pub(super) async fn renew_grants(&self, pools: &[PoolRead], listed: &[Object], run: &mut Run) {
        let mut tries: Vec<_> = pools
            .iter()
            .flat_map(|pool| pool.reservations().iter())
            .collect();
        tries
            .retain(|summary| summary.job.is_some() && summary.state.allocation_in_use().is_some());
        let renewals = tries
            .iter()
            .map(|summary| self.renew_grant(summary, listed, &run.settings));
        for (summary, result) in tries.iter().zip(concurrently(renewals).await) {
            run.report.check(&summary.id, result);
        }
    }
}
