//! The reservations that hold or await a pool's hosts.

use std::collections::BTreeMap;

use crate::ids::{OwnerId, ReservationId};
use crate::reservation::{Status, Summary};

/// How many devices are allocated, by host and kind of device.
pub type Lent<'a> = BTreeMap<(&'a str, Option<&'a str>), u32>;

/// A pool's reservations that have not ended, or still hold hosts.
#[derive(Clone, Debug, Default)]
pub struct LiveReservations(BTreeMap<ReservationId, Summary>);

impl LiveReservations {
    pub fn get(&self, id: &ReservationId) -> Option<&Summary> {
        self.0.get(id)
    }

    pub fn contains(&self, id: &ReservationId) -> bool {
        self.0.contains_key(id)
    }

    /// By id.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &Summary> {
        self.0.values()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Takes in a reservation's new state. One that is no longer live is dropped.
    pub fn update(&mut self, summary: Summary) {
        if summary.is_live() {
            self.0.insert(summary.id.clone(), summary);
        } else {
            self.0.remove(&summary.id);
        }
    }

    /// The queued requests, in arrival order.
    pub fn queue(&self) -> Vec<&Summary> {
        let mut queue: Vec<_> = self
            .iter()
            .filter(|summary| summary.status() == Status::Queued)
            .collect();
        queue.sort_by_key(|summary| summary.created_at);
        queue
    }

    pub fn has_queue(&self) -> bool {
        self.iter()
            .any(|summary| summary.status() == Status::Queued)
    }

    /// The former seat of a member that is being replaced counts until its old pod is gone.
    pub fn lent(&self) -> Lent<'_> {
        let mut lent = Lent::new();
        for summary in self.iter() {
            let former = summary.former_seats().map(|(seat, _)| seat);
            for seat in summary.seats().iter().chain(former) {
                let device = (seat.host.as_str(), seat.device.as_deref());
                *lent.entry(device).or_default() += summary.resources.devices_per_host();
            }
        }
        lent
    }

    /// Sevenths of a GPU that each owner holds in this pool.
    pub fn held_by_owner(&self) -> BTreeMap<&OwnerId, u32> {
        let mut held = BTreeMap::new();
        for summary in self.iter() {
            *held.entry(&summary.owner).or_default() += summary.held_slices();
        }
        held
    }
}
