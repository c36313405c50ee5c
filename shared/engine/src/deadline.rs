//! Stopping before Lambda kills the function.
//!
//! A step that is cut short has in effect crashed, which every step may. But the function lives to
//! say what is left.

use std::time::{Duration, SystemTime};

use tokio::time::Instant;

use crate::error::EngineError;

/// For sending the function's reply.
const REPLY_TIME: Duration = Duration::from_secs(1);

/// When work must stop.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Deadline(Option<Instant>);

impl Deadline {
    /// Work may take as long as it needs.
    pub const NONE: Self = Self(None);

    /// This long from now.
    pub fn after(time: Duration) -> Self {
        Self(Instant::now().checked_add(time))
    }

    /// For an invocation that Lambda kills at this time. `cargo lambda watch` gives one in 1970,
    /// which means never.
    pub fn of_lambda(killed_at: SystemTime) -> Self {
        killed_at
            .duration_since(SystemTime::now())
            .map_or(Self::NONE, |left| Self::after(left).less(REPLY_TIME))
    }

    /// The deadline that leaves this much time for what comes after.
    pub fn less(self, time: Duration) -> Self {
        Self(
            self.0
                .map(|end| end.checked_sub(time).unwrap_or_else(Instant::now)),
        )
    }

    pub(crate) fn time_left(self) -> Duration {
        self.0.map_or(Duration::MAX, |end| {
            end.saturating_duration_since(Instant::now())
        })
    }

    /// Runs a step until the deadline at the latest. Once that has passed, the step does not begin.
    pub fn run<T, E: From<EngineError>>(
        self,
        step: impl Future<Output = Result<T, E>>,
    ) -> impl Future<Output = Result<T, E>> {
        // The engine's futures are large, and each wrapper would hold several copies on the stack.
        self.run_boxed(Box::pin(step))
    }

    async fn run_boxed<T, E: From<EngineError>>(
        self,
        step: impl Future<Output = Result<T, E>>,
    ) -> Result<T, E> {
        let Some(end) = self.0 else { return step.await };
        if end <= Instant::now() {
            return Err(EngineError::OutOfTime.into());
        }
        tokio::time::timeout_at(end, step)
            .await
            .unwrap_or_else(|_| Err(EngineError::OutOfTime.into()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lambdas_deadline_leaves_time_for_the_reply_and_one_in_the_past_is_none() {
        let hour = Duration::from_hours(1);
        assert!(Deadline::of_lambda(SystemTime::now() + hour).time_left() <= hour - REPLY_TIME);
        assert_eq!(
            Deadline::of_lambda(SystemTime::UNIX_EPOCH + Duration::from_mins(10)),
            Deadline::NONE
        );
    }
}
