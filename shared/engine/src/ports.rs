//! What the engine needs from outside, apart from the table and the cluster.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use berth_core::decide::PublishedEvent;
use berth_core::ids::{JobId, PoolName, ReservationId};
use berth_core::job::Job;
use berth_core::metrics::Metric;
use berth_core::notification::{Addressed, Webhook};
use berth_core::reservation::Summary;
use jiff::Timestamp;

use crate::error::Cause;
use crate::queries::Queries;

/// The time of day.
pub type Clock = Arc<dyn Fn() -> Timestamp + Send + Sync>;

/// Takes figures about one pool, or about the whole installation.
pub type MetricsSink = Arc<dyn Fn(Option<&str>, &[(Metric, f64)]) + Send + Sync>;

/// Where users publish their keys.
#[async_trait]
pub trait GitHub: Send + Sync {
    /// The text of `BASE_URL/USER.keys`, or `None` if there is no such user.
    async fn keys(&self, base_url: &str, user: &str) -> Result<Option<String>, Cause>;
}

/// The bucket that holds jobs' files. berth only signs for it and lists it, and never carries the
/// bytes.
#[async_trait]
pub trait Bucket: Send + Sync {
    /// A grant to write any object under the prefix. `endpoint` is where its holder reaches S3, if
    /// not where the functions do.
    async fn upload_form(&self, prefix: &str, endpoint: Option<&str>) -> Result<UploadForm, Cause>;

    /// A grant to read one object.
    async fn download_url(&self, key: &str, endpoint: Option<&str>) -> Result<String, Cause>;

    /// The first objects under the prefix whose keys come after `after`, in order.
    async fn list(
        &self,
        prefix: &str,
        after: Option<&str>,
        limit: u16,
    ) -> Result<ObjectPage, Cause>;
}

/// S3's signed form. An upload posts these fields, then `key`, then `file`.
#[derive(Clone)]
pub struct UploadForm {
    pub url: String,
    pub fields: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Default)]
pub struct ObjectPage {
    /// Keys and sizes.
    pub objects: Vec<(String, u64)>,
    pub has_more: bool,
}

/// The stack's SNS topic.
#[async_trait]
pub trait Topic: Send + Sync {
    async fn publish(&self, copy: &Addressed) -> Result<(), SendError>;

    /// Has the topic mail this address what is published for its mailbox, once its holder confirms.
    async fn subscribe(&self, email: &str) -> Result<(), Cause>;
}

/// Posts to the operator's webhooks. No error names a URL or quotes a reply.
#[async_trait]
pub trait WebhookClient: Send + Sync {
    async fn post(&self, webhook: &Webhook, copy: &Addressed) -> Result<(), SendError>;
}

#[derive(Debug, thiserror::Error)]
pub enum SendError {
    /// It is about this notification, so the next may well be taken.
    #[error(transparent)]
    Rejected(Cause),
    #[error(transparent)]
    Unavailable(#[from] Cause),
    /// The destination works, and asks for a pause.
    #[error("it asks berth to slow down")]
    Throttled,
}

/// Asks for a reconciler before the next tick. A lost wake-up costs only time.
#[async_trait]
pub trait Waker: Send + Sync {
    async fn wake(&self, wake_up: WakeUp, delay: Duration) -> Result<(), Cause>;
}

/// What a woken reconciler should look at.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct WakeUp {
    pub pools: BTreeSet<PoolName>,
    /// A disk has changed. It may have work due, and may free a request in any pool.
    pub disks: bool,
    /// For [`EventConsumer::refresh`].
    pub refresh: BTreeSet<ReservationId>,
    pub jobs: BTreeSet<JobId>,
    /// All that has happened is that requests got their pods. A reconciler that already watches the
    /// pools will see those.
    pub is_only_to_follow: bool,
}

impl WakeUp {
    pub fn for_pools(pools: impl IntoIterator<Item = PoolName>) -> Self {
        Self {
            pools: pools.into_iter().collect(),
            ..Self::default()
        }
    }

    /// For a reservation's pool, and for its job if it has one.
    pub fn for_reservation(summary: &Summary) -> Self {
        let jobs = summary.job.iter().map(|job| job.job.clone()).collect();
        Self {
            jobs,
            ..Self::for_pools(summary.pool().cloned())
        }
    }

    pub fn for_job(job: &Job) -> Self {
        let pool = (!job.is_refused()).then(|| job.resources.kind.pool.clone());
        Self {
            jobs: [job.id.clone()].into(),
            ..Self::for_pools(pool)
        }
    }

    pub fn for_disks() -> Self {
        Self {
            disks: true,
            ..Self::default()
        }
    }

    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub fn add(&mut self, other: Self) {
        self.is_only_to_follow =
            (self.is_only_to_follow || self.is_empty()) && other.is_only_to_follow;
        self.pools.extend(other.pools);
        self.disks |= other.disks;
        self.refresh.extend(other.refresh);
        self.jobs.extend(other.jobs);
    }
}

/// Keeps something outside berth up to date. It can read berth's state, and cannot change it.
#[async_trait]
pub trait EventConsumer: Send + Sync {
    /// Gets each event from the function that committed it, unless that fails, and again from the
    /// next tick.
    ///
    /// If this fails in the tick, each event is tried alone. Those that fail come again for an
    /// hour.
    async fn consume(&self, events: &[PublishedEvent], state: &Queries) -> Result<(), Cause>;

    /// Follows each run of the reconciler, for what changes without an event, such as an estimated
    /// start.
    async fn refresh(&self, named: &BTreeSet<ReservationId>, state: &Queries) -> Result<(), Cause>;
}
