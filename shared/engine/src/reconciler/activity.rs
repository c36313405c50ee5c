//! Reading what active pods have printed, and acting on it: a release, or the idle policy.

use std::collections::BTreeMap;
use std::time::Duration;

use berth_cluster::{ClusterError, SeenPod};
use berth_core::activity::{Activity, PodLog};
use berth_core::decide::{Change, IdleStep};
use berth_core::health::Problem;
use berth_core::ids::ReservationId;
use berth_core::lifecycle::{self, PodState};
use berth_core::reservation::{Status, Summary};
use berth_core::settings::{IdlePolicy, Settings};
use berth_core::text::shortened;
use berth_store::PoolRead;
use jiff::Timestamp;
use tokio::time::Instant;

use super::report::LONGEST_ERROR;
use super::round::{Listing, PodIndex};
use super::run::Run;
use crate::Engine;
use crate::concurrently::concurrently;
use crate::error::{EngineError, with_causes};

/// A larger fleet is read in turns. Its logs keep the samples meanwhile.
const PODS_PER_TICK: usize = 400;
/// No read begins after this, so that kubelets which hang cannot use up the tick.
const TIME_TO_READ: Duration = Duration::from_secs(15);

/// By reservation, for each pod that was asked.
type Logs = BTreeMap<ReservationId, Vec<Result<PodLog, ClusterError>>>;

impl Engine {
    pub(super) async fn read_activity(
        &self,
        pools: &mut [PoolRead],
        listing: Option<&Listing>,
        run: &mut Run,
    ) {
        let Some(listing) = listing else { return };
        let pods = PodIndex::new(listing);
        let logs = self
            .read_logs(&this_ticks_turn(pools, self.service.now()), &pods)
            .await;
        if let Some(error) = lasting_failure(&logs, &run.settings) {
            run.report.add(Problem::UnreadableLogs {
                error: shortened(&with_causes(error), LONGEST_ERROR),
            });
        }
        for pool in pools {
            let releases = pool
                .reservations()
                .iter()
                .filter(|summary| asks_for_release(summary, &logs));
            let releases = releases
                .map(|summary| (summary.clone(), Change::ReleaseFromPod))
                .collect();
            self.commit_all(releases, pool, &pods, run).await;

            let changes = self.idle_changes(pool, &logs, &run.settings).await;
            let changes = run.report.check("activity", changes).unwrap_or_default();
            self.commit_all(changes, pool, &pods, run).await;
        }
    }

    async fn read_logs(&self, active: &[&Summary], pods: &PodIndex<'_>) -> Logs {
        let stop_at = Instant::now() + TIME_TO_READ;
        let mut wanted = Vec::new();
        for summary in active {
            let since = summary
                .activity_so_far()
                .map(|activity| activity.sampled_until);
            let ready = pods
                .of(summary)
                .iter()
                .filter(|pod| pod.view.state == PodState::Ready);
            wanted.extend(ready.filter_map(|pod| Some((*pod, since?))));
        }
        let read = |(pod, since): (&'_ SeenPod, Timestamp)| {
            let object = pod.object.clone();
            async move {
                let is_in_time = Instant::now() < stop_at;
                let log = if is_in_time {
                    Some(self.cluster.pod_log(&object, since).await)
                } else {
                    None
                };
                (object.reservation, log)
            }
        };
        let mut logs: Logs = active
            .iter()
            .map(|summary| (summary.id.clone(), Vec::new()))
            .collect();
        let mut unfinished = Vec::new();
        for (id, log) in concurrently(wanted.into_iter().map(read)).await {
            match log {
                Some(log) => logs.entry(id).or_default().push(log),
                None => unfinished.push(id),
            }
        }
        logs.retain(|id, _| !unfinished.contains(id));
        logs
    }

    /// A reclaim cannot be undone, so it is decided again from a queue that has only just been read.
    async fn idle_changes(
        &self,
        pool: &mut PoolRead,
        logs: &Logs,
        settings: &Settings,
    ) -> Result<Vec<(Summary, Change)>, EngineError> {
        let now = self.service.now();
        let activities = pool.reservations().iter().filter_map(|summary| {
            Some((
                summary.id.clone(),
                latest_activity(summary, logs.get(&summary.id)?, settings, now)?,
            ))
        });
        let activities = activities.collect();
        let Some(snapshot) = pool.whole_mut() else {
            return Ok(Vec::new());
        };
        let changes = lifecycle::idle_changes(&activities, &snapshot.pool, settings, now);
        let is_reclaim = |change: &Change| {
            matches!(
                change,
                Change::Sampled {
                    step: Some(IdleStep::Reclaim { .. }),
                    ..
                }
            )
        };
        if !changes.iter().any(|(_, change)| is_reclaim(change)) {
            return Ok(changes);
        }
        *snapshot = self.service.store.pool(&snapshot.name, settings).await?;
        Ok(lifecycle::idle_changes(
            &activities,
            &snapshot.pool,
            settings,
            self.service.now(),
        ))
    }

    async fn commit_all(
        &self,
        changes: Vec<(Summary, Change)>,
        pool: &mut PoolRead,
        pods: &PodIndex<'_>,
        run: &mut Run,
    ) {
        let settings = &run.settings;
        let commits = changes.iter().map(|(summary, change)| async move {
            let changed = self
                .service
                .update(summary, change.clone(), settings)
                .await?;
            if let Some(record) = changed
                .as_ref()
                .filter(|record| record.summary.status() == Status::Active)
            {
                self.refresh_pods(record, pods.of(summary)).await?;
            }
            Ok::<_, EngineError>(changed)
        });
        for ((summary, _), result) in changes.iter().zip(concurrently(commits).await) {
            if let Some(Some(record)) = run.report.check(&summary.id, result) {
                pool.update(&record.summary);
            }
        }
    }
}

/// The active reservations whose logs this tick reads.
fn this_ticks_turn(pools: &[PoolRead], now: Timestamp) -> Vec<&Summary> {
    let live = pools.iter().flat_map(|pool| pool.reservations().iter());
    let active: Vec<_> = live
        .filter(|summary| summary.status() == Status::Active)
        .collect();
    let pods: usize = active.iter().map(|summary| summary.seats().len()).sum();
    let turns = pods.div_ceil(PODS_PER_TICK).max(1) as i64;
    // Going by its start, a reservation keeps its turn while others come and go.
    let has_turn = |summary: &&Summary| {
        let start = summary.state.changed_at().as_microsecond();
        // Several may be needed together, and each is reclaimed only on that tick's own reading.
        let has_deadline = summary
            .idle_warning
            .is_some_and(|warning| warning.reclaim_at.is_some());
        has_deadline || (start + now.as_second() / 60) % turns == 0
    };
    active.into_iter().filter(has_turn).collect()
}

/// A job's hosts are released only once its results are stored.
fn asks_for_release(summary: &Summary, logs: &Logs) -> bool {
    let mut read = logs.get(&summary.id).into_iter().flatten().flatten();
    summary.job.is_none() && read.any(|log| log.asks_for_release)
}

/// `None` if a log could not be read. It will still have its samples next time.
fn latest_activity(
    summary: &Summary,
    logs: &[Result<PodLog, ClusterError>],
    settings: &Settings,
    now: Timestamp,
) -> Option<Activity> {
    let members = logs
        .iter()
        .map(|log| Some(log.as_ref().ok()?.samples.as_slice()));
    let mut members = members.collect::<Option<Vec<_>>>()?;
    // A member that is not lost, and whose pod is not ready, has no samples.
    let expected = summary
        .seats()
        .len()
        .saturating_sub(summary.allocation()?.lost.len());
    members.resize(expected.max(members.len()), &[]);
    Some(summary.activity_so_far()?.with_samples(
        &members,
        &summary.resources.kind.device,
        &settings.idle,
        now,
    ))
}

/// One node that does not answer is no fault of the installation's. A missing right always is.
fn lasting_failure<'a>(logs: &'a Logs, settings: &Settings) -> Option<&'a ClusterError> {
    let errors: Option<Vec<_>> = logs
        .values()
        .flatten()
        .map(|log| log.as_ref().err())
        .collect();
    let first = errors?.into_iter().next()?;
    (matches!(first, ClusterError::Forbidden(_)) || settings.idle.policy != IdlePolicy::Report)
        .then_some(first)
}
