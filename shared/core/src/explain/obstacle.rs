//! Sentences about hosts that cannot take a request.

use super::efa::no_efa;
use super::lists::listed;
use crate::facts::{Code, Note, Obstacle, ObstacleCause as Cause};
use crate::text::{counted, quoted, utc};

/// The released `berth hosts` expects each sentence about a closed host to begin with the host's
/// name.
pub(super) fn obstacle(Obstacle { host, cause }: &Obstacle) -> Note {
    let predicate = match cause {
        Cause::NoEfa(why) => return Note::new(Code::EfaUnavailable, no_efa(why)),
        Cause::ClosedBySettings => "is closed for maintenance".to_owned(),
        Cause::Drained { reason } => format!("is closed: {reason}"),
        Cause::Quarantined { reason } => format!("is quarantined: {reason}"),
        Cause::HeldInOldPool { pool } => {
            format!(
                "has moved here from the pool {pool}, and waits for its reservations there to end"
            )
        }
        Cause::Maintenance {
            reason,
            from,
            until: Some(until),
        } => format!("is closed from {} to {}: {reason}", utc(*from), utc(*until)),
        Cause::Maintenance {
            reason,
            from,
            until: None,
        } => format!("is closed from {}: {reason}", utc(*from)),
        Cause::EndDate { end } => format!("is available only until {}", utc(*end)),
        Cause::UnreadableEndDate => "has an annotation berth.dev/available-until that is not a \
                                     time such as 2027-01-04T11:30:00Z"
            .to_owned(),
        Cause::DevicesMissing => "has stopped advertising some of its devices".to_owned(),
        Cause::JustJoined => {
            "has only just joined, and its device plugins have yet to report".to_owned()
        }
        Cause::NotReady => "is not ready".to_owned(),
        Cause::Cordoned => "is cordoned".to_owned(),
        // The settings cannot tolerate Kubernetes's own taints.
        Cause::Tainted { key } if !key.starts_with("node.kubernetes.io/") => {
            format!("has the taint {key}, which is not in hosts.tolerated_taints")
        }
        Cause::Tainted { key } | Cause::BrieflyTainted { key } => format!("has the taint {key}"),
        Cause::Unhealthy { witness } => format!("is unhealthy, according to {witness}"),
        Cause::NotInDisksZone { zone } => format!("is not in {zone}, where the disk is"),
        Cause::LacksLabel { key, value } => {
            format!("lacks the label {}", quoted(&format!("{key}={value}")))
        }
        Cause::ResourceTaint { key } => {
            format!("has the taint {key}, and this request does not use that resource")
        }
        Cause::SshPortTaken { port } => {
            format!("has a pod that is not berth's on port {port}, which sshd needs")
        }
        Cause::NoPublicAddress {
            has_several_interfaces,
        } => {
            let mut predicate =
                "has no public address, which access.ssh_address asks for".to_owned();
            if *has_several_interfaces {
                predicate += ". EC2 gives none to a host with several network interfaces";
            }
            predicate
        }
        Cause::TooLittleLeft => "has too little CPU or memory, or no room for a pod, beside pods \
                                 that are not berth's"
            .to_owned(),
        Cause::SharesGpus => {
            "shares its GPUs by time-slicing or MPS, so they cannot be lent to one user".to_owned()
        }
        Cause::WrongSize {
            instance_type,
            gpus,
        } => {
            format!(
                "is a {instance_type}, whose whole is {}",
                counted(*gpus, "GPU")
            )
        }
        Cause::NoDevices {
            mig_profile,
            advertised_profiles,
        } if advertised_profiles.is_empty() => {
            format!(
                "advertises no {}s; check its NVIDIA device plugin, or its \
                 resource.k8s.io/v1 ResourceSlices",
                device(mig_profile)
            )
        }
        Cause::NoDevices {
            mig_profile,
            advertised_profiles,
        } => format!(
            "advertises no {}s: its GPUs are split by MIG into {}",
            device(mig_profile),
            listed(advertised_profiles)
        ),
        Cause::TooFewDevices {
            mig_profile,
            advertised,
        } => {
            format!(
                "advertises only {}",
                counted(*advertised, &device(mig_profile))
            )
        }
        Cause::UsedByOtherPods {
            mig_profile,
            in_use,
            has_filler_pod,
        } => {
            let in_use = counted(*in_use, &device(mig_profile));
            let mut predicate =
                format!("has {in_use} in use by pods that are not berth's, with no known end");
            if *has_filler_pod {
                predicate += ". One is a filler pod of low priority, which berth does not \
                              preempt: ask the operator to remove it";
            }
            predicate
        }
    };
    Note::new(Code::NoUsableHost, format!("{host} {predicate}."))
}

fn device(mig_profile: &Option<String>) -> String {
    match mig_profile {
        Some(profile) => format!("{profile} slice"),
        None => "GPU".to_owned(),
    }
}
