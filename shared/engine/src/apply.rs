//! Creating an attempt's objects, behind the fence.
//!
//! An invocation can stall for minutes between reading a record and creating its pods. Meanwhile
//! the reservation may have ended, and its hosts may have gone to someone else. Kubernetes cannot
//! make a create conditional on DynamoDB, so each pod is created with a scheduling gate, which
//! keeps it off every node. The record is then read again, and the gate is removed only if the
//! record still wants that attempt, and only from the pod with that UID.
//!
//! For example, invocation A grants a host and stalls. The owner cancels, and reconciler B sees no
//! pods and frees the host. A wakes and creates its pod, reads "cancelled", and leaves the gate
//! shut: the pod never takes a GPU, and the next tick deletes it. If A stalls after its second read
//! instead, the pod exists before the cancel does. B then sees the pod, and frees the host only
//! once it has deleted it. A's removal of the gate finds no pod with that UID.

use berth_cluster::manifests::{self, SshKeys};
use berth_cluster::{ClusterError, Object, ObjectKind};
use berth_core::decide::Change;
use berth_core::facts::Failure;
use berth_core::lifecycle;
use berth_core::reservation::{Record, Status};
use berth_core::settings::Settings;

use crate::Engine;
use crate::concurrently::{concurrently, try_concurrently};
use crate::error::EngineError;

impl Engine {
    /// Creates whatever is missing of these `preparing` records' objects, and lets their pods be
    /// scheduled. One record's failure stops no other, but they share one read of the fence.
    pub(crate) async fn apply(
        &self,
        records: &[Record],
        settings: &Settings,
    ) -> Result<(), EngineError> {
        let created = concurrently(
            records
                .iter()
                .map(|record| self.create_or_report_refusal(record, settings)),
        )
        .await;
        let pods: Vec<_> = created.iter().flatten().flatten().collect();
        let ids = Vec::from_iter(pods.iter().map(|pod| pod.reservation.clone()));
        let latest = self.service.store.records(&ids).await?;
        let is_wanted = |pod: &&Object| {
            let record = latest.get(&pod.reservation).and_then(Option::as_ref);
            record.is_some_and(|Record { summary, .. }| {
                summary.status() == Status::Preparing && summary.attempts == pod.attempt
            })
        };
        try_concurrently(
            pods.into_iter()
                .filter(is_wanted)
                .map(|pod| self.cluster.open_gate(pod)),
        )
        .await?;
        created.into_iter().try_for_each(|pods| pods.map(drop))
    }

    /// Returns the record's pods, or none if Kubernetes has refused an object.
    async fn create_or_report_refusal(
        &self,
        record: &Record,
        settings: &Settings,
    ) -> Result<Vec<Object>, EngineError> {
        match self.create_objects(record, settings).await {
            Err(EngineError::Cluster(ClusterError::Refused(error))) => {
                let change = lifecycle::refused_by_cluster(record, &error);
                self.service
                    .update(&record.summary, change, settings)
                    .await?;
                Ok(Vec::new())
            }
            created => created,
        }
    }

    /// [`Self::apply`] for the members of an `active` group that are being replaced.
    pub(crate) async fn apply_replacements(
        &self,
        record: &Record,
        settings: &Settings,
    ) -> Result<(), EngineError> {
        let summary = &record.summary;
        let mut objects = Vec::new();
        for manifest in manifests::replacements(record, self.cluster.installation()) {
            match (self.cluster.create(&manifest).await, manifest.rank()) {
                (Err(ClusterError::Refused(error)), Some(rank)) => {
                    let cause = Failure::ObjectRejected { error };
                    self.service
                        .update(summary, Change::ReplacementFailed { rank, cause }, settings)
                        .await?;
                    return Ok(());
                }
                (created, _) => objects.push(created?),
            }
        }
        let Some(latest) = self.service.store.record(&summary.id).await? else {
            return Ok(());
        };
        let is_awaited = |object: &&Object| {
            let rank = object.rank.filter(|_| object.kind == ObjectKind::Pod);
            rank.is_some_and(|rank| {
                latest
                    .value
                    .summary
                    .awaits_replacement(rank, object.generation)
            })
        };
        try_concurrently(
            objects
                .iter()
                .filter(is_awaited)
                .map(|pod| self.cluster.open_gate(pod)),
        )
        .await?;
        Ok(())
    }

    /// Returns the pods that were created.
    async fn create_objects(
        &self,
        record: &Record,
        settings: &Settings,
    ) -> Result<Vec<Object>, EngineError> {
        let installation = self.cluster.installation();
        if let Some(pvc) = manifests::new_volume(record, installation) {
            self.cluster.create_volume(&pvc).await?;
        }
        if let Some(secret) = self.grant_secret(record, settings).await? {
            self.cluster.create(&secret).await?;
        }
        let all = manifests::build(record, installation, &SshKeys::generate()?);
        let (pods, others): (Vec<_>, Vec<_>) = all
            .iter()
            .partition(|manifest| manifest.kind() == ObjectKind::Pod);
        // One kind at a time, so that the first refusal stops the rest.
        for same_kind in others.chunk_by(|one, next| one.kind() == next.kind()) {
            try_concurrently(
                same_kind
                    .iter()
                    .map(|manifest| self.cluster.create(manifest)),
            )
            .await?;
        }
        Ok(try_concurrently(pods.iter().map(|pod| self.cluster.create(pod))).await?)
    }
}
