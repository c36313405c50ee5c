//! Where and when one kind of request fits, kept in step with the occupancy.
//!
//! Looking at every host for every request would cost requests times hosts. So for each kind of
//! request (the same type and size, but any lease) the index keeps each host's gaps: the
//! spans in which it has room for one more such pod. The gaps of a group of hosts are sorted by
//! start, and filed by length. To place a request is then to take the first gap that is long
//! enough, or for N nodes the first N that overlap for long enough. A placement changes the gaps of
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

mod placing;

use std::cell::OnceCell;
use std::collections::HashMap;

use fixedbitset::FixedBitSet;
use jiff::Timestamp;

use super::candidates::{Candidate, Candidates};
use super::downtime;
use super::gaps::{Cost, Gap, Gaps};
use super::images::ImageIndex;
use super::labels::LabelIndex;
use super::nearness::Topology;
use super::need::Need;
use super::occupancy::{OVERDUE_ALLOWANCE, Occupancy};
use super::timeline::Second;
use crate::efa;
use crate::resources::Resources;

/// Up to this many hosts with a request's labels are looked at one by one. With more, one of them
/// soon comes up among the sorted gaps.
const FEW_HOSTS: usize = 8;

/// It serves every request for the same hardware, whatever its lease, labels or number of nodes.
pub(super) struct GapIndex<'a> {
    pub candidates: Candidates<'a>,
    hardware: Resources,
    /// A candidate's index and its group's index, by its host's name.
    indexes: HashMap<&'a str, (usize, usize)>,
    gaps_by_candidate: Vec<Vec<Gap>>,
    gaps_by_group: Vec<Gaps>,
    members_by_group: Vec<FixedBitSet>,
    labels: OnceCell<LabelIndex<'a>>,
    images: OnceCell<ImageIndex>,
    topology: Topology<'a>,
    /// Devices, by candidate.
    free_now: Vec<u32>,
    has_free_devices: FixedBitSet,
    /// For requests without labels.
    vacancy: Option<Vacancy>,
    /// How many of the occupancy's changes it has taken in.
    changes_seen: usize,
}

/// What is free at this moment, for telling a user why they wait.
#[derive(Clone)]
pub(super) struct Vacancy {
    /// For each group, the hosts that have room.
    pub with_room: Vec<usize>,
    pub most_on_one_host: u32,
    pub is_all_closed: bool,
    /// Every host that has room has downtime ahead.
    pub is_all_closing: bool,
}

impl<'a> GapIndex<'a> {
    pub fn new(candidates: Candidates<'a>, hardware: Resources, occupancy: &Occupancy<'a>) -> Self {
        let mut indexes = HashMap::new();
        for (group, members) in candidates.groups.iter().enumerate() {
            for &member in members {
                indexes.insert(candidates.hosts[member].host.name.as_str(), (member, group));
            }
        }
        let count = candidates.hosts.len();
        let as_bits = |members: &Vec<usize>| members.iter().copied().collect();
        let mut index = Self {
            indexes,
            gaps_by_candidate: vec![Vec::new(); count],
            gaps_by_group: candidates.groups.iter().map(|_| Gaps::default()).collect(),
            members_by_group: candidates.groups.iter().map(as_bits).collect(),
            labels: OnceCell::new(),
            images: OnceCell::new(),
            topology: Topology::new(&candidates.hosts),
            free_now: vec![0; count],
            has_free_devices: FixedBitSet::with_capacity(count),
            vacancy: None,
            changes_seen: occupancy.changed_hosts().len(),
            hardware,
            candidates,
        };
        for member in 0..count {
            index.refresh_host(&index.candidates.hosts[member].host.name, occupancy);
        }
        index
    }

    /// Takes in what has been booked since the last call.
    pub fn catch_up(&mut self, occupancy: &Occupancy<'a>) {
        let mut changed = occupancy.changed_hosts()[self.changes_seen..].to_vec();
        self.changes_seen += changed.len();
        // A host's name is always the same `str`, so its address will do to find repeats.
        changed.sort_unstable_by_key(|host| host.as_ptr());
        changed.dedup_by_key(|host| host.as_ptr());
        for host in changed {
            self.refresh_host(host, occupancy);
        }
    }

    fn refresh_host(&mut self, host: &str, occupancy: &Occupancy<'a>) {
        let Some(&(member, group)) = self.indexes.get(host) else {
            return;
        };
        let (free_now, new) = self.gaps_of(member, occupancy);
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
            self.has_free_devices.set(member, free_now > 0);
            self.vacancy = None;
        }
    }

    /// How many devices a candidate has free now, and its gaps in order.
    fn gaps_of(&self, member: usize, occupancy: &Occupancy<'a>) -> (u32, Vec<Gap>) {
        let candidate = &self.candidates.hosts[member];
        let now = occupancy.now.as_second();
        let timeline = occupancy.timeline(candidate);
        // Rounded down, a host that opens later in this very second would be lent while it is still
        // closed.
        let is_closed = candidate.opens_at > occupancy.now;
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
            free_now >= candidate.needed && occupancy.share(candidate, &self.hardware).is_none();
        let spans = if is_cramped {
            timeline.gaps(now + OVERDUE_ALLOWANCE, 0)
        } else {
            timeline.gaps(opens_at, candidate.capacity - candidate.needed)
        };
        let gap = |start, end, booked: u32| Gap {
            start,
            cost: cost(
                candidate,
                &self.hardware,
                candidate.capacity - booked,
                end == Second::MAX,
            ),
            candidate: member,
            end,
        };
        let mut gaps = Vec::new();
        for (start, end, booked) in spans {
            if candidate.downtime.is_empty() {
                gaps.push(gap(start, end, booked));
            } else {
                let parts = downtime::outside(&candidate.downtime, start, end);
                gaps.extend(
                    parts
                        .into_iter()
                        .map(|(start, end)| gap(start, end, timeline.booked_at(start))),
                );
            }
        }
        (free_now, gaps)
    }

    /// One candidate's gaps as they are now, whether or not the index has caught up.
    pub fn spans(&self, member: usize, occupancy: &Occupancy<'a>) -> Vec<(Second, Second)> {
        let (_, gaps) = self.gaps_of(member, occupancy);
        gaps.iter().map(|gap| (gap.start, gap.end)).collect()
    }

    /// The host's position among the candidates, if it suits the request.
    pub fn member(&self, host: &str, need: Need) -> Option<usize> {
        let &(member, _) = self.indexes.get(host)?;
        let host = self.candidates.hosts[member].host;
        need.resources.is_selected(host).then_some(member)
    }

    pub fn are_one_group(&self, members: &[usize]) -> bool {
        let has_all = |group: &FixedBitSet| members.iter().all(|&member| group.contains(member));
        members.len() < 2 || self.members_by_group.iter().any(has_all)
    }

    /// The candidates that the request's labels and names select. `None` stands for all.
    fn selection(&self, need: Need) -> Option<FixedBitSet> {
        let labels = &need.resources.node_labels;
        let index = || {
            self.labels
                .get_or_init(|| LabelIndex::new(&self.candidates.hosts))
        };
        let names = &need.resources.host_names;
        if names.is_empty() {
            return (!labels.is_empty()).then(|| index().select(labels));
        }
        Some(
            names
                .iter()
                .filter_map(|name| self.member(name, need))
                .collect(),
        )
    }

    /// How many hosts of each group have the request's labels.
    pub fn group_sizes(&self, need: Need) -> Vec<usize> {
        let selection = self.selection(need);
        let size = |members: &FixedBitSet| match &selection {
            Some(selection) => members.intersection_count(selection),
            None => members.count_ones(..),
        };
        self.members_by_group.iter().map(size).collect()
    }

    /// A group's gaps of at least this length on the selected hosts, the best first.
    fn gaps<'s>(
        &'s self,
        group: usize,
        selection: Option<&'s FixedBitSet>,
        length: Second,
    ) -> Box<dyn Iterator<Item = Gap> + 's> {
        let all = &self.gaps_by_group[group];
        let Some(selection) = selection else {
            return Box::new(all.holding(length));
        };
        let members = &self.members_by_group[group];
        if members.intersection_count(selection) > FEW_HOSTS {
            return Box::new(
                all.holding(length)
                    .filter(|gap| selection.contains(gap.candidate)),
            );
        }
        let selected = selection
            .intersection(members)
            .flat_map(|member| &self.gaps_by_candidate[member]);
        let mut gaps: Vec<_> = selected
            .filter(|gap| gap.length() >= length)
            .copied()
            .collect();
        gaps.sort_unstable();
        Box::new(gaps.into_iter())
    }

    /// The longest time from now for which enough hosts have room, if that holds the request.
    pub fn longest_now(&self, need: Need, now: Second) -> Option<Second> {
        let selection = self.selection(need);
        let is_avoided = |gap: &Gap| {
            need.request
                .avoid
                .contains_key(&self.candidates.hosts[gap.candidate].host.name)
        };
        let longest_in = |group| {
            let gaps = self.gaps(group, selection.as_ref(), need.length);
            let open = gaps
                .take_while(|gap| gap.start <= now)
                .filter(|gap| !is_avoided(gap));
            let mut lengths: Vec<_> = open.map(|gap| gap.length()).collect();
            lengths.sort_unstable();
            lengths
                .into_iter()
                .nth_back(need.resources.nodes as usize - 1)
        };
        (0..self.gaps_by_group.len()).filter_map(longest_in).max()
    }

    /// What is free now on the hosts that have the request's labels.
    pub fn vacancy(&mut self, need: Need, now: Timestamp) -> Vacancy {
        if let Some(selection) = self.selection(need) {
            return self.count_vacancy(Some(&selection), now);
        }
        let vacancy = self
            .vacancy
            .take()
            .unwrap_or_else(|| self.count_vacancy(None, now));
        self.vacancy.insert(vacancy).clone()
    }

    fn count_vacancy(&self, selection: Option<&FixedBitSet>, now: Timestamp) -> Vacancy {
        let hosts = &self.candidates.hosts;
        let mut vacancy = Vacancy {
            with_room: Vec::new(),
            most_on_one_host: 0,
            is_all_closed: true,
            is_all_closing: true,
        };
        for members in &self.members_by_group {
            let mut members = members.clone();
            if let Some(selection) = selection {
                members.intersect_with(selection);
            }
            vacancy.is_all_closed &= members.ones().all(|member| hosts[member].opens_at > now);
            members.intersect_with(&self.has_free_devices);
            let mut with_room = 0;
            for member in members.ones() {
                vacancy.most_on_one_host = vacancy.most_on_one_host.max(self.free_now[member]);
                if self.free_now[member] >= hosts[member].needed {
                    with_room += 1;
                    vacancy.is_all_closing &= !hosts[member].downtime.is_empty();
                }
            }
            vacancy.with_room.push(with_room);
        }
        vacancy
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
