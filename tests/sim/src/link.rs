//! One function instance's line to the outside. Every call takes time, and may go wrong before or
//! after it lands.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use berth_cluster::manifests::{Manifest, PersistentVolumeClaim};
use berth_cluster::{
    Cluster, ClusterError, Installation, Object, ObjectKind, Placeholder, PodList, SeenPod,
};
use berth_core::activity::PodLog;
use berth_core::disk::SeenVolume;
use berth_core::fleet::host::Host;
use berth_core::ids::{HostName, PoolName, ReservationId};
use berth_core::notification::{Addressed, Webhook};
use berth_core::reservation::Record;
use berth_engine::{Cause, GitHub, SendError, Topic, WakeUp, Waker, WebhookClient};
use berth_store::StoreError;
use berth_store::table::{Item, Key, Page, Query, ScanPage, Table, Write};
use jiff::Timestamp;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep};

use crate::checker::Receiver;
use crate::table::Before;
use crate::trouble::Kind;
use crate::world::{START, World};
use crate::{Sabotage, checker, lock, scenario};

/// For this long a transaction's items are locked, and a query may see any mix of old and new.
const TRANSACTION_TIME: Duration = Duration::from_millis(6);

const ADMIN_INSTANCE: usize = 9999;

pub(crate) struct Link {
    pub world: Arc<World>,
    pub instance: usize,
    pub crashed: Notify,
}

impl Link {
    pub fn new(world: Arc<World>, instance: usize) -> Self {
        Self {
            world,
            instance,
            crashed: Notify::new(),
        }
    }

    /// For the `berth` command, which does not crash.
    pub fn for_admin(world: Arc<World>) -> Self {
        Self::new(world, ADMIN_INSTANCE)
    }

    /// One way of a call.
    async fn travel(&self, error: &'static str) -> Result<(), &'static str> {
        let world = &self.world;
        world.pass(1..15).await;
        if world.strikes("fault: a stall", 0.006) {
            world.pass(1_000..240_000).await;
        }
        if self.instance != ADMIN_INSTANCE && world.strikes("fault: a crash", 0.003) {
            self.crashed.notify_waiters();
            std::future::pending::<()>().await;
        }
        if world.strikes(error, 0.008) {
            Err(error)
        } else {
            Ok(())
        }
    }

    async fn call<T, E>(
        &self,
        lost: fn(&'static str) -> E,
        work: impl Future<Output = Result<T, E>>,
    ) -> Result<T, E> {
        self.travel("fault: an API error or throttling")
            .await
            .map_err(lost)?;
        let result = work.await;
        self.travel("fault: a call lands but times out")
            .await
            .map_err(lost)?;
        result
    }

    async fn read_cluster<T>(
        &self,
        work: impl Future<Output = Result<T, ClusterError>>,
    ) -> Result<T, ClusterError> {
        self.call(ClusterError::unavailable, async {
            if self.world.has(&Kind::Outage) {
                return Err(ClusterError::unavailable("connection refused"));
            }
            work.await
        })
        .await
    }

    async fn write_cluster<T>(
        &self,
        verb: &str,
        name: &str,
        work: impl Future<Output = Result<T, ClusterError>>,
    ) -> Result<T, ClusterError> {
        self.read_cluster(async {
            self.world
                .log(|| format!("#{} {verb} {name}", self.instance));
            let result = work.await;
            self.world.check_cluster();
            result
        })
        .await
    }

    async fn remove(
        &self,
        object: &Object,
        work: impl Future<Output = Result<(), ClusterError>>,
    ) -> Result<(), ClusterError> {
        self.write_cluster("deletes", &object.name, async {
            lock(&self.world.checker).before_delete(
                object,
                &self.world.cluster.state(),
                self.world.now(),
            );
            work.await
        })
        .await
    }

    async fn send(&self, receiver: Receiver, copy: &Addressed) -> Result<(), SendError> {
        let arrive = async {
            lock(&self.world.checker).received(receiver, &copy.notification);
            Ok(())
        };
        self.call(|cause| SendError::Unavailable(cause.into()), arrive)
            .await
    }

    /// The items of the transactions that are under way, as they were.
    fn locked(&self) -> Before {
        let mut in_flight = lock(&self.world.in_flight);
        in_flight.retain(|(until, _)| *until > Instant::now());
        in_flight
            .iter()
            .flat_map(|(_, before)| before.iter().cloned())
            .collect()
    }

    fn torn(&self) -> Before {
        self.locked()
            .into_iter()
            .filter(|_| self.world.strikes("fault: a torn read", 0.4))
            .collect()
    }

    /// The items as a function that lacks the safeguard would read them.
    fn as_read(&self, items: Vec<Item>) -> Result<Vec<Item>, StoreError> {
        match self.world.sabotage {
            Some(sabotage) => items
                .into_iter()
                .filter_map(|item| sabotage.on_read(item).transpose())
                .collect(),
            None => Ok(items),
        }
    }
}

#[async_trait]
impl Table for Link {
    async fn get(&self, keys: &[Key]) -> Result<Vec<Item>, StoreError> {
        self.call(StoreError::unavailable, async {
            let torn = if keys.len() > 1 {
                self.torn()
            } else {
                Vec::new()
            };
            let read = |key: &Key| {
                torn.iter()
                    .find(|old| old.0 == *key)
                    .map_or_else(|| self.world.table.item(key), |old| old.1.clone())
            };
            self.as_read(keys.iter().filter_map(read).collect())
        })
        .await
    }

    async fn query(&self, query: &Query) -> Result<Page, StoreError> {
        self.call(StoreError::unavailable, async {
            let world = &self.world;
            let torn = self.torn();
            if query.after.is_none() {
                lock(&world.checker).began_reading(
                    self.instance,
                    &query.partition,
                    torn.is_empty(),
                    world.now(),
                );
            }
            let size = if world.strikes("fault: a short page", 0.15) {
                world.pick(1..5) as usize
            } else {
                100
            };
            let page = world.table.page(query, size, &torn);
            Ok(Page {
                items: self.as_read(page.items)?,
                ..page
            })
        })
        .await
    }

    async fn scan(&self, after: Option<&Key>, limit: u16) -> Result<ScanPage, StoreError> {
        let is_off = self.world.sabotage == Some(Sabotage::Audit);
        self.call(
            StoreError::unavailable,
            self.world.table.scan(after, if is_off { 0 } else { limit }),
        )
        .await
    }

    async fn transact(&self, writes: Vec<Write>) -> Result<(), StoreError> {
        let world = &self.world;
        let writes = match world.sabotage {
            Some(sabotage) => writes
                .into_iter()
                .map(|write| sabotage.on_write(write))
                .collect(),
            None => writes,
        };
        self.call(StoreError::unavailable, async {
            let meets_another = self
                .locked()
                .iter()
                .any(|(key, _)| writes.iter().any(|write| write.key() == key));
            if meets_another || world.strikes("fault: a transaction conflict", 0.03) {
                return Err(StoreError::Conflict);
            }
            if world.strikes("fault: a throttled transaction", 0.01) {
                return Err(StoreError::Throttled);
            }
            let before = world.table.write(&writes)?;
            lock(&world.in_flight).push((Instant::now() + TRANSACTION_TIME, before));
            let news = lock(&world.checker).after_transaction(
                self.instance,
                &writes,
                &world.cluster.state(),
                world.now(),
            );
            world.log(|| format!("#{} {news}", self.instance));
            if let Some(violation) = &lock(&world.checker).violation {
                world.log(|| violation.clone());
            }
            sleep(TRANSACTION_TIME).await;
            Ok(())
        })
        .await
    }
}

#[async_trait]
impl Cluster for Link {
    fn installation(&self) -> &Installation {
        self.world.cluster.installation()
    }

    async fn hosts(&self) -> Result<Vec<Host>, ClusterError> {
        self.read_cluster(self.world.cluster.hosts()).await
    }

    async fn host(&self, name: &HostName) -> Result<Option<Host>, ClusterError> {
        let host = self.read_cluster(self.world.cluster.host(name)).await?;
        lock(&self.world.checker).read_host(self.instance, name, host.clone());
        Ok(host)
    }

    async fn create(&self, manifest: &Manifest) -> Result<Object, ClusterError> {
        let is_over_quota = manifest.kind() == ObjectKind::Pod && self.world.has(&Kind::Refusals);
        if is_over_quota
            || self
                .world
                .strikes("fault: the API server refuses an object", 0.01)
        {
            let label = |name: &str| manifest.label(name).unwrap_or_default();
            let attempt = label("berth.dev/attempt").parse().unwrap_or_default();
            lock(&self.world.checker).attempt_met(
                label("berth.dev/reservation"),
                attempt,
                checker::Cause::Installation,
            );
            return Err(ClusterError::Refused("exceeded quota: compute".into()));
        }
        let mut manifest = manifest.clone();
        if self.world.sabotage == Some(Sabotage::Fence)
            && let Some(spec) = manifest.pod_spec_mut()
        {
            spec.scheduling_gates = None;
        }
        if self.world.sabotage == Some(Sabotage::ServiceRepair)
            && manifest.to_json()["spec"]["ports"][0]["nodePort"].is_u64()
        {
            return Err(ClusterError::unavailable("sabotaged"));
        }
        self.write_cluster(
            "creates",
            &manifest.name,
            self.world.cluster.create(&manifest),
        )
        .await
    }

    async fn open_gate(&self, pod: &Object) -> Result<(), ClusterError> {
        self.write_cluster("opens the gate of", &pod.name, async {
            lock(&self.world.checker).pod_launched(checker::member(pod), self.world.now());
            self.world.cluster.open_gate(pod).await
        })
        .await
    }

    async fn refresh(&self, pod: &SeenPod, record: &Record) -> Result<(), ClusterError> {
        self.write_cluster(
            "refreshes",
            &pod.object.name,
            self.world.cluster.refresh(pod, record),
        )
        .await
    }

    async fn pods(&self, pools: &[PoolName]) -> Result<PodList, ClusterError> {
        let mut list = self.read_cluster(self.world.cluster.pods(pools)).await?;
        if self.world.sabotage == Some(Sabotage::DeletionTime) {
            list.pods
                .iter_mut()
                .for_each(|pod| pod.view.stop_by = pod.view.stop_by.and(Some(START)));
        }
        Ok(list)
    }

    async fn await_change(
        &self,
        pools: &[PoolName],
        since: &PodList,
        limit: Duration,
    ) -> Result<(), ClusterError> {
        self.read_cluster(self.world.cluster.await_change(pools, since, limit))
            .await
    }

    async fn pod_log(&self, pod: &Object, since: Timestamp) -> Result<PodLog, ClusterError> {
        let mut log = self
            .read_cluster(self.world.cluster.pod_log(pod, since))
            .await?;
        if let Some(sabotage) = self.world.sabotage {
            log.samples
                .iter_mut()
                .for_each(|sample| sabotage.on_sample(sample));
        }
        Ok(log)
    }

    async fn secret_or_service(
        &self,
        kind: ObjectKind,
        name: &str,
    ) -> Result<Option<Object>, ClusterError> {
        self.read_cluster(self.world.cluster.secret_or_service(kind, name))
            .await
    }

    async fn secrets_and_services(
        &self,
        reservation: Option<&ReservationId>,
    ) -> Result<Vec<Object>, ClusterError> {
        self.read_cluster(self.world.cluster.secrets_and_services(reservation))
            .await
    }

    async fn add_dra_devices(&self, hosts: &mut [&mut Host]) -> Result<(), ClusterError> {
        self.read_cluster(self.world.cluster.add_dra_devices(hosts))
            .await
    }

    async fn claims(
        &self,
        reservation: Option<&ReservationId>,
    ) -> Result<Vec<Object>, ClusterError> {
        self.read_cluster(self.world.cluster.claims(reservation))
            .await
    }

    async fn delete(&self, object: &Object) -> Result<(), ClusterError> {
        self.remove(object, self.world.cluster.delete(object)).await
    }

    async fn await_login(&self, pod: &Object) -> bool {
        let read = async { Ok(self.world.cluster.await_login(pod).await) };
        self.read_cluster(read).await.unwrap_or(false)
    }

    async fn prefetch_pods(&self) -> Result<Vec<Placeholder>, ClusterError> {
        self.read_cluster(self.world.cluster.prefetch_pods()).await
    }

    async fn delete_completed(&self, pod: &Object) -> Result<(), ClusterError> {
        let is_running = self
            .world
            .cluster
            .state()
            .pods
            .get(&pod.uid)
            .is_some_and(|pod| pod.is_loose());
        if is_running {
            lock(&self.world.checker).fail(format!("P8: {} got no time to stop", pod.name));
        }
        self.remove(pod, self.world.cluster.delete_completed(pod))
            .await
    }

    async fn force_delete(&self, pod: &Object) -> Result<(), ClusterError> {
        self.remove(pod, self.world.cluster.force_delete(pod)).await
    }

    async fn placeholders(&self, pools: &[PoolName]) -> Result<Vec<Placeholder>, ClusterError> {
        self.read_cluster(self.world.cluster.placeholders(pools))
            .await
    }

    async fn volume(&self, claim: &str) -> Result<Option<SeenVolume>, ClusterError> {
        self.read_cluster(self.world.cluster.volume(claim)).await
    }

    async fn create_volume(&self, pvc: &PersistentVolumeClaim) -> Result<(), ClusterError> {
        self.write_cluster("creates", "a claim", self.world.cluster.create_volume(pvc))
            .await
    }

    async fn grow_volume(&self, claim: &str, size_gib: u32) -> Result<(), ClusterError> {
        self.read_cluster(self.world.cluster.grow_volume(claim, size_gib))
            .await
    }

    async fn delete_volume(&self, claim: &str) -> Result<(), ClusterError> {
        self.write_cluster("deletes", claim, async {
            lock(&self.world.checker).before_volume_delete(claim);
            self.world.cluster.delete_volume(claim).await
        })
        .await
    }
}

#[async_trait]
impl GitHub for Link {
    async fn keys(&self, _: &str, user: &str) -> Result<Option<String>, Cause> {
        let is_down = self.world.has(&Kind::GitHubDown);
        let reply = async {
            if is_down {
                Err("503".into())
            } else {
                Ok(Some(scenario::key_of(user)))
            }
        };
        self.call(Cause::from, reply)
            .await
            .inspect_err(|_| lock(&self.world.checker).github_failed(user))
    }
}

#[async_trait]
impl Topic for Link {
    async fn publish(&self, copy: &Addressed) -> Result<(), SendError> {
        self.send(Receiver::Topic, copy).await
    }

    async fn subscribe(&self, _: &str) -> Result<(), Cause> {
        Err("nobody asks for email in the simulation".into())
    }
}

#[async_trait]
impl WebhookClient for Link {
    async fn post(&self, _: &Webhook, copy: &Addressed) -> Result<(), SendError> {
        match self.world.has(&Kind::WebhookDown) {
            true if self.world.sabotage == Some(Sabotage::Resending) => Ok(()),
            true => Err(SendError::Unavailable("503".into())),
            false => self.send(Receiver::Webhook, copy).await,
        }
    }
}

#[async_trait]
impl Waker for Link {
    async fn wake(&self, wake_up: WakeUp, _: Duration) -> Result<(), Cause> {
        self.call(Cause::from, async {
            if !self.world.strikes("fault: a lost wake-up", 0.15) {
                self.world.wake_ups.send(wake_up)?;
            }
            Ok(())
        })
        .await
    }
}
