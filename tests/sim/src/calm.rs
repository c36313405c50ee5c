//! The engine in memory without any faults, for tests that need one exact course of events.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use berth_cluster::Installation;
use berth_core::fleet::host::Host;
use berth_engine::{Cause, Engine, GitHub, ReservationService, WakeUp, Waker};
use berth_store::table::Table;

use crate::{MemoryBucket, MemoryCluster, scenario};

/// A cluster of these hosts, each given as its instance type, GPUs and EFA devices.
pub fn cluster(hosts: &[(&str, u32, u32)]) -> Arc<MemoryCluster> {
    let hosts = hosts
        .iter()
        .enumerate()
        .map(|(n, &(name, gpus, efa))| scenario::host(n, name, gpus, efa, false));
    Arc::new(MemoryCluster::new(
        Installation {
            name: "calm".into(),
            namespace: "berth".into(),
        },
        hosts,
    ))
}

/// One more host for such a cluster.
pub fn host(name: &str, instance_type: &str, gpus: u32, efa: u32) -> Host {
    Host {
        name: name.into(),
        ..scenario::host(0, instance_type, gpus, efa, false)
    }
}

/// An engine on the real clock. Its wake-ups go nowhere, and GitHub has a key for every user named
/// by a number.
pub fn engine(table: Arc<dyn Table>, cluster: Arc<MemoryCluster>) -> Engine {
    let mut service = ReservationService::new(table, Arc::new(Outside), Arc::new(Outside));
    service.bucket = Some(Arc::new(MemoryBucket::default()));
    Engine::new(service, cluster)
}

struct Outside;

#[async_trait]
impl GitHub for Outside {
    async fn keys(&self, _: &str, user: &str) -> Result<Option<String>, Cause> {
        Ok(Some(scenario::key_of(user)))
    }
}

#[async_trait]
impl Waker for Outside {
    async fn wake(&self, _: WakeUp, _: Duration) -> Result<(), Cause> {
        Ok(())
    }
}
