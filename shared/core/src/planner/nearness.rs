//! Choosing by topology, among hosts that are free equally soon.
//!
//! Hosts are positions among the candidates. They come best first, and ties keep that order.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::candidates::Candidate;
use crate::fleet::topology::Level;

pub(super) struct Topology<'a> {
    /// Each candidate's, the nearest first.
    domains: Vec<Vec<(Level, &'a str)>>,
    /// Those that any candidate has.
    pub levels: BTreeSet<Level>,
}

impl<'a> Topology<'a> {
    pub fn new(candidates: &[Candidate<'a>]) -> Self {
        let domains: Vec<_> = candidates
            .iter()
            .map(|one| one.host.domains(one.row))
            .collect();
        let levels = domains.iter().flatten().map(|(level, _)| *level).collect();
        Self { domains, levels }
    }

    fn domain(&self, host: usize, level: Level) -> Option<&'a str> {
        let found = self.domains[host]
            .iter()
            .find(|(its_level, _)| *its_level == level);
        found.map(|(_, name)| *name)
    }

    /// These hosts by their domain at one level. Those without one are left out.
    pub fn partition(
        &self,
        hosts: &[usize],
        level: Level,
    ) -> impl Iterator<Item = Vec<usize>> + use<'a> {
        let mut parts = BTreeMap::<_, Vec<_>>::new();
        for &host in hosts {
            if let Some(name) = self.domain(host, level) {
                parts.entry(name).or_default().push(host);
            }
        }
        parts.into_values()
    }

    /// The `count` hosts that share the nearest level. Of several domains that would do, the
    /// smallest is taken, which leaves larger ones whole.
    pub fn nearest(&self, free: &[usize], count: usize) -> (Level, Vec<usize>) {
        let shared = self.levels.iter().find_map(|&level| {
            let large_enough = self
                .partition(free, level)
                .filter(|part| part.len() >= count);
            Some((level, large_enough.min_by_key(Vec::len)?))
        });
        let (level, mut hosts) = shared.unwrap_or_else(|| (Level::Zone, free.to_vec()));

        // The fullest of the nearer domains go first, so that the group spans few of them.
        let sizes = self.sizes(&hosts);
        hosts.sort_by_cached_key(|&host| {
            let farthest_first = self.domains[host].iter().rev();
            let path: Vec<_> = farthest_first
                .map(|domain| (Reverse(sizes[domain]), *domain))
                .collect();
            (path.is_empty(), path)
        });
        hosts.truncate(count);
        (level, hosts)
    }

    /// The host that has the fewest free neighbours, so that taking it breaks up least.
    pub fn most_alone(&self, free: &[usize]) -> Option<usize> {
        let sizes = self.sizes(free);
        let neighbours =
            |host: &usize| Vec::from_iter(self.domains[*host].iter().map(|domain| sizes[domain]));
        free.iter().copied().min_by_key(neighbours)
    }

    /// Puts near hosts next to each other, since each rank talks most to the next.
    pub fn order_ranks(&self, hosts: &mut [usize]) {
        hosts.sort_by(|&one, &other| {
            self.domains[one]
                .iter()
                .rev()
                .cmp(self.domains[other].iter().rev())
        });
    }

    fn sizes(&self, hosts: &[usize]) -> HashMap<(Level, &'a str), usize> {
        let mut sizes = HashMap::new();
        for domain in hosts.iter().flat_map(|&host| &self.domains[host]) {
            *sizes.entry(*domain).or_default() += 1;
        }
        sizes
    }
}
