use super::*;

/// Each member's word on its link. `None` is a member whose check still runs.
fn members(links: &[Option<&str>]) -> Vec<PodView> {
    let member = |(link, rank): (&Option<&str>, u32)| match link {
        Some(link) => PodView {
            link_report: Some(flawless_report(0).replace("link 0", link)),
            ..pod(rank, PodState::Ready)
        },
        None => PodView {
            link_report: None,
            ..pod(rank, PodState::Starting(Stage::CheckingEfa))
        },
    };
    links.iter().zip(0..).map(member).collect()
}

fn verdict(step: Step) -> (Code, String) {
    let Step::MarkReady(Checked { verdict, .. }) = step else {
        panic!("{step:?}")
    };
    let note = verdict.unwrap().note();
    (note.code, note.message)
}

#[test]
fn one_dead_link_is_named_and_avoided_and_counts_against_no_host() {
    let mut case = Case::preparing(3);
    assert_eq!(
        case.see_pods(&members(&[Some("link 137"), None, None])),
        Step::Nothing
    );
    let Step::Update(Change::FailAttempt(attempt)) =
        case.see_pods(&members(&[Some("link 137"), None, Some("link 0")]))
    else {
        panic!()
    };
    assert_eq!(
        attempt.failed_starts(&case.record.summary, case.world.now),
        []
    );
    case.assert_is(
        Status::Queued,
        Code::EfaFault,
        "through from a to b, though",
    );
    assert_eq!(
        Vec::from_iter(case.record.summary.avoid.keys().map(|host| host.as_str())),
        ["a", "b"]
    );
}

#[test]
fn when_every_link_is_dead_the_security_group_is_named_and_no_attempt_is_spent() {
    let mut case = Case::preparing(2);
    case.see_pods(&members(&[Some("link 137"); 2]));
    case.assert_is(Status::Queued, Code::EfaFault, "security group");
    assert_eq!(
        (
            case.record.summary.excused_attempts,
            case.record.summary.avoid.len()
        ),
        (1, 0)
    );
}

#[test]
fn dead_links_prove_nothing_if_the_test_never_worked() {
    let mut pods = members(&[Some("link 137"); 2]);
    pods[0].efa_report = Some(flawless_report(32).replace(" 0 81920", " 103 0"));
    assert_eq!(
        verdict(Case::preparing(2).see_pods(&pods)).0,
        Code::EfaUnknown
    );
}

#[test]
fn a_doubt_is_never_a_pass_and_stops_only_a_request_that_requires_efa() {
    let report = flawless_report(0);
    for (link_report, says) in [
        (None, "missing"),
        (Some(report.replace("link 0", "link absent")), "in time"),
        (Some(report.replace("link 0", "link ipv6")), "IPv4"),
        (Some(report.replace("link 0", "no-tool getent")), "getent"),
        (Some(report.replace("made-up 103", "made-up 0")), "made-up"),
    ] {
        let pods = [
            pod(0, PodState::Ready),
            PodView {
                link_report,
                ..pod(1, PodState::Ready)
            },
        ];
        let (code, message) = verdict(Case::preparing(2).see_pods(&pods));
        assert!(
            code == Code::EfaUnknown && message.contains("from b to a") && message.contains(says),
            "{message}"
        );

        let mut case = Case::granted(World::h100(2, ""), json!({"nodes": 2, "efa": "required"}));
        let step = case.see_pods(&pods);
        if ["IPv4", "getent"].contains(&says) {
            assert_eq!(verdict(step).0, Code::EfaUnknown);
        } else {
            case.assert_is(Status::Queued, Code::EfaUnknown, says);
        }
    }
}

#[test]
fn with_the_check_off_nothing_is_claimed_of_the_network() {
    for setting in ["efa.link_check = false", "efa.check = 'count'"] {
        let mut case = Case::granted(World::h100(2, setting), json!({"nodes": 2}));
        let (code, message) = verdict(case.see_pods(&members(&[Some("link 137"); 2])));
        assert!(
            code == Code::EfaPassed
                && message.ends_with("The network between hosts was not tested.")
        );
    }
}
