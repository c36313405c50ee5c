//! What the cluster says of an attempt's pods and nodes.

use std::collections::BTreeSet;

use jiff::{SignedDuration, Timestamp};

use crate::facts::{Failure, FallbackCause, Stage};
use crate::ids::HostName;
use crate::job::StoredResults;
use crate::reservation::Seat;

/// One pod of the current attempt, reduced to what the life cycle needs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PodView {
    pub rank: u32,
    /// That of the seat for which it was made.
    pub generation: u32,
    pub state: PodState,
    /// It is the EFA check's container or a job's helper that cannot start, so the image in question
    /// is the operator's.
    pub is_check_failing: bool,
    /// Once it is deleted: when its grace period ends.
    pub stop_by: Option<Timestamp>,
    pub restarts: u32,
    /// How its container last stopped, such as `OOMKilled`.
    pub last_exit: Option<String>,
    /// The reservation's `shell_revision` that it has been told of.
    pub shell_revision: u32,
    /// What the EFA check has said of the devices, and of the user's image.
    pub efa_report: Option<String>,
    pub image_report: Option<String>,
    /// What it has said of the link to the next member.
    pub link_report: Option<String>,
    pub job: JobView,
}

/// What the helper containers of a job's pod have reported. A user can forge it, so it decides only
/// the fate of their own job.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct JobView {
    pub end: Option<CommandEnd>,
    /// What this node has stored.
    pub stored: Option<StoredResults>,
    pub error: Option<TransferError>,
    /// The command's output shows that NCCL uses sockets.
    pub fallback: Option<FallbackCause>,
}

/// The command's exit on one node, or the moment at which its time ran out there.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CommandEnd {
    pub at: Timestamp,
    /// Absent after a time-out.
    pub status: Option<u8>,
    /// The command itself never began.
    pub is_in_setup: bool,
}

/// Each text is the helper's own.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum TransferError {
    /// Before the command began.
    Unreachable(String),
    FolderLost(String),
    Upload(String),
}

/// How far a pod has come. Each text is Kubernetes's, the registry's or the pod's own.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum PodState {
    /// Behind its scheduling gate.
    Gated,
    Starting(Stage),
    Unschedulable(String),
    /// Its image cannot be pulled at present.
    ImageError(String),
    /// Its image can never work.
    UnusableImage(String),
    /// It keeps stopping before it is ready.
    Crashing(String),
    Ready,
    /// Being deleted, with the cause if one is known.
    Terminating(Option<String>),
    /// Rejected, evicted or past its deadline. It holds no devices.
    Stopped(String),
    /// A job's pod whose containers have all exited by themselves, with its results stored.
    Completed,
}

/// What was seen in the cluster after the reservation was read.
#[derive(Clone, Copy, Debug)]
pub struct Observed<'a> {
    pub pods: &'a [PodView],
    /// Its hosts whose Node the API server says does not exist.
    pub vanished: &'a BTreeSet<HostName>,
    /// See [`crate::health::Reachability`].
    pub reachable_since: Timestamp,
}

impl<'a> Observed<'a> {
    /// Whether `limit` has passed since `start`, and since the last outage.
    pub(super) fn has_lasted(
        &self,
        start: Timestamp,
        limit: SignedDuration,
        now: Timestamp,
    ) -> bool {
        now.duration_since(start.max(self.reachable_since)) >= limit
    }

    pub(super) fn members(self, seats: &'a [Seat]) -> impl Iterator<Item = Member<'a>> {
        seats.iter().zip(0..).map(move |(seat, rank)| Member {
            rank,
            seat,
            pod: self
                .pods
                .iter()
                .find(|pod| pod.rank == rank && pod.generation == seat.generation),
            vanished: self.vanished.contains(&seat.host),
        })
    }
}

/// A seat with what was seen of it.
pub(super) struct Member<'a> {
    pub rank: u32,
    pub seat: &'a Seat,
    pub pod: Option<&'a PodView>,
    pub vanished: bool,
}

impl<'a> Member<'a> {
    pub fn host(&self) -> HostName {
        self.seat.host.clone()
    }

    pub fn state(&self) -> Option<&'a PodState> {
        self.pod.map(|pod| &pod.state)
    }

    /// What has taken its node or its pod away for good.
    pub fn loss(&self) -> Option<Failure> {
        match self.state() {
            _ if self.vanished => Some(Failure::NodeLost { host: self.host() }),
            Some(PodState::Stopped(error) | PodState::Terminating(Some(error))) => {
                Some(Failure::PodStopped {
                    host: self.host(),
                    error: error.clone(),
                })
            }
            Some(PodState::Terminating(None)) => Some(Failure::PodDeleted { host: self.host() }),
            Some(PodState::Completed) => Some(Failure::PodStopped {
                host: self.host(),
                error: "its containers have exited".to_owned(),
            }),
            _ => None,
        }
    }
}
