//! When an owner is told that a start or an end is near.

use jiff::Timestamp;

use crate::decide::Change;
use crate::pool::Calendar;
use crate::reservation::{State, Summary};
use crate::settings::Notifications;

/// A time that was near from the beginning needs no reminder, and one that moves gets another only
/// if it moves a good way.
pub fn reminder(
    summary: &Summary,
    calendar: &Calendar,
    settings: &Notifications,
    now: Timestamp,
) -> Option<Change> {
    let (known_since, due_at, lead) = match &summary.state {
        // An array tells only of its end.
        _ if summary
            .job
            .as_ref()
            .is_some_and(|job| job.task.is_some() || job.stop.is_some()) =>
        {
            return None;
        }
        State::Queued { .. } => (
            summary.created_at,
            calendar.slot_of(summary)?.promise,
            settings.starts_soon,
        ),
        State::Active { lease, .. } => (lease.started_at, lease.expires_at, settings.ends_soon),
        State::Refused { .. } | State::Preparing { .. } | State::Ended { .. } => return None,
    };
    let is_near = now < due_at && due_at <= now + lead;
    let is_news =
        known_since + lead < due_at && summary.reminded_of.is_none_or(|told| told + lead <= due_at);
    (is_near && is_news).then_some(Change::Remind(due_at))
}
