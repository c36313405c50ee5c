//! berth's decisions, as pure functions: no I/O, clock, AWS SDK or Kubernetes client.
//!
//! A [`request`] is parsed and becomes a [`reservation`]. The [`planner`] lays the reservations of
//! a [`pool`] on a timeline of its hosts, and asks [`efa`] what each pod gets. [`lifecycle`] reads
//! the pods and names the next step. Every change to a reservation goes through [`decide`].
//! Decisions state [`facts`], and [`explain`] alone turns facts into sentences.
//!
//! Each group below imports only from itself and the groups above it, and no two modules import
//! each other. A test checks that.

// Vocabulary.
pub mod explain;
pub mod facts;
pub mod ids;
pub mod names;
pub mod text;

// What the operator has.
pub mod fleet;
pub mod identity;
pub mod settings;
pub mod variables;

// What users ask for, and what they hold.
pub mod activity;
pub mod disk;
pub mod efa;
pub mod job;
pub mod notification;
pub mod pool;
pub mod request;
pub mod reservation;
pub mod resources;
pub mod teams;

// Decisions.
pub mod decide;
pub mod lifecycle;
pub mod people;
pub mod planner;

// Reports and samples.
pub mod availability;
pub mod health;
pub mod limits;
pub mod metrics;
pub mod sample;
pub mod usage;

#[cfg(test)]
mod fixtures;
