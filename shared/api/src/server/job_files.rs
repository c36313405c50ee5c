//! Grants for the bucket: to upload a folder, and to read a try's logs and results.

use axum::Json;
use berth_core::decide::job::task_meant;
use berth_core::facts::{JobError, Refusal};
use berth_core::job::objects;
use berth_core::request::checked_job_id;
use berth_engine::{Bucket, EngineError, UploadForm};
use serde::Deserialize;
use utoipa::IntoParams;

use super::call::{Call, PathParam, Query};
use super::jobs::{Id, look_up, tries_of_task};
use super::problem::{Failure, Reply};
use super::refusal::HttpRefusal;
use crate::job::{File, Files, FolderGrant};

/// A URL with a session token takes about 2 KB.
const FILES_ON_A_PAGE: u16 = 500;
const LONGEST_NAME: usize = 100;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub(super) struct Options {
    /// The task's index. It is required for an array.
    task: Option<u32>,
    /// The try's number, from 1. The default is the latest try.
    #[serde(rename = "try")]
    try_number: Option<u32>,
    /// List only the files whose names begin with this.
    #[serde(default)]
    prefix: String,
    /// List only the files whose names sort after this one.
    after: Option<String>,
}

/// List the logs and results of one try of a job, each with a URL to download it.
#[utoipa::path(
    get,
    path = "/v1/jobs/{id}/files",
    operation_id = "list_job_files",
    params(Id, Options),
    responses(
        (status = 200, description = "One page of the files that are stored so far.", body = Files),
    ),
)]
pub(super) async fn files(
    call: Call,
    PathParam(id): PathParam,
    Query(options): Query<Options>,
) -> Reply<Files> {
    let job = look_up(id, &call).await?;
    for (field, name) in [
        ("prefix", Some(&options.prefix)),
        ("after", options.after.as_ref()),
    ] {
        if name.is_some_and(|name| !is_plain(name)) {
            return Err(HttpRefusal::BadFileName { field }.into());
        }
    }
    let tries = tries_of_task(&job, task_meant(&job, options.task)?, &call).await?;
    let chosen = tries
        .iter()
        .rfind(|one| options.try_number.is_none_or(|number| number == one.number));
    let chosen = chosen.ok_or(Refusal::from(JobError::NoSuchTry))?;

    let top = objects::try_prefix(&job.owner, &job.id, &chosen.reservation);
    let bucket = bucket(&call)?;
    let prefix = format!("{top}{}", options.prefix);
    let after = options.after.map(|after| format!("{top}{after}"));
    let page = bucket
        .list(&prefix, after.as_deref(), FILES_ON_A_PAGE)
        .await
        .map_err(EngineError::Bucket)?;
    let mut files = Vec::new();
    for (key, bytes) in page.objects {
        if let Some(name) = key.strip_prefix(&top).filter(|name| is_plain(name)) {
            let url = bucket
                .download_url(&key, None)
                .await
                .map_err(EngineError::Bucket)?;
            files.push(File {
                name: name.to_owned(),
                bytes,
                url,
            });
        }
    }
    Ok(Json(Files {
        files,
        has_more: page.has_more,
    }))
}

/// A pod can store any key under its prefix, and a URL with `..` in it would name another's file.
fn is_plain(name: &str) -> bool {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "-./".contains(c);
    name.len() <= LONGEST_NAME && name.chars().all(is_allowed) && !name.contains("..")
}

/// Get a signed form to upload a folder, which any of the caller's jobs can then name in
/// `folder_id`.
#[utoipa::path(
    post,
    path = "/v1/folders/{id}/grant",
    params(("id" = String, Path, description = "A new id of the caller's choice, such as a UUID.")),
    responses(
        (
            status = 200,
            description = "The form, which is valid for up to an hour.",
            body = FolderGrant,
        ),
    ),
)]
pub(super) async fn grant_folder(call: Call, PathParam(id): PathParam) -> Reply<FolderGrant> {
    let prefix = objects::folder_prefix(&call.caller.owner, &checked_job_id("folder_id", id)?);
    let form = bucket(&call)?.upload_form(&prefix, None).await;
    let UploadForm { url, fields } = form.map_err(EngineError::Bucket)?;
    Ok(Json(FolderGrant {
        url,
        fields,
        prefix,
    }))
}

fn bucket(call: &Call) -> Result<&dyn Bucket, Failure> {
    Ok(call
        .service
        .bucket
        .as_deref()
        .ok_or(HttpRefusal::NoBucket)?)
}
