//! Usage: berth-bench [TRACE]
//!
//! Measures the planner alone, and prints the figures as JSON. It is a crate of its own so that it
//! can be optimised without the AWS SDK.

mod fleet;
mod replay;
mod trace;

use std::hint::black_box;
use std::time::{Duration, Instant};

use anyhow::Result;
use berth_core::planner;
use serde_json::json;

use crate::fleet::{Asked, Fleet, labels_of};
use crate::replay::{HOSTS, Replayed, Variant};

/// GPUs and nodes.
const VARIED_SIZES: [(u32, u32); 10] = [
    (1, 1),
    (2, 1),
    (3, 1),
    (4, 1),
    (5, 1),
    (6, 1),
    (7, 1),
    (8, 1),
    (8, 2),
    (8, 4),
];

fn main() -> Result<()> {
    let jobs = match std::env::args_os().nth(1) {
        Some(path) => trace::read(path.as_ref())?,
        None => trace::generate(16_000),
    };
    let growth = |is_varied| {
        let [small, large] = plan_times(is_varied)?.map(|time| time.as_secs_f64() * 1e3);
        anyhow::Ok(json!([large, small, "ms"]))
    };
    let strict = replay::first_come_first_served(&jobs, HOSTS);
    let unpacked = format!(
        "min; {:.1} if all GPUs were in one host",
        replay::first_come_first_served(&jobs, 1).mean()
    );
    let exact = replay::through_planner(&jobs, Variant::Exact)?;
    let mut rounded = replay::through_planner(&jobs, Variant::Rounded)?;
    let with_quotas = replay::through_planner(&jobs, Variant::RoundedWithQuotas)?;

    let worst = |replayed: &Replayed| {
        json!([
            replayed.waits.worst_for_a_whole_host(&jobs),
            strict.worst_for_a_whole_host(&jobs),
            "min"
        ])
    };
    let kept = |replayed: &Replayed| {
        json!([
            replayed.estimates_kept,
            replayed.estimates_given,
            "estimates"
        ])
    };
    rounded.likely_errors.sort_by(f64::total_cmp);
    let errors = &rounded.likely_errors;
    let figures = json!({
        "plan_growth": growth(false)?,
        "plan_growth_varied": growth(true)?,
        "wait_ratio": [exact.waits.mean(), strict.mean(), unpacked],
        "worst_wait_ratio": worst(&exact),
        "estimates_kept": kept(&exact),
        "rounded_wait_ratio": [rounded.waits.mean(), strict.mean(), "min"],
        "rounded_worst_ratio": worst(&rounded),
        "estimates_kept_with_quotas": kept(&with_quotas),
        "likely_error": [errors.get(errors.len() / 2).unwrap_or(&1.0), 1.0, format!("as the median of {} waits", errors.len())],
    });
    println!("{figures}");
    Ok(())
}

/// The least of many tries, taken in turns: whatever else the machine does can only add to one.
fn plan_times(is_varied: bool) -> Result<[Duration; 2]> {
    let queued = |hosts: usize| {
        let mut fleet = Fleet::new(hosts, "")?;
        for (number, mut job) in trace::generate(hosts * 10).into_iter().enumerate() {
            let mut asked = Asked {
                owner: number.to_string(),
                minutes: job.duration_minutes,
                ..Asked::default()
            };
            if is_varied {
                (job.gpu_count, job.nodes) = VARIED_SIZES[number % VARIED_SIZES.len()];
                asked.labels = labels_of(number);
            }
            fleet.submit(number, &job, asked)?;
        }
        anyhow::Ok(fleet)
    };
    let fleets = [queued(100)?, queued(1000)?];
    let mut least = [Duration::MAX; 2];
    for _ in 0..15 {
        for (fleet, least) in fleets.iter().zip(&mut least) {
            let started = Instant::now();
            black_box(planner::plan(&fleet.pool, &fleet.settings, fleet.now));
            *least = started.elapsed().min(*least);
        }
    }
    Ok(least)
}
