//! Refusals about disks.

use crate::facts::{Code, DiskError};
use crate::text::{counted, utc};

pub(super) fn explain(error: &DiskError) -> (Code, String) {
    match error {
        DiskError::CannotShrink { disk, size_gib } => (
            Code::InvalidRequest,
            format!(
                "The disk {disk} has {size_gib} GiB, and can only grow. For a smaller one, \
                 make a new disk and copy your files."
            ),
        ),
        DiskError::NoStorage => (
            Code::Unsupported,
            "This installation has no storage for disks. Do without one, or ask the operator to \
             set storage.class."
                .to_owned(),
        ),
        DiskError::NotFound { disk } => (
            Code::NotFound,
            format!("There is no disk {disk}. `berth disk list` shows yours."),
        ),
        DiskError::Exists { disk } => (
            Code::IdTaken,
            format!("There is a disk {disk} already. Choose another name."),
        ),
        DiskError::InUse { disk, holder } => (
            Code::DiskBusy,
            format!("The reservation {holder} holds the disk {disk}. End that first."),
        ),
        DiskError::Copying { disk } => (
            Code::DiskBusy,
            format!("The disk {disk} is still being copied. Wait for that."),
        ),
        DiskError::NoVolume { disk } => (
            Code::DiskLost,
            format!("The disk {disk} has no volume to copy. Ask the operator."),
        ),
        DiskError::Deleted { disk, until } => (
            Code::DiskDeleted,
            format!(
                "The disk {disk} is deleted, and kept until {}. Restore it, or choose another \
                 name.",
                utc(*until)
            ),
        ),
        DiskError::Erasing { disk } => (
            Code::AlreadyEnded,
            format!(
                "The disk {disk} is being erased, and cannot come back. Its name is free in a \
                 minute."
            ),
        ),
        DiskError::ErasedSince => (
            Code::NotFound,
            "That was done, and the disk has been erased since.".to_owned(),
        ),
        DiskError::TooMany { most } => (
            Code::OverQuota,
            format!(
                "One user may have {} here. Delete one first.",
                counted(*most, "disk")
            ),
        ),
        DiskError::TooManyDeleted {
            count,
            first_erased_at,
        } => (
            Code::OverQuota,
            format!(
                "You have {} that still hold storage, the most allowed here. Restore one and use \
                 it, or wait until the first is erased at {}.",
                counted(*count, "deleted disk"),
                utc(*first_erased_at)
            ),
        ),
        DiskError::BadSize {
            asked_gib,
            largest_gib,
        } => (
            Code::OverLimit,
            format!("size_gib must be 1 to {largest_gib} here, not {asked_gib}."),
        ),
    }
}
