//! The changes by which a lost member of a group comes back. It counts as lost until it is ready.

use std::collections::BTreeMap;

use super::change::Checked;
use super::draft::Draft;
use crate::facts::{Code, Event, Failure, Warning, keep_each_kind};
use crate::ids::OwnerId;
use crate::reservation::{Record, Replacement, Seat, State};

/// A group can replace members without end, and its record must stay small.
const MOST_WARNINGS: usize = 40;

/// Each member keeps its port, since its Service and its kind of network stay.
pub(super) fn begin(
    draft: &mut Draft,
    seats: BTreeMap<u32, Seat>,
    warnings: &[Warning],
    by: &OwnerId,
) {
    let record = &mut draft.record;
    let State::Active { allocation, .. } = &mut record.summary.state else {
        return;
    };
    let members = seats
        .iter()
        .map(|(&rank, seat)| (rank, seat.host.clone()))
        .collect();
    for (rank, seat) in seats {
        let Some(held) = allocation.seats.get_mut(rank as usize) else {
            continue;
        };
        if let Some(endpoint) = record
            .connection
            .as_mut()
            .and_then(|connection| connection.endpoints.get_mut(rank as usize))
        {
            endpoint.address.clone_from(&seat.address);
        }
        let former = Some(std::mem::replace(held, seat));
        allocation.replacements.insert(
            rank,
            Replacement {
                former,
                since: draft.now,
            },
        );
        allocation.restarts.remove(&rank);
    }
    add_warnings(record, warnings);
    draft.log(Event::Replacing { members }, Some(by));
}

pub(super) fn free_former_seat(draft: &mut Draft, rank: u32) {
    if let State::Active { allocation, .. } = &mut draft.record.summary.state
        && let Some(replacement) = allocation.replacements.get_mut(&rank)
    {
        *replacement = Replacement {
            former: None,
            since: draft.now,
        };
    }
}

pub(super) fn finish(draft: &mut Draft, rank: u32, checked: Checked) {
    let record = &mut draft.record;
    let State::Active { allocation, .. } = &mut record.summary.state else {
        return;
    };
    let (Some(_), Some(seat)) = (
        allocation.replacements.remove(&rank),
        allocation.seats.get(rank as usize),
    ) else {
        return;
    };
    allocation.lost.remove(&rank);
    if allocation.lost.is_empty() {
        record
            .notices
            .retain(|notice| notice.code != Code::MemberLost);
    }
    let host = seat.host.clone();
    add_warnings(record, &checked.warnings);
    // One member's pass does not clear a doubt about another.
    if record
        .efa_verdict
        .as_ref()
        .is_none_or(|verdict| verdict.code == Code::EfaPassed)
    {
        record.efa_verdict = checked.verdict.map(|verdict| verdict.note());
    }
    draft.log(Event::Replaced { rank, host }, None);
}

fn add_warnings(record: &mut Record, warnings: &[Warning]) {
    let mut notes = std::mem::take(&mut record.attempt_warnings);
    for note in warnings.iter().map(Warning::note) {
        if !notes.contains(&note) {
            notes.push(note);
        }
    }
    record.attempt_warnings = keep_each_kind(notes, MOST_WARNINGS, |note| note.code);
}

/// The member stays lost, on its new seat. The next replacement prefers another host.
pub(super) fn fail(draft: &mut Draft, rank: u32, cause: Failure) {
    let summary = &mut draft.record.summary;
    if let State::Active { allocation, .. } = &mut summary.state
        && allocation.replacements.remove(&rank).is_some()
    {
        let seat = allocation.seats.get(rank as usize);
        summary
            .avoid
            .extend(seat.map(|seat| (seat.host.clone(), draft.now)));
        draft.warn(Warning::ReplacementFailed { rank, cause });
    }
}
