//! The devices that nodes offer through DRA, and those that others have claimed.

use std::collections::{BTreeMap, HashMap, HashSet};

use berth_core::fleet::host::{Allocatable, Devices, Host, OtherHolder, WHOLE_GPUS};
use berth_core::fleet::taints::MIG_RESOURCE_PREFIX;

use super::GPU;
use crate::wire::{Device, ResourceClaim, ResourceSlice};

pub(crate) const GPU_DRIVER: &str = "gpu.nvidia.com";
const NETWORK_DRIVER: &str = "dra.net";
const NVLINK_DRIVER: &str = "compute-domain.nvidia.com";
const EFA_PCI_DEVICE: &str = "Elastic Fabric Adapter (EFA)";

/// A driver and one of its pools.
type PoolId = (String, String);

#[derive(Default)]
pub(crate) struct DraDevices {
    by_node: HashMap<String, Vec<Offered>>,
    /// While a driver republishes a pool, slices of two generations exist, and only the newer counts.
    generations: HashMap<PoolId, i64>,
    claimed: HashSet<(PoolId, String)>,
}

struct Offered {
    id: (PoolId, String),
    generation: i64,
    kind: Kind,
}

enum Kind {
    /// By its key in a host's devices.
    Gpu(String),
    Efa,
    NvlinkChannel,
}

impl DraDevices {
    #[cfg(feature = "api-server")]
    pub fn is_empty(&self) -> bool {
        self.by_node.is_empty()
    }

    pub fn add_slice(&mut self, ResourceSlice { spec }: ResourceSlice) {
        let pool = (spec.driver.clone(), spec.pool.name);
        let generation = spec.pool.generation;
        let latest = self.generations.entry(pool.clone()).or_insert(generation);
        *latest = generation.max(*latest);
        for device in spec.devices {
            if let Some(kind) = kind(&spec.driver, &device) {
                let offered = Offered {
                    id: (pool.clone(), device.name),
                    generation,
                    kind,
                };
                self.by_node
                    .entry(spec.node_name.clone())
                    .or_default()
                    .push(offered);
            }
        }
    }

    /// A monitor's admin access takes the device from nobody.
    pub fn add_claim(&mut self, claim: ResourceClaim) {
        let results = claim.status.allocation.devices.results.into_iter();
        let held = results.filter(|result| !result.admin_access);
        self.claimed
            .extend(held.map(|result| ((result.driver, result.pool), result.device)));
    }

    /// Adds the kinds of device that no plugin advertises to a host that has been charged for its pods.
    pub fn add_to(&self, host: &mut Host) {
        let mut gpus = BTreeMap::<&str, Allocatable>::new();
        let mut efa = Allocatable::default();
        let offered = self.by_node.get(host.name.as_str()).into_iter().flatten();
        for device in
            offered.filter(|device| self.generations.get(&device.id.0) == Some(&device.generation))
        {
            let stock = match &device.kind {
                Kind::Gpu(key) => gpus.entry(key).or_default(),
                Kind::Efa => &mut efa,
                Kind::NvlinkChannel => {
                    host.dra.nvlink_channel = true;
                    continue;
                }
            };
            stock.total += 1;
            stock.foreign += u32::from(self.claimed.contains(&device.id));
        }
        if host.efa.total == 0 && efa.total > 0 {
            host.dra.efa = true;
            host.efa = efa;
        }
        if !gpus.is_empty()
            && host
                .devices
                .values()
                .all(|devices| devices.stock.total == 0)
        {
            host.dra.gpus = true;
            host.devices = gpus
                .into_iter()
                .map(|(key, stock)| {
                    (
                        key.to_owned(),
                        Devices {
                            resource: resource(key),
                            stock,
                        },
                    )
                })
                .collect();
            // Claims are counted here, so a pod with one is no cause for doubt.
            host.other_holder
                .take_if(|holder| *holder == OtherHolder::DraClaim);
        }
    }
}

/// The device plugin's name for the same devices, which taints are named after.
fn resource(key: &str) -> String {
    if key == WHOLE_GPUS {
        GPU.to_owned()
    } else {
        format!("{MIG_RESOURCE_PREFIX}{key}")
    }
}

/// By attribute, since a slice may list other devices too, such as ENA cards or MIG slices.
fn kind(driver: &str, device: &Device) -> Option<Kind> {
    // A driver may leave its own domain out of a name.
    let attribute = |name: &str| {
        let value = device
            .attributes
            .get(&format!("{driver}/{name}"))
            .or(device.attributes.get(name));
        value.map(|value| value.string.as_str())
    };
    if device.taints.iter().any(|taint| taint.effect != "None") {
        return None;
    }
    match driver {
        GPU_DRIVER => match attribute("type")? {
            "gpu" => Some(Kind::Gpu(WHOLE_GPUS.to_owned())),
            // Slices that the driver would cut on demand overlap each other and their GPU.
            "mig" if device.consumes_counters.is_empty() => {
                Some(Kind::Gpu(attribute("profile")?.to_owned()))
            }
            _ => None,
        },
        NETWORK_DRIVER => (attribute("pciDevice")? == EFA_PCI_DEVICE).then_some(Kind::Efa),
        NVLINK_DRIVER => Some(Kind::NvlinkChannel),
        _ => None,
    }
}

#[cfg(test)]
mod tests;
