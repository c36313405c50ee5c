//! The results of `berth fabric test`, for people.

use berth_core::text::counted;

use super::log::Row;
use super::{Run, Sweep};
use crate::output::{self, labelled};
use crate::screen::words;

const BAR_WIDTH: f64 = 40.0;

pub fn run(run: &Run) -> String {
    let mut text = match run.bus_bandwidth.filter(|_| run.passed) {
        Some(bandwidth) => format!(
            "Passed: {} on EFA, and {bandwidth:.1} GB/s at the largest size.\n",
            counted(run.ranks, "rank")
        ),
        None => "Failed.\n".to_owned(),
    };
    text.extend(
        run.faults
            .iter()
            .map(|fault| labelled("fault", &fault.message)),
    );
    if !run.hosts.is_empty() {
        text += &labelled("hosts", &run.hosts.join(", "));
    }
    text += &labelled(
        "output",
        &format!("berth logs {}", words::short_id(&run.job_id)),
    );
    if !run.sizes.is_empty() {
        text += &format!(
            "\nBus bandwidth in GB/s, by message size\n{}",
            chart(&run.sizes)
        );
    }
    text
}

fn chart(rows: &[Row]) -> String {
    let most = rows
        .iter()
        .map(|row| row.bus_bandwidth)
        .fold(f64::MIN_POSITIVE, f64::max);
    let line = |row: &Row| {
        let bar = "#".repeat((row.bus_bandwidth / most * BAR_WIDTH).round() as usize);
        let size = indicatif::BinaryBytes(row.bytes)
            .to_string()
            .replace(".00", "");
        format!("{size:>9} {:>7.2} {bar}", row.bus_bandwidth)
            .trim_end()
            .to_owned()
            + "\n"
    };
    rows.iter().map(line).collect()
}

pub fn sweep(sweep: &Sweep) -> String {
    let rows = sweep.runs.iter().map(|run| {
        let bandwidth = run
            .bus_bandwidth
            .map_or_else(|| "-".to_owned(), |bandwidth| format!("{bandwidth:.1}"));
        let result = run.faults.first().map_or("passed", |fault| &fault.message);
        vec![
            run.hosts.join(" "),
            bandwidth,
            words::short_id(&run.job_id).to_string(),
            result.to_owned(),
        ]
    });
    let mut text = output::table(&["HOSTS", "GB/S", "JOB", "RESULT"], rows) + "\n";
    if !sweep.unpaired_hosts.is_empty() {
        text += &format!(
            "Not tested, for lack of an idle partner: {}.\n",
            sweep.unpaired_hosts.join(", ")
        );
    }
    text + &match &sweep.suspect_hosts[..] {
        [] => "No host stands out.".to_owned(),
        hosts => format!("Slow or failing in every pair: {}.", hosts.join(", ")),
    }
}
