//! `berth hosts`.

mod drain;

use std::collections::{BTreeMap, HashSet};
use std::process::ExitCode;

use anyhow::Result;
use berth_api::capacity::{Host, Hosts, RestoreSeveral};
use berth_api::reservation::Status;
use berth_core::text::counted;
use jiff::Timestamp;

use super::SUCCESS;

use crate::output::{self, Format, Output};
use crate::remote::host_names::{shown_name, whole_name, whole_names};
use crate::remote::{Api, Remote};
use crate::screen::words;
use crate::values;

/// List hosts, or drain or restore a host.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  berth hosts --type h100
  berth hosts drain ip-10-0-3-17 --reason upgrade
  berth hosts drain --selector rack=7 --at 22:00 --for 4h
  berth hosts restore ip-10-0-3-17")]
pub struct Arguments {
    #[command(subcommand)]
    change: Option<Change>,
    /// Show only hosts of this GPU type
    #[arg(long = "type", value_name = "TYPE")]
    gpu_type: Option<String>,
    #[command(flatten)]
    output: Output,
}

#[derive(clap::Subcommand)]
enum Change {
    /// Stop new reservations on hosts, now or for a time. Existing reservations run to their end.
    Drain(drain::Arguments),
    /// Reopen hosts: end their drains and quarantines, and remove their maintenance windows.
    Restore(Choice),
}

#[derive(clap::Args)]
struct Choice {
    /// Host names, as `berth hosts` shows them
    #[arg(value_name = "HOST", required_unless_present = "selector")]
    hosts: Vec<String>,
    /// Select every host that has all these labels
    #[arg(short = 'l', long, value_name = "KEY=VALUE", value_delimiter = ',', value_parser = values::pair)]
    selector: Vec<(String, String)>,
}

impl Choice {
    /// One host has routes of its own, and is printed as an object rather than a list.
    fn only_host<'a>(&'a self, all: &'a Hosts) -> Option<&'a str> {
        match (self.hosts.as_slice(), self.selector.as_slice()) {
            ([only], []) => Some(whole_name(only, all)),
            _ => None,
        }
    }
}

pub async fn run(
    Arguments {
        change,
        gpu_type,
        output,
    }: Arguments,
    remote: &Remote,
) -> Result<ExitCode> {
    let api = remote.api().await?;
    let all = api.hosts(gpu_type).await?;
    match change {
        None => {
            output.show(&all, table)?;
            // The table shows only current reservations, which the API never omits.
            if output.format != Format::Text {
                remark_on_omitted_bookings(&all);
            }
        }
        Some(Change::Drain(arguments)) => drain::run(arguments, &all, &api, output).await?,
        Some(Change::Restore(choice)) => restore(choice, &all, &api, output).await?,
    }
    SUCCESS
}

async fn restore(choice: Choice, all: &Hosts, api: &Api<'_>, output: Output) -> Result<()> {
    let describe = |host: &Host| {
        let before = all.hosts.iter().find(|before| before.name == host.name);
        match before
            .map_or(0, |before| before.windows.len())
            .saturating_sub(host.windows.len())
        {
            0 => state(host),
            removed => format!("{} Removed {}.", state(host), counted(removed, "window")),
        }
    };
    if let Some(only) = choice.only_host(all) {
        let host: Host = api
            .post(&["hosts", only, "restore"], &[], serde_json::json!({}))
            .await?;
        return output.show(&host, describe);
    }
    let several = RestoreSeveral {
        hosts: whole_names(&choice.hosts, all),
        selector: choice.selector.into_iter().collect(),
    };
    let restored: Hosts = api.post(&["hosts", "restore"], &[], several).await?;
    output.show(&restored, |restored| {
        Vec::from_iter(restored.hosts.iter().map(describe)).join("\n")
    })
}

/// Tells the user if the queue did not fit in the API's reply.
pub(super) fn remark_on_omitted_bookings(all: &Hosts) {
    let omitted: u64 = all
        .hosts
        .iter()
        .map(|host| u64::from(host.omitted_bookings))
        .sum();
    if omitted > 0 {
        output::remark(&format!(
            "The queue is too long to show in full, so its end is left out ({}). `berth list \
             --everyone` lists the requests.",
            counted(omitted, "booking")
        ));
    }
}

fn holders(host: &Host) -> impl Iterator<Item = &berth_api::capacity::Booking> {
    host.bookings
        .iter()
        .filter(|booking| booking.status != Status::Queued)
}

/// How each holder uses the host.
fn activity(host: &Host) -> Vec<String> {
    holders(host)
        .filter_map(|booking| Some(words::activity(booking.activity.as_ref()?)))
        .collect()
}

fn table(all: &Hosts) -> String {
    let has_activity = all.hosts.iter().any(|host| !activity(host).is_empty());
    let row = |host: &Host| {
        let lent: u32 = holders(host)
            .filter(|booking| !booking.gpu_type.contains("-mig-"))
            .map(|booking| booking.gpu_count)
            .sum();
        let state = match (&host.closed, holders(host).next()) {
            (Some(_), _) => "closed",
            (None, None) if host.foreign_gpus == 0 => "idle",
            _ => "in use",
        };
        let in_use = words::gpus_used(lent + host.foreign_gpus, host.gpus);
        let cells = [
            shown_name(&host.name, all),
            &host.instance_type,
            &host.zone,
            &in_use,
            &host.efa_devices.to_string(),
            state,
        ];
        let activity = has_activity.then(|| activity(host).join(", "));
        cells
            .map(str::to_owned)
            .into_iter()
            .chain(activity)
            .collect()
    };
    let heading = ["HOST", "TYPE", "ZONE", "GPUS USED", "EFA", "STATE"]
        .into_iter()
        .chain(has_activity.then_some("USE"));
    let table = output::table(&Vec::from_iter(heading), all.hosts.iter().map(row));
    let mut text = table + "\n";
    for host in all.hosts.iter().filter(|host| host.closed.is_some()) {
        text += &format!("\n{}", output::wrapped(&state(host)));
    }
    for window in coming_windows(&all.hosts, all.now) {
        text += &format!("\n{}", output::wrapped(&window));
    }
    text
}

/// One line for each window that has yet to begin, however many hosts have it.
pub(super) fn coming_windows(hosts: &[Host], now: Timestamp) -> Vec<String> {
    let mut by_time = BTreeMap::<_, Vec<_>>::new();
    for window in hosts
        .iter()
        .flat_map(|host| &host.windows)
        .filter(|window| window.from > now)
    {
        by_time
            .entry((window.from, window.until))
            .or_default()
            .push(&window.reason.message);
    }
    let line = |messages: Vec<&String>| match messages.len() - 1 {
        0 => messages[0].clone(),
        more => format!(
            "{} The same window applies to {}.",
            messages[0],
            counted(more, "other host")
        ),
    };
    by_time.into_values().map(line).collect()
}

fn state(host: &Host) -> String {
    let Some(closed) = &host.closed else {
        return format!("{} is open.", host.name);
    };
    let opens = host
        .opens_at
        .map(|at| {
            format!(
                " Start times assume that the host opens at {}.",
                words::clock(at)
            )
        })
        .unwrap_or_default();
    let count = holders(host)
        .map(|booking| &booking.reservation_id)
        .collect::<HashSet<_>>()
        .len();
    let held = match holders(host).map(|booking| booking.until).max() {
        Some(end) => format!(
            "The host has {}, until {}.",
            counted(count, "reservation"),
            words::clock(end)
        ),
        None => "The host has no reservations.".to_owned(),
    };
    output::wrapped(&format!("{}{opens} {held}", closed.message))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn used_and_closed_hosts() {
        let hosts = serde_json::from_str(include_str!("../../testdata/hosts.json")).unwrap();
        insta::assert_snapshot!(table(&hosts));
    }
}
