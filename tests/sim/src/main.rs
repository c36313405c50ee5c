//! `berth-sim SEEDS FIRST_SEED`, which `cargo xtask sim` builds and runs. A single seed prints its
//! every step.

use std::collections::BTreeMap;
use std::process::ExitCode;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc;
use std::{env, iter, thread};

fn main() -> ExitCode {
    let numbers: Vec<_> = env::args()
        .skip(1)
        .map(|number| number.parse::<u64>())
        .collect();
    let [Ok(seeds @ 1..), Ok(first)] = numbers[..] else {
        eprintln!("usage: berth-sim SEEDS FIRST_SEED, with SEEDS above 0");
        return ExitCode::from(2);
    };
    let (next, (reports, finished)) = (&AtomicU64::new(0), mpsc::channel());
    let (mut passed, mut seen) = (0, BTreeMap::<_, u64>::new());
    thread::scope(|scope| {
        for reports in vec![reports; thread::available_parallelism().map_or(1, usize::from)] {
            scope.spawn(move || {
                for done in iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed))
                    .take_while(|&done| done < seeds)
                {
                    let seed = first.wrapping_add(done);
                    drop(reports.send((seed, berth_sim::run(seed, None, seeds == 1))));
                }
            });
        }
        for (seed, report) in finished {
            report.trace.iter().for_each(|line| println!("{line}"));
            report
                .counts
                .into_iter()
                .for_each(|(what, count)| *seen.entry(what).or_default() += count);
            match report.violation {
                Some(violation) => {
                    println!(
                        "seed {seed}: {violation}\n  replay: cargo xtask sim --seeds 1 \
                         --first-seed {seed}"
                    )
                }
                None => passed += 1,
            }
        }
    });
    seen.iter()
        .for_each(|(what, count)| println!("{count:>10}  {what}"));
    let shortfalls = berth_sim::shortfalls(&seen, seeds);
    shortfalls
        .iter()
        .for_each(|shortfall| println!("{shortfall}"));
    println!(
        "{passed} passed, {} failed",
        seeds - passed + shortfalls.len() as u64
    );
    ExitCode::from(u8::from(passed < seeds || !shortfalls.is_empty()))
}
