//! `berth timeline`: hosts against time.

use std::collections::HashMap;
use std::ops::Range;
use std::process::ExitCode;

use anyhow::Result;
use berth_api::capacity::{Booking, Host, Hosts};
use berth_api::reservation::Status;
use berth_core::text::shortened;
use console::{Alignment, pad_str};
use jiff::Timestamp;

use super::SUCCESS;
use super::hosts::{coming_windows, remark_on_omitted_bookings};
use crate::output::{self, Output};
use crate::remote::Remote;
use crate::screen::words;
use crate::terminal::{self, style};
use crate::values;

const LONGEST_NAME: usize = 20;
const HOUR: i64 = 3600;
/// What begins later than this is only listed, or it would squeeze today into one column.
const SOON: i64 = 48 * HOUR;

/// Chart the current and queued reservations of each host.
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  berth timeline\n  berth timeline h100 --hours 48")]
pub struct Arguments {
    /// Show only hosts of this GPU type
    #[arg(value_name = "TYPE")]
    gpu_type: Option<String>,
    /// How far to look ahead; needed for a booking over two days away [default: to the last end]
    #[arg(long, value_parser = values::hours)]
    hours: Option<f64>,
    #[command(flatten)]
    output: Output,
}

pub async fn run(
    Arguments {
        gpu_type,
        hours,
        output,
    }: Arguments,
    remote: &Remote,
) -> Result<ExitCode> {
    let hosts = remote.api().await?.hosts(gpu_type).await?;
    output.show(&hosts, |hosts| draw(hosts, hours, output::width()))?;
    remark_on_omitted_bookings(&hosts);
    SUCCESS
}

/// Turns times into columns.
struct Scale {
    now: Timestamp,
    seconds: i64,
    columns: usize,
}

fn draw(Hosts { now, hosts, .. }: &Hosts, hours: Option<f64>, width: usize) -> String {
    if hosts.is_empty() {
        return "No hosts found.".to_owned();
    }
    let mut all: Vec<_> = hosts.iter().flat_map(|host| &host.bookings).collect();
    all.sort_by_key(|booking| (booking.from, &booking.reservation_id));
    let is_soon = |from: Timestamp| from.duration_since(*now).as_secs() <= SOON;
    let windows = hosts
        .iter()
        .flat_map(|host| &host.windows)
        .filter(|window| is_soon(window.from));
    let to_last_end = all
        .iter()
        .filter(|booking| !booking.is_fixed || is_soon(booking.from))
        .map(|booking| booking.until)
        .chain(windows.filter_map(|window| window.until))
        .map(|end| end.duration_since(*now).as_secs())
        .max()
        .unwrap_or(8 * HOUR);
    let seconds = hours
        .map_or(to_last_end.max(HOUR), |hours| (hours * 3600.0) as i64)
        .clamp(60, 366 * 24 * HOUR);
    let margin = hosts
        .iter()
        .map(|host| name(host).len())
        .max()
        .unwrap_or_default()
        .clamp(8, LONGEST_NAME)
        + 3;
    let scale = Scale {
        now: *now,
        seconds,
        columns: width.saturating_sub(margin).max(20),
    };

    let groups: Vec<_> = all
        .chunk_by(|a, b| a.reservation_id == b.reservation_id)
        .collect();
    let numbers: HashMap<_, _> = groups
        .iter()
        .zip(1..)
        .map(|(group, n)| (group[0].reservation_id.as_str(), n))
        .collect();
    let mut text = format!("{:margin$}{}\n", "", scale.axis());
    for pool in hosts.chunk_by(|a, b| a.gpu_type == b.gpu_type) {
        text += &format!("{}\n", style(&pool[0].gpu_type).bold());
        for host in pool {
            for (row, line) in scale.rows(host, &numbers).iter().enumerate() {
                let name = pad_str(
                    if row == 0 { name(host) } else { "" },
                    margin - 3,
                    Alignment::Left,
                    Some("…"),
                );
                text += &format!("  {name} {line}\n");
            }
        }
    }
    let closed = hosts
        .iter()
        .filter_map(|host| Some(host.closed.as_ref()?.message.clone()));
    let notes: Vec<_> = closed.chain(coming_windows(hosts, *now)).collect();
    if !notes.is_empty() {
        text += "\n";
    }
    for note in notes {
        text += &format!("{}\n", output::wrapped(&note));
    }
    if !groups.is_empty() {
        text += &format!("\n{}\n\n█ held  ░ next, by the current plan", key(&groups));
        if all.iter().any(|booking| is_booked(booking)) {
            text += "  ▒ booked";
        }
        if hosts.iter().any(|host| !host.windows.is_empty()) {
            text += "  × closed";
        }
    }
    text
}

fn name(host: &Host) -> &str {
    host.name.split('.').next().unwrap_or_default()
}

fn is_booked(booking: &Booking) -> bool {
    booking.is_fixed && booking.status == Status::Queued
}

fn key(groups: &[&[&Booking]]) -> String {
    let ids = words::DistinctIds::new(groups.iter().map(|group| group[0].reservation_id.as_str()));
    let row = |(group, number): (&&[&Booking], usize)| {
        let Booking {
            reservation_id,
            name,
            user_id,
            gpu_type,
            gpu_count,
            status,
            from,
            until,
            ..
        } = group[0];
        let from = if *status == Status::Queued {
            words::clock(*from)
        } else {
            "now".to_owned()
        };
        let name = name.as_deref().map_or_else(
            || ids.shown(reservation_id).to_owned(),
            |name| shortened(name, 24),
        );
        let size = words::size(gpu_type, *gpu_count, group.len() as u32);
        vec![
            number.to_string(),
            shortened(user_id, 24),
            name,
            size,
            from,
            words::clock(*until),
        ]
    };
    output::table(
        &["#", "USER", "RESERVATION", "SIZE", "FROM", "UNTIL"],
        groups.iter().zip(1..).map(row),
    )
}

impl Scale {
    fn column(&self, time: Timestamp) -> usize {
        let seconds = time
            .duration_since(self.now)
            .as_secs()
            .clamp(0, self.seconds);
        (seconds * self.columns as i64 / self.seconds) as usize
    }

    /// Labels the time axis with as many round local times as fit.
    fn axis(&self) -> String {
        let steps = [
            5, 15, 30, 60, 120, 180, 360, 720, 1440, 2880, 10_080, 43_200, 259_200,
        ]
        .map(|minutes| minutes * 60);
        let step = steps
            .into_iter()
            .find(|step| step * self.columns as i64 / self.seconds >= 9)
            .unwrap_or(self.seconds);
        let now = self.now.as_second();
        let zone = terminal::now().time_zone().clone();
        let first =
            now + step - (now + i64::from(zone.to_offset(self.now).seconds())).rem_euclid(step);
        let this_year = self.now.to_zoned(zone.clone()).year();
        let mut axis = "now".to_owned();
        for time in (first..now + self.seconds)
            .step_by(step as usize)
            .filter_map(|at| Timestamp::from_second(at).ok())
        {
            let local = time.to_zoned(zone.clone());
            let column = self.column(time);
            let is_midnight = (local.hour(), local.minute()) == (0, 0) || step >= 24 * HOUR;
            let format = match is_midnight {
                true if local.year() != this_year => "%b %-d %Y",
                true => "%b %-d",
                false => "%H:%M",
            };
            let label = format!("|{}", local.strftime(format));
            if column > axis.len() && column + label.len() <= self.columns {
                axis = format!("{axis:column$}{label}");
            }
        }
        axis
    }

    /// Draws columns in which the host has no reservation.
    fn idle(&self, host: &Host, columns: Range<usize>) -> String {
        let is_closed = |column: usize| {
            host.windows.iter().any(|window| {
                let from = self.column(window.from);
                let until = window
                    .until
                    .map_or(self.columns, |until| self.column(until));
                (from..until.max(from + 1)).contains(&column)
            })
        };
        let cells: String = columns
            .map(|column| if is_closed(column) { '×' } else { '·' })
            .collect();
        style(cells).dim().to_string()
    }

    /// Draws one host. Reservations that overlap in time get separate rows.
    fn rows(&self, host: &Host, numbers: &HashMap<&str, usize>) -> Vec<String> {
        let mut rows: Vec<(String, usize)> = Vec::new();
        for booking in host
            .bookings
            .iter()
            .filter(|booking| self.column(booking.from) < self.columns)
        {
            let from = self.column(booking.from);
            let until = self.column(booking.until);
            let row = rows
                .iter()
                .position(|(_, end)| *end <= from)
                .unwrap_or(rows.len());
            rows.resize(rows.len().max(row + 1), Default::default());
            let (line, end) = &mut rows[row];
            let length = until.saturating_sub(from).max(1);
            *line += &self.idle(host, *end..from);
            *line += &bar(
                booking,
                numbers
                    .get(booking.reservation_id.as_str())
                    .copied()
                    .unwrap_or_default(),
                length,
            );
            *end = from + length;
        }
        let idle = |(line, end): (String, usize)| line + &self.idle(host, end..self.columns);
        let mut lines: Vec<_> = rows.into_iter().map(idle).collect();
        if host.closed.is_some() {
            lines.push("closed (see below)".to_owned());
        }
        if host.foreign_gpus > 0 {
            let remark = format!(
                "GPUs in use outside berth: {}",
                words::gpus_used(host.foreign_gpus, host.gpus)
            );
            lines.push(console::truncate_str(&remark, self.columns, "…").into_owned());
        }
        if lines.is_empty() {
            lines.push(idle(Default::default()));
        }
        lines
    }
}

/// Draws one booking, labelled with its number in the key and, if there is room, its user.
fn bar(booking: &Booking, number: usize, length: usize) -> String {
    let labels = [
        format!("{number} {} ", booking.user_id),
        format!("{number} "),
        number.to_string(),
        String::new(),
    ];
    let fits = |label: &String| {
        console::measure_text_width(label) + usize::from(label.ends_with(' ')) <= length
    };
    let label = labels.into_iter().find(fits).unwrap_or_default();
    let fill = match booking.status {
        Status::Queued if booking.is_fixed => "▒",
        Status::Queued => "░",
        _ => "█",
    };
    let fill = fill.repeat(length - console::measure_text_width(&label));
    let bar = style(label + &fill);
    if booking.is_yours {
        bar.green()
    } else {
        bar.cyan()
    }
    .to_string()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn held_queued_and_closed_hosts() {
        let hosts = serde_json::from_str(include_str!("../../testdata/hosts.json")).unwrap();
        insta::assert_snapshot!(draw(&hosts, None, output::width()));
    }

    #[test]
    fn a_booking_and_a_window() {
        let at = |hour| format!("2027-01-04T{hour}:00:00Z");
        let hosts = json!({"now": at(14), "hosts": [{
            "name": "one", "gpu_type": "h100", "instance_type": "", "zone": "",
            "gpus": 8, "foreign_gpus": 0, "efa_devices": 0,
            "windows": [{"from": at(20), "until": at(22), "reason": {"code": "", "message": "one is closed."}}],
            "bookings": [{
                "reservation_id": "demo", "user_id": "dev", "is_yours": true, "status": "queued",
                "gpu_type": "h100", "gpu_count": 8, "from": at(16), "until": at(18), "is_fixed": true,
            }],
        }]});
        insta::assert_snapshot!(draw(&serde_json::from_value(hosts).unwrap(), None, 51));
    }

    #[test]
    fn bars_share_a_row_unless_they_overlap_and_stay_inside_the_width() {
        let booking = |id: &str, status: &str, from: u32, until: u32| {
            let at = |hour| format!("2027-01-04T{hour:02}:00:00Z");
            json!({"reservation_id": id, "user_id": "日本", "is_yours": false, "status": status, "gpu_type": "h100",
                "gpu_count": 4, "from": at(from), "until": at(until)})
        };
        let bookings = [
            booking("a", "active", 0, 4),
            booking("b", "active", 1, 3),
            booking("c", "queued", 4, 12),
        ];
        let hosts = json!({"now": "2027-01-04T02:00:00Z", "hosts": [{"name": "one.internal", "gpu_type": "h100",
            "instance_type": "", "zone": "", "gpus": 8, "foreign_gpus": 0, "efa_devices": 0, "bookings": bookings}]});
        let chart = draw(&serde_json::from_value(hosts).unwrap(), None, 51);
        let lines: Vec<_> = chart.lines().collect();
        assert_eq!(
            lines[2],
            format!("  one      1 日本 █3 日本 {}", "░".repeat(25))
        );
        assert_eq!(lines[3], format!("           2 ██{}", "·".repeat(36)));
    }
}
