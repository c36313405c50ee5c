//! A cluster in memory. The lab's contract test holds it to what a real API server does.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use async_trait::async_trait;
use berth_cluster::manifests::{Manifest, PersistentVolumeClaim};
use berth_cluster::{
    Cluster, ClusterError, Installation, Object, ObjectKind, Placeholder, PodList, SeenPod,
};
use berth_core::activity::PodLog;
use berth_core::disk::SeenVolume;
use berth_core::fleet::host::{Condition, Host, WHOLE_GPUS};
use berth_core::ids::{HostName, PoolName, ReservationId};
use berth_core::lifecycle::{JobView, PodState, PodView, Stage};
use berth_core::reservation::Record;
use berth_core::sample::flawless_report;
use berth_engine::Clock;
use jiff::{SignedDuration, Timestamp};
use serde_json::Value;
use tokio::sync::Notify;

use crate::lock;

/// A faultless API server, without a scheduler, kubelets or DRA.
pub struct MemoryCluster {
    installation: Installation,
    state: Mutex<State>,
    changed: Notify,
    clock: Clock,
    calls: AtomicUsize,
}

#[derive(Default)]
pub(crate) struct State {
    pub hosts: BTreeMap<HostName, Host>,
    /// By UID.
    pub pods: BTreeMap<String, Pod>,
    pub secrets_and_services: BTreeMap<String, Object>,
    /// By UID, each with its pool.
    pub placeholders: BTreeMap<String, (Object, String)>,
    /// By UID, each with its image.
    pub prefetch_pods: BTreeMap<String, (Placeholder, String)>,
    /// By claim, each with a UID.
    pub volumes: BTreeMap<String, (SeenVolume, u32)>,
    version: u32,
    /// How long a read of nodes or pods waits before it fails.
    silence: Option<Duration>,
    /// Objects whose names begin with this are refused.
    refused_prefix: Option<&'static str>,
}

/// What a pod asks for is read from its manifest, so that the checker does not take the planner's
/// word.
pub(crate) struct Pod {
    pub seen: SeenPod,
    pub pool: String,
    pub host: HostName,
    pub gpus: u32,
    pub efa: u32,
    pub image: String,
    pub claim: Option<String>,
    pub is_bound: bool,
    pub is_job: bool,
    /// Its log says that a login has worked.
    pub has_logged_in: bool,
    /// What its annotations say of the lease, and of the job.
    pub expires_at: Option<Timestamp>,
    pub is_told_to_stop: bool,
    pub log: PodLog,
    grace_period: SignedDuration,
}

impl Pod {
    /// Whether the scheduler may give it GPUs, or has.
    pub fn is_loose(&self) -> bool {
        !matches!(
            self.seen.view.state,
            PodState::Gated | PodState::Stopped(_) | PodState::Completed
        )
    }

    pub fn terminate(&mut self, now: Timestamp) {
        self.seen.view.state = PodState::Terminating(None);
        self.seen.view.stop_by = Some(now + self.grace_period);
    }

    pub fn is_terminating(&self) -> bool {
        matches!(self.seen.view.state, PodState::Terminating(_))
    }
}

impl MemoryCluster {
    /// A cluster of these nodes.
    pub fn new(installation: Installation, hosts: impl IntoIterator<Item = Host>) -> Self {
        let hosts = hosts
            .into_iter()
            .map(|host| (host.name.clone(), host))
            .collect();
        Self {
            installation,
            state: Mutex::new(State {
                hosts,
                ..State::default()
            }),
            changed: Notify::new(),
            clock: Arc::new(Timestamp::now),
            calls: AtomicUsize::new(0),
        }
    }

    /// The same on another clock than the machine's.
    pub fn with_clock(self, clock: Clock) -> Self {
        Self { clock, ..self }
    }

    /// Does what a scheduler and a kubelet do for a pod that starts well.
    pub fn run(&self, pod: &Object) {
        self.change(|state| state.bind_volume(&pod.uid));
        self.change_pod(&pod.uid, |pod| {
            (pod.is_bound, pod.seen.view.state) = (true, PodState::Ready)
        });
    }

    /// Refuses every new object whose name begins with this, as a webhook might.
    pub fn refuse(&self, prefix: &'static str) {
        self.change(|state| state.refused_prefix = Some(prefix));
    }

    /// The same as [`Self::run`] with a flawless EFA check, or for a pod that is being deleted,
    /// what they do then.
    pub fn finish(&self, pod: &Object) {
        self.change(|state| {
            state
                .pods
                .retain(|uid, one| *uid != pod.uid || !one.is_terminating())
        });
        self.change_pod(&pod.uid, |pod| {
            pod.seen.view.efa_report = (pod.efa > 0).then(|| flawless_report(pod.efa));
            pod.seen.view.link_report = pod.seen.view.efa_report.clone();
        });
        self.run(pod);
    }

    /// Starts a pod's containers, and leaves its probe yet to pass.
    pub fn start_shell(&self, pod: &Object, has_logged_in: bool) {
        self.finish(pod);
        self.change_pod(&pod.uid, |pod| {
            pod.seen.view.state = PodState::Starting(Stage::StartingShell);
            pod.has_logged_in = has_logged_in;
        });
    }

    /// The host and the image of each prefetch pod.
    pub fn prefetches(&self) -> Vec<(String, String)> {
        let state = self.state();
        let pods = state.prefetch_pods.values();
        pods.filter_map(|(pod, image)| Some((pod.host.as_ref()?.to_string(), image.clone())))
            .collect()
    }

    /// Does what the helpers of a job's pod do.
    pub fn report_job(&self, pod: &Object, report: JobView) {
        self.change_pod(&pod.uid, |pod| pod.seen.view.job = report);
    }

    /// Does what the pod's sampler or its berth-release does. No watch sees that.
    pub fn print(&self, pod: &Object, print: impl FnOnce(&mut PodLog)) {
        if let Some(pod) = self.state().pods.get_mut(&pod.uid) {
            print(&mut pod.log);
        }
    }

    /// Adds, changes or removes nodes.
    pub fn change_hosts(&self, change: impl FnOnce(&mut BTreeMap<HostName, Host>)) {
        self.change(|state| change(&mut state.hosts));
    }

    /// From now on, each read of nodes or pods fails after this long.
    pub fn fall_silent(&self, time_limit: Duration) {
        self.state().silence = Some(time_limit);
    }

    /// How many calls of the [`Cluster`] trait it has served.
    pub fn calls(&self) -> usize {
        self.calls.load(Ordering::Relaxed)
    }

    fn count_call(&self) {
        self.calls.fetch_add(1, Ordering::Relaxed);
    }

    async fn answer(&self) -> Result<(), ClusterError> {
        let Some(time_limit) = self.state().silence else {
            return Ok(());
        };
        tokio::time::sleep(time_limit).await;
        Err(ClusterError::unavailable("timed out"))
    }

    pub(crate) fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    pub(crate) fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.state();
        state.version += 1;
        self.changed.notify_waiters();
        change(&mut state)
    }

    pub(crate) fn change_pod(&self, uid: &str, change: impl FnOnce(&mut Pod)) {
        self.change(|state| state.pods.get_mut(uid).map(change));
    }

    /// Returns once `condition` holds.
    pub(crate) async fn until(&self, condition: impl Fn(&State) -> bool) {
        while !condition(&self.state()) {
            self.changed.notified().await;
        }
    }
}

impl State {
    /// Binds a pod's claim in its host's zone, and says whether the pod can have it there.
    pub fn bind_volume(&mut self, uid: &str) -> bool {
        let Some(Pod {
            claim: Some(claim),
            host,
            ..
        }) = self.pods.get(uid)
        else {
            return true;
        };
        let zone = self.hosts.get(host).map(|host| host.zone.clone());
        let volume = self.volumes.get_mut(claim);
        let Some((volume, _)) = volume.filter(|_| zone.is_some()) else {
            return false;
        };
        if !volume.is_bound {
            *volume = SeenVolume {
                is_bound: true,
                is_blank: false,
                zone: zone.clone(),
            };
        }
        volume.zone == zone
    }

    /// Whether the scheduler would put the pod on its host. One whose node is gone is left to wait.
    pub fn has_room_for(&self, uid: &str) -> bool {
        let Some((pod, host)) = self
            .pods
            .get(uid)
            .and_then(|pod| Some((pod, self.hosts.get(&pod.host)?)))
        else {
            return true;
        };
        let neighbours = self
            .pods
            .values()
            .filter(|other| other.host == pod.host && other.is_bound && other.is_loose());
        let gpus = pod.gpus + neighbours.map(|other| other.gpus).sum::<u32>();
        host.condition == Condition::Ready
            && host
                .devices
                .get(WHOLE_GPUS)
                .is_some_and(|devices| gpus <= devices.stock.free())
            && pod.efa <= host.efa.free()
    }

    /// All but the claims.
    pub fn objects(&self) -> impl Iterator<Item = &Object> {
        let placeholders = self.placeholders.values().map(|(object, _)| object);
        self.pods
            .values()
            .map(|pod| &pod.seen.object)
            .chain(self.secrets_and_services.values())
            .chain(placeholders)
            .chain(self.prefetch_pods.values().map(|(pod, _)| &pod.object))
    }

    fn pods_in(&self, pools: &[PoolName]) -> impl Iterator<Item = &SeenPod> {
        self.pods
            .values()
            .filter(|pod| pools.contains(&pod.pool.as_str().into()))
            .map(|pod| &pod.seen)
    }

    fn insert(&mut self, manifest: &Manifest) -> Option<Object> {
        let kind = manifest.kind();
        let body = manifest.to_json();
        let text = |value: &Value| value.as_str().map(str::to_owned);
        let number = |value: &Value| value.as_str()?.parse().ok();
        let labels = &body["metadata"]["labels"];
        let spec = &body["spec"];
        let grant_expires_at = text(&body["metadata"]["annotations"]["berth.dev/grant-expires-at"])
            .and_then(|at| at.parse().ok());
        let object = Object {
            kind,
            name: manifest.name.clone(),
            uid: format!("uid-{:05}", self.version),
            reservation: text(&labels["berth.dev/reservation"])?.into(),
            attempt: number(&labels["berth.dev/attempt"])?,
            rank: number(&labels["berth.dev/rank"]),
            generation: number(&labels["berth.dev/generation"]).unwrap_or_default(),
            // The real key is random, and a replay must not be.
            host_key: (kind == ObjectKind::Secret && grant_expires_at.is_none())
                .then(|| format!("key-{}", self.version)),
            grant_expires_at,
            node_port: (spec["type"] == "NodePort").then(|| {
                let asked = spec["ports"][0]["nodePort"].as_u64();
                asked.unwrap_or(30_000 + u64::from(self.version % 2768)) as u16
            }),
        };
        if let Some(pool) = text(&labels["berth.dev/placeholder"]) {
            self.placeholders
                .insert(object.uid.clone(), (object.clone(), pool));
            return Some(object);
        }
        if labels["berth.dev/prefetch"].is_string() {
            let pod = Placeholder {
                object: object.clone(),
                is_spent: false,
                host: text(&spec["nodeName"]).map(HostName::from),
            };
            let image = text(&spec["containers"][0]["image"])?;
            self.prefetch_pods.insert(object.uid.clone(), (pod, image));
            return Some(object);
        }
        if kind != ObjectKind::Pod {
            self.secrets_and_services
                .insert(object.uid.clone(), object.clone());
            return Some(object);
        }
        let view = PodView {
            rank: object.rank?,
            generation: object.generation,
            state: if spec["schedulingGates"].is_array() {
                PodState::Gated
            } else {
                PodState::Starting(Stage::Scheduling)
            },
            is_check_failing: false,
            stop_by: None,
            restarts: 0,
            last_exit: None,
            efa_report: None,
            image_report: None,
            link_report: None,
            job: JobView::default(),
            shell_revision: number(&body["metadata"]["annotations"]["berth.dev/shell-revision"])?,
        };
        let required =
            &spec["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"];
        let pod = Pod {
            seen: SeenPod {
                object: object.clone(),
                view,
            },
            pool: text(&labels["berth.dev/pool"])?,
            host: text(&required["nodeSelectorTerms"][0]["matchFields"][0]["values"][0])?.into(),
            gpus: number(&spec["containers"][0]["resources"]["limits"]["nvidia.com/gpu"])
                .unwrap_or_default(),
            efa: number(&spec["containers"][0]["resources"]["limits"]["vpc.amazonaws.com/efa"])
                .unwrap_or_default(),
            image: text(&spec["containers"][0]["image"])?,
            claim: spec["volumes"]
                .as_array()?
                .iter()
                .find_map(|one| text(&one["persistentVolumeClaim"]["claimName"])),
            has_logged_in: false,
            is_bound: false,
            is_job: spec["containers"][1]["name"] == "job-watch",
            expires_at: None,
            is_told_to_stop: false,
            log: PodLog::default(),
            grace_period: SignedDuration::from_secs(
                spec["terminationGracePeriodSeconds"].as_i64().unwrap_or(30),
            ),
        };
        self.pods.insert(object.uid.clone(), pod);
        Some(object)
    }
}

#[async_trait]
impl Cluster for MemoryCluster {
    fn installation(&self) -> &Installation {
        &self.installation
    }

    async fn hosts(&self) -> Result<Vec<Host>, ClusterError> {
        self.count_call();
        self.answer().await?;
        Ok(self.state().hosts.values().cloned().collect())
    }

    async fn host(&self, name: &HostName) -> Result<Option<Host>, ClusterError> {
        self.count_call();
        self.answer().await?;
        Ok(self.state().hosts.get(name).cloned())
    }

    async fn add_dra_devices(&self, _: &mut [&mut Host]) -> Result<(), ClusterError> {
        self.count_call();
        Ok(())
    }

    async fn claims(&self, _: Option<&ReservationId>) -> Result<Vec<Object>, ClusterError> {
        self.count_call();
        Ok(Vec::new())
    }

    async fn create(&self, manifest: &Manifest) -> Result<Object, ClusterError> {
        self.count_call();
        if self
            .state()
            .refused_prefix
            .is_some_and(|prefix| manifest.name.starts_with(prefix))
        {
            return Err(ClusterError::Refused(
                "admission webhook denied the request".into(),
            ));
        }
        let created = self.change(|state| {
            let first = state
                .objects()
                .find(|object| object.kind == manifest.kind() && object.name == manifest.name)
                .cloned();
            first.or_else(|| state.insert(manifest))
        });
        created.ok_or_else(|| ClusterError::Refused(format!("{} is malformed", manifest.name)))
    }

    async fn open_gate(&self, pod: &Object) -> Result<(), ClusterError> {
        self.count_call();
        self.change_pod(&pod.uid, |pod| {
            if pod.seen.view.state == PodState::Gated {
                pod.seen.view.state = PodState::Starting(Stage::Scheduling);
            }
        });
        Ok(())
    }

    async fn refresh(&self, seen: &SeenPod, record: &Record) -> Result<(), ClusterError> {
        self.count_call();
        self.change_pod(&seen.object.uid, |pod| {
            if pod.seen.view.shell_revision == seen.view.shell_revision {
                pod.seen.view.shell_revision = record.summary.shell_revision;
                pod.expires_at = record.summary.expires_at();
                pod.is_told_to_stop = record
                    .summary
                    .job
                    .as_ref()
                    .is_some_and(|job| job.stop.is_some());
            }
        });
        Ok(())
    }

    async fn pods(&self, pools: &[PoolName]) -> Result<PodList, ClusterError> {
        self.count_call();
        self.answer().await?;
        let state = self.state();
        Ok(PodList {
            pods: state.pods_in(pools).cloned().collect(),
            version: state.version.to_string(),
        })
    }

    async fn await_change(
        &self,
        pools: &[PoolName],
        since: &PodList,
        limit: Duration,
    ) -> Result<(), ClusterError> {
        self.count_call();
        let has_news = |state: &State| {
            since
                .pods
                .iter()
                .any(|pod| !state.pods.contains_key(&pod.object.uid))
                || state.pods_in(pools).any(|pod| since.needs_action_for(pod))
        };
        tokio::time::timeout(limit, self.until(has_news))
            .await
            .or(Ok(()))
    }

    async fn pod_log(&self, pod: &Object, since: Timestamp) -> Result<PodLog, ClusterError> {
        self.count_call();
        self.answer().await?;
        let state = self.state();
        let has_kubelet = |pod: &&Pod| {
            state
                .hosts
                .get(&pod.host)
                .is_some_and(|host| !matches!(host.condition, Condition::NotReady { .. }))
        };
        let pod = state.pods.get(&pod.uid).filter(has_kubelet);
        let mut log = pod
            .ok_or_else(|| ClusterError::unavailable("no kubelet has the pod"))?
            .log
            .clone();
        log.samples
            .retain(|sample| sample.ended_at.as_second() >= since.as_second());
        Ok(log)
    }

    async fn secret_or_service(
        &self,
        kind: ObjectKind,
        name: &str,
    ) -> Result<Option<Object>, ClusterError> {
        self.count_call();
        Ok(self
            .state()
            .secrets_and_services
            .values()
            .find(|object| object.kind == kind && object.name == name)
            .cloned())
    }

    async fn secrets_and_services(
        &self,
        reservation: Option<&ReservationId>,
    ) -> Result<Vec<Object>, ClusterError> {
        self.count_call();
        let is_wanted = |object: &&Object| reservation.is_none_or(|id| *id == object.reservation);
        Ok(self
            .state()
            .secrets_and_services
            .values()
            .filter(is_wanted)
            .cloned()
            .collect())
    }

    async fn delete(&self, object: &Object) -> Result<(), ClusterError> {
        self.count_call();
        self.change(|state| match state.pods.get_mut(&object.uid) {
            Some(pod) if pod.is_terminating() => {}
            Some(pod) if pod.is_bound && pod.is_loose() => pod.terminate((self.clock)()),
            Some(_) => drop(state.pods.remove(&object.uid)),
            None => drop((
                state.secrets_and_services.remove(&object.uid),
                state.placeholders.remove(&object.uid),
                state.prefetch_pods.remove(&object.uid),
            )),
        });
        Ok(())
    }

    async fn await_login(&self, pod: &Object) -> bool {
        self.count_call();
        self.state()
            .pods
            .get(&pod.uid)
            .is_some_and(|pod| pod.has_logged_in)
    }

    async fn prefetch_pods(&self) -> Result<Vec<Placeholder>, ClusterError> {
        self.count_call();
        Ok(self
            .state()
            .prefetch_pods
            .values()
            .map(|(pod, _)| pod.clone())
            .collect())
    }

    async fn delete_completed(&self, pod: &Object) -> Result<(), ClusterError> {
        self.force_delete(pod).await
    }

    async fn force_delete(&self, pod: &Object) -> Result<(), ClusterError> {
        self.count_call();
        self.change(|state| drop(state.pods.remove(&pod.uid)));
        Ok(())
    }

    async fn placeholders(&self, pools: &[PoolName]) -> Result<Vec<Placeholder>, ClusterError> {
        self.count_call();
        let state = self.state();
        let wanted = state
            .placeholders
            .values()
            .filter(|(_, pool)| pools.contains(&pool.as_str().into()));
        Ok(wanted
            .map(|(object, _)| Placeholder {
                object: object.clone(),
                is_spent: false,
                host: None,
            })
            .collect())
    }

    async fn volume(&self, claim: &str) -> Result<Option<SeenVolume>, ClusterError> {
        self.count_call();
        Ok(self
            .state()
            .volumes
            .get(claim)
            .map(|(volume, _)| volume.clone()))
    }

    async fn create_volume(&self, pvc: &PersistentVolumeClaim) -> Result<(), ClusterError> {
        self.count_call();
        let manifest = serde_json::json!(pvc);
        let text = |pointer| {
            manifest
                .pointer(pointer)
                .and_then(Value::as_str)
                .unwrap_or_default()
        };
        self.change(|state| {
            let node = state.hosts.get(text(
                "/metadata/annotations/volume.kubernetes.io~1selected-node",
            ));
            let copied_to =
                node.filter(|_| state.volumes.contains_key(text("/spec/dataSource/name")));
            let volume = SeenVolume {
                is_bound: copied_to.is_some(),
                is_blank: text("/spec/dataSource/name").is_empty(),
                zone: copied_to.map(|host| host.zone.clone()),
            };
            state
                .volumes
                .entry(text("/metadata/name").to_owned())
                .or_insert((volume, state.version));
        });
        Ok(())
    }

    async fn grow_volume(&self, _: &str, _: u32) -> Result<(), ClusterError> {
        self.count_call();
        Err(ClusterError::Refused(
            "its storage class allows no expansion".into(),
        ))
    }

    async fn delete_volume(&self, claim: &str) -> Result<(), ClusterError> {
        self.count_call();
        self.change(|state| drop(state.volumes.remove(claim)));
        Ok(())
    }
}
