//! A disk, and what follows from the state of its PersistentVolumeClaim (PVC).

use jiff::{SignedDuration, Timestamp};

use crate::facts::{DiskLoss, Failure, WaitReason};
use crate::ids::{DiskId, OwnerId, ReservationId};

/// One user's named PersistentVolumeClaim.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Disk {
    pub owner: OwnerId,
    /// For display only.
    pub user_id: String,
    pub name: String,
    pub volume: Volume,
    /// The zone of its volume, once that is known, unless the volume serves several.
    pub zone: Option<String>,
    /// The reservation whose allocation includes the disk. It is set and cleared with that
    /// allocation, so it cannot leak.
    pub holder: Option<ReservationId>,
    pub state: State,
    /// Why it cannot be used. It clears when its PVC is seen bound.
    pub fault: Option<Fault>,
    pub resize: Option<Resize>,
    pub created_at: Timestamp,
    pub last_used_at: Option<Timestamp>,
}

/// A disk's side in the cluster.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Volume {
    /// Never used again, even by a later disk of the same name.
    pub pvc_name: String,
    pub class: String,
    pub size_gib: u32,
    /// The PVC of which it is a copy.
    pub source: Option<String>,
    /// It has been seen bound. From then on nothing creates the PVC, which would put an empty one
    /// in its place.
    pub has_data: bool,
}

/// `kept <-> deleted -> erasing -> gone`, and `kept -> gone` when it is given away.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Kept,
    Deleted {
        until: Timestamp,
    },
    /// Past restoring. This is written before the PVC is removed.
    Erasing,
    /// The item stays for a while, so that a stalled writer meets a revision that it does not
    /// expect.
    Gone,
}

/// A change of size that the cluster has not taken.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Resize {
    /// Its volume has the new size already. Kubernetes can grow only a PVC that is bound.
    Pending { from_gib: u32 },
    /// Its volume has the old size again.
    Refused { error: String },
}

/// What is wrong with a disk's PersistentVolumeClaim.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// Something other than berth deleted it.
    Lost,
    /// It was not bound within `storage.copy_limit`.
    CopyFailed,
}

/// A PVC that is in the cluster, and is not being deleted.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SeenVolume {
    pub is_bound: bool,
    /// berth made it, it has no source, and no pod has used it.
    pub is_blank: bool,
    pub zone: Option<String>,
}

/// What the reconciler has to do about a disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DiskTask {
    Copy,
    /// See whether its PVC is back.
    Recheck,
    Resize,
    Erase,
}

impl Volume {
    /// An invocation that stalled before a disk's first use can create its PVC again, after the
    /// real one has been deleted. That blank one counts as none.
    fn unless_replaced<'a>(&self, seen: Option<&'a SeenVolume>) -> Option<&'a SeenVolume> {
        seen.filter(|seen| !(self.has_data && seen.is_blank))
    }
}

impl Disk {
    /// Its owner and its name.
    pub fn id(&self) -> DiskId {
        DiskId {
            owner: self.owner.clone(),
            name: self.name.clone(),
        }
    }

    /// Whether it is a clone whose copy has not been made yet.
    pub fn is_copying(&self) -> bool {
        self.volume.source.is_some() && !self.volume.has_data && self.fault.is_none()
    }

    /// Whether its PVC has yet to be given its new size.
    pub fn is_resizing(&self) -> bool {
        self.volume.has_data && matches!(self.resize, Some(Resize::Pending { .. }))
    }

    /// The disk once Kubernetes has taken its new size, or refused it with this error.
    pub fn after_resize(&self, refusal: Option<&str>) -> Self {
        let mut disk = Self {
            resize: None,
            ..self.clone()
        };
        if let (Some(error), Some(Resize::Pending { from_gib })) = (refusal, &self.resize) {
            disk.volume.size_gib = *from_gib;
            disk.resize = Some(Resize::Refused {
                error: crate::text::shortened(error, 500),
            });
        }
        disk
    }

    /// The disk with what the cluster says of its PVC taken in.
    pub fn after_seeing(&self, seen: Option<&SeenVolume>) -> Self {
        let mut disk = self.clone();
        match self.volume.unless_replaced(seen) {
            Some(SeenVolume {
                is_bound: true,
                zone,
                ..
            }) => {
                disk.volume.has_data = true;
                disk.zone = zone.clone();
                disk.fault = None;
            }
            None if self.volume.has_data => disk.fault = Some(Fault::Lost),
            // The operator is restoring it.
            Some(_) if self.fault == Some(Fault::Lost) => disk.fault = None,
            _ => {}
        }
        disk
    }

    /// The disk, given up on if its copy has taken too long.
    pub fn after_copy_limit(mut self, limit: SignedDuration, now: Timestamp) -> Self {
        if self.is_copying() && self.created_at + limit <= now {
            self.fault = Some(Fault::CopyFailed);
        }
        self
    }

    /// Why this reservation must wait for the disk.
    pub(crate) fn obstacle(&self, reservation: &ReservationId) -> Option<WaitReason> {
        let disk = self.name.clone();
        match (&self.holder, self.state) {
            (Some(holder), _) if holder != reservation => Some(WaitReason::DiskHeld {
                disk,
                holder: holder.clone(),
            }),
            (_, State::Deleted { .. }) => Some(WaitReason::DiskDeleted { disk }),
            (_, State::Kept) if self.is_copying() => Some(WaitReason::DiskCopying { disk }),
            _ => None,
        }
    }

    /// What is due. `all` is every disk, since a source is not erased while a copy of it is to be
    /// made.
    pub fn task<'a>(
        &self,
        mut all: impl Iterator<Item = &'a Self>,
        now: Timestamp,
    ) -> Option<DiskTask> {
        let awaits_it = |other: &Self| {
            other.state == State::Kept
                && other.is_copying()
                && other.volume.source.as_ref() == Some(&self.volume.pvc_name)
        };
        match self.state {
            State::Kept if self.is_copying() => Some(DiskTask::Copy),
            State::Kept if self.fault.is_some() => Some(DiskTask::Recheck),
            State::Kept if self.is_resizing() => Some(DiskTask::Resize),
            State::Deleted { until } if until <= now && !all.any(awaits_it) => {
                Some(DiskTask::Erase)
            }
            State::Erasing => Some(DiskTask::Erase),
            _ => None,
        }
    }
}

/// Why a reservation can never have its disk. It must fail, rather than start with an empty home.
pub fn loss(name: &str, disk: Option<&Disk>, seen: Option<&SeenVolume>) -> Option<Failure> {
    let loss = match disk.filter(|disk| !matches!(disk.state, State::Erasing | State::Gone)) {
        None => DiskLoss::Erased,
        Some(Disk { volume, .. }) if volume.has_data && volume.unless_replaced(seen).is_none() => {
            DiskLoss::PvcDeleted {
                pvc_name: volume.pvc_name.clone(),
            }
        }
        Some(Disk {
            fault: Some(Fault::CopyFailed),
            ..
        }) if seen.is_none_or(|seen| !seen.is_bound) => DiskLoss::NeverCopied,
        Some(_) => return None,
    };
    Some(Failure::DiskLost {
        disk: name.to_owned(),
        loss,
    })
}
