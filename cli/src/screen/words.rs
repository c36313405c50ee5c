//! Names, sizes and local times.

use std::collections::HashMap;

use berth_api::reservation::{Activity, Reservation, Status, Waiting};
use berth_core::text::{printable, span};
use jiff::{SignedDuration, Timestamp, Zoned};

use crate::terminal;

pub const SHORT_ID_LENGTH: usize = 8;
/// Activity is stored every five minutes, and later in a very large fleet.
const ACTIVITY_IS_OLD: SignedDuration = SignedDuration::from_mins(20);

pub fn short_id(id: &str) -> &str {
    if uuid::Uuid::try_parse(id).is_ok() {
        start_of(id)
    } else {
        id
    }
}

fn start_of(id: &str) -> &str {
    id.get(..SHORT_ID_LENGTH).unwrap_or(id)
}

/// Counts the ids in one table that share each short id.
pub struct DistinctIds<'a>(HashMap<&'a str, usize>);

impl<'a> DistinctIds<'a> {
    pub fn new(ids: impl Iterator<Item = &'a str>) -> Self {
        let mut counts = HashMap::new();
        for id in ids {
            *counts.entry(start_of(id)).or_default() += 1;
        }
        Self(counts)
    }

    /// The short id, or the whole id if another id in the table has the same prefix.
    pub fn shown<'b>(&self, id: &'b str) -> &'b str {
        if self.0.get(start_of(id)).is_some_and(|count| *count > 1) {
            id
        } else {
            short_id(id)
        }
    }
}

/// "train (3f2a9c1b)".
pub fn title(reservation: &Reservation) -> String {
    titled(&reservation.reservation_id, reservation.name.as_deref())
}

pub fn titled(id: &str, name: Option<&str>) -> String {
    let id = short_id(id);
    printable(&name.map_or_else(|| id.to_owned(), |name| format!("{name} ({id})")))
}

/// The name or short id that selects the reservation on the command line.
pub fn handle(reservation: &Reservation) -> String {
    let name = reservation
        .name
        .as_deref()
        .filter(|name| berth_core::names::is_label_value(name));
    printable(
        name.filter(|_| reservation.is_yours)
            .unwrap_or(short_id(&reservation.reservation_id)),
    )
}

pub fn not_yours(reservation: &Reservation) -> String {
    format!(
        "{} is not yours. Ask {} or an admin.",
        title(reservation),
        printable(&reservation.user_id)
    )
}

/// "h100:8", as it is typed, and "2 x h100:8" for a group.
pub fn size(gpu_type: &str, gpu_count: u32, nodes: u32) -> String {
    let one = if gpu_count == 0 {
        gpu_type.to_owned()
    } else {
        format!("{gpu_type}:{gpu_count}")
    };
    printable(&if nodes > 1 {
        format!("{nodes} x {one}")
    } else {
        one
    })
}

pub fn size_of(reservation: &Reservation) -> String {
    size(
        &reservation.gpu_type,
        reservation.gpu_count,
        reservation.nodes,
    )
}

/// "3 of 8". A host that has lost GPUs can have more in use than it still reports.
pub fn gpus_used(used: u32, reported: u32) -> String {
    if used > reported {
        format!("{used} (host reports {reported})")
    } else {
        format!("{used} of {reported}")
    }
}

pub fn hours(hours: f64) -> String {
    span(SignedDuration::from_secs((hours * 3600.0).round() as i64))
}

/// The same, but "7d" for whole days.
pub fn days(hours_in_all: f64) -> String {
    if hours_in_all >= 24.0 && hours_in_all % 24.0 == 0.0 {
        format!("{}d", hours_in_all / 24.0)
    } else {
        hours(hours_in_all)
    }
}

/// "Tue 14:00 to Tue 18:00", or "from Tue 14:00".
pub fn period(from: Timestamp, until: Option<Timestamp>) -> String {
    match until {
        Some(until) => format!("{} to {}", clock(from), clock(until)),
        None => format!("from {}", clock(from)),
    }
}

/// Whether it waits for nothing but its booked time.
pub fn is_booked(reservation: &Reservation) -> bool {
    reservation
        .waiting
        .as_ref()
        .is_some_and(|waiting| waiting.reason.code == "booked")
}

/// The forecast, where it says more than the promise does.
pub fn likely_start(waiting: &Waiting) -> Option<Timestamp> {
    let is_news = |likely: &Timestamp| {
        waiting
            .estimated_start
            .is_none_or(|promise| promise.duration_since(*likely).as_mins() >= 10)
    };
    waiting.likely_start.filter(is_news)
}

/// "87% GPU", "idle 3h 5m", or "no data" if the latest sample is old.
pub fn activity(activity: &Activity) -> String {
    let idle_minutes = i64::try_from(activity.idle_seconds / 60).unwrap_or_default();
    match activity.gpu_percent {
        _ if activity.sampled_at + ACTIVITY_IS_OLD < terminal::now().timestamp() => {
            "no data".to_owned()
        }
        _ if idle_minutes > 0 => format!("idle {}", span(SignedDuration::from_mins(idle_minutes))),
        Some(percent) => format!("{percent}% GPU"),
        None => "not idle".to_owned(),
    }
}

/// "3h starts now; 4 GPUs start now".
pub fn alternatives(waiting: &Waiting) -> Option<String> {
    let messages: Vec<_> = waiting
        .alternatives
        .iter()
        .map(|one| one.message.as_str())
        .collect();
    (!messages.is_empty()).then(|| messages.join("; "))
}

/// A local time, with as much of its date as it needs.
pub fn clock(time: Timestamp) -> String {
    clock_at(time, &terminal::now())
}

/// With the date even if it is today's, for either end of a period.
pub fn dated(time: Timestamp) -> String {
    let local = time.to_zoned(terminal::now().time_zone().clone());
    local.strftime("%b %-d %Y %H:%M").to_string()
}

fn clock_at(time: Timestamp, now: &Zoned) -> String {
    let local = time.to_zoned(now.time_zone().clone());
    let format = match time.duration_since(now.timestamp()).as_hours() {
        _ if local.date() == now.date() => "%H:%M",
        0..144 if local > *now => "%a %H:%M",
        _ if local.year() != now.year() => "%b %-d %Y %H:%M",
        _ => "%b %-d %H:%M",
    };
    local.strftime(format).to_string()
}

/// "3h 59m", up to or since a time.
pub fn distance(time: Timestamp) -> String {
    let seconds = time
        .duration_since(terminal::now().timestamp())
        .as_secs()
        .abs();
    match (seconds + 30) / 60 {
        0 | 1 => format!("{seconds}s"),
        minutes @ ..2880 => span(SignedDuration::from_mins(minutes)),
        minutes => format!("{}d {}h", minutes / 1440, minutes % 1440 / 60),
    }
}

/// "17:20 (in 3h 59m)".
pub fn moment(time: Timestamp) -> String {
    let at = clock(time);
    let distance = distance(time);
    if time > terminal::now().timestamp() {
        format!("{at} (in {distance})")
    } else {
        format!("{at} ({distance} ago)")
    }
}

pub fn status(status: Status) -> String {
    let word = terminal::style(status.to_string());
    match status {
        Status::Active => word.green(),
        Status::Queued | Status::Preparing => word.yellow(),
        Status::Failed => word.red(),
        Status::Expired | Status::Cancelled => word.dim(),
    }
    .to_string()
}

#[cfg(test)]
mod tests {
    use jiff::tz::TimeZone;

    use super::*;

    #[test]
    fn a_date_has_its_year_unless_the_year_is_obvious() {
        let now = "2026-12-30T12:00:00Z"
            .parse::<Timestamp>()
            .unwrap()
            .to_zoned(TimeZone::UTC);
        for (time, shown) in [
            ("2026-12-30T16:52:00Z", "16:52"),
            ("2027-01-01T16:52:00Z", "Fri 16:52"),
            ("2026-04-12T16:52:00Z", "Apr 12 16:52"),
            ("2030-04-12T16:52:00Z", "Apr 12 2030 16:52"),
            ("2025-12-30T16:52:00Z", "Dec 30 2025 16:52"),
        ] {
            assert_eq!(clock_at(time.parse().unwrap(), &now), shown);
        }
    }
}
