//! Trouble that lasts for minutes, where the storm's faults last for one call.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use berth_cluster::ObjectKind;
use berth_core::fleet::host::{Condition, Host, WHOLE_GPUS};
use fastrand::Rng;
use tokio::time::sleep;

use crate::bad_items;
use crate::world::World;

const PRESSURE: &str = "node.kubernetes.io/disk-pressure";

/// One trouble, and its time from the start of the run.
#[derive(Clone, Debug)]
pub(crate) struct Trouble {
    pub window: Range<Duration>,
    pub kind: Kind,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    /// Neither the functions nor the kubelets reach the API server.
    Outage,
    /// The node looks healthy, but no pod starts there. Without a name, every node is sick.
    SickHost(Option<String>, Symptom),
    /// The node itself reports the trouble.
    Degraded(String, Degradation),
    /// A pod that is not berth's takes the host's free GPUs.
    ForeignPod(String),
    /// The API server refuses every pod, as for a full ResourceQuota.
    Refusals,
    RegistryDown,
    GitHubDown,
    WebhookDown,
    /// A later `berth config apply` has stored a key that these functions do not know.
    NewerSettings,
    /// The operator moves the h100 hosts to the pool h200, for good.
    ModelChange,
    DeletedServices,
    BadItem(&'static str, bad_items::Damage),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Symptom {
    RejectsPods,
    CannotPull,
    Hangs,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Degradation {
    NotReady,
    Tainted,
    NoGpus,
    NoEfa,
}

impl Trouble {
    /// Up to two troubles, of different kinds.
    pub fn choose(dice: &mut Rng, hosts: &[Host]) -> Vec<Self> {
        let mut troubles: Vec<_> = (0..[0, 1, 1, 1, 2][dice.usize(..5)])
            .map(|_| Self::new(dice, hosts))
            .collect();
        troubles.dedup_by_key(|trouble| std::mem::discriminant(&trouble.kind));
        troubles
    }

    fn new(dice: &mut Rng, hosts: &[Host]) -> Self {
        let host = hosts[dice.usize(..hosts.len())].name.clone();
        let symptom = [Symptom::RejectsPods, Symptom::CannotPull, Symptom::Hangs][dice.usize(..3)];
        let degradations = [
            Degradation::NotReady,
            Degradation::Tainted,
            Degradation::NoGpus,
            Degradation::NoEfa,
        ];
        let degradation = degradations[dice.usize(..4)];
        let (kind, starts, lasts) = match dice.u8(..22) {
            0..2 => (Kind::Outage, 30..300, 20..400),
            2..4 => (
                Kind::SickHost(Some(host.to_string()), symptom),
                0..60,
                200..900,
            ),
            4 => (Kind::SickHost(None, symptom), 0..100, 100..400),
            5..8 => (
                Kind::Degraded(host.to_string(), degradation),
                30..200,
                10..100,
            ),
            8 => (
                Kind::Degraded(host.to_string(), degradation),
                30..200,
                200..600,
            ),
            9 => (Kind::ForeignPod(host.to_string()), 0..200, 30..400),
            10 => (Kind::Refusals, 0..200, 60..400),
            11 => (Kind::GitHubDown, 0..200, 30..300),
            12 => (Kind::NewerSettings, 70..200, 200..600),
            13 => (Kind::ModelChange, 30..150, 0..1),
            14 => (Kind::DeletedServices, 40..400, 0..1),
            15 => (Kind::RegistryDown, 0..200, 60..400),
            16 => (Kind::WebhookDown, 0..200, 60..600),
            _ => (bad_items::choose(dice), 70..250, 200..600),
        };
        let from = Duration::from_secs(dice.u64(starts));
        Self {
            window: from..from + Duration::from_secs(dice.u64(lasts)),
            kind,
        }
    }

    /// Brings it about, and ends it. The kinds that change nothing stored are looked up by the
    /// clock instead.
    pub async fn play(self, world: Arc<World>) {
        sleep(self.window.start).await;
        world.count(self.kind.name());
        let length = self.window.end - self.window.start;
        match self.kind {
            Kind::Degraded(host, degradation) => degrade(&world, &host, degradation, length).await,
            Kind::ForeignPod(host) => run_foreign_pod(&world, &host, length).await,
            Kind::NewerSettings => bad_items::store_newer_settings(&world, length).await,
            Kind::ModelChange => {
                bad_items::append_setting(&world, "[catalogue.types.'p5.48xlarge']\nmodel = 'h200'")
            }
            Kind::DeletedServices => delete_services(&world),
            Kind::BadItem(kind, damage) => bad_items::damage(&world, kind, damage, length).await,
            Kind::Outage
            | Kind::SickHost(..)
            | Kind::Refusals
            | Kind::RegistryDown
            | Kind::GitHubDown
            | Kind::WebhookDown => sleep(length).await,
        }
        world.log(|| "the trouble is over".to_owned());
    }
}

impl Kind {
    fn name(&self) -> &'static str {
        match self {
            Self::Outage => "trouble: an API server outage",
            Self::SickHost(Some(_), _) => "trouble: a sick host",
            Self::SickHost(None, _) => "trouble: every host is sick",
            Self::Degraded(_, Degradation::NotReady) => "trouble: a node is NotReady",
            Self::Degraded(_, Degradation::Tainted) => "trouble: a pressure taint",
            Self::Degraded(_, Degradation::NoGpus | Degradation::NoEfa) => {
                "trouble: a device plugin restarts"
            }
            Self::ForeignPod(_) => "trouble: a foreign pod",
            Self::Refusals => "trouble: every pod is refused",
            Self::RegistryDown => "trouble: the registry is down",
            Self::GitHubDown => "trouble: GitHub is down",
            Self::WebhookDown => "trouble: a webhook is down",
            Self::NewerSettings => "trouble: settings from a later version",
            Self::ModelChange => "trouble: hosts change pool",
            Self::DeletedServices => "trouble: Services are deleted",
            Self::BadItem(..) => "trouble: a bad item",
        }
    }
}

fn change_host(world: &World, name: &str, change: impl FnOnce(&mut Host)) {
    world
        .cluster
        .change(|state| state.hosts.get_mut(name).map(change));
}

async fn degrade(world: &World, name: &str, degradation: Degradation, length: Duration) {
    let Some(healthy) = world.cluster.state().hosts.get(name).cloned() else {
        return;
    };
    change_host(world, name, |host| match degradation {
        Degradation::NotReady => {
            host.condition = Condition::NotReady {
                since: Some(world.now()),
            }
        }
        Degradation::Tainted => {
            host.taints = vec![PRESSURE.to_owned()];
            host.condition = Condition::Tainted(PRESSURE.to_owned());
        }
        Degradation::NoGpus => host
            .devices
            .values_mut()
            .for_each(|devices| devices.stock.total = 0),
        Degradation::NoEfa => host.efa.total = 0,
    });
    sleep(length).await;
    change_host(world, name, |host| {
        host.condition = healthy.condition;
        host.taints = healthy.taints;
        host.efa = healthy.efa;
        for (devices, before) in host.devices.values_mut().zip(healthy.devices.values()) {
            devices.stock.total = before.stock.total;
        }
    });
}

async fn run_foreign_pod(world: &World, name: &str, length: Duration) {
    let used: u32 = world
        .cluster
        .state()
        .pods
        .values()
        .filter(|pod| pod.is_bound && pod.host == name)
        .map(|pod| pod.gpus)
        .sum();
    let take = |host: &mut Host, is_running: bool| {
        if let Some(gpus) = host.devices.get_mut(WHOLE_GPUS) {
            gpus.stock.foreign = if is_running {
                gpus.stock.total.saturating_sub(used)
            } else {
                0
            };
        }
    };
    change_host(world, name, |host| take(host, true));
    sleep(length).await;
    change_host(world, name, |host| take(host, false));
}

fn delete_services(world: &World) {
    world.cluster.change(|state| {
        state
            .secrets_and_services
            .retain(|_, object| object.kind != ObjectKind::Service)
    });
}
