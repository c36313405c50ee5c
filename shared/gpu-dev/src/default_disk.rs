//! Whether a request that names no disk gets the default one. The translator and `berth plan` both
//! ask here.

use berth_core::ids::OwnerId;
use berth_core::settings::Settings;

use crate::explain::NoDefaultDisk;

/// The disk of a request that names none, and does not decline one.
pub(crate) const DEFAULT_DISK: &str = "default";

/// The obstacle if the installation has no disks. It is known without a read of the table.
pub(crate) fn without_storage(settings: &Settings) -> Option<NoDefaultDisk> {
    settings
        .storage
        .class
        .is_none()
        .then_some(NoDefaultDisk::NoStorage)
}

/// The obstacle if another request has the owner's default disk. `others` gives the owner and the
/// disk of each.
///
/// The client's users expect a second reservation to start without that disk, not to wait for it.
pub(crate) fn in_use<'a>(
    owner: &OwnerId,
    mut others: impl Iterator<Item = (&'a OwnerId, Option<&'a str>)>,
) -> Option<NoDefaultDisk> {
    others
        .any(|(other, disk)| other == owner && disk == Some(DEFAULT_DISK))
        .then_some(NoDefaultDisk::InUse)
}
