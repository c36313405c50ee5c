//! A fix keeps the manifest's encoding, style and other text.

use super::*;

#[test]
fn encodings_and_line_endings_are_kept() {
    let forms: [fn(&str) -> Vec<u8>; 7] = [
        |text| text.replace('\n', "\r\n").into(),
        |text| text.replace('\n', "\r").into(),
        |text| text.replacen('\n', "\r\n", 5).trim_end().into(),
        |text| format!("\u{feff}{text}---\n\u{feff}{text}\u{1a}").into(),
        |text| {
            format!("\u{feff}{text}")
                .replace('\n', "\r\n")
                .encode_utf16()
                .flat_map(u16::to_le_bytes)
                .collect()
        },
        |text| {
            format!("\u{feff}{text}")
                .encode_utf16()
                .flat_map(u16::to_be_bytes)
                .collect()
        },
        |text| text.encode_utf16().flat_map(u16::to_le_bytes).collect(),
    ];
    for form in forms {
        assert_fixes(form(&without_efa(HYPERPOD)), form(HYPERPOD));
    }
}

fn yaml_pod(resources: &str) -> String {
    let resources = resources
        .replace('G', GPU)
        .replace('E', EFA)
        .replace('\n', "\n    ");
    format!(
        "spec:\n  nodeSelector: {{{TYPE}: p4d.24xlarge}}\n  containers:\n  - resources:{resources}"
    )
}

#[test]
fn new_text_follows_the_style_around_it() {
    for (before, after) in [
        (
            " {limits: {G: 8}} # c",
            " {limits: {G: 8, E: 4}, requests: {E: 4}} # c",
        ),
        (
            " { limits: { G: '8', }, requests: {} }",
            " { limits: { G: '8', E: '4', }, requests: {E: '4'} }",
        ),
        (
            "\n limits: {G: 8} # c",
            "\n limits: {G: 8, E: 4} # c\n requests: {E: 4}",
        ),
        (
            "\n requests:\n    G: 8",
            "\n requests:\n    G: 8\n    E: 4\n limits:\n    E: 4",
        ),
        (
            "\n limits:\n  G: 8\n requests: # c",
            "\n limits:\n  G: 8\n  E: 4\n requests: {E: 4} # c",
        ),
        (
            "\n requests: null\n limits:\n  G: 8\n  E:\n",
            "\n requests: {E: 4}\n limits:\n  G: 8\n  E: 4\n",
        ),
        (
            "\n limits:\n  G: 8\n  E: \"0\"  # c",
            "\n limits:\n  G: 8\n  E: \"4\"  # c\n requests:\n  E: 4",
        ),
        (
            "\n limits: {G: &n 8, E: *n}\n requests: {E: 4}",
            "\n limits: {G: &n 8, E: 4}\n requests: {E: 4}",
        ),
        (
            "\n limits: &l {G: 8, E: 1}\n requests: {<<: [*l]}",
            "\n limits: &l {G: 8, E: 4}\n requests: {<<: [*l]}",
        ),
        (
            "\n limits: {\n  G: 8 # c\n }\n requests: {\n  G: 8, # d\n }",
            "\n limits: {\n  G: 8, # c\n  E: 4\n }\n requests: {\n  G: 8, # d\n  E: 4,\n }",
        ),
        (
            "\n limits:\n  G: 8\n  E: 0",
            "\n limits:\n  G: 8\n  E: 4\n requests:\n  E: 4",
        ),
    ] {
        assert_fixes(yaml_pod(before), yaml_pod(after));
    }
}

#[test]
fn json_stays_json_in_its_own_layout() {
    let job = |resources| {
        pod(
            "p4d.24xlarge",
            &[json!({"name": "é😀", "resources": resources})],
        )
    };
    let before = job(json!({"limits": {GPU: "8"}}));
    let after = job(json!({"limits": {GPU: "8", EFA: "4"}, "requests": {EFA: "4"}}));
    let forms: [fn(&Value) -> String; 4] = [
        |job| job.to_string().replace('😀', "\\ud83d\\ude00"),
        |job| format!("{job}\n{job}\n"),
        |job| format!("{job:#}\n{job:#}").replace("  ", "\t"),
        |job| format!("{:#}", json!({"kind": "PodList", "items": [job, job]})),
    ];
    for form in forms {
        assert_fixes(form(&before), form(&after));
    }
}

#[test]
fn an_anchor_shared_with_a_pod_that_needs_another_count_is_refused() {
    for other in ["p5.48xlarge", "p3.16xlarge"] {
        let job = without_efa(SEVERAL).replace(
            "restartPolicy: Never",
            &format!("nodeSelector: {{{TYPE}: {other}}}"),
        );
        let output = efa("fix job", job, &[]);
        assert_eq!((output.status.code(), output.stdout.len()), (Some(2), 0));
        assert!(
            text(&output.stderr).contains("shared through a YAML anchor"),
            "{output:?}"
        );
    }
}

#[test]
fn long_comments_tags_and_repeated_keys_are_read_and_kept() {
    let job = |rest: &str| {
        let comments = "  # off\n".repeat(200);
        let pod = yaml_pod(&format!(
            "\n limits: {{G: 1}}\n limits:\n{comments}  G: 2\n  G: 8{rest}"
        ));
        format!("date: !!timestamp 2027-01-04\ncommit: 12e45678\n{pod}")
    };
    assert_fixes(job(""), job("\n  E: 4\n requests:\n  E: 4"));
}
