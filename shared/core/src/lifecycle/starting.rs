//! While a reservation is `preparing`, when trouble costs at most an attempt.

use jiff::{SignedDuration, Timestamp};

use super::blame::{self, PullFailure, is_bare_back_off, pull_failure};
use super::efa_verdict::{checked, efa_fault, quarantine};
use super::observed::{Member, Observed, PodState, PodView};
use super::step::Step;
use super::{job, link_verdict};
use crate::decide::{Blame, Change, FailedAttempt};
use crate::facts::{Failure, Progress, Stage};
use crate::reservation::{Allocation, State, Summary};
use crate::settings::Timing;
use crate::text::{printable, shortened};

/// A start that is quicker than this needs no progress report, which would cost a write.
const QUIET_START: SignedDuration = SignedDuration::from_secs(4);

pub(super) fn next_step(
    summary: &Summary,
    allocation: &Allocation,
    seen: Observed,
    timing: &Timing,
    now: Timestamp,
) -> Step {
    let members = seen.members(&allocation.seats).collect();
    let attempt = Attempt {
        summary,
        allocation,
        members,
        seen,
        timing,
        now,
    };
    (attempt.fail_for_own_image())
        .or_else(|| attempt.fail_for_a_member())
        .or_else(|| attempt.fail_for_a_link())
        .or_else(|| job::failed_start(&attempt.members).map(Step::Update))
        .or_else(|| attempt.mark_ready())
        .or_else(|| attempt.create_missing_pods())
        .or_else(|| attempt.fail_for_slowness())
        .or_else(|| attempt.report_progress())
        .unwrap_or(Step::Nothing)
}

/// Whether to ask the pod itself if a login has worked, which Kubernetes reports a second later.
///
/// Only a pod on the host network can be reached before then: a NodePort leads to a pod some time
/// after the pod is seen running. A shell that is slow to start is left to its probe.
pub fn is_worth_awaiting_login(summary: &Summary, pod: &PodView) -> bool {
    let State::Preparing { allocation } = &summary.state else {
        return false;
    };
    let progress = allocation.progress.as_ref();
    matches!(allocation.seats.as_slice(), [seat] if seat.on_host_network())
        && pod.state == PodState::Starting(Stage::StartingShell)
        && pod.restarts == 0
        && progress.is_none_or(|known| known.stage != Stage::StartingShell)
}

struct Attempt<'a> {
    summary: &'a Summary,
    allocation: &'a Allocation,
    members: Vec<Member<'a>>,
    seen: Observed<'a>,
    timing: &'a Timing,
    now: Timestamp,
}

impl<'a> Attempt<'a> {
    /// No other host would do better with the user's image, so there is no second attempt.
    fn fail_for_own_image(&self) -> Option<Step> {
        let mut with_own_image = self
            .members
            .iter()
            .filter(|member| self.is_own_image(member));
        let failure = with_own_image.find_map(|member| self.bad_image(member))?;
        Some(Step::Update(Change::Fail(failure)))
    }

    fn fail_for_a_member(&self) -> Option<Step> {
        let depth = self.allocation.efa_check.depth;
        let mode = self.summary.resources.efa;
        let change = self.failed_attempt(|member| {
            efa_fault(member, depth, mode).or_else(|| self.fault(member))
        })?;
        let until = self.now + self.timing.quarantine;
        let quarantines: Vec<_> = self
            .members
            .iter()
            .filter_map(|member| quarantine(member, depth, until))
            .collect();
        Some(if quarantines.is_empty() {
            Step::Update(change)
        } else {
            Step::Quarantine(quarantines, change)
        })
    }

    fn fail_for_a_link(&self) -> Option<Step> {
        let verdict = link_verdict::verdict(&self.members, self.allocation)?;
        let attempt =
            link_verdict::failed_attempt(verdict, &self.members, self.summary.resources.efa)?;
        Some(Step::Update(Change::FailAttempt(attempt)))
    }

    fn mark_ready(&self) -> Option<Step> {
        let are_all_ready = self
            .members
            .iter()
            .all(|member| member.state() == Some(&PodState::Ready));
        are_all_ready.then(|| {
            let of_links = link_verdict::verdict(&self.members, self.allocation);
            Step::MarkReady(checked(&self.members, self.allocation, of_links))
        })
    }

    fn create_missing_pods(&self) -> Option<Step> {
        if !self
            .members
            .iter()
            .any(|member| matches!(member.state(), None | Some(PodState::Gated)))
        {
            return None;
        }
        let limit = self.timing.start_limit;
        if self.allocation.launched_at.is_some()
            || !self
                .seen
                .has_lasted(self.allocation.granted_at, limit, self.now)
        {
            return Some(Step::Apply);
        }
        let cause = Failure::PodsNotCreated { limit };
        Some(Step::Update(Change::FailAttempt(FailedAttempt {
            hosts: Vec::new(),
            cause,
            blame: Blame::Installation,
        })))
    }

    fn fail_for_slowness(&self) -> Option<Step> {
        if !self.seen.has_lasted(
            self.allocation.launched_at?,
            self.timing.start_limit,
            self.now,
        ) {
            return None;
        }
        let progress = self.progress();
        // Members that wait for their peers are not to blame for the one that is furthest behind.
        let change = self.failed_attempt(|member| {
            let (stage, _) = stage(member)?;
            (stage == progress.stage).then(|| self.too_slow(member, &progress))
        });
        Some(change.map_or(Step::Nothing, Step::Update))
    }

    fn report_progress(&self) -> Option<Step> {
        let progress = self.progress();
        let known = self.allocation.progress.as_ref();
        let is_news = self.allocation.launched_at.is_none()
            || known.is_none_or(|known| adds_to(&progress, known));
        let is_worth_a_write =
            progress.detail.is_some() || self.allocation.granted_at + QUIET_START <= self.now;
        (is_news && is_worth_a_write).then_some(Step::Update(Change::Progress(progress)))
    }

    /// One member's fault ends the attempt for all. The hosts of members with the same blame share
    /// it.
    fn failed_attempt(
        &self,
        fault: impl Fn(&Member<'a>) -> Option<(Failure, Blame)>,
    ) -> Option<Change> {
        let (cause, blame) = self.members.iter().find_map(&fault)?;
        let alike = self
            .members
            .iter()
            .filter(|member| fault(member).is_some_and(|(_, its_blame)| its_blame == blame));
        let hosts = alike.map(Member::host).collect();
        Some(Change::FailAttempt(FailedAttempt {
            hosts,
            cause,
            blame,
        }))
    }

    /// Whether the container that holds the member up runs an image that the user chose.
    fn is_own_image(&self, member: &Member) -> bool {
        self.allocation.has_own_image && member.pod.is_some_and(|pod| !pod.is_check_failing)
    }

    /// The stored progress, if it is at this stage and has been for this long.
    fn stuck_at(&self, stage: Stage, limit: SignedDuration) -> Option<&'a Progress> {
        let known = self.allocation.progress.as_ref()?;
        (known.stage == stage && self.seen.has_lasted(known.reached_at, limit, self.now))
            .then_some(known)
    }

    /// A pull error that has outlasted its limit. While the kubelet only says that it backs off,
    /// the stored error counts.
    fn pull_error(&self, member: &Member<'a>) -> Option<&'a str> {
        let PodState::ImageError(current) = member.state()? else {
            return None;
        };
        let stored = self
            .stuck_at(Stage::ImageError, self.timing.image_error_limit)?
            .detail
            .as_ref()?;
        Some(if is_bare_back_off(current) {
            stored
        } else {
            current
        })
    }

    fn bad_image(&self, member: &Member<'a>) -> Option<Failure> {
        if let PodState::UnusableImage(error) = member.state()? {
            return Some(Failure::UnusableImage {
                error: error.clone(),
            });
        }
        let error = self.pull_error(member)?;
        (pull_failure(error) == PullFailure::NoSuchImage).then(|| Failure::NoSuchImage {
            error: error.to_owned(),
        })
    }

    fn fault(&self, member: &Member<'a>) -> Option<(Failure, Blame)> {
        if let Some(loss) = member.loss() {
            let is_by_its_node =
                !member.vanished && matches!(member.state(), Some(PodState::Stopped(_)));
            return Some((
                loss,
                if is_by_its_node {
                    Blame::Host
                } else {
                    Blame::NotTheHost
                },
            ));
        }
        // The user's own image has been ruled out, so this image is the operator's.
        if let Some(cause) = self.bad_image(member) {
            return Some((cause, Blame::Installation));
        }
        if let Some(error) = self.pull_error(member) {
            let has_failed_before = !self.summary.avoid.is_empty();
            let blame = pull_failure(error).blame(self.is_own_image(member), has_failed_before);
            return Some((
                Failure::PullFailed {
                    host: member.host(),
                    error: error.to_owned(),
                },
                blame,
            ));
        }
        match member.state()? {
            PodState::Crashing(error) => {
                let blame = if self.is_own_image(member) {
                    Blame::Unclear
                } else {
                    Blame::Host
                };
                Some((
                    Failure::PodCrashing {
                        host: member.host(),
                        error: error.clone(),
                    },
                    blame,
                ))
            }
            PodState::Unschedulable(error) => {
                self.stuck_at(Stage::Unschedulable, self.timing.unschedulable_limit)?;
                let blame = blame::unschedulable(error, self.allocation.home.is_some());
                Some((
                    Failure::Unschedulable {
                        host: member.host(),
                        error: error.clone(),
                    },
                    blame,
                ))
            }
            _ => None,
        }
    }

    fn too_slow(&self, member: &Member, progress: &Progress) -> (Failure, Blame) {
        let has_disk = self.allocation.home.is_some();
        let blame = match progress.stage {
            // The scheduler has not even refused it. It also waits like this for a volume to be
            // provisioned.
            Stage::Scheduling if has_disk => Blame::NotTheHost,
            Stage::Scheduling => Blame::Installation,
            Stage::MountingVolumes if has_disk || !self.allocation.pods.mounts.is_empty() => {
                Blame::Unclear
            }
            Stage::PullingImage | Stage::StartingShell if self.is_own_image(member) => {
                Blame::Unclear
            }
            _ => Blame::Host,
        };
        (
            Failure::SlowStart {
                host: member.host(),
                limit: self.timing.start_limit,
                progress: progress.clone(),
            },
            blame,
        )
    }

    /// A group's stage is that of a member with an error, or else that of its slowest member.
    fn progress(&self) -> Progress {
        let worst = self
            .members
            .iter()
            .filter_map(stage)
            .min_by_key(|(stage, error)| (error.is_none(), *stage));
        let (stage, error) = worst.unwrap_or((Stage::Scheduling, None));
        let known = self
            .allocation
            .progress
            .as_ref()
            .filter(|known| known.stage == stage);
        Progress {
            stage,
            detail: error.map(|error| shortened(&printable(error), 1000)),
            reached_at: known.map_or(self.now, |known| known.reached_at),
        }
    }
}

fn stage<'a>(member: &Member<'a>) -> Option<(Stage, Option<&'a str>)> {
    match member.state() {
        None | Some(PodState::Gated) => Some((Stage::Scheduling, None)),
        Some(PodState::Starting(stage)) => Some((*stage, None)),
        Some(PodState::Unschedulable(error)) => Some((Stage::Unschedulable, Some(error))),
        Some(PodState::ImageError(error)) => Some((Stage::ImageError, Some(error))),
        _ => None,
    }
}

/// Whether the progress is a new stage, or the first word on why a pull fails.
fn adds_to(progress: &Progress, known: &Progress) -> bool {
    let is_vague = |progress: &Progress| progress.detail.as_deref().is_some_and(is_bare_back_off);
    progress.stage != known.stage || is_vague(known) && !is_vague(progress)
}
