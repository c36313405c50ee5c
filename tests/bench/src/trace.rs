//! Jobs to replay.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

/// One line of a trace. Other columns are ignored.
#[derive(Clone, Deserialize)]
pub struct Job {
    pub submit_minute: u32,
    #[serde(default)]
    pub user: String,
    pub gpu_count: u32,
    pub nodes: u32,
    pub duration_minutes: u32,
}

impl Job {
    /// The next of the leases that people usually ask for.
    pub fn rounded_minutes(&self) -> u32 {
        let usual = [1, 2, 4, 8, 12, 24, 48, 72, 168].map(|hours| hours * 60);
        usual
            .into_iter()
            .find(|&minutes| minutes >= self.duration_minutes)
            .unwrap_or(self.duration_minutes)
    }
}

/// A CSV file's jobs, in the order of their arrival.
pub fn read(path: &Path) -> Result<Vec<Job>> {
    let read = || {
        let mut reader = csv::ReaderBuilder::new()
            .trim(csv::Trim::All)
            .from_path(path)?;
        let mut jobs: Vec<Job> = reader.deserialize().collect::<Result<_, _>>()?;
        let fits = |job: &Job| {
            job.duration_minutes > 0
                && matches!((job.gpu_count, job.nodes), (1..=8, 1) | (8, 1..=128))
        };
        ensure!(!jobs.is_empty(), "it has no jobs");
        ensure!(
            jobs.iter().all(fits),
            "each job needs a duration, and 1 to 8 GPUs of one host or up to 128 whole hosts"
        );
        jobs.sort_by_key(|job| job.submit_minute);
        Ok(jobs)
    };
    let columns = "submit_minute, gpu_count, nodes and duration_minutes";
    read().with_context(|| {
        format!(
            "cannot read {} as CSV with the columns {columns}",
            path.display()
        )
    })
}

/// A week of mostly small jobs with a long tail of durations. 16,000 of them keep 128 hosts about
/// full.
pub fn generate(count: usize) -> Vec<Job> {
    let mut dice = fastrand::Rng::with_seed(1);
    let job = |number| {
        let (gpu_count, nodes) = match dice.u8(..100) {
            ..84 => (1, 1),
            84..88 => (2, 1),
            88..93 => (4, 1),
            93..99 => (8, 1),
            _ => (8, 2),
        };
        let duration_minutes = (10.0 * 180_f64.powf(dice.f64())) as u32;
        Job {
            submit_minute: dice.u32(..7 * 24 * 60),
            user: format!("user-{}", number % 10),
            gpu_count,
            nodes,
            duration_minutes,
        }
    };
    let mut jobs: Vec<_> = (0..count).map(job).collect();
    jobs.sort_by_key(|job| job.submit_minute);
    jobs
}
