//! `cargo xtask lab env`: the lines that point a shell at the lab in the background.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use berth_lab::real::Key;
use berth_lab::{Sandbox, Session, checkout, tools};

use crate::lab::{self, ADMIN, Description};

/// With these left set, some tools would prefer a real account or installation to the lab's.
const REAL_ACCOUNT: &str = "AWS_PROFILE AWS_SESSION_TOKEN BERTH_URL";
/// With these left set, a user would have the keys, settings or cluster of whoever had the shell
/// before.
const PREVIOUS_USER: &str = "KUBECONFIG SSH_AUTH_SOCK XDG_CONFIG_HOME XDG_STATE_HOME";
/// Folders that cargo and the lab find by HOME unless a variable names them.
const HOME_FOLDERS: [(&str, &str); 3] = [
    ("CARGO_HOME", ".cargo"),
    ("RUSTUP_HOME", ".rustup"),
    ("XDG_CACHE_HOME", ".cache"),
];

/// Checks a name that has to serve as both an AWS session name and a folder's.
pub fn user_name(name: &str) -> Result<String> {
    let is_allowed =
        |character: char| character.is_ascii_alphanumeric() || "._-@".contains(character);
    let starts_well = name.starts_with(|character: char| character.is_ascii_alphanumeric());
    ensure!(
        (2..=64).contains(&name.len()) && starts_well && name.chars().all(is_allowed),
        "use 2 to 64 letters, digits and ._-@, and start with a letter or a digit"
    );
    Ok(name.to_owned())
}

/// Prints the lines for a user, or without one for the account's root.
pub async fn print_environment(user: Option<&str>) -> Result<()> {
    let lab = lab::running()?.context("no lab is running; start one with `cargo xtask lab up`")?;
    // Printed only once all are known, so that a failure leaves the shell as it was.
    let mut lines = vec![format!("unset {REAL_ACCOUNT}")];
    match user {
        Some(name) => lines.extend(sign_in(&lab, name).await?),
        None => {
            lines.extend(exports(lab.environment()));
            lines.push(append_to_path(&tools::CARGO_LAMBDA.bin().await?));
        }
    }
    lines.push(append_to_path(&tools::KUBERNETES.bin().await?));
    println!("{}", lines.join("\n"));
    Ok(())
}

async fn sign_in(lab: &Description, name: &str) -> Result<Vec<String>> {
    let sandbox = Sandbox::new()?;
    let outputs = &lab.stack.outputs;
    let policies = if name == ADMIN {
        outputs.admin_policies().to_vec()
    } else {
        vec![&*outputs.user_policy_arn]
    };
    let mut variables = Session::start(&sandbox, &lab.stack, name, &policies)
        .await?
        .environment(&lab.stack);

    let home = lab.homes.join(name);
    let bin = home.join("bin");
    link_berth(&bin).await?;
    let mut paths = vec![("HOME", home.clone())];
    paths.extend(folders_to_keep()?);
    if name == ADMIN {
        paths.push(("KUBECONFIG", lab.kubeconfig.clone()));
    }
    variables.extend(
        paths
            .into_iter()
            .map(|(name, path)| (name.to_owned(), path.display().to_string())),
    );

    let mut lines = vec![format!("unset {PREVIOUS_USER}")];
    lines.extend(exports(variables));
    lines.push(format!(
        "export PATH={}:\"$PATH\"",
        shell_quoted(&bin.to_string_lossy())
    ));
    if lab.has_real_nodes {
        create_ssh_key(&sandbox, &home).await?;
        // For a machine without ssh or rsync.
        lines.push(append_to_path(&tools::NODES.bin().await?));
    }
    Ok(lines)
}

/// A link, so that the user's next command runs the latest build.
async fn link_berth(bin: &Path) -> Result<()> {
    let berth = checkout::build("berth").await?;
    fs::create_dir_all(bin)?;
    let link = bin.join("berth");
    if !link.is_symlink() {
        std::os::unix::fs::symlink(berth, link)?;
    }
    Ok(())
}

async fn create_ssh_key(sandbox: &Sandbox, home: &Path) -> Result<()> {
    let private = home.join(".ssh/id_ed25519");
    if !private.exists() {
        let key = Key::generate(sandbox).await?;
        fs::create_dir_all(home.join(".ssh"))?;
        fs::copy(
            key.path.with_extension("pub"),
            private.with_extension("pub"),
        )?;
        fs::copy(key.path, private)?;
    }
    Ok(())
}

/// Where [`HOME_FOLDERS`] are now, so that `cargo xtask` still works after HOME has changed.
fn folders_to_keep() -> Result<[(&'static str, PathBuf); 3]> {
    let home = env::home_dir().context("set HOME")?;
    Ok(HOME_FOLDERS.map(|(variable, default)| {
        let named = env::var_os(variable)
            .map(PathBuf::from)
            .filter(|path| path.is_absolute());
        (variable, named.unwrap_or_else(|| home.join(default)))
    }))
}

fn exports(variables: BTreeMap<String, String>) -> impl Iterator<Item = String> {
    variables
        .into_iter()
        .map(|(name, value)| format!("export {name}={}", shell_quoted(&value)))
}

fn append_to_path(folder: &Path) -> String {
    format!(
        "export PATH=\"$PATH\":{}",
        shell_quoted(&folder.to_string_lossy())
    )
}

fn shell_quoted(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_user_name_suits_both_aws_and_a_folder() {
        for name in ["ada", "a.b-c_d@example.com", "42"] {
            assert_eq!(user_name(name).unwrap(), name);
        }
        for name in [
            "",
            "a",
            "..",
            "a/b",
            "-x",
            "two words",
            "größe",
            &"a".repeat(65),
        ] {
            assert!(user_name(name).is_err(), "{name}");
        }
    }
}
