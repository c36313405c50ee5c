//! Opens the dashboard in the user's browser.

use std::env;
use std::io::Write;
use std::process::Stdio;

use anyhow::{Context, Result};
use tempfile::NamedTempFile;
use tokio::process::Command;

/// Every user of the machine can read a program's arguments. So the browser gets a private file
/// that redirects to the link, and never the link itself. Dropping the result removes that file.
pub fn open(link: &str) -> Result<NamedTempFile> {
    let mut page = tempfile::Builder::new()
        .prefix("berth-ui-")
        .suffix(".html")
        .tempfile()?;
    write!(
        page,
        "<!doctype html><meta http-equiv=\"refresh\" content=\"0;url={link}\">\
         <a href=\"{link}\">Open berth</a>"
    )?;
    let usual = if cfg!(target_os = "macos") {
        "open"
    } else {
        "xdg-open"
    };
    let program = env::var_os("BROWSER").filter(|program| !program.is_empty());
    let program = program.unwrap_or_else(|| usual.into());
    Command::new(&program)
        .arg(page.path())
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        // Ctrl-C must not close a browser that this has started.
        .process_group(0)
        .spawn()
        .with_context(|| format!("cannot run {}", program.display()))?;
    Ok(page)
}
