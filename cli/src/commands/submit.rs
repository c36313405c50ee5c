//! `berth submit`.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use berth_api::job::{Job, Work};
use berth_core::job::command_line;
use clap::builder::NonEmptyStringValueParser;

use super::SUCCESS;
use crate::job::draft::JobOptions;
use crate::job::file;
use crate::output::{Output, labelled};
use crate::remote::Remote;
use crate::screen::{job as job_words, words};
use crate::values::{self, Hardware};

/// Queue a command as a job in a copy of this folder, and return at once.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  berth submit h100:8 --hours 12 -- python train.py
  berth submit a10g --array 0-99%8 -- 'python sweep.py $BERTH_TASK_INDEX'
  berth submit h100 --nodes 2 --disk ckpt --retries 3 -- ./train.sh
  berth submit a10g --after train -- python eval.py
  berth submit -f job.yaml

Files that match .gitignore or .berthignore are not sent. The job goes on if this machine is \
                        turned off. Check on it with berth jobs, logs, wait and fetch.")]
pub struct Arguments {
    /// A GPU model, MIG type, CPU type or instance type, and the number of GPUs on each host
    #[arg(value_name = "TYPE[:COUNT]", value_parser = values::hardware)]
    hardware: Option<Hardware>,
    /// A YAML or JSON file that describes the job; flags override its fields
    #[arg(short, long, value_name = "FILE")]
    file: Option<PathBuf>,
    #[command(flatten)]
    options: JobOptions,
    /// Run one task for each index, such as 0-99, or 0-999%8 for 8 at a time
    #[arg(long, value_name = "INDEXES", value_parser = NonEmptyStringValueParser::new())]
    array: Option<String>,
    /// Check the job and list the files that would not be uploaded, and submit nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    output: Output,
    /// The command to run on every node; quote it to use pipes, && or the job's variables
    #[arg(last = true, required_unless_present = "file")]
    command: Vec<String>,
}

impl Arguments {
    pub fn has_file(&self) -> bool {
        self.file.is_some()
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
            let accepted = format!(
                "The job would be accepted, for {}. Nothing was submitted.",
                job_words::size(job)
            );
            let warnings = job
                .warnings
                .iter()
                .map(|note| labelled("warning", &note.message));
            format!("{accepted}\n{}", String::from_iter(warnings))
                .trim_end()
                .to_owned()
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
