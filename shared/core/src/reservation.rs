//! A reservation: its [`Summary`], which the planner reads, and its whole [`Record`].
//!
//! These types only describe a reservation. Changes to one are in [`crate::decide`].

mod allocation;
mod record;
mod state;
mod summary;

pub use self::allocation::{Allocation, Replacement, Seat};
pub use self::record::{Connection, Endpoint, HistoryItem, Record, Workload};
pub use self::state::{Ending, Lease, State};
pub use self::summary::{PartialGroup, Pause, Summary};
pub use crate::facts::Status;
