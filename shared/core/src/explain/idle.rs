//! The sentences about idle reservations.

use jiff::{SignedDuration, Timestamp};

use super::lists::listed;
use crate::facts::Few;
use crate::ids::ReservationId;
use crate::text::{span, utc};

pub(super) fn warning(
    id: &ReservationId,
    idle_for: SignedDuration,
    waiting: &Few<String>,
    reclaim_at: Option<Timestamp>,
    has_disk: bool,
) -> String {
    let id = id.short();
    let way_out = match reclaim_at {
        Some(time) => {
            let files = if has_disk {
                ""
            } else {
                " It has no disk, so its files would be lost."
            };
            format!(
                "It ends at {} unless you use it or run `berth keep {id}`. A command at a shell's \
                 prompt counts as use.{files}",
                utc(time)
            )
        }
        None => format!("If you are done, end it with `berth cancel {id}`."),
    };
    let waiting = if waiting.is_empty() {
        String::new()
    } else {
        format!(" Waiting for its hosts: {}.", listed(waiting))
    };
    format!(
        "Idle for {}, with no GPU work, little CPU and no typing. {way_out}{waiting}",
        length(idle_for)
    )
}

pub(super) fn reclaimed(idle_for: SignedDuration, waiting: &Few<String>) -> String {
    format!(
        "Reclaimed after a warning and {} idle, so that {} could start sooner.",
        length(idle_for),
        listed(waiting)
    )
}

/// Rounded down, since it is held against the owner.
fn length(time: SignedDuration) -> String {
    span(if time.as_mins() > 0 {
        SignedDuration::from_mins(time.as_mins())
    } else {
        time
    })
}
