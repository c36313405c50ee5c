//! When a job's command is stopped, and when its hosts may be released.

use jiff::Timestamp;

use super::observed::{JobView, Member, TransferError};
use crate::decide::{Blame, Change, FailedAttempt};
use crate::facts::{Failure, JobStop};
use crate::job::{JobTry, StoredResults};

/// The end of an attempt whose pod cannot get at the bucket. The command has not begun, so no work
/// is lost.
pub(super) fn failed_start(members: &[Member]) -> Option<Change> {
    members
        .iter()
        .find_map(|member| match view(member)?.error.clone()? {
            TransferError::FolderLost(error) => Some(Change::Fail(Failure::FolderLost { error })),
            TransferError::Unreachable(error) => Some(Change::FailAttempt(FailedAttempt {
                hosts: vec![member.host()],
                cause: Failure::BucketUnreachable {
                    host: member.host(),
                    error,
                },
                blame: Blame::Installation,
            })),
            TransferError::Upload(_) => None,
        })
}

/// The next change to a try that is running. `members` are those that are not lost.
pub(super) fn next_change(job: &JobTry, members: &[Member], now: Timestamp) -> Option<Change> {
    fallback(job, members)
        .or_else(|| finish(job, members))
        .or_else(|| match job.stop {
            None => stop(members).map(Change::StopJob),
            Some(_) => failing_upload(job, members),
        })
        .or_else(|| {
            job.tell_again_at
                .filter(|at| *at <= now)
                .map(|_| Change::TellPodsAgain)
        })
}

/// On one host, or without EFA, sockets are what is expected.
fn fallback(job: &JobTry, members: &[Member]) -> Option<Change> {
    if job.has_fallen_back || members.len() < 2 {
        return None;
    }
    let mut with_efa = members.iter().filter(|member| member.seat.efa.is_some());
    with_efa.find_map(|member| {
        Some(Change::WarnOfFallback {
            rank: member.rank,
            cause: view(member)?.fallback?,
        })
    })
}

fn failing_upload(job: &JobTry, members: &[Member]) -> Option<Change> {
    if job.is_upload_failing {
        return None;
    }
    members
        .iter()
        .find_map(|member| match view(member)?.error.clone()? {
            TransferError::Upload(error) => Some(Change::WarnOfUpload {
                rank: member.rank,
                error,
            }),
            TransferError::Unreachable(_) | TransferError::FolderLost(_) => None,
        })
}

/// The try's end, once every member has stored its results.
pub(super) fn finish(job: &JobTry, members: &[Member]) -> Option<Change> {
    let stop = job.stop.or_else(|| stop(members))?;
    let reports: Option<Vec<_>> = members
        .iter()
        .map(|member| view(member)?.stored.as_ref())
        .collect();
    let reports = reports?;
    // A path that one node has written to is no mistake, whatever the others have.
    let mut unmatched = reports.first()?.unmatched.clone();
    unmatched.retain(|place| {
        reports
            .iter()
            .all(|report| report.unmatched.contains(place))
    });
    let exit_status = reports.iter().filter_map(|report| report.exit_status).max();
    Some(Change::FinishJob {
        stop,
        stored: StoredResults {
            exit_status,
            unmatched,
        },
    })
}

/// A node whose command exits with 0 waits for the others, as mpirun's workers must. The first
/// failure stops them all.
fn stop(members: &[Member]) -> Option<JobStop> {
    let ends: Vec<_> = members
        .iter()
        .filter_map(|member| Some((member.rank, view(member)?.end?)))
        .collect();
    let failures = ends.iter().filter(|(_, end)| end.status != Some(0));
    match failures.min_by_key(|(_, end)| end.at) {
        Some(&(rank, end)) => Some(match end.status {
            Some(status) if end.is_in_setup => JobStop::SetupFailed { rank, status },
            Some(status) => JobStop::Failed { rank, status },
            None => JobStop::TimedOut,
        }),
        None => (ends.len() == members.len()).then_some(JobStop::Succeeded),
    }
}

fn view<'a>(member: &Member<'a>) -> Option<&'a JobView> {
    member.pod.map(|pod| &pod.job)
}
