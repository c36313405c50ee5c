//! Which idle reservations keep somebody waiting.
//!
//! It plans as if all of them were gone, and then puts back each one without which those who gained
//! start just as soon. For example, A and B each hold half of one host, C holds half of another
//! that is otherwise busy, and someone waits for a whole host. A and B are needed together, and C
//! is put back.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use jiff::Timestamp;

use super::outcome::Plan;
use super::queue::plan;
use super::timeline::Second;
use crate::facts::Few;
use crate::ids::ReservationId;
use crate::pool::Pool;
use crate::reservation::{Ending, State, Summary};
use crate::settings::Settings;

/// Those of the idle reservations that are needed to start somebody sooner, each with the users who
/// would. Where either of two would do, the later in the list is chosen. `due_at` is the first time
/// at which any of them could be ended, so a request that starts by then gains nothing.
pub(crate) fn worth_reclaiming(
    idle: &[&Summary],
    due_at: Timestamp,
    pool: &Pool,
    settings: &Settings,
    now: Timestamp,
) -> BTreeMap<ReservationId, Few<String>> {
    let mut needed = BTreeMap::new();
    if idle.is_empty() || !pool.reservations.has_queue() || pool.is_inconsistent {
        return needed;
    }
    let as_it_is = plan(pool, settings, now);
    let present_starts = starts(&as_it_is, now);
    let mut trial = pool.clone();
    trial.calendar.slots = as_it_is.slots;
    for summary in idle {
        trial.update(&gone(summary, now));
    }
    // The trial frees hosts at once, where a reclaim takes time to stop their pods.
    let margin = settings.timing.teardown_allowance.as_secs();
    let mut gains = starts(&plan(&trial, settings, now), now);
    gains.retain(|id, start| match present_starts.get(id) {
        Some(present) => due_at.as_second().max(*start) + margin < *present,
        None => *start <= now.as_second(),
    });
    for summary in idle.iter().filter(|_| !gains.is_empty()) {
        trial.update(summary);
        let with_it = starts(&plan(&trial, settings, now), now);
        let is_delayed = |request: &&Summary| {
            let best = gains.get(&request.id);
            best.is_some_and(|best| {
                with_it
                    .get(&request.id)
                    .is_none_or(|start| *start > best + margin)
            })
        };
        let mut named = BTreeSet::new();
        let delayed = pool.reservations.queue().into_iter().filter(is_delayed);
        let users: Few<_> = delayed
            .map(|request| &request.user_id)
            .filter(|user| named.insert(*user))
            .cloned()
            .collect();
        if !users.is_empty() {
            trial.update(&gone(summary, now));
            needed.insert(summary.id.clone(), users);
        }
    }
    needed
}

/// When each request gets its hosts, if the plan says.
fn starts(plan: &Plan, now: Timestamp) -> HashMap<ReservationId, Second> {
    let mut starts = plan.earliest_starts.clone();
    starts.extend(
        plan.starts
            .iter()
            .map(|start| (start.id.clone(), now.as_second())),
    );
    starts
}

fn gone(summary: &Summary, now: Timestamp) -> Summary {
    let state = State::Ended {
        how: Ending::Expired,
        at: now,
        lease: None,
        releasing: None,
    };
    Summary {
        state,
        ..summary.clone()
    }
}
