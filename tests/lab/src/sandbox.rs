//! What one lab takes from the machine (processes, ports and a folder), and its return.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::net::{Ipv4Addr, TcpStream};
use std::ops::Range;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};
use std::{env, iter};

use anyhow::{Context, Result, anyhow, bail};
use tokio::time::sleep;

use crate::{checkout, tools};

/// Below the kernel's ephemeral range, so that no outgoing connection takes a port before its
/// server does.
const PORTS: Range<u16> = 20_000..22_000;
/// Generous, because only a failure ever waits this long, and a busy machine is not a failure.
const PATIENCE_SECONDS: u64 = 180;
const POLL_INTERVAL: Duration = Duration::from_millis(100);
const LONGEST_POLL_INTERVAL: Duration = Duration::from_secs(1);
const LOG_LIFETIME: Duration = Duration::from_secs(24 * 60 * 60);

/// The home of a lab's processes. They end when the last clone is dropped, or when this process
/// dies.
#[derive(Clone)]
pub struct Sandbox(Arc<Resources>);

struct Resources {
    state: PathBuf,
    logs: PathBuf,
    group: i32,
    warden: Child,
    servers: Mutex<Vec<(String, Child)>>,
    port_locks: Mutex<Vec<File>>,
}

impl Sandbox {
    /// An empty sandbox.
    pub fn new() -> Result<Self> {
        let logs = new_log_folder()?;
        let state = tempfile::Builder::new().prefix("berth-lab-").tempdir()?;

        // Servers join this idle process's group, so that one signal reaches them and all they
        // start.
        let leader = Command::new("cat")
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .process_group(0)
            .spawn()?;
        let warden = Command::new("sh")
            .arg(checkout::script("warden.sh"))
            .arg(leader.id().to_string())
            .arg(state.path())
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(File::create(logs.join("warden.log"))?)
            // Out of the reach of Ctrl-C, which it has to survive.
            .process_group(0)
            .spawn()?;

        Ok(Self(Arc::new(Resources {
            state: state.keep(),
            logs,
            group: leader.id().try_into()?,
            warden,
            servers: Mutex::new(vec![("the group leader".into(), leader)]),
            port_locks: Mutex::default(),
        })))
    }

    /// A folder that is removed with the sandbox.
    pub fn state(&self) -> &Path {
        &self.0.state
    }

    /// A folder with a log for each process, which is kept for a day.
    pub fn logs(&self) -> &Path {
        &self.0.logs
    }

    /// A folder in the state folder, created if it is missing.
    pub fn folder(&self, name: &str) -> Result<PathBuf> {
        let folder = self.state().join(name);
        fs::create_dir_all(&folder)?;
        Ok(folder)
    }

    /// Writes a file in the state folder.
    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> Result<PathBuf> {
        let path = self.state().join(name);
        fs::write(&path, contents)?;
        Ok(path)
    }

    /// A loopback port that nothing listens on, and that no other lab will be given.
    pub fn port(&self) -> Result<u16> {
        let locks = tools::cache("ports")?;
        for port in iter::repeat_with(|| fastrand::u16(PORTS)).take(PORTS.len()) {
            let claim = File::create(locks.join(port.to_string()))?;
            if claim.try_lock().is_ok() && connect(port).is_err() {
                lock(&self.0.port_locks).push(claim);
                return Ok(port);
            }
        }
        bail!("no free port in {PORTS:?}")
    }

    /// A command that runs in the state folder, and sees none of the user's credentials, profiles
    /// or proxies.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command
            .current_dir(self.state())
            .env_clear()
            .envs(env::var_os("PATH").map(|path| ("PATH", path)))
            .envs([("HOME", self.state()), ("TMPDIR", self.state())])
            .env("AWS_EC2_METADATA_DISABLED", "true")
            // Kubernetes's servers spend much of their start collecting garbage.
            .env("GOGC", "300")
            .stdin(Stdio::null())
            .process_group(self.0.group);
        command
    }

    /// Starts a server that logs to `NAME.log`. Should it exit, every wait fails at once.
    pub fn serve(&self, name: &str, command: &mut Command) -> Result<()> {
        let log = File::create(self.logs().join(format!("{name}.log")))?;
        let server = command.stdout(log.try_clone()?).stderr(log).spawn();
        lock(&self.0.servers).push((
            name.into(),
            server.with_context(|| format!("cannot start {name}"))?,
        ));
        Ok(())
    }

    /// Sends one of this lab's servers a signal, such as `STOP`.
    pub async fn signal(&self, name: &str, signal: &str) -> Result<()> {
        let id = lock(&self.0.servers)
            .iter()
            .find(|(its_name, _)| its_name == name)
            .map(|(_, server)| server.id());
        let id = id
            .with_context(|| format!("there is no server {name}"))?
            .to_string();
        let mut kill = tokio::process::Command::new("sh");
        crate::command::output(kill.args(["-c", "kill -s \"$0\" \"$1\"", signal, &id]))
            .await
            .map(drop)
    }

    /// Repeats `attempt` until it succeeds. Its error says what is still missing, and a timeout
    /// shows the last.
    pub async fn wait_until<T>(
        &self,
        what: &str,
        attempt: impl AsyncFn() -> Result<T>,
    ) -> Result<T> {
        let mut missing = anyhow!("no attempt was answered");
        let began = Instant::now();
        let attempts = async {
            loop {
                match attempt().await {
                    Ok(value) => return Ok(value),
                    Err(error) => missing = error,
                }
                // Each attempt takes CPU from the work that it waits for, so long waits ask less often.
                sleep((began.elapsed() / 5).clamp(POLL_INTERVAL, LONGEST_POLL_INTERVAL)).await;
            }
        };
        let outcome = self.supervise(what, attempts).await;
        outcome.map_err(|gave_up| missing.context(gave_up))
    }

    /// Awaits `work`, unless a server exits or it takes too long.
    pub async fn supervise<T>(
        &self,
        what: &str,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let logs = self.logs().display();
        let seconds = env::var("BERTH_LAB_PATIENCE")
            .ok()
            .and_then(|seconds| seconds.parse().ok());
        let patience = Duration::from_secs(seconds.unwrap_or(PATIENCE_SECONDS));
        tokio::select! {
            outcome = work => outcome,
            name = self.first_exit() => bail!("{name} exited while waiting until {what}; see the logs in {logs}"),
            () = sleep(patience) => bail!("waited {patience:?} until {what}; see the logs in {logs}"),
        }
    }

    /// Waits until a server accepts connections.
    pub async fn wait_for_port(&self, name: &str, port: u16) -> Result<()> {
        self.wait_until(&format!("{name} listens on port {port}"), async || {
            connect(port)
        })
        .await
    }

    /// The name of the first server to exit.
    async fn first_exit(&self) -> String {
        let exited =
            |(name, server): &mut (String, Child)| server.try_wait().ok()?.map(|_| name.clone());
        loop {
            if let Some(name) = lock(&self.0.servers).iter_mut().find_map(exited) {
                return name;
            }
            sleep(POLL_INTERVAL).await;
        }
    }
}

impl Drop for Resources {
    fn drop(&mut self) {
        // `wait` closes the warden's input first, which is its cue.
        let _ = self.warden.wait();
        for (_, server) in lock(&self.servers).iter_mut() {
            let _ = server.kill();
            let _ = server.wait();
        }
        if std::thread::panicking() {
            eprintln!("The lab's logs are in {}", self.logs.display());
        }
    }
}

fn connect(port: u16) -> Result<()> {
    TcpStream::connect((Ipv4Addr::LOCALHOST, port))?;
    Ok(())
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn new_log_folder() -> Result<PathBuf> {
    let all = tools::cache("logs")?;
    for folder in fs::read_dir(&all)?.flatten().map(|entry| entry.path()) {
        // A lab holds no lock on its logs, so only the newest write shows that it is still in use.
        let age = |log: fs::DirEntry| log.metadata().ok()?.modified().ok()?.elapsed().ok();
        let idle = fs::read_dir(&folder)
            .into_iter()
            .flatten()
            .flatten()
            .filter_map(age)
            .min();
        if idle.is_some_and(|idle| idle > LOG_LIFETIME) {
            // Another lab may be removing it too.
            let _ = fs::remove_dir_all(folder);
        }
    }
    let now = jiff::Timestamp::now()
        .strftime("%Y%m%d-%H%M%S-")
        .to_string();
    Ok(tempfile::Builder::new()
        .prefix(&now)
        .tempdir_in(all)?
        .keep())
}
