//! Carrying out the life cycle's next step for one reservation that holds hosts.

use std::collections::BTreeSet;

use berth_cluster::{ClusterError, Object, SeenPod, manifests};
use berth_core::decide::{Change, Checked};
use berth_core::fleet::block::{HostBlock, Quarantine};
use berth_core::ids::HostName;
use berth_core::lifecycle::{self, Observed, PodState, PodView, Step};
use berth_core::reservation::{Connection, Endpoint, Record, Seat, Status, Summary};
use berth_core::settings::Settings;
use berth_store::PoolRead;

use super::round::Listing;
use crate::Engine;
use crate::concurrently::try_concurrently;
use crate::error::EngineError;

impl Engine {
    /// Takes one step. `pods` are the attempt's, listed after the summary was read. Returns the
    /// record if it changed.
    pub(super) async fn advance(
        &self,
        summary: &Summary,
        pods: &[&SeenPod],
        listing: &Listing,
        pool: &PoolRead,
        settings: &Settings,
    ) -> Result<Option<Record>, EngineError> {
        let views = self.views(summary, pods).await;
        let vanished = self.vanished_hosts(summary, pods, pool).await?;
        let seen = Observed {
            pods: &views,
            vanished: &vanished,
            reachable_since: listing.reachable_since,
        };
        match lifecycle::next_step(summary, seen, settings, listing.asked_at) {
            Step::Nothing => Ok(None),
            Step::Update(change) => self.service.update(summary, change, settings).await,
            Step::Quarantine(quarantines, change) => {
                self.quarantine_hosts(summary, quarantines).await?;
                self.service.update(summary, change, settings).await
            }
            Step::Apply if listing.is_left_to_its_granter(summary) => Ok(None),
            Step::Apply => {
                self.reapply(summary, settings).await?;
                Ok(None)
            }
            Step::MarkReady(checked) => self.mark_ready(summary, pods, checked, settings).await,
            Step::Refresh => {
                if let Some(stored) = self.service.store.record(&summary.id).await? {
                    self.refresh_pods(&stored.value, pods).await?;
                }
                Ok(None)
            }
            Step::DeletePods => {
                try_concurrently(pods.iter().map(|pod| self.delete_pod(summary, pod))).await?;
                Ok(None)
            }
            Step::DeletePod { rank } => {
                if let Some(pod) = pods.iter().find(|pod| pod.view.rank == rank) {
                    self.cluster.delete(&pod.object).await?;
                }
                Ok(None)
            }
            Step::ForcePod { rank, quarantine } => {
                self.quarantine_hosts(summary, Vec::from_iter(quarantine))
                    .await?;
                if let Some(pod) = pods.iter().find(|pod| pod.view.rank == rank) {
                    self.cluster.force_delete(&pod.object).await?;
                }
                Ok(None)
            }
            Step::ForcePods(quarantines) => {
                // The hosts are closed first, since their GPUs will look free while the containers
                // may still run.
                self.quarantine_hosts(summary, quarantines).await?;
                try_concurrently(
                    pods.iter()
                        .map(|pod| self.cluster.force_delete(&pod.object)),
                )
                .await?;
                self.service
                    .update(summary, Change::PodsForcedOut, settings)
                    .await
            }
            Step::Release => self.release(summary, settings).await,
        }
    }

    /// The pods as they were listed, except that one whose log shows a login is ready.
    async fn views(&self, summary: &Summary, pods: &[&SeenPod]) -> Vec<PodView> {
        let mut views = Vec::new();
        for pod in pods {
            let mut view = pod.view.clone();
            if lifecycle::is_worth_awaiting_login(summary, &view)
                && self.cluster.await_login(&pod.object).await
            {
                view.state = PodState::Ready;
            }
            views.push(view);
        }
        views
    }

    async fn delete_pod(&self, summary: &Summary, pod: &SeenPod) -> Result<(), ClusterError> {
        // A DRA driver takes its devices back only when the kubelet tidies up.
        let has_claims = summary.seats().iter().any(|seat| seat.claims.is_used());
        if pod.view.state == PodState::Completed && !has_claims {
            self.cluster.delete_completed(&pod.object).await
        } else {
            self.cluster.delete(&pod.object).await
        }
    }

    async fn quarantine_hosts(
        &self,
        summary: &Summary,
        quarantines: Vec<Quarantine>,
    ) -> Result<(), EngineError> {
        for quarantine in quarantines {
            let block = HostBlock::Quarantine(quarantine.clone());
            self.service
                .store
                .block_host(&summary.resources.kind.pool, &block)
                .await?;
            tracing::warn!(
                host = %quarantine.host,
                reason = quarantine.reason,
                "Quarantined a host.",
            );
        }
        Ok(())
    }

    /// The inventory may be old, so it only raises a suspicion. The API server has the last word.
    async fn vanished_hosts(
        &self,
        summary: &Summary,
        pods: &[&SeenPod],
        pool: &PoolRead,
    ) -> Result<BTreeSet<HostName>, EngineError> {
        let mut suspects = Vec::from_iter(summary.former_seats().map(|(seat, _)| &seat.host));
        for (seat, rank) in summary.seats().iter().zip(0..) {
            let is_ready = pods.iter().any(|pod| {
                pod.view.rank == rank
                    && matches!(pod.view.state, PodState::Ready | PodState::Completed)
            });
            let is_unlisted = pool
                .whole()
                .is_some_and(|snapshot| !snapshot.pool.hosts.contains(&seat.host));
            // An inconsistent pool drops no host from its inventory, so being listed there proves
            // nothing.
            let is_suspect = is_unlisted
                || pool.is_inconsistent()
                || summary.status() == Status::Active && !is_ready;
            if is_suspect {
                suspects.push(&seat.host);
            }
        }
        let nodes = try_concurrently(suspects.iter().map(|host| self.cluster.host(host))).await?;
        let vanished = suspects
            .into_iter()
            .zip(nodes)
            .filter(|(_, node)| node.is_none());
        Ok(vanished.map(|(host, _)| host.clone()).collect())
    }

    async fn reapply(&self, summary: &Summary, settings: &Settings) -> Result<(), EngineError> {
        match self.service.store.record(&summary.id).await? {
            Some(stored) if stored.value.summary.status() == Status::Preparing => {
                self.apply(&[stored.value], settings).await
            }
            Some(stored) if stored.value.summary.is_replacing() => {
                self.apply_replacements(&stored.value, settings).await
            }
            _ => Ok(()),
        }
    }

    async fn mark_ready(
        &self,
        summary: &Summary,
        pods: &[&SeenPod],
        checked: Checked,
        settings: &Settings,
    ) -> Result<Option<Record>, EngineError> {
        let Some(connection) = self.read_connection(summary).await? else {
            self.reapply(summary, settings).await?;
            return Ok(None);
        };
        self.mark_first_use(summary).await?;
        let active = self
            .service
            .update(
                summary,
                Change::MarkReady {
                    connection,
                    checked,
                },
                settings,
            )
            .await?;
        if let Some(record) = &active {
            self.refresh_pods(record, pods).await?;
        }
        Ok(active)
    }

    /// The host key and the ports, if the Secret and every Service exist.
    async fn read_connection(&self, summary: &Summary) -> Result<Option<Connection>, EngineError> {
        // By name, since a list by label makes the API server go through every object of its kind.
        let names = manifests::login_objects(summary, self.cluster.installation());
        let found = try_concurrently(
            names
                .iter()
                .map(|(kind, name)| self.cluster.secret_or_service(*kind, name)),
        )
        .await?;
        let objects: Vec<_> = found
            .into_iter()
            .flatten()
            .filter(|object| object.reservation == summary.id)
            .collect();
        let host_key = objects.iter().find_map(|object| object.host_key.clone());
        let endpoints = endpoints(summary.seats(), &objects);
        Ok(host_key
            .zip(endpoints)
            .map(|(host_key, endpoints)| Connection {
                host_key,
                endpoints,
            }))
    }

    pub(super) async fn refresh_pods(
        &self,
        record: &Record,
        pods: &[&SeenPod],
    ) -> Result<(), EngineError> {
        let outdated = pods
            .iter()
            .filter(|pod| pod.view.shell_revision < record.summary.shell_revision);
        try_concurrently(outdated.map(|pod| self.cluster.refresh(pod, record))).await?;
        Ok(())
    }

    async fn release(
        &self,
        summary: &Summary,
        settings: &Settings,
    ) -> Result<Option<Record>, EngineError> {
        let mut objects = self.cluster.secrets_and_services(Some(&summary.id)).await?;
        if summary
            .seats()
            .iter()
            .any(|seat| seat.claims.is_used() || seat.generation > 0)
        {
            objects.extend(self.cluster.claims(Some(&summary.id)).await?);
        }
        // A later attempt may exist by now, if this invocation has stalled.
        let spent = objects
            .iter()
            .filter(|object| object.attempt <= summary.attempts);
        try_concurrently(spent.map(|object| self.cluster.delete(object))).await?;
        self.service
            .update(summary, Change::Release, settings)
            .await
    }
}

/// Where each sshd listens, if every Service is among these objects.
pub(super) fn endpoints(seats: &[Seat], objects: &[Object]) -> Option<Vec<Endpoint>> {
    let mut endpoints = Vec::new();
    for (seat, rank) in seats.iter().zip(0..) {
        let port = if seat.on_host_network() {
            seat.ssh_port()
        } else {
            objects
                .iter()
                .filter(|object| object.rank == Some(rank))
                .find_map(|object| object.node_port)?
        };
        endpoints.push(Endpoint {
            address: seat.address.clone(),
            port,
        });
    }
    Some(endpoints)
}
