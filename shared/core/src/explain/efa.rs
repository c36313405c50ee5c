//! Sentences about EFA.

use super::lists::{joined, listed, reported, reported_name};
use crate::facts::{
    Code, EfaDoubt, EfaFault, EfaProof, EfaVerdict, FallbackCause, Few, Link, LinkDoubt, NoEfa,
    Note,
};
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
             was launched without EFA, or neither the EFA device plugin nor the DRA driver runs on \
             it."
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
        EfaVerdict::LinksInconclusive { links, doubt } => Note::new(
            Code::EfaUnknown,
            format!("Local devices OK. {}", links_unknown(links, doubt)),
        ),
        EfaVerdict::Passed {
            devices,
            proof,
            has_tested_links,
        } => {
            let result = match proof {
                EfaProof::DevicesOpen => "can be opened; no traffic was sent",
                EfaProof::Loopback => "passed a loopback test",
                EfaProof::LoopbackWithoutCounters => {
                    "passed a loopback test, though the pod network hides the counters that would \
                     confirm it"
                }
            };
            let devices = counted(*devices, "EFA device");
            let links = if *has_tested_links {
                "Each host exchanged traffic with the next."
            } else {
                "The network between hosts was not tested."
            };
            let message = format!("Local devices OK: {devices} on each host {result}. {links}");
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

const SELF_RULES: &str = "the hosts' security group, which must allow all traffic from itself and \
                          to itself: an outbound rule for 0.0.0.0/0 does not cover EFA";

fn pairs(links: &Few<Link>) -> String {
    joined(links, ", ", |Link { from, to }| {
        format!("from {from} to {to}")
    })
}

pub(super) fn links_failed(links: &Few<Link>, is_every_link: bool) -> String {
    let pairs = pairs(links);
    if is_every_link {
        format!(
            "EFA traffic gets through between none of the hosts: {pairs}. The likely cause is \
             {SELF_RULES}. The operator can turn this check off with efa.link_check."
        )
    } else {
        format!("EFA traffic does not get through {pairs}, though it does on other links.")
    }
}

pub(super) fn links_unknown(links: &Few<Link>, doubt: &LinkDoubt) -> String {
    const WAY_OUT: &str = "The operator can change efa.check_image, or turn efa.link_check off";
    let cause = match doubt {
        LinkDoubt::NoReport => "its report is missing or cut short".to_owned(),
        LinkDoubt::ToolMissing { tool } => {
            format!("the check's image lacks {}. {WAY_OUT}", reported_name(tool))
        }
        LinkDoubt::ControlPassed => format!(
            "a made-up device did not fail the test, so its results mean nothing. {WAY_OUT}"
        ),
        LinkDoubt::NeighbourAbsent => "the other host did not begin its check in time".to_owned(),
        LinkDoubt::Ipv6 => {
            "the check needs IPv4. The operator can turn efa.link_check off".to_owned()
        }
        LinkDoubt::NoLinkPassed => format!(
            "it failed and no other link passed. The cause is the check's image, or {SELF_RULES}"
        ),
    };
    format!("The link {} could not be checked: {cause}.", pairs(links))
}

impl std::fmt::Display for FallbackCause {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str(match self {
            Self::NoPlugin => {
                "NCCL did not find aws-ofi-nccl. Install AWS's EFA software in the image, and put \
                 the plugin's folder in LD_LIBRARY_PATH or its name in NCCL_NET_PLUGIN."
            }
            Self::NoProvider => {
                "libfabric found no EFA device that it could use. Run `fi_info -p efa` in the pod, \
                 and remove any FI_ variable of your own."
            }
            Self::PluginFailed => {
                "aws-ofi-nccl failed to start. The log's lines with NET/OFI say why."
            }
            Self::Unknown => "The log does not say why. Look at NCCL_NET and NCCL_NET_PLUGIN.",
        })
    }
}
