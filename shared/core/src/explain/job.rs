//! Sentences about jobs.

use super::lists::listed;
use crate::facts::{Code, Few, JobError, JobNews, JobStop, Note};
use crate::text::quoted;

fn stop(cause: JobStop, is_group: bool) -> (Code, String) {
    let on_node = |rank| {
        if is_group {
            format!(" on node {rank}")
        } else {
            String::new()
        }
    };
    match cause {
        JobStop::Succeeded => (Code::CommandExited, "The command exited with 0.".to_owned()),
        JobStop::Failed { rank, status } => (
            Code::CommandExited,
            format!("The command exited with {status}{}.", on_node(rank)),
        ),
        JobStop::SetupFailed { rank, status } => (
            Code::SetupFailed,
            format!(
                "The setup exited with {status}{}, so the command did not run.",
                on_node(rank)
            ),
        ),
        JobStop::TimedOut => (
            Code::TimedOut,
            "The lease was nearly over, so the command got SIGTERM. Ask for more hours, or for \
             retries after a timeout."
                .to_owned(),
        ),
        JobStop::Cancelled => (Code::Cancelled, "It was cancelled.".to_owned()),
        JobStop::MemberLost => (
            Code::MemberLost,
            "A node was lost with its files, so the command was stopped on the others.".to_owned(),
        ),
    }
}

pub(super) fn stopping(cause: JobStop, is_group: bool) -> Note {
    let (_, cause) = stop(cause, is_group);
    Note::new(Code::JobStopping, format!("{cause} Storing the results."))
}

pub(super) fn finished(cause: JobStop, is_group: bool, unmatched: &Few<String>) -> Note {
    let (code, cause) = stop(cause, is_group);
    if unmatched.is_empty() {
        return Note::new(code, cause);
    }
    let paths = Few {
        first: unmatched.first.iter().map(|path| quoted(path)).collect(),
        omitted: unmatched.omitted,
    };
    Note::new(
        Code::ResultsUnmatched,
        format!(
            "{cause} The results path {} matched no file that it wrote, so every file that \
             changed was saved instead.",
            listed(&paths)
        ),
    )
}

pub(super) fn news(news: &JobNews) -> Note {
    match news {
        JobNews::Awaiting { jobs } => Note::new(
            Code::Dependency,
            format!("Waiting for {} to succeed.", listed(jobs)),
        ),
        JobNews::DependencyFailed { job } => Note::new(
            Code::DependencyFailed,
            format!(
                "It can never start, because {job} did not succeed. Submit it again with another \
                 after, or none."
            ),
        ),
        JobNews::ResultsUnconfirmed { stop: cause } => {
            let cause = cause
                .map(|cause| stop(cause, false).1 + " ")
                .unwrap_or_default();
            Note::new(
                Code::ResultsUnconfirmed,
                format!(
                    "{cause}The lease ended before the results were known to be stored. `berth \
                     fetch` brings any that were."
                ),
            )
        }
        JobNews::HostTrouble { warning } => Note::new(
            warning.code,
            format!(
                "{warning} If a node cannot store its results, the job keeps its hosts until its \
                 lease ends. `berth cancel --force` releases them without those results."
            ),
        ),
        JobNews::Finished {
            tasks,
            is_array,
            reason,
        } => {
            let ends = [
                (tasks.succeeded, "succeeded"),
                (tasks.failed, "failed"),
                (tasks.timed_out, "timed out"),
                (tasks.cancelled, "cancelled"),
            ];
            let ends = ends.into_iter().filter(|(tasks, _)| *tasks > 0);
            let outcome = if *is_array {
                let counts: Vec<_> = ends.map(|(tasks, how)| format!("{tasks} {how}")).collect();
                format!("The array has finished: {}.", counts.join(", "))
            } else {
                format!(
                    "The job has finished: {}.",
                    String::from_iter(ends.map(|(_, how)| how))
                )
            };
            match reason {
                Some(reason) => Note::new(reason.code, format!("{outcome} {reason}")),
                None => Note::new(Code::JobFinished, outcome),
            }
        }
        JobNews::Task { index, reason } => {
            Note::new(reason.code, format!("Task {index}: {reason}"))
        }
    }
}

pub(super) fn error(error: &JobError) -> (Code, String) {
    let code = match error {
        JobError::NotFound { .. }
        | JobError::UnknownDependency { .. }
        | JobError::NoSuchTask { .. }
        | JobError::NoSuchTry
        | JobError::TaskHasEnded { .. } => Code::NotFound,
        JobError::NotOwner { .. } => Code::Forbidden,
        JobError::IdTaken { .. } => Code::IdTaken,
        JobError::TooMany { .. } | JobError::TooManyTasks { .. } | JobError::TooManyJobs { .. } => {
            Code::OverLimit
        }
        JobError::BadId { .. }
        | JobError::NoCommand
        | JobError::BadScript { .. }
        | JobError::ListOfLines { .. }
        | JobError::BadResultsPath { .. }
        | JobError::RecursivePattern { .. }
        | JobError::BadArray { .. }
        | JobError::BadRetryCause { .. }
        | JobError::RetryCauseWithoutRetries
        | JobError::BadFolder { .. } => Code::InvalidRequest,
    };
    (code, error_sentence(error))
}

fn error_sentence(error: &JobError) -> String {
    match error {
        JobError::NotFound { id } => format!(
            "Job {} not found. Run `berth jobs` to see yours.",
            quoted(id)
        ),
        JobError::NotOwner { id } => {
            format!("The job {id} is not yours. Ask its owner or an admin.")
        }
        JobError::IdTaken { id } => {
            format!("The job_id {id} belongs to another job. Use a new one.")
        }
        JobError::BadId { field, id } => format!(
            "{field} {} must be 1 to 63 letters, digits and -_. with a letter or digit at each \
             end.",
            quoted(id)
        ),
        JobError::NoCommand => {
            "command is missing or empty. Give a line for the shell, or a list of words.".to_owned()
        }
        JobError::BadScript { field, most_kib } => format!(
            "{field} must be text of {most_kib} KiB at most, without a NUL character. Put a \
             longer script in the job's folder."
        ),
        JobError::BadResultsPath { path } => format!(
            "The results path {} must lie inside the job's folder, as out/ does, and have no line \
             break. Link to a place outside it instead.",
            quoted(path)
        ),
        JobError::TooMany { field, most } => {
            format!("The limit for {field} is {most}. Give fewer.")
        }
        JobError::BadArray {
            text,
            largest_index,
        } => format!(
            "The array {} is not like 0-99, 0-999%8 or 1,5,10-20:2, with indexes up to \
             {largest_index}.",
            quoted(text)
        ),
        JobError::TooManyTasks { most } => {
            format!("An array has at most {most} tasks. Split it into several jobs.")
        }
        JobError::BadRetryCause { cause } => format!(
            "retry_on takes failure and timeout, not {}. A lost host is always retried.",
            quoted(cause)
        ),
        JobError::RetryCauseWithoutRetries => {
            "retry_on does nothing without retries. Give their number too.".to_owned()
        }
        JobError::BadFolder { most_parts } => format!(
            "folder_id and folder_parts go together, and a folder has 1 to {most_parts} parts."
        ),
        JobError::UnknownDependency { id } => {
            format!("after names {id}, and you have no such job. Submit that job first.")
        }
        JobError::TooManyJobs { most } => format!(
            "You have {most} jobs that have not ended, which is the limit. Wait for some, or \
             submit an array."
        ),
        JobError::NoSuchTask { index: Some(index) } => format!("The job has no task {index}."),
        JobError::NoSuchTask { index: None } => {
            "The job is an array. Name one of its tasks.".to_owned()
        }
        JobError::NoSuchTry => "There is no such try, or none yet.".to_owned(),
        JobError::TaskHasEnded { index } => format!("Task {index} has already ended."),
        JobError::ListOfLines { field } => format!(
            "{field} is a list, which gives the words of one command, and its first word has a \
             space. For several commands, give one text with a line for each, as in `{field}: |`."
        ),
        JobError::RecursivePattern { path } => format!(
            "The results path {} has **, which berth does not expand. Name the folder, and all \
             that is under it is saved.",
            quoted(path)
        ),
    }
}
