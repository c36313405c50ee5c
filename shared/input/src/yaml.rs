//! Converts YAML to JSON.

use berth_core::text::{printable, shortened};
use serde_json::Value;
use serde_saphyr::DuplicateKeyPolicy;
use serde_saphyr::granit_parser::{self, Event, Parser, ScalarStyle, Span};

use crate::{Document, InputError};

/// The deepest nesting that `serde_json` can parse. The schema of a custom resource can come close.
const DEEPEST_YAML: usize = 127;

/// Rejects objects that were joined without `---`, since the last object's keys would silently
/// replace the others.
pub(crate) fn check_separators(text: &str) -> Result<(), InputError> {
    let mut has_kind = false;
    for (line, number) in text.lines().zip(1..) {
        if line.starts_with("---") || line.starts_with("...") {
            has_kind = false;
        } else if line.starts_with("kind:") {
            if has_kind {
                return Err(InputError::Unseparated(number));
            }
            has_kind = true;
        }
    }
    Ok(())
}

/// Returns each YAML document as JSON. A list is replaced by its items, and an empty document is
/// skipped.
pub(crate) fn documents(
    text: &str,
    repeated_keys: DuplicateKeyPolicy,
) -> Result<Vec<Document>, InputError> {
    let values = match parse(text, repeated_keys) {
        Ok(values) => values,
        Err(error) => parse(&quote_non_json_values(text).ok_or(error)?, repeated_keys)?,
    };
    let items = values.into_iter().flat_map(|value| match value {
        Value::Array(items) => items,
        Value::Null => Vec::new(),
        value => vec![value],
    });
    Ok(items
        .zip(1..)
        .map(|(item, n)| Document {
            place: format!("item {n}"),
            json: item.to_string(),
        })
        .collect())
}

fn parse(text: &str, repeated_keys: DuplicateKeyPolicy) -> Result<Vec<Value>, InputError> {
    serde_saphyr::from_multiple_with_options(text, options(text.len(), repeated_keys))
        .map_err(|error| InputError::Yaml(printable(&shortened(&error.to_string(), 300))))
}

/// The parser's default limits reject ordinary files. Only depth and alias expansion need a limit.
fn options(length: usize, repeated_keys: DuplicateKeyPolicy) -> serde_saphyr::Options {
    let nodes = length + length.saturating_mul(100).min(1_000_000) + 100_000;
    let bytes = 2 * length + (64 << 20);
    serde_saphyr::options! {
        // `off`, `no` and `007` stay the text that the user wrote.
        strict_booleans: true,
        leading_zero_numbers_as_strings: true,
        underscored_numbers_as_strings: true,
        null_as_string: true,
        duplicate_keys: repeated_keys,
        emit_comments: false,
        with_snippet: false,
        alias_limits: serde_saphyr::alias_limits! {
            max_total_replayed_events: 2 * nodes,
            max_replay_stack_depth: DEEPEST_YAML,
        },
        budget: serde_saphyr::budget! {
            max_depth: DEEPEST_YAML,
            max_nodes: nodes,
            max_events: 2 * nodes,
            max_recorded_anchor_events: 2 * nodes,
            max_total_scalar_bytes: bytes,
            max_recorded_anchor_bytes: bytes,
            max_documents: usize::MAX,
            max_anchors: usize::MAX,
            max_aliases: usize::MAX,
            max_merge_keys: usize::MAX,
            enforce_alias_anchor_ratio: false,
        },
    }
}

/// Rewrites each value that JSON cannot represent as a string. Returns `None` if there is no such
/// value.
///
/// These are values with a tag such as `!!timestamp`, and non-finite numbers. The commit id
/// `12e45678` parses as infinity.
fn quote_non_json_values(text: &str) -> Option<String> {
    let bytes = |span: Span| Some(span.start.byte_offset()?..span.end.byte_offset()?);
    let mut result = String::new();
    let mut done = 0;
    for event in
        Parser::new_from_str_with_options(text, granit_parser::options! { emit_comments: false })
    {
        let (Event::Scalar(value, style, _, tag), span) = event.ok()? else {
            continue;
        };
        let is_non_finite = style == ScalarStyle::Plain && is_non_finite_number(&value);
        if tag.is_some_and(|tag| {
            is_non_finite || !matches!(tag.core_suffix(), Some("str" | "int" | "float" | "null"))
        }) {
            let written = bytes(span.tag_span()?)?;
            result.extend([text.get(done..written.start)?, &" ".repeat(written.len())]);
            done = written.end;
        }
        if is_non_finite {
            let written = bytes(span)?;
            result.extend([text.get(done..written.start)?, "'", &value, "'"]);
            done = written.end;
        }
    }
    (done > 0).then_some(result + text.get(done..)?)
}

fn is_non_finite_number(text: &str) -> bool {
    // YAML writes `.inf` and `.nan` where Rust has no dot.
    let number = text
        .parse::<f64>()
        .or_else(|_| text.replacen('.', "", 1).parse());
    number.is_ok_and(|number| !number.is_finite())
}
