//! `berth config`. It goes to the table, not the API, since the settings are what names the API's
//! admins.

mod changes;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Result, anyhow, ensure};
use berth_core::text::printable;
use berth_engine::StoreError;

use self::changes::Changes;
use super::{SUCCESS, repair};
use crate::files;
use crate::output::{self, Format, Output};
use crate::remote::Remote;

/// Show or replace the installation's settings.
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  berth config show > berth.toml\n  berth config apply berth.toml \
                  --dry-run\n  berth config apply berth.toml"
)]
pub struct Arguments {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    output: Output,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Print the settings file that was last applied.
    Show,
    /// Check a TOML file, show what it changes, and replace all the settings with it.
    Apply {
        /// A TOML file with all the settings; - is standard input
        file: PathBuf,
        /// Show what would change, and apply nothing
        #[arg(long)]
        dry_run: bool,
    },
}

pub async fn run(Arguments { action, output }: Arguments, remote: &Remote) -> Result<ExitCode> {
    let (document, text) = match action {
        Action::Show => {
            let (document, fault) = remote
                .service()
                .await?
                .queries()
                .settings_document()
                .await
                .map_err(explain)?;
            if let Some(fault) = fault {
                output::remark(&printable(&format!(
                    "These are the last good settings, since {fault}."
                )));
            } else if document.is_empty() && output.format == Format::Text {
                output::remark("No settings have been applied, so all have their defaults.");
            }
            let lines: Vec<_> = document
                .lines()
                .map(|line| {
                    line.split('\t')
                        .map(printable)
                        .collect::<Vec<_>>()
                        .join("\t")
                })
                .collect();
            (document, lines.join("\n"))
        }
        Action::Apply { file, dry_run } => {
            let (document, settings) = files::settings(&file)?;
            ensure!(
                file != Path::new("-") || !document.trim().is_empty(),
                "standard input was empty, as after a failed command, so nothing was applied. To \
                 return to the defaults, apply an empty file."
            );
            ensure!(
                settings.harms.is_empty(),
                "{} was not applied: {}",
                file.display(),
                settings.harms.join("; ")
            );
            let service = remote.service().await?;
            let stored = match service.queries().settings_document().await {
                // Applying is the way to replace a damaged item.
                Err(StoreError::BadItem(_)) => String::new(),
                read => read.map_err(explain)?.0,
            };
            let changes = Changes::between(&stored, &document)?;
            if dry_run {
                return output
                    .format
                    .print(&changes, || {
                        format!("{}\nNothing was applied.", changes.text())
                    })
                    .and(SUCCESS);
            }
            output::remark(&changes.text());
            service
                .put_settings(&document, &settings)
                .await
                .map_err(explain)?;
            (
                document,
                format!("Applied {} to {}.", file.display(), remote.stack()),
            )
        }
    };
    output
        .format
        .print(&document.parse::<toml::Table>()?, || text)
        .and(SUCCESS)
}

pub(super) fn explain(error: StoreError) -> anyhow::Error {
    match error {
        StoreError::BadItem(bad) if bad.is_newer => {
            anyhow!(
                "{bad}. Use that version's `berth`, or {}",
                repair::remedy(&bad.key.partition, &bad.key.sort)
            )
        }
        StoreError::BadItem(bad) => {
            anyhow!("{bad}. Replace the settings with `berth config apply`.")
        }
        error => {
            anyhow!(error).context("cannot use berth's table, which takes the stack's admin policy")
        }
    }
}
