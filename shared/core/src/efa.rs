//! The EFA gate, and all that follows from it.

pub mod check;
pub mod links;
pub mod nccl;

use crate::facts::{NoEfa, Warning};
use crate::fleet::catalogue::{Device, InstanceType};
use crate::fleet::host::Host;
use crate::resources::{EfaMode, Resources};

/// sshd's port on the host network, where the node's own sshd has 22.
pub const HOST_SSH_PORT: u16 = 2222;
const HUGEPAGES_MIB: u32 = 5120;

/// An instance type as one host offers it to one request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sku {
    /// Physical GPUs, whatever the node advertises.
    pub max_gpus: u32,
    /// EFA devices that the pod could have.
    pub efa_count: u32,
}

/// Whether a pod gets EFA. Nothing else in berth decides that.
///
/// A host's EFA devices serve all its GPUs, so they go only to a pod that has all its GPUs. There
/// is no node count here: one whole host is built exactly like each member of a group.
pub fn pod_uses_efa(sku: &Sku, gpu_count: u32) -> bool {
    sku.efa_count > 0 && sku.max_gpus > 0 && gpu_count == sku.max_gpus
}

/// What a pod that passed the gate is given.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct EfaGrant {
    pub devices: u32,
    pub hugepages_mib: u32,
    pub host_network: bool,
}

impl Sku {
    /// The catalogue's row, on a host with nothing missing.
    pub fn ideal(row: &InstanceType, resources: &Resources) -> Self {
        let applies = resources.kind.device == Device::Gpu && resources.efa != EfaMode::Off;
        Self {
            max_gpus: row.gpus,
            efa_count: if applies { row.efa } else { 0 },
        }
    }

    /// The row as this host really offers it.
    pub fn offered(row: &InstanceType, host: &Host, resources: &Resources) -> Self {
        let ideal = Self::ideal(row, resources);
        // Some of too many devices are not EFA, and Kubernetes would not let us choose which we
        // get.
        Self {
            efa_count: if host.efa.total > ideal.efa_count {
                0
            } else {
                host.efa.free()
            },
            ..ideal
        }
    }
}

/// The gate's answer for one pod on one host.
pub(crate) fn grant(
    row: &InstanceType,
    host: &Host,
    resources: &Resources,
    host_network: bool,
) -> Option<EfaGrant> {
    let sku = Sku::offered(row, host, resources);
    pod_uses_efa(&sku, resources.gpu_count).then(|| EfaGrant {
        devices: sku.efa_count,
        hugepages_mib: host.hugepages_mib.free().min(HUGEPAGES_MIB) / 2 * 2,
        // The DRA driver refuses to start a pod on the host network.
        host_network: host_network && !host.dra.efa,
    })
}

/// The devices that the request would get from a flawless host of this type.
pub(crate) fn expected_efa(row: &InstanceType, resources: &Resources) -> u32 {
    let sku = Sku::ideal(row, resources);
    if pod_uses_efa(&sku, resources.gpu_count) {
        sku.efa_count
    } else {
        0
    }
}

/// Whether the request should wait rather than run on this type without EFA.
pub(crate) fn is_needed(row: &InstanceType, resources: &Resources) -> bool {
    resources.efa == EfaMode::Required || (resources.nodes > 1 && expected_efa(row, resources) > 0)
}

/// Why a pod gets no EFA on this host.
pub fn why_none(row: &InstanceType, host: &Host, resources: &Resources) -> NoEfa {
    let instance_type = host.instance_type.clone();
    let advertised = host.efa.total;
    let host = host.name.clone();
    match resources.kind.device {
        _ if resources.efa == EfaMode::Off => NoEfa::TurnedOff,
        Device::Mig(_) => NoEfa::MigSlice,
        _ if row.efa == 0 || row.gpus == 0 => NoEfa::TypeHasNone { instance_type },
        _ if expected_efa(row, resources) == 0 => NoEfa::NotWholeHost {
            instance_type,
            gpus: row.gpus,
        },
        _ if advertised > row.efa => NoEfa::TooManyAdvertised {
            host,
            instance_type,
            advertised,
            most: row.efa,
        },
        _ if advertised > 0 => NoEfa::HeldByOtherPods { host },
        _ => NoEfa::NoneAdvertised {
            host,
            instance_type,
            most: row.efa,
        },
    }
}

/// What the user must be told about a pod's EFA.
pub(crate) fn warnings(
    row: &InstanceType,
    host: &Host,
    resources: &Resources,
    grant: Option<EfaGrant>,
) -> Vec<Warning> {
    let expected = expected_efa(row, resources);
    let mut warnings = Vec::new();
    match grant {
        Some(EfaGrant {
            devices,
            hugepages_mib,
            ..
        }) => {
            if devices < row.enough_efa() {
                warnings.push(Warning::PartialEfa {
                    host: host.name.clone(),
                    devices,
                    expected,
                });
            }
            if hugepages_mib == 0 {
                warnings.push(Warning::NoHugepages {
                    host: host.name.clone(),
                });
            }
        }
        None if expected > 0 => {
            warnings.push(Warning::EfaUnavailable(why_none(row, host, resources)))
        }
        None if resources.efa == EfaMode::Auto && resources.nodes > 1 => {
            warnings.push(Warning::TcpOnly(why_none(row, host, resources)));
        }
        None => {}
    }
    warnings
}
