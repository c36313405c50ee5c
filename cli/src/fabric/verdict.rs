//! Whether a run of nccl-tests proves the fabric.

use berth_core::efa::nccl;
use berth_core::text::{counted, quoted};
use serde::{Deserialize, Serialize};

use super::log::{Log, Row};

/// What a run must show.
#[derive(Clone, Copy)]
pub struct Expected {
    pub ranks: u32,
    /// GB/s, at the largest size.
    pub floor: Option<f64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Fault {
    pub code: FaultCode,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FaultCode {
    JobFailed,
    CheckFailed,
    MissingTool,
    SocketFallback,
    NotOnEfa,
    WrongRankCount,
    WrongValues,
    Incomplete,
    TooSlow,
}

/// The footer's average spans every size, so it says little and is never used.
pub fn at_largest_size(rows: &[Row]) -> Option<f64> {
    rows.iter()
        .max_by_key(|row| row.bytes)
        .map(|row| row.bus_bandwidth)
}

/// The run's table, and all that is wrong with the run.
pub fn judge(output: &str, Expected { ranks, floor }: Expected) -> (Vec<Row>, Vec<Fault>) {
    let mut faults = Vec::new();
    let mut add = |code, message| faults.push(Fault { code, message });
    if let Some(tool) = output
        .lines()
        .find_map(|line| line.strip_prefix("berth-fabric: the image lacks "))
    {
        add(
            FaultCode::MissingTool,
            format!(
                "The image lacks {}. Name one with Open MPI and nccl-tests, with --image.",
                quoted(tool)
            ),
        );
        return (Vec::new(), faults);
    }

    let log = Log::parse(output);
    let on_efa = log
        .processes
        .values()
        .filter(|process| process.uses_efa())
        .count();
    if let Some(cause) = nccl::fallback(output) {
        add(
            FaultCode::SocketFallback,
            format!("NCCL fell back to TCP sockets. {cause}"),
        );
    } else if on_efa < ranks as usize {
        add(
            FaultCode::NotOnEfa,
            format!(
                "Only {on_efa} of {ranks} ranks say that they use libfabric on EFA. {}",
                nccl::cause(output)
            ),
        );
    }
    if log.ranks.len() != ranks as usize && !log.ranks.is_empty() {
        add(
            FaultCode::WrongRankCount,
            format!(
                "The test had {}, not {ranks}. nccl-tests must be built with MPI=1.",
                counted(log.ranks.len(), "rank")
            ),
        );
    }
    if log.is_within_bounds == Some(false) || log.rows.iter().any(|row| row.wrong_values > 0) {
        add(
            FaultCode::WrongValues,
            "Some results were wrong, so a GPU or a link corrupts data.".to_owned(),
        );
    }
    match (at_largest_size(&log.rows), floor) {
        _ if log.is_within_bounds.is_none() || log.rows.is_empty() || log.ranks.is_empty() => add(
            FaultCode::Incomplete,
            "The test did not run to its end. If it hung, check that the hosts' security group \
             allows all traffic from itself and to itself."
                .to_owned(),
        ),
        (Some(reached), Some(floor)) if reached < floor => add(
            FaultCode::TooSlow,
            format!("The largest size reached {reached} GB/s, under the floor of {floor}."),
        ),
        _ => {}
    }
    (log.rows, faults)
}

#[cfg(test)]
mod tests;
