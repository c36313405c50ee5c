//! The example clusters, held against what berth asks of them. Nothing here can launch them.

use super::*;

fn example(name: &str) -> Vec<Value> {
    let bytes = fs::read(format!(
        "{}/../infra/examples/{name}.yaml",
        env!("CARGO_MANIFEST_DIR")
    ))
    .unwrap();
    yaml(&bytes)
}

fn yaml(bytes: &[u8]) -> Vec<Value> {
    berth_input::documents(bytes)
        .unwrap()
        .iter()
        .map(|document| serde_json::from_str(&document.json).unwrap())
        .collect()
}

/// A whole host's GPUs and EFA devices, which are what a placeholder asks for.
fn devices(instance_type: &str) -> (u32, u32) {
    let settings = Settings::parse("").unwrap();
    let row = settings.catalogue.get(instance_type).unwrap();
    (row.gpus, row.enough_efa())
}

#[test]
fn the_cluster_autoscaler_is_told_of_every_device_that_a_placeholder_asks_for() {
    let group = &example("cluster")[0]["managedNodeGroups"][1];
    let tag = |resource| {
        &group["tags"][format!("k8s.io/cluster-autoscaler/node-template/resources/{resource}")]
    };
    let (gpus, efa) = devices(group["instanceType"].as_str().unwrap());
    assert_eq!(
        [tag(GPU), tag(EFA)],
        [&json!(gpus.to_string()), &json!(efa.to_string())]
    );
    assert_eq!(group["propagateASGTags"], true);
}

#[test]
fn b300_has_efa_on_every_card_but_the_first() {
    let patch = &example("karpenter-b300")[0];
    let cards = patch["spec"]["networkInterfaces"]
        .as_array()
        .unwrap()
        .iter();
    let with_efa = cards
        .filter(|card| card["interfaceType"] == "efa-only")
        .map(|card| card["networkCardIndex"].clone());
    assert_eq!(
        Vec::from_iter(with_efa),
        Vec::from_iter(1..=devices("p6-b300.48xlarge").1)
    );
}

#[test]
fn karpenter_can_find_the_reserved_capacity_that_its_pool_asks_for() {
    let [pool, class] = &example("karpenter")[..] else {
        panic!()
    };
    assert!(
        pool["spec"]["template"]["spec"]["requirements"]
            .to_string()
            .contains("reserved")
    );
    assert!(class["spec"]["capacityReservationSelectorTerms"][0].is_object());
}

#[test]
fn both_kinds_of_node_survive_one_process_running_out_of_memory() {
    let of_eksctl = &example("cluster")[0]["managedNodeGroups"][1]["overrideBootstrapCommand"];
    for text in [of_eksctl, &example("karpenter")[1]["spec"]["userData"]] {
        let node_config = &yaml(text.as_str().unwrap().as_bytes())[0];
        assert_eq!(
            node_config["spec"]["kubelet"]["config"]["singleProcessOOMKill"],
            true
        );
    }
}
