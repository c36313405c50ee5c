//! What is deployed into the lab: a folder like the one that `sam build` writes, and the stack's
//! parameters.

use std::fs;
use std::path::PathBuf;

use anyhow::Result;

use crate::cluster::CLUSTER_NAME;
use crate::{ClusterAddress, Sandbox, Version, aws, checkout};

/// The functions' names in the template. Their binaries have the same names in lower case.
pub const FUNCTIONS: [&str; 3] = ["Processor", "Reconciler", "Api"];

/// Builds the checkout's functions, and gives a folder with template.yaml and a package for each.
pub async fn build(sandbox: &Sandbox) -> Result<PathBuf> {
    build_version(sandbox, &Version::Checkout).await
}

/// The same for any version. Several can be in one sandbox, and a function runs the one that its
/// package names.
pub(crate) async fn build_version(sandbox: &Sandbox, version: &Version) -> Result<PathBuf> {
    let build = sandbox.folder(&format!("build-{}", version.name()))?;
    let mut template = fs::read_to_string(version.path("template.yaml"))?;
    for function in FUNCTIONS {
        let name = function.to_lowercase();
        // A copy, so that a later build does not change a running lab. It stays out of the package,
        // to save zipping.
        let binaries = aws::binaries(sandbox)?.join(&name).join(version.name());
        fs::create_dir_all(&binaries)?;
        fs::copy(version.function(function).await?, binaries.join(&name))?;

        let package = build.join(function);
        fs::create_dir_all(&package)?;
        fs::copy(checkout::script("bootstrap.sh"), package.join("bootstrap"))?;
        fs::write(package.join("name"), &name)?;
        fs::write(package.join("version"), version.name())?;
        template = template.replace(
            &format!("CodeUri: functions/{name}"),
            &format!("CodeUri: {function}"),
        );
    }
    fs::write(build.join("template.yaml"), template)?;
    Ok(build)
}

/// The parameters for a lab's cluster, each as NAME=VALUE.
pub fn parameters(cluster: &ClusterAddress, watch_seconds: u32) -> Vec<String> {
    vec![
        format!("ClusterName={CLUSTER_NAME}"),
        format!("ClusterEndpoint={}", cluster.endpoint),
        format!("ClusterCertificateAuthority={}", cluster.authority),
        format!("WatchSeconds={watch_seconds}"),
        // ministack does not know the resource type.
        "CreateAccessEntries=false".to_owned(),
    ]
}
