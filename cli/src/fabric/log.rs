//! Reads the output of nccl-tests, with NCCL's own log mixed in.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

/// What one run printed.
#[derive(Debug, Default)]
pub struct Log {
    /// Those in the header. A build without MPI shows the rank 0 many times.
    pub ranks: BTreeSet<u32>,
    /// By NCCL's `host:pid`.
    pub processes: BTreeMap<String, Process>,
    pub rows: Vec<Row>,
    /// Whether the footer says that every value was right. A run that is cut short has none.
    pub is_within_bounds: Option<bool>,
}

#[derive(Debug, Default)]
pub struct Process {
    pub networks: BTreeSet<String>,
    /// libfabric's.
    pub provider: Option<String>,
}

/// One message size, out of place.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Row {
    pub bytes: u64,
    pub microseconds: f64,
    /// In GB/s.
    pub bus_bandwidth: f64,
    /// In place too. Old builds give only the size of the error, and leave the count to the footer.
    pub wrong_values: u64,
}

impl Process {
    pub fn uses_efa(&self) -> bool {
        let is_libfabric =
            |network: &String| ["Libfabric", "AWS Libfabric"].contains(&network.as_str());
        !self.networks.is_empty()
            && self.networks.iter().all(is_libfabric)
            && self.provider.as_deref() == Some("efa")
    }
}

impl Log {
    pub fn parse(text: &str) -> Self {
        let mut log = Self::default();
        // A row is printed in three parts. Without NCCL's lines between them, they join up again.
        let mut table = String::new();
        for line in text.lines().map(without_tag) {
            match split_at_nccl_line(line) {
                Some((before, process, message)) => {
                    table += before;
                    log.add_message(process, message);
                }
                None => table.extend([line, "\n"]),
            }
        }
        table.lines().for_each(|line| log.add_line(line));
        log
    }

    fn add_message(&mut self, process: &str, message: &str) {
        let first_word = |text: &str| text.split([' ', ',']).next().unwrap_or_default().to_owned();
        if let Some(network) = message.strip_prefix("INFO Using network ") {
            let process = self.processes.entry(process.to_owned()).or_default();
            process.networks.insert(network.trim().to_owned());
        } else if let Some((_, provider)) = message
            .to_lowercase()
            .split_once("net/ofi selected provider is ")
        {
            self.processes
                .entry(process.to_owned())
                .or_default()
                .provider = Some(first_word(provider));
        }
    }

    fn add_line(&mut self, line: &str) {
        let words: Vec<_> = line.split_whitespace().collect();
        match words[..] {
            ["#", "Rank", rank, ..] => self.ranks.extend(rank.parse::<u32>()),
            ["#", "Out", "of", "bounds", "values", .., verdict] => {
                self.is_within_bounds =
                    Some(verdict == "OK" && self.is_within_bounds != Some(false));
            }
            _ => self.rows.extend(row(&words)),
        }
    }
}

/// Removes a launcher's prefix: mpirun's `[1,0]<stdout>:`, or srun's `0:`.
fn without_tag(line: &str) -> &str {
    let is_tag = |tag: &str| {
        tag.ends_with("<stdout>") || tag.ends_with("<stderr>") || tag.trim().parse::<u32>().is_ok()
    };
    line.split_once(':')
        .filter(|(tag, _)| is_tag(tag))
        .map_or(line, |(_, rest)| rest)
}

/// For a line that ends in `host:pid:tid [0] NCCL message`: what came before, `host:pid`, and the message.
fn split_at_nccl_line(line: &str) -> Option<(&str, &str, &str)> {
    let (start, message) = line.split_once("] NCCL ")?;
    let (start, _device) = start.rsplit_once(" [")?;
    let thread = start
        .rsplit(' ')
        .find(|word| word.matches(':').count() == 2)?;
    let (before, _) = start.rsplit_once(thread)?;
    let (process, _) = thread.rsplit_once(':')?;
    Some((before, process, message))
}

fn row(words: &[&str]) -> Option<Row> {
    let [bytes, elements, _data_type, rest @ ..] = words else {
        return None;
    };
    elements.parse::<u64>().ok()?;
    let figures = match rest {
        [operation, figures @ ..] if operation.starts_with(char::is_alphabetic) => figures,
        figures => figures,
    };
    // Newer builds have the root first.
    let figures = if figures.len() == 8 {
        figures
    } else {
        figures.get(1..9)?
    };
    let [time, _, bus_bandwidth, wrong, _, _, _, wrong_in_place] = figures else {
        return None;
    };
    let number = |word: &str| word.parse::<f64>().ok().filter(|number| number.is_finite());
    let count = |word: &str| word.parse::<u64>().unwrap_or_default();
    Some(Row {
        bytes: bytes.parse().ok()?,
        microseconds: number(time)?,
        bus_bandwidth: number(bus_bandwidth)?,
        wrong_values: count(wrong).saturating_add(count(wrong_in_place)),
    })
}
