//! Turns [`crate::facts`] into codes and sentences. No other module of this crate words a refusal,
//! a wait reason, a warning or an event.
//!
//! A sentence names what happened, the cause and the way out. Each fact gets `note()`, `code()` and
//! `Display` here.

mod calendar;
mod efa;
mod event;
mod failure;
mod idle;
mod job;
mod lists;
mod notify;
mod obstacle;
mod refusal;
mod wait;
mod warning;

use std::error::Error;
use std::fmt;

pub use self::event::fate_of_files;
pub(crate) use self::notify::{ready_until, test};
use crate::facts::{
    Alternative, Code, EfaVerdict, Event, Failure, JobNews, NoEfa, Note, Obstacle, Progress,
    QuarantineCause, Refusal, WaitReason, Warning,
};

macro_rules! explained {
    ($($fact:ty => $explain:path),* $(,)?) => {$(
        impl $fact {
            /// The code and the sentence, as they are stored and sent to clients.
            pub fn note(&self) -> Note {
                $explain(self)
            }

            /// The stable code, for programs.
            pub fn code(&self) -> Code {
                self.note().code
            }
        }

        impl fmt::Display for $fact {
            fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
                formatter.write_str(&self.note().message)
            }
        }
    )*};
}

explained! {
    Refusal => refusal::refusal,
    WaitReason => wait::reason,
    Obstacle => obstacle::obstacle,
    Warning => warning::warning,
    Failure => failure::failure,
    Event => event::event,
    JobNews => job::news,
    EfaVerdict => efa::verdict,
}

impl Error for Refusal {}

impl fmt::Display for Alternative {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&calendar::alternative(self))
    }
}

impl fmt::Display for NoEfa {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&efa::no_efa(self))
    }
}

impl fmt::Display for Progress {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&failure::progress(self))
    }
}

impl fmt::Display for QuarantineCause {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&failure::quarantine_cause(self))
    }
}
