//! `berth efa check` and `berth efa fix`.

mod claims;
mod cluster;
mod placeholders;
mod train_jobs;

use berth_core::efa::{Sku, pod_uses_efa};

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

#[test]
fn the_hyperpod_job_that_runs_on_tcp_is_found_and_fixed() {
    let job = without_efa(HYPERPOD);
    let message = "It takes a whole ml.g5.12xlarge, which has 1 EFA device. It asks for no EFA, \
                   so NCCL silently runs on TCP.";
    let expected = json!({
        "file": "job", "line": 21, "kind": "HyperPodPyTorchJob", "namespace": null, "name": "tune",
        "path": "spec.replicaSpecs[0].template.spec", "outcome": "finding", "fixable": true,
        "reason": {"code": "efa_missing", "message": message},
        "instance_types": ["ml.g5.12xlarge"], "gpus": 4, "efa_requested": 0, "efa_expected": 1,
    });
    assert_eq!(templates("", &job, &[]), [expected]);
    let said = text(&efa("check job", &job, &[]).stdout);
    assert!(
        said.starts_with("job:21: HyperPodPyTorchJob tune") && said.contains(message),
        "{said}"
    );
    assert!(
        text(&efa("fix job", &job, &[]).stderr)
            .contains(&format!("changed {EFA}: 1 in the limits of \"train\""))
    );
    assert_fixes(job, HYPERPOD);
}

#[test]
fn templates_are_found_in_any_kind_at_any_depth() {
    let job = without_efa(SEVERAL).replace("              requests:\n---", "---");
    let found: Vec<_> = templates("", &job, &[])
        .iter()
        .map(|one| json!([one["name"], one["efa_expected"]]))
        .collect();
    assert_eq!(
        json!(found),
        json!([
            ["allreduce", 0],
            ["allreduce", 16],
            ["pretrain", 4],
            ["pretrain", 4],
            ["sweep", 32]
        ])
    );
    assert_fixes(job, SEVERAL);
}

#[test]
fn thirty_two_devices_of_a_b300_become_sixteen() {
    let job = SEVERAL.replace("efa: 16", "efa: 32");
    let worker = &templates("", &job, &[])[1];
    assert_eq!(
        (&worker["reason"]["code"], &worker["line"]),
        (&json!("efa_too_many"), &json!(29))
    );
    assert_fixes(job, SEVERAL);
}

#[test]
fn the_gate_decides_for_every_type_and_count() {
    let mut pods = Vec::new();
    let mut expected = Vec::new();
    for (name, row) in Settings::parse("").unwrap().catalogue.types() {
        for gpus in 1..=row.gpus {
            pods.push(pod(name, &[container(gpus, 3)]));
            expected.push(
                if pod_uses_efa(
                    &Sku {
                        max_gpus: row.gpus,
                        efa_count: row.efa,
                    },
                    gpus,
                ) {
                    row.enough_efa()
                } else {
                    0
                },
            );
        }
    }
    let fixed: Vec<Value> =
        serde_json::from_slice(&efa("fix job", json!(pods).to_string(), &[]).stdout).unwrap();
    let limits: Vec<_> = fixed
        .iter()
        .map(|pod| &pod["spec"]["containers"][0]["resources"]["limits"][EFA])
        .collect();
    assert_eq!(json!(limits), json!(expected));
}

#[test]
fn encodings_and_line_endings_are_kept() {
    let forms: [fn(&str) -> Vec<u8>; 7] = [
        |text| text.replace('\n', "\r\n").into(),
        |text| text.replace('\n', "\r").into(),
        |text| text.replacen('\n', "\r\n", 5).trim_end().into(),
        |text| format!("\u{feff}{text}---\n\u{feff}{text}\u{1a}").into(),
        |text| {
            format!("\u{feff}{text}")
                .replace('\n', "\r\n")
                .encode_utf16()
                .flat_map(u16::to_le_bytes)
                .collect()
        },
        |text| {
            format!("\u{feff}{text}")
                .encode_utf16()
                .flat_map(u16::to_be_bytes)
                .collect()
        },
        |text| text.encode_utf16().flat_map(u16::to_le_bytes).collect(),
    ];
    for form in forms {
        assert_fixes(form(&without_efa(HYPERPOD)), form(HYPERPOD));
    }
}

fn yaml_pod(resources: &str) -> String {
    let resources = resources
        .replace('G', GPU)
        .replace('E', EFA)
        .replace('\n', "\n    ");
    format!(
        "spec:\n  nodeSelector: {{{TYPE}: p4d.24xlarge}}\n  containers:\n  - resources:{resources}"
    )
}

#[test]
fn new_text_follows_the_style_around_it() {
    for (before, after) in [
        (
            " {limits: {G: 8}} # c",
            " {limits: {G: 8, E: 4}, requests: {E: 4}} # c",
        ),
        (
            " { limits: { G: '8', }, requests: {} }",
            " { limits: { G: '8', E: '4', }, requests: {E: '4'} }",
        ),
        (
            "\n limits: {G: 8} # c",
            "\n limits: {G: 8, E: 4} # c\n requests: {E: 4}",
        ),
        (
            "\n requests:\n    G: 8",
            "\n requests:\n    G: 8\n    E: 4\n limits:\n    E: 4",
        ),
        (
            "\n limits:\n  G: 8\n requests: # c",
            "\n limits:\n  G: 8\n  E: 4\n requests: {E: 4} # c",
        ),
        (
            "\n requests: null\n limits:\n  G: 8\n  E:\n",
            "\n requests: {E: 4}\n limits:\n  G: 8\n  E: 4\n",
        ),
        (
            "\n limits:\n  G: 8\n  E: \"0\"  # c",
            "\n limits:\n  G: 8\n  E: \"4\"  # c\n requests:\n  E: 4",
        ),
        (
            "\n limits: {G: &n 8, E: *n}\n requests: {E: 4}",
            "\n limits: {G: &n 8, E: 4}\n requests: {E: 4}",
        ),
        (
            "\n limits: &l {G: 8, E: 1}\n requests: {<<: [*l]}",
            "\n limits: &l {G: 8, E: 4}\n requests: {<<: [*l]}",
        ),
        (
            "\n limits: {\n  G: 8 # c\n }\n requests: {\n  G: 8, # d\n }",
            "\n limits: {\n  G: 8, # c\n  E: 4\n }\n requests: {\n  G: 8, # d\n  E: 4,\n }",
        ),
        (
            "\n limits:\n  G: 8\n  E: 0",
            "\n limits:\n  G: 8\n  E: 4\n requests:\n  E: 4",
        ),
    ] {
        assert_fixes(yaml_pod(before), yaml_pod(after));
    }
}

#[test]
fn json_stays_json_in_its_own_layout() {
    let job = |resources| {
        pod(
            "p4d.24xlarge",
            &[json!({"name": "é😀", "resources": resources})],
        )
    };
    let before = job(json!({"limits": {GPU: "8"}}));
    let after = job(json!({"limits": {GPU: "8", EFA: "4"}, "requests": {EFA: "4"}}));
    let forms: [fn(&Value) -> String; 4] = [
        |job| job.to_string().replace('😀', "\\ud83d\\ude00"),
        |job| format!("{job}\n{job}\n"),
        |job| format!("{job:#}\n{job:#}").replace("  ", "\t"),
        |job| format!("{:#}", json!({"kind": "PodList", "items": [job, job]})),
    ];
    for form in forms {
        assert_fixes(form(&before), form(&after));
    }
}

#[test]
fn an_anchor_shared_with_a_pod_that_needs_another_count_is_refused() {
    for other in ["p5.48xlarge", "p3.16xlarge"] {
        let job = without_efa(SEVERAL).replace(
            "restartPolicy: Never",
            &format!("nodeSelector: {{{TYPE}: {other}}}"),
        );
        let output = efa("fix job", job, &[]);
        assert_eq!((output.status.code(), output.stdout.len()), (Some(2), 0));
        assert!(
            text(&output.stderr).contains("shared through a YAML anchor"),
            "{output:?}"
        );
    }
}

#[test]
fn each_fault_has_its_code_and_only_sure_ones_are_fixed() {
    let p4d = |containers: &[Value]| pod("p4d.24xlarge", containers);
    let asking = |resources| p4d(&[json!({"resources": resources})]);
    let one_of = |terms: &[&[(&str, &[&str])]]| {
        let expression = |(operator, values): &(&str, &[&str])| {
            json!({
                "key": TYPE,
                "operator": operator,
                "values": values,
            })
        };
        let terms: Vec<_> = terms
            .iter()
            .map(|all| json!({"matchExpressions": all.iter().map(expression).collect::<Value>()}))
            .collect();
        let affinity = json!({
            "nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}},
        });
        json!({"spec": {"affinity": affinity, "containers": [container(8, 32)]}})
    };
    let p5 = "p5.48xlarge";
    let p5en = "p5en.48xlarge";
    let sidecar = json!({"restartPolicy": "Always", "resources": {"limits": {EFA: 4}}});
    for (job, outcome, code) in [
        (p4d(&[container(8, 4)]), "ok", "ok"),
        (p4d(&[container(2, 0)]), "ok", "ok"),
        (p4d(&[container(4, 2), container(4, 2)]), "ok", "ok"),
        (
            with(
                p4d(&[container(8, 4)]),
                "initContainers",
                json!([container(8, 4)]),
            ),
            "ok",
            "ok",
        ),
        (
            one_of(&[&[("In", &[p5, p5en, "g5.xlarge"]), ("NotIn", &[p5en])]]),
            "ok",
            "ok",
        ),
        (p4d(&[container(8, 1)]), "fixable", "efa_too_few"),
        (
            with(
                p4d(&[container(8, 4)]),
                "initContainers",
                json!([container(0, 32)]),
            ),
            "fixable",
            "efa_too_many",
        ),
        (p4d(&[container(4, 4)]), "fixable", "efa_unwanted"),
        (p4d(&[container(0, 1)]), "fixable", "efa_unwanted"),
        (
            asking(json!({"limits": {GPU: 8}, "requests": {EFA: 4}})),
            "fixable",
            "efa_unequal",
        ),
        (
            with(p4d(&[container(8, 0)]), "initContainers", json!([sidecar])),
            "fixable",
            "efa_misplaced",
        ),
        (
            p4d(&[container(4, 4), container(4, 0)]),
            "finding",
            "gpus_split",
        ),
        (p4d(&[container(16, 4)]), "finding", "too_many_gpus"),
        (
            one_of(&[&[("In", &[p5])], &[("In", &[p5en])]]),
            "finding",
            "types_disagree",
        ),
        (
            one_of(&[&[("In", &[p5])], &[("NotIn", &[p5en])]]),
            "not_judged",
            "no_instance_type",
        ),
        (
            one_of(&[&[("In", &[p5]), ("In", &[p5en])]]),
            "not_judged",
            "no_instance_type",
        ),
        (
            pod("p9.48xlarge", &[container(8, 0)]),
            "not_judged",
            "unknown_type",
        ),
        (
            asking(json!({"limits": {GPU: null}})),
            "not_judged",
            "unreadable_count",
        ),
        (
            asking(json!({"limit": {GPU: 8}})),
            "not_judged",
            "unreadable_count",
        ),
        (
            asking(json!({"limits": {GPU: "${GPUS}"}})),
            "not_judged",
            "unreadable_count",
        ),
        (
            asking(json!({"limits": {GPU: 8}, "requests": []})),
            "not_judged",
            "unreadable_count",
        ),
        (
            asking(json!({"limits": {"aws.amazon.com/neuron": 16}})),
            "not_judged",
            "other_devices",
        ),
        (
            pod("c7g.8xlarge", &[container(0, 1)]),
            "not_judged",
            "other_devices",
        ),
        (
            with(
                p4d(&[container(8, 0)]),
                "resourceClaims",
                json!([{"name": "efa"}]),
            ),
            "not_judged",
            "other_devices",
        ),
        (
            json!([{"kind": "Service"}, {"kind": "TrainJob", "spec": {"limits": {GPU: 8}}}]),
            "not_judged",
            "no_template",
        ),
        (json!({"kind": "Service"}), "not_judged", "no_template"),
    ] {
        let [found] = &templates("", &job, &[])[..] else {
            panic!("{job}")
        };
        let seen = if found["fixable"] == true {
            "fixable"
        } else {
            found["outcome"].as_str().unwrap()
        };
        assert_eq!(
            (seen, found["reason"]["code"].as_str().unwrap()),
            (outcome, code),
            "{job}"
        );
        let fixed = efa("fix job", job.to_string(), &[]);
        assert_eq!(
            fixed.status.code(),
            Some((outcome == "finding").into()),
            "{fixed:?}"
        );
        assert_eq!(
            text(&fixed.stderr).contains(found["reason"]["message"].as_str().unwrap()),
            outcome != "ok"
        );
        match outcome {
            "fixable" => assert_eq!(
                templates("", text(&fixed.stdout), &[])[0]["outcome"],
                "ok",
                "{job}"
            ),
            _ => assert_eq!(text(&fixed.stdout), job.to_string()),
        }
    }
}

#[test]
fn a_count_that_aws_advises_is_never_raised() {
    let pods =
        [0, 2, 4, 8, 16, 32].map(|devices| pod("p6e-gb200.36xlarge", &[container(4, devices)]));
    let missing = "efa_missing";
    let few = "efa_too_few";
    let many = "efa_too_many";
    assert_eq!(
        counts(&templates("", json!(pods), &[])),
        json!([
            [missing, 4],
            [few, 4],
            ["ok", 4],
            ["ok", 8],
            ["ok", 16],
            [many, 4]
        ])
    );
    let cluster = [node("a", "p6e-gb200.36xlarge", json!({EFA: 8}))];
    assert_eq!(
        counts(&templates(CLUSTER, json!(pods), &cluster)),
        json!([
            [missing, 8],
            [few, 8],
            ["ok", 4],
            ["ok", 8],
            [many, 8],
            [many, 8]
        ])
    );
}

#[test]
fn only_pods_with_peers_are_told_flatly_of_tcp() {
    let template = pod("p4d.24xlarge", &[container(8, 0)]);
    let replicas = |count: u32| json!({"replicas": count, "template": template});
    let launcher =
        json!({"replicas": 1, "template": {"spec": {"containers": [{"name": "launcher"}]}}});
    let cases = [
        ("Pod", template["spec"].clone(), false),
        ("Deployment", replicas(1), false),
        ("Deployment", replicas(3), false),
        (
            "Job",
            json!({"completions": 5, "template": template}),
            false,
        ),
        (
            "MPIJob",
            json!({"Launcher": launcher, "Worker": replicas(1)}),
            false,
        ),
        (
            "LeaderWorkerSet",
            json!({"replicas": 2, "leaderWorkerTemplate": {"size": 1, "worker": template}}),
            false,
        ),
        (
            "LeaderWorkerSet",
            json!({"leaderWorkerTemplate": {"size": 2, "worker": template}}),
            true,
        ),
        ("Job", json!({"parallelism": 2, "template": template}), true),
        (
            "JobSet",
            json!({
                "replicatedJobs": [{"replicas": 2, "template": {"spec": {"template": template}}}],
            }),
            true,
        ),
        (
            "PyTorchJob",
            json!({"Master": replicas(1), "Worker": replicas(1)}),
            true,
        ),
    ];
    let object = |(index, (kind, spec, _)): (usize, &(&str, Value, bool))| {
        let name = index.to_string();
        json!({"kind": kind, "metadata": {"name": name}, "spec": spec})
    };
    let found = templates(
        "",
        cases.iter().enumerate().map(object).collect::<Value>(),
        &[],
    );
    let findings: Vec<_> = found
        .iter()
        .filter(|one| one["reason"]["code"] == "efa_missing")
        .collect();
    assert_eq!(findings.len(), cases.len() + 1);
    for finding in findings {
        let (.., has_peers) = cases[finding["name"].as_str().unwrap().parse::<usize>().unwrap()];
        assert_eq!(
            message(finding).contains("if it talks to pods on other hosts"),
            !has_peers,
            "{finding}"
        );
    }
}

#[test]
fn long_comments_tags_and_repeated_keys_are_read_and_kept() {
    let job = |rest: &str| {
        let comments = "  # off\n".repeat(200);
        let pod = yaml_pod(&format!(
            "\n limits: {{G: 1}}\n limits:\n{comments}  G: 2\n  G: 8{rest}"
        ));
        format!("date: !!timestamp 2027-01-04\ncommit: 12e45678\n{pod}")
    };
    assert_fixes(job(""), job("\n  E: 4\n requests:\n  E: 4"));
}

#[test]
fn settings_change_the_catalogue() {
    assert_eq!(
        templates(
            " --config settings.toml",
            pod("p5.48xlarge", &[container(8, 32)]),
            &[]
        )[0]["efa_expected"],
        4
    );
}

#[test]
fn a_file_that_cannot_be_read_does_not_hide_the_others() {
    let output = efa("check absent job -o json", without_efa(HYPERPOD), &[]);
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(output.status.code(), Some(2));
    assert_eq!(
        (
            &report["errors"][0]["file"],
            &report["templates"][0]["outcome"]
        ),
        (&json!("absent"), &json!("finding"))
    );
    for (job, cause) in [
        ("", "empty"),
        ("some words", "not a Kubernetes object"),
        ("a: 1\n b: 2", "line 2"),
        ("a: {b: ${B}}", "render it first"),
        ("a: {{ .Values.a }}", "render it first"),
        ("{\"a\": ${A}}", "render it first"),
        ("a: 1\n{{- if .Values.efa }}\nb: 2", "render it first"),
        ("a: &a [*a]", "YAML"),
        (&"[".repeat(100_000), "YAML"),
    ] {
        let output = efa("fix job", job, &[]);
        assert_eq!((output.status.code(), output.stdout.len()), (Some(2), 0));
        assert!(text(&output.stderr).contains(cause), "{output:?}");
    }
}

#[test]
fn no_text_from_a_manifest_reaches_the_terminal_raw() {
    let nasty = "\u{1b}[2J\u{9b}\u{202e}";
    let pods = [
        pod(nasty, &[container(8, 0)]),
        pod(
            "p5.48xlarge",
            &[json!({"name": nasty, "resources": {"limits": {GPU: 8}}})],
        ),
    ];
    let job = json!({"kind": nasty, "metadata": {"name": nasty, "namespace": nasty}, nasty: pods});
    let job = job.to_string().replace('\u{9b}', "\\u009b");
    for said in [
        efa("check job", &job, &[]).stdout,
        efa("check job -o json", &job, &[]).stdout,
        efa("fix job", &job, &[]).stderr,
    ] {
        let said = text(&said);
        assert!(
            said.contains("u{1b}[2J") && !said.contains(['\u{1b}', '\u{9b}', '\u{202e}']),
            "{said}"
        );
    }
}
