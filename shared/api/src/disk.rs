//! Disks, and the requests that make and change them.

use berth_core::disk::{self, Fault, Resize, State};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// A home directory that outlives the reservations that use it.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Disk {
    /// The disk's name, which is unique among its owner's disks.
    pub disk_name: String,
    /// The owner's id, as AWS identifies them.
    pub owner: String,
    /// The owner's name, for display only.
    pub user_id: String,
    /// `free`, `in_use`, `copying`, `copy_failed`, `lost` or `deleted`.
    pub status: String,
    /// The disk's size in GiB.
    pub size_gib: u32,
    /// Whether a resize to `size_gib` has yet to be sent to Kubernetes.
    #[serde(default)]
    pub is_resizing: bool,
    /// Why Kubernetes refused the latest resize, if it did.
    pub resize_error: Option<String>,
    /// The availability zone that the disk is in. Null until its first use, and if its storage
    /// serves every zone.
    pub zone: Option<String>,
    /// The id of the reservation that holds the disk, if any.
    pub held_by: Option<String>,
    /// The name of the disk's PersistentVolumeClaim.
    pub claim: String,
    /// When the disk was created.
    pub created_at: Timestamp,
    /// When a reservation last used the disk. Null if none has.
    pub last_used_at: Option<Timestamp>,
    /// When a `deleted` disk is erased. It can be restored until then. Null for any other status.
    pub erased_at: Option<Timestamp>,
}

/// A list of disks.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Disks {
    /// The disks, including deleted ones that can still be restored.
    pub disks: Vec<Disk>,
}

/// A request to create an empty disk.
#[derive(Clone, Debug, Serialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewDisk {
    /// The name for the disk: up to 63 letters, digits and `-_`.
    #[schema(pattern = "^[-_A-Za-z0-9]{1,63}$")]
    pub disk_name: String,
    /// The size in GiB, up to `storage.largest_gib`. The default is `storage.size_gib`. Those
    /// settings are 2000 and 200 unless the operator has changed them.
    pub size_gib: Option<u32>,
}

/// The owner of the disk that the path names.
#[derive(Clone, Debug, Serialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Whose {
    /// The disk's owner. The default is the caller. Only admins may name another user.
    pub owner: Option<String>,
}

/// A request to make a disk larger.
#[derive(Clone, Debug, Serialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewSize {
    /// The new size in GiB, up to `storage.largest_gib`. A disk cannot shrink.
    pub size_gib: u32,
    /// The disk's owner. The default is the caller. Only admins may name another user.
    pub owner: Option<String>,
}

/// A request to copy a disk.
#[derive(Clone, Debug, Serialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Copy {
    /// The name for the copy: up to 63 letters, digits and `-_`.
    pub disk_name: String,
}

/// An admin's request to give a disk to another owner.
#[derive(Clone, Debug, Serialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Gift {
    /// The disk's present owner. The default is the caller.
    pub owner: Option<String>,
    /// The owner who gets the disk.
    pub new_owner: String,
}

impl From<&disk::Disk> for Disk {
    fn from(disk: &disk::Disk) -> Self {
        let status = match disk.state {
            State::Kept if disk.fault == Some(Fault::Lost) => "lost",
            State::Kept if disk.fault == Some(Fault::CopyFailed) => "copy_failed",
            State::Kept if disk.holder.is_some() => "in_use",
            State::Kept if disk.is_copying() => "copying",
            State::Kept => "free",
            _ => "deleted",
        };
        Self {
            disk_name: disk.name.clone(),
            owner: disk.owner.to_string(),
            user_id: disk.user_id.clone(),
            status: status.to_owned(),
            size_gib: disk.volume.size_gib,
            is_resizing: disk.is_resizing(),
            resize_error: match &disk.resize {
                Some(Resize::Refused { error }) => Some(error.clone()),
                _ => None,
            },
            zone: disk.zone.clone(),
            held_by: disk.holder.clone().map(String::from),
            claim: disk.volume.pvc_name.clone(),
            created_at: disk.created_at,
            last_used_at: disk.last_used_at,
            erased_at: if let State::Deleted { until } = disk.state {
                Some(until)
            } else {
                None
            },
        }
    }
}
