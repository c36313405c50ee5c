//! While a lost member of an `active` group is being replaced. Trouble ends only the replacement.

use jiff::Timestamp;

use super::efa_verdict::{checked, efa_fault, quarantine};
use super::observed::{Member, Observed, PodState, PodView};
use super::step::Step;
use crate::decide::Change;
use crate::facts::{Failure, Progress, QuarantineCause, Stage};
use crate::fleet::block::Quarantine;
use crate::reservation::{Allocation, Replacement, Summary};
use crate::settings::Timing;

pub(super) fn next_step(
    summary: &Summary,
    allocation: &Allocation,
    seen: Observed,
    timing: &Timing,
    now: Timestamp,
) -> Step {
    let mut steps = seen.members(&allocation.seats).filter_map(|member| {
        let Some(replacement) = allocation.replacements.get(&member.rank) else {
            return remove_failed(&member, allocation);
        };
        let start = ReplacementAttempt {
            summary,
            allocation,
            replacement,
            member,
            seen,
            timing,
            now,
        };
        start.next_step()
    });
    steps.next().unwrap_or(Step::Nothing)
}

/// A replacement that was given up must not come to life later, unknown to berth.
fn remove_failed(member: &Member, allocation: &Allocation) -> Option<Step> {
    let has_failed = member.seat.generation > 0 && allocation.lost.contains(&member.rank);
    (has_failed && member.pod?.stop_by.is_none()).then_some(Step::DeletePod { rank: member.rank })
}

struct ReplacementAttempt<'a> {
    summary: &'a Summary,
    allocation: &'a Allocation,
    replacement: &'a Replacement,
    member: Member<'a>,
    seen: Observed<'a>,
    timing: &'a Timing,
    now: Timestamp,
}

impl ReplacementAttempt<'_> {
    fn next_step(&self) -> Option<Step> {
        let rank = self.member.rank;
        // The new pod has the old one's name, so the old one must go first.
        if let Some(old) = self
            .seen
            .pods
            .iter()
            .find(|pod| pod.rank == rank && pod.generation < self.member.seat.generation)
        {
            return self.remove(old);
        }
        if self.replacement.former.is_some() {
            return Some(Step::Update(Change::FreeFormerSeat { rank }));
        }
        if let Some(cause) = self.fault() {
            let change = Change::ReplacementFailed { rank, cause };
            let block = quarantine(
                &self.member,
                self.allocation.efa_check.depth,
                self.now + self.timing.quarantine,
            );
            return Some(match block {
                Some(block) => Step::Quarantine(vec![block], change),
                None => Step::Update(change),
            });
        }
        match self.member.state() {
            None | Some(PodState::Gated) => Some(Step::Apply),
            Some(PodState::Ready) => {
                let checked = checked(std::slice::from_ref(&self.member), self.allocation, None);
                Some(Step::Update(Change::MemberReplaced { rank, checked }))
            }
            Some(_) => None,
        }
    }

    fn remove(&self, old: &PodView) -> Option<Step> {
        let rank = self.member.rank;
        let former = self.replacement.former.as_ref();
        if former.is_some_and(|seat| self.seen.vanished.contains(&seat.host)) {
            return Some(Step::ForcePod {
                rank,
                quarantine: None,
            });
        }
        let Some(stop_by) = old.stop_by else {
            return Some(Step::DeletePod { rank });
        };
        if !self
            .seen
            .has_lasted(stop_by, self.timing.terminating_limit, self.now)
        {
            return None;
        }
        let cause = QuarantineCause::StuckPod {
            reservation: self.summary.id.clone(),
        };
        let quarantine = former
            .map(|seat| Quarantine::new(&seat.host, &cause, self.now + self.timing.quarantine));
        Some(match quarantine {
            // The new pod would start beside the old one's programs.
            Some(block) if block.host == self.member.seat.host => {
                let cause = Failure::OldPodStuck {
                    host: self.member.host(),
                };
                Step::Quarantine(vec![block], Change::ReplacementFailed { rank, cause })
            }
            quarantine => Step::ForcePod { rank, quarantine },
        })
    }

    fn fault(&self) -> Option<Failure> {
        let member = &self.member;
        let efa_fault = efa_fault(
            member,
            self.allocation.efa_check.depth,
            self.summary.resources.efa,
        );
        if let Some(failure) = member.loss().or(efa_fault.map(|(failure, _)| failure)) {
            return Some(failure);
        }
        let since = self.replacement.since;
        let has_lasted = |limit| self.seen.has_lasted(since, limit, self.now);
        let host = member.host();
        let stage = match member.state().cloned() {
            Some(PodState::Ready) => return None,
            Some(PodState::UnusableImage(error)) => return Some(Failure::UnusableImage { error }),
            Some(PodState::Crashing(error)) => return Some(Failure::PodCrashing { host, error }),
            Some(PodState::Unschedulable(error)) if has_lasted(self.timing.unschedulable_limit) => {
                return Some(Failure::Unschedulable { host, error });
            }
            Some(PodState::ImageError(error)) if has_lasted(self.timing.start_limit) => {
                return Some(Failure::PullFailed { host, error });
            }
            Some(PodState::Starting(stage)) => stage,
            _ => Stage::Scheduling,
        };
        let limit = self.timing.start_limit;
        let progress = Progress {
            stage,
            detail: None,
            reached_at: since,
        };
        has_lasted(limit).then_some(Failure::SlowStart {
            host,
            limit,
            progress,
        })
    }
}
