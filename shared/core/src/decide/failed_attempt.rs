//! Giving up an attempt to start.

use jiff::Timestamp;

use super::draft::Draft;
use crate::facts::{Event, Failure};
use crate::fleet::block::FailedStart;
use crate::ids::HostName;
use crate::reservation::{Ending, Pause, State, Summary};
use crate::settings::Timing;

const MOST_ATTEMPTS: u32 = 3;
/// More hosts than this do not break at one moment.
const MOST_HOSTS_BLAMED: usize = 8;

/// Why an attempt is given up.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FailedAttempt {
    /// Where it went wrong.
    pub hosts: Vec<HostName>,
    pub cause: Failure,
    pub blame: Blame,
}

/// Where the evidence points.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Blame {
    /// The request avoids the hosts, and the failure counts towards their quarantine.
    Host,
    /// It may as well be the image, a registry or a volume. The request avoids the hosts, but
    /// nothing counts against them.
    Unclear,
    /// It costs an attempt and nothing more.
    NotTheHost,
    /// No other host or request would fare better. The request waits in its place, and it costs no
    /// attempt.
    Installation,
}

impl FailedAttempt {
    /// What counts against the hosts. `summary` is as it was before the failure.
    ///
    /// A request that has failed elsewhere, or a group that fails on all its hosts, is itself the
    /// likelier cause.
    pub(crate) fn failed_starts(&self, summary: &Summary, now: Timestamp) -> Vec<FailedStart> {
        let has_failed_elsewhere = summary.avoid.keys().any(|host| !self.hosts.contains(host));
        let is_whole_group = self.hosts.len() > 1 && self.hosts.len() == summary.seats().len();
        if self.blame != Blame::Host
            || has_failed_elsewhere
            || is_whole_group
            || self.hosts.len() > MOST_HOSTS_BLAMED
        {
            return Vec::new();
        }
        let failures = self.hosts.iter().map(|host| FailedStart {
            host: host.clone(),
            owner: summary.owner.clone(),
            at: now,
            cause: self.cause.to_string(),
        });
        failures.collect()
    }

    /// Sends the request back to its place in the queue, or ends it if this was its last attempt.
    pub(super) fn apply(self, draft: &mut Draft, timing: &Timing) {
        let State::Preparing { allocation } = &draft.record.summary.state else {
            return;
        };
        let back_in_queue = State::Queued {
            queued_at: draft.now,
            releasing: Some(allocation.clone()),
        };
        if matches!(
            self.cause,
            Failure::EfaFault { .. }
                | Failure::EfaUnknown { .. }
                | Failure::LinksFailed { .. }
                | Failure::LinksUnknown { .. }
        ) {
            draft.record.efa_verdict = Some(self.cause.note());
        }
        let summary = &mut draft.record.summary;
        self.assign_blame(summary, draft.now, draft.now + timing.retry_delay);
        if summary.attempts.saturating_sub(summary.excused_attempts) >= MOST_ATTEMPTS {
            let failure = Failure::TooManyAttempts {
                attempts: MOST_ATTEMPTS,
                last: Box::new(self.cause),
            };
            return draft.end(Ending::Failed, Event::Failed(failure), None);
        }
        summary.state = back_in_queue;
        draft.record.attempt_warnings.clear();
        draft.log(Event::AttemptFailed(self.cause), None);
    }

    fn assign_blame(&self, summary: &mut Summary, now: Timestamp, retry_at: Timestamp) {
        let earlier_pause = summary.pause.take();
        match self.blame {
            Blame::Host | Blame::Unclear => {
                summary
                    .avoid
                    .extend(self.hosts.iter().map(|host| (host.clone(), retry_at)));
            }
            Blame::NotTheHost => {}
            Blame::Installation => {
                let mut pause = Pause {
                    first_paused_at: now,
                    until: retry_at,
                    cause: self.cause.to_string(),
                    tried_hosts: self.hosts.clone(),
                };
                if let Some(earlier) = earlier_pause {
                    pause.first_paused_at = earlier.first_paused_at;
                    pause
                        .tried_hosts
                        .extend(earlier.tried_hosts.into_iter().take(MOST_HOSTS_BLAMED));
                }
                summary.pause = Some(pause);
                summary.excused_attempts += 1;
            }
        }
    }
}
