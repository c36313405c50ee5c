//! The way out: keeps the client's tables in step with berth's. Only a row that has changed is
//! written.

mod refresh;

use std::collections::BTreeSet;

use async_trait::async_trait;
use berth_core::decide::PublishedEvent;
use berth_core::disk::{Disk, State};
use berth_core::ids::{DiskId, ReservationId};
use berth_core::planner::Wait;
use berth_core::reservation::Record;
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

#[async_trait]
impl EventConsumer for View {
    /// Rows are derived from the present state, so a late or repeated event does no harm.
    async fn consume(&self, events: &[PublishedEvent], state: &Queries) -> Result<(), Cause> {
        // Disks come first: the client refuses one that still looks busy, and may ask as soon as it
        // sees the end.
        for id in events
            .iter()
            .filter_map(PublishedEvent::disk_id)
            .collect::<BTreeSet<_>>()
        {
            unless_bad_item(self.update_disk(&id, state).await)?;
        }
        let ids = events
            .iter()
            .map(|event| event.reservation_id.clone())
            .collect();
        for_each_reservation(ids, |id| async move {
            self.update_reservation(&id, state).await
        })
        .await
    }

    async fn refresh(&self, named: &BTreeSet<ReservationId>, state: &Queries) -> Result<(), Cause> {
        let disks = self.refresh_disks(state).await;
        let pools = self.refresh_pools(named, state).await;
        disks.and(pools)
    }
}

impl View {
    /// Updates a reservation's rows, if it is one of the client's.
    pub async fn update_reservation(
        &self,
        record_id: &ReservationId,
        state: &Queries<'_>,
    ) -> Result<(), Cause> {
        let Some(sources) = self.read_sources(record_id, state).await? else {
            return Ok(());
        };
        let (settings, _) = state.settings().await?;
        let wait = match &sources.record {
            Some(record) => state.standing(record.value.clone(), &settings).await?.wait,
            None => None,
        };
        self.write_rows(&sources, wait.as_ref(), &[], &settings)
            .await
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
        let revision = (record.as_ref().map_or(0, |record| record.revision) << 24) + group.revision;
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
        for row in reservation.rows(settings) {
            if !self
                .is_stored(ClientTable::Reservations, &row, known)
                .await?
            {
                self.tables
                    .put(ClientTable::Reservations, row, provenance)
                    .await?;
            }
        }
        Ok(())
    }

    async fn is_stored(
        &self,
        table: ClientTable,
        row: &Row,
        known: &[StoredRow],
    ) -> Result<bool, Cause> {
        match known.iter().find(|stored| stored.has_key_of(row, table)) {
            Some(stored) => Ok(stored.shows(row)),
            None => Ok(self
                .tables
                .get(table, row)
                .await?
                .is_some_and(|stored| stored.shows(row))),
        }
    }

    async fn update_disk(&self, id: &DiskId, state: &Queries<'_>) -> Result<(), Cause> {
        let read_at = state.now();
        if let Some(disk) = state.disk(id).await?
            && !self
                .is_stored(ClientTable::Disks, &rows::disk(&disk.value), &[])
                .await?
        {
            self.write_disk(&disk, read_at).await?;
        }
        Ok(())
    }

    async fn write_disk(&self, disk: &Stored<Disk>, read_at: Timestamp) -> Result<(), Cause> {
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

async fn for_each_reservation<F>(
    ids: BTreeSet<ReservationId>,
    update: impl Fn(ReservationId) -> F,
) -> Result<(), Cause>
where
    F: Future<Output = Result<(), Cause>>,
{
    for some in Vec::from_iter(ids).chunks(RESERVATIONS_AT_ONCE) {
        let updates: Vec<_> = some.iter().cloned().map(&update).collect();
        join_all(updates)
            .await
            .into_iter()
            .try_for_each(unless_bad_item)?;
    }
    Ok(())
}

/// One bad item must not keep the other rows stale. The tick's audit names it.
fn unless_bad_item(result: Result<(), Cause>) -> Result<(), Cause> {
    match result {
        Err(error) if matches!(error.downcast_ref(), Some(StoreError::BadItem(_))) => Ok(()),
        other => other,
    }
}
