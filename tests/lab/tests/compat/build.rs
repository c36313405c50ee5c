//! How a release is built.

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::{Result, bail};
use berth_lab::checkout::{self, Artifact};
use berth_lab::{Version, release};

use crate::for_each_release;

/// The files of the workspace's own crates, and the files of its dependencies.
fn own_and_dependencies(artifacts: &[Artifact]) -> (BTreeSet<&PathBuf>, BTreeSet<&PathBuf>) {
    let own = artifacts
        .iter()
        .filter(|artifact| artifact.package_id.starts_with("path+"));
    let own: BTreeSet<_> = own.flat_map(|artifact| &artifact.filenames).collect();
    let all = artifacts.iter().flat_map(|artifact| &artifact.filenames);
    let dependencies = all.filter(|file| !own.contains(file)).collect();
    (own, dependencies)
}

#[tokio::test]
async fn a_release_shares_dependencies_with_the_checkout_but_none_of_its_own_crates() -> Result<()>
{
    for_each_release(async |version| {
        let Version::Released(release) = version else {
            bail!("not a release")
        };
        let checkout =
            checkout::artifacts(checkout::cargo().arg("build"), &release::BINARIES).await?;
        let (old_own, old_dependencies) = own_and_dependencies(&release.artifacts);
        let (new_own, new_dependencies) = own_and_dependencies(&checkout);

        assert!(old_own.len() > release::BINARIES.len(), "{old_own:#?}");
        assert!(
            old_own.is_disjoint(&new_own),
            "{:#?}",
            old_own.intersection(&new_own)
        );
        assert!(
            !old_dependencies.is_disjoint(&new_dependencies),
            "the release compiled every dependency again"
        );
        Ok(())
    })
    .await
}
