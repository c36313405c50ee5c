//! berth's side of Kubernetes: reads nodes as hosts, writes reservations as objects, and
//! authenticates to EKS.

#[cfg(feature = "api-server")]
pub mod eks;
pub mod inventory;
pub mod manifests;
pub mod pod_log;

#[cfg(feature = "api-server")]
mod api_server;
#[cfg(feature = "api-server")]
mod job_reports;
mod labels;
#[cfg(feature = "api-server")]
mod observe;
#[cfg_attr(not(feature = "api-server"), allow(dead_code))]
mod wire;

use std::time::Duration;

use async_trait::async_trait;
use berth_core::activity::PodLog;
use berth_core::disk::SeenVolume;
use berth_core::fleet::host::Host;
use berth_core::ids::{HostName, PoolName, ReservationId};
use berth_core::lifecycle::{JobView, PodState, PodView, Stage};
use berth_core::reservation::Record;
use jiff::Timestamp;

#[cfg(feature = "api-server")]
pub use self::api_server::ApiServer;
use self::manifests::{Manifest, PersistentVolumeClaim};
pub use self::wire::Quantity;

/// An installation's name and namespace. Two installations never touch each other's objects.
#[derive(Clone, Debug)]
pub struct Installation {
    pub name: String,
    pub namespace: String,
}

/// The kinds of object that berth creates for a reservation. `Display` gives the Kubernetes `kind`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display)]
pub enum ObjectKind {
    Secret,
    Service,
    Pod,
    ResourceClaim,
    ComputeDomain,
}

/// An object that berth created. The UID distinguishes it from a later object with the same name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Object {
    pub kind: ObjectKind,
    pub name: String,
    pub uid: String,
    pub reservation: ReservationId,
    pub attempt: u32,
    pub rank: Option<u32>,
    /// 0 for an original member, and one more for each replacement.
    pub generation: u32,
    /// On a Secret: the public host key.
    pub host_key: Option<String>,
    /// On a Service: the NodePort that Kubernetes assigned.
    pub node_port: Option<u16>,
    /// On the Secret that holds a job's grant.
    pub grant_expires_at: Option<Timestamp>,
}

/// A reservation's pod and its state.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SeenPod {
    pub object: Object,
    pub view: PodView,
}

/// A pod that runs nothing of a user's: a placeholder for a queued request, a marker that keeps
/// placeholders off a host, or a prefetch pod.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Placeholder {
    pub object: Object,
    /// The pod has stopped, so autoscalers ignore it.
    pub is_spent: bool,
    /// The node that the pod is bound to.
    pub host: Option<HostName>,
}

/// A list of pods at one resource version.
#[derive(Clone, Debug, Default)]
pub struct PodList {
    pub pods: Vec<SeenPod>,
    pub version: String,
}

impl PodList {
    /// Whether the pod has changed since this list in a way that may need action. Normal startup
    /// stages need none.
    pub fn needs_action_for(&self, pod: &SeenPod) -> bool {
        let is_starting = match pod.view.state {
            // Its log may show a login by now.
            PodState::Starting(Stage::StartingShell) => false,
            PodState::Gated | PodState::Starting(_) => true,
            _ => false,
        };
        (!is_starting || pod.view.job != JobView::default()) && !self.pods.contains(pod)
    }
}

/// Why a Kubernetes request failed. No variant means that a pod or other object was lost.
#[derive(Debug, thiserror::Error)]
pub enum ClusterError {
    /// The API server rejected the object, and a retry would get the same answer.
    #[error("Kubernetes refused: {0}")]
    Refused(String),
    #[error("Kubernetes authentication failed: {0}")]
    NotSignedIn(String),
    #[error("Kubernetes permission denied: {0}")]
    Forbidden(String),
    #[error("Kubernetes request failed")]
    Unavailable(#[source] Box<dyn std::error::Error + Send + Sync>),
}

impl ClusterError {
    /// Wraps a timeout, a connection error or an unexpected response.
    pub fn unavailable(cause: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Self {
        Self::Unavailable(cause.into())
    }
}

/// The Kubernetes operations that the engine needs. Every call is safe to repeat.
#[async_trait]
pub trait Cluster: Send + Sync {
    /// The installation whose objects this client reads and writes.
    fn installation(&self) -> &Installation;

    /// Lists the nodes that have an instance type label.
    async fn hosts(&self) -> Result<Vec<Host>, ClusterError>;

    /// Reads one node, without its DRA devices. Returns `None` if the node is not found.
    async fn host(&self, name: &HostName) -> Result<Option<Host>, ClusterError>;

    /// Adds their DRA devices to nodes that [`Self::host`] has read.
    async fn add_dra_devices(&self, hosts: &mut [&mut Host]) -> Result<(), ClusterError>;

    /// Creates the object, or returns the existing object with that name.
    async fn create(&self, manifest: &Manifest) -> Result<Object, ClusterError>;

    /// Removes the pod's scheduling gate. Does nothing if the pod was deleted or replaced.
    async fn open_gate(&self, pod: &Object) -> Result<(), ClusterError>;

    /// Writes the record's ssh keys and expiry to the pod, unless the pod's revision has changed
    /// since it was read.
    async fn refresh(&self, pod: &SeenPod, record: &Record) -> Result<(), ClusterError>;

    /// Lists the reservations' pods in these pools.
    async fn pods(&self, pools: &[PoolName]) -> Result<PodList, ClusterError>;

    /// Returns when one of the pods has changed in a way that needs action, or after `limit`.
    async fn await_change(
        &self,
        pools: &[PoolName],
        since: &PodList,
        limit: Duration,
    ) -> Result<(), ClusterError>;

    /// Reads what a pod has printed from a time on, or as much of it as is at the log's end.
    async fn pod_log(&self, pod: &Object, since: Timestamp) -> Result<PodLog, ClusterError>;

    /// Waits briefly for a pod's log to say that a login to the pod has worked. Any failure counts as
    /// no, which leaves the answer to the pod's probe.
    async fn await_login(&self, pod: &Object) -> bool;

    /// Reads one of berth's Secrets or Services.
    async fn secret_or_service(
        &self,
        kind: ObjectKind,
        name: &str,
    ) -> Result<Option<Object>, ClusterError>;

    /// Lists the Secrets and Services of one reservation, or of all reservations.
    async fn secrets_and_services(
        &self,
        reservation: Option<&ReservationId>,
    ) -> Result<Vec<Object>, ClusterError>;

    /// Lists the ResourceClaims and ComputeDomains of one reservation, or of all reservations. A
    /// cluster without those APIs has none.
    async fn claims(
        &self,
        reservation: Option<&ReservationId>,
    ) -> Result<Vec<Object>, ClusterError>;

    /// Deletes the object with this UID, if it still exists.
    async fn delete(&self, object: &Object) -> Result<(), ClusterError>;

    /// Deletes a pod whose containers have all exited, without waiting for its kubelet to tidy up.
    async fn delete_completed(&self, pod: &Object) -> Result<(), ClusterError>;

    /// Deletes the pod with this UID without waiting for its kubelet or its finalizers.
    async fn force_delete(&self, pod: &Object) -> Result<(), ClusterError>;

    /// Lists the placeholders in these pools. [`Self::pods`] never lists them.
    async fn placeholders(&self, pools: &[PoolName]) -> Result<Vec<Placeholder>, ClusterError>;

    /// Lists the pods that make hosts pull images. [`Self::pods`] never lists them.
    async fn prefetch_pods(&self) -> Result<Vec<Placeholder>, ClusterError>;

    /// Reads a disk's PVC. Returns `None` if the PVC is not found or is being deleted.
    async fn volume(&self, pvc_name: &str) -> Result<Option<SeenVolume>, ClusterError>;

    /// Creates a disk's PVC, unless it already exists.
    async fn create_volume(&self, pvc: &PersistentVolumeClaim) -> Result<(), ClusterError>;

    /// Asks for this much storage in a disk's PVC.
    async fn grow_volume(&self, pvc_name: &str, size_gib: u32) -> Result<(), ClusterError>;

    /// Deletes a disk's PVC, if it exists.
    async fn delete_volume(&self, pvc_name: &str) -> Result<(), ClusterError>;
}
