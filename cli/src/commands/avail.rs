//! `berth avail`.

use std::process::ExitCode;

use anyhow::Result;
use berth_api::capacity::{Availability, Offer, Size, Upcoming};
use berth_core::text::shortened;

use super::SUCCESS;
use crate::output::{self, Output};
use crate::remote::Remote;
use crate::screen::words;
use crate::values;

/// Show the free GPUs of each type, and when a request of each size could start.
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  berth avail\n  berth avail h100 --hours 1")]
pub struct Arguments {
    /// Show only this GPU type
    #[arg(value_name = "TYPE")]
    gpu_type: Option<String>,
    /// The lease length to compute start times for, such as 4 or 90m [default: 8]
    #[arg(long, value_parser = values::hours)]
    hours: Option<f64>,
    /// The team whose limits apply, if you are in several [default: the first by name]
    #[arg(long, value_name = "NAME")]
    team: Option<String>,
    #[command(flatten)]
    output: Output,
}

pub async fn run(
    Arguments {
        gpu_type,
        hours,
        team,
        output,
    }: Arguments,
    remote: &Remote,
) -> Result<ExitCode> {
    let query = [
        ("gpu_type", gpu_type),
        ("team", team),
        ("duration_hours", hours.map(|hours| hours.to_string())),
    ];
    output
        .show(
            &remote.api().await?.get(&["availability"], &query).await?,
            describe,
        )
        .and(SUCCESS)
}

fn describe(
    Availability {
        duration_hours,
        team,
        types,
    }: &Availability,
) -> String {
    if types.is_empty() {
        return "No hosts found.".to_owned();
    }
    let waits = || {
        types
            .iter()
            .flat_map(|offer| &offer.sizes)
            .filter_map(|size| size.waiting.as_ref())
    };
    let mut why = team
        .as_ref()
        .map(|team| format!("\nSizes and times are for the team {team}."))
        .unwrap_or_default();
    if waits().any(|waiting| waiting.reason.code == "held_for_earlier") {
        why += "\nSome free GPUs are held for a queued request. Fewer --hours may fit first.";
    }
    if waits().any(|waiting| waiting.estimated_start.is_none()) {
        why += "\nTo see why a time is unknown: berth reserve TYPE:COUNT --dry-run";
    }
    why += &upcoming(types);
    let table = output::table(
        &["TYPE", "FREE", "FITS NOW", "FITS LATER"],
        types.iter().map(row),
    );
    format!(
        "{table}\n\nSizes are GPUs, and 2x8 is two hosts. Times are for a lease of {}.{why}",
        words::hours(*duration_hours)
    )
}

/// The bookings and windows. A model and its MIG types have the same ones, which are shown once.
fn upcoming(types: &[Offer]) -> String {
    let models = types
        .iter()
        .filter(|offer| !offer.gpu_type.contains("-mig-"));
    let rows = models.flat_map(|offer| {
        offer.upcoming.iter().map(
            |Upcoming {
                 kind,
                 from,
                 until,
                 hosts,
                 label,
             }| {
                let what = match kind.as_str() {
                    "booking" => format!("booked by {label}"),
                    "end_date" => "past their end date".to_owned(),
                    _ => format!("closed: {label}"),
                };
                vec![
                    offer.gpu_type.clone(),
                    hosts.to_string(),
                    words::period(*from, *until),
                    shortened(&what, 40),
                ]
            },
        )
    });
    let rows: Vec<_> = rows.collect();
    if rows.is_empty() {
        return String::new();
    }
    format!(
        "\n\nHosts that will be unavailable:\n{}",
        output::table(&["TYPE", "HOSTS", "WHEN", "REASON"], rows)
    )
}

fn row(
    Offer {
        gpu_type,
        total,
        free,
        sizes,
        ..
    }: &Offer,
) -> Vec<String> {
    let (now, later): (Vec<_>, Vec<_>) = sizes.iter().partition(|size| size.waiting.is_none());
    let mut starts = Vec::new();
    for sizes in later.chunk_by(|a, b| start_time(a) == start_time(b)) {
        starts.push(match start_time(sizes[0]) {
            Some(time) => format!("{} at {time}", list(sizes)),
            None => format!("{} unknown", list(sizes)),
        });
    }
    vec![
        gpu_type.clone(),
        format!("{free} of {total}"),
        or_dash(list(&now)),
        or_dash(starts.join("\n")),
    ]
}

fn start_time(size: &Size) -> Option<String> {
    size.waiting.as_ref()?.estimated_start.map(words::clock)
}

fn or_dash(text: String) -> String {
    if text.is_empty() {
        "-".to_owned()
    } else {
        text
    }
}

fn list(sizes: &[&Size]) -> String {
    let spell = |size: &&Size| match (size.nodes, size.gpu_count) {
        (1, count) => count.max(1).to_string(),
        (nodes, 0) => nodes.to_string(),
        (nodes, count) => format!("{nodes}x{count}"),
    };
    sizes.iter().map(spell).collect::<Vec<_>>().join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_that_fit_now_and_later() {
        let availability =
            serde_json::from_str(include_str!("../../testdata/availability.json")).unwrap();
        insta::assert_snapshot!(describe(&availability));
    }
}
