//! Which templates are found, and the count that each should have.

use berth_core::efa::{Sku, pod_uses_efa};

use super::*;

#[test]
fn the_hyperpod_job_that_runs_on_tcp_is_found_and_fixed() {
    let job = without_efa(HYPERPOD);
    let message = "It takes a whole ml.g5.12xlarge, which has 1 EFA device. It asks for no EFA, \
                   so NCCL silently runs on TCP.";
    let expected = json!({
        "file": "job", "line": 21, "kind": "HyperPodPyTorchJob", "namespace": null, "name": "tune",
        "path": "spec.replicaSpecs[0].template.spec", "outcome": "finding", "fixable": true,
        "reason": {"code": "efa_missing", "message": message},
        "instance_types": ["ml.g5.12xlarge"], "gpus": 4, "efa_requested": 0, "efa_expected": 1,
    });
    assert_eq!(templates("", &job, &[]), [expected]);
    let said = text(&efa("check job", &job, &[]).stdout);
    assert!(
        said.starts_with("job:21: HyperPodPyTorchJob tune") && said.contains(message),
        "{said}"
    );
    assert!(
        text(&efa("fix job", &job, &[]).stderr)
            .contains(&format!("changed {EFA}: 1 in the limits of \"train\""))
    );
    assert_fixes(job, HYPERPOD);
}

#[test]
fn templates_are_found_in_any_kind_at_any_depth() {
    let job = without_efa(SEVERAL).replace("              requests:\n---", "---");
    let found: Vec<_> = templates("", &job, &[])
        .iter()
        .map(|one| json!([one["name"], one["efa_expected"]]))
        .collect();
    assert_eq!(
        json!(found),
        json!([
            ["allreduce", 0],
            ["allreduce", 16],
            ["pretrain", 4],
            ["pretrain", 4],
            ["sweep", 32]
        ])
    );
    assert_fixes(job, SEVERAL);
}

#[test]
fn thirty_two_devices_of_a_b300_become_sixteen() {
    let job = SEVERAL.replace("efa: 16", "efa: 32");
    let worker = &templates("", &job, &[])[1];
    assert_eq!(
        (&worker["reason"]["code"], &worker["line"]),
        (&json!("efa_too_many"), &json!(29))
    );
    assert_fixes(job, SEVERAL);
}

#[test]
fn the_gate_decides_for_every_type_and_count() {
    let mut pods = Vec::new();
    let mut expected = Vec::new();
    for (name, row) in Settings::parse("").unwrap().catalogue.types() {
        for gpus in 1..=row.gpus {
            pods.push(pod(name, &[container(gpus, 3)]));
            expected.push(
                if pod_uses_efa(
                    &Sku {
                        max_gpus: row.gpus,
                        efa_count: row.efa,
                    },
                    gpus,
                ) {
                    row.enough_efa()
                } else {
                    0
                },
            );
        }
    }
    let fixed: Vec<Value> =
        serde_json::from_slice(&efa("fix job", json!(pods).to_string(), &[]).stdout).unwrap();
    let limits: Vec<_> = fixed
        .iter()
        .map(|pod| &pod["spec"]["containers"][0]["resources"]["limits"][EFA])
        .collect();
    assert_eq!(json!(limits), json!(expected));
}

#[test]
fn a_count_that_aws_advises_is_never_raised() {
    let pods =
        [0, 2, 4, 8, 16, 32].map(|devices| pod("p6e-gb200.36xlarge", &[container(4, devices)]));
    let missing = "efa_missing";
    let few = "efa_too_few";
    let many = "efa_too_many";
    assert_eq!(
        counts(&templates("", json!(pods), &[])),
        json!([
            [missing, 4],
            [few, 4],
            ["ok", 4],
            ["ok", 8],
            ["ok", 16],
            [many, 4]
        ])
    );
    let cluster = [node("a", "p6e-gb200.36xlarge", json!({EFA: 8}))];
    assert_eq!(
        counts(&templates(CLUSTER, json!(pods), &cluster)),
        json!([
            [missing, 8],
            [few, 8],
            ["ok", 4],
            ["ok", 8],
            [many, 8],
            [many, 8]
        ])
    );
}

#[test]
fn settings_change_the_catalogue() {
    assert_eq!(
        templates(
            " --config settings.toml",
            pod("p5.48xlarge", &[container(8, 32)]),
            &[]
        )[0]["efa_expected"],
        4
    );
}
