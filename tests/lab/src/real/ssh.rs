//! Logging in to a reservation.

use std::path::PathBuf;

use anyhow::{Context, Result};
use berth_core::reservation::{Endpoint, Record};
use tokio::process::Command;
use uuid::Uuid;

use super::RealLab;
use crate::{Sandbox, command, tools};

/// A user's key pair.
#[derive(Clone)]
pub struct Key {
    /// The line to put in `ssh_public_keys`.
    pub public: String,
    /// The private key's file. The public one's is beside it.
    pub path: PathBuf,
}

impl Key {
    /// A new Ed25519 key, without a passphrase.
    pub async fn generate(sandbox: &Sandbox) -> Result<Self> {
        let path = sandbox.folder("keys")?.join(Uuid::new_v4().to_string());
        let mut keygen = sandbox.command(tools::NODES.program("ssh-keygen").await?);
        keygen
            .args(["-q", "-t", "ed25519", "-N", "", "-C", "lab", "-f"])
            .arg(&path);
        command::output(&mut keygen.into()).await?;
        Ok(Self {
            public: std::fs::read_to_string(path.with_extension("pub"))?
                .trim()
                .to_owned(),
            path,
        })
    }
}

/// The way in to one node of a reservation, with the record's host key pinned.
pub struct Login<'a> {
    /// An ssh configuration for `-F`, in which every host name means this node.
    pub config: PathBuf,
    /// Where it leads.
    pub endpoint: Endpoint,
    lab: &'a RealLab,
}

impl RealLab {
    /// The way in with the lab's own key.
    pub fn login(&self, record: &Record, rank: usize) -> Result<Login<'_>> {
        self.login_with(record, rank, &self.key)
    }

    /// The way in with any key.
    pub fn login_with(&self, record: &Record, rank: usize, key: &Key) -> Result<Login<'_>> {
        let connection = record
            .connection
            .as_ref()
            .context("the reservation is not active")?;
        let endpoint = connection
            .endpoints
            .get(rank)
            .context("the reservation has no such node")?
            .clone();
        let id = Uuid::new_v4();
        let known_hosts = self.sandbox.write(
            &format!("known-hosts-{id}"),
            format!("pod {}\n", connection.host_key),
        )?;
        let config = [
            format!(
                "HostName {}\nPort {}\nUser dev",
                endpoint.address, endpoint.port
            ),
            format!(
                "IdentityFile \"{}\"\nIdentitiesOnly yes\nBatchMode yes",
                key.path.display()
            ),
            format!(
                "UserKnownHostsFile \"{}\"\nGlobalKnownHostsFile /dev/null",
                known_hosts.display()
            ),
            "HostKeyAlias pod\nStrictHostKeyChecking yes\nConnectTimeout 60\n".to_owned(),
        ];
        let config = self
            .sandbox
            .write(&format!("ssh-config-{id}"), config.join("\n"))?;
        Ok(Login {
            config,
            endpoint,
            lab: self,
        })
    }
}

impl Login<'_> {
    /// `ssh OPTIONS pod`, to which a remote command can be added.
    pub fn ssh(&self, options: &[&str]) -> Command {
        let mut ssh = self.lab.command("ssh");
        ssh.arg("-F").arg(&self.config).args(options).arg("pod");
        ssh
    }

    /// What a remote command printed. If it fails, the error holds its complaint.
    pub async fn run(&self, script: &str) -> Result<String> {
        let mut ssh = self.ssh(&[]);
        self.lab
            .sandbox
            .supervise(
                &format!("`{script}` has run"),
                command::output(ssh.arg(script)),
            )
            .await
    }

    /// Repeats a remote command until it succeeds.
    pub async fn wait_for(&self, script: &str) -> Result<String> {
        self.lab
            .sandbox
            .wait_until(&format!("`{script}` succeeds"), async || {
                self.run(script).await
            })
            .await
    }
}
