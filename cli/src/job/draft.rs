//! Builds a job from flags and a file, for `berth run` and `berth submit`.

use anyhow::{Context, Result, ensure};
use berth_api::job::{Job, NewJob, Work};
use berth_api::reservation::Reservation;
use clap::builder::NonEmptyStringValueParser;
use serde_json::{Map, Value, json};
use uuid::Uuid;

use super::file;
use super::folder::Folder;
use crate::commands::request::{self, RequestFlags};
use crate::output::{self, tell};
use crate::remote::{Api, ApiError, Remote, WhichJob};
use crate::screen::words;
use crate::values::Hardware;

#[derive(clap::Args)]
pub struct JobOptions {
    #[command(flatten)]
    hosts: RequestFlags,
    /// Save only the files under this path or pattern, following symbolic links
    #[arg(long, value_name = "PATH")]
    results: Vec<String>,
    /// A shell command to run on every node before the job's command, such as pip install
    #[arg(long, value_name = "COMMAND")]
    setup: Option<String>,
    /// Start the job again up to N times if it loses a host
    #[arg(long, value_name = "N")]
    retries: Option<u32>,
    /// Use --retries also when the command fails or the lease runs out
    #[arg(long, value_name = "CAUSE", value_delimiter = ',', value_parser = ["failure", "timeout"])]
    retry_on: Vec<String>,
    /// Start only after the jobs with these names or ids have succeeded
    #[arg(long, value_name = "ID", value_delimiter = ',', value_parser = NonEmptyStringValueParser::new())]
    after: Vec<String>,
    /// Upload no files; the command starts in an empty folder
    #[arg(long)]
    no_folder: bool,
}

/// A job that the API would accept, and that has not been sent.
pub struct Draft {
    pub id: String,
    pub folder: Option<Folder>,
    body: Map<String, Value>,
    pub preview: Job,
}

impl JobOptions {
    /// `work` has what these options do not, and `file` what they overrule.
    pub async fn draft(
        mut self,
        hardware: Option<Hardware>,
        work: Work,
        file: Map<String, Value>,
        api: &Api<'_>,
        remote: &Remote,
    ) -> Result<Draft> {
        // A job's file says all that it needs, on anyone's machine.
        let hardware = if file.is_empty() {
            self.hosts
                .apply_defaults(hardware, &remote.config.defaults)?
        } else {
            hardware.unwrap_or_default()
        };
        let flags = NewJob {
            hosts: self.hosts.request(hardware, api, remote).await?,
            work: Work {
                setup: self.setup,
                results: self.results,
                retries: self.retries,
                retry_on: self.retry_on,
                after: self.after,
                ..work
            },
        };
        if let Some(disk) = &flags.hosts.disk_name {
            request::check_disk_name(disk, api).await?;
        }
        let mut body = file::overruled(file, &flags);
        // The client picks the id, so the request can be retried, or cancelled before the reply.
        let id = body
            .entry("job_id")
            .or_insert_with(|| Uuid::new_v4().to_string().into());
        let id = id.as_str().map_or_else(|| id.to_string(), str::to_owned);
        if let Some(after) = body.get_mut("after") {
            *after = whole_ids(after, api).await?;
        }
        // Packed now, so that edits made while the job is queued are not run.
        let folder = (!self.no_folder).then(Folder::pack).transpose()?;
        let preview = api
            .post(&["jobs"], &[("dry_run", Some("true".into()))], &body)
            .await?;
        Ok(Draft {
            id,
            folder,
            body,
            preview,
        })
    }
}

/// The API takes no names or prefixes.
async fn whole_ids(after: &Value, api: &Api<'_>) -> Result<Value> {
    let mut ids = Vec::new();
    for word in file::as_list(after) {
        let word = word
            .as_str()
            .map_or_else(|| word.to_string(), str::to_owned);
        let chosen = api
            .find_job(&WhichJob { job: Some(word) })
            .await
            .context("cannot wait for that job")?;
        ensure!(
            chosen.task.is_none(),
            "a job can wait for a whole array, and not for one task. Leave out the index."
        );
        ids.push(chosen.job.job_id);
    }
    Ok(json!(ids))
}

impl Draft {
    pub async fn check_name_is_free(
        &self,
        counts: fn(&Reservation) -> bool,
        api: &Api<'_>,
    ) -> Result<()> {
        match &self.preview.name {
            Some(name) => request::check_name_is_free(name, counts, api).await,
            None => Ok(()),
        }
    }

    pub fn tell_of_folder(&self, verb: &str) {
        if let Some(folder) = &self.folder {
            output::remark(&format!("{verb} {folder}."));
            folder.left_out.iter().for_each(|text| output::remark(text));
        }
    }

    pub async fn upload(&mut self, api: &Api<'_>) -> Result<()> {
        self.tell_of_folder("Uploading");
        if let Some(folder) = &self.folder {
            let (id, parts) = folder.upload(api).await?;
            self.body.insert("folder_id".into(), id.into());
            self.body.insert("folder_parts".into(), parts.into());
        }
        Ok(())
    }

    pub async fn submit(&self, api: &Api<'_>) -> Result<Job> {
        let submitted = api.post(&["jobs"], &[], &self.body).await;
        if submitted.as_ref().is_err_and(ApiError::is_transient) {
            tell(&format!(
                "The job {} may have been submitted. Check with `berth jobs`.",
                words::short_id(&self.id)
            ));
        }
        submitted
    }
}
