//! Sentences about EFA.

use super::lists::{listed, reported, reported_name};
use crate::facts::{Code, EfaDoubt, EfaFault, EfaProof, EfaVerdict, NoEfa, Note};
use crate::text::counted;

pub(super) fn no_efa(why: &NoEfa) -> String {
    match why {
        NoEfa::TurnedOff => "The request turns EFA off.".to_owned(),
        NoEfa::MigSlice => {
            "MIG slices are never a whole host, and EFA goes with a whole host.".to_owned()
        }
        NoEfa::TypeHasNone { instance_type } => format!("{instance_type} has no EFA."),
        NoEfa::NotWholeHost {
            instance_type,
            gpus,
        } => {
            format!(
                "EFA goes with a whole host, which is {} on {instance_type}.",
                counted(*gpus, "GPU")
            )
        }
        NoEfa::TooManyAdvertised {
            host,
            instance_type,
            advertised,
            most,
        } => format!(
            "{host} advertises {advertised} EFA devices, but {instance_type} has {most}. Upgrade \
             the aws-efa-k8s-device-plugin image to v0.5.10 or later."
        ),
        NoEfa::HeldByOtherPods { host } => {
            format!("Pods that are not berth's hold the EFA devices of {host}.")
        }
        NoEfa::NoneAdvertised {
            host,
            instance_type,
            most,
        } => format!(
            "{host} advertises no EFA devices, though {instance_type} can have {most}. Either it \
             was launched without EFA, the EFA device plugin does not run on it, or it offers EFA \
             through DRA, which berth does not use."
        ),
    }
}

pub(super) fn fault(fault: &EfaFault) -> String {
    match fault {
        EfaFault::TooFewDevices {
            found,
            granted,
            unopenable,
        } if unopenable.is_empty() => device_count(*found, *granted),
        EfaFault::TooFewDevices {
            found,
            granted,
            unopenable,
        } => {
            format!(
                "{}; {} will not open",
                device_count(*found, *granted),
                reported(unopenable)
            )
        }
        EfaFault::LoopbackFailed { devices } => {
            format!("{} failed the loopback test", reported(devices))
        }
    }
}

pub(super) fn doubt(doubt: &EfaDoubt) -> String {
    const WAY_OUT: &str = "The operator can change efa.check_image, or set efa.check to \"count\"";
    match doubt {
        EfaDoubt::NoReport => "its report is missing or cut short".to_owned(),
        EfaDoubt::TooManyDevices { found, granted } => format!(
            "{}. NVIDIA's device plugin 0.19.0 to 0.19.2 exposes devices that were not asked for",
            device_count(*found, *granted)
        ),
        EfaDoubt::NoneGranted => "there is no expected number of devices".to_owned(),
        EfaDoubt::ToolMissing { tool } => {
            format!("the check's image lacks {}. {WAY_OUT}", reported_name(tool))
        }
        EfaDoubt::ControlPassed => {
            format!(
                "a made-up device did not fail the test, so its results mean nothing. {WAY_OUT}"
            )
        }
        EfaDoubt::NoDevicePassed => format!(
            "no device passed the loopback test, for which the check's image may be to blame. \
             {WAY_OUT}"
        ),
        EfaDoubt::NoTrafficCounted { devices } => {
            format!(
                "the counters of {} do not show the test's traffic. {WAY_OUT}",
                reported(devices)
            )
        }
    }
}

fn device_count(found: usize, granted: u32) -> String {
    format!(
        "the pod can open {}, and was granted {granted}",
        counted(found, "EFA device")
    )
}

pub(super) fn verdict(verdict: &EfaVerdict) -> Note {
    match verdict {
        EfaVerdict::Passed { devices, proof } => {
            let result = match proof {
                EfaProof::DevicesOpen => "can be opened; no traffic was sent",
                EfaProof::Loopback => "passed a loopback test",
                EfaProof::LoopbackWithoutCounters => {
                    "passed a loopback test, though the pod network hides the counters that would \
                     confirm it"
                }
            };
            let devices = counted(*devices, "EFA device");
            let message = format!(
                "Local devices OK: {devices} on each host {result}. The network between hosts was \
                 not tested."
            );
            Note::new(Code::EfaPassed, message)
        }
        EfaVerdict::Inconclusive {
            hosts,
            doubt: cause,
        } => Note::new(
            Code::EfaUnknown,
            format!("Inconclusive on {}: {}.", listed(hosts), doubt(cause)),
        ),
    }
}

pub(super) fn low_memlock(kib: u64) -> String {
    format!(
        "The pod may lock only {kib} KiB of memory, and EFA needs 16 GiB or more. The operator \
         can raise LimitMEMLOCK for the node's container runtime."
    )
}
