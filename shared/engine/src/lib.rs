//! The steps that join berth's decisions, its table and its cluster.
//!
//! | Type | Does | Used by |
//! |---|---|---|
//! | [`Queries`] | Reads the table | The API, the `berth` command and event consumers |
//! | [`ReservationService`] | Commits what users and admins ask for, without a cluster | The API and the `berth` command |
//! | [`Engine`] | Adds a cluster, and makes it match the table | The processor and the reconciler |
//!
//! The store is private to this crate. (gpu-dev keeps a few items of its own in the same table.)
//! Any step may crash or stall, and any number may run at once: there is no lock and no leader.

mod admit;
mod apply;
mod concurrently;
mod deadline;
mod error;
mod grants;
mod inventory;
mod ports;
mod processor;
mod queries;
mod reconciler;
mod service;
mod volumes;

use std::sync::Arc;

use berth_cluster::Cluster;
pub use berth_store::table::Key;
pub use berth_store::{
    Backoff, BadItem, JobPage, LedgerQuery, Outages, Removal, Repair, SettingsAndPools, StoreError,
    Stored, TryPage,
};

pub use self::deadline::Deadline;
pub use self::error::{Cause, EngineError, with_causes};
pub use self::ports::{
    Bucket, Clock, EventConsumer, GitHub, MetricsSink, ObjectPage, SendError, Topic, UploadForm,
    WakeUp, Waker, WebhookClient,
};
pub use self::processor::{Batch, Delivery, Handled, Processed, Translator, Unhandled};
pub use self::queries::{MonthlyUse, Queries, Standing};
pub use self::reconciler::Trigger;
pub use self::service::{Amended, Maintenance, ReservationService, Reserved, Sender};

/// A reservation service with a cluster.
pub struct Engine {
    pub service: ReservationService,
    pub cluster: Arc<dyn Cluster>,
    pub meter: Option<MetricsSink>,
    pub translator: Option<Arc<dyn Translator>>,
    pub webhook_client: Option<Arc<dyn WebhookClient>>,
}

impl Engine {
    /// An engine that measures nothing, posts to no webhook, and reads only berth's own messages.
    pub fn new(service: ReservationService, cluster: Arc<dyn Cluster>) -> Self {
        Self {
            service,
            cluster,
            meter: None,
            translator: None,
            webhook_client: None,
        }
    }

    fn measure(&self, pool: Option<&str>, figures: &[(berth_core::metrics::Metric, f64)]) {
        if let Some(meter) = self.meter.as_ref().filter(|_| !figures.is_empty()) {
            meter(pool, figures);
        }
    }
}
