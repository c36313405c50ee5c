//! What the check of the network between a group's members means for their attempt.

use super::observed::{Member, PodState};
use crate::decide::{Blame, FailedAttempt};
use crate::efa::check;
use crate::efa::links::{self, Verdict};
use crate::facts::{Failure, Few, Link, LinkDoubt};
use crate::reservation::Allocation;
use crate::resources::EfaMode;
use crate::settings::Depth;

/// `None` if the group has no such check, or it is too soon to say.
pub(super) fn verdict(members: &[Member], allocation: &Allocation) -> Option<Verdict> {
    allocation.efa_check.links?;
    let next_members = members.iter().cycle().skip(1);
    let links = members.iter().zip(next_members).map(|(member, next)| {
        // A ready pod's check has ended, with or without a report.
        let ended = member
            .pod
            .filter(|pod| pod.link_report.is_some() || pod.state == PodState::Ready);
        let link = Link {
            from: member.host(),
            to: next.host(),
        };
        (
            link,
            ended.map(|pod| links::outcome(pod.link_report.as_deref())),
        )
    });
    let has_passed_loopback = |member: &Member| {
        let checked = member.pod.zip(member.seat.efa);
        checked.is_some_and(|(pod, grant)| {
            check::judge(pod.efa_report.as_deref(), grant, Depth::Loopback)
                == check::Verdict::Passed
        })
    };
    links::judge(
        &Vec::from_iter(links),
        members.iter().all(has_passed_loopback),
    )
}

/// Nothing shows which end of a link is at fault, so no verdict counts towards a quarantine.
pub(super) fn failed_attempt(
    verdict: Verdict,
    members: &[Member],
    mode: EfaMode,
) -> Option<FailedAttempt> {
    let all_hosts = members.iter().map(Member::host).collect();
    let (hosts, cause, blame) = match verdict {
        Verdict::SomeFail(links) => {
            let ends = links
                .iter()
                .flat_map(|link| [link.from.clone(), link.to.clone()]);
            let cause = Failure::LinksFailed {
                links: Few::of(&links),
                is_every_link: false,
            };
            (ends.collect(), cause, Blame::Unclear)
        }
        Verdict::AllFail(links) => (
            all_hosts,
            Failure::LinksFailed {
                links,
                is_every_link: true,
            },
            Blame::Installation,
        ),
        // Where this check cannot run at all, `required` means what it does with the check turned
        // off.
        Verdict::Unknown(_, LinkDoubt::Ipv6 | LinkDoubt::ToolMissing { .. }) => return None,
        Verdict::Unknown(links, doubt) if mode == EfaMode::Required => {
            let blame = match doubt {
                // The same hosts have the image by the next attempt.
                LinkDoubt::NeighbourAbsent | LinkDoubt::NoReport => Blame::NotTheHost,
                _ => Blame::Installation,
            };
            (all_hosts, Failure::LinksUnknown { links, doubt }, blame)
        }
        Verdict::Passed | Verdict::Unknown(..) => return None,
    };
    Some(FailedAttempt {
        hosts,
        cause,
        blame,
    })
}
