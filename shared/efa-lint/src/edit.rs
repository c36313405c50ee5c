//! Text edits that set one EFA count, in the style of the surrounding YAML or JSON.

use std::cmp::Reverse;
use std::ops::Range;

use serde_saphyr::granit_parser::StructureStyle;

use crate::container::{EFA, GPU, SECTIONS};
use crate::syntax::{Node, Shape};

/// Bytes to replace. Edits sort in the order in which they are applied.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Edit {
    pub start: usize,
    pub end: usize,
    /// Where two mappings end together, the inner one, which starts later, is continued first.
    mapping_start: Reverse<usize>,
    pub text: String,
}

/// The edits that set the count in a container's `limits` or `requests`.
pub fn set(text: &str, resources: &Node, section: &str, count: u32) -> Option<Vec<Edit>> {
    let find = |name| {
        SECTIONS
            .iter()
            .find_map(|section| resources.get(section)?.1.get(name))
    };
    let (model_key, model_value) = find(GPU).or_else(|| find(EFA))?;
    let key_quote = quote(text, model_key);
    let value_quote = quote(text, model_value.resolved());
    let is_compact =
        text.get(model_key.span.end..model_value.span.start) == Some(":") && !key_quote.is_empty();
    let space = if is_compact { "" } else { " " };
    let key = |name: &str| format!("{key_quote}{name}{key_quote}:");
    let entry = format!("{}{space}{value_quote}{count}{value_quote}", key(EFA));

    let Some((_, amounts)) = resources.get(section) else {
        let (last_key, _) = resources.entries().next_back()?;
        let name = key(section);
        let outer = indent(text, last_key);
        let inner = indent(text, model_key)
            .filter(|inner| outer.is_some_and(|outer| inner.len() > outer.len()));
        let whole = match outer.zip(inner) {
            Some((_, inner)) if is_block(resources) => format!("{name}\n{inner}{entry}"),
            Some((outer, inner)) => format!("{name} {{\n{inner}{entry}\n{outer}}}"),
            None => format!("{name}{space}{{{entry}}}"),
        };
        return append(text, resources.resolved(), &whole, space);
    };
    let replace = |old: &Node, new: String| {
        let gap = if old.span.is_empty() { " " } else { "" };
        Some(vec![edit(old.span.clone(), old, format!("{gap}{new}"))])
    };
    match amounts.get(EFA) {
        Some((_, old)) => {
            let quote = quote(text, old.resolved());
            replace(old, format!("{quote}{count}{quote}"))
        }
        None if matches!(amounts.resolved().shape, Shape::Scalar(_)) => {
            replace(amounts, format!("{{{entry}}}"))
        }
        None => append(text, amounts.resolved(), &entry, space),
    }
}

/// Adds an entry after a mapping's last. A comment stays on the line that it is about.
fn append(text: &str, mapping: &Node, entry: &str, space: &str) -> Option<Vec<Edit>> {
    let insert = |at: usize, new: String| edit(at..at, mapping, new);
    let Some((key, value)) = mapping.entries().next_back() else {
        return Some(vec![insert(mapping.span.start + 1, entry.to_owned())]);
    };
    let end = value.span.end;
    let Some(indent) = indent(text, key) else {
        return Some(vec![insert(end, format!(",{space}{entry}"))]);
    };
    let rest = text.get(end..)?.split('\n').next()?;
    let line_end = end + rest.len();
    let line = format!("\n{indent}{entry}");
    Some(match rest.split('#').next()?.trim() {
        _ if is_block(mapping) => vec![insert(line_end, line)],
        "" if rest.is_empty() => vec![insert(end, format!(",{line}"))],
        "" => vec![insert(end, ",".to_owned()), insert(line_end, line)],
        "," => vec![insert(line_end, format!("{line},"))],
        _ => vec![insert(end, format!(",{line}"))],
    })
}

fn edit(Range { start, end }: Range<usize>, within: &Node, text: String) -> Edit {
    Edit {
        start,
        end,
        mapping_start: Reverse(within.span.start),
        text,
    }
}

fn is_block(node: &Node) -> bool {
    matches!(
        node.resolved().shape,
        Shape::Mapping(_, StructureStyle::Block)
    )
}

fn quote(text: &str, scalar: &Node) -> &'static str {
    let written = text.get(scalar.span.clone()).unwrap_or_default();
    ["\"", "'"]
        .into_iter()
        .find(|quote| written.starts_with(quote))
        .unwrap_or_default()
}

/// Returns the indentation of a key, or `None` if the key does not start its line.
fn indent<'a>(text: &'a str, key: &Node) -> Option<&'a str> {
    let before = text.get(..key.span.start)?;
    let above = before.trim_end_matches([' ', '\t']);
    above.ends_with('\n').then(|| &before[above.len()..])
}
