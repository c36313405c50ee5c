//! Packs the user's folder for the nodes, and unpacks the results into the folder.

use std::collections::HashMap;
use std::fs::{self, File, Metadata};
use std::io::Read;
use std::path::{Component, Path, PathBuf};
use std::time::SystemTime;
use std::{env, fmt};

use anyhow::{Context, Result, ensure};
use berth_core::text::{counted, printable};
use ignore::WalkBuilder;
use indicatif::HumanBytes;
use tempfile::NamedTempFile;

use crate::config;

const RESULTS: &str = "berth-results";
const LARGEST: u64 = 4 << 30;

pub struct Folder {
    pub root: PathBuf,
    /// The paths given with `--results`. Each begins with a dot, so none is read as an option.
    pub results: Vec<String>,
    archive: NamedTempFile,
    /// Each file as it was when it was packed.
    packed: HashMap<PathBuf, Stamp>,
}

type Stamp = (u64, Option<SystemTime>);

fn stamp(metadata: &Metadata) -> Stamp {
    (metadata.len(), metadata.modified().ok())
}

impl Folder {
    /// Packs the current folder.
    pub fn pack(results: &[PathBuf]) -> Result<Self> {
        let root = env::current_dir()?;
        let holds_home = config::home()?
            .canonicalize()
            .is_ok_and(|home| home.starts_with(&root));
        ensure!(
            !holds_home,
            "this would copy your whole home folder, keys and all. Run it in a project's folder."
        );
        Self::pack_at(root, results)
    }

    fn pack_at(root: PathBuf, results: &[PathBuf]) -> Result<Self> {
        let is_inside = |path: &PathBuf| {
            path.components()
                .all(|part| matches!(part, Component::Normal(_) | Component::CurDir))
        };
        ensure!(
            results.iter().all(is_inside),
            "--results takes a path inside this folder, such as out/"
        );
        let results = results
            .iter()
            .map(|path| format!("./{}", path.display()))
            .collect();

        let archive = NamedTempFile::new()?;
        let mut packed = HashMap::new();
        let mut size = 0;
        let mut builder = tar::Builder::new(archive.reopen()?);
        builder.follow_symlinks(false);
        builder.sparse(false);
        let own = archive.path().to_owned();
        let mut walk = WalkBuilder::new(&root);
        walk.hidden(false)
            .require_git(false)
            .add_custom_ignore_filename(".berthignore");
        walk.filter_entry(move |entry| {
            entry.file_name() != ".git" && entry.file_name() != RESULTS && entry.path() != own
        });
        for entry in walk.build().skip(1) {
            let entry = entry.context("cannot read the folder")?;
            let name = entry.path().strip_prefix(&root)?;
            let metadata = entry.metadata()?;
            if metadata.is_file() {
                size += metadata.len();
                ensure!(
                    size <= LARGEST,
                    "the folder is over {}. List large files in .berthignore.",
                    HumanBytes(LARGEST)
                );
                packed.insert(name.to_owned(), stamp(&metadata));
            }
            if metadata.is_file() || metadata.is_dir() || metadata.is_symlink() {
                let appended = builder.append_path_with_name(entry.path(), name);
                appended.with_context(|| {
                    format!("cannot read {}. Add it to .berthignore", name.display())
                })?;
            }
        }
        builder.finish()?;
        Ok(Self {
            root,
            results,
            archive,
            packed,
        })
    }

    pub fn archive(&self) -> Result<File> {
        Ok(self.archive.reopen()?)
    }

    fn staging(&self, run: &str) -> PathBuf {
        self.root.join(RESULTS).join(run)
    }

    /// Unpacks a node's files into a folder of their own. Symbolic links are skipped, so nothing is
    /// written outside that folder.
    pub fn unpack(&self, archives: impl Read, run: &str, node: usize) -> Result<()> {
        let staging = self.staging(run).join(format!("node-{node}"));
        fs::create_dir_all(&staging)?;
        let mut archive = tar::Archive::new(archives);
        // find runs tar as often as it needs to, and the archives are concatenated.
        archive.set_ignore_zeros(true);
        for entry in archive.entries()? {
            let mut entry = entry?;
            let kind = entry.header().entry_type();
            let is_git = entry
                .path()?
                .iter()
                .any(|part| part.eq_ignore_ascii_case(".git"));
            let is_linked = kind.is_hard_link() && staging.join(entry.path()?).exists();
            if (kind.is_file() || kind.is_hard_link()) && !is_git && !is_linked {
                entry.unpack_in(&staging)?;
            }
        }
        Ok(())
    }

    /// The `--results` paths under which no node has sent a file. Call this before [`Self::settle`]
    /// moves the files.
    pub fn unmatched_results(&self, run: &str, nodes: usize) -> Vec<&str> {
        let has_file = |path: &str, node| {
            let walk = WalkBuilder::new(self.staging(run).join(format!("node-{node}")).join(path))
                .standard_filters(false)
                .build();
            walk.flatten().any(|entry| entry.path().is_file())
        };
        let unmatched = self
            .results
            .iter()
            .filter(|path| !(0..nodes).any(|node| has_file(path, node)));
        unmatched
            .map(|path| path.strip_prefix("./").unwrap_or(path))
            .collect()
    }

    /// Moves node 0's files into place, where that overwrites only unchanged files that were sent.
    /// Returns a summary.
    pub fn settle(&self, run: &str) -> Result<String> {
        let staging = self.staging(run);
        let mut moved = 0;
        let mut left = 0;
        fs::create_dir_all(&staging)?;
        let found: Vec<_> = WalkBuilder::new(&staging)
            .standard_filters(false)
            .build()
            .collect::<Result<_, _>>()?;
        // Backwards, so that a folder comes after what is in it.
        for entry in found.iter().rev() {
            let name = entry
                .path()
                .strip_prefix(staging.join("node-0"))
                .ok()
                .filter(|name| self.can_write_in_place(name));
            match name.map(|name| self.root.join(name)) {
                _ if entry.path().is_dir() => drop(fs::remove_dir(entry.path())),
                Some(place) => {
                    fs::create_dir_all(place.parent().unwrap_or(&self.root))?;
                    fs::rename(entry.path(), place)?;
                    moved += 1;
                }
                None => left += 1,
            }
        }
        drop(fs::remove_dir(self.root.join(RESULTS)));
        let apart = if left > 0 {
            format!(", and {left} more to {RESULTS}/{}", printable(run))
        } else {
            String::new()
        };
        Ok(format!("Brought back {}{apart}.", counted(moved, "file")))
    }

    fn can_write_in_place(&self, name: &Path) -> bool {
        let there = |name: &Path| self.root.join(name).symlink_metadata().ok();
        let parents_are_folders = name
            .ancestors()
            .skip(1)
            .all(|folder| there(folder).is_none_or(|found| found.is_dir()));
        parents_are_folders
            && there(name).is_none_or(|found| self.packed.get(name) == Some(&stamp(&found)))
    }
}

impl fmt::Display for Folder {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let size = HumanBytes(self.packed.values().map(|(size, _)| size).sum());
        write!(formatter, "{} ({size})", counted(self.packed.len(), "file"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn archive(files: &[&str]) -> Vec<u8> {
        let mut builder = tar::Builder::new(Vec::new());
        for name in files {
            let mut header = tar::Header::new_gnu();
            // Not set_path, which refuses the names that a node must not get away with.
            header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
            header.set_size(6);
            header.set_mode(0o644);
            header.set_cksum();
            builder.append(&header, &b"remote"[..]).unwrap();
        }
        builder.into_inner().unwrap()
    }

    #[test]
    fn results_replace_only_what_was_sent_and_never_leave_the_folder() {
        let outer = tempfile::tempdir().unwrap();
        let root = outer.path().join("project");
        fs::create_dir_all(root.join(".git")).unwrap();
        for (name, text) in [
            ("sent", "old"),
            ("edited", "old"),
            ("ignored", "old"),
            (".gitignore", "ignored"),
        ] {
            fs::write(root.join(name), text).unwrap();
        }
        std::os::unix::fs::symlink(outer.path(), root.join("link")).unwrap();
        let folder = Folder::pack_at(root.clone(), &[]).unwrap();
        assert_eq!(folder.to_string(), "3 files (13 B)");
        fs::write(root.join("edited"), "newer").unwrap();

        let first = ["./sent", "./edited", "./ignored"];
        let second = ["./out/new", "./link/x", "../x", "./.git/config"];
        folder
            .unpack(&[archive(&first), archive(&second)].concat()[..], "r", 0)
            .unwrap();
        folder.unpack(&archive(&["./sent"])[..], "r", 1).unwrap();
        assert_eq!(
            folder.settle("r").unwrap(),
            "Brought back 2 files, and 4 more to berth-results/r."
        );
        let read = |name| fs::read_to_string(root.join(name)).unwrap_or_default();
        assert_eq!(
            ["sent", "out/new", "edited", "ignored"].map(read),
            ["remote", "remote", "newer", "old"]
        );
        assert_eq!(
            [
                "berth-results/r/node-0/edited",
                "berth-results/r/node-1/sent"
            ]
            .map(read),
            ["remote"; 2]
        );
        assert_eq!(["../x", ".git/config"].map(read), [""; 2]);
    }
}
