//! The user's ssh keys.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use berth_cluster::manifests::SshKeys;
use ssh_key::{PrivateKey, PublicKey};

use super::entries;
use crate::config::{self, SshSettings};
use crate::{files, output};

const USUAL_NAMES: [&str; 5] = [
    "id_ed25519",
    "id_ecdsa",
    "id_rsa",
    "id_ed25519_sk",
    "id_ecdsa_sk",
];

fn own_key() -> Result<PathBuf> {
    Ok(config::state()?.join("id_ed25519"))
}

/// The private keys for ssh to try. Any IdentityFile turns off ssh's defaults, so the defaults are
/// listed too.
pub(super) fn identity_files(settings: &SshSettings) -> Result<Vec<PathBuf>> {
    let folder = config::home()?.join(".ssh");
    let usual = USUAL_NAMES.map(|name| folder.join(name));
    Ok(settings
        .identity_file
        .iter()
        .cloned()
        .chain(usual)
        .chain([own_key()?])
        .filter(|path| path.exists())
        .collect())
}

/// The user's public keys. Generates a key if the user has none.
pub fn public(settings: &SshSettings) -> Result<Vec<String>> {
    let path = own_key()?;
    let mut keys = existing(settings)?;
    if keys.is_empty() {
        let pair = SshKeys::generate()?.peer;
        entries::replace(&path, &pair.private)?;
        output::remark(&format!(
            "You had no ssh key, so berth made one: {}",
            path.display()
        ));
        keys.push(pair.public);
    }
    // Its user needs this file to be let into someone else's reservation.
    let public_file = path.with_added_extension("pub");
    if let Some(key) = public_half(&path).filter(|_| !public_file.exists()) {
        entries::replace(&public_file, &format!("{key}\n"))?;
    }
    Ok(keys)
}

/// Returns the configured public key, or else the keys in the default files and the agent.
pub fn existing(settings: &SshSettings) -> Result<Vec<String>> {
    if let Some(path) = &settings.identity_file {
        let remedy = "Fix ssh.identity_file, or put the key's .pub file beside it";
        return Ok(vec![public_half(path).with_context(|| {
            format!("{} is not an ssh key. {remedy}.", path.display())
        })?]);
    }
    let mut keys: BTreeSet<_> = identity_files(settings)?
        .iter()
        .filter_map(|path| public_half(path))
        .collect();
    if let Ok(agent) = Command::new("ssh-add")
        .arg("-L")
        .stderr(Stdio::null())
        .output()
    {
        keys.extend(
            String::from_utf8_lossy(&agent.stdout)
                .lines()
                .filter_map(without_comment),
        );
    }

    Ok(keys.into_iter().collect())
}

fn public_half(private: &Path) -> Option<String> {
    let beside = fs::read_to_string(private.with_added_extension("pub"))
        .ok()
        .and_then(|text| without_comment(text.trim()));
    beside.or_else(|| {
        without_comment(
            &PrivateKey::from_openssh(fs::read(private).ok()?)
                .ok()?
                .public_key()
                .to_openssh()
                .ok()?,
        )
    })
}

/// Returns the key without its comment, or `None` for a certificate or an invalid key.
fn without_comment(line: &str) -> Option<String> {
    let key = PublicKey::from_openssh(line)
        .ok()
        .filter(|key| !key.algorithm().as_str().contains("-cert-"))?;
    PublicKey::from(key.key_data().clone()).to_openssh().ok()
}

/// The text of `.pub` files. A private key is stopped here, before it leaves the machine.
pub fn read(paths: &[PathBuf]) -> Result<Vec<String>> {
    let checked = |bytes: &[u8]| {
        let text = berth_input::text(bytes)?;
        let is_private = berth_core::request::keys::is_private_key(&text);
        ensure!(
            !is_private,
            "the file is a private key, and was not sent. Give the .pub file instead."
        );
        Ok(text)
    };
    paths
        .iter()
        .map(|path| files::read(path, 1, checked))
        .collect()
}
