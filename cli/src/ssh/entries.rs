//! One ssh config entry for each reservation, so that editors, rsync and scp need only its alias.

use std::fs::{self, OpenOptions};
use std::io::{Read, Seek, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use berth_api::reservation::Reservation;
use berth_core::names::is_label_value;
use tempfile::NamedTempFile;

use super::{SshTarget, alias, as_option, quoted_path, shell_word};
use crate::config;

fn folder() -> Result<PathBuf> {
    Ok(config::state()?.join("ssh"))
}

pub(super) fn known_hosts(id: &str) -> Result<PathBuf> {
    Ok(folder()?.join(format!("{id}.known_hosts")))
}

/// Named by the alias, so a later reservation of the same name replaces the entry.
fn entry_file(alias: &str) -> Result<PathBuf> {
    Ok(folder()?.join(format!("{alias}.conf")))
}

impl SshTarget {
    /// Returns the ssh config entries for all nodes.
    pub fn entry(&self) -> String {
        let shared: String = self
            .options
            .iter()
            .map(|(name, value)| format!("  {name} {value}\n"))
            .collect();
        let node = |(rank, endpoint): (usize, &berth_api::reservation::Endpoint)| {
            let first = if rank == 0 {
                format!("{} ", self.alias)
            } else {
                String::new()
            };
            format!(
                "Host {first}{}.{rank}\n  HostName {}\n  Port {}\n{shared}",
                self.alias, endpoint.address, endpoint.port
            )
        };
        self.endpoints.iter().enumerate().map(node).collect()
    }
}

pub(super) fn write(ssh_target: &SshTarget) -> Result<()> {
    replace(
        &known_hosts(&ssh_target.id)?,
        &format!("berth-{} {}\n", ssh_target.id, ssh_target.host_key),
    )?;
    replace(&entry_file(&ssh_target.alias)?, &ssh_target.entry())
}

/// Removes an ended reservation's files. A leftover file is harmless, since the pinned key matches
/// no other pod.
pub fn forget(ended: &Reservation) -> Result<()> {
    let id = &ended.reservation_id;
    let entry = entry_file(&alias(ended))?;
    if is_label_value(id) && fs::remove_file(known_hosts(id)?).is_ok() {
        let is_its_own = fs::read_to_string(&entry)
            .is_ok_and(|text| text.contains(&format!("HostKeyAlias berth-{id}\n")));
        if is_its_own {
            fs::remove_file(entry)?;
        }
    }
    Ok(())
}

/// Has ssh ask berth for an alias's entry before it reads the entries. So the alias of a reservation
/// that started while its owner was away works too.
pub fn write_hook(flags: &[String]) -> Result<()> {
    let berth = as_option(&std::env::current_exe()?)?;
    let entries = quoted_path(&folder()?.join("berth-*.conf"))?;
    let mut command = shell_word(berth.trim_matches('"'));
    for flag in flags {
        command += &format!(
            " {}",
            shell_word(as_option(flag.as_ref())?.trim_matches('"'))
        );
    }
    // The host's name goes to a shell, and an older ssh lets it hold a quote.
    let hosts = r#""berth-*,!*'*""#;
    let hook = format!(
        "Match originalhost {hosts} exec \"{command} ssh-config --refresh '%n'\"\n  Include {entries}\n"
    );
    // ssh reads the folder's files in the order of their names.
    replace(&folder()?.join("0-refresh.conf"), &hook)
}

fn include_line() -> Result<String> {
    Ok(format!(
        "Include {}",
        quoted_path(&folder()?.join("*.conf"))?
    ))
}

fn user_config() -> Result<PathBuf> {
    Ok(config::home()?.join(".ssh/config"))
}

/// Whether the user's ssh config includes berth's entries.
pub fn are_included() -> bool {
    let check = || anyhow::Ok(has_line(&fs::read(user_config()?)?, &include_line()?));
    check().unwrap_or_default()
}

/// Compares bytes, since ssh accepts a config in any encoding. A line that is commented out does
/// not count.
fn has_line(config: &[u8], wanted: &str) -> bool {
    let mut lines = config.split(|byte| *byte == b'\n');
    lines.any(|line| line.trim_ascii_start().starts_with(wanted.as_bytes()))
}

/// Adds one line to the top of the user's ssh config: further down it would belong to the `Host`
/// above it.
pub fn include() -> Result<PathBuf> {
    let path = user_config()?;
    if !are_included() {
        prepend(&path, &format!("{}\n\n", include_line()?))
            .with_context(|| format!("cannot add to {}", path.display()))?;
    }
    Ok(path)
}

/// Writes in place and never truncates, so that a symbolic link to the user's dotfiles is kept.
fn prepend(path: &Path, text: &str) -> Result<()> {
    make_parent(path)?;
    let mut file = OpenOptions::new()
        .read(true)
        .write(true)
        .create(true)
        .truncate(false)
        .mode(0o600)
        .open(path)?;
    let mut old = Vec::new();
    file.read_to_end(&mut old)?;
    // Blank lines claim the space first, so that a full disk fails before any byte is overwritten.
    file.write_all(&vec![b'\n'; text.len()])?;
    file.rewind()?;
    Ok(file.write_all(&[text.as_bytes(), &old].concat())?)
}

fn make_parent(path: &Path) -> Result<&Path> {
    let parent = path.parent().context("the path has no parent folder")?;
    fs::DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(parent)?;
    Ok(parent)
}

/// Writes a file that only the user can read. The write is atomic, since another ssh may be reading
/// the file.
pub(super) fn replace(path: &Path, text: &str) -> Result<()> {
    let write = || {
        let mut file = NamedTempFile::new_in(make_parent(path)?)?;
        file.write_all(text.as_bytes())?;
        file.persist(path)?;
        anyhow::Ok(())
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

#[cfg(test)]
mod tests {
    use super::*;

    const INCLUDE: &str = "Include \"/state/*.conf\"";

    #[test]
    fn a_latin_1_config_keeps_its_bytes_and_is_seen_to_have_the_line() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("config");
        let old = b"# Jos\xe9\r\nHost a";
        fs::write(&path, old).unwrap();

        prepend(&path, &format!("{INCLUDE}\n")).unwrap();

        let new = fs::read(&path).unwrap();
        assert_eq!(new, [INCLUDE.as_bytes(), b"\n", old].concat());
        assert!(has_line(&new, INCLUDE));
    }

    #[test]
    fn a_line_that_is_commented_out_does_not_count() {
        assert!(!has_line(format!("# {INCLUDE}\n").as_bytes(), INCLUDE));
        assert!(has_line(
            format!("# berth\n  {INCLUDE}\r\n").as_bytes(),
            INCLUDE
        ));
    }
}
