//! Catching the signals that would end a command while it holds hosts.

use anyhow::Result;
use tokio::signal::unix::{Signal, SignalKind, signal};

/// Ctrl-C, a kill, or a closed terminal. Each would otherwise leave the hosts held.
pub struct Interruptions {
    signals: [Signal; 3],
    /// Only Ctrl-C is counted. The other signals can arrive twice without user action, as when a
    /// terminal closes.
    pub ctrl_c_count: u32,
}

impl Interruptions {
    pub fn catch() -> Result<Self> {
        let signals = [
            signal(SignalKind::interrupt())?,
            signal(SignalKind::terminate())?,
            signal(SignalKind::hangup())?,
        ];
        Ok(Self {
            signals,
            ctrl_c_count: 0,
        })
    }

    /// The work's result, or `None` if it was interrupted.
    pub async fn or<T>(&mut self, work: impl Future<Output = T>) -> Option<T> {
        let [interrupt, terminate, hangup] = &mut self.signals;
        // Ctrl-C ends ssh too, and that must not be mistaken for the job exiting.
        tokio::select! {
            biased;
            _ = interrupt.recv() => {
                self.ctrl_c_count += 1;
                None
            }
            _ = terminate.recv() => None,
            _ = hangup.recv() => None,
            result = work => Some(result),
        }
    }
}
