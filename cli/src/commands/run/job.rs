//! The steps of a run that happen on the nodes.

use std::fs::File;
use std::io::{self, Write};
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use berth_core::text::quoted;
use futures::future::{join_all, try_join_all};
use futures::stream::{FuturesUnordered, TryStreamExt};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader};
use tokio::process::Command;

use super::folder::Folder;
use crate::output;
use crate::screen::words;
use crate::ssh::{self, SshTarget};

/// After one node fails, the others would wait for it in a collective until the lease ended.
const GRACE: Duration = Duration::from_secs(30);
const TRIES: u32 = 3;
const LONGEST_LINE: u64 = 64 << 10;
const FETCH_SCRIPT: &str = include_str!("fetch.sh");

pub struct Job<'a> {
    ssh_target: &'a SshTarget,
    /// The name of the job's folder on the nodes, and of its local results folder.
    name: &'a str,
}

impl<'a> Job<'a> {
    pub fn new(ssh_target: &'a SshTarget, id: &'a str) -> Self {
        Self {
            ssh_target,
            name: words::short_id(id),
        }
    }

    fn nodes(&self) -> std::ops::Range<usize> {
        0..self.ssh_target.endpoints.len()
    }

    fn in_folder(&self, node: usize, line: &str) -> Result<Command> {
        let line = format!(
            "mkdir -p ~/runs/{0} && cd ~/runs/{0} || exit 125\n{line}",
            self.name
        );
        let mut ssh = Command::from(self.ssh_target.ssh(
            node,
            &["-T", "-oLogLevel=ERROR"],
            Some(&line),
        )?);
        ssh.stdin(Stdio::null()).kill_on_drop(true);
        Ok(ssh)
    }

    pub async fn copy_out(&self, folder: &Folder) -> Result<()> {
        let copy = async |node| {
            let mut ssh =
                self.in_folder(node, &format!("tar -xf - && touch ../{}.copied", self.name))?;
            let status = ssh
                .stdin(folder.archive()?)
                .status()
                .await
                .context(ssh::NOT_INSTALLED)?;
            ensure!(
                status.success(),
                "cannot copy the folder to node {node}. Check that ssh reaches the node and that \
                 the image has tar."
            );
            Ok(())
        };
        try_join_all(self.nodes().map(copy)).await.map(drop)
    }

    /// The status of the first node to fail, or 0. It is an error if a connection ends before its
    /// command does.
    pub async fn run(&self, command: &[String]) -> Result<u8> {
        // ssh reports its own failure with a status that a command can have too. The marker tells
        // them apart.
        let line = format!(
            "(eval {line}); set -- $?; [ $1 != {own_failure} ] || touch ../{name}.exited; exit $1",
            line = ssh::shell_word(&ssh::shell_line(command)),
            own_failure = ssh::OWN_FAILURE,
            name = self.name,
        );
        let mut running: FuturesUnordered<_> =
            self.nodes().map(|node| self.run_on(node, &line)).collect();
        while let Some((node, status)) = running.try_next().await? {
            if status != 0 {
                if !running.is_empty() {
                    output::remark(&format!(
                        "Node {node} exited with {status}. The others get {GRACE:?} to end."
                    ));
                }
                if let Ok(others) =
                    tokio::time::timeout(GRACE, running.try_collect::<Vec<_>>()).await
                {
                    others?;
                }
                return Ok(status);
            }
        }
        Ok(0)
    }

    async fn run_on(&self, node: usize, line: &str) -> Result<(usize, u8)> {
        let mut ssh = self.in_folder(node, line)?;
        if self.nodes().len() > 1 {
            ssh.stdout(Stdio::piped()).stderr(Stdio::piped());
        }
        let mut child = ssh.spawn().context(ssh::NOT_INSTALLED)?;
        tokio::join!(
            relay(child.stdout.take(), node, io::stdout()),
            relay(child.stderr.take(), node, io::stderr())
        );
        let code = child
            .wait()
            .await?
            .code()
            .and_then(|code| u8::try_from(code).ok());
        let status = code.unwrap_or(ssh::OWN_FAILURE);
        if status == ssh::OWN_FAILURE && !self.has_exited(node).await? {
            bail!(
                "the ssh connection to node {node} was lost, and the command may still be running \
                 there"
            );
        }
        Ok((node, status))
    }

    async fn has_exited(&self, node: usize) -> Result<bool> {
        let mut ssh = self.in_folder(node, &format!("test -e ../{}.exited", self.name))?;
        Ok(ssh.status().await.context(ssh::NOT_INSTALLED)?.success())
    }

    /// Commands that save each node's whole folder here, whatever `--results` said.
    pub fn fetch_commands(&self) -> Vec<String> {
        let name = self.name;
        let command = |node| {
            format!("berth ssh {name} --node {node} -- tar -chf - runs/{name} > {name}-{node}.tar")
        };
        self.nodes().map(command).collect()
    }

    /// Copies the results from every node. An unreachable node does not block the other nodes'
    /// results.
    pub async fn copy_back(&self, folder: &Folder) -> Result<()> {
        let fetch = async |node| {
            for _ in 1..TRIES {
                if self.fetch(node, folder).await.is_ok() {
                    return Ok(());
                }
            }
            self.fetch(node, folder).await
        };
        let fetched = join_all(self.nodes().map(fetch)).await;
        let unmatched = folder.unmatched_results(self.name, self.nodes().len());
        output::remark(&folder.settle(self.name)?);
        fetched.into_iter().collect::<Result<()>>()?;
        let unmatched: Vec<_> = unmatched.into_iter().map(quoted).collect();
        ensure!(
            unmatched.is_empty(),
            "--results {} matched no file that the command wrote",
            unmatched.join(", ")
        );
        Ok(())
    }

    async fn fetch(&self, node: usize, folder: &Folder) -> Result<()> {
        let marker = format!("../{}.copied", self.name);
        let words = ["sh", "-c", FETCH_SCRIPT, "fetch.sh", &marker].map(str::to_owned);
        let line = ssh::shell_line(&[&words[..], &folder.results].concat());
        let archive = tempfile::NamedTempFile::with_prefix_in(".berth-", &folder.root)?;
        let status = self
            .in_folder(node, &line)?
            .stdout(archive.reopen()?)
            .status()
            .await
            .context(ssh::NOT_INSTALLED)?;
        // Keep the files that arrived, even if the copy failed partway.
        let unpacked = folder.unpack(File::open(archive.path())?, self.name, node);
        ensure!(status.success(), "cannot copy from node {node} ({status})");
        unpacked
    }
}

/// Forwards a node's output in whole lines, each prefixed with the node's rank.
async fn relay(source: Option<impl AsyncRead + Unpin>, node: usize, mut sink: impl Write) {
    let Some(mut source) = source.map(BufReader::new) else {
        return;
    };
    let mut line = Vec::new();
    while (&mut source)
        .take(LONGEST_LINE)
        .read_until(b'\n', &mut line)
        .await
        .is_ok_and(|length| length > 0)
    {
        let text = line.strip_suffix(b"\n").unwrap_or(&line);
        drop(sink.write_all(&[format!("[{node}] ").as_bytes(), text, b"\n"].concat()));
        line.clear();
    }
}
