use serde_json::{Value, json};

use super::*;

fn node() -> Value {
    json!({
        "kind": "Node",
        "metadata": {"name": "a", "labels": {
            "node.kubernetes.io/instance-type": "ml.p5.48xlarge",
            "topology.kubernetes.io/zone": "us-east-2a",
            "feature.node.kubernetes.io/cpu-cpuid.AVX": "true",
        }},
        "spec": {"taints": null},
        "status": {
            "allocatable": {"cpu": "191450m", "memory": "2052371068Ki", "hugepages-2Mi": "42242Mi", "pods": 100,
                GPU: "8", EFA: "32"},
            "addresses": [{"type": "Hostname", "address": "a"}, {"type": "InternalIP", "address": "192.0.2.1"}],
            "conditions": [{"type": "Ready", "status": "True"}],
        },
    })
}

fn host_with(pods: &[Value], change: impl FnOnce(&mut Value)) -> Host {
    let mut node = node();
    change(&mut node);
    let mut collector = HostCollector::default();
    collector.add_node(&node.to_string()).unwrap();
    for pod in pods {
        collector.add_pod(&pod.to_string()).unwrap();
    }
    collector.into_hosts().remove(0)
}

fn pod(mut spec: Value, phase: &str) -> Value {
    spec["nodeName"] = "a".into();
    json!({"kind": "Pod", "spec": spec, "status": {"phase": phase}})
}

fn cpu(amount: &str) -> Value {
    json!({"resources": {"requests": {"cpu": amount}}})
}

#[test]
fn a_node_becomes_a_host_in_berths_units() {
    let host = host_with(&[], |_| {});
    let totals = [
        host.cpu_millis,
        host.memory_mib,
        host.hugepages_mib,
        host.efa,
        host.devices[WHOLE_GPUS].stock,
    ];
    assert_eq!(
        totals.map(|stock| stock.total),
        [191_450, 2_004_268, 42_242, 32, 8]
    );
    assert_eq!(
        (host.instance_type.as_str(), host.private_address.as_deref()),
        ("p5.48xlarge", Some("192.0.2.1"))
    );
    assert_eq!((host.condition, host.labels.len()), (Condition::Ready, 2));
}

#[test]
fn foreign_pods_count_as_the_scheduler_counts_them() {
    let sidecar = json!({"restartPolicy": "Always", "resources": {"requests": {"cpu": "1"}}});
    for (spec, millis) in [
        (json!({"containers": [cpu("100m"), cpu("0.2")]}), 300),
        (
            json!({"containers": [{"resources": {"limits": {"cpu": "2"}}}]}),
            2000,
        ),
        (
            json!({"initContainers": [cpu("5")], "containers": [cpu("1")]}),
            5000,
        ),
        (
            json!({"initContainers": [sidecar, cpu("5")], "containers": [cpu("1")]}),
            6000,
        ),
        (
            json!({
                "initContainers": [sidecar],
                "containers": [cpu("1")],
                "overhead": {"cpu": "250m"},
            }),
            2250,
        ),
        (
            json!({"resources": {"requests": {"cpu": "4"}}, "containers": [cpu("1")]}),
            4000,
        ),
    ] {
        let host = host_with(
            &[pod(spec.clone(), "Running"), pod(spec, "Succeeded")],
            |_| {},
        );
        assert_eq!((host.cpu_millis.foreign, host.pods.foreign), (millis, 1));
    }
}

#[test]
fn a_pod_that_is_being_resized_is_charged_the_larger_size_unless_that_is_infeasible() {
    let infeasible = json!({
        "conditions": [{"type": "PodResizePending", "status": "True", "reason": "Infeasible"}],
    });
    let deferred = json!({
        "conditions": [{"type": "PodResizePending", "status": "True", "reason": "Deferred"}],
    });
    for (wanted, actual, allocated, mut status, millis) in [
        ("1", "4", "1", json!({}), 4000),
        ("1", "1", "3", json!({}), 3000),
        ("9", "4", "4", deferred, 9000),
        ("9", "4", "4", infeasible, 4000),
        ("9", "4", "4", json!({"resize": "Infeasible"}), 4000),
    ] {
        let granted = json!({
            "name": "c",
            "resources": cpu(actual)["resources"],
            "allocatedResources": {"cpu": allocated},
        });
        let container = json!({"name": "c", "resources": {"requests": {"cpu": wanted, GPU: 1}}});
        let mut resized = pod(json!({"containers": [container]}), "Running");
        status["containerStatuses"] = json!([granted]);
        resized["status"] = status;
        let host = host_with(&[resized], |_| {});
        assert_eq!(
            (
                host.cpu_millis.foreign,
                host.devices[WHOLE_GPUS].stock.foreign
            ),
            (millis, 1)
        );
    }
}

#[test]
fn any_false_condition_of_the_monitoring_agent_makes_a_host_unhealthy() {
    for kind in [
        "AcceleratedHardwareReady",
        "ContainerRuntimeReady",
        "KernelReady",
        "NetworkingReady",
        "StorageReady",
    ] {
        let condition = |status: &str| {
            let conditions =
                json!([{"type": "Ready", "status": "True"}, {"type": kind, "status": status}]);
            host_with(&[], |node| node["status"]["conditions"] = conditions).condition
        };
        assert_eq!(
            ["True", "False"].map(condition),
            [Condition::Ready, Condition::Unhealthy(kind.into())]
        );
    }
}

#[test]
fn the_ssh_port_is_taken_only_on_the_host() {
    let is_taken = |host_network, port: Value| {
        let spec = json!({"hostNetwork": host_network, "containers": [{"ports": [port]}]});
        host_with(&[pod(spec, "Running")], |_| {}).ssh_port_taken
    };
    assert!(is_taken(true, json!({"containerPort": 2222})));
    assert!(is_taken(
        false,
        json!({"containerPort": 22, "hostPort": 2222})
    ));
    assert!(!is_taken(false, json!({"containerPort": 2222})));
}

#[test]
fn only_the_gpu_and_efa_taints_are_tolerated() {
    let condition = |key: &str, effect: &str| {
        host_with(&[], |node| {
            node["spec"]["taints"] = json!([{"key": key, "effect": effect}])
        })
        .condition
    };
    assert_eq!(condition("nvidia.com/gpu", "NoSchedule"), Condition::Ready);
    assert_eq!(condition("team", "PreferNoSchedule"), Condition::Ready);
    assert_eq!(
        condition("karpenter.sh/disrupted", "NoSchedule"),
        Condition::Tainted("karpenter.sh/disrupted".into())
    );
}

#[test]
fn slices_and_shares_that_pose_as_gpus_are_seen_through() {
    let labelled = |key: &str, value: &str| {
        host_with(&[], |node| node["metadata"]["labels"][key] = value.into())
    };
    let single = labelled(
        "nvidia.com/gpu.product",
        "NVIDIA-H100-80GB-HBM3-MIG-1g.10gb",
    );
    assert_eq!(
        (
            single.devices.len(),
            single.devices["1g.10gb"].resource.as_str()
        ),
        (1, GPU)
    );
    assert!(labelled("nvidia.com/gpu.sharing-strategy", "time-slicing").shares_gpus);
    assert!(!labelled("nvidia.com/gpu.sharing-strategy", "none").shares_gpus);
}

#[test]
fn a_host_keeps_its_largest_images_by_tag_and_by_digest() {
    let tagged = |size: u64| json!({"names": [format!("r.example/a@sha256:{size}"), format!("r.example/a:{size}")], "sizeBytes": size});
    let untagged = json!({"names": ["r.example/b@sha256:1"], "sizeBytes": 1u64 << 35});
    let host = host_with(&[], |node| {
        node["status"]["images"] = (1..=20).map(tagged).chain([untagged]).collect()
    });
    let asked = [
        "r.example/b@sha256:1",
        "r.example/a@sha256:20",
        "r.example/a:6",
        "r.example/a:5",
    ];
    assert_eq!(
        asked.map(|image| host.has_image(image)),
        [true, true, true, false]
    );
}
