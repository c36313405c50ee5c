//! A pod's share of its host's CPU, memory and disk.

use crate::facts::Warning;
use crate::fleet::catalogue::InstanceType;
use crate::fleet::host::{Allocatable, Host};
use crate::fleet::mig::GPU_WEIGHT;
use crate::reservation::Seat;
use crate::resources::Resources;

/// Left free, so that a new daemon pod need not evict a reservation to find room.
const HEADROOM_PERCENT: u64 = 2;
/// On a small host that would not hold one daemon pod. The node's disk also holds the images, which
/// no pod requests.
const LEAST_HEADROOM: Share = Share {
    cpu_millis: 200,
    memory_mib: 256,
    disk_mib: 50 << 10,
};
const LEAST: Share = Share {
    cpu_millis: 50,
    memory_mib: 256,
    disk_mib: 0,
};

#[derive(Clone, Copy, Debug)]
pub(super) struct Share {
    pub cpu_millis: u32,
    pub memory_mib: u32,
    pub disk_mib: u32,
}

/// What berth's own pods take of a host now.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Taken {
    cpu_millis: u64,
    memory_mib: u64,
    disk_mib: u64,
    weight: u64,
    pods: u32,
}

impl Taken {
    pub fn add(&mut self, seat: &Seat, row: &InstanceType, resources: &Resources) {
        self.cpu_millis += u64::from(seat.cpu_millis);
        self.memory_mib += u64::from(seat.memory_mib);
        self.disk_mib += u64::from(seat.disk_mib);
        self.weight += pod_weight(row, seat.device.as_deref(), resources);
        self.pods += 1;
    }
}

/// One pod on one host. It gets `weight / host_weight` of an empty host.
pub(super) struct Pod<'a> {
    host: &'a Host,
    row: &'a InstanceType,
    weight: u64,
    host_weight: u64,
}

impl<'a> Pod<'a> {
    pub fn new(
        host: &'a Host,
        row: &'a InstanceType,
        device: Option<&str>,
        resources: &Resources,
    ) -> Self {
        let advertised = device_weight(host, row, |stock| stock.total);
        let host_weight = advertised.max(u64::from(row.gpus.max(1) * GPU_WEIGHT));
        Self {
            host,
            row,
            weight: pod_weight(row, device, resources),
            host_weight,
        }
    }

    /// The pod's share, or none if too little is left.
    ///
    /// What is left is divided among the devices that are left, so all shares fit together even
    /// when foreign pods come and go between grants. No share is above its proportion of an empty
    /// host.
    pub fn share(&self, taken: Taken) -> Option<Share> {
        let host = self.host;
        let weight_in_use = device_weight(host, self.row, |stock| stock.foreign) + taken.weight;
        let weight_left = self
            .host_weight
            .saturating_sub(weight_in_use)
            .max(self.weight)
            .max(1);
        let part = |stock: Allocatable, least_headroom: u32, taken: u64| {
            let usable = without_headroom(stock.total, least_headroom);
            let left = usable.saturating_sub(u64::from(stock.foreign) + taken);
            let of_what_is_left = left * self.weight / weight_left;
            let of_an_empty_host = usable * self.weight / self.host_weight;
            u32::try_from(of_what_is_left.min(of_an_empty_host)).ok()
        };
        let share = Share {
            cpu_millis: part(host.cpu_millis, LEAST_HEADROOM.cpu_millis, taken.cpu_millis)?,
            memory_mib: part(host.memory_mib, LEAST_HEADROOM.memory_mib, taken.memory_mib)?,
            disk_mib: part(host.disk_mib, LEAST_HEADROOM.disk_mib, taken.disk_mib)?,
        };
        let is_enough =
            share.cpu_millis >= LEAST.cpu_millis && share.memory_mib >= LEAST.memory_mib;
        (is_enough && host.pods.free() > taken.pods).then_some(share)
    }

    /// A warning when other pods have left less than half of the usual share.
    pub fn warning(
        &self,
        Share {
            cpu_millis,
            memory_mib,
            ..
        }: Share,
    ) -> Option<Warning> {
        let is_small = |got: u32, stock: Allocatable| {
            let usual = u64::from(stock.total) * self.weight / self.host_weight;
            u64::from(got) * 2 < usual
        };
        (is_small(cpu_millis, self.host.cpu_millis) || is_small(memory_mib, self.host.memory_mib))
            .then(|| Warning::SmallShare {
                host: self.host.name.clone(),
                cpu_millis,
                memory_mib,
            })
    }
}

fn without_headroom(total: u32, least_headroom: u32) -> u64 {
    let total = u64::from(total);
    let by_percent = total * (100 - HEADROOM_PERCENT) / 100;
    by_percent.min(total - u64::from(least_headroom).min(total / 2))
}

fn pod_weight(row: &InstanceType, device: Option<&str>, resources: &Resources) -> u64 {
    let of_one_device = device.map_or(GPU_WEIGHT, |key| row.weight(key));
    u64::from(of_one_device) * u64::from(resources.devices_per_host())
}

fn device_weight(host: &Host, row: &InstanceType, count: fn(Allocatable) -> u32) -> u64 {
    host.devices
        .iter()
        .map(|(key, devices)| u64::from(row.weight(key)) * u64::from(count(devices.stock)))
        .sum()
}
