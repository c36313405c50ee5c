//! `berth whoami`.

use std::process::ExitCode;

use anyhow::Result;
use berth_api::Whoami;

use super::SUCCESS;
use crate::output::{Output, labelled};
use crate::remote::Remote;

/// Show your identity, as berth sees it.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  berth whoami              your reservations and disks belong to this owner
  berth whoami -o json")]
pub struct Arguments {
    #[command(flatten)]
    output: Output,
}

pub async fn run(Arguments { output }: Arguments, remote: &Remote) -> Result<ExitCode> {
    let whoami: Whoami = remote.api().await?.get(&["whoami"], &[]).await?;
    output.show(&whoami, text).and(SUCCESS)
}

fn text(
    Whoami {
        owner,
        user_id,
        arn,
        is_admin,
        warnings,
    }: &Whoami,
) -> String {
    let mut lines = vec![("user", user_id.as_str()), ("owner", owner)];
    lines.extend(arn.iter().map(|arn| ("arn", arn.as_str())));
    lines.push(("admin", if *is_admin { "yes" } else { "no" }));
    lines.extend(
        warnings
            .iter()
            .map(|warning| ("warning", warning.message.as_str())),
    );
    lines
        .iter()
        .map(|(label, text)| labelled(label, text))
        .collect()
}
