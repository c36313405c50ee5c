//! berth's objects as the API server reports them, reduced to what the life cycle needs.

use std::collections::BTreeSet;

use berth_core::lifecycle::{PodState, PodView, Stage};

use crate::wire::{self, Cause, ContainerStatus, Metadata, Pod, PodStatus, Volume};
use crate::{Object, ObjectKind, SeenPod, job_reports, labels};

/// `EX_CONFIG`, the exit code of `start.sh` when the image lacks something that it needs.
const UNUSABLE_IMAGE_EXIT: i32 = 78;
const TOLERATED_RESTARTS: u32 = 1;
/// The termination message that `job.sh` leaves.
const JOB_FINISHED: &str = "berth-job-finished";

/// Returns `None` if the object lacks berth's labels.
pub(crate) fn object(
    kind: ObjectKind,
    metadata: &Metadata,
    node_port: Option<u16>,
) -> Option<Object> {
    let number = |label| metadata.labels.get(label)?.parse().ok();
    Some(Object {
        kind,
        name: metadata.name.clone(),
        uid: metadata.uid.clone(),
        reservation: metadata.labels.get(labels::RESERVATION)?.as_str().into(),
        attempt: number(labels::ATTEMPT)?,
        rank: number(labels::RANK),
        generation: number(labels::GENERATION).unwrap_or_default(),
        host_key: metadata.annotations.get(labels::HOST_KEY).cloned(),
        node_port,
        grant_expires_at: metadata
            .annotations
            .get(labels::GRANT_EXPIRES_AT)
            .and_then(|time| time.parse().ok()),
    })
}

pub(crate) fn pod(pod: &Pod) -> Option<SeenPod> {
    let object = object(ObjectKind::Pod, &pod.metadata, None)?;
    let shell = container(pod, labels::SHELL);
    let revision = pod
        .metadata
        .annotations
        .get(labels::SHELL_REVISION)
        .and_then(|revision| revision.parse().ok());
    let efa_check = init_container(pod, labels::EFA_CHECK);
    // When the reservation runs the operator's image, the EFA check is also the image check.
    let image_check = init_container(pod, labels::IMAGE_CHECK).or(efa_check);
    let view = PodView {
        rank: object.rank?,
        generation: object.generation,
        state: state(pod),
        is_check_failing: first_failure(&pod.status).is_some_and(|(container, _)| {
            [labels::EFA_CHECK, labels::LINK_CHECK].contains(&container.name.as_str())
                || is_job_helper(container)
        }),
        stop_by: pod.metadata.deletion_timestamp,
        restarts: shell.map_or(0, |shell| shell.restart_count),
        last_exit: shell.and_then(last_exit).map(|exit| exit.reason.clone()),
        shell_revision: revision.unwrap_or_default(),
        efa_report: efa_check.and_then(check_report),
        image_report: image_check.and_then(check_report),
        link_report: init_container(pod, labels::LINK_CHECK).and_then(check_report),
        job: job_reports::view(pod),
    };
    Some(SeenPod { object, view })
}

pub(crate) fn container<'a>(pod: &'a Pod, name: &str) -> Option<&'a ContainerStatus> {
    pod.status
        .container_statuses
        .iter()
        .find(|container| container.name == name)
}

fn is_job_helper(container: &ContainerStatus) -> bool {
    [labels::JOB_WATCH, labels::JOB_STORE].contains(&container.name.as_str())
}

fn init_container<'a>(pod: &'a Pod, name: &str) -> Option<&'a ContainerStatus> {
    pod.status
        .init_container_statuses
        .iter()
        .find(|container| container.name == name)
}

/// The termination message of a check that exited successfully.
fn check_report(check: &ContainerStatus) -> Option<String> {
    let exit = check.state.terminated.as_ref()?;
    (exit.exit_code == 0).then(|| exit.message.clone())
}

/// Whether a job's pod has ended by itself. An evicted pod's containers can exit with 0 too, but
/// without the message.
fn is_completed(pod: &Pod) -> bool {
    let mut exits = pod
        .status
        .container_statuses
        .iter()
        .map(|container| container.state.terminated.as_ref());
    let shell_exit = container(pod, labels::SHELL).and_then(last_exit);
    shell_exit.is_some_and(|exit| exit.message == JOB_FINISHED)
        && exits.all(|exit| exit.is_some_and(|exit| exit.exit_code == 0))
        && job_reports::view(pod).stored.is_some()
}

fn state(pod: &Pod) -> PodState {
    let Pod {
        metadata,
        spec,
        status,
    } = pod;
    let condition = |kind, value: &str| {
        wire::condition(&status.conditions, kind).filter(|found| found.status == value)
    };
    let disruption =
        condition("DisruptionTarget", "True").map(|cause| describe(&cause.reason, &cause.message));
    let is_running = |container: &ContainerStatus| container.state.running.is_some();
    if metadata.deletion_timestamp.is_some() {
        PodState::Terminating(disruption)
    } else if is_completed(pod) {
        PodState::Completed
    } else if status.has_finished() {
        let own_reason =
            (!status.reason.is_empty()).then(|| describe(&status.reason, &status.message));
        PodState::Stopped(
            own_reason
                .or(disruption)
                .unwrap_or_else(|| status.phase.clone()),
        )
    } else if spec
        .scheduling_gates
        .iter()
        .any(|gate| gate.name == labels::FENCE)
    {
        PodState::Gated
    } else if condition("Ready", "True").is_some() {
        PodState::Ready
    } else if spec.node_name.is_empty() {
        let refusal =
            condition("PodScheduled", "False").filter(|cause| cause.reason == "Unschedulable");
        refusal.map_or(PodState::Starting(Stage::Scheduling), |cause| {
            PodState::Unschedulable(cause.message.clone())
        })
    } else if let Some((_, failure)) = first_failure(status) {
        failure
    } else if !status.container_statuses.is_empty()
        && status.container_statuses.iter().all(is_running)
    {
        PodState::Starting(Stage::StartingShell)
    } else if status.init_container_statuses.iter().any(is_running) {
        PodState::Starting(Stage::CheckingEfa)
    } else if condition("PodReadyToStartContainers", "False").is_some() {
        PodState::Starting(Stage::MountingVolumes)
    } else {
        PodState::Starting(Stage::PullingImage)
    }
}

/// The volume's zone, if it can attach in exactly one. CSI drivers use their own topology keys,
/// such as topology.ebs.csi.aws.com/zone.
pub(crate) fn zone(volume: Volume) -> Option<String> {
    let terms = volume.spec.node_affinity.required.node_selector_terms;
    let mut zones = BTreeSet::new();
    for requirement in terms.into_iter().flat_map(|term| term.match_expressions) {
        if requirement.key.ends_with("/zone") && requirement.operator == "In" {
            zones.extend(requirement.values);
        }
    }
    if zones.len() == 1 {
        zones.pop_first()
    } else {
        None
    }
}

fn first_failure(status: &PodStatus) -> Option<(&ContainerStatus, PodState)> {
    let mut containers = status
        .init_container_statuses
        .iter()
        .chain(&status.container_statuses);
    containers.find_map(|container| Some((container, container_failure(container)?)))
}

fn container_failure(container: &ContainerStatus) -> Option<PodState> {
    if let Some(Cause {
        reason, message, ..
    }) = &container.state.waiting
    {
        match reason.as_str() {
            "ErrImagePull" | "ImagePullBackOff" => {
                return Some(PodState::ImageError(message.clone()));
            }
            "InvalidImageName" | "ErrImageNeverPull" => {
                return Some(PodState::UnusableImage(message.clone()));
            }
            _ => {}
        }
    }
    let exit = last_exit(container)?;
    if exit.exit_code == UNUSABLE_IMAGE_EXIT {
        return Some(PodState::UnusableImage(exit.message.clone()));
    }
    // The runtime has no error code for a missing shell, and other start errors may be the host's
    // fault.
    if exit.reason == "StartError" && exit.message.contains("stat /bin/sh: no such file") {
        return Some(PodState::UnusableImage(
            "it lacks /bin/sh. Use an image that has a shell.".into(),
        ));
    }
    // A job's helper exits to report a failed transfer, which says nothing of the host.
    if exit.exit_code != 0
        && container.restart_count > TOLERATED_RESTARTS
        && !is_job_helper(container)
    {
        let reason = format!("{}, exit code {}", exit.reason, exit.exit_code);
        return Some(PodState::Crashing(describe(&reason, &exit.message)));
    }
    None
}

pub(crate) fn last_exit(container: &ContainerStatus) -> Option<&Cause> {
    container
        .state
        .terminated
        .as_ref()
        .or(container.last_state.terminated.as_ref())
}

fn describe(reason: &str, message: &str) -> String {
    if message.is_empty() {
        reason.to_owned()
    } else {
        format!("{reason}: {}", message.trim())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn bound(status: Value) -> PodState {
        state(
            &serde_json::from_value(json!({"spec": {"nodeName": "a"}, "status": status})).unwrap(),
        )
    }

    #[test]
    fn a_kubelets_reports_are_told_apart() {
        let shell =
            |status: Value| bound(json!({"phase": "Pending", "containerStatuses": [status]}));
        let stopped = |code, restarts| {
            let exit = json!({"exitCode": code, "reason": "Error", "message": "no sshd"});
            shell(json!({
                "restartCount": restarts,
                "state": {"running": {}},
                "lastState": {"terminated": exit},
            }))
        };
        let waiting = |reason| {
            shell(json!({"state": {"waiting": {"reason": reason, "message": "not found"}}}))
        };
        assert_eq!(
            waiting("ContainerCreating"),
            PodState::Starting(Stage::PullingImage)
        );
        assert_eq!(
            waiting("ImagePullBackOff"),
            PodState::ImageError("not found".into())
        );
        assert_eq!(
            waiting("InvalidImageName"),
            PodState::UnusableImage("not found".into())
        );
        assert_eq!(stopped(78, 0), PodState::UnusableImage("no sshd".into()));
        assert_eq!(stopped(1, 1), PodState::Starting(Stage::StartingShell));
        assert_eq!(
            stopped(1, 2),
            PodState::Crashing("Error, exit code 1: no sshd".into())
        );
    }

    #[test]
    fn a_jobs_pod_is_completed_only_if_it_ended_by_itself_with_its_results_stored() {
        let exited = |message: &str| json!({"terminated": {"exitCode": 0, "message": message}});
        let is_completed = |shell: &str, watch: Value, store: &str| {
            let containers = json!([
                {"name": "shell", "state": exited(shell)},
                {"name": "job-watch", "state": watch},
                {"name": "job-store", "state": exited(store)},
            ]);
            bound(json!({"phase": "Running", "containerStatuses": containers}))
                == PodState::Completed
        };
        let stored = r#"{"status": 0, "unmatched": []}"#;
        assert!(is_completed(JOB_FINISHED, exited(""), stored));
        assert!(!is_completed("", exited(""), stored), "evicted");
        assert!(!is_completed(JOB_FINISHED, json!({"running": {}}), stored));
        assert!(!is_completed(JOB_FINISHED, exited(""), ""));
    }

    #[test]
    fn a_failed_pod_is_not_ready_whatever_its_conditions_say() {
        let ready = json!([{"type": "Ready", "status": "True"}]);
        assert_eq!(
            bound(json!({"phase": "Running", "conditions": ready})),
            PodState::Ready
        );
        let evicted = json!({
            "phase": "Failed",
            "reason": "Evicted",
            "message": "low on disk",
            "conditions": ready,
        });
        assert_eq!(
            bound(evicted),
            PodState::Stopped("Evicted: low on disk".into())
        );
    }
}
