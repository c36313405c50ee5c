//! What a pod's user does, and what the pod prints of it.

use berth_core::activity::{GpuUse, Sample};
use berth_core::lifecycle::PodState;
use jiff::SignedDuration;

use crate::kubelet::Tended;
use crate::lock;

const SAMPLE_SECONDS: u64 = 10;

#[derive(Clone, Copy)]
enum Habit {
    Away,
    Trains,
    /// Now and then they type, or run something on the CPU.
    LooksIn,
    /// They are away, but some samples are never printed, or lack the GPU's figure.
    HasGaps,
    Releases,
}

pub(crate) async fn run(tended: &Tended) -> Option<()> {
    use Habit::{Away, HasGaps, LooksIn, Releases, Trains};

    let world = &tended.world;
    if !world.has_samples {
        return None;
    }
    let habit =
        [Away, Away, Away, Away, Trains, LooksIn, HasGaps, Releases][world.pick(0..8) as usize];
    loop {
        let began = world.now();
        tokio::time::sleep(std::time::Duration::from_secs(SAMPLE_SECONDS)).await;
        let pod = tended.read(|pod| {
            (pod.seen.view.state == PodState::Ready).then(|| pod.seen.object.clone())
        })??;
        let quiet = Sample {
            ended_at: world.now(),
            length: SignedDuration::from_secs(SAMPLE_SECONDS as i64),
            gpu: Some(GpuUse { mean: 0, peak: 0 }),
            cpu_millis: 10,
            has_keystrokes: false,
        };
        let sample = match (habit, world.pick(0..16)) {
            (Trains, _) => Some(Sample {
                gpu: Some(GpuUse { mean: 0, peak: 30 }),
                ..quiet
            }),
            (LooksIn, 0) => Some(Sample {
                has_keystrokes: true,
                ..quiet
            }),
            (LooksIn, 1) => Some(Sample {
                cpu_millis: 900,
                ..quiet
            }),
            (HasGaps, 0) => Some(Sample { gpu: None, ..quiet }),
            (HasGaps, 1) => None,
            (Releases, 0 | 1) => {
                lock(&world.checker).release_was_run(&pod);
                world.cluster.print(&pod, |log| log.asks_for_release = true);
                Some(quiet)
            }
            _ => Some(quiet),
        };
        if sample == Some(quiet) {
            lock(&world.checker).was_quiet(&pod, began..quiet.ended_at);
        }
        world.cluster.print(&pod, |log| log.samples.extend(sample));
    }
}
