//! The [`Cluster`] implementation that calls a Kubernetes API server.

mod dra;

use std::pin::pin;
use std::time::Duration;

use async_trait::async_trait;
use berth_core::activity::PodLog;
use berth_core::disk::SeenVolume;
use berth_core::fleet::host::Host;
use berth_core::ids::{HostName, PoolName, ReservationId};
use berth_core::reservation::Record;
use futures::{AsyncReadExt, TryStreamExt};
use jiff::Timestamp;
use json_patch::jsonptr::PointerBuf;
use json_patch::{AddOperation, PatchOperation, RemoveOperation, TestOperation};
use kube::api::{
    DeleteParams, GetParams, ListParams, LogParams, Patch, PatchParams, Preconditions, WatchEvent,
    WatchParams,
};
use kube::core::Request;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::{Value, json};

use crate::inventory::{Usage, bare_host};
use crate::manifests::{self, Manifest, PersistentVolumeClaim};
use crate::wire::{AnyObject, List, Node, Pod, Pvc};
use crate::{
    Cluster, ClusterError, Installation, Object, ObjectKind, Placeholder, PodList, SeenPod, labels,
    observe, pod_log,
};

/// Bounds memory on a large cluster.
const PAGE_SIZE: u32 = 500;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(20);
/// A log comes from the pod's kubelet, which may hang.
const LOG_TIMEOUT: Duration = Duration::from_secs(5);
const MOST_LOG_LINES: i64 = 2000;
const MOST_LOG_BYTES: i64 = 1 << 20;
const UNFINISHED: &str = "status.phase!=Succeeded,status.phase!=Failed";
const BAD_REQUEST: u16 = 400;
const UNAUTHORIZED: u16 = 401;
const FORBIDDEN: u16 = 403;
const NOT_FOUND: u16 = 404;
const CONFLICT: u16 = 409;
const INVALID: u16 = 422;

type Call = Result<http::Request<Vec<u8>>, kube::core::request::Error>;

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

    fn pvcs(&self) -> Request {
        Request::new(format!(
            "/api/v1/namespaces/{}/persistentvolumeclaims",
            self.installation.namespace
        ))
    }

    fn installation_selector(&self) -> String {
        format!("{}={}", labels::INSTALLATION, self.installation.name)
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

    /// Sends one request. The `expected` status codes return `None` rather than an error.
    async fn call<T: DeserializeOwned>(
        &self,
        call: Call,
        expected: &[u16],
    ) -> Result<Option<T>, ClusterError> {
        let request = call.map_err(ClusterError::unavailable)?;
        let is_create = request.method() == http::Method::POST;
        let response = tokio::time::timeout(REQUEST_TIMEOUT, self.client.request(request)).await;
        match response.map_err(ClusterError::unavailable)? {
            Ok(body) => Ok(Some(body)),
            Err(kube::Error::Api(status)) if expected.contains(&status.code) => Ok(None),
            Err(kube::Error::Api(status))
                if is_create && is_refusal(status.code, &status.message) =>
            {
                Err(ClusterError::Refused(status.message))
            }
            Err(error) => Err(failure(error)),
        }
    }

    /// Passes each item of each page to `take`, and returns the list's resource version.
    async fn list<T: DeserializeOwned>(
        &self,
        page: impl Fn(&ListParams) -> Call,
        selection: ListParams,
        take: impl FnMut(T),
    ) -> Result<String, ClusterError> {
        let version = self.list_unless(page, selection, &[], take).await?;
        version.ok_or_else(|| ClusterError::unavailable("empty response to a list request"))
    }

    /// The same, but the `expected` status codes return `None`.
    async fn list_unless<T: DeserializeOwned>(
        &self,
        page: impl Fn(&ListParams) -> Call,
        selection: ListParams,
        expected: &[u16],
        mut take: impl FnMut(T),
    ) -> Result<Option<String>, ClusterError> {
        let mut selection = selection.limit(PAGE_SIZE);
        loop {
            let list: Option<List<T>> = self.call(page(&selection), expected).await?;
            let Some(List { metadata, items }) = list else {
                return Ok(None);
            };
            items.into_iter().flatten().for_each(&mut take);
            if metadata.next_page.is_empty() {
                return Ok(Some(metadata.resource_version));
            }
            selection.continue_token = Some(metadata.next_page);
        }
    }

    async fn foreign_usage(&self, fields: &str) -> Result<Usage, ClusterError> {
        let mut usage = Usage::default();
        let not_ours = format!("{}!={}", labels::INSTALLATION, self.installation.name);
        let foreign = ListParams::default().fields(fields).labels(&not_ours);
        self.list(
            |page| Request::new("/api/v1/pods").list(page),
            foreign,
            |pod| usage.add(&pod),
        )
        .await?;
        Ok(usage)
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
                    observe::pod(&pod).is_some_and(|pod| since.finds_news_in(&pod))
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

fn failure(error: kube::Error) -> ClusterError {
    match error {
        kube::Error::Api(status) if status.code == UNAUTHORIZED => {
            ClusterError::NotSignedIn(status.message)
        }
        kube::Error::Api(status) if status.code == FORBIDDEN => {
            ClusterError::Forbidden(status.message)
        }
        error => ClusterError::unavailable(error),
    }
}

/// An exhausted NodePort range and an unreachable webhook are reported as internal errors, but
/// persist until an operator fixes them.
fn is_refusal(code: u16, message: &str) -> bool {
    let is_persistent = ["range is full", "failed calling webhook"]
        .iter()
        .any(|phrase| message.contains(phrase));
    [BAD_REQUEST, FORBIDDEN, NOT_FOUND, INVALID].contains(&code) || is_persistent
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
    let is_spent = observe::has_finished(&pod.status);
    let host = Some(pod.spec.node_name).filter(|name| !name.is_empty());
    Some(Placeholder {
        object,
        is_spent,
        host: host.map(HostName::from),
    })
}

/// Validation is strict, so that the API server rejects a field that it does not know rather than
/// dropping the field.
fn post(collection: &Request, body: &Value) -> Call {
    http::Request::post(format!("{}?fieldValidation=Strict", collection.url_path))
        .header("content-type", "application/json")
        .body(body.to_string().into_bytes())
        .map_err(kube::core::request::Error::BuildRequest)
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
        let end_of_log = LogParams {
            container: Some(labels::SHELL.to_owned()),
            // kube would round it, perhaps up.
            since_time: Timestamp::from_second(since.as_second()).ok(),
            timestamps: true,
            tail_lines: Some(MOST_LOG_LINES),
            limit_bytes: Some(MOST_LOG_BYTES),
            ..LogParams::default()
        };
        let call = self
            .collection(ObjectKind::Pod)
            .logs(&pod.name, &end_of_log);
        let read = async {
            let stream = self
                .client
                .request_stream(call.map_err(ClusterError::unavailable)?)
                .await;
            let mut log = Vec::new();
            pin!(stream.map_err(failure)?)
                .read_to_end(&mut log)
                .await
                .map_err(ClusterError::unavailable)?;
            Ok(pod_log::parse(&String::from_utf8_lossy(&log)))
        };
        tokio::time::timeout(LOG_TIMEOUT, read)
            .await
            .map_err(ClusterError::unavailable)?
    }

    async fn secret_or_service(
        &self,
        kind: ObjectKind,
        name: &str,
    ) -> Result<Option<Object>, ClusterError> {
        let call = self.collection(kind).get(name, &GetParams::default());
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

    async fn force_delete(&self, pod: &Object) -> Result<(), ClusterError> {
        let clear_finalizers = add_operation(&["metadata", "finalizers"], json!([]));
        self.patch(pod, vec![clear_finalizers]).await?;
        self.delete_within(pod, Some(0)).await
    }

    async fn placeholders(&self, pools: &[PoolName]) -> Result<Vec<Placeholder>, ClusterError> {
        let mut found = Vec::new();
        let selection =
            ListParams::default().labels(&self.pool_selector(labels::PLACEHOLDER, pools));
        let page = |page: &ListParams| self.collection(ObjectKind::Pod).list(page);
        self.list(page, selection, |pod| found.extend(placeholder(pod)))
            .await?;
        Ok(found)
    }

    async fn volume(&self, pvc_name: &str) -> Result<Option<SeenVolume>, ClusterError> {
        let call = self.pvcs().get(pvc_name, &GetParams::default());
        let Some(pvc) = self.call::<Pvc>(call, &[NOT_FOUND]).await? else {
            return Ok(None);
        };
        if pvc.metadata.deletion_timestamp.is_some() {
            return Ok(None);
        }
        if pvc.spec.volume_name.is_empty() {
            let is_blank = pvc.metadata.labels.contains_key(labels::INSTALLATION)
                && pvc.spec.data_source.is_none()
                && pvc.spec.data_source_ref.is_none();
            return Ok(Some(SeenVolume {
                is_blank,
                ..SeenVolume::default()
            }));
        }
        let call = Request::new("/api/v1/persistentvolumes")
            .get(&pvc.spec.volume_name, &GetParams::default());
        let volume = self.call(call, &[NOT_FOUND]).await?;
        Ok(Some(SeenVolume {
            is_bound: true,
            is_blank: false,
            zone: volume.and_then(observe::zone),
        }))
    }

    async fn create_volume(&self, pvc: &PersistentVolumeClaim) -> Result<(), ClusterError> {
        self.call::<IgnoredAny>(post(&self.pvcs(), &json!(pvc)), &[CONFLICT])
            .await
            .map(drop)
    }

    async fn grow_volume(&self, pvc_name: &str, size_gib: u32) -> Result<(), ClusterError> {
        // As Kubernetes writes it. A disk that grew before its first use has this size already.
        let size = if size_gib.is_multiple_of(1024) {
            format!("{}Ti", size_gib / 1024)
        } else {
            format!("{size_gib}Gi")
        };
        let pvc = self
            .call::<serde_json::Value>(
                self.pvcs().get(pvc_name, &GetParams::default()),
                &[NOT_FOUND],
            )
            .await?;
        if pvc.is_some_and(|pvc| pvc["spec"]["resources"]["requests"]["storage"] == size) {
            return Ok(());
        }
        let patch = Patch::Merge(json!({"spec": {"resources": {"requests": {"storage": size}}}}));
        match self
            .call::<IgnoredAny>(
                self.pvcs().patch(pvc_name, &PatchParams::default(), &patch),
                &[NOT_FOUND, INVALID],
            )
            .await
        {
            Ok(Some(_)) => Ok(()),
            Ok(None) => Err(ClusterError::Refused(
                "its PersistentVolumeClaim is missing, unbound or larger already".into(),
            )),
            // That is also the answer for a storage class that allows no expansion.
            Err(ClusterError::Forbidden(error)) => Err(ClusterError::Refused(error)),
            Err(error) => Err(error),
        }
    }

    async fn delete_volume(&self, pvc_name: &str) -> Result<(), ClusterError> {
        let call = self.pvcs().delete(pvc_name, &DeleteParams::default());
        self.call::<IgnoredAny>(call, &[NOT_FOUND]).await.map(drop)
    }
}
