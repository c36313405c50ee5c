//! Why a step did not finish.

use std::error::Error;

use berth_cluster::ClusterError;
use berth_cluster::manifests::KeyError;
use berth_store::StoreError;

/// Any error of an outside service.
pub type Cause = Box<dyn Error + Send + Sync>;

/// A step did not finish, and can be tried again. A request that is refused is no error: it has a
/// record.
#[derive(Debug, thiserror::Error)]
pub enum EngineError {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Cluster(#[from] ClusterError),
    #[error(transparent)]
    Keys(#[from] KeyError),
    #[error("other invocations kept changing the same items")]
    Contended,
    #[error("GitHub request for ssh keys failed")]
    GitHub(#[source] Cause),
    #[error("S3 request failed")]
    Bucket(#[source] Cause),
    #[error("SNS request failed")]
    Topic(#[source] Cause),
    #[error("an event consumer failed")]
    Consumer(#[source] Cause),
    /// A write that was under way may still have landed.
    #[error("the function ran out of time")]
    OutOfTime,
    #[error("an earlier Kubernetes request failed in this batch")]
    ClusterFailedEarlier,
}

impl EngineError {
    pub fn is_bad_item(&self) -> bool {
        matches!(self, Self::Store(StoreError::BadItem(_)))
    }

    pub(crate) fn is_conflict(&self) -> bool {
        matches!(self, Self::Store(StoreError::Conflict))
    }

    pub(crate) fn is_worth_retrying(&self) -> bool {
        matches!(self, Self::Store(error) if error.is_worth_retrying())
    }

    /// The error of a step's last try. A conflict that has outlasted its retries is a failure, and
    /// no longer a race.
    pub fn after_retries(self) -> Self {
        if self.is_conflict() {
            Self::Contended
        } else {
            self
        }
    }
}

/// An error and all its causes, on one line.
pub fn with_causes(error: &(dyn Error + 'static)) -> String {
    let causes = std::iter::successors(Some(error), |&error| error.source());
    causes
        .map(ToString::to_string)
        .collect::<Vec<_>>()
        .join(": ")
}
