//! Sentences about failed starts and lost pods.

use super::efa;
use crate::facts::{Code, DiskLoss, Failure, Note, Progress, QuarantineCause, Stage};
use crate::text::{shortened, span};

pub(super) fn failure(cause: &Failure) -> Note {
    let (code, message) = match cause {
        Failure::NodeLost { host } => (
            Code::NodeLost,
            format!("The node {host} has left the cluster."),
        ),
        Failure::PodStopped { host, error } => (
            Code::PodLost,
            format!("The pod on {host} was stopped: {error}"),
        ),
        Failure::PodDeleted { host } => (
            Code::PodLost,
            format!("The pod on {host} was deleted by something other than berth."),
        ),
        Failure::PodCrashing { host, error } => (
            Code::PodLost,
            format!("The pod on {host} keeps stopping: {error}"),
        ),
        Failure::Unschedulable { host, error } => (
            Code::Unschedulable,
            format!("Kubernetes would not put the pod on {host}: {error}"),
        ),
        Failure::ObjectRejected { error } => (
            Code::PodRejected,
            format!("Kubernetes refused the pod or an object that it needs: {error}"),
        ),
        Failure::UnusableImage { error } => {
            (Code::BadImage, format!("The image cannot be used: {error}"))
        }
        Failure::NoSuchImage { error } => (
            Code::BadImage,
            format!("The image cannot be pulled: {error}"),
        ),
        Failure::PullFailed { host, error } => (
            Code::BadImage,
            format!("{host} could not pull the image: {error}"),
        ),
        Failure::SlowStart {
            host,
            limit,
            progress: last,
        } => (
            Code::SlowStart,
            format!(
                "The pod on {host} was not ready after {}. Its last step: {}",
                span(*limit),
                progress(last)
            ),
        ),
        Failure::PodsNotCreated { limit } => (
            Code::SlowStart,
            format!("Its pods could not be created within {}.", span(*limit)),
        ),
        Failure::EfaFault { host, fault } => (
            Code::EfaFault,
            format!("{host} failed its EFA check: {}.", efa::fault(fault)),
        ),
        Failure::EfaUnknown {
            host,
            doubt,
            low_memlock_kib,
        } => {
            let mut message = format!("EFA on {host} could not be checked: {}.", efa::doubt(doubt));
            if let Some(kib) = low_memlock_kib {
                message = format!("{message} {}", efa::low_memlock(*kib));
            }
            (Code::EfaUnknown, message)
        }
        Failure::OldPodStuck { host } => (
            Code::StuckPod,
            format!("The old pod on {host} would not stop."),
        ),
        Failure::LinksFailed {
            links,
            is_every_link,
        } => (Code::EfaFault, efa::links_failed(links, *is_every_link)),
        Failure::LinksUnknown { links, doubt } => {
            (Code::EfaUnknown, efa::links_unknown(links, doubt))
        }
        Failure::DiskLost { disk, loss } => (Code::DiskLost, disk_loss(disk, loss)),
        Failure::WaitedTooLong { limit } => (
            Code::WaitedTooLong,
            format!(
                "It could not start within {}, the longest wait here. Ask for less, or for \
                 another type.",
                span(*limit)
            ),
        ),
        Failure::TooManyAttempts { attempts, last } => {
            let last = failure(last);
            (
                last.code,
                format!("It failed to start {attempts} times. The last time: {last}"),
            )
        }
        Failure::BucketUnreachable { host, error } => (
            Code::BucketUnreachable,
            format!(
                "The pod on {host} cannot use the jobs' bucket. Pods need a route to S3, or the \
                 setting jobs.s3_endpoint. The error: {error}"
            ),
        ),
        Failure::FolderLost { error } => (
            Code::FolderLost,
            format!("The job's folder cannot be unpacked: {error}. Submit the job again."),
        ),
        Failure::RecordLost => (
            Code::RecordLost,
            "Its record was damaged, and an admin removed it. Make a new reservation.".to_owned(),
        ),
    };
    Note::new(code, message)
}

fn disk_loss(disk: &str, loss: &DiskLoss) -> String {
    match loss {
        DiskLoss::Erased => format!(
            "The disk {disk} was erased or given away while this request waited. Send the request \
             again, to start a new disk."
        ),
        DiskLoss::PvcDeleted { pvc_name } => format!(
            "The disk {disk} has lost its PersistentVolumeClaim {pvc_name}, and berth will not \
             put an empty one in its place. Ask the operator to restore it under that name, or \
             use another disk."
        ),
        DiskLoss::NeverCopied => format!(
            "The disk {disk} was never copied: the storage driver may be unable to clone. Delete \
             it, and tell the operator."
        ),
    }
}

pub(super) fn progress(progress: &Progress) -> String {
    let stage = match progress.stage {
        Stage::Scheduling => "placing the pod",
        Stage::MountingVolumes => "attaching its storage and network",
        Stage::PullingImage => "pulling the image",
        Stage::CheckingEfa => "checking the EFA devices",
        Stage::StartingShell => "starting sshd",
        Stage::Unschedulable => "Kubernetes cannot place the pod yet",
        Stage::ImageError => "the image cannot be pulled yet",
    };
    match &progress.detail {
        Some(detail) => format!("{stage}: {detail}"),
        None => stage.to_owned(),
    }
}

pub(super) fn quarantine_cause(cause: &QuarantineCause) -> String {
    match cause {
        QuarantineCause::FailedStarts {
            owners,
            latest_cause,
        } => {
            let latest = shortened(latest_cause.trim_end_matches('.'), 300);
            format!("starts of {owners} users failed there. The latest: {latest}")
        }
        QuarantineCause::Efa(fault) => efa::fault(fault),
        QuarantineCause::StuckPod { reservation } => {
            format!("a pod of reservation {reservation} would not stop")
        }
    }
}
