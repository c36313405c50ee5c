//! Kubeflow TrainJobs and their runtimes.

use super::*;

const P5: &str = "p5.48xlarge";
const P4D: &str = "p4d.24xlarge";

fn replicated(name: &str, is_trainer: bool, devices: u32) -> Value {
    let mut main = container(8, devices);
    main["name"] = "node".into();
    let labels = if is_trainer {
        json!({"trainer.kubeflow.org/trainjob-ancestor-step": "trainer"})
    } else {
        json!({})
    };
    json!({
        "name": name,
        "template": {"metadata": {"labels": labels}, "spec": {"template": pod(P5, &[main])}},
    })
}

fn runtime(name: &str, policy: Value, jobs: &[Value]) -> Value {
    let spec = json!({"mlPolicy": policy, "template": {"spec": {"replicatedJobs": jobs}}});
    json!({"kind": "ClusterTrainingRuntime", "metadata": {"name": name}, "spec": spec})
}

fn torch(devices: u32) -> Value {
    runtime(
        "torch",
        json!({"numNodes": 2}),
        &[replicated("node", true, devices)],
    )
}

fn job(runtime: &str, limits: Value) -> Value {
    let trainer = if limits.is_null() {
        json!({})
    } else {
        json!({"resourcesPerNode": {"limits": limits}})
    };
    json!({"kind": "TrainJob", "spec": {"runtimeRef": {"name": runtime}, "trainer": trainer}})
}

fn moved_to(instance_type: &str, target: &str, job: Value) -> Value {
    let change =
        json!({"targetJobs": [{"name": target}], "spec": {"nodeSelector": {TYPE: instance_type}}});
    with(job, "podTemplateOverrides", json!([change]))
}

fn train_jobs(flags: &str, input: &[Value], cluster: &[Value]) -> Vec<Value> {
    templates(flags, json!(input), cluster)
        .into_iter()
        .filter(|one| one["kind"] == "TrainJob")
        .collect()
}

#[test]
fn a_train_job_is_judged_as_the_pod_that_it_makes() {
    let whole = || job("torch", json!({GPU: 8}));
    let selector = json!({"nodeSelector": {TYPE: P4D}});
    let patched = json!([{"name": "node", "template": {"spec": {"template": {"spec": selector}}}}]);
    let patches =
        json!([{"trainingRuntimeSpec": {"template": {"spec": {"replicatedJobs": patched}}}}]);
    let oldest = json!([{"targetJobs": [{"name": "node"}], "nodeSelector": {TYPE: P4D}, "containers": [{"name": "node"}]}]);
    let cases = [
        (whole(), json!(["efa_missing", 32])),
        (
            with(
                whole(),
                "trainer",
                json!({"numNodes": 1, "resourcesPerNode": {"limits": {GPU: 8}}}),
            ),
            json!(["efa_missing", 32]),
        ),
        (job("torch", Value::Null), json!(["ok", 32])),
        (job("torch", json!({GPU: 8, EFA: 32})), json!(["ok", 32])),
        (job("torch", json!({GPU: 2})), json!(["ok", 0])),
        (
            job("torch", json!({"cpu": 2})),
            json!(["unreadable_count", null]),
        ),
        (moved_to(P4D, "node", whole()), json!(["efa_missing", 4])),
        (
            moved_to(P4D, "dataset-initializer", whole()),
            json!(["efa_missing", 32]),
        ),
        (
            with(whole(), "runtimePatches", patches),
            json!(["efa_missing", 4]),
        ),
        (
            with(whole(), "podSpecOverrides", oldest),
            json!(["efa_missing", 4]),
        ),
        (job("absent", Value::Null), json!(["no_runtime", null])),
        (
            job("absent", json!({GPU: 8})),
            json!(["no_instance_type", null]),
        ),
        (
            moved_to(P4D, "node", job("absent", json!({GPU: 8}))),
            json!(["efa_missing", 4]),
        ),
        (
            with(
                whole(),
                "runtimeRef",
                json!({"name": "torch", "kind": "TrainingRuntime"}),
            ),
            json!(["no_instance_type", null]),
        ),
        (
            job("${RUNTIME}", json!({GPU: 8, EFA: 32})),
            json!(["unfilled_placeholder", null]),
        ),
    ];
    let (mut input, expected): (Vec<_>, Vec<_>) = cases.into_iter().unzip();
    input.push(torch(32));
    let found = train_jobs("", &input, &[]);
    assert_eq!(counts(&found), json!(expected));
    assert_eq!(found[0]["path"], "spec.trainer.resourcesPerNode");
    assert_eq!(
        [0, 1].map(|index| message(&found[index]).contains("if it talks")),
        [false, true]
    );
}

#[test]
fn with_mpi_the_nodes_get_the_resources_only_if_the_launcher_is_a_node() {
    let jobs = [
        replicated("launcher", true, 32),
        replicated("node", false, 32),
    ];
    let mpi =
        |name, is_node: bool| runtime(name, json!({"mpi": {"runLauncherAsNode": is_node}}), &jobs);
    let input = [
        mpi("a", true),
        mpi("b", false),
        job("a", json!({GPU: 8})),
        job("b", json!({GPU: 8})),
    ];
    let missing = json!(["efa_missing", 32]);
    assert_eq!(
        counts(&train_jobs("", &input, &[])),
        json!([missing, missing, missing, ["ok", 32]])
    );
}

#[test]
fn a_runtime_that_is_not_in_the_input_may_tolerate_any_taint() {
    let taints = json!([{"key": "team", "effect": "NoSchedule"}]);
    let cluster = [with(node("a", P5, json!({})), "taints", taints)];
    let found = train_jobs(CLUSTER, &[job("absent", json!({GPU: 8}))], &cluster);
    assert_eq!(
        (counts(&found), &found[0]["instance_types"]),
        (json!([["efa_missing", 32]]), &json!([P5]))
    );
}

#[test]
fn fix_writes_the_count_where_the_pod_gets_it_from() {
    let mut fixed_job = job("torch", json!({GPU: 8, EFA: 32}));
    fixed_job["spec"]["trainer"]["resourcesPerNode"]["requests"] = json!({EFA: 32});
    let mut fixed_runtime = torch(32);
    let resources =
        "/spec/template/spec/replicatedJobs/0/template/spec/template/spec/containers/0/resources";
    fixed_runtime.pointer_mut(resources).unwrap()["requests"] = json!({EFA: 32});
    let inheriting = job("torch", Value::Null);
    let output = efa(
        "fix job",
        json!([torch(0), inheriting, job("torch", json!({GPU: 8}))]).to_string(),
        &[],
    );
    let fixed: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(
        (fixed, output.status.code()),
        (json!([fixed_runtime, inheriting, fixed_job]), Some(0))
    );

    // The runtime's own type needs 32, which would stop this job from starting.
    let disputed = json!([torch(4), moved_to(P4D, "node", inheriting)]).to_string();
    let output = efa("fix job", &disputed, &[]);
    assert_eq!(
        (text(&output.stdout), output.status.code()),
        (disputed, Some(1))
    );
    assert!(
        text(&output.stderr).contains("share these resources"),
        "{output:?}"
    );
}

#[test]
fn check_finds_a_runtime_in_another_file() {
    let found = templates(" cluster.json", job("torch", json!({GPU: 8})), &[torch(32)]);
    assert_eq!(
        (counts(&found), &found[0]["fixable"]),
        (json!([["efa_missing", 32], ["ok", 32]]), &json!(false))
    );
    assert!(
        message(&found[0]).contains("both files as one"),
        "{found:?}"
    );
}
