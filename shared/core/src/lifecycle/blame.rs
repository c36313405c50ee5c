//! Whose fault a failed start is.
//!
//! Kubernetes passes on registries' and webhooks' errors only as text, so this is the one place
//! that reads them.

use crate::decide::{Blame, Change, FailedAttempt};
use crate::facts::Failure;
use crate::reservation::Record;

/// Why an image was not pulled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum PullFailure {
    /// The registry answered that there is no such image, or none for this cluster.
    NoSuchImage,
    Throttled,
    DiskFull,
    /// The node's name server did not answer.
    NoDns,
    /// Such as a timeout, or refused credentials. It may be the node, the registry or the image's
    /// name.
    Unclear,
}

/// Every phrase has a space, so an image's name cannot hold it.
pub(super) fn pull_failure(error: &str) -> PullFailure {
    const THROTTLED: [&str; 3] = [
        "Too Many Requests",
        "toomanyrequests: ",
        "pull QPS exceeded",
    ];
    const NO_SUCH_IMAGE: [&str; 4] = [
        ": not found",
        "manifest unknown",
        "no match for platform",
        "pull access denied",
    ];
    let says = |phrase: &str| error.contains(phrase);
    if THROTTLED.into_iter().any(says) {
        PullFailure::Throttled
    } else if says("no space left") {
        PullFailure::DiskFull
    } else if says("dial tcp: lookup ") && !says("no such host") {
        PullFailure::NoDns
    // containerd also says "not found" of a layer that is missing from the node's own store.
    } else if NO_SUCH_IMAGE.into_iter().any(says) && !says("content digest ") {
        PullFailure::NoSuchImage
    } else {
        PullFailure::Unclear
    }
}

impl PullFailure {
    /// The operator's images are known to be good, so one that fails a second time points to the
    /// registry.
    pub fn blame(self, is_own_image: bool, has_failed_before: bool) -> Blame {
        match self {
            Self::DiskFull => Blame::Host,
            Self::NoSuchImage | Self::Throttled if is_own_image => Blame::NotTheHost,
            Self::NoSuchImage | Self::Throttled => Blame::Installation,
            Self::NoDns | Self::Unclear if has_failed_before && !is_own_image => {
                Blame::Installation
            }
            Self::NoDns => Blame::Host,
            Self::Unclear => Blame::Unclear,
        }
    }
}

/// Whether the kubelet names the image and no cause, as it does between two pulls before Kubernetes
/// 1.32.
pub(super) fn is_bare_back_off(error: &str) -> bool {
    error.starts_with("Back-off pulling image") && !error.contains(": ")
}

/// Without a disk of the user's, the only volumes are the operator's shared ones.
pub(super) fn unschedulable(error: &str, has_disk: bool) -> Blame {
    let error = error.to_lowercase();
    let is_about_a_volume =
        error.contains("persistentvolume") || error.contains("volume node affinity");
    match (is_about_a_volume, has_disk) {
        (false, _) => Blame::Host,
        (true, true) => Blame::NotTheHost,
        (true, false) => Blame::Installation,
    }
}

/// The end of an attempt whose objects the API server refuses. No host has seen them.
pub fn refused_by_cluster(record: &Record, error: &str) -> Change {
    // A policy may forbid just this user's image, and that request must not hold its hosts for
    // ever.
    let is_policy = error.contains("denied the request") || error.contains("denied request");
    let blame = if is_policy && record.workload.image.is_some() {
        Blame::NotTheHost
    } else {
        Blame::Installation
    };
    let cause = Failure::ObjectRejected {
        error: error.to_owned(),
    };
    Change::FailAttempt(FailedAttempt {
        hosts: Vec::new(),
        cause,
        blame,
    })
}
