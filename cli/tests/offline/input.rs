//! Files in, and text, JSON and exit codes out.

use super::*;

fn hosts() -> [Value; 1] {
    [node("a", "p5.48xlarge", json!({}))]
}

fn text(bytes: &[u8]) -> &str {
    str::from_utf8(bytes).unwrap()
}

#[test]
fn every_form_of_one_request_gives_one_plan() {
    let plain =
        json!({"gpu_type": "h100", "gpu_count": 8, "efa": "off", "ssh_public_keys": [key()]});
    let yaml = format!(
        "\u{feff}gpu_type: ' H100'\r\ngpu_count: '8'\r\nefa: off\r\nssh_public_keys:\r\n  - {}\r\n",
        key()
    );
    let expected = run(&hosts(), "", plain.to_string(), "json");
    assert_eq!(expected.status.code(), Some(0));
    for form in [
        yaml.clone().into_bytes(),
        yaml.encode_utf16().flat_map(u16::to_le_bytes).collect(),
    ] {
        assert_eq!(run(&hosts(), "", form, "json"), expected);
    }
    let as_yaml: Value =
        serde_saphyr::from_slice(&run(&hosts(), "", plain.to_string(), "yaml").stdout).unwrap();
    assert_eq!(
        as_yaml,
        serde_json::from_slice::<Value>(&expected.stdout).unwrap()
    );
}

#[test]
fn the_text_form_says_what_became_of_each_request() {
    let requests = [("half\u{1b}[2J", 4), ("whole", 8), ("huge", 16)].map(|(name, gpus)| {
        json!({
            "name": name,
            "gpu_type": "h100",
            "gpu_count": gpus,
            "duration_hours": 2,
            "ssh_public_keys": key(),
        })
        .to_string()
    });
    let output = run(
        &hosts(),
        "catalogue.images.cuda12.reference = \"team/base:1\"",
        requests.join("\n"),
        "text",
    );
    let expected = r"half\u{1b}[2J: placed
  wants    4 x h100, for 2h
  host     a (p5.48xlarge, z): 94.1 CPUs, 882.0 GiB
  efa      none. EFA goes with a whole host, which is 8 GPUs on p5.48xlarge.
  image    team/base:1

whole: queued
  wants    8 x h100, for 2h
  place    1 in the queue
  reason   Waiting for 8 h100 GPUs on one host: the most free on any host is 4.
  start    in 2h 10m (2027-01-04 11:10 UTC)
  instead  4 GPUs start now

huge: rejected
  from     requests, line 3
  reason   gpu_count is for each host, and h100 has at most 8 on one. For 16
           GPUs, ask for gpu_count 8 and nodes 2.

1 placed, 1 queued, 1 rejected
";
    assert_eq!(
        (text(&output.stdout), output.status.code()),
        (expected, Some(1))
    );
}

#[test]
fn a_file_that_cannot_be_read_exits_2_and_names_the_place() {
    for (settings, requests, says) in [
        (
            "",
            "{\"gpu_type\": \"h100\"}\n{\"gpu_type\" \"h100\"}",
            ["cannot read requests", "line 2 column 13"],
        ),
        (
            "[limits]\nlongest = 1",
            "{}",
            ["cannot read settings.toml", "line 2"],
        ),
    ] {
        let output = run(&hosts(), settings, requests, "json");
        assert_eq!((output.status.code(), text(&output.stdout)), (Some(2), ""));
        assert!(
            says.iter().all(|part| text(&output.stderr).contains(part)),
            "{}",
            text(&output.stderr)
        );
    }
}

#[test]
fn a_repeat_counts_once_and_a_reused_id_is_refused() {
    let request = |gpus| json!({"reservation_id": "job", "gpu_type": "h100", "gpu_count": gpus});
    let results = plan(&hosts(), "", json!([request(1), request(1), request(2)]));
    assert_eq!(
        results
            .iter()
            .map(|result| &result["outcome"])
            .collect::<Vec<_>>(),
        ["placed", "rejected"]
    );
    assert_eq!(results[1]["reason"]["code"], "id_taken");
}

#[test]
fn a_quota_is_spent_across_pools_in_the_order_of_arrival() {
    let hosts = [
        node("a", "p5.48xlarge", json!({})),
        node("b", "p4d.24xlarge", json!({})),
    ];
    let requests = ["h100", "a100", "h100"].map(|model| json!({"gpu_type": model, "gpu_count": 4}));
    let results = plan(&hosts, "limits.gpus_per_user = 8", json!(requests));
    assert_eq!(
        results
            .iter()
            .map(|result| &result["outcome"])
            .collect::<Vec<_>>(),
        ["placed", "placed", "queued"]
    );
    assert_eq!(results[2]["reason"]["code"], "at_quota");
}
