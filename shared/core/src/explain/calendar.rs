//! Sentences about moved starts and refused bookings.

use jiff::Timestamp;

use super::obstacle::obstacle;
use super::wait::reason;
use crate::facts::{Alternative, BookingError, Code, MoveCause, Note};
use crate::text::{counted, span, utc};

pub(super) fn start_moved(from: Timestamp, to: Option<Timestamp>, cause: &MoveCause) -> Note {
    let what = match to {
        Some(to) => format!("Its start has moved from {} to {}.", utc(from), utc(to)),
        None => format!(
            "It can no longer start at {}, and has no new time yet.",
            utc(from)
        ),
    };
    Note::new(Code::StartMoved, format!("{what} {}", move_cause(cause)))
}

fn move_cause(cause: &MoveCause) -> String {
    match cause {
        MoveCause::HostLost { host } => format!("The host {host} has left the cluster."),
        MoveCause::HostChanged { host } => {
            format!("The host {host} has changed, and no longer suits what was planned on it.")
        }
        MoveCause::HostClosed(closed) | MoveCause::Downtime(closed) => obstacle(closed).message,
        MoveCause::Promotion => {
            "An admin has moved another request to the front of the queue.".to_owned()
        }
        MoveCause::Retry => {
            "A request ahead of it failed to start, and needs hosts again.".to_owned()
        }
        MoveCause::BookingNeedsHosts => {
            "A booking has lost its hosts, and needs others.".to_owned()
        }
        MoveCause::ForcedExtension { reservation } => {
            format!("An admin has extended the reservation {reservation} by force.")
        }
        MoveCause::Overrun { reservation } => {
            format!("The reservation {reservation} was slow to start or to stop.")
        }
        MoveCause::LateStart => "A request could not be started when its turn came. If this \
                                 lasts, ask the operator to run `berth doctor`."
            .to_owned(),
        MoveCause::Ineligible(why) => reason(why).message,
        MoveCause::IneligibleLater {
            of_host,
            reason: why,
        } => format!(
            "{} At the next free time: {}",
            move_cause(of_host),
            reason(why).message
        ),
    }
}

pub(super) fn booking_error(error: &BookingError) -> (Code, String) {
    match error {
        BookingError::Past { start_at } => (
            Code::NotFree,
            format!(
                "Not booked: {} has passed. Give a time in the future.",
                utc(*start_at)
            ),
        ),
        BookingError::TooFarAhead { field, horizon } => {
            let hours = horizon.as_hours();
            let ahead = if hours > 0 && hours % 24 == 0 {
                counted(hours / 24, "day")
            } else {
                span(*horizon)
            };
            (
                Code::OverLimit,
                format!("{field} can be at most {ahead} ahead here. Ask again nearer the time."),
            )
        }
        BookingError::NotFree {
            start_at,
            first: None,
        } => (
            Code::NotFree,
            format!(
                "Not booked: it cannot be ready by {}, or by any later time that can be booked \
                 yet. Book less, or join the queue instead.",
                utc(*start_at)
            ),
        ),
        BookingError::TooMany { most } => (
            Code::OverLimit,
            format!(
                "Not booked: one user may have {most} bookings. Cancel one, or wait until one has \
                 started."
            ),
        ),
        BookingError::NotFree {
            start_at,
            first: Some(first),
        } => (
            Code::NotFree,
            format!(
                "Not booked: it cannot be ready by {}. The first time that would work is {}. Book \
                 that, or join the queue instead.",
                utc(*start_at),
                utc(*first)
            ),
        ),
        BookingError::Blocked(why) => (
            Code::NotFree,
            format!(
                "Not booked, and no later time is known to work. {}",
                reason(why)
            ),
        ),
        BookingError::TooManyHours {
            asked,
            booked,
            limit,
        } => (
            Code::OverLimit,
            format!(
                "Not booked: one user may have {limit} GPU-hours booked here. You have {booked}, \
                 and this needs {asked}. Book less, or cancel a booking."
            ),
        ),
    }
}

pub(super) fn alternative(alternative: &Alternative) -> String {
    match *alternative {
        Alternative::Shorter { lease } => format!("{} starts now", span(lease)),
        Alternative::Smaller {
            nodes: 1,
            gpu_count: 0,
        } => "1 host starts now".to_owned(),
        Alternative::Smaller {
            nodes: 1,
            gpu_count: 1,
        } => "1 GPU starts now".to_owned(),
        Alternative::Smaller {
            nodes: 1,
            gpu_count,
        } => format!("{} start now", counted(gpu_count, "GPU")),
        Alternative::Smaller { nodes, .. } => format!("{nodes} hosts start now"),
    }
}
