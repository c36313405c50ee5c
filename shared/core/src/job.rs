//! A job: a command, its files and its results.
//!
//! A job has one task, or one for each index of its array. Each try of each task is an ordinary
//! reservation. These types only describe a job. Changes to one are in [`crate::decide::job`].

pub mod objects;

mod array;
mod program;
mod progress;

pub use self::array::Array;
pub use self::program::{Folder, Program, command_line};
pub use self::progress::{
    Cancel, Job, JobState, JobTry, OpenTask, Phase, Retries, StoredResults, Try,
};
pub use crate::facts::Tally;
