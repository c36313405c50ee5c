//! A time limit on paying for part of a group while the autoscaler cannot launch the rest.
//!
//! Placeholders keep the hosts that have arrived. After `timing.partial_group_limit` the request
//! withdraws them, so that the autoscaler can remove those hosts, and later asks again, perhaps in
//! another zone. Each pause is as long as the request has waited, so with the default it holds them
//! in hours 1, 3, 7 and 15, and then twice a day.

use jiff::{SignedDuration, Timestamp};

use super::outcome::NewHosts;
use crate::reservation::{PartialGroup, Summary};
use crate::settings::Timing;

const LONGEST_PAUSE: SignedDuration = SignedDuration::from_hours(12);

/// What the request's `partial_group` should be now, given what the plan asks of the autoscaler for
/// it.
pub fn next_partial_group(
    request: &Summary,
    asked: Option<&NewHosts>,
    timing: &Timing,
    now: Timestamp,
) -> Option<PartialGroup> {
    let limit = timing.partial_group_limit;
    match request.partial_group {
        released @ Some(PartialGroup::Released { until }) if now < until => released,
        _ if asked.is_none_or(|asked| asked.idle_hosts == 0) => None,
        held @ Some(PartialGroup::Held { since }) if now < since + limit => held,
        Some(PartialGroup::Held { .. }) => {
            let pause = request.time_in_queue(now).min(LONGEST_PAUSE).max(limit);
            Some(PartialGroup::Released { until: now + pause })
        }
        Some(PartialGroup::Released { .. }) | None => Some(PartialGroup::Held { since: now }),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::decide::Change;
    use crate::fixtures::{World, minutes};
    use crate::reservation::{Record, State};

    /// The hours of a day in which a group of two asks for hosts, if this many are there and no
    /// more ever come.
    fn hours_asked(hosts: usize) -> (Vec<i64>, Record) {
        let mut world = World::h100(hosts, "hosts.autoscaled = { 'p5.48xlarge' = 2 }");
        let mut record = world.request(json!({"nodes": 2}));
        record.summary.state = State::Queued {
            queued_at: world.now,
            releasing: None,
        };
        let mut hours = Vec::new();
        for hour in 1..=24 {
            let wait = world.plan().waits.remove(0);
            let next = next_partial_group(
                &record.summary,
                wait.new_hosts.as_ref(),
                &world.settings.timing,
                world.now,
            );
            if next != record.summary.partial_group {
                world.apply(&mut record, Change::PartialGroup(next));
            }
            world.pool.update(&record.summary);
            let wait = world.plan().waits.remove(0);
            assert_eq!(
                wait.new_hosts.is_none(),
                wait.reason.to_string().contains("asks again in"),
                "{wait:?}"
            );
            hours.extend(wait.new_hosts.map(|_| hour));
            world.now += minutes(60);
        }
        (hours, record)
    }

    #[test]
    fn half_a_group_is_held_for_an_hour_at_a_time_and_ever_more_seldom() {
        let (hours, record) = hours_asked(1);
        assert_eq!(hours, [1, 3, 7, 15]);
        assert!(
            record
                .history
                .last()
                .unwrap()
                .note
                .message
                .ends_with("again in 12h."),
            "{:?}",
            record.history
        );
    }

    #[test]
    fn a_group_that_holds_nothing_keeps_asking() {
        assert_eq!(hours_asked(0).0.len(), 24);
    }
}
