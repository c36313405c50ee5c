//! The position of each value in a YAML or JSON text.

use std::collections::HashMap;
use std::ops::Range;
use std::rc::Rc;

use serde::de::IgnoredAny;
use serde_saphyr::granit_parser::{self, Event, Marker, Parser, ScanError, StructureStyle};

/// Why the positions of a file's values could not be found.
#[derive(Debug, thiserror::Error)]
pub enum SyntaxError {
    #[error(transparent)]
    Scan(#[from] ScanError),
    #[error("the YAML parser reported no position for a value")]
    NoPosition,
    #[error("the YAML parser closed a collection that was not open")]
    Unbalanced,
    #[error("a YAML alias is inside its own anchor")]
    RecursiveAlias,
}

/// A value and its bytes. A block collection ends with its last value, before any comment.
pub struct Node {
    pub span: Range<usize>,
    pub shape: Shape,
}

pub enum Shape {
    Scalar(String),
    Alias(Rc<Node>),
    Sequence(Vec<Rc<Node>>),
    /// Alternating keys and values.
    Mapping(Vec<Rc<Node>>, StructureStyle),
}

impl Node {
    /// The node itself, or the target if the node is an alias.
    pub fn resolved(&self) -> &Self {
        if let Shape::Alias(anchored) = &self.shape {
            anchored
        } else {
            self
        }
    }

    /// Whether the node is an alias, or has one anywhere inside.
    pub fn has_alias(&self) -> bool {
        match &self.shape {
            Shape::Scalar(_) => false,
            Shape::Alias(_) => true,
            Shape::Sequence(children) | Shape::Mapping(children, _) => {
                children.iter().any(|child| child.has_alias())
            }
        }
    }

    /// The keys and values written in a mapping.
    pub fn entries(&self) -> impl DoubleEndedIterator<Item = (&Self, &Self)> {
        let children = if let Shape::Mapping(children, _) = &self.resolved().shape {
            &children[..]
        } else {
            &[]
        };
        children
            .as_chunks()
            .0
            .iter()
            .map(|[key, value]| (&**key, &**value))
    }

    /// The key and value under a name or an index, through aliases and merge keys. An item is its
    /// own key.
    pub fn get(&self, step: &str) -> Option<(&Self, &Self)> {
        if let Shape::Sequence(items) = &self.resolved().shape {
            return items
                .get(step.parse::<usize>().ok()?)
                .map(|item| (&**item, &**item));
        }
        let own = |name| {
            self.entries()
                .rfind(|(key, _)| matches!(&key.resolved().shape, Shape::Scalar(s) if s == name))
        };
        own(step).or_else(|| {
            let merged = own("<<")?.1.resolved();
            match &merged.shape {
                Shape::Sequence(several) => several.iter().find_map(|one| one.get(step)),
                _ => merged.get(step),
            }
        })
    }

    /// The keys and values along a path, for as far as it exists.
    pub fn along<'a>(&'a self, path: &[String]) -> Vec<(&'a Self, &'a Self)> {
        let descend =
            |node: &mut &'a Self, step: &String| node.get(step).inspect(|(_, value)| *node = value);
        path.iter().scan(self, descend).collect()
    }
}

/// The top-level mappings, those of a top-level list included.
pub fn objects(text: &str) -> Result<Vec<Rc<Node>>, SyntaxError> {
    // JSON is YAML, but several JSON values in a row are not.
    let mut json = serde_json::Deserializer::from_str(text).into_iter::<IgnoredAny>();
    let ends: Result<Vec<_>, _> =
        std::iter::from_fn(|| Some(json.next()?.map(|_| json.byte_offset()))).collect();
    let mut roots = Vec::new();
    let mut start = 0;
    for end in ends.unwrap_or_else(|_| vec![text.len()]) {
        roots.extend(parse(text, start..end)?);
        start = end;
    }
    let items = |root: Rc<Node>| {
        if let Shape::Sequence(items) = &root.shape {
            items.clone()
        } else {
            vec![root]
        }
    };
    Ok(roots
        .into_iter()
        .flat_map(items)
        .filter(|node| matches!(node.resolved().shape, Shape::Mapping(..)))
        .collect())
}

fn parse(text: &str, part: Range<usize>) -> Result<Vec<Rc<Node>>, SyntaxError> {
    let offset = |marker: Marker| Some(part.start + marker.byte_offset()?);
    let mut open = Vec::new();
    let mut anchors = HashMap::new();
    let mut siblings: Vec<Rc<Node>> = Vec::new();
    // The parser limits how many comments in a row it keeps.
    let options = granit_parser::options! { emit_comments: false };
    for event in Parser::new_from_str_with_options(&text[part.clone()], options) {
        let (event, span) = event?;
        let (start, end) = offset(span.start)
            .zip(offset(span.end))
            .ok_or(SyntaxError::NoPosition)?;
        let (span, shape, anchor) = match event {
            Event::MappingStart(style, anchor, _) | Event::SequenceStart(style, anchor, _) => {
                open.push((start, style, anchor, std::mem::take(&mut siblings)));
                continue;
            }
            Event::MappingEnd | Event::SequenceEnd => {
                let (opening, style, anchor, outer) = open.pop().ok_or(SyntaxError::Unbalanced)?;
                let children = std::mem::replace(&mut siblings, outer);
                let last = children.last().filter(|_| style == StructureStyle::Block);
                let span = opening..last.map_or(start + 1, |last| last.span.end);
                let is_mapping = event == Event::MappingEnd;
                (
                    span,
                    if is_mapping {
                        Shape::Mapping(children, style)
                    } else {
                        Shape::Sequence(children)
                    },
                    anchor,
                )
            }
            Event::Scalar(value, _, anchor, _) => {
                // An omitted value has no position, so it is placed just after its key's colon.
                let is_absent = matches!(text.get(start..end), None | Some("" | ":"));
                let after_colon = siblings.last().filter(|_| is_absent).and_then(|key| {
                    let rest = text
                        .get(key.span.end..)?
                        .trim_start_matches(' ')
                        .strip_prefix(':')?;
                    Some(text.len() - rest.len())
                });
                (
                    after_colon.map_or(start..end, |at| at..at),
                    Shape::Scalar(value.into_owned()),
                    anchor,
                )
            }
            Event::Alias(anchor) => {
                let anchored = anchors.get(&anchor).ok_or(SyntaxError::RecursiveAlias)?;
                (start..end, Shape::Alias(Rc::clone(anchored)), 0)
            }
            _ => continue,
        };
        let node = Rc::new(Node { span, shape });
        if anchor != 0 {
            anchors.insert(anchor, Rc::clone(&node));
        }
        siblings.push(node);
    }
    Ok(siblings)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_star_is_an_alias_only_where_yaml_reads_it_as_one() {
        let has_alias = |text: &str| objects(text).unwrap()[0].has_alias();
        assert!(!has_alias("schedule: '* * * * *' # *note\nargs: [ls, a*]"));
        assert!(has_alias("a: &shared {cpu: 1}\nb: [{limits: *shared}]"));
    }
}
