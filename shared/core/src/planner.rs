//! Who starts now, and why and until when the others wait.
//!
//! Leases have known ends, so every request can be laid on a timeline in arrival order, each in the
//! first gap that holds it. A later request can then start early only where it delays nobody.
//!
//! `queue` has the steps. It uses, from the bottom up:
//!
//! | Module | Answers |
//! |---|---|
//! | `timeline` | How many devices of one host are booked at each moment? |
//! | `bookings` | The same for every host of the pool |
//! | `candidates` | Which hosts could ever serve these resources? |
//! | `gaps`, `gap_index` | Where is the first gap that is long enough? |
//! | `schedule` | Where and when does this request fit, and with which seats? |
//! | `autoscale` | Which new hosts would serve it? |

mod autoscale;
mod bookings;
mod candidates;
mod extension;
mod gap_index;
mod gaps;
mod host_status;
mod outcome;
mod partial_group;
mod queue;
mod reasons;
mod schedule;
mod sizing;
mod timeline;

pub(crate) use self::autoscale::autoscaled_type;
pub(crate) use self::extension::harmless_extension;
pub use self::host_status::{HostStatus, host_status};
pub use self::outcome::{NewHosts, Outcome, Plan, Start, Wait};
pub use self::partial_group::next_partial_group;
pub use self::queue::{plan, probe};

#[cfg(test)]
mod tests;
