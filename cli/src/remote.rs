//! The installation that the command talks to.

mod account;
mod api;
mod bucket;
mod credentials;
pub mod host_names;
mod job_naming;
mod jobs;
mod naming;
mod profiles;

use std::collections::BTreeMap;
use std::env;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail, ensure};
use aws_sdk_sqs::error::ProvideErrorMetadata;
use berth_cluster::Installation;
use berth_engine::ReservationService;
use berth_store::table::Table;
use tokio::sync::OnceCell;

pub use self::account::Account;
pub use self::api::{Api, ApiError, is_private_in_transit, patiently};
pub use self::job_naming::{Chosen, Found, WhichJob};
pub use self::jobs::{JobFilter, TryId};
pub use self::naming::{ENDED_STATUSES, OPEN_STATUSES, OwnerLookup, Which};
use crate::config::{Config, Flags, Typed};
use crate::output;

const DEFAULT_STACK: &str = "berth";

pub struct Remote {
    pub config: Config,
    pub account: Account,
    outputs: OnceCell<BTreeMap<String, String>>,
}

impl Remote {
    pub async fn new(flags: &Flags) -> Result<Self> {
        let config = Config::load(flags)?;
        if flags.profile.is_some() && credentials::are_in_environment() {
            output::remark(
                "berth: the keys in AWS_ACCESS_KEY_ID are used, not the profile's. Unset it to \
                 use those.",
            );
        }
        Ok(Self {
            account: credentials::load(&config).await?,
            config,
            outputs: OnceCell::new(),
        })
    }

    pub fn stack(&self) -> &str {
        self.config.stack.as_deref().unwrap_or(DEFAULT_STACK)
    }

    /// One of the stack's outputs.
    pub async fn output(&self, name: &str) -> Result<&str> {
        let outputs = self.outputs.get_or_try_init(|| self.read_outputs()).await?;
        let lacks = || {
            format!(
                "the stack {} has no output {name}. Name berth's stack with --stack.",
                self.stack()
            )
        };
        outputs.get(name).map(String::as_str).with_context(lacks)
    }

    async fn read_outputs(&self) -> Result<BTreeMap<String, String>> {
        let outputs = self.account.stack_outputs(self.stack()).await?;
        if let Some((url, stack_url)) = self.config.url.as_ref().zip(outputs.get("ApiUrl"))
            && let Some(warning) = compare_urls(url, self.stack(), stack_url, self.config.typed)?
        {
            output::tell(&warning);
        }
        Ok(outputs)
    }

    /// A variable that the functions have, from the environment or else from the stack.
    async fn variable(&self, variable: &str, output: &str) -> Result<String> {
        match env::var(variable) {
            Ok(value) if !value.is_empty() => Ok(value),
            _ => self.output(output).await.map(str::to_owned),
        }
    }

    pub async fn api(&self) -> Result<Api<'_>> {
        let Config { url, typed, .. } = &self.config;
        if url.is_some() && typed.stack && !typed.url {
            output::remark(&format!(
                "berth: API requests go to BERTH_URL, not to the stack {}. Unset BERTH_URL to use \
                 the API of that stack.",
                self.stack()
            ));
        }
        match url {
            Some(url) => Api::new(&self.account, url),
            None => Api::new(&self.account, self.output("ApiUrl").await?),
        }
    }

    pub async fn installation(&self) -> Result<Installation> {
        let installation = self.variable("BERTH_INSTALLATION", "Installation").await?;
        Ok(Installation {
            name: installation,
            namespace: self.variable("BERTH_NAMESPACE", "Namespace").await?,
        })
    }

    /// The user's own way to a cluster, which need not be this installation's.
    pub async fn kubeconfig() -> Result<kube::Config> {
        let kubeconfig = kube::Config::from_kubeconfig(&Default::default()).await;
        kubeconfig
            .context("there is no usable kubeconfig. Make one with `aws eks update-kubeconfig`")
    }

    /// Fails unless the kubeconfig leads to the installation's own cluster.
    pub async fn check_same_cluster(&self, kubeconfig: &kube::Config) -> Result<()> {
        let endpoint = self
            .variable("BERTH_CLUSTER_ENDPOINT", "ClusterEndpoint")
            .await?;
        let server = kubeconfig.cluster_url.to_string();
        ensure!(
            is_same_url(&endpoint, &server),
            "your kubeconfig leads to {server}, and the stack to {endpoint}"
        );
        Ok(())
    }

    /// The table itself, which takes an operator's rights.
    pub async fn table(&self) -> Result<Arc<dyn Table>> {
        Ok(berth_aws::table(
            &self.account.sdk,
            &self.variable("BERTH_TABLE", "TableName").await?,
        ))
    }

    /// The functions' own service, on that table.
    pub async fn service(&self) -> Result<ReservationService> {
        let table = self.table().await?;
        Ok(berth_aws::service(
            &self.account.sdk,
            table,
            &self
                .variable("BERTH_WAKE_QUEUE_URL", "WakeQueueUrl")
                .await?,
        ))
    }
}

/// A URL names only the API, so a command that uses the stack's table or queues may reach another
/// installation than the user meant. Returns a warning if the URL is not the stack's.
///
/// Any URL but a function's may be a tunnel to the stack's own API, and a script may export
/// BERTH_URL for its other commands. So only a typed function URL without --stack is an error.
fn compare_urls(url: &str, stack: &str, stack_url: &str, typed: Typed) -> Result<Option<String>> {
    if is_same_url(url, stack_url) {
        return Ok(None);
    }
    let mismatch = format!(
        "this command uses the stack {stack}, whose API is {stack_url} and not {url}. Name the \
         stack of another installation with --stack."
    );
    let is_function_url = url.contains(".lambda-url.");
    if typed.url && !typed.stack && is_function_url {
        bail!(mismatch);
    }
    Ok(Some(format!("berth: {mismatch}")))
}

fn is_same_url(one: &str, other: &str) -> bool {
    one.trim_end_matches('/')
        .eq_ignore_ascii_case(other.trim_end_matches('/'))
}

/// SQS's own words. The SDK has no type for some errors, such as a denial, and would print its
/// Debug form.
pub fn sqs_error(
    error: impl ProvideErrorMetadata + std::error::Error + Send + Sync + 'static,
) -> anyhow::Error {
    match error.code() {
        Some(code) => anyhow!("{code}: {}", error.message().unwrap_or_default()),
        None => error.into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_typed_url_of_another_installation_is_refused() {
        let own = "https://own.lambda-url.us-east-2.on.aws/";
        let other = "https://other.lambda-url.us-east-2.on.aws/";
        let verdict =
            |given, url, stack| match compare_urls(given, "berth", own, Typed { stack, url }) {
                Ok(None) => "same",
                Ok(Some(_)) => "warning",
                Err(_) => "error",
            };
        assert_eq!(verdict(own.trim_end_matches('/'), true, false), "same");
        assert_eq!(verdict(other, true, false), "error");
        assert_eq!(verdict(other, false, false), "warning");
        assert_eq!(verdict(other, true, true), "warning");
        assert_eq!(verdict("http://127.0.0.1:8000", true, false), "warning");
    }
}
