//! A pod's share of its host's CPU, memory and disk.

use crate::catalogue::{Device, InstanceType, SLICES_PER_GPU, mig_slices};
use crate::host::{Host, Stock};
use crate::note::{Code, Note};
use crate::record::{Demand, Seat};

/// Left free, so that a new daemon pod need not evict a reservation to find room.
const HEADROOM_PERCENT: u64 = 2;
const LEAST: Share = Share { cpu_millis: 50, memory_mib: 256, disk_mib: 0 };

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
    pub fn add(&mut self, seat: &Seat, demand: &Demand) {
        self.cpu_millis += u64::from(seat.cpu_millis);
        self.memory_mib += u64::from(seat.memory_mib);
        self.disk_mib += u64::from(seat.disk_mib);
        self.weight += weight(demand);
        self.pods += 1;
    }
}

fn weight(demand: &Demand) -> u64 {
    match &demand.kind.device {
        Device::Cpu => 1,
        device => u64::from(device.slices()) * u64::from(demand.gpu_count),
    }
}

fn device_weight(host: &Host, count: fn(Stock) -> u32) -> u64 {
    let slices = |key: &str| u64::from(mig_slices(key).unwrap_or(SLICES_PER_GPU));
    host.devices.iter().map(|(key, devices)| slices(key) * u64::from(count(devices.stock))).sum()
}

fn whole_weight(host: &Host, row: &InstanceType) -> u64 {
    device_weight(host, |stock| stock.total).max(u64::from(row.gpus * SLICES_PER_GPU)).max(1)
}

/// The demand's share, or none if too little is left.
///
/// What is left is divided among the devices that are left, so all shares fit together even when foreign
/// pods come and go between grants. No share is above its proportion of an empty host.
pub(super) fn share(host: &Host, row: &InstanceType, demand: &Demand, taken: Taken) -> Option<Share> {
    let (weight, whole) = (weight(demand), whole_weight(host, row));
    let unlent = whole.saturating_sub(device_weight(host, |stock| stock.foreign) + taken.weight).max(weight).max(1);
    let part = |stock: Stock, taken: u64| {
        let usable = u64::from(stock.total) * (100 - HEADROOM_PERCENT) / 100;
        let left = usable.saturating_sub(u64::from(stock.foreign) + taken);
        u32::try_from((left * weight / unlent).min(usable * weight / whole)).ok()
    };
    let cpu_millis = part(host.cpu_millis, taken.cpu_millis).filter(|&cpu| cpu >= LEAST.cpu_millis)?;
    let memory_mib = part(host.memory_mib, taken.memory_mib).filter(|&memory| memory >= LEAST.memory_mib)?;
    let disk_mib = part(host.disk_mib, taken.disk_mib)?;
    (host.pods.free() > taken.pods).then_some(Share { cpu_millis, memory_mib, disk_mib })
}

/// A warning when other pods have left less than half of the usual share.
pub(super) fn warning(host: &Host, row: &InstanceType, demand: &Demand, share: Share) -> Option<Note> {
    let usual = |stock: Stock| u64::from(stock.total) * weight(demand) / whole_weight(host, row);
    let is_small = |got: u32, stock| u64::from(got) * 2 < usual(stock);
    (is_small(share.cpu_millis, host.cpu_millis) || is_small(share.memory_mib, host.memory_mib)).then(|| {
        Code::SmallShare.says(format!(
            "Other pods on {} leave only {:.1} CPUs and {:.1} GiB for this one, under half of its usual share.",
            host.name,
            f64::from(share.cpu_millis) / 1000.0,
            f64::from(share.memory_mib) / 1024.0,
        ))
    })
}
