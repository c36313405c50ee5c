//! A pod's node selector, required node affinity and node name.

use std::collections::BTreeSet;

use berth_core::fleet::catalogue::ec2_name;
use serde_json::Value;

use crate::nodes::{Node, TYPE_LABELS, label_text};
use crate::value::{fields, items};

/// A pod's required node affinity.
pub fn required_affinity(spec: &Value) -> &Value {
    &spec["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]
}

/// The instance types that a pod may run on, as it spells them, if it names them all.
pub fn instance_types(spec: &Value) -> Option<BTreeSet<&str>> {
    let selected = TYPE_LABELS
        .iter()
        .filter_map(|label| spec["nodeSelector"][label].as_str());
    let on_term = |term| {
        let named = selected
            .clone()
            .map(|name| BTreeSet::from([name]))
            .chain(listed(term, "In"));
        let named = named.reduce(|one, other| &one & &other)?;
        Some(listed(term, "NotIn").fold(named, |named, barred| &named - &barred))
    };
    // A node need match only one term, so a term that names no type admits them all.
    match required_affinity(spec)["nodeSelectorTerms"]
        .as_array()
        .filter(|terms| !terms.is_empty())
    {
        Some(terms) => terms
            .iter()
            .try_fold(BTreeSet::new(), |all, term| Some(&all | &on_term(term)?)),
        None => on_term(&Value::Null),
    }
}

/// The values of each of a term's expressions on the instance type with this operator.
fn listed<'a>(term: &'a Value, operator: &'static str) -> impl Iterator<Item = BTreeSet<&'a str>> {
    items(&term["matchExpressions"])
        .iter()
        .filter(move |one| {
            one["operator"] == operator && TYPE_LABELS.iter().any(|label| one["key"] == *label)
        })
        .map(move |one| {
            items(&one["values"])
                .iter()
                .filter_map(Value::as_str)
                .collect()
        })
}

/// The nodes that a pod's selectors admit.
pub fn selected<'a>(spec: &Value, nodes: &'a [Node]) -> Vec<&'a Node> {
    let labels: Vec<_> = fields(&spec["nodeSelector"]).collect();
    let terms = items(&required_affinity(spec)["nodeSelectorTerms"]);
    let node_name = spec["nodeName"].as_str().filter(|name| !name.is_empty());
    let admits = |node: &&Node| {
        node_name.is_none_or(|name| name == node.name)
            && labels
                .iter()
                .all(|(key, wanted)| is_equal(key, node.label(key), wanted))
            && (terms.is_empty() || terms.iter().any(|term| matches_term(term, node)))
    };
    nodes.iter().filter(admits).collect()
}

fn matches_term(term: &Value, node: &Node) -> bool {
    let on_labels = items(&term["matchExpressions"]);
    let on_name = items(&term["matchFields"]);
    // In Kubernetes an empty term matches no node.
    on_labels.len() + on_name.len() > 0
        && on_labels
            .iter()
            .all(|expression| holds(expression, node.label(key_of(expression))))
        && on_name
            .iter()
            .all(|expression| holds(expression, Some(&node.name)))
}

fn holds(expression: &Value, actual: Option<&str>) -> bool {
    let values = items(&expression["values"]);
    let order = || {
        Some(
            actual?
                .parse::<i64>()
                .ok()?
                .cmp(&label_text(values.first()?).parse().ok()?),
        )
    };
    match expression["operator"].as_str().unwrap_or_default() {
        "In" => values
            .iter()
            .any(|wanted| is_equal(key_of(expression), actual, wanted)),
        "NotIn" => values
            .iter()
            .all(|barred| actual != Some(&label_text(barred))),
        "Exists" => actual.is_some(),
        "DoesNotExist" => actual.is_none(),
        "Gt" => order().is_some_and(|order| order.is_gt()),
        "Lt" => order().is_some_and(|order| order.is_lt()),
        _ => false,
    }
}

fn key_of(expression: &Value) -> &str {
    expression["key"].as_str().unwrap_or_default()
}

fn is_equal(key: &str, actual: Option<&str>, wanted: &Value) -> bool {
    let wanted = label_text(wanted);
    let is_type = TYPE_LABELS.contains(&key);
    actual.is_some_and(|actual| {
        if is_type {
            ec2_name(actual) == ec2_name(&wanted)
        } else {
            actual == wanted
        }
    })
}
