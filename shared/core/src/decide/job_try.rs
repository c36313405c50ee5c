//! The changes that only a job's reservation has.

use jiff::SignedDuration;

use super::draft::Draft;
use crate::facts::{Code, Event, FallbackCause, JobStop, Warning};
use crate::ids::OwnerId;
use crate::job::{Cancel, StoredResults};
use crate::reservation::{Ending, Record, Status};

/// Longer than the kubelet's pass over its pods' volumes, during which it misses changes.
const TELL_AGAIN_AFTER: SignedDuration = SignedDuration::from_secs(4);

pub(super) fn plan_to_tell_again(draft: &mut Draft) {
    if let Some(job) = &mut draft.record.summary.job {
        job.tell_again_at = Some(draft.now + TELL_AGAIN_AFTER);
    }
}

pub(super) fn tell_again(draft: &mut Draft) {
    let summary = &mut draft.record.summary;
    if summary
        .job
        .as_mut()
        .and_then(|job| job.tell_again_at.take())
        .is_some()
    {
        summary.shell_revision += 1;
    }
}

/// Tells every node to stop its programs and store its results. The first cause holds.
pub(super) fn stop(draft: &mut Draft, stop: JobStop, by: Option<&OwnerId>) {
    let summary = &mut draft.record.summary;
    let is_group = summary.resources.nodes > 1;
    if summary.status() == Status::Active
        && let Some(job) = summary.job.as_mut().filter(|job| job.stop.is_none())
    {
        job.stop = Some(stop);
        summary.shell_revision += 1;
        draft.log(Event::JobStopping { stop, is_group }, by);
    }
}

pub(super) fn cancel(draft: &mut Draft, cancel: Cancel) {
    if draft.record.summary.status() == Status::Active && !cancel.is_forced {
        stop(draft, JobStop::Cancelled, Some(&cancel.by));
        // A try that was stopping already must not be retried either.
        if let Some(job) = &mut draft.record.summary.job
            && job.stop != Some(JobStop::Succeeded)
        {
            job.stop = Some(JobStop::Cancelled);
        }
    } else {
        draft.cancel(&cancel.by, cancel.reason);
    }
}

/// The survivors often fail before the loss is seen, so the loss replaces any cause but a cancel.
pub(super) fn lose_member(draft: &mut Draft) {
    stop(draft, JobStop::MemberLost, None);
    if let Some(job) = &mut draft.record.summary.job
        && job.stop != Some(JobStop::Cancelled)
    {
        job.stop = Some(JobStop::MemberLost);
    }
}

pub(super) fn warn_of_fallback(draft: &mut Draft, rank: u32, cause: FallbackCause) {
    if let Some(job) = &mut draft.record.summary.job {
        job.has_fallen_back = true;
        draft.warn(Warning::NcclFallback { rank, cause });
    }
}

pub(super) fn warn_of_upload(draft: &mut Draft, rank: u32, error: String) {
    if let Some(job) = &mut draft.record.summary.job {
        job.is_upload_failing = true;
        draft.warn(Warning::UploadFailing { rank, error });
    }
}

/// Ends the reservation. One that has ended, and whose pods stored their results as they stopped,
/// keeps its reason.
pub(super) fn finish(draft: &mut Draft, stop: JobStop, stored: StoredResults) {
    let record = &mut draft.record;
    let Some(job) = &mut record.summary.job else {
        return;
    };
    job.stop = Some(stop);
    job.is_upload_failing = false;
    job.stored = Some(stored);
    record
        .notices
        .retain(|notice| notice.code != Code::UploadFailing);
    if record.summary.ended_at().is_none()
        && let Some(event) = finish_event(record)
    {
        // Released clients know no other status for an end that was nobody's fault.
        let how = if stop == JobStop::Cancelled {
            Ending::Cancelled
        } else {
            Ending::Expired
        };
        draft.end(how, event, None);
    }
}

/// How a try ended, once its results are stored.
pub(super) fn finish_event(record: &Record) -> Option<Event> {
    let job = record.summary.job.as_ref()?;
    let paths = &record.workload.program.as_ref()?.results;
    let unmatched = job.stored.as_ref()?.unmatched.iter();
    Some(Event::JobFinished {
        stop: job.stop?,
        is_group: record.summary.resources.nodes > 1,
        unmatched: unmatched
            .filter_map(|place| paths.get(*place as usize).cloned())
            .collect(),
    })
}
