//! The `compat` suite: the checkout against every release that `berth_lab::release` lists.
//!
//! The tests use only what a user has: the commands, the API and the queue. The checkout's own
//! types would read and write the table in the checkout's format.
#![allow(clippy::unwrap_used)]

mod build;
mod help;
mod json;
mod openapi;
mod template;
mod upgrade;

use anyhow::{Context, Result};
use berth_lab::Version;
use berth_lab::release::{self, Release};

/// Runs a test for each release, or skips it if git does not have them.
async fn for_each_release(test: impl AsyncFn(&Version) -> Result<()>) -> Result<()> {
    if !release::are_in_git(&test_name())? {
        return Ok(());
    }
    for commit in release::COMMITS {
        let release = Version::Released(Release::build(commit).await?);
        test(&release)
            .await
            .with_context(|| format!("against release {commit}"))?;
    }
    Ok(())
}

/// Reads an interface of each release and of the checkout, and checks that nothing of it is broken.
async fn assert_no_breaks<T>(
    read: impl AsyncFn(&Version) -> Result<T>,
    breaks: fn(&T, &T) -> Vec<String>,
) -> Result<()> {
    for_each_release(async |release| {
        let (old, new) = tokio::try_join!(read(release), read(&Version::Checkout))?;
        let breaks = breaks(&old, &new);
        assert!(breaks.is_empty(), "{breaks:#?}");
        Ok(())
    })
    .await
}

fn test_name() -> String {
    std::thread::current().name().unwrap_or("a test").to_owned()
}

/// Checks that a comparison reported the break that a test made on purpose.
#[track_caller]
fn assert_reports(breaks: &[String], expected: &str) {
    assert!(
        breaks.iter().any(|line| line.contains(expected)),
        "{expected:?} is not in {breaks:#?}"
    );
}
