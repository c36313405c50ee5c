//! A release binary as a process of ours, with this side of Lambda's runtime API.

use std::fs;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::process::Child;

pub struct Function {
    process: Child,
    connection: BufReader<TcpStream>,
}

impl Function {
    /// Returns when it has connected, to ask for its first event.
    pub async fn start(mut command: Command) -> Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        command
            .env("AWS_LAMBDA_RUNTIME_API", listener.local_addr()?.to_string())
            .envs([
                ("AWS_LAMBDA_FUNCTION_NAME", "bench"),
                ("AWS_LAMBDA_FUNCTION_VERSION", "1"),
                ("AWS_LAMBDA_FUNCTION_MEMORY_SIZE", "512"),
            ]);
        let mut process = tokio::process::Command::from(command)
            .kill_on_drop(true)
            .spawn()?;
        let (connection, _) = tokio::select! {
            accepted = listener.accept() => accepted?,
            status = process.wait() => anyhow::bail!("a function exited as it started: {}", status?),
        };
        connection.set_nodelay(true)?;
        Ok(Self {
            process,
            connection: BufReader::new(connection),
        })
    }

    pub async fn invoke(&mut self, event: &Value) -> Result<Value> {
        self.request().await?;
        let deadline = jiff::Timestamp::now().as_millisecond() + 120_000;
        let headers = format!(
            "lambda-runtime-aws-request-id: bench\r\nlambda-runtime-deadline-ms: {deadline}\r\n"
        );
        self.respond(&headers, &event.to_string()).await?;
        let (line, body) = self.request().await?;
        self.respond("", "").await?;
        ensure!(
            line.contains("/response "),
            "a function failed: {}",
            String::from_utf8_lossy(&body)
        );
        Ok(serde_json::from_slice(&body)?)
    }

    /// Its first line and its body.
    async fn request(&mut self) -> Result<(String, Vec<u8>)> {
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            ensure!(
                self.connection.read_line(&mut head).await? > 0,
                "a function hung up"
            );
        }
        let length = head
            .lines()
            .find_map(|line| line.strip_prefix("content-length: "))
            .unwrap_or("0");
        let mut body = vec![0; length.parse()?];
        self.connection.read_exact(&mut body).await?;
        Ok((head.lines().next().unwrap_or_default().to_owned(), body))
    }

    async fn respond(&mut self, headers: &str, body: &str) -> Result<()> {
        let response = format!(
            "HTTP/1.1 200 OK\r\n{headers}content-length: {}\r\n\r\n{body}",
            body.len()
        );
        Ok(self.connection.write_all(response.as_bytes()).await?)
    }

    fn kernel_file(&self, name: &str) -> Result<String> {
        Ok(fs::read_to_string(format!(
            "/proc/{}/{name}",
            self.process.id().context("it has ended")?
        ))?)
    }

    /// So far. The functions do all their work on their first thread.
    pub fn cpu_time(&self) -> Result<Duration> {
        Ok(Duration::from_nanos(
            self.kernel_file("schedstat")?
                .split(' ')
                .next()
                .unwrap_or_default()
                .parse()?,
        ))
    }

    pub fn peak_mib(&self) -> Result<f64> {
        let status = self.kernel_file("status")?;
        let kib = status
            .lines()
            .find_map(|line| line.strip_prefix("VmHWM:")?.trim().strip_suffix(" kB"));
        Ok(kib.context("the kernel gives no peak")?.parse::<f64>()? / 1024.0)
    }
}
