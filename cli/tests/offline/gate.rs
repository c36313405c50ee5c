//! Everything about EFA in a pod follows from `pod_uses_efa`, for one node and many alike.

use berth_core::efa::{Sku, pod_uses_efa};
use berth_core::fleet::catalogue::InstanceType;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

/// The EFA devices of each pod, once it is seen that nothing else in the pod disagrees with them.
fn efa_of_pods(result: &Value, has_hugepages: bool) -> Vec<u32> {
    let node_ports = objects(result, "Service")
        .iter()
        .filter(|service| service["spec"]["type"] == "NodePort")
        .count();
    let pods = objects(result, "Pod");
    let check = |pod: &&Value| {
        let (spec, shell) = (&pod["spec"], &pod["spec"]["containers"][0]);
        let devices = limit(pod, EFA).map_or(0, |count| count.parse().unwrap());
        let signs = [
            spec["hostNetwork"] == true,
            spec["dnsPolicy"] == "ClusterFirstWithHostNet",
            shell["ports"][0]["containerPort"] == 2222,
            objects(result, "Secret")[0]["stringData"]["sshd_config"]
                .as_str()
                .unwrap()
                .starts_with("Port 2222\n"),
            variable(pod, "FI_PROVIDER").is_some(),
            node_ports != pods.len(),
        ];
        assert_eq!(signs, [devices > 0; 6], "{pod}");
        let hugepages = [
            limit(pod, HUGEPAGES).is_some(),
            spec["volumes"].to_string().contains("HugePages"),
        ];
        assert_eq!(hugepages, [devices > 0 && has_hugepages; 2], "{pod}");
        assert_eq!(
            variable(pod, "FI_EFA_USE_HUGE_PAGE").is_some(),
            devices > 0 && !has_hugepages
        );
        for resource in [GPU, EFA, HUGEPAGES, "memory"] {
            assert_eq!(
                shell["resources"]["requests"][resource],
                shell["resources"]["limits"][resource]
            );
        }
        devices
    };
    pods.iter().map(check).collect()
}

/// Plans every count of every type on one node, and the whole host on a group too, on hosts that
/// advertise `efa`.
fn check_every_type_and_count(
    efa: impl Fn(&InstanceType) -> u32,
    has_hugepages: bool,
    mode: &str,
    group: usize,
) {
    let settings = Settings::parse("").unwrap();
    let mut nodes = Vec::new();
    let mut requests = Vec::new();
    let mut expected = Vec::new();
    for (name, row) in settings.catalogue.types() {
        let usable = if mode == "off" || efa(row) > row.efa {
            0
        } else {
            efa(row)
        };
        let shapes = (row.gpus.min(1)..=row.gpus)
            .map(|count| (count, 1))
            .chain([(row.gpus, group)]);
        for (count, size) in shapes {
            let allocatable =
                json!({EFA: efa(row), HUGEPAGES: if has_hugepages { "10256Mi" } else { "0" }});
            let first = nodes.len();
            nodes.extend(
                (first..first + size).map(|n| node(&format!("n{n}"), name, allocatable.clone())),
            );
            requests
                .push(json!({"gpu_type": name, "gpu_count": count, "nodes": size, "efa": mode}));
            let devices = if pod_uses_efa(
                &Sku {
                    max_gpus: row.gpus,
                    efa_count: usable,
                },
                count,
            ) {
                usable
            } else {
                0
            };
            let would_fall_to_tcp = size > 1 && devices == 0 && row.efa > 0 && mode != "off";
            expected.push(if would_fall_to_tcp {
                Vec::new()
            } else {
                vec![devices; size]
            });
        }
    }
    let results = plan(&nodes, "", json!(requests));
    assert_eq!(results.len(), requests.len());
    for ((result, expected), request) in results.iter().zip(expected).zip(requests) {
        assert_eq!(
            efa_of_pods(result, has_hugepages),
            expected,
            "{request}: {}",
            result["reason"]
        );
    }
}

#[test]
fn the_gate_opens_only_for_a_whole_host_with_efa() {
    let gate = |max_gpus, efa_count, gpu_count| {
        pod_uses_efa(
            &Sku {
                max_gpus,
                efa_count,
            },
            gpu_count,
        )
    };
    assert!(gate(8, 32, 8) && gate(1, 1, 1));
    assert!(!gate(8, 32, 7) && !gate(8, 32, 16) && !gate(8, 0, 8) && !gate(0, 1, 0));
}

#[test]
fn on_flawless_hosts_every_type_and_count_follows_the_gate() {
    check_every_type_and_count(|row| row.efa, true, "auto", 2);
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 10, max_shrink_iters: 0, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    fn whatever_hosts_advertise_every_type_and_count_follows_the_gate(
        salt in 0..1000_u32,
        has_hugepages in any::<bool>(),
        mode in prop::sample::select(&["auto", "auto", "auto", "off"][..]),
        group in 2..5_usize,
    ) {
        check_every_type_and_count(|row| (salt + row.vcpus) % (row.efa + 3), has_hugepages, mode, group);
    }
}

#[test]
fn all_the_mig_slices_of_a_host_are_still_no_whole_host() {
    let host = node(
        "a",
        "p5.48xlarge",
        json!({GPU: 0, "nvidia.com/mig-7g.80gb": 8}),
    );
    let result = &plan(
        &[host],
        "",
        json!([{"gpu_type": "h100-mig-7g", "gpu_count": 8}]),
    )[0];
    assert_eq!(efa_of_pods(result, true), [0]);
    assert_eq!(
        limit(objects(result, "Pod")[0], "nvidia.com/mig-7g.80gb").unwrap(),
        "8"
    );
}

#[test]
fn a_setting_keeps_efa_pods_off_the_host_network() {
    let hosts = [node("a", "p5.48xlarge", json!({}))];
    let result = &plan(
        &hosts,
        "efa.host_network = false",
        json!([{"gpu_type": "h100", "gpu_count": 8}]),
    )[0];
    let pod = objects(result, "Pod")[0];
    assert_eq!(
        (
            limit(pod, EFA).unwrap().as_str(),
            &pod["spec"]["hostNetwork"]
        ),
        ("32", &Value::Null)
    );
    assert_eq!(objects(result, "Service")[0]["spec"]["type"], "NodePort");
}

#[test]
fn a_b200_that_advertises_ten_devices_gets_none_and_names_the_plugin() {
    let hosts = [
        node("a", "p6-b200.48xlarge", json!({EFA: 10})),
        node("b", "p6-b200.48xlarge", json!({})),
    ];
    let whole = |efa| json!({"gpu_type": "b200", "gpu_count": 8, "efa": efa});
    let results = plan(
        &hosts,
        "",
        json!([whole("auto"), whole("required"), whole("auto")]),
    );
    assert_eq!(
        results
            .iter()
            .map(|result| efa_of_pods(result, true))
            .collect::<Vec<_>>(),
        [vec![8], vec![], vec![0]]
    );
    for note in [&results[1]["reason"], &results[2]["warnings"][0]] {
        assert!(
            note["message"]
                .as_str()
                .unwrap()
                .contains("v0.5.10 or later"),
            "{note}"
        );
    }
}
