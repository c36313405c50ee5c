//! One lab for all the tests of a suite, since real nodes are slow to start.

use std::sync::LazyLock;

use anyhow::{Context, Result, anyhow};
use tokio::runtime::Runtime;
use tokio::sync::OnceCell;

use super::{RealLab, runs_here};

/// The lab's clients live on the runtime that made them, so that is shared too.
static RUNTIME: LazyLock<std::io::Result<Runtime>> = LazyLock::new(Runtime::new);
static LAB: OnceCell<Result<RealLab>> = OnceCell::const_new();

/// Runs a test in this process's lab, which the first test starts. Where there can be none, it is
/// skipped.
pub fn in_shared_lab(
    start: impl AsyncFnOnce() -> Result<RealLab>,
    test: impl AsyncFnOnce(&'static RealLab) -> Result<()>,
) -> Result<()> {
    if !runs_here(std::thread::current().name().unwrap_or("a test"))? {
        return Ok(());
    }
    RUNTIME.as_ref()?.block_on(async {
        let lab = LAB.get_or_init(|| start()).await;
        let lab = lab
            .as_ref()
            .map_err(|error| anyhow!("the lab did not start: {error:#}"))?;
        test(lab)
            .await
            .with_context(|| format!("see the logs in {}", lab.sandbox.logs().display()))
    })
}
