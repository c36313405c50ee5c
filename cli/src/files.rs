//! Reads the files named on the command line.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use berth_core::settings::Settings;

/// Limits in MiB. A dump of a cluster with thousands of nodes is large; nothing else is.
pub const LARGEST_DUMP: u64 = 1024;
pub const LARGEST_FILE: u64 = 64;

/// Reads a file, or standard input for `-`, and passes the bytes to `parse`. Any error names the
/// file.
pub fn read<T, E: Into<anyhow::Error>>(
    path: &Path,
    limit: u64,
    parse: impl FnOnce(&[u8]) -> Result<T, E>,
) -> Result<T> {
    let attempt = || {
        let source: Box<dyn Read> = if path == "-" {
            Box::new(io::stdin())
        } else {
            Box::new(File::open(path)?)
        };
        let mut bytes = Vec::new();
        source.take((limit << 20) + 1).read_to_end(&mut bytes)?;
        ensure!(
            bytes.len() as u64 <= limit << 20,
            "the file is over {limit} MiB. Check that this is the right file, or split it."
        );
        parse(&bytes).map_err(Into::into)
    };
    attempt().with_context(|| format!("cannot read {}", path.display()))
}

/// Returns a settings file's text and the parsed settings.
pub fn settings(path: &Path) -> Result<(String, Settings)> {
    read(path, LARGEST_FILE, |bytes| {
        let text = berth_input::text(bytes)?;
        let settings = Settings::parse(&text)?;
        anyhow::Ok((text, settings))
    })
}
