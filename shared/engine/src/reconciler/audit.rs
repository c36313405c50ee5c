//! Checking a part of the table in each tick, to find bad items before somebody needs them.

use berth_core::health::{Health, Problem};
use berth_core::ids::ReservationId;
use berth_store::table::Key;
use berth_store::{BadItem, PoolRead};

use super::run::Run;
use crate::Engine;

/// A table of 90 days' history takes a few hours, for cents a month. What is in use is read by
/// every tick anyway.
const ITEMS_PER_TICK: u16 = 300;

impl Engine {
    /// Checks the next items, and puts back the entries that live records among them lack.
    pub(super) async fn audit(&self, pools: &[PoolRead], health: &mut Health, run: &mut Run) {
        let known_bad: Vec<_> = health.problems.iter().filter_map(bad_key).collect();
        let after = health
            .audited_up_to
            .clone()
            .map(|(partition, sort)| Key { partition, sort });
        let audit = self
            .service
            .store
            .audit(after.as_ref(), ITEMS_PER_TICK, &known_bad)
            .await;
        let Some(audit) = run.report.check("audit", audit) else {
            return run.keep_known_bad_items();
        };

        health.audited_up_to = audit.next.map(|key| (key.partition, key.sort));
        for bad in audit.bad_items {
            run.report.bad_item(bad);
        }
        for id in audit
            .without_record
            .iter()
            .filter(|id| is_listed(id, pools))
        {
            run.report.bad_item(BadItem::missing_record(id));
        }
        for summary in audit
            .live
            .iter()
            .filter(|summary| !is_listed(&summary.id, pools))
        {
            run.report
                .check(&summary.id, self.restore_entry(summary).await);
        }
    }
}

impl Run {
    /// For a tick without an audit. Otherwise the items would be forgotten until the audit next
    /// comes round to them.
    pub fn keep_known_bad_items(&mut self) {
        let known = self.last_health.iter().flat_map(|health| &health.problems);
        for problem in known.filter(|problem| bad_key(problem).is_some()) {
            self.report.add(problem.clone());
        }
    }
}

fn bad_key(problem: &Problem) -> Option<Key> {
    let Problem::BadItem {
        partition, sort, ..
    } = problem
    else {
        return None;
    };
    Some(Key {
        partition: partition.clone(),
        sort: sort.clone(),
    })
}

fn is_listed(id: &ReservationId, pools: &[PoolRead]) -> bool {
    pools.iter().any(|pool| pool.reservations().contains(id))
}
