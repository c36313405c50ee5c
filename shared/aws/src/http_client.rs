//! The client for the calls that do not go through the AWS SDK.

use std::sync::OnceLock;

use reqwest::{Client, ClientBuilder};

/// It is made on first use, since loading the root certificates would slow every cold start.
#[derive(Default)]
pub(crate) struct LazyClient(OnceLock<Client>);

impl LazyClient {
    pub fn get(
        &self,
        configure: impl FnOnce(ClientBuilder) -> ClientBuilder,
    ) -> reqwest::Result<&Client> {
        if let Some(client) = self.0.get() {
            return Ok(client);
        }
        let client = configure(Client::builder().user_agent("berth")).build()?;
        Ok(self.0.get_or_init(|| client))
    }
}
