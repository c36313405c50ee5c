//! The built command, on files alone.
#![allow(clippy::unwrap_used, clippy::panic)]

mod examples;
mod fleets;
mod gate;
mod gpu_dev;
mod input;
mod manual;
mod other_jobs;
mod pods;
mod screens;

use std::fs;
use std::process::{Command, Output};

use berth_core::settings::Settings;
use serde_json::{Value, json};

const GPU: &str = "nvidia.com/gpu";
const EFA: &str = "vpc.amazonaws.com/efa";
const HUGEPAGES: &str = "hugepages-2Mi";

fn key() -> &'static str {
    include_str!("../../../shared/core/testdata/every-key-type.pub")
        .lines()
        .next()
        .unwrap()
}

/// A healthy node with all that the catalogue promises, except for `changes` to its allocatable.
fn node(name: &str, instance_type: &str, changes: Value) -> Value {
    thread_local!(static SETTINGS: Settings = Settings::parse("").unwrap());
    let row = SETTINGS.with(|settings| settings.catalogue.get(instance_type).unwrap().clone());
    let mut allocatable = json!({"cpu": row.vcpus, "memory": format!("{}Mi", row.memory_gib * 900), "pods": "110",
        GPU: row.gpus, EFA: row.efa, HUGEPAGES: "10256Mi"});
    allocatable
        .as_object_mut()
        .unwrap()
        .extend(changes.as_object().unwrap().clone());
    json!({
        "kind": "Node",
        "metadata": {"name": name, "labels": {"node.kubernetes.io/instance-type": instance_type, "topology.kubernetes.io/zone": "z"}},
        "status": {"allocatable": allocatable, "conditions": [{"type": "Ready", "status": "True"}]},
    })
}

/// Runs `berth plan` in a folder that holds `cluster.json`, `settings.toml` and `requests`.
fn run(nodes: &[Value], settings: &str, requests: impl AsRef<[u8]>, format: &str) -> Output {
    let folder = tempfile::tempdir().unwrap();
    fs::write(
        folder.path().join("cluster.json"),
        json!({"kind": "List", "items": nodes}).to_string(),
    )
    .unwrap();
    fs::write(folder.path().join("settings.toml"), settings).unwrap();
    fs::write(folder.path().join("requests"), requests).unwrap();
    let flags =
        "plan --cluster cluster.json --config settings.toml --now 2027-01-04T09:00:00Z requests -o";
    Command::new(env!("CARGO_BIN_EXE_berth"))
        .current_dir(&folder)
        .args(flags.split(' '))
        .arg(format)
        .output()
        .unwrap()
}

/// The result for each request, to which a key is added.
fn plan(nodes: &[Value], settings: &str, mut requests: Value) -> Vec<Value> {
    requests
        .as_array_mut()
        .unwrap()
        .iter_mut()
        .for_each(|request| request["ssh_public_keys"] = key().into());
    let output = run(nodes, settings, requests.to_string(), "json");
    let report: Value =
        serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"));
    report["reservations"].as_array().unwrap().clone()
}

fn objects<'a>(result: &'a Value, kind: &str) -> Vec<&'a Value> {
    result["objects"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|object| object["kind"] == kind)
        .collect()
}

fn limit(pod: &Value, resource: &str) -> Option<String> {
    pod["spec"]["containers"][0]["resources"]["limits"][resource]
        .as_str()
        .map(str::to_owned)
}

fn variable<'a>(pod: &'a Value, name: &str) -> Option<&'a Value> {
    let mut named = pod["spec"]["containers"][0]["env"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|one| one["name"] == name);
    let first = named.next();
    assert_eq!(named.next(), None, "{name} is set twice");
    first
}
