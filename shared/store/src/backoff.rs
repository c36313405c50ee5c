//! The one way in which berth waits before it tries again.

use std::time::Duration;

/// The pause stops growing after this many doublings.
const MOST_DOUBLINGS: u32 = 7;
/// With jitter, each pause is from one to this many times as long.
const MOST_JITTER: f64 = 9.0;

/// Exponential back-off.
pub struct Backoff {
    first_pause: Duration,
    failures: u32,
    jitter: Option<fastrand::Rng>,
}

impl Backoff {
    /// Each pause is twice as long as the one before.
    pub fn new(first_pause: Duration) -> Self {
        Self {
            first_pause,
            failures: 0,
            jitter: None,
        }
    }

    /// Spreads the pauses, so that rivals fall out of step. They follow from the seed, so a
    /// simulation replays exactly.
    pub fn with_jitter(self, seed: u64) -> Self {
        Self {
            jitter: Some(fastrand::Rng::with_seed(seed)),
            ..self
        }
    }

    /// Waits after a failure.
    pub async fn wait(&mut self) {
        let factor = self
            .jitter
            .as_mut()
            .map_or(1.0, |jitter| 1.0 + jitter.f64() * (MOST_JITTER - 1.0));
        let pause = self.first_pause * (1 << self.failures.min(MOST_DOUBLINGS));
        self.failures += 1;
        tokio::time::sleep(pause.mul_f64(factor)).await;
    }

    /// Runs a step until it succeeds, or `should_retry` says no. That is given the error and the
    /// tries so far.
    pub async fn retry<T, E, F>(
        mut self,
        step: impl Fn() -> F,
        should_retry: impl Fn(&E, u32) -> bool,
    ) -> Result<T, E>
    where
        F: Future<Output = Result<T, E>>,
    {
        loop {
            match step().await {
                Err(error) if should_retry(&error, self.failures + 1) => {}
                result => return result,
            }
            self.wait().await;
        }
    }
}
