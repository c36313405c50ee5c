//! Why a pod has no EFA, and what its EFA check showed.

use super::few::Few;
use crate::ids::HostName;

/// Why the gate gives a pod no EFA on one host.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum NoEfa {
    TurnedOff,
    MigSlice,
    TypeHasNone {
        instance_type: String,
    },
    NotWholeHost {
        instance_type: String,
        gpus: u32,
    },
    TooManyAdvertised {
        host: HostName,
        instance_type: String,
        advertised: u32,
        most: u32,
    },
    HeldByOtherPods {
        host: HostName,
    },
    NoneAdvertised {
        host: HostName,
        instance_type: String,
        most: u32,
    },
}

/// A fault of the host's own devices, whatever the image.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum EfaFault {
    TooFewDevices {
        found: usize,
        granted: u32,
        unopenable: Few<String>,
    },
    LoopbackFailed {
        devices: Few<String>,
    },
}

/// Why a check proved nothing either way.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum EfaDoubt {
    NoReport,
    TooManyDevices {
        found: usize,
        granted: u32,
    },
    NoneGranted,
    ToolMissing {
        tool: String,
    },
    /// The made-up device, which must fail, passed.
    ControlPassed,
    NoDevicePassed,
    NoTrafficCounted {
        devices: Few<String>,
    },
}

/// How much a check that passed has proved.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EfaProof {
    DevicesOpen,
    Loopback,
    LoopbackWithoutCounters,
}

/// The result of the check for a reservation that becomes active.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum EfaVerdict {
    Passed {
        devices: u32,
        proof: EfaProof,
        has_tested_links: bool,
    },
    /// Each host's own devices have passed.
    LinksInconclusive { links: Few<Link>, doubt: LinkDoubt },
    Inconclusive {
        hosts: Few<HostName>,
        doubt: EfaDoubt,
    },
}

/// The path from one member of a group to the next.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Link {
    pub from: HostName,
    pub to: HostName,
}

/// Why the check of a link proved nothing either way.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum LinkDoubt {
    NoReport,
    ToolMissing { tool: String },
    ControlPassed,
    NeighbourAbsent,
    Ipv6,
    NoLinkPassed,
}

/// Why NCCL uses sockets in a pod that has EFA.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FallbackCause {
    NoPlugin,
    NoProvider,
    PluginFailed,
    Unknown,
}
