//! The user's AWS account. Two small calls do not justify the build time of two more SDKs, so they
//! are signed here.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, anyhow, bail, ensure};
use aws_config::SdkConfig;
use aws_credential_types::Credentials;
use aws_credential_types::provider::ProvideCredentials;
use aws_credential_types::provider::error::CredentialsError;
use aws_sigv4::http_request::{SignableBody, SignableRequest, SigningSettings, sign};
use aws_sigv4::sign::v4::SigningParams;
use berth_engine::with_causes;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::redirect::Policy;
use roxmltree::{Document, Node};
use tokio::sync::Mutex;

use super::api::{ApiError, retrying};

const TIME_LIMIT: Duration = Duration::from_secs(35);
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'_')
    .remove(b'.')
    .remove(b'~');

pub struct Account {
    pub sdk: SdkConfig,
    pub(super) http: reqwest::Client,
    region: String,
    /// What to do when the credentials do not work.
    remedy: String,
    /// The session name could not be saved, so the next command will run as a different owner.
    pub(super) has_temporary_name: bool,
    /// Cached, since loading can run a program or call SSO. Credentials can expire during a long
    /// wait in the queue.
    credentials: Mutex<Option<Credentials>>,
}

impl Account {
    pub(super) fn new(sdk: SdkConfig, remedy: &str) -> Result<Self> {
        let region = sdk
            .region()
            .context("no AWS region is set. Give --region, or set one in your AWS profile.")?;
        let http = reqwest::Client::builder()
            .timeout(TIME_LIMIT)
            .redirect(Policy::none());
        let http = http
            .user_agent(concat!("berth/", env!("CARGO_PKG_VERSION")))
            .build()?;
        Ok(Self {
            region: region.to_string(),
            sdk,
            http,
            remedy: remedy.to_owned(),
            has_temporary_name: false,
            credentials: Mutex::default(),
        })
    }

    /// Fails if the user's next command would run as another owner.
    pub fn check_session_name(&self) -> Result<()> {
        ensure!(
            !self.has_temporary_name,
            "your AWS session has no name, and berth cannot save a name because your home folder \
             is read-only, so your next command could not reach the reservation. Set \
             role_session_name in your profile, or AWS_ROLE_SESSION_NAME for web identity."
        );
        Ok(())
    }

    async fn credentials(&self) -> Result<Credentials> {
        let mut known = self.credentials.lock().await;
        let soon = SystemTime::now() + Duration::from_mins(2);
        if let Some(fresh) = known
            .as_ref()
            .filter(|known| known.expiry().is_none_or(|end| end > soon))
        {
            return Ok(fresh.clone());
        }
        let remedy = &self.remedy;
        match self
            .sdk
            .credentials_provider()
            .context(remedy.clone())?
            .provide_credentials()
            .await
        {
            Ok(credentials) => Ok(known.insert(credentials).clone()),
            Err(CredentialsError::CredentialsNotLoaded(_)) => {
                bail!("no AWS credentials found. {remedy}.")
            }
            // They have worked, so the network may be down, or the user may sign in again meanwhile.
            Err(error) if known.is_some() => Err(ApiError::Transient(format!(
                "your AWS credentials cannot be renewed. {remedy}. {}",
                with_causes(&error)
            ))
            .into()),
            Err(error) => {
                Err(anyhow!(error)
                    .context(format!("your AWS credentials cannot be used. {remedy}")))
            }
        }
    }

    /// The request with a SigV4 signature for this service.
    pub(super) async fn signed(
        &self,
        service: &str,
        mut request: http::Request<Vec<u8>>,
    ) -> Result<reqwest::Request> {
        let identity = self.credentials().await?.into();
        let signer = SigningParams::builder()
            .identity(&identity)
            .region(&self.region)
            .name(service);
        let signer = signer
            .time(SystemTime::now())
            .settings(SigningSettings::default())
            .build()?;
        let headers = request
            .headers()
            .iter()
            .filter_map(|(name, value)| Some((name.as_str(), value.to_str().ok()?)));
        let body = SignableBody::Bytes(request.body());
        let signable = SignableRequest::new(
            request.method().as_str(),
            request.uri().to_string(),
            headers,
            body,
        )?;
        let (signature, _) = sign(signable, &signer.into())?.into_parts();
        signature.apply_to_request_http1x(&mut request);
        Ok(request.try_into()?)
    }

    /// Calls a service that takes a form and answers in XML.
    async fn ask<T>(
        &self,
        service: &str,
        form: &[(&str, &str)],
        read: impl Fn(Node) -> T,
    ) -> Result<T> {
        let domain = if self.region.starts_with("cn-") {
            "amazonaws.com.cn"
        } else {
            "amazonaws.com"
        };
        let usual = format!("https://{service}.{}.{domain}/", self.region);
        let attempt = async || {
            let post = http::Request::post(self.sdk.endpoint_url().unwrap_or(&usual));
            let post = post.header("content-type", "application/x-www-form-urlencoded");
            let request = self
                .signed(service, post.body(encoded(form).into_bytes())?)
                .await?;
            let reply = self
                .http
                .execute(request)
                .await
                .map_err(|error| ApiError::Transient(with_causes(&error)))?;
            let status = reply.status();
            let text = reply.text().await?;
            let Ok(document) = Document::parse(&text) else {
                bail!("{service} returned {status} with a body that is not XML")
            };
            if status.is_success() {
                return Ok(read(document.root()));
            }
            let message = text_of(document.root(), "Message").unwrap_or_else(|| status.to_string());
            let is_transient = status.is_server_error()
                || text_of(document.root(), "Code").as_deref() == Some("Throttling");
            Err(if is_transient {
                ApiError::Transient(message).into()
            } else {
                anyhow!(message)
            })
        };
        retrying(attempt).await
    }

    pub(super) async fn stack_outputs(&self, stack: &str) -> Result<BTreeMap<String, String>> {
        let form = [
            ("Action", "DescribeStacks"),
            ("Version", "2010-05-15"),
            ("StackName", stack),
        ];
        let output = |member: Node| {
            Some((
                text_of(member, "OutputKey")?,
                text_of(member, "OutputValue")?,
            ))
        };
        let outputs = |root: Node| {
            root.descendants()
                .filter(|node| node.has_tag_name("member"))
                .filter_map(output)
                .collect()
        };
        self.credentials().await?;
        self.ask("cloudformation", &form, outputs)
            .await
            .map_err(|cause| {
                let remedy = "Name berth's stack and region with --stack and --region, or its API \
                              with --url.";
                anyhow!(
                    "cannot look up the stack {stack} in {}: {cause:#}. {remedy}",
                    self.region
                )
            })
    }

    /// Who AWS says the user is.
    pub async fn user_id(&self) -> Result<String> {
        self.caller_identity("UserId").await
    }

    pub(super) async fn arn(&self) -> Result<String> {
        self.caller_identity("Arn").await
    }

    async fn caller_identity(&self, field: &str) -> Result<String> {
        let form = [("Action", "GetCallerIdentity"), ("Version", "2011-06-15")];
        let value = self.ask("sts", &form, |root| text_of(root, field)).await;
        value
            .context("STS GetCallerIdentity failed")?
            .context("STS GetCallerIdentity returned no identity")
    }
}

pub(super) fn text_of(node: Node, tag: &str) -> Option<String> {
    node.descendants()
        .find(|inner| inner.has_tag_name(tag))?
        .text()
        .map(str::to_owned)
}

/// Percent-encodes one component of a URL.
pub(super) fn escaped(text: &str) -> String {
    utf8_percent_encode(text, RESERVED).to_string()
}

/// Encodes pairs as a query string or form body.
pub(super) fn encoded(pairs: &[(&str, impl AsRef<str>)]) -> String {
    pairs
        .iter()
        .map(|(name, value)| format!("{name}={}", escaped(value.as_ref())))
        .collect::<Vec<_>>()
        .join("&")
}
