//! The programs that the lab runs, pinned, and installed on first use.

use std::env;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use tokio::process::Command;
use uuid::Uuid;

use crate::{checkout, command, skip};

/// Packages that are installed together in one folder.
pub struct Toolset {
    name: &'static str,
    source: Source,
    packages: &'static [&'static str],
}

enum Source {
    Pip,
    CondaForge,
    /// Built by real/debian.sh. In place of packages, the set lists the texts that decide the
    /// result.
    Debian,
}

/// ministack, and the Python that runs the lab's scripts.
pub const PYTHON: Toolset = Toolset {
    name: "python",
    source: Source::Pip,
    packages: &[
        "ministack==1.5.33",
        "aws-sam-translator==1.115.0",
        "boto3==1.43.106",
        "py-rattler==0.30.0",
    ],
};

/// The control plane and kubectl.
pub const KUBERNETES: Toolset = Toolset {
    name: "kubernetes",
    source: Source::CondaForge,
    packages: &[
        "kubernetes-server==1.34.3",
        "kubernetes-client==1.34.3",
        "etcd==3.4.16",
    ],
};

/// What real nodes need besides, and the clients that log in to them.
pub const NODES: Toolset = Toolset {
    name: "nodes",
    source: Source::CondaForge,
    packages: &[
        "kubernetes-node==1.34.3",
        "coredns==1.8.4",
        "openssh==10.5p1",
        "rsync==3.4.4",
    ],
};

/// The file system that real nodes boot from, their images, and the registry.
pub(crate) const DEBIAN: Toolset = Toolset {
    name: "debian",
    source: Source::Debian,
    packages: &[
        include_str!("../real/debian.sh"),
        include_str!("../real/image.json"),
    ],
};

/// For a pod, to show what becomes of programs in its windows.
pub const TMUX: Toolset = Toolset {
    name: "tmux",
    source: Source::CondaForge,
    packages: &["tmux==3.6a"],
};

/// An S3 server that checks signatures and upload policies, as ministack does not.
pub const SEAWEEDFS: Toolset = Toolset {
    name: "seaweedfs",
    source: Source::CondaForge,
    packages: &["seaweedfs==4.18"],
};

/// `cargo lambda`.
pub const CARGO_LAMBDA: Toolset = Toolset {
    name: "cargo-lambda",
    source: Source::Pip,
    packages: &["cargo-lambda==1.9.2"],
};

/// The checker of the HTTP API.
pub const SCHEMATHESIS: Toolset = Toolset {
    name: "schemathesis",
    source: Source::Pip,
    packages: &[
        "schemathesis==4.32.5",
        "hypothesis==6.177.3",
        "requests-aws4auth==1.4.0",
    ],
};

/// The public client that berth can serve.
pub const GPU_DEV: Toolset = Toolset {
    name: "gpu-dev",
    source: Source::Pip,
    packages: &["gpu-dev==0.7.16", "boto3==1.45.8"],
};

/// The SAM CLI, and cfn-lint with it.
pub const SAM: Toolset = Toolset {
    name: "sam",
    source: Source::Pip,
    packages: &["aws-sam-cli==1.170.0", "cfn-lint==1.58.0"],
};

/// node and npm, for the CDK and the dashboard's checks.
pub const NODE: Toolset = Toolset {
    name: "node",
    source: Source::CondaForge,
    packages: &["nodejs==24.16.0"],
};

/// ruff and mypy.
pub const PYTHON_LINTERS: Toolset = Toolset {
    name: "python-linters",
    source: Source::Pip,
    packages: &["ruff==0.17.8", "mypy==2.5.0"],
};

/// shellcheck.
pub const SHELLCHECK: Toolset = Toolset {
    name: "shellcheck",
    source: Source::CondaForge,
    packages: &["shellcheck==0.11.0"],
};

impl Toolset {
    /// The folder that holds the set's programs, once they are installed.
    pub async fn bin(&self) -> Result<PathBuf> {
        Ok(self.prefix().await?.join("bin"))
    }

    pub(crate) async fn prefix(&self) -> Result<PathBuf> {
        let tools = cache("tools")?;
        // Named by its versions, so that checkouts with different pins can share the cache.
        let (version, contents) = self.describe();
        let prefix = tools.join(format!("{}-{version}", self.name));

        let _lock = lock(&tools.join(format!("{}.lock", self.name))).await?;
        // A virtual environment cannot be renamed into place, so a marker tells a finished one.
        let marker = prefix.join(".installed");
        if !marker.exists() {
            eprintln!("Installing {contents} (first use only)");
            self.install(&prefix)
                .await
                .with_context(|| format!("cannot install into {}", prefix.display()))?;
            File::create(marker)?;
        }
        Ok(prefix)
    }

    /// Its version, and its contents in words.
    fn describe(&self) -> (String, String) {
        if let Source::Debian = self.source {
            let digest = Uuid::new_v5(&Uuid::NAMESPACE_OID, self.packages.concat().as_bytes());
            return (
                digest.simple().to_string(),
                "Debian's packages for nodes and images".to_owned(),
            );
        }
        let versions: Vec<_> = self
            .packages
            .iter()
            .filter_map(|package| package.rsplit('=').next())
            .collect();
        (versions.join("-"), self.packages.join(", "))
    }

    /// One of the set's programs, once it is installed.
    pub async fn program(&self, name: &str) -> Result<PathBuf> {
        Ok(self.bin().await?.join(name))
    }

    async fn install(&self, prefix: &Path) -> Result<()> {
        if prefix.exists() {
            fs::remove_dir_all(prefix)?;
        }
        let mut installer;
        match self.source {
            Source::Pip => {
                command::output(Command::new("python3").args(["-m", "venv"]).arg(prefix))
                    .await
                    .context("the lab needs Python 3.10 or later, with its venv module")?;
                installer = Command::new(prefix.join("bin/python"));
                // Python compiles the few modules that are used when it imports them.
                installer.args(["-m", "pip", "install", "--quiet", "--no-compile"]);
            }
            Source::CondaForge => {
                installer = Command::new(Box::pin(PYTHON.program("python")).await?);
                installer
                    .arg(checkout::script("install_conda.py"))
                    .arg(prefix);
                installer.env("RATTLER_CACHE_DIR", cache("downloads")?);
            }
            Source::Debian => {
                let script = checkout::path("tests/lab/real/debian.sh");
                return command::output(Command::new("bash").arg(script).arg(prefix))
                    .await
                    .map(drop);
            }
        }
        command::output(installer.args(self.packages))
            .await
            .map(drop)
    }
}

/// The Chromium on PATH, which root gets from apt-get if there is none. Failing that, this says
/// that `what` is skipped and why, or with `CI=true` fails.
pub async fn chromium(what: &str) -> Result<Option<PathBuf>> {
    let _lock = lock(&cache("tools")?.join("chromium.lock")).await?;
    if on_path("chromium").is_none() && on_path("apt-get").is_some() && is_root().await? {
        eprintln!("Installing Debian's chromium (first use only)");
        for arguments in [
            &["update"][..],
            &["install", "--yes", "--no-install-recommends", "chromium"],
        ] {
            let mut apt = Command::new("apt-get");
            apt.env("DEBIAN_FRONTEND", "noninteractive")
                .args(["-o", "DPkg::Lock::Timeout=120"])
                .args(arguments);
            command::output(&mut apt).await?;
        }
    }
    let found = on_path("chromium");
    let obstacle = "chromium is not on PATH, and installing it needs root and apt-get";
    skip::may_run(what, found.is_none().then_some(obstacle))?;
    Ok(found)
}

fn on_path(program: &str) -> Option<PathBuf> {
    env::split_paths(&env::var_os("PATH")?)
        .map(|folder| folder.join(program))
        .find(|path| path.is_file())
}

async fn is_root() -> Result<bool> {
    Ok(command::output(Command::new("id").arg("-u")).await?.trim() == "0")
}

/// Waits for a lock that other processes respect too. Dropping the file releases it.
pub(crate) async fn lock(path: &Path) -> Result<File> {
    let file = File::create(path)?;
    Ok(tokio::task::spawn_blocking(move || file.lock().map(|()| file)).await??)
}

/// A folder that outlives any one lab, and that all of a user's labs share.
pub fn cache(name: &str) -> Result<PathBuf> {
    let base = env::var_os("XDG_CACHE_HOME")
        .map(PathBuf::from)
        .filter(|base| base.is_absolute());
    let base = base
        .or_else(|| Some(env::home_dir()?.join(".cache")))
        .context("set HOME or XDG_CACHE_HOME")?;
    let folder = base.join("berth-lab").join(name);
    fs::create_dir_all(&folder).with_context(|| format!("cannot create {}", folder.display()))?;
    Ok(folder)
}
