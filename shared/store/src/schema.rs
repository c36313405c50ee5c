//! The JSON form of everything that is stored, apart from the domain types.
//!
//! Each stored name is spelt out here, so renaming a Rust field never changes the format. A stored
//! name is never changed or removed. A new field needs `#[serde(default)]`, or is an `Option`, and
//! is skipped while it has its default, so that the previous version can still write the item
//! during a deploy.

mod activity;
mod allocation;
mod calendar;
mod disk;
mod event;
mod fleet;
mod health;
mod job;
mod metering;
mod notification;
mod persist;
mod record;
mod resources;
mod summary;
mod totals;

pub use self::persist::{Impossible, Persist, from_json, to_json};
