//! Planning a pool, and storing the result before anyone is told of it or acts on it.

use berth_core::decide::{Change, Decision};
use berth_core::planner::{self, Plan};
use berth_core::settings::Settings;
use berth_store::{PoolSnapshot, PoolUpdate, StoreError};

use super::ReservationService;
use crate::concurrently::try_concurrently;
use crate::error::EngineError;

impl ReservationService {
    /// Plans the pool and stores its calendar. It conflicts if the pool has changed since its read.
    pub(crate) async fn publish_plan(
        &self,
        snapshot: &mut PoolSnapshot,
        settings: &Settings,
    ) -> Result<Plan, EngineError> {
        self.store.read_owners(snapshot, &settings.limits).await?;
        let plan = planner::plan_with_advice(&snapshot.pool, settings, self.now());
        let mut calendar = plan.calendar();
        if !snapshot.can_grant() {
            self.store
                .put_waits_alone(snapshot, &calendar.waits)
                .await?;
            return Ok(plan);
        }
        // Where nobody waits or has waited, there is nothing to promise, and a grant saves a write.
        if calendar.waits.is_empty() && snapshot.pool.calendar.slots.is_empty() {
            calendar.slots.clear();
        }
        self.tell_owners(&plan, snapshot, settings).await?;
        self.store
            .put_calendar(snapshot, calendar, &settings.limits)
            .await?;
        Ok(plan)
    }

    /// What to commit with a booking or an extension that was decided from this snapshot. It may
    /// count on slots having moved forward, so the calendar is stored with it.
    pub(super) async fn plan_with(
        &self,
        decision: &Decision,
        mut snapshot: PoolSnapshot,
        settings: &Settings,
    ) -> Result<PoolUpdate, EngineError> {
        let changed = &decision.record().summary;
        let slot = decision.effects().slot.as_ref();
        let plan =
            planner::plan_with_change(&snapshot.pool, changed, slot, settings, decision.at());
        self.tell_owners(&plan, &snapshot, settings).await?;
        snapshot.pool.update(changed);
        Ok(snapshot.with_calendar(&plan.calendar(), &settings.limits)?)
    }

    /// This comes before the calendar is stored, so that a crash cannot move a start in silence.
    async fn tell_owners(
        &self,
        plan: &Plan,
        snapshot: &PoolSnapshot,
        settings: &Settings,
    ) -> Result<(), EngineError> {
        let moves = plan
            .moves
            .iter()
            .map(|moved| (&moved.id, Change::MoveStart(moved.clone())));
        let restored = plan
            .restored_bookings
            .iter()
            .map(|id| (id, Change::RestoreBooking));
        let news: Vec<_> = moves.chain(restored).collect();
        if !news.is_empty() && !self.store.is_current(snapshot).await? {
            return Err(StoreError::Conflict.into());
        }
        try_concurrently(
            news.iter()
                .map(|(id, change)| self.change_record(id, change, settings)),
        )
        .await?;
        Ok(())
    }
}
