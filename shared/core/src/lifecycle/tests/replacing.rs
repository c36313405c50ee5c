use super::*;
use crate::decide::amend;
use crate::identity::Caller;

impl Case {
    /// A group on a and b, whose second pod has been evicted. c is free.
    fn with_a_lost_member() -> Self {
        let mut case = Self::active(2);
        case.see(&[PodState::Ready, stopped("Evicted")]);
        case
    }

    fn replace(&mut self) -> Result<String, Code> {
        let World {
            pool,
            settings,
            now,
            ..
        } = &self.world;
        let change = amend::replace(
            &self.record.summary,
            &Caller::named("dev"),
            pool,
            settings,
            *now,
        );
        self.apply(change.map_err(|refusal| refusal.code())?);
        Ok(self.record.summary.seats()[1].host.to_string())
    }

    fn see_replacement(&mut self, state: PodState) -> Step {
        self.see_pods(&[
            pod(0, PodState::Ready),
            PodView {
                generation: 1,
                ..pod(1, state)
            },
        ])
    }
}

#[test]
fn the_old_host_stays_held_until_the_old_pod_is_gone() {
    let mut case = Case::with_a_lost_member();
    assert_eq!(
        [case.replace(), case.replace()],
        [Ok("c".into()), Err(Code::InvalidRequest)]
    );
    case.world.ask(8, 1.0);
    assert_eq!(
        case.see(&[PodState::Ready, stopped("Evicted")]),
        Step::DeletePod { rank: 1 }
    );
    assert_eq!(case.world.plan().starts, []);

    case.see(&[PodState::Ready]);
    assert_eq!(case.world.plan().starts[0].seats[0].host, "b");
    assert_eq!(case.see(&[PodState::Ready]), Step::Apply);
    case.see_replacement(PodState::Ready);
    case.assert_is(
        Status::Active,
        Code::Replaced,
        "Node 1 is ready again, on c",
    );
    assert_eq!(case.record.warnings().count(), 0);
    assert!(
        case.record
            .efa_verdict
            .as_ref()
            .unwrap()
            .message
            .ends_with("was not tested.")
    );
    assert_eq!(case.see_replacement(PodState::Ready), Step::Nothing);
}

#[test]
fn a_replacement_moves_nobodys_start_and_stays_in_its_zone() {
    let changes: [fn(&mut World); 2] = [
        |world| world.host("c").zone = "zone-b".into(),
        |world| drop(world.request(json!({"gpu_count": 8, "start_at": world.now + minutes(240)}))),
    ];
    for change in changes {
        let mut case = Case::with_a_lost_member();
        change(&mut case.world);
        let old_host = case.world.pool.hosts.get("b").unwrap().clone();
        case.world.pool.hosts.remove("b");
        assert_eq!(case.replace(), Err(Code::NotFree));
        case.world.pool.hosts.insert(old_host);
        assert_eq!(case.replace(), Ok("b".into()));
        assert_eq!(case.world.plan().moves, []);
    }
}

#[test]
fn a_replacement_that_fails_leaves_the_group_running() {
    let mut case = Case::with_a_lost_member();
    case.replace().unwrap();
    case.see(&[PodState::Ready]);
    assert_eq!(
        case.see_replacement(PodState::Starting(Stage::PullingImage)),
        Step::Nothing
    );
    case.wait(30);
    case.see_replacement(PodState::Starting(Stage::PullingImage));
    case.assert_is(Status::Active, Code::MemberLost, "pulling the image");
    assert_eq!(
        case.see_replacement(PodState::Ready),
        Step::DeletePod { rank: 1 }
    );
    assert_eq!(case.replace(), Ok("b".into()));
}

#[test]
fn an_old_pod_that_will_not_stop_gets_its_time_and_closes_its_own_host() {
    for is_ended in [false, true] {
        let mut case = Case::with_a_lost_member();
        case.replace().unwrap();
        let mut pods = vec![PodView {
            stop_by: Some(case.world.now),
            ..pod(1, PodState::Terminating(None))
        }];
        if is_ended {
            case.apply(Change::Expire);
        } else {
            pods.push(pod(0, PodState::Ready));
        }
        assert_eq!(case.see_pods(&pods), Step::Nothing);
        case.wait(10);
        let closed = match case.see_pods(&pods) {
            Step::ForcePods(quarantines) => quarantines,
            Step::ForcePod { quarantine, .. } => Vec::from_iter(quarantine),
            other => panic!("{other:?}"),
        };
        assert_eq!(
            Vec::from_iter(closed.iter().map(|block| block.host.as_str())),
            ["b"]
        );
    }
}

#[test]
fn the_old_host_counts_as_lent_until_the_old_pod_is_gone() {
    let mut case = Case::with_a_lost_member();
    let lent = |case: &Case| case.world.pool.reservations.lent().values().sum::<u32>();
    case.replace().unwrap();
    assert_eq!(lent(&case), 24);
    case.see(&[PodState::Ready]);
    assert_eq!(lent(&case), 16);
}
