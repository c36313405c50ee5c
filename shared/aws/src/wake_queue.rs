//! The wake-up queue. Its messages are internal, and one that a version misreads costs only the
//! time to the next tick.

use std::collections::BTreeSet;
use std::time::Duration;

use async_trait::async_trait;
use berth_core::ids::{JobId, PoolName, ReservationId};
use berth_engine::{Cause, WakeUp, Waker};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
struct Body {
    pools: BTreeSet<PoolName>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    disks: bool,
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    refresh: BTreeSet<ReservationId>,
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    jobs: BTreeSet<JobId>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    is_only_to_follow: bool,
}

pub(crate) fn decode(body: &str) -> Option<WakeUp> {
    let Body {
        pools,
        disks,
        refresh,
        jobs,
        is_only_to_follow,
    } = serde_json::from_str(body).ok()?;
    Some(WakeUp {
        pools,
        disks,
        refresh,
        jobs,
        is_only_to_follow,
    })
}

pub(crate) struct WakeQueue {
    pub client: aws_sdk_sqs::Client,
    pub url: String,
}

#[async_trait]
impl Waker for WakeQueue {
    async fn wake(
        &self,
        WakeUp {
            pools,
            disks,
            refresh,
            jobs,
            is_only_to_follow,
        }: WakeUp,
        delay: Duration,
    ) -> Result<(), Cause> {
        let body = serde_json::to_string(&Body {
            pools,
            disks,
            refresh,
            jobs,
            is_only_to_follow,
        })?;
        let mut request = self
            .client
            .send_message()
            .queue_url(&self.url)
            .message_body(body);
        if !delay.is_zero() {
            request = request.delay_seconds(delay.as_secs().try_into()?);
        }
        request.send().await?;
        Ok(())
    }
}
