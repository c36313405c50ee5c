//! Who has had what, and what it cost. Money is in the currency of the operator's prices.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// Time held, from becoming active to the end, within a period.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Usage {
    pub since: Timestamp,
    pub until: Timestamp,
    /// The largest first.
    pub rows: Vec<UsageRow>,
    /// The whole fleet, by model, to set against the bill. It is empty for one user or team.
    #[serde(default)]
    pub fleet: Vec<FleetRow>,
    /// `fleet` counts from here, which is after `since` if berth has not been counting for so long.
    pub fleet_since: Option<Timestamp>,
    /// Only with `paged=true`. Unless it is null, add the following pages' rows to these, by owner
    /// and type.
    pub next_cursor: Option<String>,
}

/// Calendar months in UTC, oldest first. One in which nothing was counted is left out.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct UsageByMonth {
    pub months: Vec<Usage>,
}

/// One owner's use of one type, or one team's, or one reservation's.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct UsageRow {
    /// This and `owner` are empty in a team's row.
    pub user_id: String,
    pub owner: String,
    pub gpu_type: String,
    pub reservations: u32,
    /// The hours held. A MIG slice counts as its part of a GPU.
    pub gpu_hours: f64,
    /// Hours times nodes, whatever their size.
    pub node_hours: f64,
    /// The hours held, and those that a lease had left when it ended.
    #[serde(default)]
    pub asked_gpu_hours: f64,
    /// The hours held, less those that are known to have been idle.
    #[serde(default)]
    pub busy_gpu_hours: f64,
    /// Null if none of it had a price.
    pub cost: Option<f64>,
    /// The node-hours that had no price, and so are missing from `cost`.
    #[serde(default)]
    pub unpriced_node_hours: f64,
    /// In a team's row and a reservation's.
    pub team: Option<String>,
    pub reservation_id: Option<String>,
    pub name: Option<String>,
}

/// All the hosts of one model, for as long as they were in the cluster.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct FleetRow {
    pub gpu_type: String,
    pub gpu_hours: f64,
    pub node_hours: f64,
    /// Null if none of it had a price.
    pub cost: Option<f64>,
    pub unpriced_node_hours: f64,
    /// What the rows have in the same time.
    pub held_gpu_hours: f64,
    pub held_cost: f64,
    /// The rest: free, starting, stopping, closed, or used by pods that are not berth's.
    pub unheld_gpu_hours: f64,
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
