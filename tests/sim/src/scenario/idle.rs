//! An idle policy, and the messages that go with one.

use std::time::Duration;

use fastrand::Rng;

use super::{ADMIN, Intent, Scenario, Sent};

pub(crate) const IDLE_SECONDS: i64 = 30;
pub(crate) const UNUSED_BOOKING_SECONDS: i64 = 20;
/// Longer than a tick, so that a reclaim which came early would show.
pub(crate) const RECLAIM_DELAY_SECONDS: i64 = 65;

#[derive(Clone, Copy)]
pub(crate) struct IdleRules {
    pub policy: &'static str,
    pub reclaims_without_disk: bool,
}

impl IdleRules {
    pub(super) fn settings(self) -> String {
        let Self {
            policy,
            reclaims_without_disk,
        } = self;
        format!(
            "idle = {{ policy = '{policy}', reclaim_without_disk = {reclaims_without_disk}, after \
             = '{IDLE_SECONDS}s', unused_booking_after = '{UNUSED_BOOKING_SECONDS}s', \
             reclaim_delay = '{RECLAIM_DELAY_SECONDS}s' }}"
        )
    }
}

impl Scenario {
    pub(super) fn add_idle_policy(&mut self, dice: &mut Rng) {
        self.idle = Some(IdleRules {
            policy: ["report", "warn", "reclaim", "reclaim", "reclaim", "reclaim"][dice.usize(..6)],
            reclaims_without_disk: dice.u8(..4) > 0,
        });
        let mut changes = Vec::new();
        for sent in &mut self.messages {
            let Intent::Reserve { minutes, .. } = &mut sent.intent else {
                continue;
            };
            // A short lease ends before it can be reclaimed.
            *minutes = 4 + *minutes % 2;
            let (sender, intent) = match dice.u8(..10) {
                0 | 1 => (
                    sent.sender,
                    Intent::Keep {
                        minutes: dice.i64(1..5),
                    },
                ),
                2 => (
                    ADMIN,
                    Intent::Shorten {
                        minutes: dice.i64(1..3),
                    },
                ),
                3 => (sent.sender, Intent::Shorten { minutes: 1 }),
                _ => continue,
            };
            let at = sent.at + Duration::from_secs(dice.u64(5..200));
            changes.push(Sent {
                at,
                sender,
                intent,
                ..sent.clone()
            });
        }
        for change in changes {
            let message_id = self.messages.len().to_string();
            self.messages.push(Sent {
                message_id,
                ..change
            });
        }
    }
}
