//! The reconciler: makes the cluster match the table, and the table match the clock.
//!
//! A run is one first pass, a tick's or a wake-up's, and then further rounds while pods start or
//! stop. A step that fails is put in the run's [`Report`], and the next step runs all the same.

mod activity;
mod advance;
mod audit;
mod collect;
mod events;
mod expire;
mod follow;
mod health;
mod inspect;
mod jobs;
mod metering;
mod notify;
mod placeholders;
mod prefetch;
mod remind;
mod report;
mod round;
mod run;
mod tick;
mod watch;

use std::sync::Arc;
use std::time::Duration;

use berth_store::PoolRead;

use self::expire::Reading;
use self::jobs::Tries;
pub(crate) use self::report::Report;
use self::round::Round;
use self::run::Run;
use self::watch::Watch;
use crate::Engine;
use crate::deadline::Deadline;
use crate::error::EngineError;
use crate::ports::WakeUp;

/// Why the reconciler runs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Trigger {
    /// The schedule. It visits every pool, and alone is enough for correctness.
    Tick,
    Wake(WakeUp),
}

impl Engine {
    /// Does all that is due, then follows starting and ending pods for `watch`, or leaves that to
    /// another run.
    ///
    /// A bad item is no error: it is set aside, and a tick's report names it.
    pub async fn reconcile(&self, trigger: Trigger, watch: Duration) -> Result<(), EngineError> {
        self.reconcile_until(trigger, watch, Deadline::NONE).await
    }

    /// The same by a deadline. Work for which there is no time is an error, and is left to the next
    /// run.
    pub async fn reconcile_until(
        &self,
        trigger: Trigger,
        watch: Duration,
        deadline: Deadline,
    ) -> Result<(), EngineError> {
        deadline.run(self.run(trigger, watch, deadline)).await
    }

    async fn run(
        &self,
        trigger: Trigger,
        watch: Duration,
        deadline: Deadline,
    ) -> Result<(), EngineError> {
        let woken_for = match &trigger {
            Trigger::Tick => &WakeUp::default(),
            Trigger::Wake(wake_up) => wake_up,
        };
        let mut watch = Watch::new(self.service.now(), watch, deadline);
        let (state, marks) = self
            .service
            .store
            .installation_and_marks(&woken_for.pools)
            .await?;
        watch.read_ahead = marks;
        if woken_for.is_only_to_follow
            && watch.leave_to_others(&self.service, &woken_for.pools).await
        {
            return Ok(());
        }
        let run = &mut Run::new(&state, deadline)?;
        run.is_only_following = woken_for.is_only_to_follow;

        let (pools, round) = match &trigger {
            Trigger::Tick => self.tick(&state, run).await,
            Trigger::Wake(wake_up) => self.answer_wake_up(wake_up, run).await,
        };
        if !(Tries::of(&pools).is_empty() && round.job_pools.is_empty()) {
            watch.lengthen_for_jobs();
        }
        // Notifications go out beside the watch, so that neither waits for the other.
        let settings =
            (trigger == Trigger::Tick && run.has_settings).then(|| Arc::clone(&run.settings));
        let notifying = async {
            match settings {
                Some(settings) => {
                    Box::pin(self.send_notifications(&state.outages, &settings)).await
                }
                None => Ok(()),
            }
        };
        let ((), notified) = futures::join!(self.follow(pools, round, watch, run), notifying);
        run.report.check("notifications", notified);
        // Consumers come last, so that a slow or failing one costs no lease and no health report.
        if trigger == Trigger::Tick {
            self.deliver_events(&mut run.report).await;
        }
        self.refresh_consumers(&woken_for.refresh, run).await;
        if trigger == Trigger::Tick {
            let published = self.publish_late_failures(run).await;
            run.report.check("health", published);
        }
        run.report.first_failure.take().map_or(Ok(()), Err)
    }

    async fn answer_wake_up(&self, wake_up: &WakeUp, run: &mut Run) -> (Vec<PoolRead>, Round) {
        // Jobs come first, so that the round has their new tries.
        run.due_jobs.clone_from(&wake_up.jobs);
        let mut woken = self.advance_due_jobs(&[], run).await;
        woken.extend(wake_up.pools.iter().cloned());
        let names = run
            .pools
            .iter()
            .filter(|&pool| wake_up.disks || woken.contains(pool));
        let wanted = names
            .map(|pool| (pool.clone(), Reading::WholeIfQueued))
            .collect();
        let mut pools = self.read_and_end_overdue(wanted, run).await;
        let round = self.round(&mut pools, run).await;
        if wake_up.disks && run.has_settings {
            run.report
                .check("disks", self.run_disk_tasks(&run.settings).await);
        }
        (pools, round)
    }
}
