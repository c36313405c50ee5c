//! A sorted set of gaps, in which the first one that is long enough is found without a look at
//! every host.

use std::collections::BTreeSet;
use std::iter;

use super::timeline::Second;

/// The last holds every gap of over four years, and those without an end.
const LENGTH_CLASSES: usize = 28;

/// A span in which one candidate has room. The earlier is the better, and then the cheaper.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Gap {
    pub start: Second,
    pub cost: Cost,
    pub candidate: usize,
    pub end: Second,
}

/// Orders hosts that are free at the same time. The first difference decides.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Cost {
    pub failed_here: bool,
    pub may_share_gpus: bool,
    pub breaks_a_whole_host: bool,
    pub left_over: u32,

    pub lacks_all_efa: bool,
    pub efa_missing: u32,
    pub lacks_hugepages: bool,
    pub efa_left_idle: u32,
    pub vcpus: u32,
    /// A gap that ends is preferred, so that hosts with nothing planned stay free for long leases.
    pub is_open_ended: bool,
}

/// Gaps by the power of two of their length, so that a search passes over few that are too short.
#[derive(Default)]
pub(super) struct Gaps([BTreeSet<Gap>; LENGTH_CLASSES]);

fn class(length: Second) -> usize {
    (length.max(1).ilog2() as usize).min(LENGTH_CLASSES - 1)
}

impl Gap {
    pub fn length(&self) -> Second {
        self.end.saturating_sub(self.start)
    }
}

impl Gaps {
    pub fn insert(&mut self, gap: Gap) {
        self.0[class(gap.length())].insert(gap);
    }

    pub fn remove(&mut self, gap: &Gap) {
        self.0[class(gap.length())].remove(gap);
    }

    /// Those of at least this length, the best first.
    pub fn holding(&self, length: Second) -> impl Iterator<Item = Gap> {
        let classes = self.0[class(length)..]
            .iter()
            .filter(|gaps| !gaps.is_empty());
        let mut classes: Vec<_> = classes.map(|gaps| gaps.iter().peekable()).collect();
        let merged = iter::from_fn(move || {
            let heads = classes
                .iter_mut()
                .filter_map(|class| Some((*class.peek()?, class)));
            heads.min_by_key(|(head, _)| *head)?.1.next().copied()
        });
        merged.filter(move |gap| gap.length() >= length)
    }
}

/// The first `count` of these gaps, which come best first, that hold one span of this length
/// together.
///
/// The span begins with the last of them.
pub(super) fn first_together(
    gaps: impl Iterator<Item = Gap>,
    length: Second,
    count: usize,
) -> Option<Vec<Gap>> {
    let mut open: Vec<Gap> = Vec::with_capacity(count);
    for gap in gaps {
        open.retain(|earlier| earlier.end >= gap.start + length);
        open.push(gap);
        if open.len() == count {
            return Some(open);
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::fixtures::seeded())]

        #[test]
        fn it_agrees_with_trying_every_second(
            spans in prop::collection::vec((0..60_i64, 1..70_i64), 0..12),
            (length, count) in (1..40_i64, 1..4_usize),
        ) {
            let mut gaps = Gaps::default();
            for (candidate, &(start, length)) in spans.iter().enumerate() {
                gaps.insert(Gap { start, cost: Cost::default(), candidate, end: start + length });
            }
            let holding = |at: &i64| spans.iter().filter(|span| span.0 <= *at && at + length <= span.0 + span.1).count();
            let found = first_together(gaps.holding(length), length, count).map(|gaps| gaps[count - 1].start);
            prop_assert_eq!(found, (0..60).find(|at| holding(at) >= count));
        }
    }
}
