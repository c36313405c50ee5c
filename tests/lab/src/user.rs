//! Someone with AWS credentials and a home folder of their own, who runs the built command.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::Output;
use std::{env, iter};

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use tokio::process::Command;

use crate::{Sandbox, Session, Stack, Version};

/// A session of a role that has some of the stack's policies, and no other right.
#[derive(Clone)]
pub struct User {
    /// Who AWS says they are.
    pub id: String,
    pub home: PathBuf,
    pub session: Session,
    variables: BTreeMap<String, OsString>,
    /// What makes nsenter join their network, if it is not the machine's.
    namespace: Option<OsString>,
    sandbox: Sandbox,
}

impl User {
    /// Signs in under this session name.
    pub async fn sign_in(
        sandbox: &Sandbox,
        stack: &Stack,
        name: &str,
        policies: &[&str],
    ) -> Result<Self> {
        let berth = Version::Checkout.binary("berth").await?;

        let session = Session::start(sandbox, stack, name, policies).await?;
        let home = sandbox.folder(&format!("homes/{name}"))?;
        let user = Self {
            id: session.user_id.clone(),
            home: home.clone(),
            variables: session
                .environment(stack)
                .into_iter()
                .map(|(name, value)| (name, value.into()))
                .collect(),
            session,
            namespace: None,
            sandbox: sandbox.clone(),
        };
        user.with("HOME", home)
            .with_programs(berth.parent().context("berth is in no folder")?)
    }

    /// The same person, with this version of `berth` first on their PATH.
    pub async fn with_version(&self, version: &Version) -> Result<Self> {
        let berth = version.binary("berth").await?;
        self.clone()
            .with_programs(berth.parent().context("berth is in no folder")?)
    }

    /// Sets one of their variables.
    pub fn with(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.variables
            .insert(name.to_owned(), value.as_ref().to_owned());
        self
    }

    pub(crate) fn in_namespace(self, flag: OsString) -> Self {
        Self {
            namespace: Some(flag),
            ..self
        }
    }

    /// Puts a folder first on their PATH.
    pub fn with_programs(self, folder: &Path) -> Result<Self> {
        let rest = self
            .variables
            .get("PATH")
            .cloned()
            .or_else(|| env::var_os("PATH"))
            .unwrap_or_default();
        Ok(self.with(
            "PATH",
            env::join_paths(iter::once(folder.to_owned()).chain(env::split_paths(&rest)))?,
        ))
    }

    /// A program that they start in their home folder.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::from(match &self.namespace {
            None => self.sandbox.command(program),
            Some(flag) => {
                let mut nsenter = self.sandbox.command("nsenter");
                nsenter.arg(flag).arg(program);
                nsenter
            }
        });
        command
            .envs(&self.variables)
            .current_dir(&self.home)
            .kill_on_drop(true);
        command
    }

    /// Runs a line in their shell, however it ends.
    pub async fn attempt(&self, line: &str) -> Result<Ran> {
        let mut shell = self.command("sh");
        let run = async { Ok(shell.args(["-c", line]).output().await?) };
        let Output {
            status,
            stdout,
            stderr,
        } = self
            .sandbox
            .supervise(&format!("`{line}` has run"), run)
            .await?;
        let text = |bytes: Vec<u8>| String::from_utf8_lossy(&bytes).into_owned();
        Ok(Ran {
            status: status.code(),
            out: text(stdout),
            err: text(stderr),
        })
    }

    /// What a line that must succeed printed.
    pub async fn run(&self, line: &str) -> Result<String> {
        let ran = self.attempt(line).await?;
        ensure!(ran.status == Some(0), "`{line}` failed: {ran:#?}");
        Ok(ran.out)
    }

    /// The same with `-o json`.
    pub async fn json(&self, line: &str) -> Result<Value> {
        Ok(serde_json::from_str(
            &self.run(&format!("{line} -o json")).await?,
        )?)
    }

    /// The complaint of a line that must end with this status.
    pub async fn fails(&self, status: i32, line: &str) -> Result<String> {
        let ran = self.attempt(line).await?;
        ensure!(
            ran.status == Some(status),
            "`{line}` did not end with {status}: {ran:#?}"
        );
        Ok(ran.err)
    }
}

/// How a line ended, and what it printed.
#[derive(Debug)]
pub struct Ran {
    pub status: Option<i32>,
    pub out: String,
    pub err: String,
}
