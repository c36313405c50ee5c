//! All that one run shares: the table, the cluster, the dice and the checker.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use berth_engine::WakeUp;
use jiff::Timestamp;
use tokio::sync::mpsc::UnboundedSender;
use tokio::time::Instant;

use crate::checker::Checker;
use crate::scenario::STORM;
use crate::table::Before;
use crate::trouble::{Kind, Trouble};
use crate::{MemoryCluster, MemoryTable, Sabotage, lock};

pub(crate) const START: Timestamp = Timestamp::constant(1_800_000_000, 0);

pub(crate) struct World {
    pub table: Arc<MemoryTable>,
    pub cluster: MemoryCluster,
    pub checker: Mutex<Checker>,
    pub sabotage: Option<Sabotage>,
    pub wake_ups: UnboundedSender<WakeUp>,
    /// Transactions that readers may still see in part, and until when.
    pub in_flight: Mutex<Vec<(Instant, Before)>>,
    pub dice: Mutex<fastrand::Rng>,
    /// Scales the chance of every fault.
    pub harshness: f64,
    pub troubles: Vec<Trouble>,
    pub has_samples: bool,
    pub began: Instant,
    pub counts: Mutex<BTreeMap<&'static str, u64>>,
    pub trace: Option<Mutex<Vec<String>>>,
}

impl World {
    pub fn now(&self) -> Timestamp {
        START + self.began.elapsed()
    }

    pub fn pick(&self, range: Range<u64>) -> u64 {
        lock(&self.dice).u64(range)
    }

    /// Lets a time in this range of milliseconds pass.
    pub async fn pass(&self, millis: Range<u64>) {
        tokio::time::sleep(Duration::from_millis(self.pick(millis))).await;
    }

    pub fn is_stormy(&self) -> bool {
        self.harshness > 0.0 && self.began.elapsed() < STORM
    }

    /// The troubles whose time it is.
    pub fn troubles(&self) -> impl Iterator<Item = &Kind> {
        let now = self.began.elapsed();
        self.troubles
            .iter()
            .filter(move |trouble| trouble.window.contains(&now))
            .map(|trouble| &trouble.kind)
    }

    pub fn has(&self, trouble: &Kind) -> bool {
        self.troubles().any(|kind| kind == trouble)
    }

    /// Whether this fault strikes now. None does once the storm is over.
    pub fn strikes(&self, fault: &'static str, chance: f64) -> bool {
        let strikes = self.is_stormy() && lock(&self.dice).f64() < chance * self.harshness;
        if strikes {
            self.count(fault);
        }
        strikes
    }

    pub fn count(&self, fault: &'static str) {
        *lock(&self.counts).entry(fault).or_default() += 1;
        self.log(|| fault.to_owned());
    }

    pub fn log(&self, line: impl FnOnce() -> String) {
        if let Some(trace) = &self.trace {
            lock(trace).push(format!(
                "{:9.3} {}",
                self.began.elapsed().as_secs_f64(),
                line()
            ));
        }
    }

    /// Has the checker look at the cluster as it now is.
    pub fn check_cluster(&self) {
        lock(&self.checker).after_step(&self.cluster.state());
    }
}
