//! Running a program to its end.

use anyhow::{Context, Result, ensure};
use tokio::process::Command;

/// What the program printed. If it fails, the error holds its complaint.
pub async fn output(command: &mut Command) -> Result<String> {
    let program = command.as_std().get_program().display().to_string();
    let output = command
        .kill_on_drop(true)
        .output()
        .await
        .with_context(|| format!("cannot run {program}"))?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(
        output.status.success(),
        "{program} failed ({}):\n{}",
        output.status,
        complaint.trim_end()
    );
    Ok(String::from_utf8(output.stdout)?)
}
