//! Reminding owners that a start or an end is near.

use berth_core::lifecycle;
use berth_store::PoolRead;

use super::run::Run;
use crate::Engine;
use crate::concurrently::concurrently;

impl Engine {
    pub(super) async fn remind_owners(&self, pools: &mut [PoolRead], run: &mut Run) {
        for snapshot in pools.iter_mut().filter_map(PoolRead::whole_mut) {
            let pool = &mut snapshot.pool;
            let now = self.service.now();
            let due = pool.reservations.iter().filter_map(|summary| {
                let reminder =
                    lifecycle::reminder(summary, &pool.calendar, &run.settings.notifications, now)?;
                Some(self.service.update(summary, reminder, &run.settings))
            });
            for result in concurrently(due).await {
                if let Some(Some(record)) = run.report.check("reminders", result) {
                    pool.update(&record.summary);
                }
            }
        }
    }
}
