//! Instance types and counts that come from a cluster's nodes.

use super::*;

fn labelled(key: &str, value: &str, mut node: Value) -> Value {
    node["metadata"]["labels"][key] = value.into();
    node
}

/// A node whose label `pool` is its name up to any dash.
fn pooled(name: &str, instance_type: &str, changes: Value) -> Value {
    labelled(
        "pool",
        name.split('-').next().unwrap(),
        node(name, instance_type, changes),
    )
}

fn tainted(key: &str, effect: &str, node: Value) -> Value {
    with(
        node,
        "taints",
        json!([{"key": key, "value": "a", "effect": effect}]),
    )
}

fn in_pool(pool: &str, gpus: u32, devices: u32) -> Value {
    json!({
        "kind": "Pod",
        "spec": {"nodeSelector": {"pool": pool}, "containers": [container(gpus, devices)]},
    })
}

fn requiring(terms: Value, pod: Value) -> Value {
    let required =
        json!({"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}});
    with(pod, "affinity", json!({"nodeAffinity": required}))
}

/// Checks each pod's code, expected count and some words of its message, in one run.
fn assert_judged(cluster: &[Value], cases: &[(Value, &str, Option<u32>, &str)]) {
    let found = templates(
        CLUSTER,
        cases.iter().map(|case| case.0.clone()).collect::<Value>(),
        cluster,
    );
    assert_eq!(found.len(), cases.len());
    for (found, (pod, code, expected, words)) in found.iter().zip(cases) {
        assert_eq!(
            (&found["reason"]["code"], &found["efa_expected"]),
            (&json!(code), &json!(expected)),
            "{pod}"
        );
        assert!(message(found).contains(words), "{found}");
    }
}

#[test]
fn with_a_cluster_the_count_is_what_its_nodes_advertise() {
    let b200 = |name, devices: u32| node(name, "p6-b200.48xlarge", json!({EFA: devices}));
    let mut job = pod("ml.p6-b200.48xlarge", &[container(8, 8)]);
    job["spec"]["nodeSelector"]["topology.kubernetes.io/zone"] = "z".into();
    let running = with(job.clone(), "nodeName", json!("a"));
    for (cluster, code, expected, words) in [
        (
            vec![b200("a", 8), running],
            "ok",
            json!(8),
            "on 1 of the cluster's 1",
        ),
        (
            vec![b200("a", 10), b200("b", 8), b200("c", 4)],
            "ok",
            json!(8),
            "on 1 of the cluster's 3",
        ),
        (
            vec![
                b200("a", 4),
                labelled("topology.kubernetes.io/zone", "y", b200("b", 8)),
            ],
            "efa_too_many",
            json!(4),
            "possible 8",
        ),
        (
            vec![b200("a", 10)],
            "efa_unavailable",
            Value::Null,
            "Upgrade the aws-efa-k8s-device-plugin",
        ),
        (
            vec![b200("a", 0)],
            "efa_unavailable",
            Value::Null,
            "a advertises no EFA",
        ),
        (
            vec![labelled(
                "nvidia.com/gpu.sharing-strategy",
                "mps",
                b200("a", 8),
            )],
            "other_devices",
            Value::Null,
            "parts of GPUs",
        ),
        (vec![], "ok", json!(8), "no node in the cluster matches"),
    ] {
        let found = &templates(CLUSTER, &job, &cluster)[0];
        assert_eq!(
            (&found["reason"]["code"], &found["efa_expected"]),
            (&json!(code), &expected),
            "{found}"
        );
        assert!(
            found["reason"]["message"].as_str().unwrap().contains(words),
            "{found}"
        );
    }
}

#[test]
fn the_nodes_that_a_pod_selects_give_its_type() {
    let cluster = [
        labelled("size", "8", pooled("mixed-1", "p5.48xlarge", json!({}))),
        labelled("size", "4", pooled("mixed-2", "p4d.24xlarge", json!({}))),
    ];
    let any = || in_pool("mixed", 8, 0);
    let expression = |key: &str, operator: &str, values: &[&str]| {
        requiring(
            json!([{"matchExpressions": [{"key": key, "operator": operator, "values": values}]}]),
            any(),
        )
    };
    let by_name = json!([{}, {"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["mixed-2"]}]}]);
    assert_judged(
        &cluster,
        &[
            (
                any(),
                "types_disagree",
                None,
                "4 on p4d.24xlarge, 32 on p5.48xlarge",
            ),
            (
                in_pool("mixed", 8, 32),
                "ok",
                Some(32),
                "can land on p5.48xlarge.",
            ),
            (
                in_pool("mixed", 8, 4),
                "types_disagree",
                None,
                "it asks for 4",
            ),
            (
                in_pool("mixed", 2, 0),
                "ok",
                Some(0),
                "p4d.24xlarge, p5.48xlarge",
            ),
            (
                expression("size", "In", &["8"]),
                "efa_missing",
                Some(32),
                "",
            ),
            (
                expression(TYPE, "NotIn", &["p5.48xlarge"]),
                "efa_missing",
                Some(4),
                "",
            ),
            (
                expression(TYPE, "In", &["p5.48xlarge", "p5en.48xlarge"]),
                "efa_missing",
                Some(32),
                "can land on p5.48",
            ),
            (
                expression("size", "Gt", &["4"]),
                "efa_missing",
                Some(32),
                "",
            ),
            (expression("size", "Lt", &["8"]), "efa_missing", Some(4), ""),
            (
                expression("size", "Exists", &[]),
                "types_disagree",
                None,
                "",
            ),
            (
                expression("size", "DoesNotExist", &[]),
                "no_instance_type",
                None,
                "no node in the cluster matches",
            ),
            (requiring(by_name, any()), "efa_missing", Some(4), ""),
            (
                with(any(), "nodeName", json!("mixed-1")),
                "efa_missing",
                Some(32),
                "",
            ),
            (
                in_pool("other", 8, 0),
                "no_instance_type",
                None,
                "no node in the cluster matches",
            ),
        ],
    );
}

#[test]
fn lasting_taints_keep_a_pod_off_nodes() {
    let p5 = |name| pooled(name, "p5.48xlarge", json!({}));
    let cluster = [
        tainted("team", "NoSchedule", p5("team")),
        tainted("team", "NoSchedule", p5("mixed-1")),
        pooled("mixed-2", "p4d.24xlarge", json!({})),
        tainted(GPU, "NoSchedule", p5("gpu")),
        tainted("team", "PreferNoSchedule", p5("soft")),
        tainted("node.kubernetes.io/not-ready", "NoExecute", p5("sick")),
    ];
    let tolerating = |toleration| with(in_pool("team", 8, 0), "tolerations", json!([toleration]));
    let admitted = |pod| (pod, "efa_missing", Some(32), "");
    let repelled = |pod| (pod, "no_instance_type", None, "taints such as \"team\"");
    assert_judged(
        &cluster,
        &[
            repelled(in_pool("team", 8, 0)),
            repelled(tolerating(json!({"key": "team", "value": "b"}))),
            repelled(tolerating(
                json!({"operator": "Exists", "effect": "NoExecute"}),
            )),
            admitted(tolerating(
                json!({"key": "team", "value": "a", "effect": "NoSchedule"}),
            )),
            admitted(tolerating(json!({"key": "team", "operator": "Exists"}))),
            admitted(tolerating(json!({"operator": "Exists"}))),
            admitted(in_pool("gpu", 8, 0)),
            admitted(in_pool("soft", 8, 0)),
            admitted(in_pool("sick", 8, 0)),
            (
                in_pool("mixed", 8, 0),
                "efa_missing",
                Some(4),
                "can land on p4d.24xlarge.",
            ),
        ],
    );
}

#[test]
fn what_nodes_offer_decides_where_a_pod_fits_and_what_it_gets() {
    let mut untyped = pooled("hybrid", "p5.48xlarge", json!({}));
    untyped["metadata"]["labels"] = json!({"pool": "hybrid"});
    let cluster = [
        pooled("sizes-1", "g5.xlarge", json!({})),
        pooled("sizes-2", "g5.16xlarge", json!({})),
        pooled("large-1", "g5.12xlarge", json!({})),
        pooled("large-2", "p5.48xlarge", json!({EFA: 16})),
        pooled(
            "large-3",
            "p4d.24xlarge",
            json!({GPU: 0, "nvidia.com/mig-1g.5gb": 56}),
        ),
        pooled("bare", "p5en.48xlarge", json!({EFA: 0})),
        labelled(TYPE, "p9.48xlarge", pooled("new", "p5.48xlarge", json!({}))),
        untyped,
    ];
    let mut hungry = in_pool("sizes", 1, 0);
    hungry["spec"]["containers"][0]["resources"]["requests"] =
        json!({"memory": "100Gi", "cpu": "500m"});
    assert_judged(
        &cluster,
        &[
            (
                in_pool("sizes", 1, 0),
                "types_disagree",
                None,
                "1 on g5.16xlarge, 0 on g5.xlarge",
            ),
            (hungry, "efa_missing", Some(1), "can land on g5.16xlarge."),
            (
                in_pool("sizes", 8, 0),
                "no_instance_type",
                None,
                "too little \"nvidia.com/gpu\"",
            ),
            (
                in_pool("large", 8, 0),
                "efa_missing",
                Some(16),
                "of a possible 32",
            ),
            (in_pool("large", 8, 32), "efa_too_many", Some(16), ""),
            (
                in_pool("bare", 8, 0),
                "efa_unavailable",
                None,
                "bare advertises no EFA",
            ),
            (in_pool("new", 8, 0), "unknown_type", None, "p9.48xlarge"),
            (
                in_pool("hybrid", 8, 0),
                "no_instance_type",
                None,
                "\"hybrid\", which has no type",
            ),
        ],
    );

    let pods = |devices| {
        json!([
            in_pool("large", 8, devices),
            in_pool("bare", 8, 16),
            in_pool("sizes", 1, 0)
        ])
    };
    let output = efa(&format!("fix job{CLUSTER}"), pods(0).to_string(), &cluster);
    let mut expected = pods(16);
    expected[0]["spec"]["containers"][0]["resources"]["requests"] = json!({EFA: 16});
    assert_eq!(
        (
            serde_json::from_slice::<Value>(&output.stdout).unwrap(),
            output.status.code()
        ),
        (expected, Some(1))
    );
}
