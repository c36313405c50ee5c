//! A short real job, which shows whether pods can reach the jobs' bucket.

use std::fs;
use std::time::Instant;

use anyhow::{Result, bail};
use berth_api::job::{Job, JobCancellation, JobState, NewJob, Work};
use berth_api::reservation::{NewReservation, Status};
use uuid::Uuid;

use super::Faults;
use super::trial::{LEASE_HOURS, is_worth_waiting};
use crate::interruptions::Interruptions;
use crate::job::destination::{Destination, Placed};
use crate::job::folder::Folder;
use crate::job::follow::Follower;
use crate::job::results::Results;
use crate::remote::{Api, Chosen, Remote};
use crate::screen::progress;

const PROBE: &str = "there and back";

/// Sends a file to a pod, and gets its copy back. `None` if it was interrupted.
pub async fn faults(gpu_type: String, remote: &Remote) -> Result<Option<Vec<String>>> {
    let api = remote.api().await?;
    let id = Uuid::new_v4().to_string();
    let outcome = Interruptions::catch()?
        .or(round_trip(gpu_type, &id, &api))
        .await;
    // This changes nothing if the job has ended, and is refused if it was never made.
    drop(
        api.cancel_job(
            &id,
            &JobCancellation {
                force: true,
                ..JobCancellation::default()
            },
        )
        .await,
    );
    outcome.transpose()
}

async fn round_trip(gpu_type: String, id: &str, api: &Api<'_>) -> Faults {
    let scratch = tempfile::tempdir()?;
    fs::write(scratch.path().join("sent"), PROBE)?;
    let (folder_id, parts) = Folder::pack_at(scratch.path().to_owned())?
        .upload(api)
        .await?;
    let request = NewJob {
        hosts: NewReservation {
            name: Some("doctor-bucket".to_owned()),
            gpu_type,
            duration_hours: Some(LEASE_HOURS),
            ..NewReservation::default()
        },
        work: Work {
            job_id: Some(id.to_owned()),
            command: "cp sent copy".to_owned(),
            folder_id: Some(folder_id),
            folder_parts: Some(parts),
            ..Work::default()
        },
    };
    let job: Job = api.post(&["jobs"], &[], &request).await?;
    let Some(its_try) = job.tries.first().cloned() else {
        bail!("the job got no reservation")
    };

    let began = Instant::now();
    let reservation = api.reservation(&its_try.reservation_id).await?;
    let reservation = progress::follow_while(api, reservation, |now| {
        is_worth_waiting(now, began.elapsed())
    })
    .await?;
    if matches!(reservation.status, Status::Queued | Status::Preparing) {
        let reason = reservation.waiting.map(|waiting| waiting.reason.message);
        return Ok(vec![format!(
            "A job did not start. {}",
            reason.unwrap_or_default()
        )]);
    }
    let mut follower = Follower::new(api, Chosen { job, task: None }, 1, None);
    follower.follow(|job, _| job.obstacle.is_some()).await?;
    let job = &follower.chosen.job;
    if job.state != JobState::Succeeded {
        let reason = job
            .obstacle
            .as_ref()
            .or(job.reason.as_ref())
            .map_or("", |note| &note.message);
        return Ok(vec![format!("A job did not succeed. {reason}")]);
    }
    let results = Results {
        api,
        job,
        its_try: &its_try,
    };
    results
        .fetch(
            &Destination::merging(scratch.path(), None, id),
            &mut Placed::default(),
        )
        .await?;
    let has_come_back =
        fs::read(scratch.path().join("copy")).is_ok_and(|copy| copy == PROBE.as_bytes());
    let fault = "A job's results are not in the stack's bucket. Check jobs.s3_endpoint.";
    Ok(Vec::from_iter((!has_come_back).then(|| fault.to_owned())))
}
