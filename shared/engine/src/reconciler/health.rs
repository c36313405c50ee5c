//! The tick's report, which `berth doctor` reads, and the figures that the alarms watch.

use berth_cluster::ClusterError;
use berth_core::fleet::block::Quarantine;
use berth_core::health::{Contact, Health, Problem, Reachability};
use berth_core::metrics::{self, Metric};
use berth_core::reservation::{State, Summary};
use berth_core::text::shortened;
use berth_store::{PoolRead, StoreError};
use jiff::{SignedDuration, Timestamp};

use super::report::LONGEST_ERROR;
use super::run::Run;
use crate::Engine;
use crate::error::with_causes;

/// A paused request is granted again within a tick or two of its time, if its hosts are free.
const PAUSE_REPORTED_FOR: SignedDuration = SignedDuration::from_mins(2);
/// A pool's paused requests share one cause, which need not fill the report.
const MOST_OF_A_KIND_PER_POOL: usize = 3;

/// These run after the report is stored, so it has their failures of the tick before until then.
const LATE_STEPS: [&str; 3] = ["notifications", "events", "consumers"];

impl Engine {
    /// This tick's report, which begins with the last one's problems and audit position.
    pub(super) fn begin_health(&self, run: &Run) -> Health {
        let last = run.last_health.as_ref();
        Health {
            at: self.service.now(),
            contact: Contact::Made,
            detail: None,
            reachable_since: None,
            problems: last.map(|last| last.problems.clone()).unwrap_or_default(),
            audited_up_to: last.and_then(|last| last.audited_up_to.clone()),
        }
    }

    /// Stores the report at once, since the calls that follow may each wait for a timeout.
    pub(super) async fn report_no_contact(
        &self,
        error: ClusterError,
        health: &mut Health,
        run: &mut Run,
    ) {
        health.contact = match error {
            ClusterError::NotSignedIn(_) => Contact::NotSignedIn,
            ClusterError::Forbidden(_) => Contact::Forbidden,
            ClusterError::Refused(_) | ClusterError::Unavailable(_) => Contact::Unreachable,
        };
        health.detail = Some(shortened(&with_causes(&error), LONGEST_ERROR));
        run.reachability = Reachability::UNKNOWN;
        run.report.failed("inventory", error);
        run.report
            .check("health", self.service.store.put_health(health).await);
    }

    pub(super) async fn publish_health(
        &self,
        mut health: Health,
        pools: &[PoolRead],
        run: &mut Run,
    ) {
        let now = self.service.now();
        for pool in pools {
            for problem in lasting_problems(pool, now) {
                run.report.add(problem);
            }
            if let Some(snapshot) = pool.whole() {
                self.measure(
                    Some(&snapshot.name),
                    &metrics::of_pool(&snapshot.pool, &run.settings),
                );
            }
        }
        for cause in run.settings.harms.clone() {
            run.report.add(Problem::HarmfulSetting { cause });
        }
        health.problems = run.report.problems.clone();
        health.problems.extend(late_failures(
            run.last_health.iter().flat_map(|last| &last.problems),
        ));
        if run.reachability == Reachability::UNKNOWN {
            health.reachable_since = None;
        }
        run.report
            .check("health", self.service.store.put_health(&health).await);

        let figures = [
            (Metric::Ticks, f64::from(run.report.first_failure.is_none())),
            (Metric::Problems, run.report.problems.len() as f64),
            (
                Metric::OverdueSeconds,
                longest_overdue(pools, run.settings.timing.grace_period, now).as_secs_f64(),
            ),
        ];
        self.measure(None, &figures);
    }

    /// Brings the stored report up to date with the steps that follow it, if they have begun or
    /// ceased to fail.
    pub(super) async fn publish_late_failures(&self, run: &Run) -> Result<(), StoreError> {
        let failures = late_failures(&run.report.problems);
        if failures == late_failures(run.last_health.iter().flat_map(|last| &last.problems)) {
            return Ok(());
        }
        let Some(mut health) = self.service.store.health().await? else {
            return Ok(());
        };
        health.problems.retain(|problem| !is_late_failure(problem));
        health.problems.extend(failures);
        self.service.store.put_health(&health).await
    }
}

fn is_late_failure(problem: &Problem) -> bool {
    matches!(problem, Problem::FailedStep { subject, .. } if LATE_STEPS.contains(&subject.as_str()))
}

fn late_failures<'a>(problems: impl IntoIterator<Item = &'a Problem>) -> Vec<Problem> {
    problems
        .into_iter()
        .filter(|problem| is_late_failure(problem))
        .cloned()
        .collect()
}

/// The longest that any lease has held its hosts past its end and its grace period.
fn longest_overdue(
    pools: &[PoolRead],
    grace_period: SignedDuration,
    now: Timestamp,
) -> SignedDuration {
    let live = pools.iter().flat_map(|pool| pool.reservations().iter());
    let ends = live
        .filter(|summary| summary.allocation().is_some())
        .filter_map(Summary::expires_at);
    ends.map(|end| now.duration_since(end + grace_period))
        .fold(SignedDuration::ZERO, Ord::max)
}

/// The quarantines, the paused requests and the failing uploads of a pool.
fn lasting_problems(pool: &PoolRead, now: Timestamp) -> Vec<Problem> {
    let mut problems = Vec::new();
    for Quarantine {
        host,
        reason,
        until,
    } in pool
        .whole()
        .iter()
        .flat_map(|snapshot| snapshot.pool.quarantines(now))
    {
        problems.push(Problem::Quarantine {
            host: host.clone(),
            reason: reason.clone(),
            until: *until,
        });
    }
    let paused = pool
        .reservations()
        .iter()
        .filter_map(|summary| current_pause(summary, now));
    problems.extend(paused.take(MOST_OF_A_KIND_PER_POOL));
    let failing = pool.reservations().iter().filter_map(failing_upload);
    problems.extend(failing.take(MOST_OF_A_KIND_PER_POOL));
    problems
}

/// Reported as a failed step, because the released `berth doctor` cannot read a new kind of problem.
fn failing_upload(summary: &Summary) -> Option<Problem> {
    summary
        .job
        .as_ref()
        .filter(|job| job.is_upload_failing)
        .map(|_| Problem::FailedStep {
            subject: summary.id.to_string(),
            error: "a job's pod cannot store its results, and holds its hosts. `berth show` with \
                    this id has the cause"
                .to_owned(),
        })
}

fn current_pause(summary: &Summary, now: Timestamp) -> Option<Problem> {
    let pause = summary.pause.as_ref()?;
    let is_current = match summary.state {
        State::Queued { .. } => now < pause.until + PAUSE_REPORTED_FOR,
        State::Preparing { .. } => true,
        State::Refused { .. } | State::Active { .. } | State::Ended { .. } => false,
    };
    is_current.then(|| Problem::PausedRequest {
        reservation_id: summary.id.clone(),
        cause: pause.cause.clone(),
    })
}
