//! One pool at one moment: all that the planner sees.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use super::calendar::{Calendar, Commitment, UnusedShare};
use super::live::LiveReservations;
use crate::disk::Disk;
use crate::fleet::block::{FailedStart, HostBlock, Quarantine, Window};
use crate::fleet::catalogue::{Catalogue, Device, Kind};
use crate::fleet::host::Host;
use crate::fleet::inventory::Inventory;
use crate::ids::{DiskId, HostName, OwnerId, ReservationId};
use crate::reservation::Summary;
use crate::settings::{Limits, Settings};

#[derive(Clone, Debug)]
pub struct Pool {
    pub hosts: Inventory,
    /// A host's item cannot be read, so the pool has more hosts than it shows.
    pub has_unreadable_host: bool,
    pub blocks: BTreeMap<HostName, HostBlock>,
    /// Maintenance, by host.
    pub windows: BTreeMap<HostName, Vec<Window>>,
    /// At most one for each host and owner.
    pub failed_starts: Vec<FailedStart>,
    pub reservations: LiveReservations,
    pub calendar: Calendar,
    pub unused_share: UnusedShare,
    /// Sevenths of a GPU that each owner holds in other pools. Only a quota needs it.
    pub held_elsewhere: BTreeMap<OwnerId, u32>,
    /// What other pools have promised to each owner.
    pub promised_elsewhere: BTreeMap<OwnerId, Vec<Commitment>>,
    /// The disks that queued requests name, as far as they have been read.
    pub disks: BTreeMap<DiskId, Disk>,
    /// Reservations that cannot go on, because an item that they need cannot be read.
    pub set_aside: BTreeSet<ReservationId>,
    /// Its allocations are not known for sure, so nothing can be granted until it is repaired.
    pub is_inconsistent: bool,
}

impl Pool {
    pub fn empty(settings: &Settings) -> Self {
        Self {
            hosts: Inventory::new(&settings.hosts.selector),
            has_unreadable_host: false,
            blocks: BTreeMap::new(),
            failed_starts: Vec::new(),
            reservations: LiveReservations::default(),
            windows: BTreeMap::new(),
            calendar: Calendar::default(),
            unused_share: UnusedShare::default(),
            held_elsewhere: BTreeMap::new(),
            promised_elsewhere: BTreeMap::new(),
            disks: BTreeMap::new(),
            set_aside: BTreeSet::new(),
            is_inconsistent: false,
        }
    }

    /// The selected hosts of this kind, whatever their health.
    pub fn hosts_of<'a>(
        &'a self,
        kind: &Kind,
        catalogue: &Catalogue,
    ) -> impl Iterator<Item = &'a Host> {
        self.hosts
            .selected()
            .filter(move |host| is_of_kind(host, kind, catalogue))
    }

    /// The quarantines that are in force.
    pub fn quarantines(&self, now: Timestamp) -> impl Iterator<Item = &Quarantine> {
        self.blocks.values().filter_map(move |block| match block {
            HostBlock::Quarantine(quarantine) if now < quarantine.until => Some(quarantine),
            HostBlock::Quarantine(_) | HostBlock::Drain { .. } => None,
        })
    }

    /// What other pools must know of this calendar, by owner.
    pub fn commitments(
        &self,
        calendar: &Calendar,
        limits: &Limits,
    ) -> BTreeMap<OwnerId, Vec<Commitment>> {
        let mut by_owner = BTreeMap::<_, Vec<_>>::new();
        for request in self.reservations.queue() {
            if calendar.slot_of(request).is_some()
                && let Some(commitment) = Commitment::of(request, limits)
            {
                by_owner
                    .entry(request.owner.clone())
                    .or_default()
                    .push(commitment);
            }
        }
        by_owner
    }

    /// Takes in that a reservation, of this pool or another, holds its disk.
    pub fn mark_disk_held(&mut self, summary: &Summary) {
        let held = summary.disk_id().filter(|_| summary.home().is_some());
        if let Some(disk) = held.and_then(|id| self.disks.get_mut(&id)) {
            disk.holder = Some(summary.id.clone());
        }
    }

    /// Takes in a reservation's new state.
    pub fn update(&mut self, summary: &Summary) {
        self.mark_disk_held(summary);
        self.reservations.update(summary.clone());
    }
}

fn is_of_kind(host: &Host, kind: &Kind, catalogue: &Catalogue) -> bool {
    let Some(row) = catalogue.get(&host.instance_type) else {
        return false;
    };
    if !catalogue.serves(kind, &host.instance_type, row) {
        return false;
    }
    match &kind.device {
        Device::Mig(size) => catalogue
            .mig_profile(row, size)
            .is_some_and(|name| host.devices.contains_key(name)),
        Device::Gpu | Device::Cpu => true,
    }
}
