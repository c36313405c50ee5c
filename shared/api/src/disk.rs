//! Disks, and the requests that make and change them.

use berth_core::disk::{self, Fault, Resize, State};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// A home that outlives its reservations.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Disk {
    pub disk_name: String,
    pub owner: String,
    pub user_id: String,
    /// `free`, `in_use`, `copying`, `copy_failed`, `lost` or `deleted`.
    pub status: String,
    pub size_gib: u32,
    /// The cluster has yet to be given that size.
    #[serde(default)]
    pub is_resizing: bool,
    /// Why Kubernetes refused the latest resize.
    pub resize_error: Option<String>,
    /// Null until its first use, and where its storage serves every zone.
    pub zone: Option<String>,
    /// The reservation that has it.
    pub held_by: Option<String>,
    /// The name of its PersistentVolumeClaim.
    pub claim: String,
    pub created_at: Timestamp,
    pub last_used_at: Option<Timestamp>,
    /// While it is `deleted`: until when it can be restored.
    pub erased_at: Option<Timestamp>,
}

/// A list of them.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Disks {
    pub disks: Vec<Disk>,
}

/// A request for an empty disk.
#[derive(Clone, Debug, Serialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewDisk {
    #[schema(pattern = "^[-_A-Za-z0-9]{1,63}$")]
    pub disk_name: String,
    pub size_gib: Option<u32>,
}

/// Whose disk is meant.
#[derive(Clone, Debug, Serialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Whose {
    /// The caller by default. Only admins may name another.
    pub owner: Option<String>,
}

/// A larger size for a disk.
#[derive(Clone, Debug, Serialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewSize {
    pub size_gib: u32,
    /// The caller by default. Only admins may name another.
    pub owner: Option<String>,
}

/// The name for a copy.
#[derive(Clone, Debug, Serialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Copy {
    pub disk_name: String,
}

/// A disk's change of owner.
#[derive(Clone, Debug, Serialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Gift {
    pub owner: Option<String>,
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
