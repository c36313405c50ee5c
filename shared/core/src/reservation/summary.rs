//! The part of a reservation that planning needs and that anyone may see.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};

use super::allocation::{Allocation, Seat};
use super::state::State;
use crate::activity::{Activity, IdleWarning, Keep};
use crate::disk::Volume;
use crate::facts::{Note, Status};
use crate::ids::{DiskId, HostName, OwnerId, PoolName, ReservationId};
use crate::job::JobTry;
use crate::resources::Resources;
use crate::settings::Limits;

/// While a reservation is live, its pool holds a copy of this.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Summary {
    pub id: ReservationId,
    pub owner: OwnerId,
    pub user_id: String,
    pub name: Option<String>,
    /// Requests that become eligible together get their slots in this order.
    pub created_at: Timestamp,
    pub state: State,
    pub resources: Resources,
    /// Attempts at starting, the current one included.
    pub attempts: u32,
    /// Attempts that failed for a fault of the installation. They do not count against the request.
    pub excused_attempts: u32,
    /// Set from such a failure until the request gets further.
    pub pause: Option<Pause>,
    pub partial_group: Option<PartialGroup>,
    /// Hosts on which it failed. It goes back to one only if no other could ever serve it, and not
    /// before this time.
    pub avoid: BTreeMap<HostName, Timestamp>,
    /// Counts the changes that the pods must be told of: new keys, a new end or a notice.
    pub shell_revision: u32,
    /// When an admin last moved it to the front of the queue.
    pub promoted_at: Option<Timestamp>,
    /// It was extended by force, so those that it delays are told that an admin did it.
    pub has_forced_extension: bool,
    pub job: Option<JobTry>,
    /// What its share of its hosts costs for an hour, in millionths, at the prices of its grant.
    pub price_micros: Option<u64>,
    /// How much an admin has cut from its lease.
    pub shortened_by: SignedDuration,
    /// The start or the end of which its owner was last reminded.
    pub reminded_of: Option<Timestamp>,
    /// Absent until its pods' first samples have been read.
    pub activity: Option<Activity>,
    pub idle_warning: Option<IdleWarning>,
    pub keep: Option<Keep>,
    /// Users with whom it is shared. They see it, and may add their own keys.
    pub guests: BTreeSet<OwnerId>,
}

/// A wait for the operator to fix the installation.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pause {
    /// When the first of an unbroken run of pauses began.
    pub first_paused_at: Timestamp,
    /// When the request is tried again.
    pub until: Timestamp,
    pub cause: String,
    /// The latest hosts tried. The next try prefers another that is free as soon, in case the blame
    /// was wrong.
    pub tried_hosts: Vec<HostName>,
}

/// The state of a queued group for which an autoscaler has launched only some hosts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PartialGroup {
    Held { since: Timestamp },
    Released { until: Timestamp },
}

impl PartialGroup {
    /// How long until the request asks for new hosts again, if it has stopped.
    pub fn pause_left(self, now: Timestamp) -> Option<SignedDuration> {
        match self {
            Self::Released { until } if now < until => Some(until.duration_since(now)),
            Self::Released { .. } | Self::Held { .. } => None,
        }
    }
}

impl Summary {
    pub fn status(&self) -> Status {
        self.state.status()
    }

    /// The hosts that it holds, whether it uses them or is releasing them.
    pub fn allocation(&self) -> Option<&Allocation> {
        self.state.allocation()
    }

    pub fn started_at(&self) -> Option<Timestamp> {
        self.state.lease().map(|lease| lease.started_at)
    }

    pub fn expires_at(&self) -> Option<Timestamp> {
        self.state.lease().map(|lease| lease.expires_at)
    }

    pub fn ended_at(&self) -> Option<Timestamp> {
        self.state.ended_at()
    }

    /// Its pool. A request that was refused has none.
    pub fn pool(&self) -> Option<&PoolName> {
        match self.state {
            State::Refused { .. } => None,
            _ => Some(&self.resources.kind.pool),
        }
    }

    /// Whether its pool still has to know of it.
    pub fn is_live(&self) -> bool {
        self.ended_at().is_none() || self.allocation().is_some()
    }

    /// Whether the pods of this attempt should exist. Once false for an attempt, it is false for
    /// ever.
    pub fn wants_pods(&self, attempt: u32) -> bool {
        attempt == self.attempts && self.state.allocation_in_use().is_some()
    }

    /// Whether it holds hosts only until its pods are gone.
    pub fn is_releasing(&self) -> bool {
        self.allocation().is_some() && self.state.allocation_in_use().is_none()
    }

    /// The seats that it holds.
    pub fn seats(&self) -> &[Seat] {
        self.allocation()
            .map_or(&[], |allocation| &allocation.seats)
    }

    /// The other hosts that it holds, until the pods of members that are being replaced are gone.
    /// Each comes with the time at which its replacement began.
    pub fn former_seats(&self) -> impl Iterator<Item = (&Seat, Timestamp)> {
        let replacements = self
            .allocation()
            .into_iter()
            .flat_map(|allocation| allocation.replacements.values());
        let former = replacements
            .filter_map(|replacement| Some((replacement.former.as_ref()?, replacement.since)));
        former.filter(|(former, _)| self.seats().iter().all(|seat| seat.host != former.host))
    }

    /// Whether a lost member's replacement is starting.
    pub fn is_replacing(&self) -> bool {
        matches!(&self.state, State::Active { allocation, .. } if !allocation.replacements.is_empty())
    }

    /// Whether this pod of a replacement may start.
    pub fn awaits_replacement(&self, rank: u32, generation: u32) -> bool {
        let State::Active { allocation, .. } = &self.state else {
            return false;
        };
        allocation
            .replacements
            .get(&rank)
            .is_some_and(|replacement| replacement.former.is_none())
            && allocation
                .seats
                .get(rank as usize)
                .is_some_and(|seat| seat.generation == generation)
    }

    /// The disk that it asks for.
    pub fn disk_id(&self) -> Option<DiskId> {
        Some(DiskId {
            owner: self.owner.clone(),
            name: self.resources.disk.clone()?,
        })
    }

    /// The volume that it holds.
    pub fn home(&self) -> Option<&Volume> {
        self.allocation()?.home.as_ref()
    }

    /// How long it has been in the queue since it arrived or its last attempt failed.
    pub(crate) fn time_in_queue(&self, now: Timestamp) -> SignedDuration {
        match self.state {
            State::Queued { queued_at, .. } => now.duration_since(queued_at),
            _ => SignedDuration::ZERO,
        }
    }

    /// When it fails for having waited too long, while it is queued. A wait for its own `start_at`
    /// or `not_before` does not count.
    pub fn gives_up_at(&self, limits: &Limits) -> Option<Timestamp> {
        let State::Queued { queued_at, .. } = self.state else {
            return None;
        };
        // Retries while it is paused are part of one wait.
        let since = self
            .pause
            .as_ref()
            .map_or(queued_at, |pause| pause.first_paused_at);
        Some(since.max(self.resources.start.earliest().unwrap_or(since)) + limits.longest_wait)
    }

    /// Whether it is a booking that has yet to get its hosts.
    pub fn is_waiting_booking(&self) -> bool {
        self.status() == Status::Queued && self.resources.start.booked().is_some()
    }

    /// What is left of its lease. A booking that has yet to start has a limit of its own instead.
    pub fn gpu_hours_against_share(&self, now: Timestamp) -> f64 {
        match &self.state {
            State::Queued { .. } if self.is_waiting_booking() => 0.0,
            State::Queued { .. } | State::Preparing { .. } => self.resources.gpu_hours(),
            State::Active { lease, .. } => self
                .resources
                .gpu_hours_in(lease.expires_at.duration_since(now))
                .max(0.0),
            State::Refused { .. } | State::Ended { .. } => 0.0,
        }
    }

    /// What keeps it from being usable, while it is active.
    pub fn problems(&self) -> &[Note] {
        match &self.state {
            State::Active { allocation, .. } => &allocation.problems,
            _ => &[],
        }
    }

    /// For how much of this period its user had the hosts.
    pub fn time_held(&self, from: Timestamp, until: Timestamp) -> SignedDuration {
        let Some(start) = self.started_at() else {
            return SignedDuration::ZERO;
        };
        let end = self.ended_at().map_or(until, |end| end.min(until));
        end.duration_since(start.max(from))
            .max(SignedDuration::ZERO)
    }

    /// What it costs for an hour, if its hosts had a price when it got them.
    pub fn price(&self) -> Option<f64> {
        self.price_micros.map(|micros| micros as f64 / 1e6)
    }

    /// Its activity so far, once its lease has begun.
    pub fn activity_so_far(&self) -> Option<Activity> {
        self.activity
            .or(self.started_at().map(Activity::starting_at))
    }

    /// What it holds against its owner's quota, in sevenths of a GPU.
    pub fn held_slices(&self) -> u32 {
        if self.allocation().is_some() {
            self.resources.slices()
        } else {
            0
        }
    }

    /// What a grant would add to that, once the pods of any earlier attempt are gone.
    pub fn slices_to_come(&self) -> u32 {
        self.resources.slices() - self.held_slices()
    }

    /// This summary with a longer lease.
    pub(crate) fn extended(&self, by: SignedDuration) -> Self {
        let mut summary = self.clone();
        summary.resources.lease += by;
        if let State::Active { lease, .. } = &mut summary.state {
            lease.expires_at += by;
        }
        summary
    }
}
