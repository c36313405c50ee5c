//! A function that does one PutItem and one Kubernetes GET, with the processor's TLS and sign-in
//! and nothing else.

use std::env::var;

use aws_sdk_dynamodb::types::AttributeValue;
use berth_cluster::eks::{self, EksCluster};
use lambda_runtime::{Error, LambdaEvent, service_fn};
use serde_json::Value;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Error> {
    let config = berth_aws::config_loader().load().await;
    let cluster = EksCluster {
        name: var("BERTH_CLUSTER_NAME")?,
        region: var("AWS_REGION")?,
        endpoint: var("BERTH_CLUSTER_ENDPOINT")?,
        certificate_authority: var("BERTH_CLUSTER_CA")?,
    };
    let kubernetes = &eks::client(
        cluster,
        config
            .credentials_provider()
            .ok_or("there are no credentials")?,
    )?;
    let dynamodb = &aws_sdk_dynamodb::Client::new(&config);
    lambda_runtime::run(service_fn(|event: LambdaEvent<Value>| async move {
        let key = || AttributeValue::S("bare".into());
        dynamodb
            .put_item()
            .table_name(var("BERTH_TABLE")?)
            .item("pk", key())
            .item("sk", key())
            .send()
            .await?;
        let path = format!(
            "/api/v1/nodes/{}",
            event.payload["node"].as_str().unwrap_or_default()
        );
        Ok::<_, Error>(
            kubernetes
                .request_text(http::Request::get(path).body(Vec::new())?)
                .await?
                .len(),
        )
    }))
    .await
}
