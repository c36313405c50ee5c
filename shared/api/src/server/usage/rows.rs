//! Which rows a usage report has, and what goes into each.

use berth_core::ids::{OwnerId, PoolName};
use berth_core::reservation::Summary;
use berth_core::usage::{Amounts, FleetUse, HostTime, Period};
use serde::Deserialize;
use utoipa::ToSchema;

use crate::usage::{FleetRow, Usage, UsageRow};

/// What each row of a usage report sums, for each type.
#[derive(Clone, Copy, Default, PartialEq, Eq, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub(in crate::server) enum Grouping {
    #[default]
    User,
    Team,
    Reservation,
}

pub(super) struct View<'a> {
    pub by: Grouping,
    pub user: Option<&'a str>,
    pub team: Option<&'a str>,
}

/// Some use, and whose it is.
pub(super) struct Entry<'a> {
    pub owner: &'a OwnerId,
    pub user_id: &'a str,
    pub team: Option<&'a str>,
    pub gpu_type: &'a str,
    pub pool: &'a PoolName,
    pub reservation: Option<&'a Summary>,
    pub amounts: Amounts,
}

impl View<'_> {
    /// Only everyone's use can be set against the fleet.
    pub fn has_fleet(&self) -> bool {
        self.user.is_none() && self.team.is_none()
    }

    pub fn add<'a>(&self, usage: &mut Usage, entries: impl Iterator<Item = Entry<'a>>) {
        let entries: Vec<_> = entries.filter(|entry| self.keeps(entry)).collect();
        usage.add(entries.iter().map(|entry| self.row(entry)));
        let metered = entries
            .iter()
            .filter(|entry| self.has_fleet() && entry.amounts.metered.node_hours > 0.0);
        usage.add_fleet(metered.map(|entry| FleetRow {
            gpu_type: entry.pool.to_string(),
            held_gpu_hours: entry.amounts.metered.gpu_hours,
            held_cost: entry.amounts.metered.cost,
            ..FleetRow::default()
        }));
    }

    pub fn add_fleet(&self, usage: &mut Usage, fleet: &[FleetUse], period: &Period) {
        let times = fleet
            .iter()
            .filter(|_| self.has_fleet())
            .flat_map(|part| part.within(period));
        usage.add_fleet(
            times
                .filter(|(_, time)| time.node_hours > 0.0)
                .map(|(pool, time)| FleetRow {
                    gpu_type: pool.to_string(),
                    gpu_hours: time.gpu_hours,
                    node_hours: time.node_hours,
                    cost: cost(&time),
                    unpriced_node_hours: time.unpriced_node_hours,
                    ..FleetRow::default()
                }),
        );
    }

    fn keeps(&self, entry: &Entry) -> bool {
        self.user
            .is_none_or(|user| entry.user_id == user || entry.owner == user)
            && self.team.is_none_or(|team| entry.team == Some(team))
    }

    fn row(&self, entry: &Entry) -> UsageRow {
        let Amounts {
            reservations,
            held,
            asked_gpu_hours,
            busy_gpu_hours,
            ..
        } = entry.amounts;
        let unless_team = |text: &str| {
            if self.by == Grouping::Team {
                String::new()
            } else {
                text.to_owned()
            }
        };
        let reservation = entry
            .reservation
            .filter(|_| self.by == Grouping::Reservation);
        UsageRow {
            user_id: unless_team(entry.user_id),
            owner: unless_team(entry.owner),
            gpu_type: entry.gpu_type.to_owned(),
            reservations,
            gpu_hours: held.gpu_hours,
            node_hours: held.node_hours,
            asked_gpu_hours,
            busy_gpu_hours,
            cost: cost(&held),
            unpriced_node_hours: held.unpriced_node_hours,
            team: entry
                .team
                .filter(|_| self.by != Grouping::User)
                .map(str::to_owned),
            reservation_id: reservation.map(|summary| summary.id.to_string()),
            name: reservation.and_then(|summary| summary.name.clone()),
        }
    }
}

fn cost(time: &HostTime) -> Option<f64> {
    (time.unpriced_node_hours < time.node_hours).then_some(time.cost)
}
