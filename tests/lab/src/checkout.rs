//! The source tree, and cargo run on it.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Context, Result};
use serde::Deserialize;
use tokio::process::Command;

use crate::command;

/// A path in the checkout, given from its root.
pub fn path(relative: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("../..")
        .join(relative)
}

/// One of the lab's own scripts.
pub fn script(name: &str) -> PathBuf {
    path("tests/lab/scripts").join(name)
}

/// cargo, as if typed at the root of the checkout.
pub fn cargo() -> Command {
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    cargo.current_dir(path(""));
    forget_package(&mut cargo);
    cargo
}

/// Removes the variables that `cargo run` and `cargo test` set. Build scripts such as ring's watch
/// them, so passing them on to cargo would rebuild half of the dependencies.
pub fn forget_package(command: &mut Command) {
    for name in env::vars_os().filter_map(|(name, _)| name.into_string().ok()) {
        if name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_") {
            command.env_remove(name);
        }
    }
}

/// One crate that cargo built, or found to be up to date.
#[derive(Clone, Deserialize)]
pub struct Artifact {
    /// It starts with `path+` for a crate of the workspace.
    pub package_id: String,
    pub filenames: Vec<PathBuf>,
    executable: Option<PathBuf>,
}

/// Builds one of the workspace's binaries in the debug profile, and says where it is.
pub async fn build(binary: &str) -> Result<PathBuf> {
    executable(&artifacts(cargo().arg("build"), &[binary]).await?, binary)
}

/// Runs a `cargo build` command for these binaries, and lists them with all that they depend on.
pub async fn artifacts(build: &mut Command, binaries: &[&str]) -> Result<Vec<Artifact>> {
    build
        .args(["--quiet", "--message-format=json-render-diagnostics"])
        .stdin(Stdio::null());
    build.args(binaries.iter().flat_map(|binary| ["--bin", binary]));
    let messages = command::output(build).await?;
    Ok(messages
        .lines()
        .filter_map(|line| serde_json::from_str(line).ok())
        .collect())
}

pub(crate) fn executable(artifacts: &[Artifact], binary: &str) -> Result<PathBuf> {
    let mut executables = artifacts
        .iter()
        .filter_map(|artifact| artifact.executable.clone());
    executables
        .find(|path| path.ends_with(binary))
        .with_context(|| format!("cargo built no executable for {binary}"))
}
