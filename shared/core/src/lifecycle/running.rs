//! While a reservation is `active`, when the user's work is on the hosts and only a definite loss
//! ends anything.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::job;
use super::observed::{Member, Observed, PodState};
use super::step::Step;
use crate::decide::Change;
use crate::facts::{Failure, Warning};
use crate::reservation::{Allocation, Summary};

pub(super) fn next_step(
    summary: &Summary,
    allocation: &Allocation,
    seen: Observed,
    now: Timestamp,
) -> Step {
    let members = seen
        .members(&allocation.seats)
        .filter(|member| !allocation.lost.contains(&member.rank));
    let members: Vec<_> = members.collect();
    if let Some(change) = losses(&members, allocation) {
        return Step::Update(change);
    }
    if members
        .iter()
        .filter_map(|member| member.pod)
        .any(|pod| pod.shell_revision < summary.shell_revision)
    {
        return Step::Refresh;
    }
    let restart = members
        .iter()
        .find_map(|member| restart(member, allocation));
    restart
        .or_else(|| job::next_change(summary.job.as_ref()?, &members, now))
        .map_or(Step::Nothing, Step::Update)
}

/// A group runs on until its last member is lost.
fn losses(members: &[Member], allocation: &Allocation) -> Option<Change> {
    let losses: BTreeMap<_, _> = members
        .iter()
        .filter_map(|member| Some((member.rank, loss(member)?)))
        .collect();
    let cause = losses.values().next()?.clone();
    if losses.len() == members.len() {
        return Some(Change::Fail(cause));
    }
    let ranks = allocation
        .lost
        .iter()
        .chain(losses.keys())
        .copied()
        .collect();
    Some(Change::MembersLost { ranks, cause })
}

fn loss(member: &Member) -> Option<Failure> {
    // Its results are safe, even if its node has gone since.
    if member.state() == Some(&PodState::Completed) {
        return None;
    }
    // A gated pod here is a stalled invocation's copy of one that has gone.
    let is_gone = matches!(member.state(), None | Some(PodState::Gated));
    member.loss().or_else(|| {
        is_gone.then(|| Failure::PodDeleted {
            host: member.host(),
        })
    })
}

fn restart(member: &Member, allocation: &Allocation) -> Option<Change> {
    let reported = allocation
        .restarts
        .get(&member.rank)
        .copied()
        .unwrap_or_default();
    let pod = member.pod.filter(|pod| pod.restarts > reported)?;
    let host = member.host();
    let restarts = pod.restarts;
    let warning = match pod.last_exit.as_deref() {
        Some("OOMKilled") => Warning::OutOfMemory {
            host,
            memory_mib: member.seat.memory_mib,
            restarts,
        },
        _ => Warning::Restarted {
            host,
            exit_reason: pod.last_exit.clone(),
            restarts,
        },
    };
    Some(Change::Restarted {
        rank: member.rank,
        restarts,
        warning,
    })
}
