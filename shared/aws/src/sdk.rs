//! The AWS SDK's configuration.

use std::time::Duration;

use aws_config::timeout::TimeoutConfig;
use aws_smithy_http_client::Connector;
use aws_smithy_http_client::proxy::ProxyConfig;
use aws_smithy_http_client::tls::{Provider, rustls_provider::CryptoMode};

const ATTEMPT_LIMIT: Duration = Duration::from_secs(10);
/// For a call to AWS with all its attempts. It must fail within the API's 30 seconds, so that the
/// log has the cause.
const CALL_LIMIT: Duration = Duration::from_secs(20);

/// A loader of the usual AWS configuration, on berth's one TLS provider.
pub fn config_loader() -> aws_config::ConfigLoader {
    // An error only means that it is installed already.
    #[allow(
        deprecated,
        reason = "ring lacks post-quantum key exchange, but aws-lc would be a second TLS library"
    )]
    drop(rustls::crypto::ring::default_provider().install_default());
    // `build_https` would ignore HTTPS_PROXY, which the SDK's default client obeys.
    let http =
        aws_smithy_http_client::Builder::new().build_with_connector_fn(|settings, components| {
            let mut connector =
                Connector::builder().tls_provider(Provider::Rustls(CryptoMode::Ring));
            connector.set_connector_settings(settings.cloned());
            connector.set_sleep_impl(components.and_then(|components| components.sleep_impl()));
            connector.proxy_config(ProxyConfig::from_env()).build()
        });
    let timeouts = TimeoutConfig::builder()
        .operation_attempt_timeout(ATTEMPT_LIMIT)
        .operation_timeout(CALL_LIMIT)
        .build();
    aws_config::from_env()
        .http_client(http)
        .timeout_config(timeouts)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_call_with_all_its_attempts_is_limited_to_less_than_the_apis_time() {
        let config = config_loader()
            .region("us-east-2")
            .no_credentials()
            .load()
            .await;
        let client = aws_sdk_dynamodb::Client::new(&config);
        assert_eq!(
            client
                .config()
                .timeout_config()
                .unwrap()
                .operation_timeout(),
            Some(Duration::from_secs(20))
        );
    }
}
