//! One watcher for each pool, so that a burst of wake-ups does not become a crowd of reconcilers
//! listing the same pods.
//!
//! A reconciler that has done its pass, and finds another's mark on the pool, moves the mark's end
//! to where its own watch would have ended, and leaves. A watcher gives up its mark on condition
//! that nobody has written it since. So one that was about to leave learns of the newcomer, and
//! looks at the pool again.
//!
//! A reconciler that is woken only to follow new pods does the same without a pass.
//!
//! For example, A watches from 0 to 45 s, and can stay until 90. B comes at 30, moves the end to
//! 75, and leaves. C comes at 60 and needs 105, so it takes the mark over, and A leaves.
//!
//! The mark is advice. If it cannot be read or written, the reconciler watches anyway. If its
//! watcher has crashed, the pool has only the passes of ticks and wake-ups until the mark ends.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use berth_core::ids::PoolName;
use berth_store::{StoreError, WatchMark, Watcher};
use jiff::{SignedDuration, Timestamp};

use crate::deadline::Deadline;
use crate::error::with_causes;
use crate::service::ReservationService;

/// What a watch leaves of the function's time, for its last round and for the event consumers.
const TIME_AFTER_WATCH: Duration = Duration::from_secs(20);
/// How often a watcher checks that it has not been replaced.
const CHECK_INTERVAL: SignedDuration = SignedDuration::from_secs(5);
/// Lambda's longest run. A mark that ends later than this is a mistake, and must not keep watchers
/// away for ever.
const LONGEST_MARK: SignedDuration = SignedDuration::from_mins(15);
const CLAIM_TRIES: u32 = 3;

/// What a reconciler does about a pool that needs watching.
#[derive(Debug, PartialEq, Eq)]
enum Choice {
    /// The mark is its own, and ends at this time.
    Stay(Timestamp),
    TakeOver,
    /// It writes this mark, which keeps the other watcher for as long as it would have stayed
    /// itself.
    Leave(Watcher),
}

fn choose(marked: Option<Watcher>, own: Watcher, now: Timestamp) -> Choice {
    match marked.filter(|marked| now < marked.until && marked.limit < now + LONGEST_MARK) {
        Some(marked) if marked.limit == own.limit => Choice::Stay(marked.until.min(own.limit)),
        Some(other) if other.limit >= own.until => Choice::Leave(Watcher {
            until: other.until.max(own.until),
            ..other
        }),
        _ => Choice::TakeOver,
    }
}

/// One reconciler's time for watching, and its marks.
pub(super) struct Watch {
    own: Watcher,
    /// The times for a watch that has jobs to follow.
    for_jobs: Watcher,
    /// Marks that were read with the settings, which saves a call. They may be old, but every write
    /// is conditional.
    pub read_ahead: BTreeMap<PoolName, WatchMark>,
    /// Its own marks, each with when it was last checked.
    held: BTreeMap<PoolName, (WatchMark, Timestamp)>,
}

impl Watch {
    /// A watch of this length, which others can make up to twice as long.
    pub fn new(now: Timestamp, length: Duration, deadline: Deadline) -> Self {
        let time_left = deadline.less(TIME_AFTER_WATCH).time_left();
        let watcher = |length: Duration| Watcher {
            until: now + length.min(time_left),
            limit: now + (length * 2).min(time_left),
        };
        Self {
            own: watcher(length),
            for_jobs: watcher(length * 3 / 2),
            read_ahead: BTreeMap::new(),
            held: BTreeMap::new(),
        }
    }

    /// With the default length, the watch then lasts until the next tick's begins, so that no job's
    /// end goes unseen. It must come before any mark is written.
    pub fn lengthen_for_jobs(&mut self) {
        self.own = self.for_jobs;
    }

    pub fn until(&self) -> Timestamp {
        self.own.until
    }

    pub fn time_left(&self, now: Timestamp) -> Duration {
        Duration::try_from(self.own.until.duration_since(now)).unwrap_or_default()
    }

    /// Returns the pools for the next round: the moving ones that nobody else watches, and those
    /// left to this watcher.
    pub async fn pools_to_follow(
        &mut self,
        service: &ReservationService,
        mut moving: Vec<PoolName>,
    ) -> Vec<PoolName> {
        if self.time_left(service.now()).is_zero() {
            moving.clear();
        }
        let finished: Vec<_> = self
            .held
            .keys()
            .filter(|pool| !moving.contains(pool))
            .cloned()
            .collect();
        let mut pools = Vec::new();
        for pool in finished {
            let stays = self.give_up(service, &pool).await;
            if stays
                .inspect_err(|error| log_failure(&pool, error))
                .unwrap_or(false)
            {
                pools.push(pool);
            }
        }
        for pool in moving {
            let stays = self.claim(service, &pool).await;
            if stays
                .inspect_err(|error| log_failure(&pool, error))
                .unwrap_or(true)
            {
                pools.push(pool);
            }
        }
        pools
    }

    /// Leaves the pools to their watchers without a pass of its own. Says whether each has one that
    /// can stay for long enough.
    pub async fn leave_to_others(
        &mut self,
        service: &ReservationService,
        pools: &BTreeSet<PoolName>,
    ) -> bool {
        for pool in pools {
            let Some(mark) = self.read_ahead.get_mut(pool) else {
                return false;
            };
            let Choice::Leave(other) = choose(mark.watcher(), self.own, service.now()) else {
                return false;
            };
            match service.store.put_watcher(mark, other).await {
                Ok(()) => {}
                // Another reconciler's write keeps the watcher too, but the watcher's own last
                // write does not.
                Err(StoreError::Conflict) if self.is_still_watched(service, pool).await => {}
                Err(_) => return false,
            }
        }
        true
    }

    async fn is_still_watched(&self, service: &ReservationService, pool: &PoolName) -> bool {
        let mark = service.store.watch_mark(pool).await;
        mark.is_ok_and(|mark| {
            matches!(
                choose(mark.watcher(), self.own, service.now()),
                Choice::Leave(_)
            )
        })
    }

    /// Says whether this reconciler is the pool's watcher.
    async fn claim(
        &mut self,
        service: &ReservationService,
        pool: &PoolName,
    ) -> Result<bool, StoreError> {
        if self
            .held
            .get(pool)
            .is_some_and(|(_, checked_at)| service.now() < *checked_at + CHECK_INTERVAL)
        {
            return Ok(true);
        }
        let mut backoff = service.backoff(pool);
        for _ in 1..CLAIM_TRIES {
            match self.try_to_claim(service, pool).await {
                Err(StoreError::Conflict) => backoff.wait().await,
                result => return result,
            }
        }
        self.try_to_claim(service, pool).await
    }

    async fn try_to_claim(
        &mut self,
        service: &ReservationService,
        pool: &PoolName,
    ) -> Result<bool, StoreError> {
        let mut mark = match self.read_ahead.remove(pool) {
            Some(mark) => mark,
            None => service.store.watch_mark(pool).await?,
        };
        self.held.remove(pool);
        match choose(mark.watcher(), self.own, service.now()) {
            Choice::Stay(until) => self.own.until = self.own.until.max(until),
            Choice::TakeOver => service.store.put_watcher(&mut mark, self.own).await?,
            Choice::Leave(other) => {
                return service
                    .store
                    .put_watcher(&mut mark, other)
                    .await
                    .map(|()| false);
            }
        }
        self.held.insert(pool.clone(), (mark, service.now()));
        Ok(true)
    }

    /// Ends its mark. Says whether it must stay after all, because another reconciler has left the
    /// pool to it.
    async fn give_up(
        &mut self,
        service: &ReservationService,
        pool: &PoolName,
    ) -> Result<bool, StoreError> {
        let Some((mut mark, _)) = self.held.remove(pool) else {
            return Ok(false);
        };
        match service
            .store
            .put_watcher(
                &mut mark,
                Watcher {
                    until: service.now(),
                    ..self.own
                },
            )
            .await
        {
            Err(StoreError::Conflict) => {}
            result => return result.map(|()| false),
        }
        let mark = service.store.watch_mark(pool).await?;
        let Choice::Stay(until) = choose(mark.watcher(), self.own, service.now()) else {
            return Ok(false);
        };
        self.own.until = self.own.until.max(until);
        self.held.insert(pool.clone(), (mark, service.now()));
        Ok(true)
    }
}

fn log_failure(pool: &PoolName, error: &StoreError) {
    tracing::info!(
        %pool,
        error = with_causes(error),
        "Reading or writing the watcher's mark failed.",
    );
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    fn watcher(until: i64, limit: i64) -> Watcher {
        Watcher {
            until: at(until),
            limit: at(limit),
        }
    }

    #[test]
    fn a_pool_is_left_only_to_a_watcher_that_can_stay_long_enough() {
        let own = watcher(75, 120);
        let now = at(30);
        for (marked, expected) in [
            (None, Choice::TakeOver),
            (Some(watcher(30, 90)), Choice::TakeOver),
            (Some(watcher(45, 74)), Choice::TakeOver),
            (Some(watcher(5000, 5000)), Choice::TakeOver),
            (Some(watcher(45, 90)), Choice::Leave(watcher(75, 90))),
            (Some(watcher(80, 90)), Choice::Leave(watcher(80, 90))),
            (Some(watcher(100, 120)), Choice::Stay(at(100))),
        ] {
            assert_eq!(choose(marked, own, now), expected, "{marked:?}");
        }
    }
}
