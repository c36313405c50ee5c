//! Who starts now, and why and until when the others wait.
//!
//! Leases have known ends, so every eligible request gets a slot on a timeline: the first gap that
//! holds it. Slots are stored, and each plan starts from them. So a later request starts early only
//! where it delays nobody, and a promised start moves later only when its slot cannot be kept.
//!
//! `queue` lists the steps. They use, from the bottom up:
//!
//! | Module | Answers |
//! |---|---|
//! | `timeline` | How many devices of one host are booked at each moment? |
//! | `occupancy` | The same for every host of the pool |
//! | `host_status` | Does this host take new reservations at all? |
//! | `candidates`, `downtime` | Which hosts could ever serve this hardware, and when not? |
//! | `gaps`, `gap_index`, `labels` | Where is the first gap that is long enough? |
//! | `nearness` | Which of the hosts that are free then are nearest each other? |
//! | `need`, `schedule` | Where and when does this request fit? |
//! | `sizing`, `seats` | What does each pod get of its host, and with which warnings? |
//! | `eligibility` | Do its quota, team, disk and fair share allow it a slot? |
//! | `slots` | Which stored slots hold, and which can move forward? |
//! | `settle`, `reasons` | Does it start? If not, why? |
//! | `autoscale`, `partial_group` | Which new hosts would serve it, and how long are they held? |
//! | `promises` | What is stored, and who must be told of a later start? |
//! | `forecast`, `alternatives` | When will it likely start, and what would start now? |
//!
//! `state` holds what the steps share, and `outcome` the types of the result. Four modules judge a
//! change against the plan:
//!
//! | Module | Answers |
//! |---|---|
//! | `new_booking` | Can this booking be kept without moving anyone's start? |
//! | `extension` | How much longer can this lease be? |
//! | `replacement` | Which hosts can take a group's lost members? |
//! | `reclaim` | Which idle reservations keep someone waiting? |

mod alternatives;
mod autoscale;
mod candidates;
mod downtime;
mod eligibility;
mod extension;
mod forecast;
mod gap_index;
mod gaps;
mod host_status;
mod images;
mod labels;
mod nearness;
mod need;
mod new_booking;
mod occupancy;
mod outcome;
mod partial_group;
mod prefetch;
mod promises;
mod queue;
mod reasons;
mod reclaim;
mod replacement;
mod schedule;
mod seats;
mod settle;
mod sizing;
mod slots;
mod state;
mod timeline;

pub(crate) use self::autoscale::autoscaled_type;
pub use self::downtime::{Downtime, downtime};
pub use self::eligibility::fair_share;
pub(crate) use self::extension::{extension_until_downtime, harmless_extension};
pub use self::host_status::{HostStatus, host_status};
pub(crate) use self::new_booking::{extension_within_booked_hours, slot_for_booking};
pub use self::outcome::{Move, NewHosts, Outcome, Plan, Start, Wait};
pub use self::partial_group::next_partial_group;
pub use self::prefetch::{NextOnHost, next_on_each_host};
pub use self::queue::{plan, plan_with_advice, plan_with_change, preview, probe};
pub(crate) use self::reclaim::worth_reclaiming;
pub(crate) use self::replacement::replacement_seats;

#[cfg(test)]
mod tests;
