//! A stand-in for GitHub's `/USER.keys`.

use std::fs;
use std::path::PathBuf;

use anyhow::Result;

use crate::{Sandbox, tools};

/// Answers 404 for every user until keys are published.
pub struct GitHub {
    /// What `[access] github_url` is set to.
    pub url: String,
    folder: PathBuf,
}

impl GitHub {
    /// Starts the server.
    pub async fn start(sandbox: &Sandbox) -> Result<Self> {
        let port = sandbox.port()?;
        let folder = sandbox.folder("github")?;
        let mut server = sandbox.command(tools::PYTHON.program("python").await?);
        server
            .args([
                "-m",
                "http.server",
                "--bind",
                "127.0.0.1",
                &port.to_string(),
            ])
            .current_dir(&folder);
        sandbox.serve("github", &mut server)?;
        sandbox
            .wait_for_port("the stand-in for GitHub", port)
            .await?;
        Ok(Self {
            url: format!("http://127.0.0.1:{port}"),
            folder,
        })
    }

    /// Gives a user these public keys.
    pub fn publish(&self, user: &str, keys: &[&str]) -> Result<()> {
        let lines: String = keys.iter().map(|key| format!("{key}\n")).collect();
        Ok(fs::write(self.folder.join(format!("{user}.keys")), lines)?)
    }
}
