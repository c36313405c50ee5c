//! The `fabric` suite: groups on real nodes, and DRA with the real scheduler.
#![allow(clippy::unwrap_used)]

mod dra;
mod groups;
mod nccl;
