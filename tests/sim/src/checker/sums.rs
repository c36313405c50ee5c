//! A month's sum counts each reservation once.

use berth_core::reservation::Record;
use berth_core::usage::MonthlySum;

use super::{Checker, ensure};

impl Checker {
    pub(super) fn check_sum(&mut self, sum: &MonthlySum) -> Result<(), String> {
        self.count("a month's sum was written");
        let place = sum
            .counted_until
            .as_ref()
            .map(|(end, id)| (end.as_microsecond(), id));
        let seconds = self.records.values().filter_map(|Record { summary, .. }| {
            let end = summary.ended_at()?;
            let is_counted = (&summary.owner, &summary.resources.kind.name)
                == (&sum.key.owner, &sum.key.gpu_type)
                && summary.user_id == sum.key.user_id
                && Some((end.as_microsecond(), &summary.id)) <= place;
            let held = end.duration_since(summary.started_at().filter(|_| is_counted)?);
            Some(
                held.as_secs_f64()
                    * f64::from(summary.resources.gpu_count * summary.resources.nodes),
            )
        });
        let error = seconds.sum::<f64>() - sum.amounts.held.gpu_hours * 3600.0;
        ensure(
            self.was_damaged || error.abs() < 0.01,
            "usage: a month's sum is not what was held",
        )
    }
}
