//! Carrying out the life cycle's next step for one reservation that holds hosts.

use std::collections::BTreeSet;

use berth_cluster::{ClusterError, Object, SeenPod, manifests};
use berth_core::host::Closure;
use berth_core::lifecycle::{self, Change, Checked, Observed, PodState, Step};
use berth_core::note::Code;
use berth_core::record::{Connection, Endpoint, Entry, Record, Seat, Status};
use berth_core::settings::Settings;
use berth_store::{PoolSnapshot, count_failed_start};
use futures::FutureExt;
use jiff::Timestamp;

use crate::{Engine, EngineError, concurrently};

/// When a list of pods was asked for, and since when the API server had been answering then.
#[derive(Clone, Copy)]
pub(crate) struct Listing {
    pub asked_at: Timestamp,
    pub reachable_since: Timestamp,
}

impl Engine {
    /// Takes one step. `pods` are the attempt's, listed after the entry was read. Returns the entry if it changed.
    pub(crate) async fn advance(
        &self,
        entry: &Entry,
        pods: &[&SeenPod],
        Listing { asked_at, reachable_since }: Listing,
        snapshot: &PoolSnapshot,
        settings: &Settings,
    ) -> Result<Option<Entry>, EngineError> {
        let views: Vec<_> = pods.iter().map(|pod| pod.view.clone()).collect();
        let vanished = self.vanished_hosts(entry, pods, snapshot).await?;
        let seen = Observed { pods: &views, vanished: &vanished, reachable_since };
        let changed = match lifecycle::next_step(entry, seen, settings, asked_at) {
            Step::Nothing => None,
            Step::Note(change) => self.note(entry, &change, settings).await?,
            Step::Quarantine(closures, change) => {
                self.close_hosts(entry, &closures).await?;
                self.note(entry, &change, settings).await?
            }
            Step::Apply => self.reapply(entry, settings).await.map(|()| None)?,
            Step::HandOver(checked) => self.hand_over(entry, pods, &checked, settings).await?,
            Step::Refresh => {
                if let Some(stored) = self.desk.store.record(&entry.id).await? {
                    self.refresh(&stored.value, pods).await?;
                }
                None
            }
            Step::DeletePods => {
                all(pods.iter().map(|pod| self.cluster.delete(&pod.object))).await?;
                None
            }
            Step::ForcePods(closures) => self.force_out(entry, pods, &closures, settings).await?,
            Step::Release => {
                // A later attempt may exist by now, if this invocation has stalled.
                let companions = self.cluster.companions(Some(&entry.id)).await?;
                let spent = companions.iter().filter(|object| object.attempt <= entry.attempts);
                all(spent.map(|object| self.cluster.delete(object))).await?;
                self.desk.change(entry, settings, Record::release).await?
            }
        };
        Ok(changed.map(|record| record.entry))
    }

    pub(crate) async fn note(
        &self,
        entry: &Entry,
        change: &Change,
        settings: &Settings,
    ) -> Result<Option<Record>, EngineError> {
        let failures = match change {
            Change::Setback(setback) => setback.failed_starts(entry, self.desk.now()),
            _ => Vec::new(),
        };
        let counts = failures.iter().map(|failure| count_failed_start(&entry.demand.kind.pool, failure, settings));
        let also = counts.collect::<Result<_, _>>()?;
        self.desk.change_with(entry, also, settings, |record, now| change.clone().apply(record, settings, now)).await
    }

    async fn close_hosts(&self, entry: &Entry, closures: &[Closure]) -> Result<(), EngineError> {
        for closure in closures {
            self.desk.store.close_host(&entry.demand.kind.pool, closure).await?;
            tracing::warn!(host = closure.host, reason = closure.reason, "A host is quarantined.");
        }
        Ok(())
    }

    /// The inventory may be old, so it only raises a suspicion. The API server has the last word.
    async fn vanished_hosts(
        &self,
        entry: &Entry,
        pods: &[&SeenPod],
        snapshot: &PoolSnapshot,
    ) -> Result<BTreeSet<String>, EngineError> {
        let mut vanished = BTreeSet::new();
        for (seat, rank) in entry.seats().iter().zip(0..) {
            let is_well = pods.iter().any(|pod| pod.view.rank == rank && pod.view.state == PodState::Ready);
            let is_unlisted = snapshot.is_whole && !snapshot.pool.hosts.contains_key(&seat.host);
            // An inconsistent pool drops no host from its inventory, so being listed there proves nothing.
            let is_suspect = is_unlisted || snapshot.pool.is_inconsistent || entry.status == Status::Active && !is_well;
            if is_suspect && self.cluster.host(&seat.host).await?.is_none() {
                vanished.insert(seat.host.clone());
            }
        }
        Ok(vanished)
    }

    async fn reapply(&self, entry: &Entry, settings: &Settings) -> Result<(), EngineError> {
        match self.desk.store.record(&entry.id).await? {
            Some(stored) if stored.value.entry.status == Status::Preparing => self.apply(&stored.value, settings).await,
            _ => Ok(()),
        }
    }

    async fn hand_over(
        &self,
        entry: &Entry,
        pods: &[&SeenPod],
        checked: &Checked,
        settings: &Settings,
    ) -> Result<Option<Record>, EngineError> {
        // By name, since a list by label makes the API server go through every object of its kind.
        let (names, mut companions) = (manifests::way_in(entry, self.cluster.site()), Vec::new());
        for found in concurrently(names.iter().map(|(kind, name)| self.cluster.companion(*kind, name))).await {
            companions.extend(found?.filter(|object| object.reservation == entry.id));
        }
        let Some(connection) = connection(entry.seats(), &companions) else {
            return self.reapply(entry, settings).await.map(|()| None);
        };
        self.note_first_use(entry).await?;
        let active = self
            .desk
            .change(entry, settings, |record, now| record.hand_over(connection.clone(), checked.clone(), now))
            .await?;
        if let Some(record) = &active {
            self.refresh(record, pods).await?;
        }
        Ok(active)
    }

    async fn refresh(&self, record: &Record, pods: &[&SeenPod]) -> Result<(), EngineError> {
        let outdated = pods.iter().filter(|pod| pod.view.shell_revision < record.entry.shell_revision);
        Ok(all(outdated.map(|pod| self.cluster.refresh(pod, record))).await?)
    }

    /// The hosts are closed first, since their GPUs will look free while the containers may still run.
    async fn force_out(
        &self,
        entry: &Entry,
        pods: &[&SeenPod],
        closures: &[Closure],
        settings: &Settings,
    ) -> Result<Option<Record>, EngineError> {
        self.close_hosts(entry, closures).await?;
        all(pods.iter().map(|pod| self.cluster.force_delete(&pod.object))).await?;
        let note = Code::StuckPod.says("A pod's node never confirmed that it had stopped, so it was removed by force.");
        self.desk.change(entry, settings, |record, now| record.log(note.clone(), None, now)).await
    }
}

/// Makes the calls a few at a time, and gives the first error.
fn all<F>(calls: impl IntoIterator<Item = F>) -> impl Future<Output = Result<(), ClusterError>>
where
    F: Future<Output = Result<(), ClusterError>>,
{
    concurrently(calls).map(|results| results.into_iter().collect())
}

/// How to log in, if the Secret and every Service are there.
fn connection(seats: &[Seat], companions: &[Object]) -> Option<Connection> {
    let host_key = companions.iter().find_map(|object| object.host_key.clone())?;
    Some(Connection { host_key, endpoints: endpoints(seats, companions)? })
}

/// Where each sshd listens, if every Service is among these objects.
pub(crate) fn endpoints(seats: &[Seat], objects: &[Object]) -> Option<Vec<Endpoint>> {
    let endpoint = |(seat, rank): (&Seat, u32)| {
        let node_port =
            || objects.iter().filter(|object| object.rank == Some(rank)).find_map(|object| object.node_port);
        let port = if seat.on_host_network() { seat.ssh_port() } else { node_port()? };
        Some(Endpoint { address: seat.address.clone(), port })
    };
    seats.iter().zip(0..).map(endpoint).collect()
}
