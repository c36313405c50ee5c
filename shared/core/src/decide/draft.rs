//! A record while it is being changed, with the events so far.

use jiff::Timestamp;

use super::decision::{Decision, Effects};
use crate::facts::{Code, Event, Refusal, Warning};
use crate::ids::OwnerId;
use crate::reservation::{Ending, HistoryItem, Record};

const LONGEST_HISTORY: usize = 50;

pub(super) struct Draft {
    pub record: Record,
    pub now: Timestamp,
    events: Vec<(Event, Option<OwnerId>)>,
}

impl Draft {
    pub fn new(record: Record, now: Timestamp) -> Self {
        Self {
            record,
            now,
            events: Vec::new(),
        }
    }

    pub fn finish(self, effects: Effects) -> Decision {
        Decision {
            record: self.record,
            effects,
            events: self.events,
            at: self.now,
        }
    }

    /// Publishes an event that is not worth a place in the history.
    pub fn publish(&mut self, event: Event) {
        self.events.push((event, None));
    }

    /// Publishes an event and adds it to the history, which keeps its first item and its latest
    /// ones.
    pub fn log(&mut self, event: Event, by: Option<&OwnerId>) {
        let history = &mut self.record.history;
        if history.len() >= LONGEST_HISTORY {
            history.remove(1);
        }
        history.push(HistoryItem {
            at: self.now,
            by: by.cloned(),
            note: event.note(),
        });
        self.events.push((event, by.cloned()));
    }

    /// Logs a refused change. A client that keeps asking must not push the real events out of the
    /// history.
    pub fn log_refusal(&mut self, refusal: Refusal, by: &OwnerId) {
        let code = refusal.code();
        let history = &mut self.record.history;
        if let Some(index) = history
            .iter()
            .skip(1)
            .position(|item| item.note.code == code)
        {
            history.remove(index + 1);
        }
        self.log(Event::ChangeRefused(refusal), Some(by));
    }

    /// Warns the owner. A later restart or loss replaces the warning about the one before.
    pub fn warn(&mut self, warning: Warning) {
        self.warn_by(warning, None);
    }

    /// The same, for something that a person has done.
    pub fn warn_by(&mut self, warning: Warning, by: Option<&OwnerId>) {
        let note = warning.note();
        self.record
            .notices
            .retain(|earlier| earlier.code != note.code);
        self.record.notices.push(note);
        self.log(Event::Warned(warning), by);
    }

    /// Ends the reservation for good, with this event as the reason.
    pub fn end(&mut self, how: Ending, event: Event, by: Option<&OwnerId>) {
        let record = &mut self.record;
        record.summary.state = record.summary.state.ended(how, self.now);
        record.connection = None;
        record.summary.idle_warning = None;
        record.notices.retain(|notice| notice.code != Code::Idle);
        record.reason = Some(event.note());
        self.log(event, by);
    }

    /// Cancels the reservation, unless it has ended.
    pub fn cancel(&mut self, by: &OwnerId, reason: Option<String>) {
        if self.record.summary.ended_at().is_none() {
            let by_admin = *by != self.record.summary.owner;
            self.end(
                Ending::Cancelled,
                Event::Cancelled { by_admin, reason },
                Some(by),
            );
        }
    }
}
