//! `cargo xtask lab`: a lab that outlives the command that started it.
//!
//! A background process holds a lock for as long as its lab exists, and runs for as long as its
//! description is on disk. So nothing is ever signalled by a process id that may have been reused.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;
use std::{env, io};

use anyhow::{Result, bail, ensure};
use berth_lab::aws::ROOT_KEY;
use berth_lab::{FakeNode, Lab, RealLab, Session, Stack, checkout, real};
use serde::{Deserialize, Serialize};
use tokio::process::Command;

use crate::demo;

const POLL_INTERVAL: Duration = Duration::from_millis(200);
/// Whole hosts with EFA for a group, and one to share.
const REAL_FLEET: [&str; 3] = ["p5.48xlarge", "p5.48xlarge", "g5.48xlarge"];
/// The user whom the lab's settings name as an admin.
pub const ADMIN: &str = "admin";

#[derive(Clone, Copy, clap::Args)]
pub struct Options {
    /// Use nodes that run pods, and have disks: two p5.48xlarge and one g5.48xlarge. It needs root
    #[arg(long)]
    real: bool,
}

/// What another process needs in order to use a lab.
#[derive(Serialize, Deserialize)]
pub struct Description {
    pub stack: Stack,
    pub kubeconfig: PathBuf,
    /// Holds a home folder for each user, and goes with the lab.
    pub homes: PathBuf,
    pub has_real_nodes: bool,
    logs: PathBuf,
}

impl Description {
    /// Makes a new lab ready for other processes.
    async fn open(lab: &Lab, has_real_nodes: bool) -> Result<Self> {
        // A function that is run by hand signs in with the root key.
        lab.cluster.admit("root", ROOT_KEY, ROOT_KEY)?;
        // The API knows only the hosts that a tick has seen.
        lab.stack.tick().await?;
        Ok(Self {
            stack: lab.stack.clone(),
            kubeconfig: lab.cluster.kubeconfig.clone(),
            homes: lab.sandbox.folder("homes")?,
            has_real_nodes,
            logs: lab.sandbox.logs().to_owned(),
        })
    }

    /// The variables under which a function, berth, the AWS CLI or kubectl works on the lab.
    pub fn environment(&self) -> BTreeMap<String, String> {
        let mut variables = self.stack.outputs.function_environment.clone();
        let kubeconfig = self.kubeconfig.to_string_lossy();
        let outputs = &self.stack.outputs;
        let ours = [
            ("KUBECONFIG", &*kubeconfig),
            ("BERTH_QUEUE_URL", &outputs.request_queue_url),
            ("BERTH_STACK", &outputs.installation),
        ];
        variables.extend(
            self.stack
                .aws
                .environment()
                .into_iter()
                .chain(ours)
                .map(|(k, v)| (k.into(), v.into())),
        );
        variables
    }
}

/// Starts a lab with the demo's nodes, which ends with this process.
pub async fn start() -> Result<(Lab, Description)> {
    eprintln!("Building the functions and starting the lab");
    let lab = Lab::start(&demo::fleet()?).await?;
    let description = Description::open(&lab, false).await?;
    Ok((lab, description))
}

/// The lab in the background, if there is one.
pub fn running() -> Result<Option<Description>> {
    // Without the lock, a description is left over from a process that was killed.
    if open_lock()?.try_lock_shared().is_ok() {
        return Ok(None);
    }
    match fs::read(description_path()?) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        json => Ok(Some(serde_json::from_slice(&json?)?)),
    }
}

pub async fn up(options: Options) -> Result<()> {
    if let Some(obstacle) = options.real.then(real::obstacle).flatten() {
        bail!("{obstacle}; leave out --real for made-up nodes");
    }
    let description = match running()? {
        Some(description) => description,
        None => start_in_background(options).await?,
    };
    ensure!(
        description.has_real_nodes || !options.real,
        "a lab with made-up nodes is running; stop it first with `cargo xtask lab down`"
    );
    let nodes = if description.has_real_nodes {
        "real"
    } else {
        "made-up"
    };
    println!(
        "The lab is up, with {nodes} nodes, and logs to {}",
        description.logs.display()
    );
    println!("Sign in as a user with:       eval \"$(cargo xtask lab env --as demo)\"");
    println!("To debug a function instead:  eval \"$(cargo xtask lab env)\"");
    Ok(())
}

async fn start_in_background(options: Options) -> Result<Description> {
    eprintln!("Starting the lab in the background; the first start also builds and installs");
    let log = folder()?.join("serve.log");
    let mut server = Command::new(env::current_exe()?);
    server
        .args(["lab", "serve"])
        .args(options.real.then_some("--real"));
    server
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(File::create(&log)?);
    let mut server = server.process_group(0).spawn()?;
    loop {
        tokio::select! {
            _ = server.wait() => bail!("the lab did not start:\n{}", fs::read_to_string(&log)?),
            _ = tokio::signal::ctrl_c() => {
                server.kill().await?;
                bail!("interrupted");
            }
            () = tokio::time::sleep(POLL_INTERVAL) => if let Some(description) = running()? {
                return Ok(description);
            },
        }
    }
}

pub async fn serve(options: Options) -> Result<()> {
    let lock = open_lock()?;
    // `running` takes the lock for an instant too, so one refusal proves nothing.
    if lock.try_lock().is_err() {
        tokio::time::sleep(POLL_INTERVAL / 2).await;
        ensure!(
            lock.try_lock().is_ok(),
            "another lab is starting or running; `cargo xtask lab down` stops it"
        );
    }
    remove_description()?;

    if options.real {
        let nodes = REAL_FLEET
            .map(FakeNode::new)
            .into_iter()
            .collect::<Result<Vec<_>>>()?;
        let lab = RealLab::start(&nodes).await?;
        lab.start_provisioner().await?;
        serve_until_down(
            &lab,
            options,
            &format!("storage.class = {:?}", real::STORAGE_CLASS),
        )
        .await
    } else {
        serve_until_down(&Lab::start(&demo::fleet()?).await?, options, "").await
    }
}

async fn serve_until_down(lab: &Lab, options: Options, settings: &str) -> Result<()> {
    let admin = Session::start(
        &lab.sandbox,
        &lab.stack,
        ADMIN,
        &lab.stack.outputs.admin_policies(),
    )
    .await?;
    lab.stack
        .configure(&format!(
            "{settings}\naccess.admins = [{:?}]",
            admin.user_id
        ))
        .await?;
    let description = Description::open(lab, options.real).await?;

    let path = description_path()?;
    let draft = folder()?.join("draft.json");
    fs::write(&draft, serde_json::to_vec(&description)?)?;
    fs::rename(draft, &path)?;
    while path.exists() {
        tokio::time::sleep(POLL_INTERVAL).await;
    }
    Ok(())
}

pub fn down() -> Result<()> {
    let lock = open_lock()?;
    // Repeated, because a lab that is still starting has yet to write its description.
    while lock.try_lock_shared().is_err() {
        remove_description()?;
        std::thread::sleep(POLL_INTERVAL);
    }
    println!("The lab is down.");
    Ok(())
}

fn folder() -> Result<PathBuf> {
    let folder =
        env::var_os("BERTH_LAB_DIR").map_or_else(|| checkout::path("target/lab"), PathBuf::from);
    fs::create_dir_all(&folder)?;
    Ok(folder)
}

fn open_lock() -> Result<File> {
    Ok(File::create(folder()?.join("lock"))?)
}

fn description_path() -> Result<PathBuf> {
    Ok(folder()?.join("lab.json"))
}

fn remove_description() -> Result<()> {
    match fs::remove_file(description_path()?) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        removed => Ok(removed?),
    }
}
