//! The real GitHub, or whatever the settings put in its place.

use std::time::Duration;

use async_trait::async_trait;
use berth_engine::{Cause, GitHub};
use reqwest::StatusCode;

use crate::http_client::LazyClient;

/// A batch of ten that all time out must still end well inside the processor's minute.
const TIME_LIMIT: Duration = Duration::from_secs(4);
/// Twice what a reservation may hold, so a reply that is cut here is still refused as too large.
const LONGEST_REPLY: usize = 128 << 10;

#[derive(Default)]
pub(super) struct GitHubOverHttp(LazyClient);

#[async_trait]
impl GitHub for GitHubOverHttp {
    async fn keys(&self, base_url: &str, user: &str) -> Result<Option<String>, Cause> {
        let client = self.0.get(|client| client.timeout(TIME_LIMIT))?;
        let reply = client
            .get(format!("{}/{user}.keys", base_url.trim_end_matches('/')))
            .send()
            .await?;
        if reply.status() == StatusCode::NOT_FOUND {
            return Ok(None);
        }
        let mut reply = reply.error_for_status()?;
        let mut body = Vec::new();
        while body.len() < LONGEST_REPLY
            && let Some(chunk) = reply.chunk().await?
        {
            body.extend(chunk);
        }
        Ok(Some(String::from_utf8_lossy(&body).into_owned()))
    }
}
