//! What to do next about a reservation, given its pods.
//!
//! The reservation must be read before the pods are listed, and a step taken only if it is still
//! the same. Otherwise "no pod" could mean "not created yet" where it is taken to mean "gone".

mod blame;
mod efa_verdict;
mod idle;
mod inspection;
mod job;
mod link_verdict;
mod observed;
mod reminder;
mod replacing;
mod running;
mod starting;
mod step;
mod stopping;

use jiff::Timestamp;

pub use self::blame::refused_by_cluster;
pub use self::idle::idle_changes;
pub use self::inspection::Inspection;
pub use self::observed::{CommandEnd, JobView, Observed, PodState, PodView, TransferError};
pub use self::reminder::reminder;
pub use self::starting::is_worth_awaiting_login;
pub use self::step::Step;
use crate::decide::Change;
use crate::facts::Failure;
pub use crate::facts::Stage;
use crate::reservation::{State, Summary};
use crate::settings::Settings;

/// The ending that the clock alone calls for. It needs no word from the cluster.
pub fn overdue(summary: &Summary, settings: &Settings, now: Timestamp) -> Option<Change> {
    match &summary.state {
        State::Active { lease, .. } => (lease.expires_at <= now).then_some(Change::Expire),
        State::Queued { .. } => {
            let limit = settings.limits.longest_wait;
            (summary.gives_up_at(&settings.limits)? <= now)
                .then_some(Change::Fail(Failure::WaitedTooLong { limit }))
        }
        State::Refused { .. } | State::Preparing { .. } | State::Ended { .. } => None,
    }
}

/// The next step for a reservation.
///
/// `now` is when the pods were asked for. A later time would hold an invocation's own delay against
/// a host.
pub fn next_step(summary: &Summary, seen: Observed, settings: &Settings, now: Timestamp) -> Step {
    let timing = &settings.timing;
    match &summary.state {
        State::Preparing { allocation } => {
            starting::next_step(summary, allocation, seen, timing, now)
        }
        State::Active { allocation, .. } => {
            match running::next_step(summary, allocation, seen, now) {
                Step::Nothing => replacing::next_step(summary, allocation, seen, timing, now),
                step => step,
            }
        }
        State::Queued {
            releasing: Some(allocation),
            ..
        }
        | State::Ended {
            releasing: Some(allocation),
            ..
        } => stopping::next_step(summary, allocation, seen, timing, now),
        State::Refused { .. }
        | State::Queued {
            releasing: None, ..
        }
        | State::Ended {
            releasing: None, ..
        } => Step::Nothing,
    }
}

#[cfg(test)]
mod tests;
