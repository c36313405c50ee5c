//! The hardware and time that an accepted request needs.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};

use crate::facts::{Unit, Wanted};
use crate::fleet::catalogue::{Device, InstanceType, Kind};
use crate::fleet::host::Host;
use crate::fleet::image::ImageKey;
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
    /// If there are any, it runs only on hosts among these.
    pub host_names: BTreeSet<String>,
    pub placement: PlacementMode,
    /// The user's own image, if there is one. Hosts that have it are preferred.
    pub image: Option<ImageKey>,
    /// The name of one of the owner's disks.
    pub disk: Option<String>,
    /// The team whose limit it counts against.
    pub team: Option<String>,
    /// The shortest lease that it takes rather than wait.
    pub min_lease: Option<SignedDuration>,
    pub start: StartRule,
}

/// When a request wants to start.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum StartRule {
    #[default]
    Soonest,
    NotBefore(Timestamp),
    /// A booking, which is ready by this time.
    At(Timestamp),
}

impl StartRule {
    pub fn booked(self) -> Option<Timestamp> {
        match self {
            Self::At(time) => Some(time),
            Self::Soonest | Self::NotBefore(_) => None,
        }
    }

    pub fn not_before(self) -> Option<Timestamp> {
        match self {
            Self::NotBefore(time) => Some(time),
            Self::Soonest | Self::At(_) => None,
        }
    }

    pub fn earliest(self) -> Option<Timestamp> {
        self.booked().or(self.not_before())
    }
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

/// A request's `placement`.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, strum::Display, strum::EnumString,
)]
#[strum(serialize_all = "snake_case")]
pub enum PlacementMode {
    /// The nearest of the hosts that are free first.
    #[default]
    Soonest,
    /// It waits for hosts that are as near each other as any in the pool.
    Nearest,
}

impl Resources {
    /// Whether the host has the labels, and one of the names, that the request asks for.
    pub fn is_selected(&self, host: &Host) -> bool {
        self.allows_name(host) && host.missing_label(&self.node_labels).is_none()
    }

    pub(crate) fn allows_name(&self, host: &Host) -> bool {
        self.host_names.is_empty() || self.host_names.contains(host.name.as_str())
    }

    /// The weight against a quota, in sevenths of a GPU, rounded up.
    pub fn slices(&self) -> u32 {
        (self.compute_slices() * SLICES_PER_GPU).div_ceil(self.kind.slices_per_gpu())
    }

    /// The GPUs on all nodes, with a MIG slice as its part of a GPU.
    pub fn gpus(&self) -> f64 {
        f64::from(self.compute_slices()) / f64::from(self.kind.slices_per_gpu())
    }

    /// Its size against a fair share or a limit on bookings. A CPU host counts as one GPU.
    pub fn gpu_hours(&self) -> f64 {
        self.gpu_hours_in(self.lease)
    }

    pub(crate) fn gpu_hours_in(&self, time: SignedDuration) -> f64 {
        let gpus = match self.kind.device {
            Device::Cpu => f64::from(self.nodes),
            Device::Gpu | Device::Mig(_) => self.gpus(),
        };
        gpus * time.as_secs_f64() / 3600.0
    }

    /// When the lease ends if it is ready at this time. A booking that is ready early keeps its
    /// end.
    pub fn lease_end(&self, ready_at: Timestamp) -> Timestamp {
        self.start
            .booked()
            .map_or(ready_at, |start_at| start_at.max(ready_at))
            + self.lease
    }

    /// Whether a host of this type is large enough. A group takes whole hosts.
    pub(crate) fn fits_host_size(&self, row: &InstanceType) -> bool {
        if self.nodes > 1 {
            row.gpus == self.gpu_count
        } else {
            row.gpus >= self.gpu_count
        }
    }

    /// The part that decides whether one host could serve it, apart from its labels and its disk.
    pub(crate) fn hardware(&self) -> Self {
        Self {
            kind: self.kind.clone(),
            gpu_count: self.gpu_count,
            // A group of any size asks the same of each host.
            nodes: self.nodes.min(2),
            efa: self.efa,
            ..Self::default()
        }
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
