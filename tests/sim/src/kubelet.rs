//! The scheduler, the kubelets and the nodes, with all the ways in which they let a pod down.

use std::collections::BTreeSet;
use std::sync::Arc;

use berth_core::lifecycle::{PodState, Stage};
use berth_core::sample::flawless_report;

use crate::checker::Cause;
use crate::cluster::{Pod, State};
use crate::scenario::USERS_IMAGE;
use crate::trouble::{Degradation, Kind, Symptom};
use crate::world::World;
use crate::{job_pod, lock, sampler};

/// Starts a life for each pod whose gate opens, and a death for each that is deleted.
pub(crate) async fn tend_pods(world: Arc<World>) {
    let mut adopted = BTreeSet::new();
    loop {
        let next = |state: &State| {
            let loose = state.pods.iter().filter(|(_, pod)| pod.is_loose());
            loose
                .map(|(uid, pod)| (uid.clone(), pod.is_terminating()))
                .find(|task| !adopted.contains(task))
        };
        world.cluster.until(|state| next(state).is_some()).await;
        let Some((uid, is_terminating)) = next(&world.cluster.state()) else {
            continue;
        };
        adopted.insert((uid.clone(), is_terminating));
        let tended = Tended {
            world: Arc::clone(&world),
            uid,
        };
        tokio::spawn(async move {
            if is_terminating {
                tended.stop().await
            } else {
                tended.live().await
            }
        });
    }
}

/// One pod.
pub(crate) struct Tended {
    pub world: Arc<World>,
    pub uid: String,
}

impl Tended {
    pub fn read<T>(&self, read: impl FnOnce(&Pod) -> T) -> Option<T> {
        self.world.cluster.state().pods.get(&self.uid).map(read)
    }

    /// Tells the checker why the pod will not start.
    fn blame(&self, cause: Cause) -> Option<()> {
        let pod = self.read(|pod| pod.seen.object.clone())?;
        lock(&self.world.checker).attempt_met(&pod.reservation, pod.attempt, cause);
        Some(())
    }

    fn is_node_down(&self, host: &str) -> bool {
        self.world
            .has(&Kind::Degraded(host.to_owned(), Degradation::NotReady))
    }

    async fn await_api_server(&self) {
        while self.world.has(&Kind::Outage) {
            self.world.pass(500..3_000).await;
        }
    }

    /// Reports on the pod once the API server answers, unless the pod or its kubelet is past that.
    pub async fn report(&self, change: impl FnOnce(&mut Pod)) -> Option<()> {
        self.await_api_server().await;
        self.world.cluster.change(|state| {
            let pod = state
                .pods
                .get_mut(&self.uid)
                .filter(|pod| pod.is_loose() && !pod.is_terminating())?;
            state.hosts.contains_key(&pod.host).then(|| change(pod))?;
            self.world
                .log(|| format!("{} is {:?}", pod.seen.object.name, pod.seen.view.state));
            Some(())
        })?;
        self.world.check_cluster();
        Some(())
    }

    /// Leaves the pod in a state from which it does not recover.
    async fn fail(&self, cause: Cause, state: PodState) -> Option<()> {
        self.blame(cause)?;
        self.report(|pod| pod.seen.view.state = state).await?;
        None
    }

    async fn live(&self) -> Option<()> {
        let host = self.read(|pod| pod.host.clone())?;
        self.schedule(&host).await?;
        self.start(&host).await?;
        self.check_efa(&host).await?;
        tokio::join!(self.run(), job_pod::run(self), sampler::run(self)).0
    }

    async fn schedule(&self, host: &str) -> Option<()> {
        let world = &self.world;
        world.pass(10..500).await;
        self.await_api_server().await;
        let fits = world.cluster.state().has_room_for(&self.uid);
        if !fits || world.strikes("pod: unschedulable", 0.04) {
            let state = PodState::Unschedulable("1 Insufficient nvidia.com/gpu".into());
            return self.fail(Cause::Host(host.into()), state).await;
        }
        if !world.cluster.change(|state| state.bind_volume(&self.uid)) {
            let state = PodState::Unschedulable("persistentvolumeclaim \"home\" not found".into());
            return self.fail(Cause::Accident, state).await;
        }
        self.report(|pod| {
            pod.is_bound = true;
            pod.seen.view.state = PodState::Starting(Stage::PullingImage);
        })
        .await
    }

    async fn start(&self, host: &str) -> Option<()> {
        let world = &self.world;
        let its_host = Cause::Host(host.into());
        let symptom = world.troubles().find_map(|trouble| match trouble {
            Kind::SickHost(sick, symptom) if sick.as_ref().is_none_or(|sick| sick == host) => {
                Some(*symptom)
            }
            _ => None,
        });
        // A disk that does not attach looks the same as a node that hangs.
        let silent_host = if self.read(|pod| pod.claim.is_some())? {
            Cause::Unclear(host.into())
        } else {
            its_host.clone()
        };
        let is_users_image = self.read(|pod| pod.image == USERS_IMAGE)?;
        if world.has(&Kind::RegistryDown) {
            let reservation = self.read(|pod| pod.seen.object.reservation.clone())?;
            let is_plain = !is_users_image && lock(&world.checker).avoids_a_host(&reservation);
            let cause = if is_plain {
                Cause::Installation
            } else {
                Cause::Unclear(host.into())
            };
            return self
                .fail(
                    cause,
                    PodState::ImageError("connect: connection refused".into()),
                )
                .await;
        }
        if symptom == Some(Symptom::Hangs) || world.strikes("pod: hangs", 0.02) {
            return self
                .fail(silent_host, PodState::Starting(Stage::MountingVolumes))
                .await;
        }
        world
            .pass(if world.strikes("pod: slow", 0.03) {
                30_000..130_000
            } else {
                200..6_000
            })
            .await;
        if self.is_node_down(host) {
            return self
                .fail(silent_host, PodState::Starting(Stage::MountingVolumes))
                .await;
        }
        if symptom == Some(Symptom::RejectsPods) || world.strikes("pod: rejected by its node", 0.05)
        {
            return self
                .fail(
                    its_host,
                    PodState::Stopped("UnexpectedAdmissionError".into()),
                )
                .await;
        }
        if symptom == Some(Symptom::CannotPull) {
            return self
                .fail(
                    its_host,
                    PodState::ImageError("write: no space left on device".into()),
                )
                .await;
        }
        if world.strikes("pod: no such image", 0.02) {
            let cause = if is_users_image {
                Cause::Request
            } else {
                Cause::Installation
            };
            return self
                .fail(
                    cause,
                    PodState::ImageError("failed to resolve reference: not found".into()),
                )
                .await;
        }
        Some(())
    }

    async fn check_efa(&self, host: &str) -> Option<()> {
        let world = &self.world;
        let has_efa = self.read(|pod| pod.efa > 0)?;
        let is_short = has_efa && world.strikes("pod: a dead EFA device", 0.06);
        let has_logged_in = world.pick(0..3) > 0;
        let is_silent = has_efa && !is_short && world.strikes("pod: no EFA report", 0.03);
        if is_short {
            self.blame(Cause::Host(host.into()))?;
        }
        self.report(|pod| {
            pod.seen.view.efa_report =
                (has_efa && !is_silent).then(|| flawless_report(pod.efa - u32::from(is_short)));
            pod.seen.view.link_report = pod.seen.view.efa_report.clone();
            lock(&world.checker).efa_check_ended(&pod.seen.object, is_silent);
            if is_short {
                lock(&world.checker).unfit(&pod.seen.object);
                lock(&world.checker).host_is_faulty(host);
            }
            pod.seen.view.state = PodState::Starting(Stage::StartingShell);
            pod.has_logged_in = has_logged_in;
        })
        .await?;
        world.pass(0..2_000).await;
        self.report(|pod| pod.seen.view.state = PodState::Ready)
            .await
    }

    async fn run(&self) -> Option<()> {
        let world = &self.world;
        world.pass(0..120_000).await;
        if world.strikes("pod: out of memory", 0.08) {
            self.report(|pod| {
                pod.seen.view.restarts = 1;
                pod.seen.view.last_exit = Some("OOMKilled".into());
            })
            .await?;
        }
        let host = self.read(|pod| pod.host.clone())?;
        for (fault, cause, state) in [
            (
                "pod: evicted",
                Cause::Host(host),
                PodState::Stopped("Evicted".into()),
            ),
            ("pod: deleted", Cause::Accident, PodState::Terminating(None)),
        ] {
            if world.strikes(fault, 0.04) {
                self.blame(cause)?;
                self.report(|pod| {
                    lock(&world.checker).lost(&pod.seen.object);
                    match state {
                        PodState::Terminating(_) => pod.terminate(world.now()),
                        stopped => pod.seen.view.state = stopped,
                    }
                })
                .await?;
            }
        }
        Some(())
    }

    async fn stop(&self) -> Option<()> {
        let world = &self.world;
        let host = self.read(|pod| pod.host.clone())?;
        world.pass(100..8_000).await;
        if world.strikes("pod: stuck terminating", 0.04) {
            lock(&world.checker).host_is_faulty(&host);
            return None;
        }
        while self.is_node_down(&host) || world.has(&Kind::Outage) {
            if self.is_node_down(&host) {
                lock(&world.checker).host_is_faulty(&host);
            }
            world.pass(500..3_000).await;
        }
        world.cluster.change(|state| {
            if !state.hosts.contains_key(&host) {
                return None;
            }
            state.pods.remove(&self.uid).map(drop)
        })
    }
}

/// Takes a node out of the cluster, leaving its pods as they were. It may come back, empty.
pub(crate) async fn lose_node(world: Arc<World>, name: String) {
    if !world.strikes("node: vanishes", 1.0) {
        return;
    }
    world
        .cluster
        .change(|state| state.hosts.remove(name.as_str()));
    let Some(host) = lock(&world.checker).node_vanished(&name) else {
        return;
    };
    world.pass(30_000..200_000).await;
    if world.pick(0..2) == 0 {
        world.cluster.change(|state| {
            state.pods.retain(|_, pod| pod.host != name);
            state.hosts.insert(name.into(), host);
        });
    }
}

/// Removes a claim that no pod uses, as a careless operator might.
pub(crate) async fn lose_volume(world: Arc<World>) {
    world.pass(60_000..350_000).await;
    world.cluster.change(|state| {
        let is_idle = |claim: &&String| {
            state
                .pods
                .values()
                .all(|pod| pod.claim.as_ref() != Some(claim))
        };
        let claim = state
            .volumes
            .keys()
            .find(is_idle)
            .cloned()
            .filter(|_| world.strikes("volume: vanishes", 0.3))?;
        lock(&world.checker).volume_vanished(&claim);
        state.volumes.remove(&claim)
    });
}
