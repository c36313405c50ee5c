//! An AWS session in the lab's account.

use std::collections::BTreeMap;

use anyhow::Result;
use aws_credential_types::Credentials;
use serde::Deserialize;

use crate::{Sandbox, Stack, checkout, command, tools};

/// A session of a role that has some of the stack's policies, and no other right. It lasts 12
/// hours.
#[derive(Clone, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Session {
    /// Who AWS says it is. The same name and policies always give the same id in one lab.
    pub user_id: String,
    access_key_id: String,
    secret_access_key: String,
    session_token: String,
}

impl Session {
    /// Signs in under this session name.
    pub async fn start(
        sandbox: &Sandbox,
        stack: &Stack,
        name: &str,
        policies: &[&str],
    ) -> Result<Self> {
        let mut python = sandbox.command(tools::PYTHON.program("python").await?);
        python
            .envs(stack.aws.environment())
            .arg(checkout::script("sign_in.py"))
            .arg(name)
            .args(policies);
        Ok(serde_json::from_str(
            &command::output(&mut python.into()).await?,
        )?)
    }

    /// The variables that point the `berth` command, or any AWS SDK, at the stack as this session.
    pub fn environment(&self, stack: &Stack) -> BTreeMap<String, String> {
        let own = [
            ("BERTH_STACK", stack.outputs.installation.as_str()),
            ("AWS_ACCESS_KEY_ID", &self.access_key_id),
            ("AWS_SECRET_ACCESS_KEY", &self.secret_access_key),
            ("AWS_SESSION_TOKEN", &self.session_token),
        ];
        let variables = stack.aws.environment().into_iter().chain(own);
        variables
            .map(|(name, value)| (name.to_owned(), value.to_owned()))
            .collect()
    }

    fn credentials(&self) -> Credentials {
        Credentials::new(
            &self.access_key_id,
            &self.secret_access_key,
            Some(self.session_token.clone()),
            None,
            "lab",
        )
    }

    /// Puts a message on the request queue.
    pub async fn send(&self, stack: &Stack, body: impl ToString) -> Result<()> {
        let config = aws_sdk_sqs::config::Builder::from(&stack.aws.config())
            .credentials_provider(self.credentials());
        let send = aws_sdk_sqs::Client::from_conf(config.build()).send_message();
        send.queue_url(&stack.outputs.request_queue_url)
            .message_body(body.to_string())
            .send()
            .await?;
        Ok(())
    }

    /// Signs a request to the HTTP API, sends it, and returns the reply's status and body.
    pub async fn call(
        &self,
        request: http::Request<Vec<u8>>,
    ) -> Result<(http::StatusCode, serde_json::Value)> {
        let response = crate::aws::send_to_lambda(self.credentials(), request).await?;
        Ok((response.status(), response.json().await?))
    }
}
