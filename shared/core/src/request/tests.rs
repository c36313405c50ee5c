use proptest::prelude::*;
use serde_json::{Map, Value, json};

use super::*;
use crate::facts::{Code, Note};
use crate::fixtures::{KEY, World, seeded};
use crate::resources::EfaMode;

fn command(body: Value) -> Command {
    Message::parse(&body.to_string()).unwrap().command
}

fn refusal(fields: Value) -> Note {
    World::h100(2, "limits.gpus_per_user = 16")
        .try_request(fields)
        .unwrap_err()
}

#[test]
fn defaults_are_one_gpu_for_eight_hours() {
    let resources = World::h100(1, "").request(json!({})).summary.resources;
    assert_eq!(
        (
            resources.gpu_count,
            resources.nodes,
            resources.lease.as_hours(),
            resources.efa
        ),
        (1, 1, 8, EfaMode::Auto)
    );
}

#[test]
fn several_nodes_default_to_the_largest_host_that_the_cluster_has() {
    let mut world = World::new(&["g5.xlarge", "g5.12xlarge"], "");
    assert_eq!(
        world
            .request(json!({"gpu_type": "a10g", "nodes": 2}))
            .summary
            .resources
            .gpu_count,
        4
    );
}

#[test]
fn spellings_of_one_request_are_one_request() {
    let fingerprint = |body| World::h100(1, "").request(body).fingerprint;
    let plain = json!({"gpu_type": "h100", "gpu_count": 8, "duration_hours": 0.5, "efa": "off",
        "image": "a/b:1", "env": {"N": "1"}, "ssh_public_keys": [KEY]});
    let loose = json!({"type": "Reservation", "gpu_type": " h100 ", "gpu_count": " 8", "duration_hours": "0.50",
        "efa": false, "dockerimage": "a/b:1", "env": {"N": 1}, "ssh_public_keys": KEY, "nodes": 1.0, "name": null});
    assert_ne!(fingerprint(plain.clone()), fingerprint(json!({})));
    assert_eq!(fingerprint(plain), fingerprint(loose));

    let at = |field: &str, time| fingerprint(json!({field: time}));
    assert_eq!(
        at("start_at", "2027-01-05T14:00:00Z"),
        at("start_at", "2027-01-05 09:00-05:00")
    );
    assert_ne!(
        at("start_at", "2027-01-05T14:00:00Z"),
        at("not_before", "2027-01-05T14:00:00Z")
    );
}

#[test]
fn each_fault_has_its_code_and_its_way_out() {
    let many = |count: usize| {
        (0..count)
            .map(|n| (format!("V{n}"), json!("x")))
            .collect::<Map<_, _>>()
    };
    let deep = (0..20).fold(json!(1), |inner, _| json!([inner]));
    for (fields, code, says) in [
        (json!({"gpus": 8}), Code::UnknownField, "mean gpu_count"),
        (
            json!({"gpu_type": null, "GPU_TYPE": "h100"}),
            Code::UnknownField,
            "mean gpu_type",
        ),
        (
            json!({"duration_hour": 1}),
            Code::UnknownField,
            "mean duration_hours",
        ),
        (
            json!({"gpu_type": null}),
            Code::InvalidRequest,
            "gpu_type is missing",
        ),
        (
            json!({"gpu_count": 1.5}),
            Code::InvalidRequest,
            "whole number",
        ),
        (
            json!({"gpu_count": "1,000"}),
            Code::InvalidRequest,
            "whole number",
        ),
        (
            json!({"gpu_count": true}),
            Code::InvalidRequest,
            "whole number",
        ),
        (json!({"gpu_count": 0}), Code::InvalidRequest, "cpu-x86"),
        (
            json!({"start_at": "2027-01-05 14:00"}),
            Code::InvalidRequest,
            "with its zone",
        ),
        (
            json!({"not_before": "9999-12-30T00:00:00Z"}),
            Code::InvalidRequest,
            "with its zone",
        ),
        (
            json!({"start_at": "2027-01-05T14:00Z", "not_before": "2027-01-05T14:00Z"}),
            Code::InvalidRequest,
            "only one",
        ),
        (
            json!({"start_at": "2027-01-05T14:00Z", "min_duration_hours": 1}),
            Code::InvalidRequest,
            "only one",
        ),
        (
            json!({"min_duration_hours": 9}),
            Code::InvalidRequest,
            "more than the lease of 8h",
        ),
        (
            json!({"min_hours": 1}),
            Code::UnknownField,
            "mean min_duration_hours",
        ),
        (
            json!({"gpu_count": 16}),
            Code::InvalidRequest,
            "gpu_count 8 and nodes 2",
        ),
        (
            json!({"gpu_count": 4, "nodes": 2}),
            Code::InvalidRequest,
            "whole hosts",
        ),
        (
            json!({"gpu_type": "h100-mig-3g", "gpu_count": 17}),
            Code::InvalidRequest,
            "at most 16",
        ),
        (
            json!({"gpu_type": "h100-mig-1g", "efa": "required"}),
            Code::InvalidRequest,
            "whole host",
        ),
        (
            json!({"gpu_count": 4, "efa": "required"}),
            Code::InvalidRequest,
            "Set gpu_count to 8",
        ),
        (json!({"efa": true}), Code::InvalidRequest, "\"required\""),
        (json!({"nodes": 0}), Code::InvalidRequest, "1 to 128"),
        (json!({"nodes": 129}), Code::InvalidRequest, "1 to 128"),
        (json!({"nodes": 3}), Code::OverQuota, "16 GPUs"),
        (
            json!({"duration_hours": "NaN"}),
            Code::InvalidRequest,
            "above 0",
        ),
        (
            json!({"duration_hours": 1e300}),
            Code::InvalidRequest,
            "duration_hours",
        ),
        (json!({"duration_hours": 200}), Code::OverLimit, "168h"),
        (json!({"gpu_type": "b200"}), Code::NoHosts, "no b200 hosts"),
        (
            json!({"gpu_type": "h100-mig-1g"}),
            Code::NoHosts,
            "no h100-mig-1g hosts",
        ),
        (json!({"ssh_public_keys": []}), Code::NoKeys, "github_user"),
        (
            json!({"github_user": "../x"}),
            Code::InvalidRequest,
            "GitHub login",
        ),
        (json!({"image": "a b"}), Code::InvalidRequest, "reference"),
        (
            json!({"image": "a", "dockerimage": "b"}),
            Code::InvalidRequest,
            "only one",
        ),
        (
            json!({"env": {"A=B": "x"}}),
            Code::InvalidRequest,
            "variable's name",
        ),
        (
            json!({"env": {"NVIDIA_VISIBLE_DEVICES": "all"}}),
            Code::InvalidRequest,
            "not yours",
        ),
        (
            json!({"env": {"V": 1.10}}),
            Code::InvalidRequest,
            "in quotes",
        ),
        (json!({"env": {"V": "\0"}}), Code::InvalidRequest, "NUL"),
        (json!({"env": many(257)}), Code::OverLimit, "256 variables"),
        (
            json!({"env": {"V": "\u{1}".repeat(12_000)}}),
            Code::OverLimit,
            "64 KiB",
        ),
        (json!({"env": deep}), Code::InvalidRequest, "16 deep"),
        (
            json!({"name": "x".repeat(1 << 20)}),
            Code::OverLimit,
            "1 MiB",
        ),
        (
            json!({"reservation_id": "a/b"}),
            Code::InvalidRequest,
            "UUID",
        ),
        (
            json!({"disk_name": "work"}),
            Code::Unsupported,
            "no storage",
        ),
        (json!({"type": "h100"}), Code::UnknownKind, "gpu_type"),
        (
            json!({"type": "extend", "action": "add_user"}),
            Code::InvalidRequest,
            "only one",
        ),
    ] {
        let note = refusal(fields);
        assert!(
            note.code == code && note.message.contains(says),
            "expected {code:?} {says:?}, got {note:?}"
        );
    }
}

#[test]
fn node_label_keys_have_kubernetes_syntax() {
    let longest = format!("{}/{}", "a".repeat(253), "B".repeat(63));
    for key in [
        "rack",
        "Rack_1.a-b",
        "topology.kubernetes.io/zone",
        &longest,
    ] {
        let record = World::h100(1, "").request(json!({"node_labels": {key: "x"}}));
        assert_eq!(record.summary.resources.node_labels[key], "x");
    }
    let too_long = [format!("a{longest}"), format!("{longest}b")];
    let malformed = [
        "",
        "a b",
        "a\nb",
        "\u{1}",
        "-a",
        "/a",
        "a/",
        "a/b/c",
        "Example.com/a",
        "a..b/c",
        "a_b/c",
        "é",
    ];
    for key in malformed
        .into_iter()
        .chain(too_long.iter().map(String::as_str))
    {
        let note = refusal(json!({"node_labels": {key: "x"}}));
        assert!(
            note.code == Code::InvalidRequest && note.message.contains("label key"),
            "{key:?}: {note:?}"
        );
    }
}

#[test]
fn the_start_of_an_id_is_no_longer_than_an_id() {
    assert!(Target::parse(&format!("a{}", "-".repeat(62))).is_ok());
    assert_eq!(
        Target::parse(&format!("a{}", "-".repeat(63)))
            .unwrap_err()
            .code(),
        Code::InvalidRequest
    );
}

#[test]
fn a_field_given_twice_is_refused_under_the_requests_own_id() {
    let body = r#"{"reservation_id": "job-1", "gpu_count": 1, "gpu_count": 8}"#;
    let Command::Reserve(Reserve { id, request, .. }) = Message::parse(body).unwrap().command
    else {
        panic!()
    };
    assert_eq!(id.as_deref(), Some("job-1"));
    assert!(
        request
            .unwrap_err()
            .to_string()
            .contains("\"gpu_count\" is given twice")
    );
}

#[test]
fn a_refusal_never_repeats_a_variables_value() {
    for env in [
        json!("TOKEN=hunter2"),
        json!(["hunter2"]),
        json!({"T": ["hunter2"]}),
        json!({"T": "hunter2\0"}),
    ] {
        assert!(!refusal(json!({"env": env})).message.contains("hunter2"));
    }
    assert!(
        !refusal(json!({"env": {"TOKEN=hunter2": ""}}))
            .message
            .contains("hunter2")
    );
}

#[test]
fn a_null_number_takes_its_default_with_a_warning() {
    let record = World::h100(1, "").request(json!({"gpu_count": null}));
    assert_eq!(
        (
            record.summary.resources.gpu_count,
            &*record.notices[0].message
        ),
        (1, "gpu_count is null, so it has its default.")
    );
}

#[test]
fn amendments_are_never_read_as_reservations() {
    let amendment = |body| match command(body) {
        Command::Amend(amend) => amend.amendment,
        _ => panic!(),
    };
    assert!(matches!(
        amendment(json!({"type": "cancellation", "reservation_id": "7c1e52aa-"})),
        Ok(Amendment::Cancel { .. })
    ));
    let extend =
        amendment(json!({"action": "extend", "reservation_id": "a", "extension_hours": "1.5"}));
    assert!(matches!(extend, Ok(Amendment::Extend { by, force: false }) if by.as_mins() == 90));
    let misspelt =
        amendment(json!({"type": "extend", "reservation_id": "a", "hours": 1})).unwrap_err();
    assert!(misspelt.to_string().contains("mean extension_hours"));
    assert!(Message::parse(r#"{"type": "cancellation", "reservation_id": ""}"#).is_err());
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn any_value_in_any_field_gives_a_record_or_a_printable_refusal(
        field in prop::sample::select(&["gpu_type", "gpu_count", "nodes", "duration_hours", "efa", "image", "env", "name",
            "node_labels", "ssh_public_keys", "github_user", "reservation_id", "\u{1b}[2J"][..]),
        value in prop_oneof![
            "(?s).{0,20}".prop_map(Value::from),
            any::<f64>().prop_map(Value::from),
            any::<i64>().prop_map(Value::from),
            ("(?s).{0,5}", "(?s).{0,5}").prop_map(|(key, value)| json!({key: value})),
        ],
    ) {
        let mut world = World::h100(1, "");
        match world.try_request(json!({field: value})) {
            Ok(_) => prop_assert_eq!(world.plan().starts.len() + world.plan().waits.len(), 1),
            Err(note) => prop_assert!(!note.message.contains(char::is_control)),
        }
    }
}
