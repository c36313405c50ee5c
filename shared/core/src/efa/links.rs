//! Judging what the members of a group found of the network between them.
//!
//! The members form a ring, and each reports on its link to the next.

use jiff::SignedDuration;

use super::check::{CONTROL, Report};
use crate::facts::{Few, Link, LinkDoubt};

/// The check that a group's pods run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LinkCheck {
    /// For one exchange.
    pub timeout: SignedDuration,
    /// For the neighbour to begin its own check, which may first have an image to pull.
    pub patience: SignedDuration,
}

/// What one member's report shows.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    Passed,
    Failed,
    Unknown(LinkDoubt),
}

/// What the reports show together.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    Passed,
    /// These links fail where the same test works on another.
    SomeFail(Vec<Link>),
    /// Every link fails, though the same test works within each host.
    AllFail(Few<Link>),
    Unknown(Few<Link>, LinkDoubt),
}

pub fn outcome(report: Option<&str>) -> Outcome {
    let Some(report) = report.and_then(Report::parse) else {
        return Outcome::Unknown(LinkDoubt::NoReport);
    };
    if let [tool, ..] = report.named("no-tool")[..] {
        return Outcome::Unknown(LinkDoubt::ToolMissing {
            tool: tool.to_owned(),
        });
    }
    let has_control_failed = report.loopback(CONTROL).is_some_and(|(exit, _)| exit != 0);
    match report.named("link")[..] {
        ["absent"] => Outcome::Unknown(LinkDoubt::NeighbourAbsent),
        ["ipv6"] => Outcome::Unknown(LinkDoubt::Ipv6),
        [_] if !has_control_failed => Outcome::Unknown(LinkDoubt::ControlPassed),
        ["0"] => Outcome::Passed,
        [exit] if exit.parse::<u8>().is_ok() => Outcome::Failed,
        _ => Outcome::Unknown(LinkDoubt::NoReport),
    }
}

/// `None` while a member that has yet to report could change the verdict.
///
/// `is_test_proved` says that every host has passed its loopback, which uses the same program and
/// image. Without that or one link that passes, a broken image looks just like a broken network.
pub fn judge(links: &[(Link, Option<Outcome>)], is_test_proved: bool) -> Option<Verdict> {
    let with = |wanted: &Outcome| -> Vec<Link> {
        let found = links
            .iter()
            .filter(|(_, outcome)| outcome.as_ref() == Some(wanted));
        found.map(|(link, _)| link.clone()).collect()
    };
    let failed = with(&Outcome::Failed);
    if !failed.is_empty() && !with(&Outcome::Passed).is_empty() {
        return Some(Verdict::SomeFail(failed));
    }
    if links.iter().any(|(_, outcome)| outcome.is_none()) {
        return None;
    }
    if failed.len() == links.len() && is_test_proved {
        return Some(Verdict::AllFail(Few::of(&failed)));
    }
    if !failed.is_empty() {
        return Some(Verdict::Unknown(Few::of(&failed), LinkDoubt::NoLinkPassed));
    }
    let doubtful = links.iter().find_map(|(_, outcome)| match outcome {
        Some(Outcome::Unknown(doubt)) => Some(doubt.clone()),
        _ => None,
    });
    Some(doubtful.map_or(Verdict::Passed, |doubt| {
        Verdict::Unknown(Few::of(&with(&Outcome::Unknown(doubt.clone()))), doubt)
    }))
}
