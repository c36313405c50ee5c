//! The user's side of a job: its folder on the way out, and its logs and results on the way back.

pub mod destination;
pub mod draft;
pub mod file;
pub mod folder;
pub mod follow;
pub mod logs;
pub mod results;

mod left_out;

/// The folder in which results are put when they have no other place. It is never uploaded.
pub const RESULTS: &str = "berth-results";
