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

use crate::fleet::Fleet;
use crate::replay::HOSTS;

fn main() -> Result<()> {
    let jobs = match std::env::args_os().nth(1) {
        Some(path) => trace::read(path.as_ref())?,
        None => trace::generate(16_000),
    };
    let [small, large] = plan_times()?;
    let berth = replay::through_planner(&jobs)?;
    let strict = replay::first_come_first_served(&jobs, HOSTS);
    let unpacked = format!(
        "min; {:.1} if all GPUs were in one host",
        replay::first_come_first_served(&jobs, 1).mean()
    );
    let figures = json!({
        "plan_growth": [large.as_secs_f64() * 1e3, small.as_secs_f64() * 1e3, "ms"],
        "wait_ratio": [berth.waits.mean(), strict.mean(), unpacked],
        "worst_wait_ratio": [berth.waits.worst_for_a_whole_host(&jobs), strict.worst_for_a_whole_host(&jobs), "min"],
        "estimates_kept": [berth.estimates_kept, berth.estimates_given, "estimates"],
    });
    println!("{figures}");
    Ok(())
}

/// The least of many tries, taken in turns: whatever else the machine does can only add to one.
fn plan_times() -> Result<[Duration; 2]> {
    let queued = |hosts: usize| {
        let mut fleet = Fleet::new(hosts)?;
        trace::generate(hosts * 10)
            .iter()
            .enumerate()
            .try_for_each(|(number, job)| fleet.submit(number, job))?;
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
