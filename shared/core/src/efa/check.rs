//! Judging what `efa-check.sh` found in a pod, before its reservation becomes active.
//!
//! It can show that the host's own devices work. [`super::links`] judges the network between hosts.

use std::cmp::Ordering;

use super::EfaGrant;
use super::links::LinkCheck;
use crate::facts::{EfaDoubt, EfaFault, EfaProof, EfaVerdict, Few, Warning};
use crate::settings::Depth;

/// The name that the script gives the device that must not work.
pub(crate) const CONTROL: &str = "made-up";
const LEAST_MEMLOCK_KIB: u64 = 16 << 20;

/// The check that an attempt's pods run.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Check {
    pub depth: Depth,
    /// The operator's, so that no user's image can get a host quarantined.
    pub image: String,
    /// For a group with EFA, unless the settings turn it off.
    pub links: Option<LinkCheck>,
}

/// What a report shows.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    Passed,
    /// A fault of the host's, whatever the image.
    DeviceFault(EfaFault),
    /// Nothing is proved either way. That is never a pass, and never counts against the host.
    Unknown(EfaDoubt),
}

/// A whole report, as lines of words.
pub(super) struct Report<'a>(Vec<Vec<&'a str>>);

impl<'a> Report<'a> {
    pub fn parse(text: &'a str) -> Option<Self> {
        let body = text
            .strip_prefix("berth-efa 1\n")?
            .trim_end()
            .strip_suffix("\nend")?;
        Some(Self(
            body.lines().map(|line| line.split(' ').collect()).collect(),
        ))
    }

    /// The second word of each line of this kind.
    pub fn named(&self, kind: &str) -> Vec<&'a str> {
        self.0
            .iter()
            .filter(|words| words[0] == kind)
            .filter_map(|words| words.get(1).copied())
            .collect()
    }

    /// The exit code of a device's last test, and how far its counters rose if they could be read.
    pub fn loopback(&self, device: &str) -> Option<(u8, Option<i64>)> {
        self.0.iter().find_map(|words| match words[..] {
            ["loopback", name, exit, rise] if name == device => {
                Some((exit.parse().ok()?, rise.parse().ok()))
            }
            _ => None,
        })
    }
}

fn few(names: &[&str]) -> Few<String> {
    names.iter().map(|&name| name.to_owned()).collect()
}

/// Judges a pod's report against what berth granted, never against what the pod or the instance
/// says.
pub fn judge(report: Option<&str>, grant: EfaGrant, depth: Depth) -> Verdict {
    let Some(report) = report.and_then(Report::parse) else {
        return Verdict::Unknown(EfaDoubt::NoReport);
    };
    let devices = report.named("device");
    let found = devices.len();
    let granted = grant.devices;
    match found.cmp(&(granted as usize)) {
        Ordering::Greater => Verdict::Unknown(EfaDoubt::TooManyDevices { found, granted }),
        _ if granted == 0 => Verdict::Unknown(EfaDoubt::NoneGranted),
        Ordering::Less => {
            let unopenable = few(&report.named("closed"));
            Verdict::DeviceFault(EfaFault::TooFewDevices {
                found,
                granted,
                unopenable,
            })
        }
        Ordering::Equal if depth == Depth::Count => Verdict::Passed,
        Ordering::Equal => judge_loopback(&report, &devices, grant.host_network),
    }
}

fn judge_loopback(report: &Report, devices: &[&str], has_counters: bool) -> Verdict {
    if let [tool, ..] = report.named("no-tool")[..] {
        return Verdict::Unknown(EfaDoubt::ToolMissing {
            tool: tool.to_owned(),
        });
    }
    if report.loopback(CONTROL).is_none_or(|(exit, _)| exit == 0) {
        return Verdict::Unknown(EfaDoubt::ControlPassed);
    }
    let mut failed = Vec::new();
    let mut unproved = Vec::new();
    let mut any_works = false;
    for &device in devices {
        let outcome = report.loopback(device);
        any_works |= matches!(outcome, Some((0, _)));
        match outcome {
            Some((0, Some(1..))) => {}
            Some((0, None)) if !has_counters => {}
            Some((1.., _)) => failed.push(device),
            _ => unproved.push(device),
        }
    }
    if !any_works {
        // Without one device that passes, a broken image looks just the same.
        Verdict::Unknown(EfaDoubt::NoDevicePassed)
    } else if !failed.is_empty() {
        Verdict::DeviceFault(EfaFault::LoopbackFailed {
            devices: few(&failed),
        })
    } else if !unproved.is_empty() {
        Verdict::Unknown(EfaDoubt::NoTrafficCounted {
            devices: few(&unproved),
        })
    } else {
        Verdict::Passed
    }
}

/// Whether the check's image lacks a program that the check needs, which no host can help.
pub(crate) fn lacks_a_tool(report: Option<&str>) -> bool {
    report
        .and_then(Report::parse)
        .is_some_and(|report| !report.named("no-tool").is_empty())
}

/// The verdict when every member has passed.
pub(crate) fn passed(grant: EfaGrant, depth: Depth, has_tested_links: bool) -> EfaVerdict {
    let proof = match depth {
        Depth::Count => EfaProof::DevicesOpen,
        Depth::Loopback if grant.host_network => EfaProof::Loopback,
        Depth::Loopback => EfaProof::LoopbackWithoutCounters,
    };
    EfaVerdict::Passed {
        devices: grant.devices,
        proof,
        has_tested_links,
    }
}

/// What is worth telling, but no reason to fail. `of_image` is the report from the user's own
/// image.
pub fn warnings(
    of_devices: Option<&str>,
    of_image: Option<&str>,
    is_own_image: bool,
) -> Vec<Warning> {
    let mut warnings = Vec::new();
    let strangers = of_devices
        .and_then(Report::parse)
        .map(|report| report.named("stranger"))
        .unwrap_or_default();
    if !strangers.is_empty() {
        warnings.push(Warning::StrangeDevices {
            devices: few(&strangers),
        });
    }
    let Some(image) = of_image.and_then(Report::parse) else {
        warnings.push(Warning::ImageNotSearched);
        return warnings;
    };
    let missing = image.named("lacks");
    if !missing.is_empty() {
        warnings.push(Warning::ImageLacksEfa {
            missing: few(&missing),
            is_own_image,
        });
    }
    warnings.extend(unloaded_plugin(&image));
    warnings.extend(low_memlock_kib(of_image).map(|kib| Warning::LowMemlock { kib }));
    warnings
}

/// NCCL loads `libnccl-net.so`, or what `NCCL_NET_PLUGIN` lists by file or by suffix.
fn unloaded_plugin(image: &Report) -> Option<Warning> {
    let suffixes = image.named("named-plugin");
    let setting = image.named("plugin-setting");
    let is_listed = |suffix: &&str| {
        let file = format!("libnccl-net-{suffix}.so");
        let mut listed = setting.iter().flat_map(|value| value.split(','));
        listed.any(|name| name == *suffix || name.ends_with(&file))
    };
    let suffix = suffixes
        .first()
        .filter(|_| !suffixes.iter().any(is_listed))?;
    Some(Warning::PluginNotLoaded {
        suffix: (*suffix).to_owned(),
    })
}

/// The limit on locked memory, if it is too low for EFA. Such a limit can also make the check
/// itself fail.
pub(crate) fn low_memlock_kib(report: Option<&str>) -> Option<u64> {
    let report = report.and_then(Report::parse)?;
    let kib = report.named("memlock").first()?.parse().ok()?;
    (kib < LEAST_MEMLOCK_KIB).then_some(kib)
}
