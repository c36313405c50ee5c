//! A manifest, as values to judge and as text to edit.

use berth_input::{Document, InputError};
use serde_json::Value;

use crate::container::{self, EFA};
use crate::syntax::{self, Node, SyntaxError};
use crate::value::{Path, child, difference, slot};
use crate::{edit, placeholder, splice};

/// Why a manifest could not be parsed.
#[derive(Debug, thiserror::Error)]
pub enum ManifestError {
    #[error(transparent)]
    Input(#[from] InputError),
    #[error("{place} is not a Kubernetes object. Check that this is the right file.")]
    NotAnObject { place: String },
    #[error("in {place}")]
    Json {
        place: String,
        source: serde_json::Error,
    },
    #[error(transparent)]
    Syntax(#[from] SyntaxError),
    #[error(
        "{0} If the file is a template for Helm, Jinja, envsubst or the like, render it first."
    )]
    Unrendered(Box<Self>),
}

/// Why a manifest could not be changed safely.
#[derive(Debug, thiserror::Error)]
pub enum FixError {
    #[error(
        "the resources on line {line} are written in a form that berth cannot edit. Edit them by \
         hand, with the counts that `berth efa check` gives."
    )]
    UnsupportedSyntax { line: usize },
    #[error(
        "the value on line {line} is shared through a YAML anchor by places that need different \
         values. Give each place its own copy, with the counts that `berth efa check` gives."
    )]
    SharedAnchor { line: usize },
}

/// One EFA count to write.
pub struct Change {
    /// The path of the container's `resources`.
    pub(crate) resources: Path,
    pub container: String,
    /// `limits` or `requests`.
    pub section: &'static str,
    /// `None` if the manifest has no count there.
    pub from: Option<u32>,
    pub to: u32,
}

impl Change {
    /// The path of the count.
    pub(crate) fn path(&self) -> Path {
        [
            &self.resources[..],
            &[self.section.to_owned(), EFA.to_owned()],
        ]
        .concat()
    }
}

/// A parsed YAML or JSON file of Kubernetes objects.
pub struct Manifest {
    /// A list of the top-level objects.
    pub(crate) values: Value,
    bytes: Vec<u8>,
    text: String,
    line_ends: Vec<usize>,
    tree: Node,
}

impl Manifest {
    /// Parses a file in any form that [`berth_input::documents`] accepts.
    pub fn parse(bytes: &[u8]) -> Result<Self, ManifestError> {
        let text = berth_input::text(bytes)?;
        let values = match values(bytes) {
            Err(error) if may_be_unrendered(&error) && placeholder::has_placeholder(&text) => {
                return Err(ManifestError::Unrendered(Box::new(error)));
            }
            values => values?,
        };
        let objects = syntax::objects(&text)?;
        Ok(Self {
            values,
            bytes: bytes.to_vec(),
            line_ends: text.match_indices('\n').map(|(at, _)| at).collect(),
            tree: Node {
                span: 0..text.len(),
                shape: syntax::Shape::Sequence(objects),
            },
            text,
        })
    }

    /// Returns the line of the last step of the path that exists.
    pub(crate) fn line(&self, path: &[String]) -> usize {
        let at = self
            .tree
            .along(path)
            .last()
            .map_or(0, |(key, _)| key.span.start);
        self.line_ends.partition_point(|end| *end < at) + 1
    }

    /// Returns the file with the changes applied. The result is parsed again, to verify that no
    /// other value changed.
    pub(crate) fn apply(&self, changes: &[&Change]) -> Result<Vec<u8>, FixError> {
        let Some(first) = changes.first() else {
            return Ok(self.bytes.clone());
        };
        let edits = self.edits(changes)?;
        // An edit that goes wrong in a file with aliases has most likely changed an anchored value.
        let wrong_at = |path: &[String]| {
            if self.tree.has_alias() {
                FixError::SharedAnchor {
                    line: self.line(path),
                }
            } else {
                self.unsupported(first)
            }
        };
        let bytes = splice::apply(&self.bytes, &self.text, &edits)
            .ok_or_else(|| wrong_at(&first.resources))?;
        let result = values(&bytes).map_err(|_| wrong_at(&first.resources))?;

        let mut expected = self.values.clone();
        for change in changes {
            let path = change.path();
            let written = path
                .iter()
                .try_fold(&result, |value, step| child(value, step));
            let written = written.filter(|value| container::count(value) == Some(change.to));
            let written = written.ok_or_else(|| wrong_at(&path))?;
            *slot(&mut expected, &path).ok_or_else(|| self.unsupported(change))? = written.clone();
        }
        match difference(&expected, &result) {
            Some(path) => Err(wrong_at(&path)),
            None => Ok(bytes),
        }
    }

    /// Returns the text edits for the changes, sorted by position.
    fn edits(&self, changes: &[&Change]) -> Result<Vec<edit::Edit>, FixError> {
        let mut edits = Vec::new();
        for change in changes {
            let resources = self.tree.along(&change.resources).pop();
            let found = resources
                .and_then(|(_, node)| edit::set(&self.text, node, change.section, change.to));
            edits.extend(found.ok_or_else(|| self.unsupported(change))?);
        }
        // Templates that share an anchor and need the same count produce the same edit.
        edits.sort();
        edits.dedup();
        Ok(edits)
    }

    fn unsupported(&self, change: &Change) -> FixError {
        FixError::UnsupportedSyntax {
            line: self.line(&change.resources),
        }
    }
}

/// A placeholder can break the syntax, or stand for a whole object.
fn may_be_unrendered(error: &ManifestError) -> bool {
    !matches!(
        error,
        ManifestError::Json { .. } | ManifestError::Input(InputError::Empty)
    )
}

fn values(bytes: &[u8]) -> Result<Value, ManifestError> {
    berth_input::documents(bytes)?
        .into_iter()
        .map(parse_object)
        .collect()
}

fn parse_object(Document { place, json }: Document) -> Result<Value, ManifestError> {
    if !json.starts_with('{') {
        return Err(ManifestError::NotAnObject { place });
    }
    serde_json::from_str(&json).map_err(|source| ManifestError::Json { place, source })
}
