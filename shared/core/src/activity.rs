//! Whether a reservation is being used, going by the samples that its pods print.
//!
//! Time is idle only where every member has a sample for it, and all those samples are quiet. Any
//! other time is busy. A user can forge their own samples, so they decide nothing for anyone else.

use std::ops::Range;

use jiff::{SignedDuration, Timestamp};

use crate::fleet::catalogue::Device;
use crate::settings::Idle;

/// A longer sample comes from a sampler that was stuck, and has seen little of its time.
const LONGEST_SAMPLE: SignedDuration = SignedDuration::from_mins(3);
/// A sample's length is in whole seconds, so two that follow each other may not quite meet.
const LARGEST_SEAM: SignedDuration = SignedDuration::from_secs(3);
/// Two samples, and some difference between the node's clock and berth's.
const FRESH_FOR: SignedDuration = SignedDuration::from_secs(150);

/// What one pod has printed since some time.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PodLog {
    /// Oldest first.
    pub samples: Vec<Sample>,
    /// Someone has run `berth-release` there.
    pub asks_for_release: bool,
}

/// One pod's use over a short time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sample {
    pub ended_at: Timestamp,
    pub length: SignedDuration,
    /// Absent if `nvidia-smi` did not give a number for every GPU, every time.
    pub gpu: Option<GpuUse>,
    pub cpu_millis: u32,
    pub has_keystrokes: bool,
}

/// In percent, over all the pod's GPUs and all the looks of one sample.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GpuUse {
    pub mean: u8,
    pub peak: u8,
}

/// The sum of a reservation's samples so far.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Activity {
    pub sampled_until: Timestamp,
    /// The end of the latest time that was busy, or had no sample.
    pub busy_until: Timestamp,
    /// Of the whole lease so far.
    pub idle_time: SignedDuration,
    /// The mean of the latest samples.
    pub gpu_percent: Option<u8>,
}

/// Its owner has been told that it is idle.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct IdleWarning {
    pub at: Timestamp,
    /// When it ends, if the warning named a time.
    pub reclaim_at: Option<Timestamp>,
}

/// What `berth keep` has given it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Keep {
    pub until: Timestamp,
    pub total: SignedDuration,
}

impl Sample {
    fn is_quiet(&self, device: &Device, idle: &Idle) -> bool {
        let are_gpus_quiet = match device {
            Device::Cpu => true,
            Device::Gpu => self.gpu.is_some_and(|gpu| gpu.peak < idle.gpu_percent),
            // The driver reports no utilisation for a slice.
            Device::Mig(_) => false,
        };
        are_gpus_quiet
            && !self.has_keystrokes
            && f64::from(self.cpu_millis) < idle.cpus * 1000.0
            && self.length <= LONGEST_SAMPLE
    }
}

impl Activity {
    /// That of a lease which has just begun.
    pub fn starting_at(start: Timestamp) -> Self {
        Self {
            sampled_until: start,
            busy_until: start,
            idle_time: SignedDuration::ZERO,
            gpu_percent: None,
        }
    }

    /// Adds the samples of every member, as far as the one that has come least far.
    pub fn with_samples(
        self,
        members: &[&[Sample]],
        device: &Device,
        idle: &Idle,
        now: Timestamp,
    ) -> Self {
        let from = self.sampled_until;
        let latest =
            |samples: &&[Sample]| samples.last().map_or(from, |last| last.ended_at.min(now));
        let until = members.iter().map(latest).min().unwrap_or(from).max(from);
        let mut busy: Vec<_> = members
            .iter()
            .flat_map(|samples| busy_times(samples, from, device, idle))
            .collect();
        busy.sort_by_key(|time| time.start);
        let mut idle_time = self.idle_time;
        let mut counted_until = from;
        for time in busy.iter().chain([&(until..until)]) {
            idle_time += time
                .start
                .min(until)
                .duration_since(counted_until)
                .max(SignedDuration::ZERO);
            counted_until = counted_until.max(time.end);
        }
        let new = members
            .iter()
            .copied()
            .flatten()
            .filter(|sample| sample.ended_at > from);
        Self {
            sampled_until: until,
            // One member's activity counts at once, even if another's samples lag.
            busy_until: busy
                .iter()
                .map(|time| time.end.min(now))
                .fold(self.busy_until, Ord::max),
            idle_time,
            gpu_percent: if until == from {
                self.gpu_percent
            } else {
                mean_gpu_percent(new, device)
            },
        }
    }

    /// For how long it had been idle at its latest sample.
    pub fn idle_for(&self) -> SignedDuration {
        self.sampled_until
            .duration_since(self.busy_until)
            .max(SignedDuration::ZERO)
    }

    /// Whether its pods still print samples.
    pub fn is_fresh(&self, now: Timestamp) -> bool {
        now.duration_since(self.sampled_until) <= FRESH_FOR
    }
}

/// The times after `from` in which one member was busy or printed nothing.
fn busy_times(
    samples: &[Sample],
    from: Timestamp,
    device: &Device,
    idle: &Idle,
) -> Vec<Range<Timestamp>> {
    let mut times = Vec::new();
    let mut covered_until = from;
    for sample in samples {
        if sample.ended_at <= covered_until {
            continue;
        }
        let uncovered = sample.ended_at.duration_since(covered_until) - sample.length;
        if !sample.is_quiet(device, idle) {
            times.push(covered_until..sample.ended_at);
        } else if uncovered > LARGEST_SEAM {
            times.push(covered_until..covered_until + uncovered);
        }
        covered_until = sample.ended_at;
    }
    times
}

fn mean_gpu_percent<'a>(samples: impl Iterator<Item = &'a Sample>, device: &Device) -> Option<u8> {
    let means: Vec<_> = samples
        .filter_map(|sample| Some(usize::from(sample.gpu?.mean)))
        .collect();
    let mean = means.iter().sum::<usize>().checked_div(means.len())?;
    u8::try_from(mean).ok().filter(|_| *device == Device::Gpu)
}

#[cfg(test)]
mod tests;
