//! ministack, which stands in for AWS, and clients of it.

use std::path::PathBuf;
use std::time::SystemTime;

use anyhow::{Result, ensure};
use aws_config::{BehaviorVersion, Region, SdkConfig};
use aws_credential_types::Credentials;
use aws_credential_types::provider::SharedCredentialsProvider;
use aws_sigv4::http_request::{SignableBody, SignableRequest, SigningSettings, sign};
use aws_sigv4::sign::v4::SigningParams;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Sandbox, checkout, cluster, tools};

/// The lab's only region.
pub const REGION: &str = "us-east-2";
/// ministack's account, which is also the id of its root key.
pub const ACCOUNT: &str = "000000000000";
/// Both the id and the secret of the account's root key.
pub const ROOT_KEY: &str = "test";

/// A running ministack, which checks access keys and IAM policies.
#[derive(Clone, Serialize, Deserialize)]
pub struct Aws {
    endpoint: String,
}

impl Aws {
    /// Whatever listens on this port of the machine's loopback.
    pub fn at(port: u16) -> Self {
        Self {
            endpoint: format!("http://127.0.0.1:{port}"),
        }
    }

    /// Starts an empty account.
    pub async fn start(sandbox: &Sandbox) -> Result<Self> {
        let port = sandbox.port()?;
        let aws = Self::at(port);
        let mut ministack = sandbox.command(tools::PYTHON.program("python").await?);
        ministack.arg(checkout::script("emulator.py"));
        ministack
            .envs(aws.environment())
            .env("GATEWAY_PORT", port.to_string())
            .envs([
                ("AUTH", "true"),
                ("MINISTACK_REGION", REGION),
                // By default it listens on every address, opens more ports and looks for Docker.
                ("BIND_HOST", "127.0.0.1"),
                ("MINISTACK_HOST", "127.0.0.1"),
                ("IOT_MTLS_ENABLED", "0"),
                ("SFTP_ENABLED", "0"),
                ("DOCKER_HOST", "unix:///nonexistent"),
            ]);
        // Functions inherit these, for scripts/bootstrap.sh.
        ministack.envs([
            ("BERTH_LAB_BINARIES", binaries(sandbox)?),
            ("BERTH_LAB_IDENTITIES", cluster::identities(sandbox)?),
            ("BERTH_LAB_LOGS", sandbox.logs().to_owned()),
        ]);
        sandbox.serve("ministack", &mut ministack)?;
        sandbox.wait_for_port("ministack", port).await?;
        Ok(aws)
    }

    /// Where it listens.
    pub fn endpoint(&self) -> &str {
        &self.endpoint
    }

    pub(crate) fn port(&self) -> &str {
        self.endpoint.rsplit(':').next().unwrap_or_default()
    }

    /// The variables that point any AWS SDK at this account, as its root.
    pub fn environment(&self) -> [(&'static str, &str); 6] {
        [
            ("AWS_ENDPOINT_URL", &self.endpoint),
            ("AWS_REGION", REGION),
            ("AWS_DEFAULT_REGION", REGION),
            ("AWS_ACCESS_KEY_ID", ROOT_KEY),
            ("AWS_SECRET_ACCESS_KEY", ROOT_KEY),
            ("AWS_EC2_METADATA_DISABLED", "true"),
        ]
    }

    /// The same for clients in this process. It reads neither the environment nor a profile.
    pub fn config(&self) -> SdkConfig {
        SdkConfig::builder()
            .behavior_version(BehaviorVersion::latest())
            .endpoint_url(&self.endpoint)
            .region(Region::new(REGION))
            .credentials_provider(SharedCredentialsProvider::new(root_credentials()))
            .http_client(aws_smithy_http_client::Builder::new().build_http())
            .build()
    }

    /// Runs a function and gives its reply. One call does not earn the build time of Lambda's SDK.
    pub async fn invoke(&self, function: &str, event: &Value) -> Result<Value> {
        let url = format!(
            "{}/2015-03-31/functions/{function}/invocations",
            self.endpoint
        );
        let request = http::Request::post(url).body(serde_json::to_vec(event)?)?;
        let response = send_to_lambda(root_credentials(), request).await?;
        let succeeded = response.status().is_success()
            && !response.headers().contains_key("x-amz-function-error");
        let reply = response.text().await?;
        ensure!(succeeded, "{function} failed: {reply}");
        // ministack sends nothing for a reply of `null`.
        Ok(if reply.is_empty() {
            Value::Null
        } else {
            serde_json::from_str(&reply)?
        })
    }
}

/// Signs a request for Lambda or a function's URL, and sends it.
pub(crate) async fn send_to_lambda(
    credentials: Credentials,
    mut request: http::Request<Vec<u8>>,
) -> Result<reqwest::Response> {
    let identity = credentials.into();
    let signer = SigningParams::builder()
        .identity(&identity)
        .region(REGION)
        .name("lambda")
        .time(SystemTime::now())
        .settings(SigningSettings::default())
        .build()?;
    let body = SignableBody::Bytes(request.body());
    let signable = SignableRequest::new(
        request.method().as_str(),
        request.uri().to_string(),
        std::iter::empty(),
        body,
    )?;
    let (signature, _) = sign(signable, &signer.into())?.into_parts();
    signature.apply_to_request_http1x(&mut request);
    Ok(http_client()?.execute(request.try_into()?).await?)
}

/// The folder that functions are run from.
pub(crate) fn binaries(sandbox: &Sandbox) -> Result<PathBuf> {
    sandbox.folder("functions")
}

fn root_credentials() -> Credentials {
    Credentials::new(ROOT_KEY, ROOT_KEY, None, None, "lab")
}

fn http_client() -> Result<reqwest::Client> {
    // reqwest wants a TLS provider even for plain HTTP. Installing fails only when there is one
    // already.
    #[expect(deprecated, reason = "ring is the workspace's one provider")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    Ok(reqwest::Client::builder()
        .no_proxy()
        .tls_certs_only([])
        .build()?)
}
