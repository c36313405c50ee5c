//! A login that stays open.

use std::process::Stdio;

use anyhow::{Context, Result, bail};
use berth_lab::{Sandbox, User};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{Child, ChildStdin, ChildStdout};

/// Marks the lines that are answers, among whatever else a client or a login prints.
const ANSWER: &str = "answer: ";

pub struct Shell {
    /// The line that logged in.
    login: String,
    client: Child,
    input: ChildStdin,
    output: Lines<BufReader<ChildStdout>>,
    sandbox: Sandbox,
}

impl Shell {
    /// Logs in with a line such as `berth ssh NAME`.
    pub async fn open(sandbox: &Sandbox, user: &User, login: &str) -> Result<Self> {
        // Repeated, because berth cannot see when kube-proxy has opened a NodePort.
        let attempt = async || {
            let mut client = user.command("sh");
            client
                .args(["-c", &format!("exec {login}")])
                .stdin(Stdio::piped())
                .stdout(Stdio::piped());
            let mut client = client.stderr(Stdio::null()).spawn()?;
            let mut shell = Self {
                login: login.to_owned(),
                input: client.stdin.take().context("no input")?,
                output: BufReader::new(client.stdout.take().context("no output")?).lines(),
                client,
                sandbox: sandbox.clone(),
            };
            shell.input.write_all(b"remembered=yes\n").await?;
            shell.ask("true").await?;
            Ok(shell)
        };
        sandbox
            .wait_until(&format!("`{login}` logs in"), attempt)
            .await
    }

    /// Types a command, and returns the one line that it prints.
    pub async fn ask(&mut self, command: &str) -> Result<String> {
        let exchange = async {
            self.input
                .write_all(format!("echo \"{ANSWER}$({command})\"\n").as_bytes())
                .await?;
            while let Some(line) = self.output.next_line().await? {
                if let Some(answer) = line.strip_prefix(ANSWER) {
                    return Ok(answer.to_owned());
                }
            }
            bail!("it has closed")
        };
        let answer = self.sandbox.supervise("the shell answers", exchange).await;
        answer
            .with_context(|| format!("`{command}` got no answer in the shell of `{}`", self.login))
    }

    /// Only the process that was first logged in to has the variable.
    pub async fn assert_is_open(&mut self) -> Result<()> {
        assert_eq!(self.ask("echo $remembered").await?, "yes", "{}", self.login);
        Ok(())
    }

    /// Waits until the other end closes it.
    pub async fn closes(mut self) -> Result<()> {
        let exit = async { Ok(self.client.wait().await?) };
        self.sandbox
            .supervise(&format!("the shell of `{}` closes", self.login), exit)
            .await
            .map(drop)
    }
}
