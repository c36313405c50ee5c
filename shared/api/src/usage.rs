//! Who has had what, and what it cost. Money is in the currency of the operator's prices.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// The time for which reservations were active within one period, and its cost.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Usage {
    /// The start of the period.
    pub since: Timestamp,
    /// The end of the period.
    pub until: Timestamp,
    /// The sums for each user, team or reservation and each type, with the most GPU-hours first.
    pub rows: Vec<UsageRow>,
    /// The sums for all hosts of each model, to compare with the AWS bill. Empty in a report for
    /// one user or team.
    #[serde(default)]
    pub fleet: Vec<FleetRow>,
    /// The time from which `fleet` counts. It is after `since` if berth began to count later.
    pub fleet_since: Option<Timestamp>,
    /// Set only with `paged=true`. Unless it is null, pass it as `cursor`, and add the following
    /// pages' rows to these by owner and type.
    pub next_cursor: Option<String>,
}

/// Usage for each calendar month in UTC.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct UsageByMonth {
    /// The months, oldest first. A month in which nothing was counted is left out.
    pub months: Vec<Usage>,
}

/// The use of one type by one owner, one team or one reservation.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct UsageRow {
    /// The owner's name, for display only. Empty in a team's row.
    pub user_id: String,
    /// The owner's id. Empty in a team's row.
    pub owner: String,
    /// The type that was used.
    pub gpu_type: String,
    /// The number of reservations that are counted.
    pub reservations: u32,
    /// The GPU-hours held. A MIG slice counts as its part of a GPU.
    pub gpu_hours: f64,
    /// The hours held times the number of nodes, whatever their size.
    pub node_hours: f64,
    /// The GPU-hours held, plus those that leases had left when they ended.
    #[serde(default)]
    pub asked_gpu_hours: f64,
    /// The GPU-hours held, less those that are known to have been idle.
    #[serde(default)]
    pub busy_gpu_hours: f64,
    /// The cost, in the currency of the operator's prices. Null if none of the time had a price.
    pub cost: Option<f64>,
    /// The node-hours that had no price, and so are missing from `cost`.
    #[serde(default)]
    pub unpriced_node_hours: f64,
    /// The team. Set only with `by=team` or `by=reservation`.
    pub team: Option<String>,
    /// The reservation's id. Set only with `by=reservation`.
    pub reservation_id: Option<String>,
    /// The reservation's name. Set only with `by=reservation`.
    pub name: Option<String>,
}

/// All the hosts of one model, for as long as they were in the cluster.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct FleetRow {
    /// The GPU model or CPU type.
    pub gpu_type: String,
    /// The GPU-hours of all these hosts, whether reserved or not.
    pub gpu_hours: f64,
    /// The hours of all these hosts, whether reserved or not.
    pub node_hours: f64,
    /// The cost, in the currency of the operator's prices. Null if none of the time had a price.
    pub cost: Option<f64>,
    /// The node-hours that had no price, and so are missing from `cost`.
    pub unpriced_node_hours: f64,
    /// The part of `gpu_hours` that active reservations held.
    pub held_gpu_hours: f64,
    /// The part of `cost` that active reservations held.
    pub held_cost: f64,
    /// The rest of `gpu_hours`: free, starting, stopping, closed, or used by pods that are not
    /// berth's.
    pub unheld_gpu_hours: f64,
    /// The rest of `cost`. Null if `cost` is.
    pub unheld_cost: Option<f64>,
}

impl Usage {
    /// Adds these rows to those of the same owner, team or reservation, and type.
    pub fn add(&mut self, more: impl IntoIterator<Item = UsageRow>) {
        let mut sums = BTreeMap::<_, UsageRow>::new();
        for row in self.rows.drain(..).chain(more) {
            // Rows go by owner, since anybody can send any `user_id`.
            let key = (
                row.owner.clone(),
                row.team.clone(),
                row.reservation_id.clone(),
                row.gpu_type.clone(),
            );
            if let Some(sum) = sums.get_mut(&key) {
                sum.reservations += row.reservations;
                sum.gpu_hours += row.gpu_hours;
                sum.node_hours += row.node_hours;
                sum.asked_gpu_hours += row.asked_gpu_hours;
                sum.busy_gpu_hours += row.busy_gpu_hours;
                sum.cost = total([sum.cost, row.cost]);
                sum.unpriced_node_hours += row.unpriced_node_hours;
            } else {
                sums.insert(key, row);
            }
        }
        self.rows = sums.into_values().collect();
        self.rows
            .sort_by(|a, b| b.gpu_hours.total_cmp(&a.gpu_hours));
    }

    /// Adds these rows to those of the same model, and works out again what nobody held.
    pub fn add_fleet(&mut self, more: impl IntoIterator<Item = FleetRow>) {
        let mut sums = BTreeMap::<_, FleetRow>::new();
        for row in self.fleet.drain(..).chain(more) {
            let sum = sums.entry(row.gpu_type.clone()).or_default();
            sum.gpu_type = row.gpu_type;
            sum.gpu_hours += row.gpu_hours;
            sum.node_hours += row.node_hours;
            sum.cost = total([sum.cost, row.cost]);
            sum.unpriced_node_hours += row.unpriced_node_hours;
            sum.held_gpu_hours += row.held_gpu_hours;
            sum.held_cost += row.held_cost;
            sum.unheld_gpu_hours = (sum.gpu_hours - sum.held_gpu_hours).max(0.0);
            // It is negative if a price was lowered under a lease, which keeps the total right.
            sum.unheld_cost = sum.cost.map(|cost| cost - sum.held_cost);
        }
        self.fleet = sums.into_values().collect();
    }
}

/// The sum of the costs that are known, if any is.
pub fn total(costs: impl IntoIterator<Item = Option<f64>>) -> Option<f64> {
    costs.into_iter().flatten().reduce(|sum, cost| sum + cost)
}
