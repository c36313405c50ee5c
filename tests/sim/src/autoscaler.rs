//! An autoscaler, whose nodes report their EFA devices some time after their GPUs.

use std::sync::Arc;

use crate::lock;
use crate::scenario::{CEILING, host};
use crate::world::World;

pub(crate) async fn launch_hosts(world: Arc<World>) {
    for n in 100.. {
        world
            .cluster
            .until(|state| !state.placeholders.is_empty())
            .await;
        world.pass(5_000..60_000).await;
        let mut new = host(n, "g5.12xlarge", 4, 1, false);
        let is_launched = world.cluster.change(|state| {
            let there = state
                .hosts
                .values()
                .filter(|host| host.instance_type == new.instance_type)
                .count();
            let is_wanted = !state.placeholders.is_empty() && there < CEILING;
            if is_wanted {
                new.joined_at = Some(world.now());
                lock(&world.checker).node_joined(&new);
                new.efa.total = 0;
                state.hosts.insert(new.name.clone(), new.clone());
            }
            is_wanted
        });
        if is_launched {
            world.log(|| format!("{} joins", new.name));
            world.pass(1_000..90_000).await;
            world.cluster.change(|state| {
                state
                    .hosts
                    .get_mut(&new.name)
                    .map(|host| host.efa.total = 1)
            });
        }
    }
}
