//! The search for a request's hosts and time among the gaps.

use std::cmp::Reverse;

use fixedbitset::FixedBitSet;

use super::GapIndex;
use crate::fleet::topology::Level;
use crate::planner::gaps::{Gap, first_together};
use crate::planner::images::ImageIndex;
use crate::planner::need::Need;
use crate::planner::timeline::Second;

/// What a search does with the hosts on which the request has failed.
#[derive(Clone, Copy, PartialEq, Eq)]
enum FailedHosts {
    Excluded,
    AfterDelay,
}

/// One request's search of one group of candidates.
#[derive(Clone, Copy)]
struct Search<'s, 'a> {
    index: &'s GapIndex<'a>,
    group: usize,
    selection: Option<&'s FixedBitSet>,
    need: Need<'s>,
    failed: FailedHosts,
}

/// The best that one group of candidates offers.
struct Choice {
    start: Second,
    gaps: Vec<Gap>,
    /// The nearest that all its hosts share.
    level: Level,
    group_size: usize,
}

impl GapIndex<'_> {
    /// The request's earliest start, and the candidates that are free from then, in rank order.
    ///
    /// In a busy pool a faulty host is the only free one. So a request waits for any other host,
    /// however long, rather than go back to one that failed it.
    pub fn best_placement(&self, need: Need, now: Second) -> Option<(Second, Vec<usize>)> {
        let need = Need {
            not_before: need.not_before.filter(|&time| time > now),
            ..need
        };
        let elsewhere = self.first_placement(need, FailedHosts::Excluded);
        if elsewhere.is_some() || need.request.avoid.is_empty() {
            return elsewhere;
        }
        self.first_placement(need, FailedHosts::AfterDelay)
    }

    fn first_placement(&self, need: Need, failed: FailedHosts) -> Option<(Second, Vec<usize>)> {
        let selection = self.selection(need);
        let best = self.best_choice(need, selection.as_ref(), failed)?;
        let Choice {
            start, mut gaps, ..
        } = self
            .as_good_with_image(&best, need, selection, failed)
            .unwrap_or(best);
        gaps.sort_by_key(|gap| (gap.cost, gap.candidate));
        let mut hosts: Vec<_> = gaps.iter().map(|gap| gap.candidate).collect();
        self.topology.order_ranks(&mut hosts);
        Some((start, hosts))
    }

    /// Hosts that all have the request's image, and so start minutes sooner, if they are as soon,
    /// as near and as good a fit as the best.
    fn as_good_with_image(
        &self,
        best: &Choice,
        need: Need,
        selection: Option<FixedBitSet>,
        failed: FailedHosts,
    ) -> Option<Choice> {
        let index = self
            .images
            .get_or_init(|| ImageIndex::new(&self.candidates.hosts));
        let holders = index.holders(need.resources.image)?;
        if best.gaps.iter().all(|gap| holders.contains(gap.candidate)) {
            return None;
        }
        let mut selection = selection.unwrap_or_else(|| holders.clone());
        selection.intersect_with(holders);
        let other = self.best_choice(need, Some(&selection), failed)?;
        let worst_cost = |choice: &Choice| choice.gaps.iter().map(|gap| gap.cost).max();
        let is_as_near = need.resources.nodes == 1 || other.level <= best.level;
        let is_as_good =
            other.start == best.start && is_as_near && worst_cost(&other) <= worst_cost(best);
        is_as_good.then_some(other)
    }

    fn best_choice(
        &self,
        need: Need,
        selection: Option<&FixedBitSet>,
        failed: FailedHosts,
    ) -> Option<Choice> {
        let choices = (0..self.candidates.groups.len()).filter_map(|group| {
            let search = Search {
                index: self,
                group,
                selection,
                need,
                failed,
            };
            let nearest = need.waits_for_nearest.then(|| search.nearest_ever());
            nearest.flatten().or_else(|| search.soonest())
        });
        if need.resources.nodes > 1 {
            // The earliest, then the one with most EFA, then the nearest, then the smallest group,
            // which leaves larger ones whole.
            choices.min_by_key(|choice| {
                let efa = self.candidates.hosts[choice.gaps[0].candidate].efa_devices();
                let wanted_level = need.waits_for_nearest.then_some(choice.level);
                (
                    wanted_level,
                    choice.start,
                    Reverse(efa),
                    choice.level,
                    choice.group_size,
                )
            })
        } else {
            choices.min_by_key(|choice| (choice.gaps[0], choice.group_size))
        }
    }
}

impl Search<'_, '_> {
    fn members(&self) -> &[usize] {
        &self.index.candidates.groups[self.group]
    }

    fn nodes(&self) -> usize {
        self.need.resources.nodes as usize
    }

    fn gaps(&self) -> impl Iterator<Item = Gap> {
        self.index
            .gaps(self.group, self.selection, self.need.length)
    }

    fn soonest(&self) -> Option<Choice> {
        let gaps = self.first_gaps()?;
        let first = Choice {
            start: gaps.last()?.start,
            gaps,
            level: Level::Zone,
            group_size: self.members().len(),
        };
        let takes_empty_hosts = self.nodes() > 1 || first.gaps[0].cost.breaks_a_whole_host;
        Some(
            if takes_empty_hosts && !self.index.topology.levels.is_empty() {
                self.by_topology(first)
            } else {
                first
            },
        )
    }

    /// The soonest within one domain, of the nearest level at which any could ever hold the request.
    fn nearest_ever(&self) -> Option<Choice> {
        let topology = &self.index.topology;
        let mut suitable = self.members().to_vec();
        suitable.retain(|&member| {
            self.selection
                .is_none_or(|selection| selection.contains(member))
        });
        topology.levels.iter().find_map(|&level| {
            let domains = topology
                .partition(&suitable, level)
                .filter(|domain| domain.len() >= self.nodes());
            let choices = domains.filter_map(|domain| {
                let selection = domain.iter().copied().collect();
                let choice = Search {
                    selection: Some(&selection),
                    ..*self
                }
                .soonest()?;
                Some((choice, domain.len()))
            });
            let (best, _) = choices.min_by_key(|(choice, size)| (choice.start, *size))?;
            Some(best)
        })
    }

    /// The best hosts among all that are free at the same time as the first choice.
    fn by_topology(&self, first: Choice) -> Choice {
        let worst = first
            .gaps
            .iter()
            .map(|gap| gap.cost)
            .max()
            .unwrap_or_default();
        let is_as_good = |gap: &Gap| match self.nodes() {
            1 => gap.cost == worst,
            _ => {
                (gap.cost.failed_here, gap.cost.may_share_gpus)
                    <= (worst.failed_here, worst.may_share_gpus)
            }
        };
        let begun = self.gaps().take_while(|gap| gap.start <= first.start);
        let mut free: Vec<_> = begun
            .filter_map(|gap| self.adjusted(gap))
            .filter(is_as_good)
            .collect();
        free.retain(|gap| gap.start <= first.start && gap.end >= first.start + self.need.length);

        let hosts: Vec<_> = free.iter().map(|gap| gap.candidate).collect();
        let (level, chosen) = match self.nodes() {
            1 => (
                Level::Zone,
                Vec::from_iter(self.index.topology.most_alone(&hosts)),
            ),
            nodes => self.index.topology.nearest(&hosts, nodes),
        };
        free.retain(|gap| chosen.contains(&gap.candidate));
        Choice {
            gaps: free,
            level,
            ..first
        }
    }

    fn first_gaps(&self) -> Option<Vec<Gap>> {
        let Need {
            request,
            length,
            not_before,
            ..
        } = self.need;
        if not_before.is_none() && request.attempts == 0 && request.avoid.is_empty() {
            return first_together(self.gaps(), length, self.nodes());
        }
        // Few requests have failed before or name a time, so theirs can be the slow path.
        let mut adjusted: Vec<_> = self.gaps().filter_map(|gap| self.adjusted(gap)).collect();
        adjusted.sort_unstable();
        first_together(adjusted.into_iter(), length, self.nodes())
    }

    /// What is left of a gap for a request that must wait until some time, or stay away from some
    /// hosts.
    fn adjusted(&self, mut gap: Gap) -> Option<Gap> {
        let need = self.need;
        let host = &self.index.candidates.hosts[gap.candidate].host.name;
        if let Some(avoided_until) = need.request.avoid.get(host) {
            if self.failed == FailedHosts::Excluded {
                return None;
            }
            gap.cost.failed_here = true;
            gap.start = gap.start.max(avoided_until.as_second());
        }
        let pause = need.request.pause.as_ref();
        gap.cost.failed_here |= pause.is_some_and(|pause| pause.tried_hosts.contains(host));
        if let Some(not_before) = need.not_before {
            gap.start = gap.start.max(not_before);
        }
        (gap.length() >= need.length).then_some(gap)
    }
}
