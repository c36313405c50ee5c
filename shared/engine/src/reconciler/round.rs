//! One round: list the pods, take the next step for every allocation, admit whoever is next, and
//! bring the jobs of what has changed up to date.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use berth_cluster::{PodList, SeenPod};
use berth_core::health::Reachability;
use berth_core::ids::{PoolName, ReservationId};
use berth_core::reservation::{Status, Summary};
use berth_core::settings::Settings;
use berth_store::PoolRead;
use jiff::{SignedDuration, Timestamp};
use tokio::time::Instant;
use tracing::Instrument;

use super::jobs::Tries;
use super::report::Report;
use super::run::Run;
use crate::Engine;
use crate::concurrently::concurrently;
use crate::error::EngineError;

const TIME_TO_CREATE_PODS: SignedDuration = SignedDuration::from_secs(10);

/// What one round found.
#[derive(Default)]
pub(super) struct Round {
    /// Without a list, nothing is known about any pod. That is not the same as there being none.
    pub listing: Option<Listing>,
    pub time_to_list: Duration,
    /// A record changed in a way that calls for another step at once.
    pub is_unsettled: bool,
    /// A disk or a part of a quota was given back, for which a request in another pool may be
    /// waiting.
    pub freed_across_pools: bool,
    /// Pools in which a job has made a try, or told one to stop.
    pub job_pools: BTreeSet<PoolName>,
}

pub(super) struct Listing {
    pub pods: PodList,
    pub asked_at: Timestamp,
    /// Since when the API server had been answering then.
    pub reachable_since: Timestamp,
    /// See [`Run::is_only_following`].
    is_only_following: bool,
}

impl Listing {
    /// Whether the function that granted these hosts is probably still creating the pods. Doing the
    /// same beside it would double the API server's work in a burst.
    pub fn is_left_to_its_granter(&self, summary: &Summary) -> bool {
        self.is_only_following
            && summary.status() == Status::Preparing
            && self.asked_at < summary.state.changed_at() + TIME_TO_CREATE_PODS
    }
}

/// Pods by reservation and attempt.
pub(super) struct PodIndex<'a>(HashMap<(&'a ReservationId, u32), Vec<&'a SeenPod>>);

impl<'a> PodIndex<'a> {
    pub fn new(listing: &'a Listing) -> Self {
        let mut index: HashMap<_, Vec<_>> = HashMap::new();
        for pod in &listing.pods.pods {
            index
                .entry((&pod.object.reservation, pod.object.attempt))
                .or_default()
                .push(pod);
        }
        Self(index)
    }

    /// The pods of the reservation's latest attempt.
    pub fn of<'s>(&'s self, summary: &'s Summary) -> &'s [&'s SeenPod] {
        self.0
            .get(&(&summary.id, summary.attempts))
            .map_or(&[], Vec::as_slice)
    }
}

impl Engine {
    pub(super) async fn round(&self, pools: &mut [PoolRead], run: &mut Run) -> Round {
        let tries = Tries::of(pools);
        let began = Instant::now();
        let listing = self.list_pods(pools, run).await;
        let mut round = Round {
            time_to_list: began.elapsed(),
            ..Round::default()
        };
        if let Some(listing) = &listing {
            let pods = PodIndex::new(listing);
            for pool in pools.iter_mut() {
                let changed = self.advance_all(pool, &pods, listing, run).await;
                round.note_changes(&changed, &run.settings);
                if run.has_settings {
                    let admitted = self
                        .admit_next(pool, &changed, &run.settings, &mut run.report)
                        .await;
                    run.report.check(pool.name(), admitted);
                }
            }
        } else if run.has_settings {
            // Nothing can start, but start times must not stay in the past.
            for snapshot in pools.iter_mut().filter_map(PoolRead::whole_mut) {
                let published = self.service.publish_plan(snapshot, &run.settings).await;
                run.report.check(&snapshot.name, published);
            }
        }
        let autoscaled = pools
            .iter()
            .filter(|pool| run.settings.autoscales(pool.name()))
            .collect();
        run.report.check(
            "placeholders",
            self.sync_placeholders(autoscaled, &run.settings).await,
        );
        run.due_jobs.extend(tries.changed_jobs(&Tries::of(pools)));
        round.job_pools = self.advance_due_jobs(pools, run).await;
        round.is_unsettled |= !round.job_pools.is_empty();
        Round { listing, ..round }
    }

    /// Lists nothing if no pool has a reservation.
    async fn list_pods(&self, pools: &[PoolRead], run: &mut Run) -> Option<Listing> {
        let in_use = pools.iter().filter(|pool| !pool.reservations().is_empty());
        let in_use: Vec<_> = in_use.map(|pool| pool.name().clone()).collect();
        if in_use.is_empty() {
            return None;
        }
        let asked_at = self.service.now();
        let Some(pods) = run.report.check("pods", self.cluster.pods(&in_use).await) else {
            run.reachability = Reachability::UNKNOWN;
            return None;
        };
        let reachable_since = run.reachability.answered(asked_at, self.service.now());
        Some(Listing {
            pods,
            asked_at,
            reachable_since,
            is_only_following: run.is_only_following,
        })
    }

    /// Returns the reservations that changed.
    async fn advance_all(
        &self,
        pool: &mut PoolRead,
        pods: &PodIndex<'_>,
        listing: &Listing,
        run: &mut Run,
    ) -> Vec<Summary> {
        let mut holders: Vec<_> = pool
            .reservations()
            .iter()
            .filter(|summary| summary.allocation().is_some())
            .collect();
        holders.retain(|summary| run.has_settings || summary.status() != Status::Preparing);
        let steps = holders.iter().map(|summary| {
            let span = tracing::info_span!("reservation", reservation_id = %summary.id);
            self.advance(summary, pods.of(summary), listing, pool, &run.settings)
                .instrument(span)
        });
        let results = concurrently(steps).await;
        let ids: Vec<_> = holders.iter().map(|summary| summary.id.clone()).collect();

        let mut changed = Vec::new();
        for (id, result) in ids.into_iter().zip(results) {
            if result.as_ref().is_err_and(EngineError::is_bad_item) {
                pool.set_aside(id.clone());
            }
            if let Some(Some(record)) = run.report.check(&id, result) {
                pool.update(&record.summary);
                changed.push(record.summary);
            }
        }
        changed
    }

    async fn admit_next(
        &self,
        pool: &mut PoolRead,
        changed: &[Summary],
        settings: &Settings,
        report: &mut Report,
    ) -> Result<(), EngineError> {
        // A release has moved the head, and a request may have come while the pods were stopping.
        // A request that goes back to the queue needs the hosts, which may not have been read.
        if changed
            .iter()
            .any(|summary| summary.allocation().is_none() || summary.status() == Status::Queued)
        {
            *pool = self.service.store.pool(pool.name(), settings).await?.into();
        }
        match pool.whole_mut() {
            Some(snapshot) => self.admit(snapshot, settings, report).await,
            None => Ok(()),
        }
    }
}

impl Round {
    fn note_changes(&mut self, changed: &[Summary], settings: &Settings) {
        let has_quota = settings.limits.gpus_per_user.is_some();
        for summary in changed {
            let is_released = summary.allocation().is_none();
            self.freed_across_pools |=
                is_released && (has_quota || summary.resources.disk.is_some());
            // Its pods have yet to be told.
            let is_stopping = summary.job.as_ref().is_some_and(|job| job.stop.is_some())
                && summary.status() == Status::Active;
            self.is_unsettled |= self.freed_across_pools
                || summary.is_releasing()
                || summary.is_replacing()
                || is_stopping;
        }
    }
}
