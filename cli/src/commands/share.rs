//! `berth share` and `berth unshare`.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use berth_api::reservation::{NewKeys, Reservation};
use berth_core::text::counted;

use super::SUCCESS;
use crate::output::{Output, wrapped};
use crate::remote::{Remote, Which};
use crate::screen::words;
use crate::ssh::{SshTarget, keys, ssh_target};

/// Let someone else log in to a reservation.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  berth share ada                       she can then use berth list and berth ssh
  berth share train ada
  berth share --github their-login      for someone without berth
  berth share train --key theirs.pub")]
pub struct Share {
    #[command(flatten)]
    whom: Whom,
}

/// Revoke someone's access to a reservation. Open ssh sessions stay open.
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  berth unshare ada\n  berth unshare train --github their-login"
)]
pub struct Unshare {
    #[command(flatten)]
    whom: Whom,
}

#[derive(clap::Args)]
struct Whom {
    #[command(flatten)]
    which: Which,
    /// The other berth user, by name or owner id
    #[arg(conflicts_with_all = ["key", "github"])]
    user: Option<String>,
    /// A .pub file with the other person's ssh keys
    #[arg(long, value_name = "FILE")]
    key: Vec<PathBuf>,
    /// The other person's GitHub login, which stands for all their ssh keys there
    #[arg(long, value_name = "USER")]
    github: Option<String>,
    #[command(flatten)]
    output: Output,
}

impl Whom {
    /// Without keys, a single word is the user.
    /// Returns the reservation before and after.
    async fn post(mut self, route: &str, remote: &Remote) -> Result<[Reservation; 2]> {
        if self.user.is_none() && self.key.is_empty() && self.github.is_none() {
            self.user = Some(
                self.which
                    .reservation
                    .take()
                    .context("name a user, or give --key or --github")?,
            );
        }
        let people = NewKeys {
            user: self.user,
            ssh_public_keys: keys::read(&self.key)?,
            github_user: self.github,
        };
        let api = remote.api().await?;
        let before = api.find(&self.which).await?;
        let is_its_name = people.user.is_some() && people.user == before.name;
        ensure!(
            !is_its_name || self.which.reservation.is_some(),
            "that is the reservation's name. Name a user after it, or give --key or --github."
        );
        let after = api
            .post(
                &["reservations", &before.reservation_id, route],
                &[],
                people,
            )
            .await?;
        Ok([before, after])
    }
}

pub async fn share(Share { whom }: Share, remote: &Remote) -> Result<ExitCode> {
    let output = whom.output;
    let is_by_name = whom.key.is_empty() && whom.github.is_none();
    let [_, shared] = whom.post("keys", remote).await?;
    let ssh_target = ssh_target(&shared, &remote.config.ssh)?;
    let text = |shared: &Reservation| {
        let title = words::title(shared);
        match &ssh_target {
            _ if is_by_name && shared.guests.is_empty() => format!("{title} is that user's own."),
            _ if is_by_name => format!(
                "{title} is shared with {}.\nThey can log in with: berth ssh {}",
                shared.guests.join(", "),
                words::short_id(&shared.reservation_id)
            ),
            Some(ssh_target) => format!(
                "They can log in to {title} within seconds. Pass this on:\n\n{}",
                invitation(ssh_target)
            ),
            None => format!(
                "They can log in to {title} once it is active. Run this again then, for the ssh command."
            ),
        }
    };
    output.show(&shared, text).and(SUCCESS)
}

pub async fn unshare(Unshare { whom }: Unshare, remote: &Remote) -> Result<ExitCode> {
    let output = whom.output;
    let [before, after] = whom.post("unshare", remote).await?;
    let key_count = |one: &Reservation| {
        one.details
            .as_ref()
            .map(|details| details.ssh_public_keys.len())
    };
    let text = |after: &Reservation| {
        let title = words::title(after);
        let revoked = key_count(&before)
            .zip(key_count(after))
            .map(|(before, after)| before.saturating_sub(after));
        let outcome = match revoked {
            None => return format!("{title} is no longer shared with you."),
            Some(0) => format!(
                "Unshared {title}. They had added no key; revoke any that you added for them with --key or --github."
            ),
            Some(count) => format!(
                "Revoked {} of {title}, which takes a few seconds.",
                counted(count, "key")
            ),
        };
        let warnings = after.details.iter().flat_map(|details| &details.warnings);
        let no_keys: String = warnings
            .filter(|warning| warning.code == "no_keys")
            .map(|warning| format!(" {}", warning.message))
            .collect();
        wrapped(&format!(
            "{outcome} Anyone who had a shell there may have added other keys, which work until the \
             reservation ends.{no_keys}"
        ))
    };
    output.show(&after, text).and(SUCCESS)
}

/// The ssh commands and host key for someone who cannot ask the API for them.
fn invitation(ssh_target: &SshTarget) -> String {
    let commands: String = ssh_target
        .endpoints
        .iter()
        .map(|node| format!("  ssh -p {} dev@{}\n", node.port, node.address))
        .collect();
    let key = ssh_key::PublicKey::from_openssh(&ssh_target.host_key);
    commands
        + &key
            .map(|key| format!("  host key {}", key.fingerprint(Default::default())))
            .unwrap_or_default()
}
