//! Seeing that each `active` reservation is still usable: repairing its Services, and warning its
//! owner of the rest.

use std::collections::BTreeMap;

use berth_cluster::{ClusterError, Object, ObjectKind, manifests};
use berth_core::decide::Change;
use berth_core::facts::{Code, Warning};
use berth_core::fleet::host::Host;
use berth_core::ids::HostName;
use berth_core::lifecycle::Inspection;
use berth_core::pool::Lent;
use berth_core::reservation::{Seat, Status, Summary};
use berth_core::settings::Settings;
use berth_store::{PoolRead, StoreError};
use jiff::SignedDuration;

use super::advance::endpoints;
use super::round::{Listing, PodIndex};
use super::run::Run;
use crate::Engine;
use crate::concurrently::concurrently;
use crate::error::EngineError;

/// How long after a reservation is active another invocation may still create its objects: a function's time limit, and some ticks to see it.
const LATEST_START_STEP: SignedDuration = SignedDuration::from_mins(10);

/// What a tick has listed of the cluster.
struct Listed<'a> {
    hosts: BTreeMap<&'a HostName, &'a Host>,
    pods: PodIndex<'a>,
    /// By name.
    services: BTreeMap<&'a str, &'a Object>,
}

impl Engine {
    pub(super) async fn inspect_active(
        &self,
        pools: &[PoolRead],
        hosts: &[Host],
        listing: &Listing,
        secrets_and_services: &[Object],
        run: &mut Run,
    ) {
        let services = secrets_and_services
            .iter()
            .filter(|object| object.kind == ObjectKind::Service);
        let listed = Listed {
            hosts: hosts.iter().map(|host| (&host.name, host)).collect(),
            pods: PodIndex::new(listing),
            services: services
                .map(|service| (service.name.as_str(), service))
                .collect(),
        };
        for reservations in pools.iter().map(PoolRead::reservations) {
            let lent = reservations.lent();
            let active: Vec<_> = reservations
                .iter()
                .filter(|summary| summary.status() == Status::Active)
                .collect();
            let inspections = active
                .iter()
                .map(|summary| self.inspect(summary, &listed, &lent, &run.settings));
            for (summary, result) in active.iter().zip(concurrently(inspections).await) {
                run.report.check(&summary.id, result);
            }
        }
    }

    async fn inspect(
        &self,
        summary: &Summary,
        listed: &Listed<'_>,
        lent: &Lent<'_>,
        settings: &Settings,
    ) -> Result<(), EngineError> {
        let names = manifests::service_names(summary, self.cluster.installation());
        let views: Vec<_> = listed
            .pods
            .of(summary)
            .iter()
            .map(|pod| pod.view.clone())
            .collect();
        let mut inspection = Inspection {
            pods: &views,
            hosts: &listed.hosts,
            lent,
            // The warning stays until the record has the new Service's port, even if a crash comes
            // in between.
            lacks_a_service: names
                .iter()
                .any(|name| !listed.services.contains_key(name.as_str()))
                || summary
                    .problems()
                    .iter()
                    .any(|problem| problem.code == Code::ServiceLost)
                || self.has_wrong_ports(summary, &names, listed).await?,
            lacks_its_volume: self.has_lost_its_volume(summary).await?,
        };
        let Some(summary) = self.store_problems(summary, &inspection, settings).await? else {
            return Ok(());
        };
        if inspection.lacks_a_service
            && let Some(summary) = self.restore_services(&summary, settings).await?
        {
            inspection.lacks_a_service = false;
            self.store_problems(&summary, &inspection, settings).await?;
        }
        Ok(())
    }

    /// Whether a Service has been deleted and made again, on another port, by an invocation that was still starting the reservation. Only the record has the ports, so it is read only while one may be.
    async fn has_wrong_ports(
        &self,
        summary: &Summary,
        service_names: &[String],
        listed: &Listed<'_>,
    ) -> Result<bool, EngineError> {
        let is_new = summary
            .started_at()
            .is_some_and(|at| self.service.now() < at + LATEST_START_STEP);
        if !is_new || summary.seats().iter().all(Seat::on_host_network) {
            return Ok(false);
        }
        let services = service_names
            .iter()
            .filter_map(|name| listed.services.get(name.as_str()).copied().cloned());
        let listed = endpoints(summary.seats(), &Vec::from_iter(services));
        // A record that cannot be read is the audit's to report.
        let stored = match self.service.store.record(&summary.id).await {
            Err(StoreError::BadItem(_)) => None,
            read => read?.and_then(|stored| stored.value.connection),
        };
        Ok(stored
            .zip(listed)
            .is_some_and(|(stored, listed)| stored.endpoints != listed))
    }

    /// Returns the summary as it is afterwards, unless something else has changed it.
    async fn store_problems(
        &self,
        summary: &Summary,
        inspection: &Inspection<'_>,
        settings: &Settings,
    ) -> Result<Option<Summary>, EngineError> {
        let problems = inspection.problems(summary);
        if Vec::from_iter(problems.iter().map(Warning::note)) == summary.problems() {
            return Ok(Some(summary.clone()));
        }
        let changed = self
            .service
            .update(summary, Change::Problems(problems), settings)
            .await?;
        Ok(changed.map(|record| record.summary))
    }

    /// If the reservation ends meanwhile, the collector removes what this has made.
    async fn restore_services(
        &self,
        summary: &Summary,
        settings: &Settings,
    ) -> Result<Option<Summary>, EngineError> {
        let stored = self.service.store.record(&summary.id).await?;
        let Some(stored) = stored.filter(|stored| stored.value.summary == *summary) else {
            return Ok(None);
        };
        let mut services = Vec::new();
        for manifest in manifests::services(&stored.value, self.cluster.installation()) {
            services.push(match self.cluster.create(&manifest).await {
                // Its old port is taken.
                Err(ClusterError::Refused(_)) => {
                    self.cluster.create(&manifest.on_any_port()).await?
                }
                created => created?,
            });
        }
        let Some(endpoints) = endpoints(summary.seats(), &services) else {
            return Ok(None);
        };
        let changed = self
            .service
            .update(summary, Change::Reconnect(endpoints), settings)
            .await?;
        Ok(changed.map(|record| record.summary))
    }
}
