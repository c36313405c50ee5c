//! `berth disk`.

use std::process::ExitCode;

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use berth_api::disk::{Copy, Disk, Disks, Gift, NewDisk, NewSize, Whose};

use super::SUCCESS;
use crate::output::{self, Output};
use crate::remote::{Api, ApiError, Remote};
use crate::screen::words;

/// Two ticks, and a little.
const TIME_TO_RESIZE: Duration = Duration::from_secs(150);

/// Manage disks, which keep /home/dev from one reservation to the next.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  berth reserve h100 --disk work      creates the disk on first use
  berth disk list
  berth disk resize work --gib 500
  berth disk clone work before-upgrade")]
pub struct Arguments {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    output: Output,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List your disks.
    #[command(alias = "ls")]
    List {
        /// List every user's disks; for admins
        #[arg(short = 'A', long)]
        everyone: bool,
    },
    /// Create an empty disk.
    Create {
        /// The new disk's name
        name: String,
        /// The size in GiB [default: the operator's]
        #[arg(long, value_name = "N")]
        gib: Option<u32>,
    },
    /// Copy a disk.
    Clone {
        /// The name of the disk to copy
        source: String,
        /// The copy's name
        name: String,
    },
    /// Make a disk larger, even while it is in use.
    Resize {
        #[command(flatten)]
        disk: Named,
        /// The new size in GiB
        #[arg(long, value_name = "N")]
        gib: u32,
    },
    /// Delete a disk. It can be restored for a time, by default 30 days.
    Delete(Named),
    /// Restore a deleted disk.
    Restore(Named),
    /// Transfer a disk to another owner; for admins.
    Give {
        #[command(flatten)]
        disk: Named,
        /// The new owner, by name or owner id
        #[arg(long, value_name = "ID")]
        to: String,
    },
}

#[derive(clap::Args)]
struct Named {
    /// The disk's name
    name: String,
    /// The disk's owner by name or id, if not you; for admins
    #[arg(long, value_name = "ID")]
    owner: Option<String>,
}

impl Action {
    fn is_for_another_user(&self) -> bool {
        match self {
            Self::Resize { disk, .. } | Self::Delete(disk) | Self::Restore(disk) => {
                disk.owner.is_some()
            }
            Self::Give { .. } => true,
            Self::List { .. } | Self::Create { .. } | Self::Clone { .. } => false,
        }
    }
}

pub async fn run(Arguments { action, output }: Arguments, remote: &Remote) -> Result<ExitCode> {
    let api = remote.api().await?;
    let is_for_another = action.is_for_another_user();
    let disk: Disk = match action {
        Action::List { everyone } => {
            let disks = api
                .get(&["disks"], &[("everyone", Some(everyone.to_string()))])
                .await?;
            return output
                .show(&disks, |disks| table(disks, everyone))
                .and(SUCCESS);
        }
        Action::Create { name, gib } => {
            api.post(
                &["disks"],
                &[],
                NewDisk {
                    disk_name: name,
                    size_gib: gib,
                },
            )
            .await?
        }
        Action::Clone { source, name } => {
            api.post(&["disks", &source, "clone"], &[], Copy { disk_name: name })
                .await?
        }
        Action::Resize {
            disk: Named { name, owner },
            gib,
        } => {
            let asked = api
                .post(
                    &["disks", &name, "resize"],
                    &[],
                    NewSize {
                        size_gib: gib,
                        owner,
                    },
                )
                .await?;
            resized(asked, &api).await?
        }
        Action::Delete(Named { name, owner }) => {
            api.post(&["disks", &name, "delete"], &[], Whose { owner })
                .await?
        }
        Action::Restore(Named { name, owner }) => {
            api.post(&["disks", &name, "restore"], &[], Whose { owner })
                .await?
        }
        Action::Give {
            disk: Named { name, owner },
            to,
        } => {
            api.post(
                &["disks", &name, "give"],
                &[],
                Gift {
                    owner,
                    new_owner: to,
                },
            )
            .await?
        }
    };
    output
        .show(&disk, |disk| {
            output::wrapped(&sentence(disk, is_for_another))
        })
        .and(SUCCESS)
}

/// Waits for the cluster's answer, which the next tick gets at the latest.
async fn resized(mut disk: Disk, api: &Api<'_>) -> Result<Disk> {
    let was_pending = disk.is_resizing;
    let give_up_at = Instant::now() + TIME_TO_RESIZE;
    while disk.is_resizing {
        ensure!(
            Instant::now() < give_up_at && disk.status != "lost",
            "the cluster has not taken the new size yet. berth goes on trying; see `berth disk list` and `berth doctor`."
        );
        tokio::time::sleep(Duration::from_secs(1)).await;
        let Disks { disks } = api
            .get(&["disks"], &[("owner", Some(disk.owner.clone()))])
            .await?;
        disk = disks
            .into_iter()
            .find(|one| one.claim == disk.claim && one.erased_at.is_none())
            .context("the disk has been deleted or given away meanwhile")?;
    }
    let Some(error) = disk.resize_error.as_deref().filter(|_| was_pending) else {
        return Ok(disk);
    };
    let message = format!(
        "The disk keeps its {} GiB. Its storage class may need allowVolumeExpansion. Kubernetes \
         said: {error}",
        disk.size_gib
    );
    Err(ApiError::Refused(message).into())
}

fn sentence(
    disk @ Disk {
        disk_name: name,
        user_id,
        size_gib,
        ..
    }: &Disk,
    is_for_another: bool,
) -> String {
    match disk.erased_at {
        Some(end) => {
            // Without --owner, the command would mean the admin's own disk of that name.
            let owner = if is_for_another {
                format!(" --owner {}", disk.owner)
            } else {
                String::new()
            };
            format!(
                "{name} is deleted. Until {}, `berth disk restore {name}{owner}` brings it back.",
                words::clock(end)
            )
        }
        None if disk.status == "copying" => {
            format!(
                "{name} is being copied. Leave its source unchanged until `berth disk list` shows \
                 it free."
            )
        }
        None if disk.held_by.is_some() => format!("{name} has {size_gib} GiB, and is in use."),
        None if is_for_another => format!("{user_id} has the disk {name}, of {size_gib} GiB."),
        None => {
            format!(
                "{user_id} has the disk {name}, of {size_gib} GiB. To use it: berth reserve TYPE \
                 --disk {name}"
            )
        }
    }
}

fn table(Disks { disks }: &Disks, everyone: bool) -> String {
    if disks.is_empty() {
        return "No disks. `berth reserve TYPE --disk NAME` makes one.".to_owned();
    }
    let row = |disk: &Disk| {
        let status = match (&disk.held_by, disk.erased_at) {
            _ if disk.status == "lost" => disk.status.clone(),
            (Some(holder), _) => format!("held by {}", words::short_id(holder)),
            (_, Some(end)) => format!("deleted, until {}", words::clock(end)),
            _ => disk.status.clone(),
        };
        let zone = disk.zone.clone().unwrap_or("-".into());
        let used = disk.last_used_at.map_or("never".into(), words::clock);
        let cells = [
            disk.disk_name.clone(),
            format!("{} GiB", disk.size_gib),
            zone,
            used,
            status,
        ];
        cells
            .into_iter()
            .chain(everyone.then(|| disk.owner.clone()))
            .collect()
    };
    let heading = ["NAME", "SIZE", "ZONE", "LAST USED", "STATUS", "OWNER"];
    output::table(&heading[..5 + usize::from(everyone)], disks.iter().map(row))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_hint_for_another_users_disk_names_its_owner() {
        let now = "2027-01-04T09:00:00Z";
        let disk = serde_json::json!({"disk_name": "work", "owner": "AIDA1", "user_id": "ada",
            "status": "deleted", "size_gib": 100, "is_resizing": false, "claim": "claim",
            "created_at": now, "erased_at": now});
        let disk = serde_json::from_value(disk).unwrap();
        assert!(sentence(&disk, true).contains("`berth disk restore work --owner AIDA1`"));
        assert!(sentence(&disk, false).contains("`berth disk restore work`"));
    }
}
