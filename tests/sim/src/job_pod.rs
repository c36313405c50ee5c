//! What the scripts in a job's pod do, from the moment at which it is ready.

use std::collections::BTreeSet;
use std::time::Duration;

use berth_core::job::StoredResults;
use berth_core::lifecycle::{CommandEnd, PodState, TransferError};
use jiff::SignedDuration;

use crate::cluster::{Pod, State};
use crate::kubelet::Tended;
use crate::{Sabotage, lock};

const MARGIN: SignedDuration = SignedDuration::from_secs(6);
const KILLED: u8 = 143;

pub(crate) async fn run(pod: &Tended) -> Option<()> {
    pod.read(|pod| pod.is_job).filter(|is_job| *is_job)?;
    until(pod, |pod| pod.expires_at.is_some() || pod.is_told_to_stop).await?;
    let mut exit_status = None;
    if !pod.read(|pod| pod.is_told_to_stop)? {
        exit_status = Some(run_command(pod).await?);
    }
    let world = &pod.world;
    let object = pod.read(|pod| pod.seen.object.clone())?;
    let is_group = lock(&world.checker).is_group(&object);
    if is_group {
        until(pod, |pod| pod.is_told_to_stop).await?;
    }

    let stored = StoredResults {
        exit_status,
        unmatched: BTreeSet::new(),
    };
    if world.sabotage == Some(Sabotage::WaitingForResults) {
        pod.report(|pod| pod.seen.view.job.stored = Some(stored.clone()))
            .await?;
    }
    if world.strikes("job: its upload fails", 0.15) {
        pod.report(|pod| pod.seen.view.job.error = Some(TransferError::Upload("503".into())))
            .await?;
        world.pass(10_000..200_000).await;
    }
    world.pass(50..4_000).await;
    // The kubelet may report the upload before the shell's exit.
    let has_exited = !is_group && world.pick(0..4) > 0;
    pod.report(|pod| {
        lock(&world.checker).results_stored(&object);
        if has_exited {
            pod.seen.view.state = PodState::Completed;
        }
        pod.seen.view.job.stored = Some(stored);
    })
    .await
}

/// Returns the command's exit status.
async fn run_command(pod: &Tended) -> Option<u8> {
    let world = &pod.world;
    let (object, expires_at) = pod.read(|pod| (pod.seen.object.clone(), pod.expires_at))?;
    lock(&world.checker).command_began(&object, &world.cluster.state());
    let time_left =
        Duration::try_from((expires_at? - MARGIN).duration_since(world.now())).unwrap_or_default();
    let (length, own_status) = match world.pick(0..10) {
        0 => (Duration::MAX, 0),
        1..3 => (Duration::from_millis(world.pick(0..20_000)), 3),
        _ => (Duration::from_millis(world.pick(0..30_000)), 0),
    };
    let status =
        match tokio::time::timeout(length.min(time_left), until(pod, |pod| pod.is_told_to_stop))
            .await
        {
            Ok(is_running) => is_running.map(|()| Some(KILLED))?,
            Err(_) => (length < time_left).then_some(own_status),
        };
    let end = CommandEnd {
        at: world.now(),
        status,
        is_in_setup: false,
    };
    pod.report(|pod| {
        lock(&world.checker).command_ended(&object, status);
        pod.seen.view.job.end = Some(end);
    })
    .await?;
    Some(status.unwrap_or(KILLED))
}

/// `None` if the pod stops first.
async fn until(pod: &Tended, condition: impl Fn(&Pod) -> bool) -> Option<()> {
    let holds = |state: &State| {
        let running = state
            .pods
            .get(&pod.uid)
            .filter(|pod| pod.is_loose() && !pod.is_terminating());
        running
            .filter(|pod| state.hosts.contains_key(&pod.host))
            .map(&condition)
    };
    pod.world
        .cluster
        .until(|state| holds(state) != Some(false))
        .await;
    holds(&pod.world.cluster.state()).map(drop)
}
