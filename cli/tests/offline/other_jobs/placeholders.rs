//! Manifests that have not been rendered.

use super::*;

#[test]
fn an_unfilled_placeholder_is_never_ok() {
    const UNFILLED: &str = "unfilled_placeholder";
    let p4d = |container: Value| pod("p4d.24xlarge", &[container]);
    let limited = |limits: Value| p4d(json!({"resources": {"limits": limits}}));
    let selecting = |key: &str, value: &str, devices| {
        let mut pod = p4d(container(8, devices));
        pod["spec"]["nodeSelector"][key] = value.into();
        pod
    };
    let mut cases = Vec::new();
    for name in [
        "${DEVICE}",
        "$DEVICE",
        "{{ device }}",
        "<device>",
        "nvidia.com/KIND_PLACEHOLDER",
        "DEVICE",
    ] {
        cases.push((limited(json!({name: 8})), UNFILLED));
    }
    let mut scripted = container(8, 4);
    scripted["args"] = json!(["cd ${HOME} && run < input"]);
    cases.extend([
        (limited(json!({GPU: 8, "${EFA_NAME}": 4})), UNFILLED),
        (
            limited(json!({GPU: 8, EFA: 4, "memory": "<MEMORY>"})),
            UNFILLED,
        ),
        (
            limited(json!({GPU: 8, EFA: 4, "memory": "MEMORY_SIZE"})),
            UNFILLED,
        ),
        (
            limited(json!({GPU: 8, "memory": "<MEMORY>"})),
            "efa_missing",
        ),
        (
            limited(json!({GPU: 8, EFA: "EFA_PLACEHOLDER"})),
            "unreadable_count",
        ),
        (p4d(json!({"resources": {"${SECTION}": {}}})), UNFILLED),
        (p4d(json!({"${RESOURCES}": null})), UNFILLED),
        (p4d(json!("${CONTAINER}")), UNFILLED),
        (
            with(p4d(json!({})), "containers", json!("${CONTAINERS}")),
            UNFILLED,
        ),
        (selecting("${KEY}", "a", 0), UNFILLED),
        (selecting("pool", "${POOL}", 4), UNFILLED),
        (selecting(TYPE, "TYPE_PLACEHOLDER", 4), "unknown_type"),
        (p4d(scripted), "ok"),
        (with(p4d(container(8, 4)), "$patch", json!("replace")), "ok"),
    ]);
    let found = templates(
        "",
        cases.iter().map(|(pod, _)| pod.clone()).collect::<Value>(),
        &[],
    );
    assert_eq!(found.len(), cases.len());
    for (found, (pod, code)) in found.iter().zip(cases) {
        assert_eq!(found["reason"]["code"], code, "{pod}");
        assert_eq!(
            found["outcome"] == "not_judged",
            message(found).contains("placeholder"),
            "{found}"
        );
    }

    // With a cluster, the nodes that it will select decide the count.
    let cluster = [node("a", "p4d.24xlarge", json!({EFA: 1}))];
    assert_eq!(
        counts(&templates(
            CLUSTER,
            selecting("pool", "${POOL}", 0),
            &cluster
        )),
        json!([[UNFILLED, null]])
    );
}
