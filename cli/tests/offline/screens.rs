//! Snapshots of the text that `berth plan` and `berth efa` print. Into a pipe, it is 80 columns
//! wide and has no colour.

use super::other_jobs::{HYPERPOD, SEVERAL, efa, without_efa};
use super::*;

#[test]
fn plan_text() {
    let nodes = ["a", "b", "c"].map(|name| node(name, "p5.48xlarge", json!({})));
    let mut requests = [
        json!({"name": "group", "gpu_count": 8, "nodes": 2, "duration_hours": 4}),
        json!({"name": "half", "gpu_count": 4, "duration_hours": 2, "github_user": "octocat"}),
        json!({"name": "waits", "gpu_count": 8, "duration_hours": 1}),
        json!({"name": "too-large", "gpu_count": 16}),
    ];
    for request in &mut requests {
        request["gpu_type"] = "h100".into();
        request["ssh_public_keys"] = key().into();
    }
    let settings = "catalogue.images.cuda12.reference = 'team/base:1'";
    let output = run(&nodes, settings, json!(requests).to_string(), "text");
    insta::assert_snapshot!(String::from_utf8(output.stdout).unwrap());
}

/// A fixable finding, several templates that are right, and a template that cannot be judged.
fn manifest() -> String {
    let untied = json!({"kind": "Pod", "metadata": {"name": "untied"},
        "spec": {"containers": [{"name": "main", "resources": {"limits": {GPU: 8}}}]}});
    format!("{}---\n{SEVERAL}---\n{untied}\n", without_efa(HYPERPOD))
}

#[test]
fn efa_check_report() {
    let output = efa("check job", manifest(), &[]);
    insta::assert_snapshot!(String::from_utf8(output.stdout).unwrap());
}

#[test]
fn efa_fix_report() {
    let output = efa("fix job", manifest(), &[]);
    insta::assert_snapshot!(String::from_utf8(output.stderr).unwrap());
}
