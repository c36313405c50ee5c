//! Where and when one kind of request fits, kept in step with the bookings.
//!
//! Looking at every host for every request would cost requests times hosts. So for each kind of
//! request (the same type, size and labels, but any lease) the index keeps each host's gaps: the
//! spans in which it has room for one more such pod. The gaps of a group of hosts are sorted by
//! start, and filed by length. To place a request is then to take the first gap that is long
//! enough, or for N nodes the first N that overlap for long enough. A booking changes the gaps of
//! only its own hosts, so only those are worked out again.
//!
//! For example, take whole-host requests, and hours from now:
//!
//! ```text
//! hour     0   1   2   3   4   5   6
//! host a   [busy   ]           [booked ...      gaps: 2 to 5
//! host b   [busy           ]                    gaps: 4 onwards
//! ```
//!
//! A 2-hour request takes a's gap, at hour 2. A 4-hour request never looks at that gap, which is
//! filed as too short, and starts on b at hour 4. A 1-hour request for both hosts starts at hour 4,
//! where the two gaps first overlap.

use std::cmp::Reverse;
use std::collections::HashMap;

use jiff::Timestamp;

use super::bookings::{Bookings, OVERDUE_ALLOWANCE};
use super::candidates::{Candidate, Candidates};
use super::gaps::{Cost, Gap, Gaps, first_together};
use super::timeline::Second;
use crate::efa;
use crate::reservation::Summary;
use crate::resources::Resources;

/// It serves every request that differs from `resources` only in its lease, its disk or the size of
/// its group.
pub(super) struct GapIndex<'a> {
    pub candidates: Candidates<'a>,
    resources: &'a Resources,
    /// A candidate's index and its group's index, by its host's name.
    indexes: HashMap<&'a str, (usize, usize)>,
    gaps_by_candidate: Vec<Vec<Gap>>,
    gaps_by_group: Vec<Gaps>,
    /// Devices, by candidate.
    free_now: Vec<u32>,
    vacancy: Option<Vacancy>,
    /// How many of the bookings' changes it has taken in.
    changes_seen: usize,
}

/// What is free at this moment, for telling a user why they wait.
pub(super) struct Vacancy {
    /// For each group, the hosts that have room.
    pub with_room: Vec<usize>,
    pub most_on_one_host: u32,
    pub is_all_closed: bool,
}

/// A start time, and the candidates that are free from then.
pub(super) struct Placement {
    pub start: Second,
    pub members: Vec<usize>,
}

/// What a request needs of a gap.
#[derive(Clone, Copy)]
pub(super) struct Need {
    pub length: Second,
    pub not_before: Option<Second>,
}

/// What a search does with the hosts on which the request has failed.
#[derive(Clone, Copy, PartialEq, Eq)]
enum FailedHosts {
    Excluded,
    AfterDelay,
}

impl<'a> GapIndex<'a> {
    pub fn new(
        candidates: Candidates<'a>,
        resources: &'a Resources,
        bookings: &Bookings<'a>,
    ) -> Self {
        let mut indexes = HashMap::new();
        for (group, members) in candidates.groups.iter().enumerate() {
            for &member in members {
                indexes.insert(candidates.hosts[member].host.name.as_str(), (member, group));
            }
        }
        let count = candidates.hosts.len();
        let mut index = Self {
            indexes,
            gaps_by_candidate: vec![Vec::new(); count],
            gaps_by_group: candidates.groups.iter().map(|_| Gaps::default()).collect(),
            free_now: vec![0; count],
            vacancy: None,
            changes_seen: bookings.changed_hosts().len(),
            resources,
            candidates,
        };
        for member in 0..count {
            index.refresh_host(&index.candidates.hosts[member].host.name, bookings);
        }
        index
    }

    /// Takes in what has been booked since the last call.
    pub fn catch_up(&mut self, bookings: &Bookings<'a>) {
        let changed = bookings.changed_hosts();
        for host in &changed[self.changes_seen..] {
            self.refresh_host(host, bookings);
        }
        self.changes_seen = changed.len();
    }

    fn refresh_host(&mut self, host: &str, bookings: &Bookings<'a>) {
        let Some(&(member, group)) = self.indexes.get(host) else {
            return;
        };
        let (free_now, new) = self.gaps_of(member, bookings);
        let old = std::mem::take(&mut self.gaps_by_candidate[member]);
        for gap in old.iter().filter(|gap| new.binary_search(gap).is_err()) {
            self.gaps_by_group[group].remove(gap);
        }
        for gap in new.iter().filter(|gap| old.binary_search(gap).is_err()) {
            self.gaps_by_group[group].insert(*gap);
        }
        self.gaps_by_candidate[member] = new;
        if self.free_now[member] != free_now {
            self.free_now[member] = free_now;
            self.vacancy = None;
        }
    }

    /// How many devices a candidate has free now, and its gaps in order.
    fn gaps_of(&self, member: usize, bookings: &Bookings<'a>) -> (u32, Vec<Gap>) {
        let candidate = &self.candidates.hosts[member];
        let now = bookings.now.as_second();
        let timeline = bookings.timeline(candidate);
        // Rounded down, a host that opens later in this very second would be lent while it is still
        // closed.
        let is_closed = candidate.opens_at > bookings.now;
        let opens_at = candidate
            .opens_at
            .as_second()
            .max(now + Second::from(is_closed));
        let free_now = if opens_at > now {
            0
        } else {
            candidate.capacity.saturating_sub(timeline.booked_at(now))
        };
        // Its devices are free, but the pods of other reservations have the CPU, the memory or the
        // last pod slot.
        let is_cramped =
            free_now >= candidate.needed && bookings.share(candidate, self.resources).is_none();
        let spans = if is_cramped {
            timeline.gaps(now + OVERDUE_ALLOWANCE, 0)
        } else {
            timeline.gaps(opens_at, candidate.capacity - candidate.needed)
        };
        let gaps = spans.map(|(start, end, booked)| {
            let cost = cost(
                candidate,
                self.resources,
                candidate.capacity - booked,
                end == Second::MAX,
            );
            Gap {
                start,
                cost,
                candidate: member,
                end,
            }
        });
        (free_now, gaps.collect())
    }

    /// The request's earliest placement.
    ///
    /// In a busy pool a faulty host is the only free one. So a request waits for any other host,
    /// however long, rather than go back to one that failed it.
    pub fn best_placement(&self, request: &Summary, need: Need) -> Option<Placement> {
        let elsewhere = self.first_placement(request, need, FailedHosts::Excluded);
        if elsewhere.is_some() || request.avoid.is_empty() {
            return elsewhere;
        }
        self.first_placement(request, need, FailedHosts::AfterDelay)
    }

    fn first_placement(
        &self,
        request: &Summary,
        need: Need,
        failed: FailedHosts,
    ) -> Option<Placement> {
        let groups = self.gaps_by_group.iter().zip(&self.candidates.groups);
        let choices = groups.filter_map(|(gaps, members)| {
            let found = self.first_in_group(gaps, request, need, failed)?;
            Some((found, members.len()))
        });
        let (mut gaps, _) = if request.resources.nodes > 1 {
            // The earliest, then the one with most EFA, then the smallest group, which leaves
            // larger ones whole.
            choices.min_by_key(|(gaps, group_size)| {
                let last = gaps.last()?;
                let efa = self.candidates.hosts[last.candidate].efa_devices();
                Some((last.start, Reverse(efa), *group_size))
            })?
        } else {
            choices.min()?
        };
        let start = gaps.last()?.start;
        gaps.sort_by_key(|gap| (gap.cost, gap.candidate));
        Some(Placement {
            start,
            members: gaps.iter().map(|gap| gap.candidate).collect(),
        })
    }

    fn first_in_group(
        &self,
        gaps: &Gaps,
        request: &Summary,
        need: Need,
        failed: FailedHosts,
    ) -> Option<Vec<Gap>> {
        let nodes = request.resources.nodes as usize;
        if need.not_before.is_none() && request.avoid.is_empty() {
            return first_together(gaps.holding(need.length), need.length, nodes);
        }
        // Few requests have failed before, so theirs can be the slow path.
        let adjusted = gaps
            .holding(need.length)
            .filter_map(|gap| self.after_failure(gap, request, need, failed));
        let mut adjusted: Vec<_> = adjusted.collect();
        adjusted.sort_unstable();
        first_together(adjusted.into_iter(), need.length, nodes)
    }

    /// What is left of a gap for a request that must wait for its old pods, or stay away from some
    /// hosts.
    fn after_failure(
        &self,
        mut gap: Gap,
        request: &Summary,
        need: Need,
        failed: FailedHosts,
    ) -> Option<Gap> {
        let host = &self.candidates.hosts[gap.candidate].host.name;
        if let Some(avoided_until) = request.avoid.get(host) {
            if failed == FailedHosts::Excluded {
                return None;
            }
            gap.cost.failed_here = true;
            gap.start = gap.start.max(avoided_until.as_second());
        }
        gap.cost.failed_here |= request
            .pause
            .as_ref()
            .is_some_and(|pause| pause.tried_hosts.contains(host));
        if let Some(not_before) = need.not_before {
            gap.start = gap.start.max(not_before);
        }
        (gap.length() >= need.length).then_some(gap)
    }

    /// The candidates, and what is free on them now.
    pub fn vacancy(&mut self, now: Timestamp) -> (&Candidates<'a>, &Vacancy) {
        let vacancy = self
            .vacancy
            .get_or_insert_with(|| Vacancy::count(&self.candidates, &self.free_now, now));
        (&self.candidates, vacancy)
    }
}

impl Vacancy {
    fn count(candidates: &Candidates, free_now: &[u32], now: Timestamp) -> Self {
        let has_room = |&&member: &&usize| free_now[member] >= candidates.hosts[member].needed;
        Self {
            with_room: candidates
                .groups
                .iter()
                .map(|members| members.iter().filter(has_room).count())
                .collect(),
            most_on_one_host: free_now.iter().copied().max().unwrap_or_default(),
            is_all_closed: candidates
                .hosts
                .iter()
                .all(|candidate| candidate.opens_at > now),
        }
    }
}

fn cost(candidate: &Candidate, resources: &Resources, free: u32, is_open_ended: bool) -> Cost {
    let Candidate { host, row, .. } = candidate;
    let expected = efa::expected_efa(row, resources);
    let granted = candidate.efa_devices().unwrap_or_default();
    Cost {
        failed_here: false,
        may_share_gpus: row.gpus > 0 && host.other_holder.is_some(),
        breaks_a_whole_host: free == row.gpus,
        left_over: free - candidate.needed,
        lacks_some_efa: granted < expected,
        lacks_all_efa: granted < expected && granted == 0,
        efa_missing: expected - granted,
        lacks_hugepages: candidate.efa.is_some_and(|grant| grant.hugepages_mib == 0),
        efa_left_idle: if host.efa.total <= row.efa {
            host.efa.free() - granted
        } else {
            0
        },
        vcpus: row.vcpus,
        is_open_ended,
    }
}
