//! What the members' EFA checks mean for their attempt.

use jiff::Timestamp;

use super::observed::{Member, PodState};
use crate::decide::{Blame, Checked};
use crate::efa::check::{self, Verdict};
use crate::efa::links;
use crate::facts::{EfaVerdict, Failure, QuarantineCause, Warning};
use crate::fleet::block::Quarantine;
use crate::reservation::Allocation;
use crate::resources::EfaMode;
use crate::settings::Depth;

/// The verdict on a member that has EFA, once its check has ended. A ready pod's has, with or
/// without a report.
fn verdict(member: &Member, depth: Depth) -> Option<Verdict> {
    let pod = member
        .pod
        .filter(|pod| pod.efa_report.is_some() || pod.state == PodState::Ready)?;
    Some(check::judge(
        pod.efa_report.as_deref(),
        member.seat.efa?,
        depth,
    ))
}

/// The check has its own ways to go wrong, so a doubt stops only a request that requires EFA.
pub(super) fn efa_fault(member: &Member, depth: Depth, mode: EfaMode) -> Option<(Failure, Blame)> {
    let report = member.pod?.efa_report.as_deref();
    match verdict(member, depth)? {
        Verdict::DeviceFault(fault) => Some((
            Failure::EfaFault {
                host: member.host(),
                fault,
            },
            Blame::Host,
        )),
        Verdict::Unknown(doubt) if mode == EfaMode::Required => {
            let blame = if check::lacks_a_tool(report) {
                Blame::Installation
            } else {
                Blame::Unclear
            };
            let low_memlock_kib = check::low_memlock_kib(report);
            Some((
                Failure::EfaUnknown {
                    host: member.host(),
                    doubt,
                    low_memlock_kib,
                },
                blame,
            ))
        }
        Verdict::Passed | Verdict::Unknown(_) => None,
    }
}

pub(super) fn quarantine(member: &Member, depth: Depth, until: Timestamp) -> Option<Quarantine> {
    let Verdict::DeviceFault(fault) = verdict(member, depth)? else {
        return None;
    };
    Some(Quarantine::new(
        &member.seat.host,
        &QuarantineCause::Efa(fault),
        until,
    ))
}

/// A doubt about one member is the verdict for the whole group.
pub(super) fn checked(
    members: &[Member],
    allocation: &Allocation,
    of_links: Option<links::Verdict>,
) -> Checked {
    let depth = allocation.efa_check.depth;
    let mut checked = Checked::default();
    let mut doubts = Vec::new();
    for member in members {
        let Some((grant, pod)) = member.seat.efa.zip(member.pod) else {
            continue;
        };
        checked.verdict = Some(check::passed(
            grant,
            depth,
            of_links == Some(links::Verdict::Passed),
        ));
        let mut warnings = check::warnings(
            pod.efa_report.as_deref(),
            pod.image_report.as_deref(),
            allocation.has_own_image,
        );
        warnings.retain(|warning| !checked.warnings.contains(warning));
        checked.warnings.extend(warnings);
        if let Some(Verdict::Unknown(doubt)) = verdict(member, depth) {
            doubts.push((member.host(), doubt));
        }
    }
    if let Some((_, doubt)) = doubts.first() {
        let hosts = doubts.iter().map(|(host, _)| host.clone()).collect();
        checked.verdict = Some(EfaVerdict::Inconclusive {
            hosts,
            doubt: doubt.clone(),
        });
        checked.warnings.insert(0, Warning::EfaInconclusive);
    } else if let Some(links::Verdict::Unknown(links, doubt)) = of_links {
        checked.verdict = Some(EfaVerdict::LinksInconclusive { links, doubt });
        checked.warnings.insert(0, Warning::EfaInconclusive);
    }
    checked
}
