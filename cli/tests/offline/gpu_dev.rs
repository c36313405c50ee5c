//! The gpu-dev client's messages.

use serde_json::json;

use crate::{EFA, limit, node, objects, plan};

#[test]
fn a_group_is_one_result_in_any_order_and_half_of_one_is_rejected() {
    let nodes = ["a", "b"].map(|name| node(name, "p5.48xlarge", json!({})));
    let part = |group: &str, index: u32| {
        json!({
            "version": "0.7.16", "user_id": "dev", "gpu_type": "h100", "gpu_count": 8, "no_persistent_disk": false,
            "reservation_id": format!("{group}-{index}"), "is_multinode": true, "master_reservation_id": group,
            "node_index": index, "total_nodes": 2, "total_gpu_count": 16,
        })
    };
    let results = plan(
        &nodes,
        "",
        json!([
            part("whole", 1),
            part("half", 0),
            part("whole", 0),
            part("whole", 1)
        ]),
    );

    let outcomes: Vec<_> = results
        .iter()
        .map(|one| json!([one["reservation_id"], one["outcome"]]))
        .collect();
    assert_eq!(
        outcomes,
        [json!(["whole", "placed"]), json!(["half", "rejected"])]
    );
    assert_eq!(
        objects(&results[0], "Pod")
            .iter()
            .filter(|pod| limit(pod, EFA).is_some())
            .count(),
        2
    );
    assert!(
        results[0]["warnings"]
            .to_string()
            .contains("no storage for disks")
    );
}

#[test]
fn a_message_neither_replaces_an_ordinary_request_nor_waits_for_its_default_disk() {
    let nodes = [node("a", "p5.48xlarge", json!({}))];
    let ordinary = json!({
        "reservation_id": "first", "user_id": "ada", "gpu_type": "h100", "disk_name": "default",
    });
    let message = |id: &str, user_id: &str| {
        json!({
            "version": "0.7.16", "reservation_id": id, "user_id": user_id, "gpu_type": "h100",
            "no_persistent_disk": false,
        })
    };
    let taken = message("first", "bo");
    let requests = json!([ordinary, taken, taken, message("second", "ada")]);

    let results = plan(&nodes, "storage.class = 'gp3'", requests);

    let outcomes: Vec<_> = results.iter().map(|one| &one["outcome"]).collect();
    assert_eq!(outcomes, ["placed", "rejected", "placed"]);
    assert_eq!(results[1]["reason"]["code"], "id_taken");
    assert_eq!(results[2]["warnings"][0]["code"], "ignored_field");
}
