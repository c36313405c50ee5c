//! The `lab` suite. It is one binary, because each would link the AWS SDK again.
#![allow(clippy::unwrap_used)]

mod bad_items;
mod batches;
mod calendar;
mod cluster_contract;
mod commands;
mod dead_letters;
mod endings;
mod github_keys;
mod kubelet;
mod lasting_trouble;
mod messages;
mod repeats;
mod sandbox;
mod scheduling;
mod shared_cluster;
mod sign_in;
mod storm;
mod table_contract;
mod template;
mod troubles;
