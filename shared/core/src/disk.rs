//! Homes that outlive their reservations.

pub mod request;
mod state;

pub use self::state::{Disk, DiskTask, Fault, Resize, SeenVolume, State, Volume, loss};

#[cfg(test)]
mod tests;
