//! The `events` suite: notifications on made-up nodes, and idleness on real ones.
#![allow(clippy::unwrap_used)]

mod idle;
mod notifications;
mod receivers;

use anyhow::Result;
use berth_lab::Lab;

/// Runs ticks until a condition holds.
async fn tick_until<T>(lab: &Lab, what: &str, holds: impl AsyncFn() -> Result<T>) -> Result<T> {
    let attempt = async || {
        tokio::time::sleep(std::time::Duration::from_millis(500)).await;
        lab.stack.tick().await?;
        holds().await
    };
    lab.sandbox.wait_until(what, attempt).await
}
