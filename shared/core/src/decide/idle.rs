//! What idleness does to a record.

use jiff::{SignedDuration, Timestamp};

use super::draft::Draft;
use crate::activity::{Activity, IdleWarning, Keep};
use crate::facts::{Code, Event, Few, Warning};
use crate::ids::OwnerId;
use crate::reservation::{Ending, Status};

/// What the idle policy calls for. `waiting` are the users who would start sooner.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum IdleStep {
    /// The reclaim, if there is to be one, comes this long after the warning.
    Warn {
        waiting: Few<String>,
        delay: Option<SignedDuration>,
    },
    CallOff,
    Reclaim {
        waiting: Few<String>,
    },
}

pub(super) fn record_activity(draft: &mut Draft, activity: Activity, step: Option<IdleStep>) {
    let summary = &mut draft.record.summary;
    if summary.status() != Status::Active {
        return;
    }
    summary.activity = Some(activity);
    let idle_for = activity.idle_for();
    match step {
        None => {}
        Some(IdleStep::Warn { waiting, delay }) => {
            let reclaim_at = delay.map(|delay| draft.now + delay);
            let had_deadline = summary
                .idle_warning
                .is_some_and(|warning| warning.reclaim_at.is_some());
            summary.idle_warning = Some(IdleWarning {
                at: draft.now,
                reclaim_at,
            });
            summary.shell_revision += 1;
            let has_disk = summary.resources.disk.is_some();
            let id = summary.id.clone();
            draft.warn(Warning::Idle {
                id,
                idle_for,
                waiting,
                reclaim_at,
                has_disk,
                is_deadline_withdrawn: had_deadline && reclaim_at.is_none(),
            });
        }
        Some(IdleStep::CallOff) => {
            let was_warned = withdraw_warning(draft);
            if was_warned {
                draft.log(Event::IdleWarningWithdrawn, None);
            }
        }
        // Released clients know no other status for an end that nobody asked for.
        Some(IdleStep::Reclaim { waiting }) => draft.end(
            Ending::Expired,
            Event::Reclaimed { idle_for, waiting },
            None,
        ),
    }
}

pub(super) fn keep(draft: &mut Draft, until: Timestamp, total: SignedDuration, by: &OwnerId) {
    draft.record.summary.keep = Some(Keep { until, total });
    withdraw_warning(draft);
    draft.log(Event::Kept { until }, Some(by));
}

/// Says whether there was one.
fn withdraw_warning(draft: &mut Draft) -> bool {
    let record = &mut draft.record;
    record.notices.retain(|notice| notice.code != Code::Idle);
    let was_warned = record.summary.idle_warning.take().is_some();
    record.summary.shell_revision += u32::from(was_warned);
    was_warned
}
