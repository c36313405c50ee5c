//! Says what a packed folder lacks, so that "no such file" in a job is no surprise.

use std::collections::HashSet;
use std::fs::{self, Metadata};
use std::path::{Path, PathBuf};

use berth_core::text::printable;
use ignore::gitignore::Gitignore;

use super::RESULTS;

const MOST_NAMED: usize = 10;
/// In the order in which they overrule each other.
const IGNORE_FILES: [&str; 3] = [".berthignore", ".ignore", ".gitignore"];
/// Nobody misses these.
const UNREMARKABLE: [&str; 3] = [".git", "__pycache__", ".DS_Store"];

/// `packed` has paths within `root`.
pub(super) fn describe(root: &Path, packed: &[(PathBuf, Metadata)]) -> Option<String> {
    let names: HashSet<_> = packed.iter().map(|(name, _)| name.as_path()).collect();
    let folders = packed
        .iter()
        .filter(|(_, metadata)| metadata.is_dir())
        .map(|(name, _)| name.as_path());
    let mut missing = Vec::new();
    for folder in folders.chain([Path::new("")]) {
        let entries = fs::read_dir(root.join(folder))
            .into_iter()
            .flatten()
            .flatten();
        let entries =
            entries.filter(|entry| UNREMARKABLE.iter().all(|name| entry.file_name() != *name));
        missing.extend(
            entries
                .map(|entry| folder.join(entry.file_name()))
                .filter(|name| !names.contains(name.as_path())),
        );
    }
    missing.sort_by_cached_key(|name| (name.components().count(), name.clone()));

    let mut lines: Vec<_> = missing
        .iter()
        .take(MOST_NAMED)
        .map(|name| line(name, cause(&root.join(name))))
        .collect();
    if missing.len() > MOST_NAMED {
        lines.push(format!("  and {} more", missing.len() - MOST_NAMED));
    }
    let links = packed
        .iter()
        .filter(|(name, metadata)| metadata.is_symlink() && leads_out(root, name));
    lines.extend(links.take(MOST_NAMED).map(|(name, _)| {
        line(
            name,
            "only the link is sent, and it leads out of the folder",
        )
    }));
    (!lines.is_empty()).then(|| {
        format!(
            "Left out (a line !NAME in .berthignore sends an ignored file):\n{}",
            lines.join("\n")
        )
    })
}

fn line(name: &Path, cause: &str) -> String {
    printable(&format!("  {}: {cause}", name.display()))
}

fn leads_out(root: &Path, link: &Path) -> bool {
    root.join(link)
        .canonicalize()
        .is_ok_and(|target| !target.starts_with(root))
}

fn cause(path: &Path) -> &'static str {
    if path.ends_with(RESULTS) {
        return "earlier results";
    }
    if !(path.is_file() || path.is_dir() || path.is_symlink()) {
        return "a socket, pipe or device";
    }
    let names_it = |file: &&str| {
        let mut rules = path
            .ancestors()
            .skip(1)
            .map(|folder| Gitignore::new(folder.join(file)).0);
        rules.any(|rules| rules.matched(path, path.is_dir()).is_ignore())
    };
    IGNORE_FILES
        .into_iter()
        .find(names_it)
        .unwrap_or("git's own excludes")
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;
    use std::os::unix::net::UnixListener;

    use super::*;
    use crate::job::folder::Folder;

    #[test]
    fn each_thing_left_out_is_named_once_with_its_cause() {
        let outer = tempfile::tempdir().unwrap();
        let root = outer.path().canonicalize().unwrap().join("project");
        for folder in ["data/deep", ".git", "src", RESULTS] {
            fs::create_dir_all(root.join(folder)).unwrap();
        }
        let rules = [
            (".gitignore", "data\n*.pt\n"),
            (".berthignore", "!wanted.pt\nnotes\n"),
        ];
        let files = ["data/deep/x", "src/big.pt", "wanted.pt", "notes"].map(|name| (name, ""));
        for (name, text) in rules.into_iter().chain(files) {
            fs::write(root.join(name), text).unwrap();
        }
        symlink(outer.path(), root.join("outside")).unwrap();
        symlink("src", root.join("inside")).unwrap();
        let _socket = UnixListener::bind(root.join("socket")).unwrap();

        let left_out = Folder::pack_at(root).unwrap().left_out.unwrap();

        assert_eq!(
            Vec::from_iter(left_out.lines().skip(1).map(str::trim)),
            [
                "berth-results: earlier results",
                "data: .gitignore",
                "notes: .berthignore",
                "socket: a socket, pipe or device",
                "src/big.pt: .gitignore",
                "outside: only the link is sent, and it leads out of the folder",
            ]
        );
    }
}
