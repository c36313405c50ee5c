//! `berth config`. It goes to the table, not the API, since the settings are what names the API's admins.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use berth_core::text::printable;

use super::SUCCESS;
use crate::files;
use crate::output::{self, Format, Output};
use crate::remote::Remote;

const NEEDS_RIGHTS: &str = "cannot use berth's table, which takes the stack's admin policy";

/// Show or replace the installation's settings.
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  berth config show > berth.toml\n  berth config apply berth.toml")]
pub struct Arguments {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    output: Output,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Print the settings as they were applied.
    Show,
    /// Check a TOML file, and put it in place of all the settings.
    Apply { file: PathBuf },
}

pub async fn run(Arguments { action, output }: Arguments, remote: &Remote) -> Result<ExitCode> {
    let (document, text) = match action {
        Action::Show => {
            let document = remote.desk().await?.store.settings_document().await.context(NEEDS_RIGHTS)?;
            if document.is_empty() && output.format == Format::Text {
                output::remark("No settings have been applied, so all have their defaults.");
            }
            let lines: Vec<_> =
                document.lines().map(|line| line.split('\t').map(printable).collect::<Vec<_>>().join("\t")).collect();
            (document, lines.join("\n"))
        }
        Action::Apply { file } => {
            let (document, settings) = files::settings(&file)?;
            ensure!(settings.harms.is_empty(), "{} was not applied: {}", file.display(), settings.harms.join("; "));
            let desk = remote.desk().await?;
            desk.store.put_settings(&document, &settings).await.context(NEEDS_RIGHTS)?;
            desk.wake(settings.catalogue.pools().into_iter().map(str::to_owned).collect()).await;
            (document, format!("Applied {} to {}.", file.display(), remote.stack()))
        }
    };
    output.format.print(&document.parse::<toml::Table>()?, || text).and(SUCCESS)
}
