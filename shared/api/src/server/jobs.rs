//! Submitting, listing, showing and cancelling jobs.

use std::cmp::Reverse;

use axum::Json;
use axum::http::StatusCode;
use berth_core::decide::job::{JobSubmission, Template, task_meant};
use berth_core::job;
use berth_core::request::{Body, Message, checked_job_id};
use berth_engine::Reserved;
use serde::Deserialize;
use utoipa::IntoParams;

use super::call::{BodyText, Call, PathParam, Query};
use super::problem::{Failure, Reply};
use super::refusal::HttpRefusal;
use super::reservations::with_cluster_gpu_types;
use crate::job::{Job, JobCancellation, Jobs, NewJob, Tries, Try};

const LARGEST_PAGE: u16 = 200;
const LONGEST_CURSOR: usize = 200;
/// More than any one task has.
const TRIES_ON_A_PAGE: u16 = 500;

#[derive(IntoParams)]
#[into_params(parameter_in = Path)]
#[expect(dead_code, reason = "it only describes the path")]
pub(super) struct Id {
    /// The job's whole id.
    id: String,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub(super) struct SubmitOptions {
    /// Answer as the real call would, and store nothing. False by default.
    #[serde(default)]
    dry_run: bool,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub(super) struct ListOptions {
    /// List every user's jobs. For admins. False by default.
    #[serde(default)]
    everyone: bool,
    /// List only the jobs that have not ended. False by default.
    #[serde(default)]
    open: bool,
    /// The most jobs on one page. The default is 100.
    #[param(minimum = 1, maximum = 200)]
    limit: Option<u16>,
    /// The `next_cursor` of the previous page. Leave it out for the first page.
    cursor: Option<String>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub(super) struct TryOptions {
    /// List only the tries of the task with this index.
    task: Option<u32>,
    /// The `next_cursor` of the previous page. Leave it out for the first page.
    cursor: Option<String>,
}

/// Submit a job.
#[utoipa::path(
    post,
    path = "/v1/jobs",
    operation_id = "submit_job",
    request_body = NewJob,
    params(
        SubmitOptions,
        (
            "Idempotency-Key" = Option<String>,
            Header,
            nullable = false,
            description = "Makes the request idempotent, in place of `job_id`.",
        ),
    ),
    responses(
        (status = 201, description = "The new job.", body = Job),
        (
            status = 200,
            description = "The existing job for a repeat, or a dry run's preview.",
            body = Job,
        ),
    ),
)]
pub(super) async fn submit(
    call: Call,
    Query(SubmitOptions { dry_run }): Query<SubmitOptions>,
    BodyText(body): BodyText,
) -> Result<(StatusCode, Json<Job>), Failure> {
    let Message { user_id, command } = Body::parse(&body)?.into_job()?;
    let call = call.with_user_id(user_id.as_deref());
    let submission = JobSubmission::new(command, &call.message_id, call.caller.clone());
    if dry_run {
        return Ok((StatusCode::OK, preview(&submission, &call).await?));
    }
    let (status, job) = match call.service.submit(&submission, &call.settings).await? {
        Reserved::New(job) => (StatusCode::CREATED, job),
        Reserved::Repeat(job) => (StatusCode::OK, job),
        Reserved::IdTaken => return Err(submission.id_taken().into()),
    };
    match refusal_of(&job, &submission, &call).await? {
        Some(failure) => Err(failure.recorded_as_job(&job.id)),
        None => Ok((status, present(&job, &call).await?)),
    }
}

async fn preview(submission: &JobSubmission, call: &Call) -> Reply<Job> {
    match call.service.check_job(submission, &call.settings).await? {
        Reserved::New((job, template)) => match refusal_of(&job, submission, call).await? {
            Some(failure) => Err(failure),
            None => Ok(Json(Job::whole(&job, template, &[], &call.caller))),
        },
        Reserved::Repeat((job, template)) => match refusal_of(&job, submission, call).await? {
            Some(failure) => Err(failure.recorded_as_job(&job.id)),
            None => with_tries(&job, template, call).await,
        },
        Reserved::IdTaken => Err(submission.id_taken().into()),
    }
}

/// The reply for a job that was refused when it was submitted.
async fn refusal_of(
    job: &job::Job,
    submission: &JobSubmission,
    call: &Call,
) -> Result<Option<Failure>, Failure> {
    let Some(refusal) = job.reason.clone().filter(|_| job.is_refused()) else {
        return Ok(None);
    };
    let request = submission.request.as_ref().ok();
    let gpu_type = request.map(|request| request.hosts.gpu_type.as_str());
    Ok(Some(with_cluster_gpu_types(refusal, gpu_type, call).await?))
}

/// List the caller's jobs, newest first.
#[utoipa::path(
    get,
    path = "/v1/jobs",
    operation_id = "list_jobs",
    params(ListOptions),
    responses((status = 200, description = "One page of jobs.", body = Jobs)),
)]
pub(super) async fn list(call: Call, Query(options): Query<ListOptions>) -> Reply<Jobs> {
    let limit = options.limit.unwrap_or(100);
    if !(1..=LARGEST_PAGE).contains(&limit) {
        return Err(HttpRefusal::BadLimit { most: LARGEST_PAGE }.into());
    }
    if options.everyone {
        call.caller.must_be_admin()?;
    }
    let owner = (!options.everyone).then_some(&call.caller.owner);
    let after = checked_cursor(&options.cursor)?;
    let (jobs, next_cursor) = if options.open {
        page_of(call.queries().live_jobs(owner).await?, after, limit.into())
    } else {
        let page = call.queries().job_page(owner, after, limit).await?;
        (page.jobs, page.next)
    };
    let jobs = jobs
        .iter()
        .map(|job| Job::summary(job, &call.caller))
        .collect();
    Ok(Json(Jobs { jobs, next_cursor }))
}

fn page_of(
    mut jobs: Vec<job::Job>,
    after: Option<&str>,
    limit: usize,
) -> (Vec<job::Job>, Option<String>) {
    let place = |job: &job::Job| format!("{:.6}#{}", job.created_at, job.id);
    jobs.retain(|job| after.is_none_or(|after| *place(job) < *after));
    jobs.sort_by_cached_key(|job| Reverse(place(job)));
    let has_more = jobs.len() > limit;
    jobs.truncate(limit);
    let next = jobs.last().filter(|_| has_more).map(place);
    (jobs, next)
}

fn checked_cursor(cursor: &Option<String>) -> Result<Option<&str>, HttpRefusal> {
    match cursor.as_deref() {
        Some(text) if text.is_empty() || text.len() > LONGEST_CURSOR => Err(HttpRefusal::BadCursor),
        cursor => Ok(cursor),
    }
}

/// Show a job. For its owner and admins.
#[utoipa::path(
    get,
    path = "/v1/jobs/{id}",
    operation_id = "show_job",
    params(Id),
    responses((status = 200, description = "The job.", body = Job)),
)]
pub(super) async fn show(call: Call, PathParam(id): PathParam) -> Reply<Job> {
    present(&look_up(id, &call).await?, &call).await
}

/// List a job's tries. For its owner and admins.
#[utoipa::path(
    get,
    path = "/v1/jobs/{id}/tries",
    operation_id = "list_tries",
    params(Id, TryOptions),
    responses((status = 200, description = "One page of tries.", body = Tries)),
)]
pub(super) async fn tries(
    call: Call,
    PathParam(id): PathParam,
    Query(options): Query<TryOptions>,
) -> Reply<Tries> {
    let job = look_up(id, &call).await?;
    let task = options
        .task
        .map(|index| task_meant(&job, Some(index)))
        .transpose()?;
    let after = checked_cursor(&options.cursor)?;
    let page = call
        .queries()
        .try_page(&job.id, task, after, TRIES_ON_A_PAGE)
        .await?;
    Ok(Json(Tries {
        tries: page.tries.iter().map(Try::from).collect(),
        next_cursor: page.next,
    }))
}

/// Cancel a job, or one task of an array.
#[utoipa::path(
    post,
    path = "/v1/jobs/{id}/cancel",
    operation_id = "cancel_job",
    request_body = Option<JobCancellation>,
    params(Id),
    responses(
        (
            status = 200,
            description = "The job, which may still be storing its results.",
            body = Job,
        ),
    ),
)]
pub(super) async fn cancel(
    call: Call,
    PathParam(id): PathParam,
    BodyText(body): BodyText,
) -> Reply<Job> {
    let Message { user_id, command } = Body::parse(&body)?.into_job_cancel(&id)?;
    let call = call.with_user_id(user_id.as_deref());
    let job = call
        .service
        .cancel_job(&command, &call.caller, &call.settings)
        .await??;
    present(&job, &call).await
}

/// Refuses anyone but the owner and admins.
pub(super) async fn look_up(id: String, call: &Call) -> Result<job::Job, Failure> {
    let id = checked_job_id("job_id", id)?;
    Ok(call.queries().look_up_job(&id, &call.caller).await??.value)
}

pub(super) async fn tries_of_task(
    job: &job::Job,
    task: u32,
    call: &Call,
) -> Result<Vec<job::Try>, Failure> {
    Ok(call
        .queries()
        .try_page(&job.id, Some(task), None, TRIES_ON_A_PAGE)
        .await?
        .tries)
}

async fn present(job: &job::Job, call: &Call) -> Reply<Job> {
    let template = call.queries().job_template(&job.id).await?;
    with_tries(job, template, call).await
}

async fn with_tries(job: &job::Job, template: Template, call: &Call) -> Reply<Job> {
    let tries = match job.array {
        Some(_) => Vec::new(),
        None => tries_of_task(job, 0, call).await?,
    };
    Ok(Json(Job::whole(job, template, &tries, &call.caller)))
}
