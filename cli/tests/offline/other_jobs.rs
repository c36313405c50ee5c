//! `berth efa check` and `berth efa fix`.

mod claims;
mod cluster;
mod counts;
mod findings;
mod layout;
mod placeholders;
mod train_jobs;

use super::*;

/// Both are right as they stand. Tests take their EFA lines out, and expect them back.
pub const HYPERPOD: &str = include_str!("other_jobs/hyperpod.yaml");
pub const SEVERAL: &str = include_str!("other_jobs/several.yaml");
const TYPE: &str = "node.kubernetes.io/instance-type";
const CLUSTER: &str = " --cluster cluster.json";

pub fn without_efa(manifest: &str) -> String {
    manifest
        .split_inclusive('\n')
        .filter(|line| !line.contains(EFA))
        .collect()
}

/// Runs `berth efa` in a folder that holds `job` and `cluster.json`. Standard input is `job` too.
pub fn efa(arguments: &str, job: impl AsRef<[u8]>, cluster: &[Value]) -> Output {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("job"), job).unwrap();
    fs::write(
        folder.path().join("cluster.json"),
        json!({"kind": "List", "items": cluster}).to_string(),
    )
    .unwrap();
    fs::write(
        folder.path().join("settings.toml"),
        "catalogue.types.\"p5.48xlarge\".efa = 4",
    )
    .unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_berth"));
    command
        .current_dir(&folder)
        .stdin(fs::File::open(folder.path().join("job")).unwrap());
    command
        .arg("efa")
        .args(arguments.split(' '))
        .output()
        .unwrap()
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes)
        .split_whitespace()
        .collect::<Vec<_>>()
        .join(" ")
}

fn templates(flags: &str, job: impl ToString, cluster: &[Value]) -> Vec<Value> {
    let output = efa(
        &format!("check job -o json{flags}"),
        job.to_string(),
        cluster,
    );
    let report: Value =
        serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"));
    let templates = report["templates"].as_array().unwrap().clone();
    assert_eq!(
        output.status.code(),
        Some(
            templates
                .iter()
                .any(|one| one["outcome"] == "finding")
                .into()
        ),
        "{output:?}"
    );
    templates
}

/// Each template's code and expected count.
fn counts(templates: &[Value]) -> Value {
    templates
        .iter()
        .map(|one| json!([one["reason"]["code"], one["efa_expected"]]))
        .collect()
}

fn message(template: &Value) -> &str {
    template["reason"]["message"].as_str().unwrap()
}

/// Also proves that the result is clean, and that a second run leaves it alone.
fn assert_fixes(before: impl AsRef<[u8]>, after: impl AsRef<[u8]>) {
    assert_eq!(
        efa("check job", &before, &[]).status.code(),
        Some(1),
        "{}",
        text(before.as_ref())
    );
    for input in [before.as_ref(), after.as_ref()] {
        let output = efa("fix -", input, &[]);
        assert!(output.status.success(), "{output:?} for {}", text(input));
        assert_eq!(
            output.stdout.escape_ascii().to_string(),
            after.as_ref().escape_ascii().to_string()
        );
    }
    assert!(efa("check job", after, &[]).status.success());
}

fn container(gpus: u32, devices: u32) -> Value {
    json!({"name": "main", "resources": {"limits": {GPU: gpus, EFA: devices}}})
}

fn pod(instance_type: &str, containers: &[Value]) -> Value {
    json!({
        "kind": "Pod",
        "spec": {"nodeSelector": {TYPE: instance_type}, "containers": containers},
    })
}

fn with(mut pod: Value, key: &str, value: Value) -> Value {
    pod["spec"][key] = value;
    pod
}
