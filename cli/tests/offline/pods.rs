//! What every pod has and lacks, whatever the gate says.

use super::*;

fn one(instance_type: &str, settings: &str, request: Value) -> Value {
    let hosts = ["a", "b"].map(|name| node(name, instance_type, json!({HUGEPAGES: "3520Mi"})));
    plan(&hosts, settings, json!([request])).remove(0)
}

#[test]
fn a_pod_is_fenced_pinned_and_unprivileged() {
    let result = one(
        "ml.g5.12xlarge",
        "",
        json!({"gpu_type": "ml.g5.12xlarge", "nodes": 2}),
    );
    for (pod, host) in objects(&result, "Pod").into_iter().zip(["a", "b"]) {
        let spec = &pod["spec"];
        assert_eq!(limit(pod, EFA).unwrap(), "1");
        assert_eq!(limit(pod, HUGEPAGES).unwrap(), "3520Mi");
        assert_eq!(spec["schedulingGates"][0]["name"], "berth.dev/fence");
        assert!(
            spec["affinity"]
                .to_string()
                .contains(&format!("[\"{host}\"]"))
        );
        assert_eq!(
            (
                &spec["automountServiceAccountToken"],
                &spec["enableServiceLinks"]
            ),
            (&json!(false), &json!(false))
        );
        assert_eq!(
            pod["metadata"]["annotations"]["karpenter.sh/do-not-disrupt"],
            "true"
        );
        assert!(
            variable(pod, "NCCL_SOCKET_IFNAME").unwrap()["value"]
                .as_str()
                .unwrap()
                .contains("pod-id-link0")
        );
        for absent in [
            "nodeName",
            "hostPath",
            "privileged",
            "FI_EFA_USE_DEVICE_RDMA",
            "NCCL_PROTO",
        ] {
            assert!(!spec.to_string().contains(absent), "{absent}");
        }
    }
    assert_eq!(result["hosts"], json!(["a", "b"]));
}

#[test]
fn the_smallest_pod_has_shared_memory_within_its_limit() {
    let result = one("g4dn.xlarge", "", json!({"gpu_type": "t4"}));
    let pod = objects(&result, "Pod")[0];
    let shm = pod["spec"]["volumes"]
        .as_array()
        .unwrap()
        .iter()
        .find(|volume| volume["name"] == "shm")
        .unwrap();
    assert_eq!(limit(pod, "memory").unwrap(), "14112Mi");
    assert_eq!(
        shm["emptyDir"],
        json!({"medium": "Memory", "sizeLimit": "7056Mi"})
    );
}

#[test]
fn a_cpu_pod_sees_no_gpu() {
    let result = one(
        "c7i.8xlarge",
        "",
        json!({"gpu_type": "cpu-x86", "image": "nvidia/cuda:13.0.0-base"}),
    );
    assert_eq!(
        variable(objects(&result, "Pod")[0], "NVIDIA_VISIBLE_DEVICES").unwrap()["value"],
        "void"
    );
}

#[test]
fn a_default_image_brings_its_variables_and_the_users_image_does_not() {
    let settings = "catalogue.images.cuda13.env = { NCCL_NET_PLUGIN = \"$(ofi)\" }";
    let result = one(
        "p6-b300.48xlarge",
        settings,
        json!({"gpu_type": "b300", "gpu_count": 8}),
    );
    let pod = objects(&result, "Pod")[0];
    assert!(
        pod["spec"]["containers"][0]["image"]
            .as_str()
            .unwrap()
            .contains("cu130")
    );
    assert_eq!(
        (
            limit(pod, EFA).unwrap(),
            &variable(pod, "NCCL_NET_PLUGIN").unwrap()["value"]
        ),
        ("16".into(), &json!("$$(ofi)"))
    );
    let result = one(
        "p6-b300.48xlarge",
        settings,
        json!({"gpu_type": "b300", "image": "team/train:1"}),
    );
    assert_eq!(
        variable(objects(&result, "Pod")[0], "NCCL_NET_PLUGIN"),
        None
    );
}

#[test]
fn users_text_reaches_the_pod_only_as_data() {
    let text = "a \"b\" $(HOME) $$ `id`\n\u{1b}[2J é";
    let request = json!({
        "gpu_type": "h100",
        "gpu_count": 8,
        "name": text,
        "user_id": text,
        "env": {"NCCL_SOCKET_IFNAME": text},
    });
    let result = one("p5.48xlarge", "", request);
    let pod = objects(&result, "Pod")[0];
    let secret = objects(&result, "Secret")[0];
    let source = &variable(pod, "NCCL_SOCKET_IFNAME").unwrap()["valueFrom"]["secretKeyRef"];
    let holders: Vec<_> = secret["stringData"]
        .as_object()
        .unwrap()
        .iter()
        .filter(|(_, data)| data.to_string().contains("`id`"))
        .collect();
    assert_eq!(
        holders,
        [(&source["key"].as_str().unwrap().to_owned(), &json!(text))]
    );
    assert!(!format!("{}{}", pod["spec"], pod["metadata"]["labels"]).contains("`id`"));
    assert!(!result.to_string().contains("PRIVATE KEY"));
}

#[test]
fn ids_that_begin_alike_get_different_objects() {
    let requests = ["Training.Run_1", "training.run_1"]
        .map(|id| json!({"gpu_type": "h100", "reservation_id": id}));
    let results = plan(&[node("a", "p5.48xlarge", json!({}))], "", json!(requests));
    let names: Vec<_> = results
        .iter()
        .map(|result| {
            objects(result, "Service")[0]["metadata"]["name"]
                .as_str()
                .unwrap()
        })
        .collect();
    assert_ne!(names[0], names[1]);
    assert!(names[0].starts_with("berth-training-"));
}

#[test]
fn threads_are_counted_for_each_gpu_and_build_jobs_by_memory() {
    let counts = |instance_type, request| {
        let result = one(instance_type, "", request);
        let value = |name| variable(objects(&result, "Pod")[0], name).unwrap()["value"].clone();
        ["OMP_NUM_THREADS", "GOMAXPROCS", "MAX_JOBS"].map(value)
    };
    assert_eq!(
        counts("g5.48xlarge", json!({"gpu_type": "a10g", "gpu_count": 8})),
        ["23", "188", "82"]
    );
    assert_eq!(
        counts("c6id.2xlarge", json!({"gpu_type": "cpu-x86"})),
        ["7", "7", "1"]
    );
}

#[test]
fn only_a_users_tag_is_pulled_at_every_start() {
    let policies = |settings, image: Option<&str>| {
        let result = one(
            "p5.48xlarge",
            settings,
            json!({"gpu_type": "h100", "gpu_count": 8, "image": image}),
        );
        let spec = &objects(&result, "Pod")[0]["spec"];
        let containers = [
            &spec["initContainers"][0],
            &spec["initContainers"][1],
            &spec["containers"][0],
        ];
        json!(containers.map(|container| &container["imagePullPolicy"]))
    };
    assert_eq!(
        policies("", Some("team/train:1")),
        json!([null, "Always", "Always"])
    );
    assert_eq!(
        policies("", Some("team/train@sha256:0123")),
        json!([null, null, null])
    );
    assert_eq!(policies("", None), json!([null, null, null]));
    assert_eq!(
        policies(
            "pods.image_pull_policy = 'IfNotPresent'",
            Some("team/train:1")
        )[2],
        "IfNotPresent"
    );
}
