//! Nodes that other people's taints, pods and MIG settings have had their way with.

use super::*;

const P5: &str = "p5.48xlarge";

fn tainted(mut node: Value, key: &str) -> Value {
    node["spec"]["taints"] = json!([{"key": key, "value": "x", "effect": "NoSchedule"}]);
    node
}

fn pod_on(host: &str, mut spec: Value) -> Value {
    spec["nodeName"] = host.into();
    json!({"kind": "Pod", "spec": spec, "status": {"phase": "Running"}})
}

fn asking(limits: Value) -> Value {
    json!({"containers": [{"resources": {"limits": limits}}]})
}

fn tolerates(result: &Value, key: &str) -> bool {
    objects(result, "Pod")[0]["spec"]["tolerations"]
        .as_array()
        .unwrap()
        .iter()
        .any(|one| one["key"] == key)
}

fn reason(result: &Value) -> &str {
    result["reason"]["message"]
        .as_str()
        .unwrap_or_else(|| panic!("{result}"))
}

fn memory_mib(result: &Value) -> u32 {
    limit(objects(result, "Pod")[0], "memory")
        .unwrap()
        .trim_end_matches("Mi")
        .parse()
        .unwrap()
}

#[test]
fn a_sites_taint_is_tolerated_only_if_the_settings_name_it() {
    let nodes = [tainted(node("a", P5, json!({})), "dedicated")];
    let request = json!([{"gpu_type": "h100"}]);
    let unasked = plan(&nodes, "", request.clone()).remove(0);
    assert!(
        reason(&unasked).contains("taint dedicated, which is not in hosts.tolerated_taints"),
        "{unasked}"
    );
    assert!(tolerates(
        &plan(&nodes, "hosts.tolerated_taints = ['dedicated']", request)[0],
        "dedicated"
    ));
}

#[test]
fn a_taint_named_after_a_resource_admits_only_pods_that_ask_for_it() {
    let slice = "nvidia.com/mig-1g.10gb";
    let nodes = [
        tainted(node("a", P5, json!({})), EFA),
        tainted(node("b", P5, json!({GPU: 0, slice: 56})), slice),
    ];
    let requests = json!([{"gpu_type": "h100"}, {"gpu_type": "h100", "gpu_count": 8}, {"gpu_type": "h100-mig-1g"}]);
    let [part, whole, mig] = &plan(&nodes, "", requests)[..] else {
        panic!()
    };

    assert!(
        reason(part).contains(&format!(
            "a has the taint {EFA}, and this request does not use"
        )),
        "{part}"
    );
    assert!(
        reason(part).contains("b advertises no GPUs: its GPUs are split by MIG into 1g.10gb"),
        "{part}"
    );
    assert!(tolerates(whole, EFA) && !tolerates(whole, slice));
    assert!(tolerates(mig, slice) && !tolerates(mig, EFA));
}

#[test]
fn gpus_that_may_be_held_another_way_are_lent_last_and_with_a_warning() {
    let mut fraction = pod_on("c", json!({}));
    fraction["metadata"]["annotations"]["gpu-fraction"] = "0.5".into();
    let mut cluster = ["a", "b", "c", "d"]
        .map(|name| node(name, P5, json!({})))
        .to_vec();
    cluster.push(pod_on("a", json!({"resourceClaims": [{"name": "gpus"}]})));
    cluster.extend([
        pod_on("b", asking(json!({"volcano.sh/vgpu-number": 1}))),
        fraction,
    ]);

    let results = plan(
        &cluster,
        "",
        vec![json!({"gpu_type": "h100", "gpu_count": 8}); 4].into(),
    );
    assert_eq!(
        (&results[0]["hosts"], &results[0]["warnings"]),
        (&json!(["d"]), &json!([]))
    );
    for (result, how) in
        results[1..]
            .iter()
            .zip(["has a DRA claim", "volcano.sh/vgpu-number", "gpu-fraction"])
    {
        assert_eq!(result["warnings"][0]["code"], "gpus_may_be_shared");
        assert!(
            result["warnings"][0]["message"]
                .as_str()
                .unwrap()
                .contains(how),
            "{result}"
        );
    }
}

#[test]
fn a_filler_pod_is_named_as_the_cause() {
    let with_priority = |priority: i32| {
        let mut spec = asking(json!({GPU: 8}));
        spec["priority"] = priority.into();
        let results = plan(
            &[node("a", P5, json!({})), pod_on("a", spec)],
            "",
            json!([{"gpu_type": "h100"}]),
        );
        reason(&results[0]).contains("filler pod of low priority")
    };
    assert_eq!([-1, 0].map(with_priority), [true, false]);
}

#[test]
fn slices_share_out_the_whole_host_whatever_their_gpu_is_cut_into() {
    for (instance_type, gpu_type, profile, count) in [
        ("g7e.2xlarge", "rtxpro6000-mig-1g", "1g.24gb", 4),
        ("g7.2xlarge", "rtxpro4500-mig-1g", "1g.16gb", 2),
        ("p5.4xlarge", "h100-mig-1g.20gb", "1g.20gb", 4),
        ("p5.4xlarge", "h100-mig-3g", "3g.40gb", 2),
        ("p5.4xlarge", "h100-mig-1g", "1g.10gb", 7),
    ] {
        let allocatable =
            json!({GPU: 0, format!("nvidia.com/mig-{profile}"): count, "memory": "28000Mi"});
        let results = plan(
            &[node("a", instance_type, allocatable)],
            "",
            vec![json!({"gpu_type": gpu_type}); count].into(),
        );
        assert_eq!(
            results.iter().map(memory_mib).collect::<Vec<_>>(),
            vec![27_440 / count as u32; count],
            "{profile}"
        );
    }
}

#[test]
fn a_slice_counts_against_the_quota_as_its_part_of_its_own_gpu() {
    let nodes = [node(
        "a",
        "g7e.12xlarge",
        json!({GPU: 0, "nvidia.com/mig-1g.24gb": 8}),
    )];
    let slices = |count| json!({"gpu_type": "rtxpro6000-mig-1g", "gpu_count": count});
    let results = plan(
        &nodes,
        "limits.gpus_per_user = 1",
        json!([slices(33), slices(5), slices(4)]),
    );
    assert!(reason(&results[0]).contains("at most 32"), "{}", results[0]);
    assert_eq!(
        (&results[1]["reason"]["code"], &results[2]["outcome"]),
        (&json!("over_quota"), &json!("placed"))
    );
}

#[test]
fn a_small_host_keeps_room_for_a_daemon_and_its_disk_for_images() {
    let host = node(
        "a",
        "g4dn.xlarge",
        json!({"cpu": "3920m", "ephemeral-storage": "200Gi"}),
    );
    let result = plan(&[host], "", json!([{"gpu_type": "t4"}])).remove(0);
    let requests = &objects(&result, "Pod")[0]["spec"]["containers"][0]["resources"]["requests"];
    assert_eq!(
        (&requests["cpu"], &requests["ephemeral-storage"]),
        (&json!("3720m"), &json!("153600Mi"))
    );
}

#[test]
fn the_disk_share_is_a_limit_only_if_the_settings_say_so() {
    let nodes = [node(
        "a",
        "g4dn.xlarge",
        json!({"ephemeral-storage": "200Gi"}),
    )];
    let disk_limit = |settings| {
        limit(
            objects(
                &plan(&nodes, settings, json!([{"gpu_type": "t4"}]))[0],
                "Pod",
            )[0],
            "ephemeral-storage",
        )
    };
    assert_eq!(
        ["", "pods.enforce_disk_share = true"].map(disk_limit),
        [None, Some("153600Mi".into())]
    );
}

#[test]
fn the_efa_count_that_aws_advises_draws_no_warning() {
    let warnings = |efa: u32| {
        let nodes = [node("a", "p6e-gb200.36xlarge", json!({EFA: efa}))];
        plan(&nodes, "", json!([{"gpu_type": "gb200", "gpu_count": 4}]))[0]["warnings"][0]["code"]
            .clone()
    };
    assert_eq!([4, 2].map(warnings), [Value::Null, json!("efa_partial")]);
}
