//! Who pays for a failed start, and what the owner of a running reservation is told.

use std::collections::BTreeMap;

use super::*;
use crate::decide::{Blame, FailedAttempt};
use crate::fleet::host::{Condition, Host};

/// Shows the pod in this state until berth acts on it.
fn outcome(mut case: Case, pod: PodView) -> Change {
    for _ in 0..40 {
        case.wait(1);
        match case.see_pods(std::slice::from_ref(&pod)) {
            Step::Update(Change::Progress(_)) | Step::Nothing | Step::Apply => {}
            Step::Update(change) => return change,
            other => panic!("{other:?}"),
        }
    }
    panic!("berth never gave up on {pod:?}")
}

/// `None` means that the request fails at once.
fn blame(case: Case, pod: PodView) -> Option<Blame> {
    match outcome(case, pod) {
        Change::FailAttempt(failed_attempt) => Some(failed_attempt.blame),
        _ => None,
    }
}

#[test]
fn blame_goes_where_the_evidence_points() {
    use Blame::*;
    let pull = |error: &str| PodState::ImageError(error.into());
    let unschedulable = |error: &str| PodState::Unschedulable(error.into());
    for (state, with_default_image, with_own_image) in [
        (
            pull("failed to resolve reference \"a/b:1\": a/b:1: not found"),
            Installation,
            None,
        ),
        (
            pull("pull access denied, repository does not exist"),
            Installation,
            None,
        ),
        (
            PodState::UnusableImage("it lacks /bin/sh".into()),
            Installation,
            None,
        ),
        (
            pull("unexpected status: 429 Too Many Requests"),
            Installation,
            Some(NotTheHost),
        ),
        (
            pull("dial tcp: lookup registry.example: no such host"),
            Unclear,
            Some(Unclear),
        ),
        (
            pull("dial tcp: lookup registry.example on 10.0.0.2:53: i/o timeout"),
            Host,
            Some(Host),
        ),
        (
            pull("dial tcp 10.0.0.9:443: connect: connection refused"),
            Unclear,
            Some(Unclear),
        ),
        (
            pull("authorization failed: no basic auth credentials"),
            Unclear,
            Some(Unclear),
        ),
        (
            pull("content digest sha256:0: not found"),
            Unclear,
            Some(Unclear),
        ),
        (
            pull("write /var/lib/containerd: no space left on device"),
            Host,
            Some(Host),
        ),
        (stopped("UnexpectedAdmissionError"), Host, Some(Host)),
        (
            unschedulable("1 Insufficient nvidia.com/gpu"),
            Host,
            Some(Host),
        ),
        (
            unschedulable("persistentvolumeclaim \"shared\" not found"),
            Installation,
            Some(Installation),
        ),
        (
            PodState::Crashing("exit code 1".into()),
            Host,
            Some(Unclear),
        ),
        (PodState::Starting(Stage::PullingImage), Host, Some(Unclear)),
        (PodState::Starting(Stage::MountingVolumes), Host, Some(Host)),
        (
            PodState::Starting(Stage::Scheduling),
            Installation,
            Some(Installation),
        ),
        (PodState::Gated, Installation, Some(Installation)),
        (PodState::Terminating(None), NotTheHost, Some(NotTheHost)),
    ] {
        assert_eq!(
            blame(Case::preparing(1), pod(0, state.clone())),
            Some(with_default_image),
            "{state:?}"
        );
        assert_eq!(
            blame(Case::with_own_image(), pod(0, state.clone())),
            with_own_image,
            "{state:?}"
        );
    }
    let check_image_is_missing = PodView {
        is_check_failing: true,
        ..pod(0, pull("efa:1: not found"))
    };
    assert_eq!(
        blame(Case::with_own_image(), check_image_is_missing),
        Some(Installation)
    );
}

#[test]
fn a_pull_error_is_remembered_while_the_kubelet_only_backs_off() {
    let mut case = Case::with_own_image();
    let backing_off = PodState::ImageError("Back-off pulling image \"team/train:1\"".into());
    for state in [
        backing_off.clone(),
        PodState::ImageError("team/train:1: not found".into()),
        backing_off,
    ] {
        case.see(&[state]);
        case.wait(1);
    }
    case.assert_is(Status::Failed, Code::BadImage, "not found");
}

#[test]
fn a_request_waits_days_for_a_busy_host_rather_than_return_to_the_one_that_failed_it() {
    let mut world = World::h100(2, "");
    let holder = world.active(json!({"gpu_count": 8, "duration_hours": 72}));
    let mut case = Case::granted(world, json!({"gpu_count": 8}));
    case.see(&[stopped("UnexpectedAdmissionError")]);
    case.apply(Change::Release);
    case.wait(600);
    let wait = &case.world.plan().waits[0];
    assert_eq!(wait.hosts, ["a"]);
    assert!(
        wait.estimated_start > holder.summary.expires_at()
            && wait.reason.to_string().contains("failed to start on b")
    );

    case.world.host("a").condition = Condition::Cordoned;
    assert_eq!(
        case.world.plan().starts[0].seats[0].host,
        "b",
        "no other host could ever serve it"
    );
}

#[test]
fn a_fault_of_the_installation_pauses_a_request_in_its_place_and_costs_no_attempt() {
    let mut case = Case::granted(World::h100(1, ""), json!({"gpu_count": 8}));
    case.world.ask(8, 1.0);
    for pause in 1..=10 {
        let refusal = refused_by_cluster(&case.record, "exceeded quota: gpus");
        case.apply(refusal);
        case.apply(Change::Release);
        let plan = case.world.plan();
        assert_eq!(
            (!plan.starts.is_empty(), plan.waits[0].reason.code()),
            (pause % 3 == 0, Code::Paused)
        );
        assert!(
            plan.waits[0]
                .reason
                .to_string()
                .ends_with("exceeded quota: gpus")
        );
        case.wait(5);
        case.record = case.world.grant(case.record.clone());
    }
    assert!(case.record.summary.avoid.is_empty());

    case.apply(refused_by_cluster(&case.record, "again"));
    let a_week_from_the_first = case.world.now + minutes(7 * 24 * 60 - 50);
    assert!(
        overdue(
            &case.record.summary,
            &case.world.settings,
            a_week_from_the_first
        )
        .is_some()
    );
}

#[test]
fn a_registry_outage_costs_one_attempt_and_the_retries_go_round_the_hosts() {
    let mut case = Case::preparing(1);
    let mut hosts = Vec::new();
    for _ in 0..6 {
        hosts.push(case.record.summary.seats()[0].host.clone());
        for _ in 0..2 {
            case.see(&[PodState::ImageError(
                "unexpected status: 503 Service Unavailable".into(),
            )]);
            case.wait(5);
        }
        case.release_and_grant_again();
    }
    assert_eq!(hosts[..3], ["a", "b", "c"]);
    assert_eq!(
        case.record.summary.attempts - case.record.summary.excused_attempts,
        2
    );
}

#[test]
fn a_policy_that_denies_a_users_image_does_not_pause_the_queue() {
    let denial = "admission webhook \"images.example\" denied the request: unsigned";
    for (case, expected) in [
        (Case::with_own_image(), Blame::NotTheHost),
        (Case::preparing(1), Blame::Installation),
    ] {
        let Change::FailAttempt(failed_attempt) = refused_by_cluster(&case.record, denial) else {
            panic!()
        };
        assert_eq!(failed_attempt.blame, expected);
    }
}

#[test]
fn only_a_requests_first_host_is_charged_and_never_a_whole_group() {
    let charged = |case: &Case, hosts: &[&str]| {
        let hosts = hosts.iter().map(|&host| host.into()).collect();
        let failed_attempt = FailedAttempt {
            hosts,
            cause: Failure::PodDeleted { host: "a".into() },
            blame: Blame::Host,
        };
        failed_attempt
            .failed_starts(&case.record.summary, case.world.now)
            .len()
    };
    let mut case = Case::preparing(2);
    assert_eq!(
        [charged(&case, &["a"]), charged(&case, &["a", "b"])],
        [1, 0]
    );
    case.record.summary.avoid.insert("c".into(), case.world.now);
    assert_eq!(charged(&case, &["a"]), 0);
}

fn inspect(case: &mut Case, state: PodState, change_host: fn(&mut Host)) -> Vec<Code> {
    let mut host = case.world.pool.hosts.get("a").unwrap().clone();
    change_host(&mut host);
    let inspection = Inspection {
        pods: &[pod(0, state)],
        hosts: &BTreeMap::from([(&host.name, &host)]),
        lent: &case.world.pool.reservations.lent(),
        lacks_a_service: false,
        lacks_its_volume: false,
    };
    let problems = inspection.problems(&case.record.summary);
    case.apply(Change::Problems(problems));
    case.record.warnings().map(|warning| warning.code).collect()
}

#[test]
fn the_owner_is_warned_for_as_long_as_a_host_or_pod_is_in_trouble() {
    let troubles: [(fn(&mut Host), _); 3] = [
        (
            |host| host.condition = Condition::NotReady { since: None },
            "a is not ready",
        ),
        (
            |host| host.devices.get_mut("gpu").unwrap().stock.total = 6,
            "a advertises 6 GPUs",
        ),
        (
            |host| host.efa.total = 0,
            "a advertises 0 of your 32 EFA devices",
        ),
    ];
    let mut case = Case::active(1);
    for (trouble, words) in troubles {
        assert_eq!(
            inspect(&mut case, PodState::Ready, trouble),
            [Code::HostDegraded]
        );
        case.assert_is(Status::Active, Code::HostDegraded, words);
        assert_eq!(inspect(&mut case, PodState::Ready, |_| {}), []);
        case.assert_is(Status::Active, Code::Recovered, words);
    }
    assert_eq!(
        inspect(&mut case, PodState::Crashing("exit code 1".into()), |_| {}),
        [Code::CrashLoop]
    );
    assert_eq!(
        inspect(&mut case, PodState::Ready, |host| host.condition =
            Condition::Cordoned),
        []
    );
}
