//! The hardware and time that an accepted request needs.

use std::collections::BTreeMap;

use jiff::SignedDuration;

use crate::facts::{Unit, Wanted};
use crate::fleet::catalogue::{Device, Kind};
use crate::fleet::mig::SLICES_PER_GPU;
use crate::settings::Limits;

/// What the planner needs to know of a request.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Resources {
    pub kind: Kind,
    /// On each host.
    pub gpu_count: u32,
    pub nodes: u32,
    /// Extensions included.
    pub lease: SignedDuration,
    pub efa: EfaMode,
    pub node_labels: BTreeMap<String, String>,
    /// The name of one of the owner's disks.
    pub disk: Option<String>,
}

/// A request's `efa`.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, strum::Display, strum::EnumString,
)]
#[strum(serialize_all = "snake_case")]
pub enum EfaMode {
    #[default]
    Auto,
    Required,
    Off,
}

impl Resources {
    /// The weight against a quota, in sevenths of a GPU, rounded up.
    pub fn slices(&self) -> u32 {
        (self.compute_slices() * SLICES_PER_GPU).div_ceil(self.kind.slices_per_gpu())
    }

    /// The GPUs on all nodes, with a MIG slice as its part of a GPU.
    pub fn gpus(&self) -> f64 {
        f64::from(self.compute_slices()) / f64::from(self.kind.slices_per_gpu())
    }

    fn compute_slices(&self) -> u32 {
        self.kind.device.slices() * self.gpu_count * self.nodes
    }

    /// The devices that each pod takes. A CPU host is lent whole, so it counts as one device.
    pub fn devices_per_host(&self) -> u32 {
        self.gpu_count.max(1)
    }

    /// Whether an owner who holds `held` sevenths of a GPU may have these resources as well.
    pub fn is_within_quota(&self, held: u32, limits: &Limits) -> bool {
        match limits.gpus_per_user {
            Some(quota) if self.slices() > 0 => {
                held + self.slices() <= u32::from(quota) * SLICES_PER_GPU
            }
            _ => true,
        }
    }

    pub(crate) fn wanted(&self) -> Wanted {
        let (count, unit) = match self.kind.device {
            _ if self.nodes > 1 => (self.nodes, Unit::WholeHosts),
            Device::Cpu => (1, Unit::CpuHost),
            Device::Gpu => (self.gpu_count, Unit::Gpus),
            Device::Mig(_) => (self.gpu_count, Unit::MigSlices),
        };
        Wanted {
            gpu_type: self.kind.name.clone(),
            count,
            unit,
        }
    }
}
