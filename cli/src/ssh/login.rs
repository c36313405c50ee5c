//! Getting ready to log in: the reservation is active, and it knows this machine's key.

use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use berth_api::reservation::{NewKeys, Reservation, Status};
use berth_core::text::printable;
use tokio::time::Instant;

use super::{NOT_INSTALLED, SshTarget, has_ended, keys, ssh_target};

use crate::output;
use crate::remote::{Api, Remote, Which};
use crate::screen::{progress, words};

/// A kubelet that misses the change finds it in its next pass over its pods.
const TIME_FOR_A_NEW_KEY: Duration = Duration::from_secs(100);

/// Waits if the reservation has not started.
pub async fn prepare(which: &Which, node: usize, remote: &Remote) -> Result<SshTarget> {
    let api = remote.api().await?;
    let found = api.find(which).await?;
    ensure!(found.details.is_some(), words::not_yours(&found));
    let reservation = progress::follow(&api, found).await?;
    ensure!(
        !reservation
            .lost_nodes
            .iter()
            .any(|lost| *lost as usize == node),
        "node {node} is lost. `berth replace {}` brings another, and --node logs in to the rest.",
        words::short_id(&reservation.reservation_id)
    );
    with_own_key(&reservation, &api, remote).await
}

/// An owner on another machine, and a guest, add their keys here.
pub async fn with_own_key(
    reservation: &Reservation,
    api: &Api<'_>,
    remote: &Remote,
) -> Result<SshTarget> {
    let settings = &remote.config.ssh;
    let mut is_key_new = false;
    if reservation.status == Status::Active && !has_any_key(reservation, &keys::existing(settings)?)
    {
        if reservation.is_yours || reservation.is_shared_with_you {
            let own = NewKeys {
                ssh_public_keys: keys::public(settings)?,
                ..NewKeys::default()
            };
            api.post::<Reservation>(
                &["reservations", &reservation.reservation_id, "keys"],
                &[],
                own,
            )
            .await?;
            let whose = if reservation.is_yours {
                "your reservation".to_owned()
            } else {
                format!("the reservation of {}", printable(&reservation.owner))
            };
            output::remark(&format!("Added this machine's ssh key to {whose}."));
            is_key_new = true;
        } else {
            let id = words::short_id(&reservation.reservation_id);
            output::remark(&format!(
                "It has none of your keys. To add one, which its owner will see: berth share {id} --key FILE"
            ));
        }
    }
    let target = ssh_target(reservation, settings)?.ok_or_else(|| has_ended(reservation))?;
    if is_key_new {
        wait_for_key(&target).await?;
    }
    Ok(target)
}

fn has_any_key(reservation: &Reservation, own: &[String]) -> bool {
    let mut known = reservation
        .details
        .iter()
        .flat_map(|details| &details.ssh_public_keys);
    known.any(|line| own.iter().any(|key| line.starts_with(key)))
}

/// Polls until the pod accepts the new key. A key with a passphrase may never succeed in batch mode,
/// so the timeout is not an error.
async fn wait_for_key(target: &SshTarget) -> Result<()> {
    let give_up_at = Instant::now() + TIME_FOR_A_NEW_KEY;
    while Instant::now() < give_up_at {
        let mut ssh = target.ssh(0, &["-n", "-v", "-oBatchMode=yes"], Some("exit"))?;
        let tried = ssh.stdout(Stdio::null()).output().context(NOT_INSTALLED)?;
        let log = String::from_utf8_lossy(&tried.stderr);
        if !log.contains("Permission denied") || log.contains("Server accepts key") {
            break;
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
    Ok(())
}
