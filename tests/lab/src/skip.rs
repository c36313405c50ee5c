//! Skipping what cannot run on this machine.

use std::env;
use std::io::{self, Write};

use anyhow::{Result, ensure};

/// True if there is no obstacle. Otherwise this says that `what` is skipped and why, or with
/// `CI=true` fails.
pub(crate) fn may_run(what: &str, obstacle: Option<&str>) -> Result<bool> {
    let Some(obstacle) = obstacle else {
        return Ok(true);
    };
    ensure!(
        !env::var("CI").is_ok_and(|ci| ci == "true"),
        "{what} may not be skipped with CI=true, but {obstacle}"
    );
    // The test harness would hide what `eprintln!` prints.
    io::stderr().write_all(format!("SKIPPED {what}: {obstacle}\n").as_bytes())?;
    Ok(false)
}
