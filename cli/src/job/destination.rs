//! Puts results in the user's folder. A node is not trusted: nothing is written outside that folder
//! or through a link, and no file is replaced that the user could miss.
//!
//! Each node's archive is unpacked into a folder of its own. Then each file moves to its place if
//! it can, and stays there if it cannot.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use berth_core::text::{at_most, counted, printable};
use ignore::WalkBuilder;

use super::RESULTS;
use super::folder::Stamp;
use crate::screen::words::short_id;

pub const BY_NODE: &str = "by-node";

pub struct Destination<'a> {
    root: PathBuf,
    /// Within `root`.
    place: PathBuf,
    /// Within `place`. It has a folder for each node.
    staging: PathBuf,
    policy: Policy<'a>,
}

enum Policy<'a> {
    /// Only node 0's files move, and may replace those that were sent and have not changed since.
    InPlace(&'a HashMap<PathBuf, Stamp>),
    /// Every node's files move, and replace nothing.
    Merge,
}

/// What became of the files.
#[derive(Default)]
pub struct Placed {
    pub moved: usize,
    /// These stay in their nodes' folders.
    pub apart: usize,
    pub broken_links: Vec<PathBuf>,
}

impl<'a> Destination<'a> {
    /// For `berth run`, whose results belong in the folder that was sent.
    pub fn in_place(root: &Path, sent: &'a HashMap<PathBuf, Stamp>, short_id: &str) -> Self {
        Self {
            root: root.to_owned(),
            place: PathBuf::new(),
            staging: Path::new(RESULTS).join(short_id),
            policy: Policy::InPlace(sent),
        }
    }

    /// For `berth fetch`. A task of an array gets a folder of its own.
    pub fn merging(root: &Path, task: Option<u32>, reservation_id: &str) -> Self {
        Self {
            root: root.to_owned(),
            place: task
                .map(|index| format!("task-{index}"))
                .unwrap_or_default()
                .into(),
            // Each try has its own, so that fetching another into the same folder replaces nothing.
            staging: Path::new(BY_NODE).join(short_id(reservation_id).replace(['/', '.'], "_")),
            policy: Policy::Merge,
        }
    }

    /// Where the files stay that cannot go to their place, within the root.
    pub fn staging(&self) -> PathBuf {
        self.place.join(&self.staging)
    }

    /// Makes the folder into which a node's archives are unpacked.
    pub fn node_folder(&self, node: u32) -> Result<PathBuf> {
        let name = self.staging().join(format!("node-{node}"));
        let folder = self.root.join(&name);
        ensure!(
            self.is_clear_for_folder(&name),
            "a file or a link is in the way of {}. Move it.",
            folder.display()
        );
        fs::create_dir_all(&folder)
            .with_context(|| format!("cannot create {}", folder.display()))?;
        Ok(folder)
    }

    /// Moves a node's files to their places.
    pub fn settle(&self, node: u32, placed: &mut Placed) -> Result<()> {
        let folder = self.node_folder(node)?;
        let found: Vec<_> = WalkBuilder::new(&folder)
            .standard_filters(false)
            .build()
            .collect::<Result<_, _>>()?;
        let mut links = Vec::new();
        // Backwards, so that a folder comes after what is in it.
        for entry in found.iter().rev() {
            let staged = entry.path();
            if entry.file_type().is_some_and(|kind| kind.is_dir()) {
                drop(fs::remove_dir(staged));
                continue;
            }
            let name = staged.strip_prefix(&folder)?;
            if !self.can_move(node, name, staged)? {
                placed.apart += 1;
                continue;
            }
            let target = self.root.join(&self.place).join(name);
            fs::create_dir_all(target.parent().unwrap_or(&self.root))?;
            fs::rename(staged, &target)?;
            placed.moved += 1;
            links.extend(entry.path_is_symlink().then(|| self.place.join(name)));
        }
        placed.broken_links.extend(
            links
                .into_iter()
                .filter(|link| !self.root.join(link).exists()),
        );
        for emptied in self
            .staging
            .ancestors()
            .filter(|name| name.file_name().is_some())
        {
            drop(fs::remove_dir(self.root.join(&self.place).join(emptied)));
        }
        Ok(())
    }

    fn can_move(&self, node: u32, name: &Path, staged: &Path) -> Result<bool> {
        let is_reserved = self
            .staging
            .iter()
            .zip(name)
            .next()
            .is_some_and(|(ours, theirs)| ours.eq_ignore_ascii_case(theirs));
        let name = self.place.join(name);
        if is_reserved
            || !name
                .parent()
                .is_some_and(|parent| self.is_clear_for_folder(parent))
        {
            return Ok(false);
        }
        let target = self.root.join(&name);
        Ok(match (&self.policy, target.symlink_metadata()) {
            (Policy::InPlace(_), _) if node != 0 => false,
            (_, Err(_)) => true,
            (Policy::InPlace(sent), Ok(there)) => sent.get(&name) == Some(&Stamp::of(&there)),
            (Policy::Merge, Ok(_)) => are_same(staged, &target)?,
        })
    }

    /// Whether each part of the path is a real folder, or does not exist yet.
    fn is_clear_for_folder(&self, name: &Path) -> bool {
        let mut parts = name.ancestors().filter(|part| part.file_name().is_some());
        parts.all(|part| {
            self.root
                .join(part)
                .symlink_metadata()
                .ok()
                .is_none_or(|there| there.is_dir())
        })
    }
}

/// Unpacks files and symbolic links. `unpack_in` refuses a path that leads out of the folder.
pub fn unpack(archive: impl Read, folder: &Path) -> Result<()> {
    for entry in tar::Archive::new(archive).entries()? {
        let mut entry = entry?;
        let kind = entry.header().entry_type();
        // A hook or a setting there would run the node's commands on this machine.
        let is_git = entry
            .path()?
            .iter()
            .any(|part| part.eq_ignore_ascii_case(".git"));
        if (kind.is_file() || kind.is_symlink()) && !is_git {
            entry.unpack_in(folder)?;
        }
    }
    Ok(())
}

fn are_same(one: &Path, other: &Path) -> io::Result<bool> {
    let [first, second] = [one.symlink_metadata()?, other.symlink_metadata()?];
    if !first.is_file() || !second.is_file() {
        return Ok(first.is_symlink() && one.read_link().ok() == other.read_link().ok());
    }
    if first.len() != second.len() {
        return Ok(false);
    }
    let mut first = BufReader::with_capacity(1 << 16, File::open(one)?);
    let mut second = File::open(other)?;
    let mut theirs = Vec::new();
    loop {
        let ours = first.fill_buf()?;
        theirs.resize(ours.len(), 0);
        second.read_exact(&mut theirs)?;
        if ours.is_empty() || ours != theirs {
            return Ok(ours.is_empty());
        }
        first.consume(theirs.len());
    }
}

impl Placed {
    /// `to` follows the number of files, and `staging` is where the others are.
    pub fn describe(&self, to: &str, staging: &Path) -> String {
        let apart = match self.apart {
            0 => String::new(),
            apart => format!(
                ", and {apart} more to {}, to keep them apart from other files",
                staging.display()
            ),
        };
        let mut text = format!("Brought back {}{to}{apart}.", counted(self.moved, "file"));
        if !self.broken_links.is_empty() {
            let links = at_most(
                5,
                self.broken_links
                    .iter()
                    .map(|link| link.display().to_string()),
                ", ",
            );
            text += &format!(
                " These links lead nowhere here: {links}. A link's target is saved only under a \
                 --results path."
            );
        }
        printable(&text)
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;
    use crate::job::folder::Folder;

    /// A name with `->` in it is a link, and any other a file that holds `content`.
    fn archive(names: &[&str], content: &str) -> Vec<u8> {
        let mut builder = tar::Builder::new(Vec::new());
        for name in names {
            let mut header = tar::Header::new_gnu();
            let (name, content) = match name.split_once("->") {
                Some((name, target)) => {
                    header.set_entry_type(tar::EntryType::Symlink);
                    header.set_link_name(target).unwrap();
                    (name, "")
                }
                None => (*name, content),
            };
            // Not set_path, which refuses the names that a node must not get away with.
            header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
            header.set_size(content.len() as u64);
            header.set_mode(0o644);
            header.set_cksum();
            builder.append(&header, content.as_bytes()).unwrap();
        }
        builder.into_inner().unwrap()
    }

    fn bring(destination: &Destination, archives: &[Vec<u8>]) -> Result<String> {
        let mut placed = Placed::default();
        for (archive, node) in archives.iter().zip(0..) {
            unpack(&archive[..], &destination.node_folder(node)?)?;
            destination.settle(node, &mut placed)?;
        }
        Ok(placed.describe("", &destination.staging()))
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
        assert_eq!(
            Folder::pack_at(root.clone()).unwrap().to_string(),
            "3 files (13 B)"
        );
        symlink(outer.path(), root.join("link")).unwrap();
        let folder = Folder::pack_at(root.clone()).unwrap();
        fs::write(root.join("edited"), "newer").unwrap();

        let names = [
            "./sent",
            "./edited",
            "./ignored",
            "./out/new",
            "./link/x",
            "../x",
            "./.git/config",
        ];
        let archives = [archive(&names, "remote"), archive(&["./sent"], "remote")];
        assert_eq!(
            bring(
                &Destination::in_place(&root, &folder.stamps, "r"),
                &archives
            )
            .unwrap(),
            "Brought back 2 files, and 4 more to berth-results/r, to keep them apart from other \
             files."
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

    #[test]
    fn nodes_are_merged_unless_they_differ_and_a_second_fetch_changes_nothing() {
        let root = tempfile::tempdir().unwrap();
        let destination = Destination::merging(root.path(), Some(3), "r");
        let archives = [
            archive(&["shard-0", "rank", "last->shard-0"], "0"),
            archive(&["shard-1", "rank"], "1"),
        ];
        for _ in 0..2 {
            assert_eq!(
                bring(&destination, &archives).unwrap(),
                "Brought back 4 files, and 1 more to task-3/by-node/r, to keep them apart from \
                 other files."
            );
            let read = |name| fs::read_to_string(root.path().join("task-3").join(name)).unwrap();
            assert_eq!(
                ["last", "shard-1", "rank", "by-node/r/node-1/rank"].map(read),
                ["0", "1", "0", "1"]
            );
        }
    }

    #[test]
    fn no_link_from_a_node_leads_a_write_outside() {
        let outer = tempfile::tempdir().unwrap();
        let outside = outer.path().join("outside");
        fs::create_dir(&outside).unwrap();
        let link = |name: &str| format!("{name}->{}", outside.display());
        let attempts = [
            vec![archive(&[&link("a"), "a/x"], "bad")],
            vec![archive(&[&link("a")], ""), archive(&["a/x"], "bad")],
            vec![archive(&[&link("by-node")], ""), archive(&["x"], "bad")],
            vec![
                archive(&[&link("by-node/r/node-1")], ""),
                archive(&["x"], "bad"),
            ],
            vec![archive(
                &[&format!("a->{}/x", outside.display()), "a"],
                "bad",
            )],
            vec![archive(&[&format!("{}/x", outside.display())], "bad")],
        ];
        for (number, archives) in attempts.iter().enumerate() {
            let root = outer.path().join(number.to_string());
            let outcome = bring(&Destination::merging(&root, None, "r"), archives);
            assert_eq!(outcome.is_err(), number == 0, "{number}: {outcome:?}");
            assert_eq!(fs::read_dir(&outside).unwrap().count(), 0, "{number}");
        }
    }
}
