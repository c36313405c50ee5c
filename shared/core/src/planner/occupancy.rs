//! What is booked on each host of a pool, now and later.

use std::collections::HashMap;

use jiff::Timestamp;

use super::candidates::Candidate;
use super::sizing::{Share, Taken};
use super::timeline::{Second, Timeline};
use crate::pool::Pool;
use crate::reservation::{Seat, State, Summary};
use crate::resources::Resources;
use crate::settings::{Settings, Timing};

/// An allocation that is past its time still holds its hosts, so it is taken to end a little from
/// now.
pub(super) const OVERDUE_ALLOWANCE: Second = 30;

pub(super) struct Occupancy<'a> {
    pub now: Timestamp,
    timing: &'a Timing,
    /// By host and kind of device.
    timelines: HashMap<(&'a str, Option<&'a str>), Timeline>,
    taken: HashMap<&'a str, Taken>,
    changed_hosts: Vec<&'a str>,
    /// When the first of the allocations ends.
    pub first_release: Option<Second>,
}

impl<'a> Occupancy<'a> {
    pub fn empty(settings: &'a Settings, now: Timestamp) -> Self {
        Self {
            now,
            timing: &settings.timing,
            timelines: HashMap::new(),
            taken: HashMap::new(),
            changed_hosts: Vec::new(),
            first_release: None,
        }
    }

    /// Books the pool's present allocations, for users who hold their hosts for the part `used` of
    /// their leases.
    pub fn with_allocations(
        pool: &'a Pool,
        settings: &'a Settings,
        used: f64,
        now: Timestamp,
    ) -> Self {
        let mut occupancy = Self::empty(settings, now);
        for summary in pool.reservations.iter() {
            let Some(latest) = occupancy.released_at(summary) else {
                continue;
            };
            let unused = (summary.resources.lease.as_secs_f64() * (1.0 - used)) as Second;
            // One that has outlasted the usual share is taken to be halfway through the rest.
            let until = latest - unused.min((latest - now.as_second()) / 2);
            occupancy.first_release = Some(
                occupancy
                    .first_release
                    .map_or(until, |first| first.min(until)),
            );
            for (seat, since) in summary.former_seats() {
                let freed_at = occupancy.unless_overdue(since + settings.timing.teardown_allowance);
                let timeline = occupancy
                    .timelines
                    .entry((&seat.host, seat.device.as_deref()))
                    .or_default();
                timeline.book(
                    now.as_second(),
                    freed_at,
                    summary.resources.devices_per_host(),
                );
            }
            for seat in summary.seats() {
                let timeline = occupancy
                    .timelines
                    .entry((&seat.host, seat.device.as_deref()))
                    .or_default();
                timeline.book(now.as_second(), until, summary.resources.devices_per_host());
                if let Some(row) = settings.catalogue.get(&seat.instance_type) {
                    occupancy.taken.entry(&seat.host).or_default().add(
                        seat,
                        row,
                        &summary.resources,
                    );
                }
            }
        }
        occupancy
    }

    /// When its hosts are expected to be free again, if it holds any.
    pub fn released_at(&self, summary: &Summary) -> Option<Second> {
        let pods_stop_at = match &summary.state {
            State::Refused { .. }
            | State::Queued {
                releasing: None, ..
            }
            | State::Ended {
                releasing: None, ..
            } => {
                return None;
            }
            State::Preparing { allocation } => {
                let ready_at =
                    (allocation.granted_at + self.timing.startup_allowance).max(self.now);
                summary.resources.lease_end(ready_at)
            }
            State::Active { lease, .. } => lease.expires_at,
            State::Queued { queued_at, .. } => *queued_at,
            State::Ended { at, .. } => *at,
        };
        Some(self.unless_overdue(pods_stop_at + self.timing.teardown_allowance))
    }

    fn unless_overdue(&self, released_at: Timestamp) -> Second {
        let now = self.now.as_second();
        if released_at.as_second() > now {
            released_at.as_second()
        } else {
            now + OVERDUE_ALLOWANCE
        }
    }

    pub fn timeline(&self, candidate: &Candidate<'a>) -> &Timeline {
        self.timelines
            .get(&timeline_key(candidate))
            .unwrap_or(Timeline::EMPTY)
    }

    /// The CPU, memory and disk that a pod would get on this host now.
    pub fn share(&self, candidate: &Candidate, resources: &Resources) -> Option<Share> {
        let taken = self
            .taken
            .get(candidate.host.name.as_str())
            .copied()
            .unwrap_or_default();
        candidate.pod_size(resources).share(taken)
    }

    pub fn book_devices(&mut self, candidate: &Candidate<'a>, from: Second, until: Second) {
        self.timelines
            .entry(timeline_key(candidate))
            .or_default()
            .book(from, until, candidate.needed);
        self.changed_hosts.push(&candidate.host.name);
    }

    pub fn unbook_devices(&mut self, candidate: &Candidate<'a>, from: Second, until: Second) {
        self.timelines
            .entry(timeline_key(candidate))
            .or_default()
            .unbook(from, until, candidate.needed);
        self.changed_hosts.push(&candidate.host.name);
    }

    /// For a pod that starts now. Later pods are sized when their turn comes.
    pub fn book_share(&mut self, candidate: &Candidate<'a>, seat: &Seat, resources: &Resources) {
        self.taken
            .entry(&candidate.host.name)
            .or_default()
            .add(seat, candidate.row, resources);
        self.changed_hosts.push(&candidate.host.name);
    }

    /// The host of each change that was made after the allocations were entered, in order.
    pub fn changed_hosts(&self) -> &[&'a str] {
        &self.changed_hosts
    }
}

fn timeline_key<'a>(candidate: &Candidate<'a>) -> (&'a str, Option<&'a str>) {
    (&candidate.host.name, candidate.device_key())
}
