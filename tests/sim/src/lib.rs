//! The real engine over a table and a cluster in memory, with faults at every step.
//!
//! One seed decides the fleet, the messages, every delay and every fault. Time is simulated and
//! there is one thread, so a seed replays exactly.

pub mod calm;
pub mod released;

mod autoscaler;
mod bad_items;
mod bucket;
mod checker;
mod cluster;
mod job_pod;
mod kubelet;
mod link;
mod run;
mod sabotage;
mod sampler;
mod scenario;
mod table;
mod tallies;
mod trouble;
mod world;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use self::bucket::MemoryBucket;
pub use self::cluster::MemoryCluster;
pub use self::run::{Report, run};
pub use self::sabotage::Sabotage;
pub use self::table::MemoryTable;
pub use self::tallies::shortfalls;

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
