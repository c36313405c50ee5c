//! Where a job's files lie in the bucket. A grant covers one of these prefixes.

use jiff::{SignedDuration, Timestamp};
use uuid::Uuid;

use crate::ids::{JobId, OwnerId, ReservationId};

/// The most that one object holds. An archive is cut into parts, so that memory stays flat.
pub const PART_BYTES: u64 = 64 << 20;
/// A pod's grant has a URL for each part of the folder, and must fit in a Secret.
pub const MOST_FOLDER_PARTS: u32 = 128;
pub const GRANT_LIFETIME: SignedDuration = SignedDuration::from_hours(1);
/// Most of a grant's life is a margin for missed ticks, and for the kubelet to see the new one.
const RENEW_WITH_LEFT: SignedDuration = SignedDuration::from_mins(45);

/// Whether a pod needs a new grant, given when its present one expires.
pub fn needs_renewal(expires_at: Timestamp, now: Timestamp) -> bool {
    expires_at.duration_since(now) < RENEW_WITH_LEFT
}

/// The owner is part of the prefix, so nobody can name another's folder.
pub fn folder_prefix(owner: &OwnerId, folder_id: &str) -> String {
    format!("folders/{}/{folder_id}/", owner_part(owner))
}

/// The name of a folder's part, under its prefix.
pub fn folder_part(number: u32) -> String {
    format!("part-{number:05}")
}

/// The logs and results of one try.
pub fn try_prefix(owner: &OwnerId, job: &JobId, reservation: &ReservationId) -> String {
    format!("jobs/{}/{job}/{reservation}/", owner_part(owner))
}

/// An owner's id may hold any character, a slash too.
fn owner_part(owner: &OwnerId) -> String {
    Uuid::new_v5(&Uuid::NAMESPACE_OID, owner.as_bytes())
        .simple()
        .to_string()
}
