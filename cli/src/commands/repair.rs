//! `berth repair`. It goes to the table, not the API, which a bad item may have stopped.

use std::process::ExitCode;

use anyhow::{Context, Result, bail};
use berth_core::text::printable;
use berth_engine::{BadItem, Key, Removal};
use serde::Serialize;

use crate::output::{self, Output};
use crate::remote::{ApiError, Remote};
use crate::ssh::shell_word;

const NEEDS_RIGHTS: &str = "cannot repair berth's table, which takes the stack's table policy";

/// Repair berth's DynamoDB table, or remove an item that cannot be read.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  berth repair
  berth repair --remove reservation#job-7 record

The command rebuilds what berth derives from the reservation records: each
pool's entries and head item, each user's usage and each disk's holder. It is
safe while reservations run, and needs the stack's admin and table policies.

--remove takes only an item that cannot be read, and prints what it held.
Removing the record of a live reservation ends that reservation, and removing
the settings brings back the last good ones.

Exit status: 0; 1 if an item is left that cannot be read, or --remove was
refused.")]
pub struct Arguments {
    /// Remove this unreadable item before the repair; `berth doctor` prints its keys
    #[arg(
        long,
        num_args = 2,
        value_names = ["PARTITION", "SORT_KEY"],
        action = clap::ArgAction::Set,
    )]
    #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
    remove: Option<Vec<String>>,
    #[command(flatten)]
    output: Output,
}

#[derive(Serialize)]
struct Report {
    removed: Option<Item>,
    rebuilt: Vec<Item>,
    unreadable: Vec<Item>,
}

#[derive(Serialize)]
struct Item {
    partition: String,
    sort: String,
    /// Of an item that was removed.
    #[serde(skip_serializing_if = "Option::is_none")]
    body: Option<String>,
    /// Of an item that cannot be read.
    #[serde(skip_serializing_if = "Option::is_none")]
    cause: Option<String>,
}

impl From<Key> for Item {
    fn from(Key { partition, sort }: Key) -> Self {
        Self {
            partition,
            sort,
            body: None,
            cause: None,
        }
    }
}

pub async fn run(Arguments { remove, output }: Arguments, remote: &Remote) -> Result<ExitCode> {
    let service = remote.service().await?;
    let (settings, pools) = service
        .queries()
        .settings()
        .await
        .map_err(super::settings::explain)?;
    let mut removed = None;
    if let Some([partition, sort]) = remove.as_deref() {
        let key = Key {
            partition: partition.clone(),
            sort: sort.clone(),
        };
        let body = match service
            .remove_item(&key, &settings)
            .await
            .context(NEEDS_RIGHTS)?
        {
            Removal::Removed(body) => body,
            Removal::NotFound => bail!(refusal(
                &key,
                "does not exist. `berth doctor` names the bad ones."
            )),
            Removal::IsReadable => bail!(refusal(&key, "can be read, so it stays.")),
            Removal::IsSettings => bail!(refusal(
                &key,
                "has no good copy. Replace it with `berth config apply`."
            )),
            Removal::RecordFirst(record) => {
                let first = remedy(&record.partition, &record.sort);
                bail!(refusal(
                    &key,
                    &format!("keeps its hosts from being lent. Restore {record} or, {first}")
                ))
            }
        };
        // At once, so that it is not lost if the repair then fails.
        output::remark(&printable(&format!(
            "Removed {key}, which held: {}",
            body.as_deref().unwrap_or("nothing")
        )));
        removed = Some(Item { body, ..key.into() });
    }
    let repair = service.repair(pools).await.context(NEEDS_RIGHTS)?;

    let unreadable = |BadItem { key, cause, .. }| Item {
        cause: Some(cause),
        ..key.into()
    };
    let report = Report {
        removed,
        rebuilt: repair.rebuilt.into_iter().map(Item::from).collect(),
        unreadable: repair.left.into_iter().map(unreadable).collect(),
    };
    output.format.print(&report, || report.text())?;
    Ok(u8::from(!report.unreadable.is_empty()).into())
}

fn refusal(key: &Key, why: &str) -> ApiError {
    ApiError::Refused(format!("The item {key} {why}"))
}

/// The command that removes an item, and what that costs.
pub fn remedy(partition: &str, sort: &str) -> String {
    let effect = match (partition, sort) {
        ("installation", "settings") => "to go back to the last good settings",
        (_, "record") => "to delete the item, which ends its reservation",
        ("disks", _) => {
            "to delete the item, which leaves its PersistentVolumeClaim unknown to berth"
        }
        _ => "to delete the item",
    };
    format!(
        "{effect}, run: berth repair --remove {} {}",
        shell_word(partition),
        shell_word(sort)
    )
}

impl Report {
    fn text(&self) -> String {
        let rebuilt = self
            .rebuilt
            .iter()
            .map(|item| format!("Rebuilt {} / {}.", item.partition, item.sort));
        let unreadable = self.unreadable.iter().map(
            |Item {
                 partition,
                 sort,
                 cause,
                 ..
             }| {
                let cause = cause.as_deref().unwrap_or_default();
                format!(
                    "{partition} / {sort} cannot be read: {cause}. Restore it from a backup or, {}",
                    remedy(partition, sort)
                )
            },
        );
        let lines: Vec<_> = rebuilt
            .chain(unreadable)
            .map(|line| printable(&line))
            .collect();
        if lines.is_empty() {
            "Nothing needs repair.".to_owned()
        } else {
            lines.join("\n")
        }
    }
}
