//! The [`Cluster`] implementation that calls a Kubernetes API server.

mod dra;
mod logs;
mod transport;
mod volumes;

use std::pin::pin;
use std::time::Duration;

use async_trait::async_trait;
use berth_core::activity::PodLog;
use berth_core::disk::SeenVolume;
use berth_core::fleet::host::Host;
use berth_core::ids::{HostName, PoolName, ReservationId};
use berth_core::reservation::Record;
use futures::TryStreamExt;
use jiff::Timestamp;
use json_patch::jsonptr::PointerBuf;
use json_patch::{AddOperation, PatchOperation, RemoveOperation, TestOperation};
use kube::api::{
    DeleteParams, GetParams, ListParams, Patch, PatchParams, Preconditions, WatchEvent, WatchParams,
};
use kube::core::Request;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use self::transport::{CONFLICT, INVALID, NOT_FOUND, post};
use crate::inventory::{ForeignRequests, bare_host};
use crate::manifests::{self, Manifest, PersistentVolumeClaim};
use crate::wire::{AnyObject, Node, Pod};
use crate::{
    Cluster, ClusterError, Installation, Object, ObjectKind, Placeholder, PodList, SeenPod, labels,
    observe,
};

const UNFINISHED: &str = "status.phase!=Succeeded,status.phase!=Failed";

/// A cluster reached through its API server.
pub struct ApiServer {
    client: kube::Client,
    installation: Installation,
}

impl ApiServer {
    /// Uses a client from a kubeconfig or from [`crate::eks::client`].
    pub fn new(client: kube::Client, installation: Installation) -> Self {
        Self {
            client,
            installation,
        }
    }

    fn collection(&self, kind: ObjectKind) -> Request {
        let (api, plural) = match kind {
            ObjectKind::Secret => ("api/v1", "secrets"),
            ObjectKind::Service => ("api/v1", "services"),
            ObjectKind::Pod => ("api/v1", "pods"),
            ObjectKind::ResourceClaim => ("apis/resource.k8s.io/v1", "resourceclaims"),
            ObjectKind::ComputeDomain => ("apis/resource.nvidia.com/v1beta1", "computedomains"),
        };
        Request::new(format!(
            "/{api}/namespaces/{}/{plural}",
            self.installation.namespace
        ))
    }

    fn installation_selector(&self) -> String {
        format!("{}={}", labels::INSTALLATION, self.installation.name)
    }

    fn foreign_objects(&self) -> ListParams {
        ListParams::default().labels(&format!(
            "{}!={}",
            labels::INSTALLATION,
            self.installation.name
        ))
    }

    /// Selects the objects of one reservation, or of all.
    fn objects_of(&self, reservation: Option<&ReservationId>) -> ListParams {
        let mut selector = self.installation_selector();
        if let Some(id) = reservation {
            selector += &format!(",{}={id}", labels::RESERVATION);
        }
        ListParams::default().labels(&selector)
    }

    /// Selects this installation's objects whose `label` names one of the pools.
    fn pool_selector(&self, label: &str, pools: &[PoolName]) -> String {
        format!(
            "{},{label} in ({})",
            self.installation_selector(),
            pools.join(",")
        )
    }

    async fn foreign_usage(&self, fields: &str) -> Result<ForeignRequests, ClusterError> {
        let mut usage = ForeignRequests::default();
        let foreign = self.foreign_objects().fields(fields);
        self.list(
            |page| Request::new("/api/v1/pods").list(page),
            foreign,
            |pod| usage.add(&pod),
        )
        .await?;
        Ok(usage)
    }

    async fn idle_pods(&self, selector: &str) -> Result<Vec<Placeholder>, ClusterError> {
        let mut found = Vec::new();
        let selection = ListParams::default().labels(selector);
        let page = |page: &ListParams| self.collection(ObjectKind::Pod).list(page);
        self.list(page, selection, |pod| found.extend(placeholder(pod)))
            .await?;
        Ok(found)
    }

    /// Applies a JSON patch. Does nothing if the pod is gone, has another UID, or fails one of the
    /// patch's tests.
    async fn patch(
        &self,
        pod: &Object,
        mut operations: Vec<PatchOperation>,
    ) -> Result<(), ClusterError> {
        operations.insert(0, test_operation(&["metadata", "uid"], &pod.uid));
        let patch = Patch::<()>::Json(json_patch::Patch(operations));
        let call =
            self.collection(ObjectKind::Pod)
                .patch(&pod.name, &PatchParams::default(), &patch);
        self.call::<IgnoredAny>(call, &[NOT_FOUND, INVALID])
            .await
            .map(drop)
    }

    async fn delete_within(
        &self,
        object: &Object,
        grace_period_seconds: Option<u32>,
    ) -> Result<(), ClusterError> {
        let preconditions = Some(Preconditions {
            uid: Some(object.uid.clone()),
            resource_version: None,
        });
        let params = DeleteParams {
            preconditions,
            grace_period_seconds,
            ..DeleteParams::default()
        };
        let call = self.collection(object.kind).delete(&object.name, &params);
        self.call::<IgnoredAny>(call, &[NOT_FOUND, CONFLICT])
            .await
            .map(drop)
    }

    async fn watch(&self, pools: &[PoolName], since: &PodList) -> Result<(), ClusterError> {
        let selection = WatchParams::default().labels(&self.pool_selector(labels::POOL, pools));
        let call = self
            .collection(ObjectKind::Pod)
            .watch(&selection, &since.version);
        let request = call.map_err(ClusterError::unavailable)?;
        let events = self
            .client
            .request_events::<Pod>(request)
            .await
            .map_err(ClusterError::unavailable)?;
        let mut events = pin!(events);
        while let Some(event) = events.try_next().await.map_err(ClusterError::unavailable)? {
            let needs_action = match event {
                WatchEvent::Added(pod) | WatchEvent::Modified(pod) => {
                    observe::pod(&pod).is_some_and(|pod| since.needs_action_for(&pod))
                }
                WatchEvent::Deleted(_) | WatchEvent::Error(_) => true,
                WatchEvent::Bookmark(_) => false,
            };
            if needs_action {
                break;
            }
        }
        Ok(())
    }
}

fn object(kind: ObjectKind, AnyObject { metadata, spec }: &AnyObject) -> Option<Object> {
    observe::object(
        kind,
        metadata,
        spec.ports.first().and_then(|port| port.node_port),
    )
}

fn placeholder(pod: Pod) -> Option<Placeholder> {
    let object = observe::object(ObjectKind::Pod, &pod.metadata, None)?;
    let is_spent = pod.status.has_finished();
    let host = Some(pod.spec.node_name).filter(|name| !name.is_empty());
    Some(Placeholder {
        object,
        is_spent,
        host: host.map(HostName::from),
    })
}

fn test_operation(path: &[&str], expected: &str) -> PatchOperation {
    PatchOperation::Test(TestOperation {
        path: pointer(path),
        value: expected.into(),
    })
}

fn add_operation(path: &[&str], value: Value) -> PatchOperation {
    PatchOperation::Add(AddOperation {
        path: pointer(path),
        value,
    })
}

fn remove_operation(path: &[&str]) -> PatchOperation {
    PatchOperation::Remove(RemoveOperation {
        path: pointer(path),
    })
}

fn pointer(path: &[&str]) -> PointerBuf {
    PointerBuf::from_tokens(path.iter().copied())
}

#[async_trait]
impl Cluster for ApiServer {
    fn installation(&self) -> &Installation {
        &self.installation
    }

    async fn hosts(&self) -> Result<Vec<Host>, ClusterError> {
        let mut hosts = Vec::new();
        let nodes = |page: &ListParams| Request::new("/api/v1/nodes").list(page);
        self.list(nodes, ListParams::default(), |node| {
            hosts.extend(bare_host(node))
        })
        .await?;
        let usage = self.foreign_usage(UNFINISHED).await?;
        let dra = self.dra_devices(None).await?;
        for host in &mut hosts {
            usage.charge(host);
            dra.add_to(host);
        }
        Ok(hosts)
    }

    async fn host(&self, name: &HostName) -> Result<Option<Host>, ClusterError> {
        let call = Request::new("/api/v1/nodes").get(name, &GetParams::default());
        let Some(node) = self.call::<Node>(call, &[NOT_FOUND]).await? else {
            return Ok(None);
        };
        // A node that has lost its instance type label still exists, and so do its pods.
        let mut host = bare_host(node).unwrap_or_else(|| Host {
            name: name.to_owned(),
            ..Host::default()
        });
        let usage = self
            .foreign_usage(&format!("spec.nodeName={name},{UNFINISHED}"))
            .await?;
        usage.charge(&mut host);
        Ok(Some(host))
    }

    async fn add_dra_devices(&self, hosts: &mut [&mut Host]) -> Result<(), ClusterError> {
        let names: Vec<_> = hosts.iter().map(|host| &host.name).collect();
        let dra = self.dra_devices(Some(&names)).await?;
        hosts.iter_mut().for_each(|host| dra.add_to(host));
        Ok(())
    }

    async fn claims(
        &self,
        reservation: Option<&ReservationId>,
    ) -> Result<Vec<Object>, ClusterError> {
        self.own_claims(reservation).await
    }

    async fn create(&self, manifest: &Manifest) -> Result<Object, ClusterError> {
        let kind = manifest.kind();
        let collection = self.collection(kind);
        let mut created = self
            .call(post(&collection, &manifest.to_json()), &[CONFLICT])
            .await;
        if let Err(ClusterError::Refused(refusal)) = &created
            && let Some(without_class) = manifest.without_missing_class(refusal, &self.installation)
        {
            created = self
                .call(post(&collection, &without_class.to_json()), &[CONFLICT])
                .await;
        }
        let found = match created? {
            Some(created) => Some(created),
            None => {
                self.call(collection.get(&manifest.name, &GetParams::default()), &[])
                    .await?
            }
        };
        match found.and_then(|found| object(kind, &found)) {
            Some(object) if manifest.label(labels::RESERVATION) == Some(&object.reservation) => {
                Ok(object)
            }
            _ => Err(ClusterError::Refused(format!(
                "{kind} {} already exists and does not belong to this reservation",
                manifest.name
            ))),
        }
    }

    async fn open_gate(&self, pod: &Object) -> Result<(), ClusterError> {
        // berth's gate is first. Gates that admission webhooks have added stay.
        let operations = vec![
            test_operation(&["spec", "schedulingGates", "0", "name"], labels::FENCE),
            remove_operation(&["spec", "schedulingGates", "0"]),
            // This stops the tracking of who set which field. Nobody applies these pods, and the
            // tracking is much of the API server's work on every later change.
            add_operation(&["metadata", "managedFields"], json!([{}])),
        ];
        self.patch(pod, operations).await
    }

    async fn refresh(&self, pod: &SeenPod, record: &Record) -> Result<(), ClusterError> {
        let seen_revision = pod.view.shell_revision.to_string();
        let mut operations = vec![test_operation(
            &["metadata", "annotations", labels::SHELL_REVISION],
            &seen_revision,
        )];
        for (name, value) in manifests::live_annotations(record) {
            operations.push(add_operation(
                &["metadata", "annotations", name],
                value.into(),
            ));
        }
        self.patch(&pod.object, operations).await
    }

    async fn pods(&self, pools: &[PoolName]) -> Result<PodList, ClusterError> {
        let mut pods = Vec::new();
        let selection = ListParams::default().labels(&self.pool_selector(labels::POOL, pools));
        let page = |page: &ListParams| self.collection(ObjectKind::Pod).list(page);
        let version = self
            .list(page, selection, |pod| pods.extend(observe::pod(&pod)))
            .await?;
        Ok(PodList { pods, version })
    }

    async fn await_change(
        &self,
        pools: &[PoolName],
        since: &PodList,
        limit: Duration,
    ) -> Result<(), ClusterError> {
        tokio::time::timeout(limit, self.watch(pools, since))
            .await
            .unwrap_or(Ok(()))
    }

    async fn pod_log(&self, pod: &Object, since: Timestamp) -> Result<PodLog, ClusterError> {
        self.read_reports(pod, since).await
    }

    async fn await_login(&self, pod: &Object) -> bool {
        self.follow_until_login(pod).await.unwrap_or(false)
    }

    async fn secret_or_service(
        &self,
        kind: ObjectKind,
        name: &str,
    ) -> Result<Option<Object>, ClusterError> {
        let call = match kind {
            // The data is large, and holds private keys.
            ObjectKind::Secret => self
                .collection(kind)
                .get_metadata(name, &GetParams::default()),
            _ => self.collection(kind).get(name, &GetParams::default()),
        };
        let found = self.call(call, &[NOT_FOUND]).await?;
        Ok(found.and_then(|found| object(kind, &found)))
    }

    async fn secrets_and_services(
        &self,
        reservation: Option<&ReservationId>,
    ) -> Result<Vec<Object>, ClusterError> {
        let selection = self.objects_of(reservation);
        let mut found = Vec::new();
        let secrets = |page: &ListParams| self.collection(ObjectKind::Secret).list_metadata(page);
        self.list(secrets, selection.clone(), |item| {
            found.extend(object(ObjectKind::Secret, &item))
        })
        .await?;
        let services = |page: &ListParams| self.collection(ObjectKind::Service).list(page);
        self.list(services, selection, |item| {
            found.extend(object(ObjectKind::Service, &item))
        })
        .await?;
        Ok(found)
    }

    async fn delete(&self, object: &Object) -> Result<(), ClusterError> {
        self.delete_within(object, None).await
    }

    async fn delete_completed(&self, pod: &Object) -> Result<(), ClusterError> {
        self.delete_within(pod, Some(0)).await
    }

    async fn force_delete(&self, pod: &Object) -> Result<(), ClusterError> {
        let clear_finalizers = add_operation(&["metadata", "finalizers"], json!([]));
        self.patch(pod, vec![clear_finalizers]).await?;
        self.delete_within(pod, Some(0)).await
    }

    async fn placeholders(&self, pools: &[PoolName]) -> Result<Vec<Placeholder>, ClusterError> {
        self.idle_pods(&self.pool_selector(labels::PLACEHOLDER, pools))
            .await
    }

    async fn prefetch_pods(&self) -> Result<Vec<Placeholder>, ClusterError> {
        self.idle_pods(&format!(
            "{},{}",
            self.installation_selector(),
            labels::PREFETCH
        ))
        .await
    }

    async fn volume(&self, pvc_name: &str) -> Result<Option<SeenVolume>, ClusterError> {
        self.read_pvc(pvc_name).await
    }

    async fn create_volume(&self, pvc: &PersistentVolumeClaim) -> Result<(), ClusterError> {
        self.create_pvc(pvc).await
    }

    async fn grow_volume(&self, pvc_name: &str, size_gib: u32) -> Result<(), ClusterError> {
        self.grow_pvc(pvc_name, size_gib).await
    }

    async fn delete_volume(&self, pvc_name: &str) -> Result<(), ClusterError> {
        self.delete_pvc(pvc_name).await
    }
}
