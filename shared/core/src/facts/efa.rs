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
    },
    Inconclusive {
        hosts: Few<HostName>,
        doubt: EfaDoubt,
    },
}
