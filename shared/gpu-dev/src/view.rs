//! The way out: keeps the client's tables in step with berth's. Only a row that has changed is
//! written. A row that cannot be written stops no other: each step tries all its rows, and returns
//! the first error.

mod refresh;

use std::collections::BTreeSet;

use async_trait::async_trait;
use berth_core::decide::PublishedEvent;
use berth_core::disk::{Disk, State};
use berth_core::ids::{DiskId, PoolName, ReservationId};
use berth_core::planner::{self, Wait};
use berth_core::reservation::{Record, Status};
use berth_core::settings::Settings;
use berth_engine::{Cause, EventConsumer, Queries};
use berth_store::{StoreError, Stored};
use futures::future::join_all;
use jiff::{SignedDuration, Timestamp};

use crate::group::GroupState;
use crate::group_store::GroupStore;
use crate::rows::{self, Reservation, Row};
use crate::tables::{ClientTable, Provenance, StoredRow, Tables};

const RESERVATIONS_AT_ONCE: usize = 16;
/// A row's revision has the group's revision in this many low bits, and the record's above them.
const GROUP_REVISION_BITS: u32 = 24;

pub(crate) struct View {
    pub tables: Tables,
    pub groups: GroupStore,
}

/// What berth's table says of one of the client's reservations.
struct Sources<'a> {
    record_id: &'a ReservationId,
    group: Stored<GroupState>,
    record: Option<Stored<Record>>,
    read_at: Timestamp,
}

impl Sources<'_> {
    fn queued_in(&self) -> Option<&PoolName> {
        let summary = &self.record.as_ref()?.value.summary;
        summary
            .pool()
            .filter(|_| summary.status() == Status::Queued)
    }
}

#[async_trait]
impl EventConsumer for View {
    /// Rows are derived from the present state, so a late or repeated event does no harm.
    async fn consume(&self, events: &[PublishedEvent], state: &Queries) -> Result<(), Cause> {
        // Disks come first: the client refuses one that still looks busy, and may ask as soon as it
        // sees the end.
        let disks: BTreeSet<_> = events.iter().filter_map(PublishedEvent::disk_id).collect();
        let mut result = Ok(());
        for id in disks {
            let updated = self.update_disk(&id, state).await;
            result = result.and(updated);
        }
        let ids = events.iter().map(|event| event.reservation_id.clone());
        let reservations = self.update_reservations(ids.collect(), state).await;
        result.and(reservations)
    }

    async fn refresh(&self, named: &BTreeSet<ReservationId>, state: &Queries) -> Result<(), Cause> {
        let disks = self.refresh_disks(state).await;
        let pools = self.refresh_pools(named, state).await;
        disks.and(pools)
    }
}

impl View {
    /// Updates the rows of those of these reservations that are the client's.
    pub async fn update_reservations(
        &self,
        ids: BTreeSet<ReservationId>,
        state: &Queries<'_>,
    ) -> Result<(), Cause> {
        let sources = self.read_all_sources(&ids, state).await?;
        if sources.is_empty() {
            return Ok(());
        }
        let (settings, _) = state.settings().await?;
        let mut waits = Vec::new();
        for pool in BTreeSet::from_iter(sources.iter().filter_map(Sources::queued_in)) {
            let pool = state.pool(pool, &settings).await?;
            waits.extend(planner::plan(&pool, &settings, state.now()).waits);
        }
        self.write_all_rows(&sources, &waits, &[], &settings).await
    }

    /// One bad item must not keep the other rows stale. The tick's audit names it.
    async fn read_all_sources<'a>(
        &self,
        ids: &'a BTreeSet<ReservationId>,
        state: &Queries<'_>,
    ) -> Result<Vec<Sources<'a>>, StoreError> {
        let mut all = Vec::new();
        for some in Vec::from_iter(ids).chunks(RESERVATIONS_AT_ONCE) {
            let reads: Vec<_> = some.iter().map(|id| self.read_sources(id, state)).collect();
            for result in join_all(reads).await {
                match result {
                    Err(StoreError::BadItem(_)) => {}
                    sources => all.extend(sources?),
                }
            }
        }
        Ok(all)
    }

    /// Tries every reservation, and returns the first error.
    async fn write_all_rows(
        &self,
        all: &[Sources<'_>],
        waits: &[Wait],
        known: &[StoredRow],
        settings: &Settings,
    ) -> Result<(), Cause> {
        let mut results = Vec::new();
        for some in all.chunks(RESERVATIONS_AT_ONCE) {
            let mut writes = Vec::new();
            for sources in some {
                // The record may have left the queue since its pool was read.
                let is_queued = sources.queued_in().is_some();
                let wait = waits
                    .iter()
                    .find(|wait| is_queued && wait.id == *sources.record_id);
                writes.push(self.write_rows(sources, wait, known, settings));
            }
            results.extend(join_all(writes).await);
        }
        results.into_iter().collect()
    }

    async fn read_sources<'a>(
        &self,
        record_id: &'a ReservationId,
        state: &Queries<'_>,
    ) -> Result<Option<Sources<'a>>, StoreError> {
        let read_at = state.now();
        let Some(group) = self.groups.get(record_id).await? else {
            return Ok(None);
        };
        let record = state
            .record(record_id)
            .await?
            .filter(|record| record.value.summary.owner == group.value.owner);
        Ok(Some(Sources {
            record_id,
            group,
            record,
            read_at,
        }))
    }

    /// `known` is whichever stored rows the caller has read already.
    async fn write_rows(
        &self,
        Sources {
            record_id,
            group,
            record,
            read_at,
        }: &Sources<'_>,
        wait: Option<&Wait>,
        known: &[StoredRow],
        settings: &Settings,
    ) -> Result<(), Cause> {
        // Each revision only rises, and the record's counts first: a late writer must not bring
        // back a status.
        let revision = (record.as_ref().map_or(0, |record| record.revision) << GROUP_REVISION_BITS)
            + group.revision;
        let provenance = Provenance {
            source: record_id,
            revision,
            read_at: *read_at,
        };
        let reservation = Reservation {
            record_id,
            group: &group.value,
            record: record.as_ref().map(|record| &record.value),
            wait,
            has_proxy: self.tables.has_proxy,
            now: *read_at,
        };
        let mut result = Ok(());
        for row in reservation.rows(settings) {
            let written = self.write_row(row, provenance, known).await;
            result = result.and(written);
        }
        result
    }

    async fn write_row(
        &self,
        row: Row,
        provenance: Provenance<'_>,
        known: &[StoredRow],
    ) -> Result<(), Cause> {
        let table = ClientTable::Reservations;
        let is_current = match known.iter().find(|stored| stored.has_key_of(&row, table)) {
            Some(stored) => stored.shows(&row),
            None => self
                .tables
                .get(table, &row)
                .await?
                .is_some_and(|stored| stored.shows(&row)),
        };
        if is_current {
            return Ok(());
        }
        self.tables.put(table, row, provenance).await
    }

    async fn update_disk(&self, id: &DiskId, state: &Queries<'_>) -> Result<(), Cause> {
        let read_at = state.now();
        let disk = match state.disk(id).await {
            Err(StoreError::BadItem(_)) => None,
            disk => disk?,
        };
        let Some(disk) = disk else {
            return Ok(());
        };
        let row = rows::disk(&disk.value);
        let stored = self.tables.get(ClientTable::Disks, &row).await?;
        if stored.as_ref().is_some_and(|stored| stored.shows(&row)) {
            return Ok(());
        }
        self.write_disk(&disk, stored.as_ref(), read_at).await
    }

    /// `stored` is the row that has this disk's key now.
    async fn write_disk(
        &self,
        disk: &Stored<Disk>,
        stored: Option<&StoredRow>,
        read_at: Timestamp,
    ) -> Result<(), Cause> {
        // The client's key is a user name, which two owners can have in common.
        if let Some(stored) = stored
            && stored.blocks(&disk.value.owner, read_at)
            && disk.value.state != State::Gone
        {
            tracing::warn!(
                owner = %disk.value.owner,
                disk = %disk.value.name,
                other_owner = stored.source(),
                "gpu-dev cannot list this disk: another owner with the same user name has a disk \
                         of the same name."
            );
            return Ok(());
        }
        let mut row = rows::disk(&disk.value);
        if disk.value.state == State::Gone {
            // The disk's own revisions start again once its item has expired, which is days after
            // this.
            row.insert(
                "expires".into(),
                (read_at + SignedDuration::from_hours(1)).as_second().into(),
            );
        }
        let provenance = Provenance {
            source: &disk.value.owner,
            revision: disk.revision,
            read_at,
        };
        self.tables.put(ClientTable::Disks, row, provenance).await
    }
}
