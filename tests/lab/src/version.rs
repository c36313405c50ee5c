//! Which berth a lab runs.

use std::env;
use std::path::PathBuf;

use anyhow::Result;
use tokio::sync::OnceCell;

use crate::checkout::{self, Artifact};
use crate::release::{BINARIES, Release};

/// The source of a lab's binaries, template and Kubernetes objects. The lab's own files are always
/// the checkout's.
#[derive(Clone)]
pub enum Version {
    Checkout,
    Released(Release),
}

impl Version {
    /// `checkout`, or the release's commit.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Checkout => "checkout",
            Self::Released(release) => release.commit,
        }
    }

    /// A path in its source tree, given from the root.
    pub fn path(&self, relative: &str) -> PathBuf {
        match self {
            Self::Checkout => checkout::path(relative),
            Self::Released(release) => release.source.join(relative),
        }
    }

    /// The debug build of one of its binaries.
    pub async fn binary(&self, name: &str) -> Result<PathBuf> {
        match self {
            Self::Checkout => {
                // Asking cargo takes half a second, and a suite needs the binaries a hundred times.
                static BUILT: OnceCell<Vec<Artifact>> = OnceCell::const_new();
                let build =
                    async || checkout::artifacts(checkout::cargo().arg("build"), &BINARIES).await;
                checkout::executable(BUILT.get_or_try_init(build).await?, name)
            }
            Self::Released(release) => checkout::executable(&release.artifacts, name),
        }
    }

    /// The binary of a function, by its name in the template.
    ///
    /// With `BERTH_LAB_BUILD` set to a folder that `sam build` wrote, the checkout's are taken from
    /// there.
    pub async fn function(&self, function: &str) -> Result<PathBuf> {
        match (self, env::var_os("BERTH_LAB_BUILD")) {
            (Self::Checkout, Some(build)) => {
                Ok(PathBuf::from(build).join(function).join("bootstrap"))
            }
            _ => self.binary(&function.to_lowercase()).await,
        }
    }
}
