//! Updates what changes without an event: places in the queue, availability, disks, and errors that
//! have aged.

use std::collections::BTreeSet;

use berth_core::disk::State;
use berth_core::identity::Caller;
use berth_core::ids::{PoolName, ReservationId};
use berth_core::pool::Pool;
use berth_core::request::DEFAULT_LEASE;
use berth_core::settings::Settings;
use berth_core::{availability, planner};
use berth_engine::{Cause, Queries};
use futures::future::try_join_all;
use jiff::Timestamp;

use super::View;
use crate::rows::{self, Row};
use crate::tables::{ClientTable, Provenance, StoredRow};

const OPEN_STATUSES: [&str; 4] = ["pending", "queued", "preparing", "active"];

impl View {
    pub(super) async fn refresh_disks(&self, state: &Queries<'_>) -> Result<(), Cause> {
        let read_at = state.now();
        let stored = self.tables.scan(ClientTable::Disks).await?;
        let mut result = Ok(());
        for disk in state.disks().await? {
            let row = rows::disk(&disk.value);
            let stored = stored
                .iter()
                .find(|stored| stored.has_key_of(&row, ClientTable::Disks));
            let is_current = match stored {
                Some(stored) => stored.shows(&row),
                None => disk.value.state == State::Gone,
            };
            if !is_current {
                let written = self.write_disk(&disk, stored, read_at).await;
                result = result.and(written);
            }
        }
        result
    }

    pub(super) async fn refresh_pools(
        &self,
        named: &BTreeSet<ReservationId>,
        state: &Queries<'_>,
    ) -> Result<(), Cause> {
        let now = state.now();
        let (settings, names) = state.settings().await?;
        let open =
            try_join_all(OPEN_STATUSES.map(|status| self.tables.reservations_with_status(status)))
                .await?;
        let open: Vec<_> = open.into_iter().flatten().collect();
        let pools = try_join_all(names.iter().map(|name| state.pool(name, &settings))).await?;

        let reservations = self
            .refresh_reservations(named, &open, &pools, &settings, state)
            .await;
        let pools: Vec<_> = names.into_iter().zip(pools).collect();
        let availability = self.refresh_availability(&pools, &settings, now).await;
        reservations.and(availability)
    }

    /// Covers every reservation that is live, that the client takes for open, or that is named.
    async fn refresh_reservations(
        &self,
        named: &BTreeSet<ReservationId>,
        open: &[StoredRow],
        pools: &[Pool],
        settings: &Settings,
        state: &Queries<'_>,
    ) -> Result<(), Cause> {
        let mut ids = named.clone();
        ids.extend(
            open.iter()
                .filter_map(StoredRow::source)
                .map(ReservationId::from),
        );
        ids.extend(
            pools
                .iter()
                .flat_map(|pool| pool.reservations.iter())
                .map(|summary| summary.id.clone()),
        );
        let waits: &Vec<_> = &pools
            .iter()
            .flat_map(|pool| planner::plan(pool, settings, state.now()).waits)
            .collect();
        let sources = self.read_all_sources(&ids, state).await?;
        self.write_all_rows(&sources, waits, open, settings).await
    }

    async fn refresh_availability(
        &self,
        pools: &[(PoolName, Pool)],
        settings: &Settings,
        now: Timestamp,
    ) -> Result<(), Cause> {
        let anyone = Caller::named("");
        let lease = DEFAULT_LEASE.min(settings.limits.longest_lease);
        let offers = pools.iter().flat_map(|(name, pool)| {
            availability::offers((name, pool), (&anyone, None), lease, settings, now)
        });
        let mut rows: Vec<_> = offers
            .filter_map(|offer| rows::availability(&offer, settings))
            .collect();
        let stored = self.tables.scan(ClientTable::Availability).await?;
        // A type that has lost its last host keeps its row, with no numbers, which count as 0.
        for name in stored.iter().filter_map(|stored| stored.text("gpu_type")) {
            if rows.iter().all(|row| row["gpu_type"] != name) {
                rows.push(Row::from_iter([("gpu_type".to_owned(), name.into())]));
            }
        }
        let mut result = Ok(());
        for row in rows {
            if !stored.iter().any(|stored| stored.shows(&row)) {
                let provenance = Provenance {
                    source: "berth",
                    revision: 0,
                    read_at: now,
                };
                let written = self
                    .tables
                    .put(ClientTable::Availability, row, provenance)
                    .await;
                result = result.and(written);
            }
        }
        result
    }
}
