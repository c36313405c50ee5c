//! The sentences of a reservation's history.

use super::calendar::start_moved;
use super::failure::{failure, progress};
use super::lists::listed;
use super::refusal::refusal;
use super::warning::warning;
use super::{idle, job};
use crate::facts::{Code, Event, Note};
use crate::text::{counted, span, span_in_minutes, utc};

pub(super) fn event(event: &Event) -> Note {
    match event {
        Event::Queued => Note::new(Code::Recorded, "Joined the queue."),
        Event::Refused(cause) | Event::ChangeRefused(cause) => refusal(cause),
        Event::Granted { hosts, .. } => {
            Note::new(Code::Granted, format!("Starting on {}.", listed(hosts)))
        }
        Event::Progressed(reached) => Note::new(
            Code::Progressed,
            format!("Preparing: {}", progress(reached)),
        ),
        Event::Ready { is_job: true, .. } => {
            Note::new(Code::HandedOver, "Ready. The job's command starts.")
        }
        Event::Ready { disk, nodes, .. } => Note::new(
            Code::HandedOver,
            format!(
                "Ready for logins. {}",
                fate_of_files(disk.as_deref(), *nodes)
            ),
        ),
        Event::AttemptFailed(cause) => {
            let cause = failure(cause);
            Note::new(
                cause.code,
                format!("Back in the queue, in the same place. {cause}"),
            )
        }
        Event::PartialGroupReleased { limit, pause } => Note::new(
            Code::NewHost,
            format!(
                "Only some of its hosts came within {}, so they were let go to save their cost. \
                 It keeps its place, and asks for new hosts again in {}.",
                span(*limit),
                span_in_minutes(*pause)
            ),
        ),
        Event::Extended {
            by,
            is_forced: false,
        } => Note::new(Code::Extended, format!("Extended by {}.", span(*by))),
        Event::Extended {
            by,
            is_forced: true,
        } => Note::new(
            Code::Extended,
            format!("Extended by {}, by force.", span(*by)),
        ),
        Event::KeysAdded { count } => Note::new(
            Code::KeysAdded,
            format!("Added {}.", counted(*count, "ssh key")),
        ),
        Event::Warned(cause) => warning(cause),
        Event::Recovered(past) => Note::new(Code::Recovered, format!("No longer so: {past}")),
        Event::StartMoved { from, to, cause } => start_moved(*from, *to, cause),
        Event::Booked => Note::new(Code::Recorded, "Booked."),
        Event::BookingRestored => {
            Note::new(Code::Recovered, "It has hosts for its booked time again.")
        }
        Event::Promoted => Note::new(
            Code::Promoted,
            "An admin has moved it to the front of the queue.",
        ),
        Event::Cancelled { by_admin, reason } => {
            let who = if *by_admin { "an admin" } else { "its owner" };
            let message = match reason {
                Some(reason) => format!("Cancelled by {who}: {reason}"),
                None => format!("Cancelled by {who}."),
            };
            Note::new(Code::Cancelled, message)
        }
        Event::JobStopping { stop, is_group } => job::stopping(*stop, *is_group),
        Event::JobFinished {
            stop,
            is_group,
            unmatched,
        } => job::finished(*stop, *is_group, unmatched),
        Event::Kept { until } => Note::new(
            Code::Kept,
            format!("Kept until {}, even if it is idle.", utc(*until)),
        ),
        Event::Replacing { members } => {
            let members = super::lists::joined(members, ", ", |(rank, host)| {
                format!("node {rank} on {host}")
            });
            Note::new(
                Code::Replacing,
                format!("Starting a replacement for {members}."),
            )
        }
        Event::Replaced { rank, host } => Note::new(
            Code::Replaced,
            format!("Node {rank} is ready again, on {host}. Its programs must be started anew."),
        ),
        Event::Shared { guest } => Note::new(Code::Shared, format!("Shared with {guest}.")),
        Event::Unshared { guest, keys } => {
            let guest = guest
                .as_ref()
                .map(|guest| format!("No longer shared with {guest}. "))
                .unwrap_or_default();
            Note::new(
                Code::Unshared,
                format!("{guest}Revoked {}.", crate::text::counted(*keys, "key")),
            )
        }
        Event::StartsSoon { at } => Note::new(
            Code::StartsSoon,
            format!("It starts at about {}.", utc(*at)),
        ),
        Event::EndsSoon {
            at,
            may_extend: false,
            ..
        } => Note::new(
            Code::EndsSoon,
            format!("Its lease ends at {}. Save your work.", utc(*at)),
        ),
        Event::EndsSoon { at, id, .. } => Note::new(
            Code::EndsSoon,
            format!(
                "Its lease ends at {}. Save your work, or run `berth extend {}`.",
                utc(*at),
                id.short()
            ),
        ),
        Event::IdleWarningWithdrawn => Note::new(Code::Recovered, "It no longer counts as idle."),
        Event::ReleasedFromPod => {
            Note::new(Code::Cancelled, "Ended from inside, with berth-release.")
        }
        Event::Reclaimed { idle_for, waiting } => {
            Note::new(Code::Reclaimed, idle::reclaimed(*idle_for, waiting))
        }
        Event::Expired => Note::new(Code::Expired, "Its time ran out."),
        Event::Failed(cause) => failure(cause),
        Event::PodsForcedOut => Note::new(
            Code::StuckPod,
            "A pod's node never confirmed that it had stopped, so it was removed by force.",
        ),
        Event::Released { will_retry: true } => Note::new(
            Code::Released,
            "The failed attempt's pods are gone. It waits for the next attempt.",
        ),
        Event::Released { will_retry: false } => {
            Note::new(Code::Released, "Its pods are gone and its hosts are free.")
        }
    }
}

/// What becomes of the user's files when a reservation with this disk ends.
pub fn fate_of_files(disk: Option<&str>, nodes: u32) -> String {
    match (disk, nodes) {
        (None, _) => "It has no disk, so its files end with it. Copy out what you need.".to_owned(),
        (Some(disk), 1) => {
            format!("/home/dev is kept, on the disk {disk}. Files elsewhere end with it.")
        }
        (Some(disk), _) => {
            format!("Node 0's /home/dev is kept, on the disk {disk}. Files elsewhere end with it.")
        }
    }
}
