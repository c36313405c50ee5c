//! The codes and messages of the report.

use super::*;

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
