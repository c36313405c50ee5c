//! The sentences of warnings.

use super::efa::{low_memlock, no_efa};
use super::failure::failure;
use super::lists::{joined, listed, reported, reported_name};
use super::refusal::{generated_session, unusable_keys};
use crate::facts::{Code, HostTrouble, Note, OtherHolder, VariableDoubt, Warning};
use crate::ids::HostName;
use crate::text::{counted, quoted, span, utc};

pub(super) fn warning(warning: &Warning) -> Note {
    let (code, message) = match warning {
        Warning::Rendered(note) => return note.clone(),
        Warning::NullField { field } => (
            Code::IgnoredField,
            format!("{field} is null, so it has its default."),
        ),
        Warning::UnknownFields { names } => (
            Code::IgnoredField,
            format!(
                "berth does not know these fields, and ignored them: {}.",
                joined(names, ", ", |name| quoted(name))
            ),
        ),
        Warning::GpuCountIgnored { gpu_type } => (
            Code::IgnoredField,
            format!("{gpu_type} has no GPUs, so gpu_count was ignored."),
        ),
        Warning::UnusableKeys { keys } => (
            Code::IgnoredField,
            format!(
                "sshd will ignore some of ssh_public_keys: {}. Log in with another key.",
                unusable_keys(keys)
            ),
        ),
        Warning::DoubtfulVariable { name, doubt } => (
            Code::DoubtfulVariable,
            format!("{name} {}.", variable_doubt(doubt)),
        ),
        Warning::GeneratedSession { session } => {
            (Code::GeneratedSession, generated_session(session))
        }
        Warning::NoKeysLeft => (
            Code::NoKeys,
            "Nobody can log in: the last ssh key was a guest's, and was revoked. Add a key with \
             `berth share --key FILE`."
                .to_owned(),
        ),
        Warning::NewDisk { disk } => (
            Code::NewDisk,
            format!("You had no disk {disk}, so this one is new and empty."),
        ),
        Warning::BeyondLongestWait { limit, gives_up_at } => (
            Code::BeyondLongestWait,
            format!(
                "Its turn comes after the longest wait here, {}, so it fails at {} unless others \
                 finish early. Ask for less, or for another type.",
                span(*limit),
                utc(*gives_up_at)
            ),
        ),
        Warning::EfaUnavailable(why) => (
            Code::EfaUnavailable,
            format!("Running without EFA. {}", no_efa(why)),
        ),
        Warning::TcpOnly(why) => (
            Code::TcpOnly,
            format!("The nodes talk over TCP. {}", no_efa(why)),
        ),
        Warning::PartialEfa {
            host,
            devices,
            expected,
        } => (
            Code::EfaPartial,
            format!(
                "Running with {devices} of {expected} EFA devices, so with less bandwidth: {host} \
                 offers no more. Its launch template sets how many it has."
            ),
        ),
        Warning::NoHugepages { host } => (
            Code::NoHugepages,
            format!(
                "{host} has no hugepages free. EFA works without them, on ordinary pages, a \
                 little slower."
            ),
        ),
        Warning::SmallShare {
            host,
            cpu_millis,
            memory_mib,
        } => (
            Code::SmallShare,
            format!(
                "Other pods on {host} leave only {:.1} CPUs and {:.1} GiB for this one, under \
                 half of its usual share.",
                f64::from(*cpu_millis) / 1000.0,
                f64::from(*memory_mib) / 1024.0,
            ),
        ),
        Warning::GpusMayBeShared { host, holder } => {
            (Code::GpusMayBeShared, other_holder(host, holder))
        }
        Warning::EfaInconclusive => (
            Code::EfaUnknown,
            "EFA could not be checked, so it may not work. Look for the provider efa in NCCL's \
             log, with NCCL_DEBUG=INFO. With efa set to required, berth starts only on hosts that \
             pass."
                .to_owned(),
        ),
        Warning::StrangeDevices { devices } => (
            Code::StrangeDevices,
            format!(
                "The pod also sees {}, which are not EFA. libfabric may drop EFA if it cannot \
                 open them.",
                reported(devices)
            ),
        ),
        Warning::ImageNotSearched => (
            Code::ImageLacksEfa,
            "The image could not be searched for libfabric and aws-ofi-nccl.".to_owned(),
        ),
        Warning::ImageLacksEfa {
            missing,
            is_own_image,
        } => (
            Code::ImageLacksEfa,
            image_lacks_efa(&reported(missing), *is_own_image),
        ),
        Warning::PluginNotLoaded { suffix } => {
            let suffix = reported_name(suffix);
            (
                Code::ImageLacksEfa,
                format!(
                    "NCCL will use TCP, not EFA: the image has its plugin only as \
                 libnccl-net-{suffix}.so, which NCCL does not load by itself. Set \
                 NCCL_NET_PLUGIN={suffix}."
                ),
            )
        }
        Warning::SplitNvlinkDomains => (
            Code::NoNvlink,
            "Its hosts are not known to be in one NVLink domain, so some of their traffic takes \
             the slower network. With placement nearest, a group waits for one domain, if \
             any is large enough."
                .to_owned(),
        ),
        Warning::NoNvlinkChannel => (
            Code::NoNvlink,
            "NVLink between its hosts is off, since NVIDIA's DRA driver for ComputeDomains does \
             not run on all of them. They use the slower network. Tell the operator."
                .to_owned(),
        ),
        Warning::NcclFallback { rank, cause } => (
            Code::NcclFallback,
            format!("The output of node {rank} shows that NCCL uses TCP, not EFA. {cause}"),
        ),
        Warning::ReplacementFailed { rank, cause } => (
            Code::MemberLost,
            format!(
                "The replacement for node {rank} did not start. `berth replace` tries again. {}",
                failure(cause)
            ),
        ),
        Warning::LowMemlock { kib } => (Code::LowMemlock, low_memlock(*kib)),
        Warning::OutOfMemory {
            host,
            memory_mib,
            restarts,
        } => {
            let cause = format!("ran out of memory at {} GiB", memory_mib / 1024);
            (Code::Restarted, restarted(host, &cause, *restarts))
        }
        Warning::Restarted {
            host,
            exit_reason: Some(reason),
            restarts,
        } => (
            Code::Restarted,
            restarted(host, &format!("stopped ({reason})"), *restarts),
        ),
        Warning::Restarted {
            host,
            exit_reason: None,
            restarts,
        } => (Code::Restarted, restarted(host, "stopped", *restarts)),
        Warning::MembersLost { ranks, cause } => (
            Code::MemberLost,
            format!(
                "The group has lost node {}. The others keep running, so that you can save your \
                 work. Outside a job, `berth replace` asks for another host. {}",
                listed(ranks),
                failure(cause)
            ),
        ),
        Warning::HostsDegraded { hosts } => (
            Code::HostDegraded,
            format!(
                "{}. Your lease continues. If your work is affected, save it, cancel and reserve \
                 again.",
                joined(hosts, "; ", host_trouble)
            ),
        ),
        Warning::CrashLoop { hosts } => (
            Code::CrashLoop,
            format!(
                "The pod on {} keeps stopping, so logins fail. Kubernetes restarts it; if this \
                 lasts, cancel and reserve again.",
                listed(hosts)
            ),
        ),
        Warning::ServiceLost => (
            Code::ServiceLost,
            "A Kubernetes Service of this reservation was deleted, so ssh may fail until berth \
             has made it again."
                .to_owned(),
        ),
        Warning::PortChanged => (
            Code::PortChanged,
            "Its Service was deleted and made again, with another port. `berth ssh` uses the new \
             one."
                .to_owned(),
        ),
        Warning::UploadFailing { rank, error } => (
            Code::UploadFailing,
            format!(
                "Node {rank} cannot store its results, so its pod stays until its lease ends, and \
                 keeps trying. You can copy them from ~/runs over `berth ssh`, and then release \
                 the hosts with `berth cancel --force`. The error: {error}"
            ),
        ),
        Warning::Idle {
            id,
            idle_for,
            waiting,
            reclaim_at,
            has_disk,
            is_deadline_withdrawn,
        } => {
            let lead = if *is_deadline_withdrawn {
                "It is no longer due to be reclaimed. "
            } else {
                ""
            };
            let warning = super::idle::warning(id, *idle_for, waiting, *reclaim_at, *has_disk);
            (Code::Idle, format!("{lead}{warning}"))
        }
        Warning::Shortened { ends_at, reason } => (
            Code::Shortened,
            format!(
                "An admin has shortened the lease, to end at {}. Save your work. The reason: \
                 {reason}",
                utc(*ends_at)
            ),
        ),
        Warning::PvcLost { disk } => (
            Code::DiskLost,
            format!(
                "The PersistentVolumeClaim of the disk {disk} was deleted. Its files go when this \
                 reservation ends: copy them out now, and tell the operator."
            ),
        ),
    };
    Note::new(code, message)
}

fn variable_doubt(doubt: &VariableDoubt) -> String {
    let predicate = match doubt {
        VariableDoubt::ShellState => {
            "is a shell's own state, so berth leaves it out. Set it in your script"
        }
        VariableDoubt::SetByLogin => "is set anew by each login, so your value will not last",
        VariableDoubt::AdvisedAgainst => "is one that AWS advises against with EFA. Remove it",
        VariableDoubt::AbortsLibfabric => "makes libfabric abort. Remove it",
        VariableDoubt::AbortsWhenEmpty => "makes libfabric abort when it is empty. Remove it",
        VariableDoubt::AbortsUnlessPositive => {
            "makes libfabric abort unless it is above 0. Remove it"
        }
        VariableDoubt::AbortsOnSomeTypes => {
            "makes libfabric abort on g4dn, g5 and p3dn, and is needless elsewhere. Remove it"
        }
        VariableDoubt::Retired => "is retired, and does nothing",
        VariableDoubt::NoDeviceName => {
            "does not exist, so libfabric ignores it. FI_EFA_IFACE chooses a device"
        }
        VariableDoubt::UnknownToLibfabric { nearest } => {
            let nearest = nearest
                .map(|name| format!(". The nearest is FI_EFA_{name}"))
                .unwrap_or_default();
            return format!("is not known to libfabric 2.7, which would ignore it{nearest}");
        }
    };
    predicate.to_owned()
}

fn other_holder(host: &HostName, holder: &OtherHolder) -> String {
    let evidence = match holder {
        OtherHolder::DraClaim => "has a DRA claim".to_owned(),
        OtherHolder::Resource(name) => format!("asks for {name}"),
    };
    format!(
        "A pod on {host} that is not berth's {evidence}, so it may be using GPUs that you are \
         given. Check with nvidia-smi, and tell the operator if it is."
    )
}

fn image_lacks_efa(missing: &str, is_own_image: bool) -> String {
    let way_out = if is_own_image {
        "Install AWS's EFA software, or use the default image"
    } else {
        "It is this installation's default: name an image with AWS's EFA software, and tell the \
         operator"
    };
    format!("NCCL will use TCP, not EFA: not found in the image: {missing}. {way_out}.")
}

fn restarted(host: &HostName, cause: &str, restarts: u32) -> String {
    format!(
        "The pod on {host} {cause} and was restarted, {} so far. Its programs ended; /home/dev is \
         intact.",
        counted(restarts, "time")
    )
}

fn host_trouble((host, trouble): &(HostName, HostTrouble)) -> String {
    match trouble {
        HostTrouble::NotReady => format!("{host} is not ready"),
        HostTrouble::Unhealthy { witness } => {
            format!("{host} is unhealthy, according to {witness}")
        }
        HostTrouble::TooFewGpus { advertised } => {
            format!(
                "{host} advertises {}, fewer than are lent",
                counted(*advertised, "GPU")
            )
        }
        HostTrouble::TooFewEfaDevices {
            advertised,
            granted,
        } => {
            format!(
                "{host} advertises {advertised} of your {}",
                counted(*granted, "EFA device")
            )
        }
    }
}
