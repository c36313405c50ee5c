//! Pods with DRA claims.

use super::*;

fn claiming(template: &str, gpus: u32, devices: u32) -> Value {
    let claims = json!([{"name": "claim", "resourceClaimTemplateName": template}]);
    with(
        pod("p6e-gb200.36xlarge", &[container(gpus, devices)]),
        "resourceClaims",
        claims,
    )
}

fn claim_template(name: &str, classes: &[&str]) -> Value {
    let requests: Value = classes
        .iter()
        .map(|class| json!({"exactly": {"deviceClassName": class}}))
        .collect();
    let spec = json!({"spec": {"devices": {"requests": requests}}});
    json!({"kind": "ResourceClaimTemplate", "metadata": {"name": name}, "spec": spec})
}

#[test]
fn only_claims_that_may_hold_gpus_or_efa_stop_the_judgement() {
    const CHANNEL: &str = "compute-domain-default-channel.nvidia.com";
    let device_class = |name: &str, driver: &str| {
        let selectors = json!([{"cel": {"expression": format!("device.driver == '{driver}'")}}]);
        json!({"kind": "DeviceClass", "metadata": {"name": name}, "spec": {"selectors": selectors}})
    };
    let mut input = vec![
        json!({
            "kind": "ComputeDomain",
            "spec": {"channel": {"resourceClaimTemplate": {"name": "domain"}}},
        }),
        claim_template("channel", &[CHANNEL]),
        claim_template("fpga", &["fpga.example.com"]),
        claim_template(
            "compute-domain-and-more",
            &[CHANNEL, "efa.networking.k8s.aws"],
        ),
        claim_template("cards", &["gpu.nvidia.com"]),
        claim_template("unclear", &["fast"]),
        claim_template("disguised", &["fast.example.com"]),
        device_class("fast.example.com", "dra.net"),
        claim_template("defined", &["codec"]),
        device_class("codec", "codec.example.com"),
    ];
    let cases = [
        (claiming("domain", 4, 0), "efa_missing"),
        (claiming("channel", 4, 0), "efa_missing"),
        (claiming("fpga", 4, 0), "efa_missing"),
        (claiming("defined", 4, 0), "efa_missing"),
        (claiming("absent-imex-channel", 4, 0), "efa_missing"),
        (claiming("absent", 4, 4), "ok"),
        (claiming("absent", 4, 0), "other_devices"),
        (claiming("compute-domain-and-more", 4, 0), "other_devices"),
        (claiming("cards", 0, 4), "other_devices"),
        (claiming("fpga", 0, 0), "other_devices"),
        (claiming("unclear", 4, 0), "other_devices"),
        (claiming("disguised", 4, 0), "other_devices"),
    ];
    input.extend(cases.iter().map(|(pod, _)| pod.clone()));
    let found = templates("", json!(input), &[]);
    let codes: Vec<_> = found
        .iter()
        .map(|one| one["reason"]["code"].as_str().unwrap())
        .collect();
    assert_eq!(codes, cases.map(|(_, code)| code));
}
