//! Rules about the code's own shape, checked on its source.
#![allow(clippy::unwrap_used)]

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

fn rust_files(path: &Path) -> Vec<PathBuf> {
    if path.is_dir() {
        return fs::read_dir(path)
            .unwrap()
            .flat_map(|entry| rust_files(&entry.unwrap().path()))
            .collect();
    }
    Vec::from_iter(
        path.extension()
            .is_some_and(|extension| extension == "rs")
            .then(|| path.to_owned()),
    )
}

/// The code of each file under a folder, without comments and tests.
fn sources(folder: &Path) -> Vec<(PathBuf, String)> {
    let is_test = |file: &PathBuf| {
        let inside = file.strip_prefix(folder).unwrap().with_extension("");
        inside
            .iter()
            .any(|part| part == "tests" || part == "fixtures")
    };
    let read = |file: PathBuf| {
        let text = fs::read_to_string(&file).unwrap();
        let code = text
            .split("#[cfg(test)]\nmod tests {")
            .next()
            .unwrap()
            .lines();
        let code: Vec<_> = code
            .filter(|line| !line.trim_start().starts_with("//"))
            .collect();
        (file, code.join("\n"))
    };
    rust_files(folder)
        .into_iter()
        .filter(|file| !is_test(file))
        .map(read)
        .collect()
}

fn leading_name(text: &str) -> String {
    text.trim_start()
        .chars()
        .take_while(|c| c.is_alphanumeric() || *c == '_')
        .collect()
}

/// For each top-level module, the others that it names.
fn imports() -> BTreeMap<String, BTreeSet<String>> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let mut imports = BTreeMap::<_, BTreeSet<_>>::new();
    for (file, code) in sources(&root) {
        let module = leading_name(file.strip_prefix(&root).unwrap().to_str().unwrap());
        let named = code
            .split("crate::")
            .skip(1)
            .flat_map(|path| match path.strip_prefix('{') {
                Some(list) => list
                    .split('}')
                    .next()
                    .unwrap()
                    .split(',')
                    .map(leading_name)
                    .collect(),
                None => vec![leading_name(path)],
            });
        imports
            .entry(module.clone())
            .or_default()
            .extend(named.filter(|name| *name != module));
    }
    imports
}

#[test]
fn no_modules_import_each_other_in_a_circle() {
    let mut left = imports();
    assert!(
        left["decide"].contains("reservation"),
        "the imports were not found"
    );
    while let Some(leaf) = left
        .keys()
        .find(|module| left[*module].iter().all(|used| !left.contains_key(used)))
    {
        left.remove(&leaf.clone());
    }
    assert_eq!(left, BTreeMap::new());
}

#[test]
fn each_group_of_modules_imports_only_from_itself_and_those_above_it() {
    let mut levels = BTreeMap::new();
    for (level, group) in include_str!("../src/lib.rs").split("\n// ").enumerate() {
        levels.extend(
            group
                .split("pub mod ")
                .skip(1)
                .map(|line| (leading_name(line), level)),
        );
    }
    assert!(
        levels["facts"] < levels["decide"],
        "the groups were not found"
    );
    for (module, used) in imports() {
        for name in used.iter().filter(|name| levels.contains_key(*name)) {
            assert!(levels[name] <= levels[&module], "{module} imports {name}");
        }
    }
}

#[test]
fn no_product_code_searches_a_notes_message() {
    let workspace = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let sources = ["cli", "functions", "shared"]
        .map(|folder| sources(&workspace.join(folder)))
        .concat();
    assert!(sources.len() > 100, "the sources were not found");
    for (file, code) in sources {
        // Kubernetes has no code for some causes, such as a quota or a missing shell, so the message
        // of its Status or of a container's exit is all there is.
        let code: String = code
            .replace("status.message", "")
            .replace("exit.message", "")
            .split_whitespace()
            .collect();
        for search in [
            ".contains(",
            ".starts_with(",
            ".ends_with(",
            ".strip_prefix(",
            ".split",
            ".find(",
            "==",
            "!=",
        ] {
            assert!(
                !code.contains(&format!(".message{search}")),
                "{} has .message{search}",
                file.display()
            );
        }
    }
}
