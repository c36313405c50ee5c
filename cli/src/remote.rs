//! The installation that the command talks to.

mod account;
mod api;
mod bucket;
mod credentials;
mod job_naming;
mod jobs;
mod naming;
mod profiles;

use std::collections::BTreeMap;
use std::env;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use aws_sdk_sqs::error::ProvideErrorMetadata;
use berth_cluster::Installation;
use berth_engine::ReservationService;
use berth_store::table::Table;
use tokio::sync::OnceCell;

pub use self::account::Account;
pub use self::api::{Api, ApiError, is_private_in_transit, patiently};
pub use self::job_naming::{Chosen, Found, WhichJob};
pub use self::jobs::JobFilter;
pub use self::naming::{ENDED_STATUSES, OPEN_STATUSES, OwnerLookup, Which};
use crate::config::{Config, Flags};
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
        let outputs = self
            .outputs
            .get_or_try_init(|| self.account.stack_outputs(self.stack()))
            .await?;
        let lacks = || {
            format!(
                "the stack {} has no output {name}. Name berth's stack with --stack.",
                self.stack()
            )
        };
        outputs.get(name).map(String::as_str).with_context(lacks)
    }

    /// A variable that the functions have, from the environment or else from the stack.
    async fn variable(&self, variable: &str, output: &str) -> Result<String> {
        match env::var(variable) {
            Ok(value) if !value.is_empty() => Ok(value),
            _ => self.output(output).await.map(str::to_owned),
        }
    }

    pub async fn api(&self) -> Result<Api<'_>> {
        match &self.config.url {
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
            endpoint
                .trim_end_matches('/')
                .eq_ignore_ascii_case(server.trim_end_matches('/')),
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
