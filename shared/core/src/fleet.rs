//! The hardware: instance types in the [`catalogue`], and real nodes as [`host`]s.

pub mod block;
pub mod catalogue;
pub mod host;
pub mod image;
pub mod inventory;
pub mod mig;
pub mod taints;
pub mod topology;

mod grace;
