//! Text output for reservations and jobs.

pub mod card;
pub mod job;
pub mod progress;
pub mod words;
