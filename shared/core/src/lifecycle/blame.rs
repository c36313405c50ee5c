//! Whose fault a failed start is.
//!
//! Kubernetes passes on registries' and webhooks' errors only as text, so this is the one place that reads them.

use super::{Change, Setback};
use crate::note::Code;
use crate::record::Record;

/// Where the evidence points.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Blame {
    /// The request avoids the hosts, and the failure counts towards their quarantine.
    Host,
    /// It may as well be the user's image. The request avoids the hosts, but nothing counts against them.
    HostOrRequest,
    /// It costs an attempt and nothing more.
    NotTheHost,
    /// No other host or request would fare better. The request waits in its place, and it costs no attempt.
    Installation,
}

/// Why an image was not pulled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum PullFailure {
    /// The registry answered that there is no such image, or none for this cluster.
    NoSuchImage,
    Throttled,
    /// Such as DNS, a timeout or a full disk.
    Other,
}

/// Every phrase has a space or ends in a colon, so an image's name cannot hold it.
pub(super) fn pull_failure(error: &str) -> PullFailure {
    const THROTTLED: [&str; 3] = ["Too Many Requests", "toomanyrequests: ", "pull QPS exceeded"];
    const NO_SUCH_IMAGE: [&str; 7] = [
        ": not found",
        "manifest unknown",
        "no match for platform",
        "pull access denied",
        "no basic auth credentials",
        "401 Unauthorized",
        "403 Forbidden",
    ];
    if THROTTLED.iter().any(|phrase| error.contains(phrase)) {
        PullFailure::Throttled
    } else if NO_SUCH_IMAGE.iter().any(|phrase| error.contains(phrase)) {
        PullFailure::NoSuchImage
    } else {
        PullFailure::Other
    }
}

/// Whether the kubelet names the image and no cause, as it does between two pulls before Kubernetes 1.32.
pub(super) fn is_bare_back_off(error: &str) -> bool {
    error.starts_with("Back-off pulling image") && !error.contains(": ")
}

/// Without a disk of the user's, the only volumes are the operator's shared ones.
pub(super) fn unschedulable(error: &str, has_disk: bool) -> Blame {
    let error = error.to_lowercase();
    let is_about_a_volume = error.contains("persistentvolume") || error.contains("volume node affinity");
    match (is_about_a_volume, has_disk) {
        (false, _) => Blame::Host,
        (true, true) => Blame::NotTheHost,
        (true, false) => Blame::Installation,
    }
}

impl Change {
    /// The setback for an attempt whose objects the API server refuses. No host has seen them.
    pub fn refused_by_cluster(record: &Record, error: &str) -> Self {
        // A policy may forbid just this user's image, and that request must not hold its hosts for ever.
        let is_policy = error.contains("denied the request") || error.contains("denied request");
        let blame = if is_policy && record.workload.image.is_some() { Blame::NotTheHost } else { Blame::Installation };
        let cause = Code::PodRejected.says(format!("Kubernetes refused the pod: {error}"));
        Self::Setback(Setback { hosts: Vec::new(), cause, blame })
    }
}
