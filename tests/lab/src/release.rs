//! Released versions of berth, built from git history.

use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::{fs, process};

use anyhow::{Context, Result};
use serde::Deserialize;
use tokio::process::Command;

use crate::checkout::{self, Artifact};
use crate::{command, skip, tools};

/// The commit of every release, oldest first. The `compat` suite upgrades from each.
pub const COMMITS: &[&str] = &["964a5915a0e5a9db0a349799407754ff22fc6288"];

/// What a release ships.
pub const BINARIES: [&str; 4] = ["berth", "processor", "reconciler", "api"];

/// Whether git has every release. If not, this says that `what` is skipped and why, or with
/// `CI=true` fails.
pub fn are_in_git(what: &str) -> Result<bool> {
    let obstacle = COMMITS
        .iter()
        .find(|commit| !git_has(commit))
        .map(|commit| {
            format!(
                "git has no commit {commit} in this checkout. In a shallow clone, run `git fetch \
                 --unshallow`"
            )
        });
    skip::may_run(what, obstacle.as_deref())
}

fn git_has(commit: &str) -> bool {
    let mut git = process::Command::new("git");
    git.args(["cat-file", "-e", &format!("{commit}^{{commit}}")])
        .current_dir(checkout::path(""));
    git.stderr(Stdio::null())
        .status()
        .is_ok_and(|status| status.success())
}

/// A release's source tree and debug binaries.
#[derive(Clone)]
pub struct Release {
    pub commit: &'static str,
    pub source: PathBuf,
    /// What cargo built or reused.
    pub artifacts: Vec<Artifact>,
}

impl Release {
    /// Builds one of [`COMMITS`], unmodified, with the dependencies that the checkout has already
    /// compiled.
    pub async fn build(commit: &'static str) -> Result<Self> {
        let folders = CargoFolders::of_checkout().await?;
        let folder = folders.target_directory.join("releases").join(commit);
        fs::create_dir_all(&folder)?;
        let _lock = tools::lock(&folder.join("lock")).await?;
        let source = folder.join("source");
        if !source.exists() {
            export(commit, &source).await?;
        }

        // Cargo names a workspace's artifacts without regard to where the workspace is, and then
        // trusts modification times. So in one build folder, the release's would pass for the
        // checkout's. The wrapper's path is part of those names and of no dependency's, which is
        // also how clippy keeps its artifacts apart.
        let wrapper = folder.join("rustc-wrapper");
        if !wrapper.exists() {
            std::os::unix::fs::symlink("/usr/bin/env", &wrapper)?;
        }
        let mut cargo = checkout::cargo();
        cargo.current_dir(&source).envs([
            ("RUSTC_WORKSPACE_WRAPPER", wrapper),
            ("CARGO_BUILD_BUILD_DIR", folders.build_directory),
            // Finished binaries have plain names, so they need a folder of their own.
            ("CARGO_TARGET_DIR", folder),
        ]);
        cargo.args(["build", "--locked"]);
        let artifacts = checkout::artifacts(&mut cargo, &BINARIES).await;
        Ok(Self {
            commit,
            source,
            artifacts: artifacts.with_context(|| format!("cannot build release {commit}"))?,
        })
    }
}

#[derive(Deserialize)]
struct CargoFolders {
    target_directory: PathBuf,
    build_directory: PathBuf,
}

impl CargoFolders {
    async fn of_checkout() -> Result<Self> {
        let metadata = command::output(checkout::cargo().args([
            "metadata",
            "--no-deps",
            "--format-version=1",
        ]))
        .await?;
        Ok(serde_json::from_str(&metadata)?)
    }
}

/// Writes a commit's files to a new folder, which appears only once it is complete.
async fn export(commit: &str, destination: &Path) -> Result<()> {
    let archive = destination.with_extension("tar");
    let mut git = Command::new("git");
    git.args(["archive", commit, "--output"])
        .arg(&archive)
        .current_dir(checkout::path(""));
    command::output(&mut git).await?;

    let draft = destination.with_extension("draft");
    fs::create_dir_all(&draft)?;
    command::output(
        Command::new("tar")
            .arg("-xf")
            .arg(&archive)
            .current_dir(&draft),
    )
    .await?;
    fs::remove_file(archive)?;
    Ok(fs::rename(draft, destination)?)
}
