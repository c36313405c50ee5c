//! Lists within a sentence.

use std::fmt::Display;

use crate::facts::Few;
use crate::text::shortened;

/// "a, b, c, and 2 more".
pub(super) fn listed(few: &Few<impl Display>) -> String {
    joined(few, ", ", ToString::to_string)
}

/// The same for names that come from a pod's report, which may be of any length.
pub(super) fn reported(few: &Few<String>) -> String {
    joined(few, ", ", |name| reported_name(name))
}

pub(super) fn reported_name(name: &str) -> String {
    shortened(name, 40)
}

pub(super) fn joined<T>(few: &Few<T>, separator: &str, describe: impl Fn(&T) -> String) -> String {
    let mut parts: Vec<_> = few.first.iter().map(describe).collect();
    if few.omitted > 0 {
        parts.push(format!("and {} more", few.omitted));
    }
    parts.join(separator)
}
