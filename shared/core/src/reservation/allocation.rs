//! The hosts that one attempt holds.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};

use crate::disk::Volume;
use crate::efa::check::Check;
use crate::efa::{EfaGrant, HOST_SSH_PORT};
use crate::facts::{Note, Progress};
use crate::fleet::catalogue::Image;
use crate::fleet::host::Dra;
use crate::ids::HostName;
use crate::settings::Pods;

/// One attempt's hosts, the settings that its pods are built with, and what has been seen of those
/// pods.
///
/// The settings are copied at the grant, so that a pod that is created again is the same pod.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Allocation {
    pub granted_at: Timestamp,
    /// In rank order.
    pub seats: Vec<Seat>,
    /// The disk, which node 0 mounts.
    pub home: Option<Volume>,
    pub pods: Pods,
    pub tolerated_taints: BTreeSet<String>,
    pub default_image: Image,
    /// For the pods that have EFA.
    pub efa_check: Check,
    /// The operator's choice of image for moving a job's files.
    pub helper_image: Option<String>,
    /// The longest lease that its pods allow. Kubernetes cannot raise a pod's deadline.
    pub lifetime: SignedDuration,
    /// How long its programs get between SIGTERM and SIGKILL. Without one, Kubernetes's default
    /// holds.
    pub grace_period: Option<SignedDuration>,
    /// How often its pods print a sample, if not at the usual interval.
    pub sample_interval: Option<SignedDuration>,
    /// The request names an image, so trouble with that image may be the user's doing.
    pub has_own_image: bool,
    /// When all its pods were first seen past their gates. `start_limit` counts from here.
    pub launched_at: Option<Timestamp>,
    pub progress: Option<Progress>,
    /// Restarts that have been reported, by rank.
    pub restarts: BTreeMap<u32, u32>,
    /// Ranks that were lost while it was active.
    pub lost: BTreeSet<u32>,
    /// Those of them that have a new seat, whose pod is not ready yet.
    pub replacements: BTreeMap<u32, Replacement>,
    /// Warnings that hold for as long as their cause does.
    pub problems: Vec<Note>,
}

impl Allocation {
    /// The seat that a pod was made for. One that is being replaced has its member's former seat.
    pub fn seat_of(&self, rank: u32, generation: u32) -> Option<&Seat> {
        let former = self
            .replacements
            .get(&rank)
            .and_then(|replacement| replacement.former.as_ref());
        former
            .filter(|former| generation <= former.generation)
            .or(self.seats.get(rank as usize))
    }
}

/// A lost member on its way back.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Replacement {
    /// Its old seat, which stays held until the old pod is gone.
    pub former: Option<Seat>,
    /// When it got the new seat, and then when the old one was freed.
    pub since: Timestamp,
}

/// One pod's part of one host.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Seat {
    pub host: HostName,
    pub instance_type: String,
    pub zone: String,
    /// Where users reach the host.
    pub address: String,
    /// A key of the host's devices, and its name in Kubernetes. A CPU seat has neither.
    pub device: Option<String>,
    pub resource: Option<String>,
    pub cpu_millis: u32,
    pub memory_mib: u32,
    /// Its share of the node's ephemeral storage.
    pub disk_mib: u32,
    pub efa: Option<EfaGrant>,
    /// Which of its devices it gets by a DRA claim.
    pub claims: Dra,
    /// Its type has NVLink between hosts, which the pod cannot use.
    pub lacks_nvlink_channel: bool,
    /// How often this rank has been replaced.
    pub generation: u32,
}

impl Seat {
    /// Whether its pod is on the host network.
    pub fn on_host_network(&self) -> bool {
        self.efa.is_some_and(|grant| grant.host_network)
    }

    /// Where sshd listens in its pod.
    pub fn ssh_port(&self) -> u16 {
        if self.on_host_network() {
            HOST_SSH_PORT
        } else {
            22
        }
    }
}
