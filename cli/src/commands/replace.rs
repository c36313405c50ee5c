//! `berth replace`.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use berth_api::reservation::Reservation;
use berth_core::text::printable;

use super::SUCCESS;
use crate::output::{self, Output};
use crate::remote::{ApiError, Remote, Which, patiently};
use crate::screen::card;
use crate::ssh::{has_ended, ssh_target};

const PAUSE: Duration = Duration::from_secs(2);

/// Replace the lost nodes of a multi-node reservation with other hosts.
#[derive(clap::Args)]
#[command(after_help = "\
Example:
  berth replace train

Each new node has the lost node's rank, name and host key. Its /home/dev is empty, except on node \
0 of a reservation with a disk.")]
pub struct Arguments {
    #[command(flatten)]
    which: Which,
    /// Return once the new hosts are granted, without waiting until the nodes are ready
    #[arg(long)]
    no_wait: bool,
    #[command(flatten)]
    output: Output,
}

pub async fn run(
    Arguments {
        which,
        no_wait,
        output,
    }: Arguments,
    remote: &Remote,
) -> Result<ExitCode> {
    let api = remote.api().await?;
    let id = api.find(&which).await?.reservation_id;
    let mut group: Reservation = api
        .post(
            &["reservations", &id, "replace"],
            &[],
            serde_json::json!({}),
        )
        .await?;
    let ranks = group.replacing_nodes.clone();
    output::remark(&printable(&latest(&group, "replacing")));

    while !no_wait && !group.replacing_nodes.is_empty() {
        tokio::time::sleep(PAUSE).await;
        group = patiently(async || api.reservation(&id).await).await?;
    }
    if group.status.is_ended() {
        return Err(has_ended(&group));
    }
    if !no_wait && ranks.iter().any(|rank| group.lost_nodes.contains(rank)) {
        return Err(ApiError::Refused(latest(&group, "member_lost")).into());
    }
    let ssh_target = ssh_target(&group, &remote.config.ssh)?;
    output
        .show(&group, |shown| card::card(shown, ssh_target.as_ref()))
        .and(SUCCESS)
}

/// The message of the last event with this code.
fn latest(reservation: &Reservation, code: &str) -> String {
    let mut history = reservation
        .details
        .iter()
        .flat_map(|details| &details.history);
    history
        .rfind(|event| event.code == code)
        .map(|event| event.message.clone())
        .unwrap_or_default()
}
