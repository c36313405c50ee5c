//! What one batch has learnt of the cluster.

use std::sync::atomic::{AtomicBool, Ordering};

use berth_cluster::Cluster;
use berth_core::fleet::host::Host;
use tokio::sync::OnceCell;

use crate::error::EngineError;

#[derive(Default)]
pub(super) struct ClusterAccess {
    hosts: OnceCell<Vec<Host>>,
    /// A cluster that does not answer costs each call its whole time limit, so one such call is
    /// enough.
    has_failed: AtomicBool,
}

impl ClusterAccess {
    /// The cluster's hosts, listed at most once.
    pub async fn hosts(&self, cluster: &dyn Cluster) -> Result<&[Host], EngineError> {
        let list = || self.unless_failed(async { Ok(cluster.hosts().await?) });
        Ok(self.hosts.get_or_try_init(list).await?)
    }

    /// Runs a step that needs the cluster, unless the cluster has failed an earlier step.
    pub async fn unless_failed<T>(
        &self,
        step: impl Future<Output = Result<T, EngineError>>,
    ) -> Result<T, EngineError> {
        if self.has_failed.load(Ordering::Relaxed) {
            return Err(EngineError::ClusterFailedEarlier);
        }
        let result = step.await;
        if matches!(result, Err(EngineError::Cluster(_))) {
            self.has_failed.store(true, Ordering::Relaxed);
        }
        result
    }
}
