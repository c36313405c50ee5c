//! A run in which little happens breaks no promise. So each fault must have struck, and each path
//! have been taken.

use std::collections::BTreeMap;

/// With fewer seeds, a rare event may be missing by chance.
const LEAST_SEEDS: u64 = 500;

/// The least count for each 1,000 seeds: about a third of the usual one.
const AT_LEAST: [(&str, u64); 83] = [
    ("several grants were committed together", 170),
    ("a month's sum was written", 380),
    ("a notification arrived", 12_000),
    ("a notification arrived again", 260),
    ("an idle warning was withdrawn", 100),
    ("kept", 45),
    ("reclaimed", 10),
    ("released from inside", 50),
    ("reminded", 1200),
    ("shortened", 20),
    ("trouble: a webhook is down", 13),
    ("a disk was deleted", 20),
    ("a disk was erased", 20),
    ("a disk was first used", 250),
    ("a disk was used again", 100),
    ("a host was launched", 70),
    ("a job failed or timed out", 100),
    ("a job succeeded", 65),
    ("a job was cancelled", 40),
    ("a task started after another job", 25),
    ("a task was tried", 350),
    ("a task was tried again", 40),
    ("a try ended with its results stored", 300),
    ("a lease ended although its record was unreadable", 4),
    ("an admin removed a live record", 2),
    ("cancelled", 500),
    ("cancelled before it arrived", 130),
    ("expired", 1200),
    ("extended", 650),
    ("failed to start", 25),
    ("fault: a call lands but times out", 1500),
    ("fault: a crash", 1200),
    ("fault: a late message", 1400),
    ("fault: a lost message", 90),
    ("fault: a lost wake-up", 550),
    ("fault: a repeated message", 1700),
    ("fault: a short page", 12_000),
    ("fault: a stall", 2400),
    ("fault: a throttled transaction", 70),
    ("fault: a torn read", 300),
    ("fault: a transaction conflict", 270),
    ("fault: an API error or throttling", 1600),
    ("fault: the API server refuses an object", 25),
    ("handed over", 1200),
    ("handed over with its EFA unchecked", 8),
    ("handed over, as a group", 170),
    ("job: its upload fails", 11),
    ("lost", 30),
    ("lost its disk", 14),
    ("node: vanishes", 55),
    ("a start moved forward", 150),
    ("a start moved later, and its owner was told", 120),
    ("booked", 170),
    ("started or was extended beside other requests' slots", 460),
    ("started or was extended on a host with a window", 28),
    ("took a shorter lease", 4),
    ("pod: a dead EFA device", 20),
    ("pod: deleted", 18),
    ("pod: evicted", 20),
    ("pod: hangs", 15),
    ("pod: no such image", 11),
    ("pod: out of memory", 50),
    ("pod: rejected by its node", 40),
    ("pod: stuck terminating", 13),
    ("pod: unschedulable", 30),
    ("quarantined for a proven fault", 35),
    ("quarantined for failed starts", 10),
    ("sent back to the queue", 330),
    ("trouble: GitHub is down", 17),
    ("trouble: Services are deleted", 14),
    ("trouble: a bad item", 80),
    ("trouble: a device plugin restarts", 30),
    ("trouble: a foreign pod", 10),
    ("trouble: a node is NotReady", 16),
    ("trouble: a pressure taint", 12),
    ("trouble: a sick host", 35),
    ("trouble: an API server outage", 30),
    ("trouble: every host is sick", 16),
    ("trouble: every pod is refused", 14),
    ("trouble: hosts change pool", 19),
    ("trouble: settings from a later version", 14),
    ("trouble: the registry is down", 14),
    ("volume: vanishes", 10),
];

/// What happened too seldom in this many seeds.
pub fn shortfalls(counts: &BTreeMap<&str, u64>, seeds: u64) -> Vec<String> {
    let shortfall = |(what, per_thousand): &(&str, u64)| {
        let count = counts.get(what).copied().unwrap_or_default();
        let least = per_thousand.saturating_mul(seeds) / 1000;
        (count < least).then(|| {
            format!("too seldom: \"{what}\" happened {count} times, and must at least {least}")
        })
    };
    AT_LEAST
        .iter()
        .filter(|_| seeds >= LEAST_SEEDS)
        .filter_map(shortfall)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_run_without_hand_overs_fails() {
        let mut counts = BTreeMap::from(AT_LEAST);
        assert_eq!(shortfalls(&counts, 1000), [""; 0]);
        counts.remove("handed over");
        assert_eq!(shortfalls(&counts, 1000).len(), 1);
    }
}
