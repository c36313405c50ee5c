//! Placeholders that a template tool has yet to fill in.
//!
//! Only a pod's resources and placement are searched. Kubernetes allows none of these marks there,
//! while in a command or a variable `${HOME}` is ordinary.

use berth_core::text::quoted;
use serde_json::Value;

use crate::container::{CONTAINER_LISTS, SECTIONS};
use crate::report::{Code, Reason};
use crate::selectors::required_affinity;
use crate::value::{fields, items};

/// Key prefixes of strategic merge patch directives.
const PATCH_DIRECTIVES: [&str; 4] = [
    "$patch",
    "$retainKeys",
    "$setElementOrder/",
    "$deleteFromPrimitiveList/",
];

/// Whether the text has the mark of `${A}`, `$A`, `{{ a }}`, `<A>`, `%A%`, `@A@`, `__A__` or
/// `A_PLACEHOLDER`.
pub fn has_placeholder(text: &str) -> bool {
    text.contains(['$', '<', '%', '@'])
        || text.contains("{{")
        || text.contains("PLACEHOLDER")
        || text.starts_with("__")
}

pub fn reason(placeholder: &str) -> Reason {
    Code::UnfilledPlaceholder.with_message(format!(
        "{} is an unfilled placeholder. Render the file first.",
        quoted(placeholder)
    ))
}

/// A placeholder that may become GPUs or EFA, or change the instance type.
pub fn affecting_efa_count(spec: &Value, has_cluster: bool) -> Option<&str> {
    let in_container =
        |container| in_own_keys(container).or_else(|| in_resource_names(&container["resources"]));
    let in_placement = |part| {
        if has_cluster {
            anywhere(part)
        } else {
            in_own_keys(part)
        }
    };
    in_own_keys(spec)
        .or_else(|| {
            CONTAINER_LISTS
                .iter()
                .find_map(|list| for_list(&spec[list]))
        })
        .or_else(|| containers(spec).find_map(in_container))
        .or_else(|| placement(spec).into_iter().find_map(in_placement))
}

/// Any placeholder in what a pod asks for, or in where it may run.
pub fn in_request(spec: &Value) -> Option<&str> {
    let resources = containers(spec).map(|container| &container["resources"]);
    let marked = resources
        .chain(placement(spec))
        .chain([&spec["resourceClaims"]])
        .find_map(anywhere);
    marked.or_else(|| containers(spec).find_map(|container| in_amounts(&container["resources"])))
}

/// An amount that is a word, such as `MEMORY_SIZE`, is a placeholder for sed.
fn in_amounts(resources: &Value) -> Option<&str> {
    let amounts = SECTIONS
        .iter()
        .flat_map(|section| fields(&resources[section]));
    amounts
        .filter_map(|(_, amount)| amount.as_str())
        .find(|amount| amount.starts_with(char::is_alphabetic))
}

/// A placeholder that stands for a whole list, or for an item of it.
pub fn for_list(list: &Value) -> Option<&str> {
    items(list)
        .iter()
        .chain([list])
        .filter_map(Value::as_str)
        .find(|text| has_placeholder(text))
}

/// A placeholder in any key or value.
pub fn anywhere(value: &Value) -> Option<&str> {
    let mut inner = items(value)
        .iter()
        .chain(fields(value).map(|(_, child)| child));
    value
        .as_str()
        .filter(|text| has_placeholder(text))
        .or_else(|| in_own_keys(value))
        .or_else(|| inner.find_map(anywhere))
}

/// A placeholder among a mapping's keys.
pub fn in_own_keys(mapping: &Value) -> Option<&str> {
    fields(mapping).map(|(key, _)| key).find(|key| {
        has_placeholder(key) && !PATCH_DIRECTIVES.iter().any(|start| key.starts_with(start))
    })
}

fn in_resource_names(resources: &Value) -> Option<&str> {
    // Every resource has lower case in its name, so `GPU_RESOURCE` is a placeholder for sed.
    let is_unfilled = |name: &&str| has_placeholder(name) || !name.contains(char::is_lowercase);
    let mut names = SECTIONS
        .iter()
        .flat_map(|section| fields(&resources[section]))
        .map(|(name, _)| name);
    in_own_keys(resources).or_else(|| names.find(is_unfilled))
}

fn containers(spec: &Value) -> impl Iterator<Item = &Value> {
    CONTAINER_LISTS.iter().flat_map(|list| items(&spec[list]))
}

fn placement(spec: &Value) -> [&Value; 4] {
    let outer = [&spec["affinity"], &spec["affinity"]["nodeAffinity"]];
    let affinity = outer
        .into_iter()
        .find(|part| part.is_string())
        .unwrap_or(required_affinity(spec));
    [
        &spec["nodeSelector"],
        affinity,
        &spec["nodeName"],
        &spec["tolerations"],
    ]
}
