//! The steps that the reconciler can take for one reservation.

use crate::decide::{Change, Checked};
use crate::fleet::block::Quarantine;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    Nothing,
    /// Create the objects that are missing, and remove the pods' scheduling gates.
    Apply,
    /// Find out how to reach the pods, and make the reservation active.
    MarkReady(Checked),
    /// Tell the pods of new keys or a new end.
    Refresh,
    DeletePods,
    /// Delete the pod of one lost member.
    DeletePod {
        rank: u32,
    },
    /// The same without the kubelet's word, closing the host if the pod may still run there.
    ForcePod {
        rank: u32,
        quarantine: Option<Quarantine>,
    },
    /// Remove the pods without the kubelet's word, and close the hosts on which they may still run.
    ForcePods(Vec<Quarantine>),
    /// Delete the Secret and the Services, and free the hosts.
    Release,
    /// Close these hosts to everyone, then make the change.
    Quarantine(Vec<Quarantine>, Change),
    /// Only the record changes.
    Update(Change),
}
