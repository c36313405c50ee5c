//! Builds the Secret, Services, claims and pods of one attempt. They depend only on the record.

mod claims;
mod environment;
mod job;
mod placeholder;
mod pod;
mod prefetch;
mod secret;
mod service;
mod storage;
mod volumes;

use std::collections::{BTreeMap, BTreeSet};

use berth_core::facts::Code;
use berth_core::fleet::taints;
use berth_core::job::{JobTry, Program};
use berth_core::reservation::{Allocation, Record, Seat, Summary};
pub use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use k8s_openapi::api::core::v1::{LocalObjectReference, Pod, PodSpec, Secret, Service, Toleration};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde_json::{Value, json};
use uuid::Uuid;

pub use self::job::{Grant, grant, grant_name};
pub use self::placeholder::{keep_off_marker, placeholder_priority_class, placeholders};
pub use self::prefetch::prefetch_pod;
pub use self::secret::{KeyError, KeyPair, SshKeys};
pub use self::storage::volume;
use crate::{Installation, ObjectKind, labels};

pub(crate) const EFA: &str = taints::EFA_RESOURCE;
pub(crate) const DISK: &str = "ephemeral-storage";
pub(crate) const HUGEPAGES: &str = "hugepages-2Mi";
/// The cluster autoscaler's annotation.
const SAFE_TO_EVICT: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict";

/// Labels or annotations.
type StringMap = BTreeMap<String, String>;
/// A container's requests or limits, by resource name.
type Quantities = BTreeMap<String, Quantity>;

/// One object, ready to be created.
#[derive(Clone, Debug)]
pub struct Manifest {
    /// The name in the body's metadata, where it is optional.
    pub name: String,
    pub body: Body,
}

/// The Kubernetes object in a [`Manifest`].
#[derive(Clone, Debug)]
pub enum Body {
    Secret(Box<Secret>),
    Service(Box<Service>),
    Pod(Box<Pod>),
    /// With its spec as JSON. The Kubernetes types are those of a version before DRA's.
    ResourceClaim(Box<ObjectMeta>, Value),
    ComputeDomain(Box<ObjectMeta>, Value),
}

impl Body {
    fn metadata(&self) -> &ObjectMeta {
        match self {
            Self::Secret(secret) => &secret.metadata,
            Self::Service(service) => &service.metadata,
            Self::Pod(pod) => &pod.metadata,
            Self::ResourceClaim(metadata, _) | Self::ComputeDomain(metadata, _) => metadata,
        }
    }
}

impl Manifest {
    fn new(body: Body) -> Self {
        let name = body.metadata().name.clone().unwrap_or_default();
        Self { name, body }
    }

    fn pod(metadata: ObjectMeta, spec: PodSpec) -> Self {
        let pod = Pod {
            metadata,
            spec: Some(spec),
            status: None,
        };
        Self::new(Body::Pod(Box::new(pod)))
    }

    /// The object's kind.
    pub fn kind(&self) -> ObjectKind {
        match self.body {
            Body::Secret(_) => ObjectKind::Secret,
            Body::Service(_) => ObjectKind::Service,
            Body::Pod(_) => ObjectKind::Pod,
            Body::ResourceClaim(..) => ObjectKind::ResourceClaim,
            Body::ComputeDomain(..) => ObjectKind::ComputeDomain,
        }
    }

    /// The value of one of the object's labels.
    pub fn label(&self, name: &str) -> Option<&str> {
        let labels = self.body.metadata().labels.as_ref()?;
        labels.get(name).map(String::as_str)
    }

    /// The member that the object belongs to.
    pub fn rank(&self) -> Option<u32> {
        self.label(labels::RANK)?.parse().ok()
    }

    /// The object as it is sent to the API server.
    pub fn to_json(&self) -> Value {
        let untyped = |api_version, metadata, spec| json!({"apiVersion": api_version, "kind": self.kind().to_string(), "metadata": metadata, "spec": spec});
        match &self.body {
            Body::Secret(secret) => json!(secret),
            Body::Service(service) => json!(service),
            Body::Pod(pod) => json!(pod),
            Body::ResourceClaim(metadata, spec) => untyped("resource.k8s.io/v1", metadata, spec),
            Body::ComputeDomain(metadata, spec) => {
                untyped("resource.nvidia.com/v1beta1", metadata, spec)
            }
        }
    }

    /// The pod's spec, or `None` if the object is not a pod.
    pub fn pod_spec_mut(&mut self) -> Option<&mut PodSpec> {
        match &mut self.body {
            Body::Pod(pod) => pod.spec.as_mut(),
            _ => None,
        }
    }

    /// Returns the pod without its PriorityClass, if the API server refused the pod because that
    /// class is missing. An upgrade adds the class, and reservations must keep starting until the
    /// operator has applied it.
    pub fn without_missing_class(
        &self,
        refusal: &str,
        installation: &Installation,
    ) -> Option<Self> {
        if !refusal.contains(&format!(
            "no PriorityClass with name {} ",
            priority_class(installation)
        )) {
            return None;
        }
        let mut manifest = self.clone();
        let removed_class = manifest.pod_spec_mut()?.priority_class_name.take();
        removed_class.is_some().then_some(manifest)
    }

    /// Returns the Service without its NodePort, so that Kubernetes assigns a free port.
    pub fn on_any_port(mut self) -> Self {
        if let Body::Service(service) = &mut self.body
            && let Some(spec) = &mut service.spec
            && let Some([port, ..]) = spec.ports.as_deref_mut()
        {
            port.node_port = None;
        }
        self
    }
}

/// The objects of the record's allocation, in order of creation. The Secret is first, because a pod
/// whose Secret is missing hangs without an error.
pub fn build(record: &Record, installation: &Installation, keys: &SshKeys) -> Vec<Manifest> {
    let Some(attempt) = Attempt::of(record, installation) else {
        return Vec::new();
    };
    let mut manifests = vec![secret::build(&attempt, keys)];
    manifests.extend(service::build_all(&attempt));
    manifests.extend(claims::compute_domain(&attempt));
    for (rank, seat) in attempt.allocation.seats.iter().enumerate() {
        manifests.extend(attempt.member(rank, seat));
    }
    manifests
}

/// The objects of the members that are being replaced. They share the group's Secret, and so its
/// host key, and its Services.
pub fn replacements(record: &Record, installation: &Installation) -> Vec<Manifest> {
    let Some(attempt) = Attempt::of(record, installation) else {
        return Vec::new();
    };
    let seats = attempt.allocation.seats.iter().zip(0..);
    let awaited =
        seats.filter(|(seat, rank)| record.summary.awaits_replacement(*rank, seat.generation));
    awaited
        .flat_map(|(seat, rank)| attempt.member(rank as usize, seat))
        .collect()
}

/// The name of the reservations' PriorityClass in infra/kubernetes.
pub fn priority_class(installation: &Installation) -> String {
    format!("berth-reservation.{}", installation.namespace)
}

/// The Services of the record's allocation. Once the reservation is active, they request the
/// NodePorts that it had.
pub fn services(record: &Record, installation: &Installation) -> Vec<Manifest> {
    let Some(attempt) = Attempt::of(record, installation) else {
        return Vec::new();
    };
    service::build_all(&attempt)
}

/// The names of the Services that [`services`] returns.
pub fn service_names(summary: &Summary, installation: &Installation) -> Vec<String> {
    let name = attempt_name(summary, installation);
    let mut names = Vec::new();
    if summary.seats().len() > 1 {
        names.push(name.clone());
    }
    names.extend(ranks_on_pod_network(summary).map(|rank| member_name(&name, rank)));
    names
}

/// The objects that a login needs: the Services have the ports, and the Secret has the host key.
pub fn login_objects(summary: &Summary, installation: &Installation) -> Vec<(ObjectKind, String)> {
    let name = attempt_name(summary, installation);
    let mut objects = Vec::new();
    for rank in ranks_on_pod_network(summary) {
        objects.push((ObjectKind::Service, member_name(&name, rank)));
    }
    objects.push((ObjectKind::Secret, name));
    objects
}

/// The PVC of the record's disk, if the disk has no data yet. The PVC is created before the
/// attempt's objects and outlives them.
pub fn new_volume(record: &Record, installation: &Installation) -> Option<PersistentVolumeClaim> {
    let home = record.summary.home().filter(|home| !home.has_data)?;
    let disk_id = record.summary.disk_id()?;
    Some(volume(home, &disk_id, installation, None))
}

/// The annotations that change while a pod runs. The pod reads them as files, and one patch updates
/// them together.
pub(crate) fn live_annotations(record: &Record) -> Vec<(&'static str, String)> {
    let authorized_keys = record
        .workload
        .keys
        .iter()
        .map(|key| format!("{key}\n"))
        .collect();
    let expires_at = record
        .summary
        .expires_at()
        .map(|end| end.as_second().to_string());
    let notice = record
        .notices
        .iter()
        .rfind(|notice| [Code::Idle, Code::Shortened].contains(&notice.code));
    let mut annotations = vec![
        (labels::AUTHORIZED_KEYS, authorized_keys),
        (labels::EXPIRES_AT, expires_at.unwrap_or_default()),
        (
            labels::NOTICE,
            notice.map(ToString::to_string).unwrap_or_default(),
        ),
        (
            labels::SHELL_REVISION,
            record.summary.shell_revision.to_string(),
        ),
    ];
    if let Some(job) = &record.summary.job {
        annotations.push((labels::JOB_STOP, job.stop.map_or("", |_| "stop").to_owned()));
    }
    annotations
}

fn ranks_on_pod_network(summary: &Summary) -> impl Iterator<Item = usize> {
    summary
        .seats()
        .iter()
        .enumerate()
        .filter(|(_, seat)| !seat.on_host_network())
        .map(|(rank, _)| rank)
}

/// Tolerates the usual taints of GPU nodes, the operator's taints, and taints named after a device
/// in `limits`.
fn tolerations(operator_taints: &BTreeSet<String>, limits: &Quantities) -> Vec<Toleration> {
    let devices = limits.keys().filter(|resource| resource.contains('/'));
    let mut keys = BTreeSet::from(taints::ALWAYS_TOLERATED);
    keys.extend(devices.map(String::as_str));
    keys.extend(operator_taints.iter().map(String::as_str));
    keys.into_iter().map(toleration).collect()
}

fn toleration(key: &str) -> Toleration {
    Toleration {
        key: Some(key.into()),
        operator: Some("Exists".into()),
        ..Default::default()
    }
}

fn pull_secrets(names: &[String]) -> Vec<LocalObjectReference> {
    names
        .iter()
        .map(|name| LocalObjectReference { name: name.clone() })
        .collect()
}

fn count(devices: u32) -> Quantity {
    Quantity(devices.to_string())
}

fn mebibytes(mib: u32) -> Quantity {
    Quantity(format!("{mib}Mi"))
}

fn strings(items: &[&str]) -> Vec<String> {
    items.iter().map(|&item| item.to_owned()).collect()
}

fn string_map(pairs: &[(&str, &str)]) -> StringMap {
    pairs
        .iter()
        .map(|&(key, value)| (key.to_owned(), value.to_owned()))
        .collect()
}

/// The id's prefix is for people. The hash separates installations, and ids that share a prefix.
fn attempt_name(summary: &Summary, installation: &Installation) -> String {
    let prefix: String = summary
        .id
        .to_lowercase()
        .chars()
        .filter(char::is_ascii_alphanumeric)
        .take(8)
        .collect();
    let hash = hash(&format!("{}/{}", installation.name, summary.id));
    format!("berth-{prefix}-{hash}-{}", summary.attempts)
}

fn member_name(attempt_name: &str, rank: usize) -> String {
    format!("{attempt_name}-{rank}")
}

fn peer_name(rank: usize) -> String {
    format!("node-{rank}")
}

fn hash(text: &str) -> String {
    let (_, low_bits) = Uuid::new_v5(&Uuid::NAMESPACE_OID, text.as_bytes()).as_u64_pair();
    format!("{low_bits:016x}")
}

struct Attempt<'a> {
    record: &'a Record,
    allocation: &'a Allocation,
    installation: &'a Installation,
    name: String,
}

impl<'a> Attempt<'a> {
    fn of(record: &'a Record, installation: &'a Installation) -> Option<Self> {
        Some(Self {
            record,
            allocation: record.summary.allocation()?,
            installation,
            name: attempt_name(&record.summary, installation),
        })
    }

    fn job(&self) -> Option<(&'a JobTry, &'a Program)> {
        self.record
            .summary
            .job
            .as_ref()
            .zip(self.record.workload.program.as_ref())
    }

    fn is_group(&self) -> bool {
        self.allocation.seats.len() > 1
    }

    fn is_efa_group(&self) -> bool {
        self.is_group() && self.allocation.seats.iter().all(|seat| seat.efa.is_some())
    }

    /// One member's claim, if it has one, and its pod.
    fn member(&self, rank: usize, seat: &Seat) -> Vec<Manifest> {
        let claim = claims::resource_claim(self, rank, seat);
        claim
            .into_iter()
            .chain([pod::build(self, rank, seat)])
            .collect()
    }

    /// The metadata of an object that a replacement does not share with the member before it.
    fn member_metadata(&self, rank: usize, seat: &Seat, annotations: StringMap) -> ObjectMeta {
        let mut metadata = self.metadata(Some(rank), annotations);
        if seat.generation > 0 {
            metadata
                .labels
                .get_or_insert_default()
                .insert(labels::GENERATION.into(), seat.generation.to_string());
        }
        metadata
    }

    fn image(&self) -> &str {
        self.record
            .workload
            .image
            .as_ref()
            .unwrap_or(&self.allocation.default_image.reference)
    }

    /// One process for each GPU, or one on a CPU host.
    fn processes_per_node(&self) -> u32 {
        self.record.summary.resources.gpu_count.max(1)
    }

    /// Each member's short host name, in rank order.
    fn peers(&self) -> impl Iterator<Item = String> {
        (0..self.allocation.seats.len()).map(peer_name)
    }

    fn peer_domain(&self) -> String {
        format!(
            "{}.{}.svc.cluster.local",
            self.name, self.installation.namespace
        )
    }

    /// All members have the same instance type and EFA grant, so they use the same port.
    fn ssh_port(&self) -> u16 {
        self.allocation.seats.first().map_or(22, Seat::ssh_port)
    }

    fn labels(&self, rank: Option<usize>) -> StringMap {
        let summary = &self.record.summary;
        let mut labels = string_map(&[
            (labels::INSTALLATION, &self.installation.name),
            (labels::POOL, &summary.resources.kind.pool),
            (labels::RESERVATION, &summary.id),
            (labels::ATTEMPT, &summary.attempts.to_string()),
        ]);
        if let Some(rank) = rank {
            labels.insert(labels::RANK.into(), rank.to_string());
        }
        labels
    }

    /// The metadata of one member's object or, without a rank, of an object that all members share.
    fn metadata(&self, rank: Option<usize>, mut annotations: StringMap) -> ObjectMeta {
        let name = match rank {
            Some(rank) => member_name(&self.name, rank),
            None => self.name.clone(),
        };
        annotations.insert(labels::OWNER.into(), self.record.summary.owner.to_string());
        annotations.insert(labels::USER_ID.into(), self.record.summary.user_id.clone());
        ObjectMeta {
            name: Some(name),
            namespace: Some(self.installation.namespace.clone()),
            labels: Some(self.labels(rank)),
            annotations: Some(annotations),
            ..Default::default()
        }
    }
}
