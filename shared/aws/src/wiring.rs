//! Building the engine from a function's environment.

use std::env;
use std::sync::Arc;
use std::time::Duration;

use aws_config::SdkConfig;
use berth_cluster::eks::{self, EksCluster};
use berth_cluster::{ApiServer, Installation};
use berth_core::names::is_label_value;
use berth_engine::{Cause, Engine, ReservationService};
use berth_store::DynamoTable;
use berth_store::table::Table;

use crate::bucket::S3Bucket;
use crate::github::GitHubOverHttp;
use crate::metrics;
use crate::topic::SnsTopic;
use crate::wake_queue::WakeQueue;
use crate::webhooks::HttpWebhooks;

const DEFAULT_WATCH: Duration = Duration::from_secs(45);

/// The DynamoDB table of this name.
pub fn table(config: &SdkConfig, name: &str) -> Arc<dyn Table> {
    Arc::new(DynamoTable::new(
        aws_sdk_dynamodb::Client::new(config),
        name,
    ))
}

pub fn table_from_env(config: &SdkConfig) -> Result<Arc<dyn Table>, Cause> {
    Ok(table(config, &required("BERTH_TABLE")?))
}

/// A reservation service on this table and wake-up queue.
pub fn service(
    config: &SdkConfig,
    table: Arc<dyn Table>,
    wake_queue_url: &str,
) -> ReservationService {
    let waker = WakeQueue {
        client: aws_sdk_sqs::Client::new(config),
        url: wake_queue_url.to_owned(),
    };
    ReservationService::new(table, Arc::new(GitHubOverHttp::default()), Arc::new(waker))
}

pub fn service_from_env(
    config: &SdkConfig,
    table: Arc<dyn Table>,
) -> Result<ReservationService, Cause> {
    let mut service = service(config, table, &required("BERTH_WAKE_QUEUE_URL")?);
    if let Some(name) = optional("BERTH_JOB_BUCKET") {
        service.bucket = Some(Arc::new(S3Bucket::new(config, &name)?));
    }
    if let Some(arn) = optional("BERTH_EVENT_TOPIC") {
        service.topic = Some(Arc::new(SnsTopic::new(config, &arn)?));
    }
    Ok(service)
}

pub async fn engine_from_env(config: &SdkConfig, table: Arc<dyn Table>) -> Result<Engine, Cause> {
    let service = service_from_env(config, table)?;
    let installation = installation_from_env()?;
    let meter = metrics::to_standard_output(installation.name.clone());
    let cluster = ApiServer::new(kubernetes_from_env(config).await?, installation);
    Ok(Engine {
        meter: Some(meter),
        webhook_client: Some(Arc::new(HttpWebhooks::default())),
        ..Engine::new(service, Arc::new(cluster))
    })
}

/// How long one reconciler follows starting and ending pods.
pub fn watch_from_env() -> Result<Duration, Cause> {
    let seconds = optional("BERTH_WATCH_SECONDS")
        .map(|seconds| seconds.parse::<u16>())
        .transpose();
    let seconds = seconds
        .map_err(|cause| format!("BERTH_WATCH_SECONDS must be a number of seconds: {cause}"))?;
    Ok(seconds.map_or(DEFAULT_WATCH, |seconds| Duration::from_secs(seconds.into())))
}

fn installation_from_env() -> Result<Installation, Cause> {
    let name = required("BERTH_INSTALLATION")?;
    if !is_label_value(&name) {
        let rule = "1 to 63 letters, digits and -_. with a letter or digit at each end";
        return Err(format!("BERTH_INSTALLATION must be {rule}").into());
    }
    Ok(Installation {
        name,
        namespace: optional("BERTH_NAMESPACE").unwrap_or_else(|| "berth".to_owned()),
    })
}

/// EKS if the environment names an endpoint, and otherwise the kubeconfig's cluster.
async fn kubernetes_from_env(config: &SdkConfig) -> Result<kube::Client, Cause> {
    let Some(endpoint) = optional("BERTH_CLUSTER_ENDPOINT") else {
        let kubeconfig = kube::Config::from_kubeconfig(&Default::default())
            .await
            .map_err(|cause| {
                format!(
                    "BERTH_CLUSTER_ENDPOINT is not set, and there is no usable kubeconfig: {cause}"
                )
            })?;
        return Ok(kubeconfig.try_into()?);
    };
    let cluster = EksCluster {
        name: required("BERTH_CLUSTER_NAME")?,
        region: config.region().ok_or("AWS_REGION is not set")?.to_string(),
        endpoint,
        certificate_authority: required("BERTH_CLUSTER_CA")?,
    };
    let credentials = config
        .credentials_provider()
        .ok_or("there are no AWS credentials")?;
    let client = eks::client(cluster, credentials).map_err(|cause| {
        format!("BERTH_CLUSTER_ENDPOINT or BERTH_CLUSTER_CA is not as EKS gives it: {cause}")
    })?;
    Ok(client)
}

fn optional(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

fn required(name: &str) -> Result<String, Cause> {
    let advice = "The stack sets it; locally, `cargo xtask lab env` does.";
    optional(name).ok_or_else(|| format!("{name} is not set. {advice}").into())
}
