//! The result of a check. Field names and codes are part of the JSON output of `berth efa check`.

use berth_core::text::{printable, shortened};
use serde::Serialize;
use serde_json::Value;

use crate::judge::{self, Facts, Verdict};
use crate::manifest::{Change, Manifest};
use crate::objects::Lookup;
use crate::offer::Fleet;
use crate::sharing;
use crate::template::{self, Template};

/// Why a template has its outcome. Scripts match on these, so none is ever renamed.
#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Code {
    Ok,
    // Findings that `fix` resolves.
    EfaMissing,
    EfaTooFew,
    EfaTooMany,
    EfaUnwanted,
    EfaUnequal,
    EfaMisplaced,
    // Findings that need the user.
    EfaUnavailable,
    GpusSplit,
    TooManyGpus,
    TypesDisagree,
    // Not judged.
    NoInstanceType,
    NoRuntime,
    NoTemplate,
    OtherDevices,
    UnfilledPlaceholder,
    UnknownType,
    UnreadableCount,
}

/// Whether a template is right, is wrong, or could not be checked.
#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Ok,
    Finding,
    NotJudged,
}

/// A code for scripts, and a message for people.
#[derive(Clone, Serialize)]
pub struct Reason {
    pub code: Code,
    pub message: String,
}

impl Reason {
    pub(crate) fn append(&mut self, sentence: &str) {
        self.message += &format!(" {}", printable(sentence));
    }
}

impl Code {
    pub(crate) fn says(self, message: impl AsRef<str>) -> Reason {
        Reason {
            code: self,
            message: printable(message.as_ref()),
        }
    }

    pub(crate) fn outcome(self) -> Outcome {
        match self {
            Self::Ok => Outcome::Ok,
            Self::NoInstanceType
            | Self::NoRuntime
            | Self::NoTemplate
            | Self::OtherDevices
            | Self::UnfilledPlaceholder
            | Self::UnknownType
            | Self::UnreadableCount => Outcome::NotJudged,
            _ => Outcome::Finding,
        }
    }
}

/// The result for one pod template. All its text is safe to print.
#[derive(Serialize)]
pub struct Entry {
    pub file: String,
    pub line: usize,
    pub kind: Option<String>,
    pub namespace: Option<String>,
    pub name: Option<String>,
    /// Where the template is in its object, such as `spec.template.spec`.
    pub path: String,
    pub outcome: Outcome,
    pub reason: Reason,
    /// Whether [`crate::fix`] can resolve the finding.
    pub fixable: bool,
    #[serde(flatten)]
    pub facts: Facts,
    #[serde(skip)]
    pub changes: Vec<Change>,
}

/// Judges every template of a manifest, in the order of the file.
pub fn entries(file: &str, manifest: &Manifest, lookup: &Lookup, fleet: &Fleet) -> Vec<Entry> {
    let mut templates = template::find(lookup);
    if templates.is_empty() {
        let absence =
            Code::NoTemplate.says("The file has no pod template. Check that it is the right one.");
        templates.push(Template {
            object: &Value::Null,
            object_depth: 0,
            path: Vec::new(),
            pod: Err(absence),
        });
    }
    templates.sort_by_cached_key(|template| manifest.line(&template.path));
    let verdict = |template: &Template| match &template.pod {
        Ok(pod) => judge::judge(pod, fleet),
        Err(reason) => Verdict::without_facts(reason.clone()),
    };
    let mut verdicts: Vec<_> = templates.iter().map(verdict).collect();
    sharing::withhold_conflicts(&templates, &mut verdicts);
    templates
        .iter()
        .zip(verdicts)
        .map(|(template, verdict)| entry(file, manifest, template, verdict))
        .collect()
}

fn entry(file: &str, manifest: &Manifest, template: &Template, verdict: Verdict) -> Entry {
    let Verdict {
        mut facts,
        reason,
        changes,
    } = verdict;
    let place = changes
        .first()
        .map_or_else(|| template.path.clone(), Change::path);
    for name in &mut facts.instance_types {
        *name = printable_name(name);
    }
    let metadata = &template.object["metadata"];
    Entry {
        file: file.to_owned(),
        line: manifest.line(&place),
        kind: template.object["kind"].as_str().map(printable_name),
        namespace: metadata["namespace"].as_str().map(printable_name),
        name: metadata["name"]
            .as_str()
            .or(metadata["generateName"].as_str())
            .map(printable_name),
        path: printable(&dotted(&template.path[template.object_depth..])),
        outcome: reason.code.outcome(),
        reason,
        fixable: !changes.is_empty(),
        facts,
        changes,
    }
}

/// Truncates at the longest name that Kubernetes allows.
fn printable_name(name: &str) -> String {
    printable(&shortened(name, 253))
}

fn dotted(path: &[String]) -> String {
    let step = |step: &String| {
        if step.parse::<usize>().is_ok() {
            format!("[{step}]")
        } else {
            format!(".{step}")
        }
    };
    path.iter()
        .map(step)
        .collect::<String>()
        .trim_start_matches('.')
        .to_owned()
}
