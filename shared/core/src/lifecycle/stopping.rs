//! After the end of a reservation or an attempt, until its pods are gone.

use jiff::Timestamp;

use super::job;
use super::observed::{Observed, PodState};
use super::step::Step;
use crate::decide::Change;
use crate::facts::QuarantineCause;
use crate::fleet::block::Quarantine;
use crate::reservation::{Allocation, Summary};
use crate::settings::Timing;

pub(super) fn next_step(
    summary: &Summary,
    allocation: &Allocation,
    seen: Observed,
    timing: &Timing,
    now: Timestamp,
) -> Step {
    if seen.pods.is_empty() {
        return Step::Release;
    }
    if let Some(finish) = late_results(summary, allocation, seen) {
        return Step::Update(finish);
    }
    if seen
        .pods
        .iter()
        .any(|pod| !matches!(pod.state, PodState::Terminating(_)))
    {
        return Step::DeletePods;
    }
    let cause = QuarantineCause::StuckPod {
        reservation: summary.id.clone(),
    };
    let mut quarantines = Vec::new();
    // With its node gone, no kubelet will ever confirm a pod's deletion, so there is nothing to
    // wait for.
    for pod in seen.pods {
        let seat = allocation.seat_of(pod.rank, pod.generation);
        let Some(seat) = seat.filter(|seat| !seen.vanished.contains(&seat.host)) else {
            continue;
        };
        if !pod
            .stop_by
            .is_some_and(|stop_by| seen.has_lasted(stop_by, timing.terminating_limit, now))
        {
            return Step::Nothing;
        }
        quarantines.push(Quarantine::new(&seat.host, &cause, now + timing.quarantine));
    }
    Step::ForcePods(quarantines)
}

/// A job's pods go on storing their results while they are being deleted. They may also have
/// finished unseen, just before the lease ended.
fn late_results(summary: &Summary, allocation: &Allocation, seen: Observed) -> Option<Change> {
    let job = summary.job.as_ref().filter(|job| job.stored.is_none())?;
    let members = seen
        .members(&allocation.seats)
        .filter(|member| !allocation.lost.contains(&member.rank));
    job::finish(job, &members.collect::<Vec<_>>())
}
