//! Events as their consumers get them.

use std::fmt;

use jiff::{SignedDuration, Timestamp};

use crate::facts::{Event, Note, Status};
use crate::ids::{DiskId, OwnerId, PoolName, ReservationId};
use crate::reservation::Summary;

/// Orders one reservation's events. With the reservation's id it names an event, so a consumer can
/// drop a repeat.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct EventNumber {
    /// The record's revision after the commit. Revisions rise, with gaps where a commit has no
    /// event.
    pub revision: u64,
    /// The event's place among those of its commit.
    pub index: u32,
}

/// One event, with the public facts of its reservation just after it. It may be delivered more than
/// once.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PublishedEvent {
    pub reservation_id: ReservationId,
    pub number: EventNumber,
    pub at: Timestamp,
    /// Who asked for it. There is nobody when berth acted by itself.
    pub by: Option<OwnerId>,
    pub note: Note,
    /// For a grant, how long the request waited. For becoming ready, how long the start took.
    pub elapsed: Option<SignedDuration>,
    pub owner: OwnerId,
    pub pool: Option<PoolName>,
    pub disk: Option<String>,
    pub status: Status,
    pub attempts: u32,
}

impl PublishedEvent {
    pub(super) fn new(
        number: EventNumber,
        event: &Event,
        by: Option<OwnerId>,
        after: &Summary,
        at: Timestamp,
    ) -> Self {
        let elapsed = match event {
            Event::Granted { waited, .. } => Some(*waited),
            Event::Ready { start_took, .. } => Some(*start_took),
            _ => None,
        };
        Self {
            reservation_id: after.id.clone(),
            number,
            at,
            by,
            note: event.note(),
            elapsed,
            owner: after.owner.clone(),
            pool: after.pool().cloned(),
            disk: after.resources.disk.clone(),
            status: after.status(),
            attempts: after.attempts,
        }
    }

    pub fn disk_id(&self) -> Option<DiskId> {
        Some(DiskId {
            owner: self.owner.clone(),
            name: self.disk.clone()?,
        })
    }
}

impl fmt::Display for EventNumber {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}.{}", self.revision, self.index)
    }
}
