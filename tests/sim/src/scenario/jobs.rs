//! The jobs of a scenario.

use std::time::Duration;

use fastrand::Rng;
use serde_json::{Value, json};

use super::{ADMIN, Intent, Scenario, Sent, USERS};

/// A job of one task or several.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Sweep {
    pub gpu_type: &'static str,
    pub gpus: u32,
    pub nodes: u32,
    pub minutes: i64,
    pub tasks: u32,
    pub at_once: u32,
    pub retries: u32,
    /// Whether it is also tried again after a failure or a time-out.
    pub retries_anything: bool,
    pub after: Option<String>,
}

impl Scenario {
    pub(super) fn add_jobs(&mut self, dice: &mut Rng) {
        let shapes = [
            ("h100", 1, 1),
            ("h100", 4, 1),
            ("h100", 8, 1),
            ("h100", 8, 2),
            ("a10g", 1, 1),
        ];
        let owner = USERS[dice.usize(..3)];
        let mut at = Duration::from_secs(dice.u64(20..100));
        for number in 0..dice.u8(1..4) {
            let (gpu_type, gpus, nodes) = shapes[dice.usize(..shapes.len())];
            let tasks = [1, 1, 3, if gpus == 1 { 10 } else { 2 }][dice.usize(..4)];
            let retries = dice.u32(..3);
            let sweep = Sweep {
                gpu_type,
                gpus,
                nodes,
                minutes: dice.i64(1..3),
                tasks,
                at_once: dice.u32(tasks.div_ceil(3)..=tasks),
                retries,
                retries_anything: retries > 0 && dice.bool(),
                after: (number > 0 && dice.bool()).then(|| format!("job-{}", number - 1)),
            };
            let mut sent = vec![(at, owner, Intent::Submit(sweep))];
            if dice.u8(..3) == 0 {
                let sender = [owner, owner, ADMIN, USERS[dice.usize(..3)]][dice.usize(..4)];
                sent.push((
                    at + Duration::from_millis(dice.u64(..60_000)),
                    sender,
                    Intent::CancelJob {
                        force: dice.u8(..4) == 0,
                    },
                ));
            }
            for (at, sender, intent) in sent {
                let message_id = self.messages.len().to_string();
                self.messages.push(Sent {
                    message_id,
                    at,
                    sender,
                    reservation: format!("job-{number}"),
                    intent,
                });
            }
            at += Duration::from_millis(dice.u64(..30_000));
        }
    }
}

impl Sweep {
    pub(super) fn body(&self, message_id: &str) -> Value {
        json!({
            "type": "job", "command": "train", "github_user": message_id,
            "gpu_type": self.gpu_type, "gpu_count": self.gpus, "nodes": self.nodes,
            "duration_hours": self.minutes as f64 / 60.0,
            "array": (self.tasks > 1).then(|| format!("0-{}%{}", self.tasks - 1, self.at_once)),
            "retries": self.retries,
            "retry_on": self.retries_anything.then_some(["failure", "timeout"]),
            "after": self.after,
        })
    }
}
