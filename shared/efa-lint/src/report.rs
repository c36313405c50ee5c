//! The result of a check. Field names and codes are part of the JSON output of `berth efa check`.

use berth_core::text::printable;
use serde::Serialize;

use crate::judge::Facts;
use crate::manifest::Change;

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
    pub(crate) fn with_message(self, message: impl AsRef<str>) -> Reason {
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
