//! The manual's examples and links.

use std::path::{Path, PathBuf};

use super::*;

fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..")
}

fn page(name: &str) -> String {
    fs::read_to_string(root().join(name)).unwrap()
}

fn pages_under(path: String) -> Vec<String> {
    let Ok(files) = fs::read_dir(root().join(&path)) else {
        return Vec::from_iter(path.ends_with(".md").then_some(path));
    };
    files
        .flat_map(|file| pages_under(format!("{path}/{}", file.unwrap().file_name().display())))
        .collect()
}

fn pages() -> Vec<String> {
    let mut pages = pages_under("docs".to_owned());
    assert!(pages.contains(&"docs/users/recipes/sweep.md".to_owned()));
    pages.push("README.md".to_owned());
    pages
}

fn blocks(name: &str, language: &str) -> Vec<String> {
    let text = page(name);
    let fenced = text.split("```").skip(1).step_by(2);
    fenced
        .filter_map(|block| Some(block.strip_prefix(language)?.strip_prefix('\n')?.to_owned()))
        .collect()
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let anchor = |heading: &str| {
        let words = heading
            .trim_start_matches('#')
            .trim()
            .to_lowercase()
            .replace(' ', "-");
        words.replace(|c: char| !c.is_alphanumeric() && !"-_".contains(c), "")
    };
    for name in pages() {
        assert!(
            name == "README.md" || page("README.md").contains(&format!("({name})")),
            "nothing leads to {name}"
        );
        let text = page(&name);
        let links = text
            .split("](")
            .skip(1)
            .map(|rest| rest.split(')').next().unwrap());
        for link in links.filter(|link| !link.starts_with("https://")) {
            let (file, heading) = link.split_once('#').unwrap_or((link, ""));
            let path = root().join(&name);
            let path = if file.is_empty() {
                path
            } else {
                path.with_file_name(file)
            };
            assert!(path.exists(), "{name}: {link}");
            let has_heading = |text: String| {
                text.lines()
                    .any(|line| line.starts_with('#') && anchor(line) == heading)
            };
            assert!(
                heading.is_empty() || has_heading(fs::read_to_string(path).unwrap()),
                "{name}: {link}"
            );
        }
    }
}

/// `--help` goes last, so the command reads every other word and then does nothing.
#[test]
fn every_berth_line_has_only_commands_and_flags_that_exist() {
    let scripts: String = pages().iter().flat_map(|name| blocks(name, "sh")).collect();
    let is_example = |line: &&str| line.starts_with("berth ") && !line.contains('[');
    let examples: Vec<_> = scripts.lines().filter(is_example).collect();
    assert!(examples.len() > 10);
    for example in examples {
        let words = shlex::Shlex::new(example)
            .skip(1)
            .take_while(|word| !["|", ">", "<", "--"].contains(&word.as_str()));
        let output = Command::new(env!("CARGO_BIN_EXE_berth"))
            .args(words)
            .arg("--help")
            .output()
            .unwrap();
        assert!(
            output.status.success(),
            "{example}: {}",
            String::from_utf8_lossy(&output.stderr)
        );
    }
}

#[test]
fn the_example_plan_and_the_example_request_are_placed() {
    let folder = tempfile::tempdir().unwrap();
    let nodes = [node("a", "p5.48xlarge", json!({}))];
    fs::write(
        folder.path().join("cluster.json"),
        json!({"kind": "List", "items": nodes}).to_string(),
    )
    .unwrap();
    std::os::unix::fs::symlink(root().join("events"), folder.path().join("events")).unwrap();
    let script = blocks("docs/reference/plan.md", "sh").concat();
    let words = script
        .lines()
        .find_map(|line| line.strip_prefix("berth "))
        .unwrap()
        .split(' ');
    let output = Command::new(env!("CARGO_BIN_EXE_berth"))
        .current_dir(&folder)
        .args(words)
        .output()
        .unwrap();
    assert!(
        output.status.success() && String::from_utf8_lossy(&output.stdout).contains("placed"),
        "{output:?}"
    );

    let request: Value =
        serde_json::from_str(&blocks("docs/reference/messages.md", "json")[0]).unwrap();
    assert_eq!(plan(&nodes, "", json!([request]))[0]["outcome"], "placed");
}

#[test]
fn the_settings_on_other_pages_are_valid() {
    let pages = pages_under("docs/operators".to_owned());
    let examples: Vec<_> = pages.iter().flat_map(|name| blocks(name, "toml")).collect();
    assert!(examples.len() > 5);
    for example in examples {
        if let Err(error) = Settings::parse(&example) {
            panic!("{example}: {error}");
        }
    }
}

#[test]
fn the_gate_is_quoted_as_it_is() {
    assert!(page("shared/core/src/efa.rs").contains(&blocks("docs/operators/efa.md", "rust")[0]));
}
