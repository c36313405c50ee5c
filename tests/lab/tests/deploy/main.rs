//! The `deploy` suite: the real SAM and CDK commands against the lab, the stack's policies, and
//! `berth doctor`.

mod both_ways;
mod doctor;
mod template;

use std::path::PathBuf;
use std::{env, iter};

use anyhow::Result;
use berth_lab::Sandbox;
use tokio::process::Command;

/// One of a toolset's programs, with the others on its PATH and its telemetry off.
fn tool(sandbox: &Sandbox, bin: PathBuf, program: &str) -> Result<Command> {
    let inherited = env::var_os("PATH").unwrap_or_default();
    let mut command = Command::from(sandbox.command(bin.join(program)));
    command.env(
        "PATH",
        env::join_paths(iter::once(bin).chain(env::split_paths(&inherited)))?,
    );
    command.envs([
        ("SAM_CLI_TELEMETRY", "0"),
        ("CDK_DISABLE_CLI_TELEMETRY", "true"),
    ]);
    command.env("NODE_COMPILE_CACHE", sandbox.folder("node-cache")?);
    // Or sam would ask the internet for its latest version.
    let checked = serde_json::json!({"lastVersionCheck": jiff::Timestamp::now().as_second()});
    std::fs::write(
        sandbox.folder(".aws-sam")?.join("metadata.json"),
        checked.to_string(),
    )?;
    Ok(command)
}
