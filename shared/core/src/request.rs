//! What users send, read into typed commands. The queue, the API and gpu-dev all end here.

pub mod keys;

mod body;
mod command;
mod disks;
mod fields;
mod job;
mod json;
mod reserve;

pub use self::body::{AmendmentKind, Body, LARGEST_MESSAGE};
pub use self::command::{
    Amend, Amendment, Command, DEFAULT_LEASE, Message, Request, Reserve, Target,
};
pub use self::disks::DiskAction;
pub use self::job::{CancelJob, JobRequest, SubmitJob, checked_job_id};

#[cfg(test)]
mod tests;
