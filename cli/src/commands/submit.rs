//! `berth submit`.

mod file;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use berth_api::job::{Job, NewJob, Work};
use berth_api::reservation::Reservation;
use berth_core::job::command_line;
use clap::builder::NonEmptyStringValueParser;
use serde_json::{Map, Value, json};
use uuid::Uuid;

use super::SUCCESS;
use super::reserve::{self, Wanted};
use crate::job::folder::Folder;
use crate::job::follow::tell;
use crate::output::{self, Output, labelled};
use crate::remote::{Api, ApiError, Remote, WhichJob};
use crate::screen::{job as job_words, words};
use crate::values::{self, Hardware};

/// Queue a command to run in a copy of this folder, and return at once.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  berth submit h100:8 --hours 12 -- python train.py
  berth submit a10g --array 0-99%8 -- 'python sweep.py $BERTH_TASK_INDEX'
  berth submit h100 --nodes 2 --disk ckpt --retries 3 -- ./train.sh
  berth submit a10g --after train -- python eval.py
  berth submit -f job.yaml

Files that match .gitignore or .berthignore are not sent. The job needs nothing more from this \
                        machine. Come back with berth jobs, logs, wait and fetch.")]
pub struct Arguments {
    /// A model, MIG type, CPU type or instance type, and the GPUs on each host
    #[arg(value_name = "TYPE[:COUNT]", value_parser = values::hardware)]
    hardware: Option<Hardware>,
    /// A job in YAML or JSON; flags overrule it
    #[arg(short, long, value_name = "FILE")]
    file: Option<PathBuf>,
    #[command(flatten)]
    options: JobOptions,
    /// One task for each index, such as 0-99, or 0-999%8 for 8 at a time
    #[arg(long, value_name = "INDEXES", value_parser = NonEmptyStringValueParser::new())]
    array: Option<String>,
    /// Check the job and list what would be left out, and submit nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    output: Output,
    /// Runs on every node. Quote the command to use pipes, && or the job's variables
    #[arg(last = true, required_unless_present = "file")]
    command: Vec<String>,
}

impl Arguments {
    pub fn has_file(&self) -> bool {
        self.file.is_some()
    }
}

/// What `berth run` takes too.
#[derive(clap::Args)]
pub struct JobOptions {
    #[command(flatten)]
    wanted: Wanted,
    /// Save only the files under this path or pattern, following symbolic links
    #[arg(long, value_name = "PATH")]
    results: Vec<String>,
    /// A shell line that runs on every node first, such as pip install
    #[arg(long, value_name = "COMMAND")]
    setup: Option<String>,
    /// Start again up to N times after a lost host
    #[arg(long, value_name = "N")]
    retries: Option<u32>,
    /// Also retry after these
    #[arg(long, value_name = "CAUSE", value_delimiter = ',', value_parser = ["failure", "timeout"])]
    retry_on: Vec<String>,
    /// Start only once this job has succeeded
    #[arg(long, value_name = "ID", value_delimiter = ',', value_parser = NonEmptyStringValueParser::new())]
    after: Vec<String>,
    /// Send no files; the command starts in an empty folder
    #[arg(long)]
    no_folder: bool,
}

/// A job that the API would accept, and that has not been sent.
pub struct Draft {
    pub id: String,
    pub folder: Option<Folder>,
    body: Map<String, Value>,
    preview: Job,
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
            self.wanted
                .apply_defaults(hardware, &remote.config.defaults)?
        } else {
            hardware.unwrap_or_default()
        };
        let flags = NewJob {
            hosts: self.wanted.request(hardware, remote)?,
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
            reserve::check_disk_name(disk, api).await?;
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
            Some(name) => reserve::check_name_is_free(name, counts, api).await,
            None => Ok(()),
        }
    }

    fn tell_of_folder(&self, verb: &str) {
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

pub async fn run(arguments: Arguments, remote: &Remote) -> Result<ExitCode> {
    let file = arguments
        .file
        .as_deref()
        .map(file::read)
        .transpose()?
        .unwrap_or_default();
    let api = remote.api().await?;
    let work = Work {
        command: command_line(&arguments.command),
        array: arguments.array,
        ..Work::default()
    };

    let mut draft = arguments
        .options
        .draft(arguments.hardware, work, file, &api, remote)
        .await?;
    // The jobs of a sweep may share a name.
    draft
        .check_name_is_free(|other| other.job_id.is_none(), &api)
        .await?;
    if arguments.dry_run {
        draft.tell_of_folder("It would upload");
        let text = |job: &Job| {
            format!(
                "The job would be accepted, for {}. Nothing was submitted.",
                job_words::size(job)
            )
        };
        return arguments.output.show(&draft.preview, text).and(SUCCESS);
    }
    draft.upload(&api).await?;
    let job = draft.submit(&api).await?;
    arguments.output.show(&job, submitted).and(SUCCESS)
}

fn submitted(job: &Job) -> String {
    let id = job_words::handle(job);
    let mut text = format!(
        "Submitted {}, {} for up to {}.\n",
        job_words::title(job),
        job_words::size(job),
        words::hours(job.duration_hours)
    );
    text.extend(
        job.obstacle
            .iter()
            .map(|note| labelled("now", &note.message)),
    );
    text.extend(
        job.warnings
            .iter()
            .map(|note| labelled("warning", &note.message)),
    );
    text += &match job.array {
        Some(_) => labelled("tasks", &format!("berth show {id}; berth logs {id}.N")),
        None => labelled("output", &format!("berth logs {id} -f")),
    };
    text + &labelled("results", &format!("berth wait {id}; berth fetch {id}"))
}
