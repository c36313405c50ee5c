mod blame;
mod links;
mod replacing;

use std::collections::BTreeSet;

use serde_json::json;

use super::*;
use crate::decide::Checked;
use crate::facts::Code;
use crate::fixtures::{World, minutes};
use crate::ids::HostName;
use crate::reservation::{Record, Status};
use crate::sample::flawless_report;

/// A reservation, and the world in which its steps are taken.
struct Case {
    world: World,
    record: Record,
    vanished: BTreeSet<HostName>,
    reachable_since: Timestamp,
}

impl Case {
    fn preparing(nodes: u32) -> Self {
        Self::granted(World::h100(3, ""), json!({"gpu_count": 8, "nodes": nodes}))
    }

    fn with_own_image() -> Self {
        Self::granted(
            World::h100(3, ""),
            json!({"gpu_count": 8, "image": "team/train:1"}),
        )
    }

    fn granted(mut world: World, request: serde_json::Value) -> Self {
        let record = world.request(request);
        Self {
            record: world.grant(record),
            reachable_since: world.now,
            world,
            vanished: BTreeSet::new(),
        }
    }

    fn active(nodes: u32) -> Self {
        let mut world = World::h100(3, "");
        let record = world.active(json!({"gpu_count": 8, "nodes": nodes}));
        Self {
            record,
            reachable_since: world.now,
            world,
            vanished: BTreeSet::new(),
        }
    }

    /// The step for these pods. If it only changes the record, it is also taken.
    fn see_pods(&mut self, pods: &[PodView]) -> Step {
        let World { settings, now, .. } = &self.world;
        let seen = Observed {
            pods,
            vanished: &self.vanished,
            reachable_since: self.reachable_since,
        };
        let step = next_step(&self.record.summary, seen, settings, *now);
        if let Step::Update(change) | Step::Quarantine(_, change) = step.clone() {
            self.apply(change);
        }
        step
    }

    fn apply(&mut self, change: Change) {
        self.world.apply(&mut self.record, change);
    }

    fn see(&mut self, states: &[PodState]) -> Step {
        self.see_pods(
            &states
                .iter()
                .zip(0..)
                .map(|(state, rank)| pod(rank, state.clone()))
                .collect::<Vec<_>>(),
        )
    }

    fn wait(&mut self, count: i64) {
        self.world.now += minutes(count);
    }

    fn release_and_grant_again(&mut self) {
        assert_eq!(self.see(&[]), Step::Release);
        self.apply(Change::Release);
        self.record = self.world.grant(self.record.clone());
    }

    #[track_caller]
    fn assert_is(&self, status: Status, code: Code, says: &str) {
        let last = &self.record.history.last().unwrap().note;
        assert_eq!((self.record.summary.status(), last.code), (status, code));
        assert!(last.message.contains(says), "{last}");
    }
}

fn pod(rank: u32, state: PodState) -> PodView {
    let report = Some(flawless_report(32));
    PodView {
        rank,
        generation: 0,
        link_report: report.clone(),
        state,
        is_check_failing: false,
        stop_by: None,
        restarts: 0,
        last_exit: None,
        shell_revision: 1,
        efa_report: report.clone(),
        image_report: report,
        job: JobView::default(),
    }
}

fn stopped(why: &str) -> PodState {
    PodState::Stopped(why.into())
}

#[test]
fn half_a_group_is_completed_and_never_handed_over() {
    let mut case = Case::preparing(2);
    assert_eq!(case.see(&[PodState::Ready]), Step::Apply);
    assert_eq!(case.see(&[PodState::Ready, PodState::Gated]), Step::Apply);
    assert_eq!(
        case.see(&[PodState::Ready, PodState::Starting(Stage::StartingShell)]),
        Step::Nothing
    );
    let Step::MarkReady(Checked { verdict, warnings }) =
        case.see(&[PodState::Ready, PodState::Ready])
    else {
        panic!()
    };
    assert!(
        verdict
            .unwrap()
            .to_string()
            .ends_with("Each host exchanged traffic with the next.")
            && warnings.is_empty()
    );
}

#[test]
fn only_a_device_fault_closes_a_host_and_no_doubt_is_handed_over_where_efa_is_required() {
    let dead = flawless_report(32).replace("efa_7 0", "efa_7 103");
    for (efa_report, code, closed) in [
        (Some(dead), Code::EfaFault, true),
        (None, Code::EfaUnknown, false),
    ] {
        let mut case = Case::granted(World::h100(3, ""), json!({"nodes": 2, "efa": "required"}));
        let step = case.see_pods(&[
            pod(0, PodState::Ready),
            PodView {
                efa_report,
                ..pod(1, PodState::Ready)
            },
        ]);
        assert_eq!(
            matches!(step, Step::Quarantine(blocks, _) if blocks.len() == 1 && blocks[0].host == "b"),
            closed
        );
        case.assert_is(Status::Queued, code, "b ");
        assert_eq!(case.record.efa_verdict.unwrap().code, code);
    }
}

#[test]
fn an_inconclusive_check_hands_over_with_a_warning_and_is_never_a_pass() {
    for doubtful in 0..2 {
        let mut pods = [pod(0, PodState::Ready), pod(1, PodState::Ready)];
        pods[doubtful].efa_report = Some(flawless_report(32).replace("81920", "0"));
        let Step::MarkReady(Checked { verdict, warnings }) = Case::preparing(2).see_pods(&pods)
        else {
            panic!()
        };
        let verdict = verdict.unwrap().note();
        assert_eq!(
            (verdict.code, warnings[0].code()),
            (Code::EfaUnknown, Code::EfaUnknown)
        );
        assert!(verdict.message.starts_with(&format!(
            "Inconclusive on {}: the counters",
            ["a", "b"][doubtful]
        )));
    }
}

#[test]
fn a_dead_device_closes_its_host_even_where_efa_is_not_required() {
    let efa_report = Some(flawless_report(32).replace("efa_7 0", "efa_7 103"));
    let step = Case::preparing(1).see_pods(&[PodView {
        efa_report,
        ..pod(0, PodState::Ready)
    }]);
    assert!(matches!(step, Step::Quarantine(..)), "{step:?}");
}

#[test]
fn a_check_that_low_memlock_may_have_failed_says_so() {
    let mut case = Case::granted(
        World::h100(1, ""),
        json!({"gpu_count": 8, "efa": "required"}),
    );
    let efa_report = Some(
        flawless_report(32)
            .replace(" 0 81920", " 12 0")
            .replace("unlimited", "8192"),
    );
    case.see_pods(&[PodView {
        efa_report,
        ..pod(0, PodState::Ready)
    }]);
    case.assert_is(Status::Queued, Code::EfaUnknown, "may lock only 8192 KiB");
}

#[test]
fn a_users_image_cannot_get_a_host_quarantined() {
    let lying = PodView {
        image_report: Some(flawless_report(0).replace("memlock", "lacks libfabric\nmemlock")),
        ..pod(0, PodState::Ready)
    };
    let Step::MarkReady(checked) = Case::preparing(1).see_pods(&[lying]) else {
        panic!()
    };
    assert_eq!(checked.warnings[0].code(), Code::ImageLacksEfa);
}

#[test]
fn one_failed_member_sends_the_group_back_and_only_its_host_is_avoided() {
    let mut case = Case::preparing(2);
    let place = case.record.summary.created_at;
    case.see(&[PodState::Ready, stopped("UnexpectedAdmissionError")]);
    case.assert_is(Status::Queued, Code::PodLost, "UnexpectedAdmissionError");
    assert!(
        case.world.plan().starts.is_empty(),
        "its old pods must go first"
    );
    assert_eq!(case.see(&[PodState::Ready, stopped("")]), Step::DeletePods);
    case.release_and_grant_again();
    let hosts: Vec<_> = case
        .record
        .summary
        .seats()
        .iter()
        .map(|seat| seat.host.as_str())
        .collect();
    assert_eq!(
        (hosts, case.record.summary.created_at),
        (vec!["a", "c"], place)
    );
}

#[test]
fn a_pod_that_nodes_keep_rejecting_is_tried_three_times() {
    let mut case = Case::preparing(1);
    for _ in 0..2 {
        case.see(&[stopped("UnexpectedAdmissionError")]);
        case.release_and_grant_again();
    }
    case.see(&[stopped("UnexpectedAdmissionError")]);
    case.assert_is(
        Status::Failed,
        Code::PodLost,
        "3 times. The last time: The pod on c",
    );
}

#[test]
fn a_pod_that_takes_ten_minutes_is_handed_over_and_one_that_takes_thirty_is_not() {
    let mut case = Case::preparing(1);
    let pulling = [PodState::Starting(Stage::PullingImage)];
    case.wait(1);
    assert!(matches!(
        case.see(&pulling),
        Step::Update(Change::Progress(_))
    ));
    case.wait(10);
    assert!(matches!(
        (case.see(&pulling), case.see(&[PodState::Ready])),
        (Step::Nothing, Step::MarkReady(_))
    ));
    case.wait(20);
    case.see(&pulling);
    case.assert_is(Status::Queued, Code::SlowStart, "pulling the image");
}

#[test]
fn trouble_is_timed_from_when_it_was_first_seen() {
    for (state, status, code) in [
        (
            PodState::Unschedulable("their words".into()),
            Status::Queued,
            Code::Unschedulable,
        ),
        (
            PodState::ImageError("their words: not found".into()),
            Status::Failed,
            Code::BadImage,
        ),
    ] {
        let mut case = Case::with_own_image();
        for wait in [10, 1, 1] {
            assert_eq!(case.record.summary.status(), Status::Preparing);
            case.wait(wait);
            case.see(std::slice::from_ref(&state));
        }
        case.assert_is(status, code, "their words");
    }
}

#[test]
fn an_evicted_or_deleted_pod_ends_an_active_reservation() {
    for (pods, says) in [
        (
            vec![stopped("Evicted: low on disk")],
            "Evicted: low on disk",
        ),
        (vec![PodState::Terminating(None)], "deleted"),
        (vec![PodState::Gated], "deleted"),
        (vec![], "deleted"),
    ] {
        let mut case = Case::active(1);
        case.see(&pods);
        case.assert_is(Status::Failed, Code::PodLost, says);
    }
}

#[test]
fn a_running_pod_whose_node_is_gone_is_a_lost_node_and_holds_nothing_up() {
    let mut case = Case::active(1);
    case.vanished.insert("a".into());
    case.see(&[PodState::Ready]);
    case.assert_is(Status::Failed, Code::NodeLost, "node a");
    assert_eq!(
        case.see(&[PodState::Terminating(None)]),
        Step::ForcePods(Vec::new())
    );
}

#[test]
fn a_restart_for_memory_stays_active_and_is_reported_once() {
    let mut case = Case::active(1);
    let restarted = [PodView {
        restarts: 3,
        last_exit: Some("OOMKilled".into()),
        ..pod(0, PodState::Crashing("".into()))
    }];
    case.see_pods(&restarted);
    case.assert_is(Status::Active, Code::Restarted, "ran out of memory");
    assert_eq!(case.see_pods(&restarted), Step::Nothing);
}

#[test]
fn a_group_keeps_its_other_members_until_the_last_is_lost() {
    let mut case = Case::active(2);
    case.see(&[PodState::Ready, stopped("Evicted")]);
    case.assert_is(Status::Active, Code::MemberLost, "lost node 1");
    assert_eq!(case.see(&[PodState::Ready]), Step::Nothing);
    case.see(&[]);
    assert_eq!(case.record.summary.status(), Status::Failed);
}

#[test]
fn a_pod_stuck_terminating_is_forced_out_and_its_host_closed() {
    let mut case = Case::active(1);
    case.wait(8 * 60 - 1);
    assert_eq!(
        overdue(&case.record.summary, &case.world.settings, case.world.now),
        None
    );
    case.wait(1);
    let World { settings, now, .. } = &case.world;
    case.apply(overdue(&case.record.summary, settings, *now).unwrap());
    case.assert_is(Status::Expired, Code::Expired, "ran out");
    // The limit counts from the pod's deletion, however long ago the lease ended.
    case.wait(60);
    let terminating = [PodView {
        stop_by: Some(case.world.now),
        ..pod(0, PodState::Terminating(None))
    }];
    case.wait(9);
    assert_eq!(case.see_pods(&terminating), Step::Nothing);
    case.wait(1);
    case.reachable_since = case.world.now;
    assert_eq!(
        case.see_pods(&terminating),
        Step::Nothing,
        "no kubelet could have reported in the outage"
    );
    case.wait(10);
    let Step::ForcePods(blocks) = case.see_pods(&terminating) else {
        panic!()
    };
    assert_eq!(
        (blocks[0].host.as_str(), blocks[0].until),
        ("a", case.world.now + minutes(60))
    );
}

#[test]
fn the_longest_wait_ends_a_request() {
    let mut world = World::h100(1, "limits.longest_wait = \"1h\"");
    let summary = world.ask(1, 1.0).summary;
    assert_eq!(
        overdue(&summary, &world.settings, world.now + minutes(59)),
        None
    );
    assert!(matches!(
        overdue(&summary, &world.settings, world.now + minutes(61)),
        Some(Change::Fail(Failure::WaitedTooLong { .. }))
    ));
}
