//! The one way in which a reservation comes to be, or changes.
//!
//! [`intake`] makes a record from a submission, and [`decide`] applies a [`Change`] to a record.
//! Both return a [`Decision`]: the new record, its effects on capacity, quota and disks, and its
//! events. Nothing else can make a `Decision`, and the store commits nothing else, so the
//! functions, dry runs and `berth plan` cannot differ.

pub mod amend;
pub mod job;
pub mod sharing;

mod change;
mod decision;
mod draft;
mod failed_attempt;
mod fingerprint;
mod idle;
mod intake;
mod job_try;
mod outbox;
mod replacement;
mod transitions;
mod validate;

pub use self::change::{Change, Checked};
pub use self::decision::{CapacityEffect, Decision, DiskEffect, Effects, QuotaEffect};
pub use self::failed_attempt::{Blame, FailedAttempt};
pub use self::idle::IdleStep;
pub use self::intake::{Lookups, Submission, intake, queued_summary};
pub use self::outbox::{EventNumber, PublishedEvent};
pub use self::transitions::{admit, decide};
pub use self::validate::resources_for;
