//! The commands of one batch of messages. They share their reads of each pool, and one wake-up.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use berth_core::decide::Submission;
use berth_core::decide::job::JobSubmission;
use berth_core::disk::request::DiskRequest;
use berth_core::facts::{JobError, Refusal};
use berth_core::fleet::catalogue::Kind;
use berth_core::ids::{PoolName, ReservationId};
use berth_core::pool::Pool;
use berth_core::request::{Amend, CancelJob};
use berth_core::reservation::{Record, Summary};
use berth_core::settings::Settings;
use berth_store::PoolSnapshot;

use super::cluster_access::ClusterAccess;
use super::{Handled, Unhandled};
use crate::Engine;
use crate::deadline::Deadline;
use crate::error::{EngineError, with_causes};
use crate::ports::WakeUp;
use crate::queries::Queries;
use crate::reconciler::Report;
use crate::service::{Amended, Reserved, Sender};

/// The wake-up matters more than admission, which the woken reconciler does too.
const TIME_TO_WAKE: Duration = Duration::from_secs(4);

/// Takes typed commands, from the processor or from a translator.
pub struct Batch<'a> {
    engine: &'a Engine,
    pub settings: &'a Settings,
    /// Every pool that may hold reservations.
    pub pool_names: &'a BTreeSet<PoolName>,
    deadline: Deadline,
    cluster: ClusterAccess,
    pools: BTreeMap<PoolName, PoolSnapshot>,
    /// Pools whose inventory has been read from the cluster during this batch.
    synced: BTreeSet<PoolName>,
    /// A write that failed may have landed, and then `pools` lacks a request that is ahead in the
    /// queue.
    may_be_stale: bool,
    /// Every command so far was a request for hosts, and none of them is left waiting.
    has_only_started_pods: bool,
    /// How many requests for hosts it has had.
    requests: usize,
    /// By their delays.
    wake_ups: BTreeMap<Duration, WakeUp>,
}

impl<'a> Batch<'a> {
    pub(crate) fn new(
        engine: &'a Engine,
        settings: &'a Settings,
        pool_names: &'a BTreeSet<PoolName>,
        deadline: Deadline,
    ) -> Self {
        Self {
            engine,
            settings,
            pool_names,
            deadline,
            cluster: ClusterAccess::default(),
            pools: BTreeMap::new(),
            synced: BTreeSet::new(),
            may_be_stale: false,
            has_only_started_pods: true,
            requests: 0,
            wake_ups: BTreeMap::new(),
        }
    }

    pub fn queries(&self) -> Queries<'a> {
        self.engine.service.queries()
    }

    /// Gives a submission its record. If its id is taken, the refusal gets a record under the
    /// message's own id.
    pub async fn reserve(
        &mut self,
        submission: Submission,
        sender: &Sender,
    ) -> Result<Record, Unhandled> {
        tracing::Span::current().record("reservation_id", submission.id.as_str());
        let service = &self.engine.service;
        let settings = self.settings;
        let no_pool = Pool::empty(settings);
        let pool = match submission.kind(settings) {
            Some(kind) => self.pool_for(&kind).await?,
            None => &no_pool,
        };
        let mut reserved = service
            .record_submission(&submission, sender.must_answer, pool, settings)
            .await?;
        // A booking rewrites the calendar, so the cached pool is stale.
        self.may_be_stale |= submission.is_booking();
        let id_taken = submission.id_taken();
        if matches!(reserved, Reserved::IdTaken) {
            let refiled = submission.refiled(&sender.message_id);
            reserved = service
                .record_submission(&refiled, sender.must_answer, &no_pool, settings)
                .await?;
        }
        let (Reserved::New(record) | Reserved::Repeat(record)) = reserved else {
            return Err(id_taken.into());
        };
        self.requests += 1;
        self.track(&record.summary);
        Ok(record)
    }

    pub async fn amend(
        &mut self,
        command: &Amend,
        sender: &Sender,
    ) -> Result<Amended, EngineError> {
        tracing::Span::current().record("reservation_id", command.target.as_id().as_str());
        self.has_only_started_pods = false;
        let amended = self
            .engine
            .service
            .record_amendment(command, sender, self.settings)
            .await?;
        match &amended {
            Amended::Done(record) => self.track(&record.summary),
            Amended::Refused { refusal, .. } => {
                tracing::info!(code = ?refusal.code(), sender = %sender.caller.owner, "{refusal}");
            }
            Amended::NotFound => {}
        }
        Ok(amended)
    }

    pub async fn change_disk(
        &mut self,
        request: &DiskRequest,
        sender: &Sender,
    ) -> Result<Handled, EngineError> {
        let outcome = self
            .engine
            .service
            .record_disk_change(request, sender, self.settings)
            .await?;
        if outcome.is_ok() {
            self.wake_up_after(Duration::ZERO).disks = true;
        }
        Ok(Handled::answered(outcome.err().as_ref(), sender))
    }

    /// Gives a submission its job. If its id is taken, the refusal gets a job under the message's own
    /// id.
    pub(crate) async fn submit_job(
        &mut self,
        submission: JobSubmission,
        sender: &Sender,
    ) -> Result<Handled, Unhandled> {
        let service = &self.engine.service;
        let settings = self.settings;
        // The message may have overtaken that of a job which it waits for.
        for (id, found) in service.store.jobs(submission.dependencies()).await? {
            if found.is_none() && !sender.must_answer {
                return Err(Refusal::from(JobError::UnknownDependency { id }).into());
            }
        }
        let no_pool = Pool::empty(settings);
        let pool = match submission.kind(settings) {
            Some(kind) => self.pool_for(&kind).await?,
            None => &no_pool,
        };
        let mut submitted = service
            .record_job(&submission, sender.must_answer, pool, settings)
            .await?;
        self.may_be_stale = true;
        let id_taken = submission.id_taken();
        if matches!(submitted, Reserved::IdTaken) {
            let refiled = submission.refiled(&sender.message_id);
            submitted = service
                .record_job(&refiled, sender.must_answer, &no_pool, settings)
                .await?;
        }
        let (Reserved::New(job) | Reserved::Repeat(job)) = submitted else {
            return Err(id_taken.into());
        };
        self.wake_up_after(Duration::ZERO)
            .add(WakeUp::for_job(&job));
        Ok(Handled {
            caller: sender.caller.clone(),
            reservation: job.reservations().next().cloned(),
            refusal: job.reason.clone().filter(|_| job.is_refused()),
        })
    }

    pub(crate) async fn cancel_job(
        &mut self,
        command: &CancelJob,
        sender: &Sender,
    ) -> Result<Handled, Unhandled> {
        let outcome = self
            .engine
            .service
            .record_job_cancel(command, &sender.caller, self.settings)
            .await?;
        self.may_be_stale = true;
        match &outcome {
            Ok(job) => self.wake_up_after(Duration::ZERO).add(WakeUp::for_job(job)),
            // The message may have overtaken its job's. No tombstone remembers it, so it is never dropped.
            Err(early @ Refusal::Job(JobError::NotFound { .. })) => {
                return Err(early.clone().into());
            }
            Err(refusal) => {
                tracing::info!(code = ?refusal.code(), sender = %sender.caller.owner, "{refusal}")
            }
        }
        Ok(Handled::answered(outcome.err().as_ref(), sender))
    }

    /// Has a reconciler give this reservation to [`crate::EventConsumer::refresh`] after a delay.
    pub fn refresh_later(&mut self, id: ReservationId, delay: Duration) {
        self.wake_up_after(delay).refresh.insert(id);
    }

    fn wake_up_after(&mut self, delay: Duration) -> &mut WakeUp {
        self.wake_ups.entry(delay).or_default()
    }

    /// Keeps the batch's copy of the queue up to date, which saves reading the pool again.
    fn track(&mut self, summary: &Summary) {
        let Some(pool) = summary.pool() else { return };
        if let Some(snapshot) = self.pools.get_mut(pool) {
            snapshot.update_queue(summary);
        }
        self.wake_up_after(Duration::ZERO)
            .add(WakeUp::for_reservation(summary));
    }

    /// The kind's pool. Before a request is refused for want of hosts, the cluster itself is asked.
    async fn pool_for(&mut self, kind: &Kind) -> Result<&Pool, EngineError> {
        let Self {
            engine, settings, ..
        } = *self;
        let snapshot = match self.pools.entry(kind.pool.clone()) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(slot) => {
                slot.insert(engine.service.store.pool(&kind.pool, settings).await?)
            }
        };
        let has_no_hosts = snapshot
            .pool
            .hosts_of(kind, &settings.catalogue)
            .next()
            .is_none();
        if has_no_hosts && !self.synced.contains(&kind.pool) {
            let hosts = self.cluster.hosts(&*engine.cluster).await?;
            engine.sync_inventory(snapshot, hosts, settings).await?;
            self.synced.insert(kind.pool.clone());
        }
        Ok(&snapshot.pool)
    }

    /// When recording and admitting must stop.
    pub(crate) fn work_deadline(&self) -> Deadline {
        self.deadline.less(TIME_TO_WAKE)
    }

    pub(crate) fn mark_stale(&mut self) {
        self.may_be_stale = true;
    }

    /// Starts whatever can start now in the pools that the batch has read.
    pub(crate) async fn admit(&mut self) {
        let Self {
            engine,
            settings,
            may_be_stale,
            ..
        } = *self;
        let is_long = self.requests > 1;
        for (pool, mut snapshot) in std::mem::take(&mut self.pools) {
            let admission = async {
                // While it recorded several requests, other processors have probably granted some.
                // Finding that out by a failed grant would cost far more than this read.
                if may_be_stale || is_long && !engine.service.store.is_current(&snapshot).await? {
                    snapshot = engine.service.store.pool(&pool, settings).await?;
                }
                engine
                    .admit(&mut snapshot, settings, &mut Report::default())
                    .await
            };
            let admitted = self
                .work_deadline()
                .run(self.cluster.unless_failed(admission))
                .await;
            self.has_only_started_pods &=
                admitted.is_ok() && !snapshot.pool.reservations.has_queue();
            if let Err(error) = admitted {
                tracing::warn!(
                    %pool,
                    error = with_causes(&error),
                    "Admission failed. The reconciler will retry.",
                );
            }
        }
    }

    pub(crate) async fn send_wake_ups(self) {
        for (delay, mut wake_up) in self.wake_ups {
            let is_for_pools_alone = wake_up == WakeUp::for_pools(wake_up.pools.clone());
            wake_up.is_only_to_follow = self.has_only_started_pods
                && !self.may_be_stale
                && is_for_pools_alone
                && !wake_up.is_empty();
            let sent = self.engine.service.wake_after(wake_up, delay);
            if tokio::time::timeout(self.deadline.time_left(), sent)
                .await
                .is_err()
            {
                tracing::warn!("Sending a wake-up timed out. The next tick will do the work.");
            }
        }
    }
}

impl Amended {
    /// The answer to a message of the queue, or the refusal with which the message goes back there.
    pub fn handled(&self, command: &Amend, sender: &Sender) -> Result<Handled, Refusal> {
        let (reservation, refusal) = match self {
            Self::Done(record) => (Some(record.summary.id.clone()), None),
            Self::Refused {
                refusal,
                reservation,
            } => (reservation.clone(), Some(refusal.clone())),
            Self::NotFound => {
                // The message may have overtaken its reservation. A tombstone covers that, but only
                // for a whole id.
                let is_remembered =
                    command.is_cancel() && (!command.target.is_short_id() || sender.must_answer);
                if !is_remembered {
                    return Err(command.target.not_found());
                }
                (None, Some(command.target.not_found()))
            }
        };
        Ok(Handled {
            reservation,
            ..Handled::answered(refusal.as_ref(), sender)
        })
    }
}
