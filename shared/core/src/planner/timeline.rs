//! How many devices of one kind are booked on one host, over time.

use std::iter;

/// Seconds since 1970.
pub(super) type Second = i64;

/// A step function. Every entry has an end, so the last step is always 0.
#[derive(Clone, Debug, Default)]
pub(super) struct Timeline {
    /// From each time on, this many are booked. Sorted by time.
    steps: Vec<(Second, u32)>,
}

impl Timeline {
    pub const EMPTY: &Self = &Self { steps: Vec::new() };

    pub fn book(&mut self, from: Second, until: Second, count: u32) {
        self.change(from, until, |booked| booked + count);
    }

    /// Undoes one earlier call of [`Self::book`].
    pub fn unbook(&mut self, from: Second, until: Second, count: u32) {
        self.change(from, until, |booked| booked.saturating_sub(count));
    }

    fn change(&mut self, from: Second, until: Second, change: impl Fn(u32) -> u32) {
        let first = self.split_at(from);
        let last = self.split_at(until.max(from));
        for (_, booked) in &mut self.steps[first..last] {
            *booked = change(*booked);
        }
        self.steps.dedup_by_key(|(_, booked)| *booked);
    }

    fn split_at(&mut self, time: Second) -> usize {
        self.steps
            .binary_search_by_key(&time, |step| step.0)
            .unwrap_or_else(|index| {
                let booked = index
                    .checked_sub(1)
                    .map_or(0, |before| self.steps[before].1);
                self.steps.insert(index, (time, booked));
                index
            })
    }

    /// How many steps have begun by `time`.
    fn begun(&self, time: Second) -> usize {
        self.steps.partition_point(|step| step.0 <= time)
    }

    pub fn booked_at(&self, time: Second) -> u32 {
        self.steps[..self.begun(time)]
            .last()
            .map_or(0, |step| step.1)
    }

    /// Each whole span from `from` on in which at most `spare` are booked: its start, its end, and
    /// how many are booked at its start. The last ends at `Second::MAX`.
    pub fn gaps(&self, from: Second, spare: u32) -> impl Iterator<Item = (Second, Second, u32)> {
        let mut steps = iter::once((from, self.booked_at(from)))
            .chain(self.steps[self.begun(from)..].iter().copied());
        iter::from_fn(move || {
            let (start, booked) = steps.find(|step| step.1 <= spare)?;
            Some((
                start,
                steps
                    .find(|step| step.1 > spare)
                    .map_or(Second::MAX, |step| step.0),
                booked,
            ))
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::fixtures::seeded())]

        #[test]
        fn it_agrees_with_counting_second_by_second(
            bookings in prop::collection::vec((0..40_i64, 1..15_i64, 1..4_u32), 0..10),
            (from, length, spare) in (0..50_i64, 1..15_i64, 0..6_u32),
        ) {
            let mut timeline = Timeline::default();
            bookings.iter().for_each(|&(at, length, count)| timeline.book(at, at + length, count));
            let booked = |time| bookings.iter().filter(|b| (b.0..b.0 + b.1).contains(&time)).map(|b| b.2).sum::<u32>();
            let peak = |start| (start..start + length).map(booked).max().unwrap();
            prop_assert_eq!(timeline.booked_at(from), booked(from));
            let first = timeline.gaps(from, spare).find(|gap| gap.1 - gap.0 >= length).map(|gap| (gap.0, gap.2));
            prop_assert_eq!(first, (from..).find(|&at| peak(at) <= spare).map(|at| (at, booked(at))));
        }
    }
}
