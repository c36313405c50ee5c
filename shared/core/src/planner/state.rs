//! What the planner's steps share.

use std::collections::HashMap;

use jiff::{SignedDuration, Timestamp};

use super::autoscale::Autoscale;
use super::eligibility::{Eligibility, Span};
use super::need::Need;
use super::outcome::Plan;
use super::schedule::{Placement, Schedule};
use super::timeline::Second;
use crate::facts::{MoveCause, WaitReason};
use crate::ids::{HostName, ReservationId};
use crate::pool::Pool;
use crate::settings::Settings;

/// A `not_before` gets no slot earlier than this, or it would be a booking without a booking's
/// limits.
const LONGEST_NOTICE: SignedDuration = SignedDuration::from_hours(24);

/// A pool's timeline, with the requests that have been placed so far.
pub(super) struct Planner<'a> {
    pub pool: &'a Pool,
    pub settings: &'a Settings,
    pub now: Timestamp,
    pub schedule: Schedule<'a>,
    pub eligibility: Eligibility<'a>,
    pub autoscale: Autoscale<'a>,
    pub placed: Vec<Placed<'a>>,
    /// Why something has been put in the way of each host's later slots.
    pub disturbed: HashMap<HostName, MoveCause>,
    /// Why each request's stored slot could not be kept as it was.
    pub move_causes: HashMap<&'a ReservationId, MoveCause>,
    pub plan: Plan,
}

/// A request that has a slot in this plan.
pub(super) struct Placed<'a> {
    pub need: Need<'a>,
    pub placement: Placement,
    pub eligible_at: Timestamp,
    pub doubt: Option<Doubt>,
}

/// A slot whose hosts cannot all be counted on. The others stay booked for it meanwhile.
pub(super) struct Doubt {
    pub since: Timestamp,
    pub hosts: Vec<HostName>,
    /// It is no longer worth waiting for those hosts.
    pub is_expired: bool,
}

/// What a request without a slot can have.
pub(super) enum Proposal {
    Slot(Placement),
    /// It would wait whatever hosts were free.
    Ineligible(WaitReason),
    /// It is promised nothing, but may start now where that delays nobody.
    NotItsTurn(WaitReason),
    NoGap,
}

impl<'a> Planner<'a> {
    pub fn new(pool: &'a Pool, settings: &'a Settings, now: Timestamp) -> Self {
        let schedule = Schedule::with_allocations(pool, settings, now);
        Self {
            pool,
            settings,
            now,
            eligibility: Eligibility::new(pool, settings, &schedule.occupancy),
            schedule,
            autoscale: Autoscale::new(pool, settings, now),
            placed: Vec::new(),
            disturbed: HashMap::new(),
            move_causes: HashMap::new(),
            plan: Plan::default(),
        }
    }

    /// This changes nothing for later requests; it only fills caches.
    pub fn propose(&mut self, need: Need<'a>) -> Proposal {
        let request = need.request;
        if need.is_fixed {
            return Proposal::Ineligible(WaitReason::BookingWithoutHosts);
        }
        if let Some(time) = request
            .resources
            .start
            .not_before()
            .filter(|&time| time > self.now + LONGEST_NOTICE)
        {
            return Proposal::Ineligible(WaitReason::NotBefore { time });
        }
        if let Some(reason) = self.eligibility.obstacle(request, Span::unplaced(&need)) {
            return Proposal::Ineligible(reason);
        }
        let Some(placement) = self.schedule.find_gap(need) else {
            return Proposal::NoGap;
        };
        if let Some(reason) = self.eligibility.obstacle(request, placement.span(&need)) {
            return Proposal::Ineligible(reason);
        }
        match self.eligibility.check_turn(request) {
            Some(reason) => Proposal::NotItsTurn(reason),
            None => Proposal::Slot(placement),
        }
    }

    /// Takes the slot from the timeline, and from its owner's quota, disk and share.
    pub fn place(
        &mut self,
        need: Need<'a>,
        placement: Placement,
        eligible_at: Timestamp,
        doubt: Option<Doubt>,
    ) {
        self.schedule.book(&placement);
        self.eligibility.add(need.request, placement.span(&need));
        self.placed.push(Placed {
            need,
            placement,
            eligible_at,
            doubt,
        });
    }

    pub fn second(&self) -> Second {
        self.now.as_second()
    }
}
