//! A reservation's new state, and all that must be committed with it.

use jiff::Timestamp;

use super::outbox::{EventNumber, PublishedEvent};
use crate::disk::Disk;
use crate::facts::{Event, Refusal};
use crate::fleet::block::FailedStart;
use crate::ids::OwnerId;
use crate::notification::Notification;
use crate::pool::{Slot, UnusedShare};
use crate::reservation::{Record, Summary};

#[derive(Clone, Debug)]
#[must_use]
pub struct Decision {
    pub(super) record: Record,
    pub(super) effects: Effects,
    /// Each with the user who asked for it.
    pub(super) events: Vec<(Event, Option<OwnerId>)>,
    pub(super) at: Timestamp,
}

/// What changes outside the reservation.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Effects {
    pub capacity: Option<CapacityEffect>,
    pub quota: Option<QuotaEffect>,
    pub disk: Option<DiskEffect>,
    /// The disk that a new request creates by naming it.
    pub new_disk: Option<Disk>,
    /// The slot that a new booking takes.
    pub slot: Option<Slot>,
    /// How much of its lease a reservation that gives back its hosts has left unused.
    pub unused_share: Option<UnusedShare>,
    /// Evidence against hosts.
    pub failed_starts: Vec<FailedStart>,
}

/// How the pool's allocations change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CapacityEffect {
    Granted,
    LeaseChanged,
    SeatsChanged,
    Released,
}

/// How the owner's usage changes, in sevenths of a GPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum QuotaEffect {
    Take(u32),
    GiveBack(u32),
}

/// How the holder of the reservation's disk changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DiskEffect {
    Take,
    GiveBack,
}

impl Decision {
    pub fn record(&self) -> &Record {
        &self.record
    }

    pub fn into_record(self) -> Record {
        self.record
    }

    pub fn effects(&self) -> &Effects {
        &self.effects
    }

    /// Why intake refused the request, if it did.
    pub fn refusal(&self) -> Option<&Refusal> {
        self.events.iter().find_map(|(event, _)| match event {
            Event::Refused(refusal) => Some(refusal),
            _ => None,
        })
    }

    pub fn at(&self) -> Timestamp {
        self.at
    }

    /// The events, numbered for the commit that gives the record this revision.
    pub fn events(&self, revision: u64) -> Vec<PublishedEvent> {
        let numbered = self.events.iter().zip(0..).map(|((event, by), index)| {
            let number = EventNumber { revision, index };
            PublishedEvent::new(number, event, by.clone(), &self.record.summary, self.at)
        });
        numbered.collect()
    }

    /// What people are told of those events.
    pub fn notifications(&self, revision: u64) -> Vec<Notification> {
        let numbered = self
            .events
            .iter()
            .zip(0..)
            .filter_map(|((event, _), index)| {
                let number = EventNumber { revision, index }.to_string();
                Notification::of_event(event, &number, &self.record.summary, self.at)
            });
        numbered.collect()
    }
}

impl Effects {
    /// The effects that follow from a summary before and after a change. No transition can forget
    /// one.
    pub(super) fn between(before: &Summary, after: &Summary) -> Self {
        let capacity = match (before.allocation(), after.allocation()) {
            (None, Some(_)) => Some(CapacityEffect::Granted),
            (Some(_), None) => Some(CapacityEffect::Released),
            (Some(_), Some(_)) if before.resources.lease != after.resources.lease => {
                Some(CapacityEffect::LeaseChanged)
            }
            (Some(was), Some(is)) if was.seats != is.seats => Some(CapacityEffect::SeatsChanged),
            (Some(_), Some(_)) | (None, None) => None,
        };
        let quota = match (before.held_slices(), after.held_slices()) {
            (was, is) if was < is => Some(QuotaEffect::Take(is - was)),
            (was, is) if was > is => Some(QuotaEffect::GiveBack(was - is)),
            _ => None,
        };
        let disk = match (before.home(), after.home()) {
            (None, Some(_)) => Some(DiskEffect::Take),
            (Some(_), None) => Some(DiskEffect::GiveBack),
            (Some(_), Some(_)) | (None, None) => None,
        };
        let unused_share =
            UnusedShare::of(after).filter(|_| capacity == Some(CapacityEffect::Released));
        Self {
            capacity,
            quota,
            disk,
            unused_share,
            ..Self::default()
        }
    }
}

impl QuotaEffect {
    pub fn applied_to(self, held: u32) -> u32 {
        match self {
            Self::Take(slices) => held + slices,
            Self::GiveBack(slices) => held.saturating_sub(slices),
        }
    }
}

impl DiskEffect {
    /// `summary` is the reservation after the change.
    pub fn applied_to(self, disk: &Disk, summary: &Summary) -> Disk {
        let holder = match self {
            Self::Take => Some(summary.id.clone()),
            Self::GiveBack => None,
        };
        Disk {
            holder,
            last_used_at: Some(summary.state.changed_at()),
            ..disk.clone()
        }
    }
}
