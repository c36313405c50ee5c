//! The fields of the messages about jobs.

use std::path::{Component, Path};

use serde_json::Value;

use super::command::Request;
use super::fields::{Field, Fields, scalar_text};
use super::reserve::{self, Login};
use crate::facts::{JobError, MessageError, Refusal, RequiredField};
use crate::ids::JobId;
use crate::job::objects::MOST_FOLDER_PARTS;
use crate::job::{Array, Folder, Program, Retries, command_line};
use crate::names::is_label_value;

const LONGEST_SCRIPT_KIB: usize = 32;
const MOST_RESULTS_PATHS: u32 = 64;
const LONGEST_PATH: usize = 512;
const MOST_RETRIES: u32 = 100;
const MOST_DEPENDENCIES: u32 = 64;

/// A new job. `id` and `name` are read apart from the request, so that a refusal can be filed under
/// them.
#[derive(Clone, Debug)]
pub struct SubmitJob {
    pub id: Option<JobId>,
    pub name: Option<String>,
    pub request: Result<Box<JobRequest>, Refusal>,
}

/// A job, as the user wrote it.
#[derive(Clone, Debug)]
pub struct JobRequest {
    /// What each try asks for.
    pub hosts: Request,
    pub program: Program,
    pub array: Option<Array>,
    pub retries: Retries,
    pub after: Vec<JobId>,
}

#[derive(Clone, Debug)]
pub struct CancelJob {
    pub id: JobId,
    /// Only this task of an array.
    pub task: Option<u32>,
    pub reason: Option<String>,
    pub is_forced: bool,
}

/// Ids reach paths and object keys, so they are kept plain.
pub fn checked_job_id(field: &'static str, id: String) -> Result<JobId, Refusal> {
    if is_label_value(&id) {
        return Ok(id.into());
    }
    Err(JobError::BadId { field, id }.into())
}

pub(super) fn job_id(field: Field) -> Result<JobId, Refusal> {
    checked_job_id(field.name, field.word()?)
}

pub(super) fn request(fields: &mut Fields) -> Result<JobRequest, Refusal> {
    let command = fields.read(&["command"], script);
    let setup = fields.read(&["setup"], script);
    let results = fields.read(&["results"], results);
    let separate_stderr = fields.read(&["separate_stderr"], Field::flag);
    let folder = folder(fields);
    let array = fields.read(&["array"], |field| Ok(field.word()?.parse()?));
    let retries = retries(fields);
    let after = fields.read(&["after"], dependencies);
    let hosts = reserve::request(fields, Login::Optional)?;

    let is_given = |script: &String| !script.trim().is_empty();
    let request = JobRequest {
        hosts,
        program: Program {
            command: command?.filter(is_given).ok_or(JobError::NoCommand)?,
            setup: setup?.filter(is_given),
            results: results?.unwrap_or_default(),
            folder: folder?,
            separate_stderr: separate_stderr?.unwrap_or_default(),
        },
        array: array?,
        retries: retries?,
        after: after?.unwrap_or_default(),
    };
    check_booking(&request)?;
    Ok(request)
}

pub(super) fn cancel(fields: &mut Fields) -> Result<CancelJob, Refusal> {
    let id = fields.read(&["job_id"], job_id);
    let task = fields.read(&["task"], task_index);
    let reason = fields.read_unless_empty("reason");
    let is_forced = fields.read(&["force"], Field::flag);
    Ok(CancelJob {
        id: id?.ok_or(MessageError::Missing(RequiredField::JobId))?,
        task: task?,
        reason: reason?,
        is_forced: is_forced?.unwrap_or_default(),
    })
}

/// An index may be larger than any count.
fn task_index(field: Field) -> Result<u32, Refusal> {
    let index = field.value.as_u64().and_then(|index| index.try_into().ok());
    index.map_or_else(|| field.count(), Ok)
}

/// A booking takes its slot when it is submitted, so there must be just one try to make then.
fn check_booking(request: &JobRequest) -> Result<(), MessageError> {
    let second = match request.hosts.start.booked() {
        Some(_) if request.array.is_some() => "array",
        Some(_) if !request.after.is_empty() => "after",
        _ => return Ok(()),
    };
    Err(MessageError::Exclusive {
        first: "start_at",
        second,
    })
}

fn script(field: Field) -> Result<String, Refusal> {
    let line = match &field.value {
        Value::Array(words) => {
            let words: Option<Vec<_>> = words.iter().map(scalar_text).collect();
            let words = words.ok_or(MessageError::NotAListOfStrings { field: field.name })?;
            if words.len() > 1 && words[0].contains(char::is_whitespace) {
                return Err(JobError::ListOfLines { field: field.name }.into());
            }
            Some(command_line(&words))
        }
        other => scalar_text(other),
    };
    // Measured as stored, where a control character takes six bytes.
    let fits =
        |line: &String| Value::from(line.as_str()).to_string().len() <= LONGEST_SCRIPT_KIB << 10;
    let refusal = JobError::BadScript {
        field: field.name,
        most_kib: LONGEST_SCRIPT_KIB,
    };
    Ok(line
        .filter(|line| fits(line) && !line.contains('\0'))
        .ok_or(refusal)?)
}

fn results(field: Field) -> Result<Vec<String>, Refusal> {
    let paths = at_most(MOST_RESULTS_PATHS, field)?;
    let is_inside = |part: Component| matches!(part, Component::Normal(_) | Component::CurDir);
    let is_bad = |path: &&String| {
        !(1..=LONGEST_PATH).contains(&path.len())
            || path.contains(char::is_control)
            || !Path::new(path).components().all(is_inside)
    };
    if let Some(path) = paths.iter().find(|path| path.contains("**")) {
        return Err(JobError::RecursivePattern { path: path.clone() }.into());
    }
    match paths.iter().find(is_bad) {
        Some(path) => Err(JobError::BadResultsPath { path: path.clone() }.into()),
        None => Ok(paths),
    }
}

fn dependencies(field: Field) -> Result<Vec<JobId>, Refusal> {
    let mut ids = at_most(MOST_DEPENDENCIES, field)?;
    ids.sort();
    ids.dedup();
    ids.into_iter()
        .map(|id| checked_job_id("after", id))
        .collect()
}

fn at_most(most: u32, field: Field) -> Result<Vec<String>, Refusal> {
    let name = field.name;
    let texts = field.texts()?;
    if texts.len() > most as usize {
        return Err(JobError::TooMany { field: name, most }.into());
    }
    Ok(texts)
}

fn folder(fields: &mut Fields) -> Result<Option<Folder>, Refusal> {
    let id = fields.read(&["folder_id"], job_id);
    let parts = fields.read(&["folder_parts"], Field::count);
    match (id?, parts?) {
        (None, None) => Ok(None),
        (Some(id), Some(parts @ 1..=MOST_FOLDER_PARTS)) => Ok(Some(Folder {
            id: id.into(),
            parts,
        })),
        _ => Err(JobError::BadFolder {
            most_parts: MOST_FOLDER_PARTS,
        }
        .into()),
    }
}

fn retries(fields: &mut Fields) -> Result<Retries, Refusal> {
    let most = fields.read(&["retries"], Field::count);
    let causes = fields.read(&["retry_on"], Field::texts);
    let mut retries = Retries {
        most: most?.unwrap_or_default(),
        ..Retries::default()
    };
    if retries.most > MOST_RETRIES {
        return Err(JobError::TooMany {
            field: "retries",
            most: MOST_RETRIES,
        }
        .into());
    }
    for cause in causes?.unwrap_or_default() {
        match cause.trim().to_lowercase().as_str() {
            _ if retries.most == 0 => return Err(JobError::RetryCauseWithoutRetries.into()),
            "failure" => retries.on_failure = true,
            "timeout" => retries.on_timeout = true,
            _ => return Err(JobError::BadRetryCause { cause }.into()),
        }
    }
    Ok(retries)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::facts::Code;
    use crate::request::{Command, Message};

    fn read(fields: Value) -> Result<JobRequest, Refusal> {
        let mut body = json!({"type": "job", "gpu_type": "h100", "command": "train"});
        body.as_object_mut()
            .unwrap()
            .extend(fields.as_object().unwrap().clone());
        let Command::SubmitJob(job) = Message::parse(&body.to_string()).unwrap().command else {
            unreachable!()
        };
        job.request.map(|request| *request)
    }

    #[test]
    fn a_job_needs_only_a_type_and_a_command() {
        let job = read(json!({})).unwrap();
        assert_eq!(
            job.program,
            Program {
                command: "train".into(),
                ..Program::default()
            }
        );
        let listed =
            read(json!({"command": ["sleep", 5, "a b"], "retries": 2, "retry_on": "Timeout"}))
                .unwrap();
        assert_eq!(listed.program.command, "sleep 5 'a b'");
        assert_eq!(
            listed.retries,
            Retries {
                most: 2,
                on_failure: false,
                on_timeout: true
            }
        );
    }

    #[test]
    fn bad_fields_are_refused_by_name() {
        let booked = "2027-01-04T09:00:00Z";
        for (fields, code, words) in [
            (
                json!({"command": " "}),
                Code::InvalidRequest,
                "command is missing",
            ),
            (json!({"command": "a\0b"}), Code::InvalidRequest, "NUL"),
            (
                json!({"setup": "x".repeat(33 << 10)}),
                Code::InvalidRequest,
                "setup must be text of 32 KiB",
            ),
            (
                json!({"command": ["sleep", 0.10]}),
                Code::InvalidRequest,
                "list of strings",
            ),
            (
                json!({"command": null, "run": "x"}),
                Code::UnknownField,
                "Did you mean command?",
            ),
            (
                json!({"results": ["../up"]}),
                Code::InvalidRequest,
                "\"../up\"",
            ),
            (
                json!({"results": "/etc"}),
                Code::InvalidRequest,
                "inside the job's folder",
            ),
            (
                json!({"results": "a\nb"}),
                Code::InvalidRequest,
                "line break",
            ),
            (
                json!({"results": vec!["a"; 65]}),
                Code::OverLimit,
                "results is 64",
            ),
            (
                json!({"setup": ["pip install .", "make"]}),
                Code::InvalidRequest,
                "a line for each",
            ),
            (
                json!({"results": "**/*.pt"}),
                Code::InvalidRequest,
                "Name the folder",
            ),
            (json!({"retries": 101}), Code::OverLimit, "retries is 100"),
            (
                json!({"retry_on": "failure"}),
                Code::InvalidRequest,
                "without retries",
            ),
            (
                json!({"retries": 1, "retry_on": "oom"}),
                Code::InvalidRequest,
                "\"oom\"",
            ),
            (
                json!({"folder_id": "a"}),
                Code::InvalidRequest,
                "go together",
            ),
            (
                json!({"folder_id": "../b", "folder_parts": 1}),
                Code::InvalidRequest,
                "folder_id",
            ),
            (
                json!({"after": "a/b"}),
                Code::InvalidRequest,
                "after \"a/b\"",
            ),
            (
                json!({"array": "0-1", "start_at": booked}),
                Code::InvalidRequest,
                "start_at and array",
            ),
            (
                json!({"after": "a", "start_at": booked}),
                Code::InvalidRequest,
                "start_at and after",
            ),
        ] {
            let note = read(fields).unwrap_err().note();
            assert!(
                note.code == code && note.to_string().contains(words),
                "{note:?}"
            );
        }
    }
}
