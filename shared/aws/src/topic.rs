//! The stack's SNS topic. Two calls do not justify the build time and size of SNS's SDK.

use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use aws_config::SdkConfig;
use aws_credential_types::provider::{ProvideCredentials, SharedCredentialsProvider};
use aws_sigv4::http_request::{SignableBody, SignableRequest, SigningSettings, sign};
use aws_sigv4::sign::v4::SigningParams;
use berth_core::notification::{Addressed, mailbox};
use berth_core::text::printable;
use berth_engine::{Cause, SendError, Topic};
use reqwest::StatusCode;
use roxmltree::Document;
use serde_json::json;

use crate::http_client::LazyClient;

const TIME_LIMIT: Duration = Duration::from_secs(5);
const FORM: &str = "application/x-www-form-urlencoded; charset=utf-8";
/// The attribute by which an email subscription picks its own messages.
const MAILBOX: &str = "mailbox";

pub(crate) struct SnsTopic {
    arn: String,
    region: String,
    url: String,
    credentials: SharedCredentialsProvider,
    client: LazyClient,
}

impl SnsTopic {
    pub fn new(config: &SdkConfig, arn: &str) -> Result<Self, Cause> {
        let region = config.region().ok_or("AWS_REGION is not set")?.to_string();
        let url = match config.endpoint_url() {
            Some(endpoint) => format!("{}/", endpoint.trim_end_matches('/')),
            None if region.starts_with("cn-") => format!("https://sns.{region}.amazonaws.com.cn/"),
            None => format!("https://sns.{region}.amazonaws.com/"),
        };
        let credentials = config
            .credentials_provider()
            .ok_or("there are no AWS credentials")?;
        Ok(Self {
            arn: arn.to_owned(),
            region,
            url,
            credentials,
            client: LazyClient::default(),
        })
    }

    async fn call(&self, action: &str, parameters: &[(String, String)]) -> Result<(), SendError> {
        let body = form_urlencoded::Serializer::new(String::new())
            .extend_pairs([
                ("Action", action),
                ("Version", "2010-03-31"),
                ("TopicArn", &self.arn),
            ])
            .extend_pairs(parameters)
            .finish();
        let (status, reply) = self.exchange(body).await?;
        if status.is_success() {
            return Ok(());
        }
        let document = Document::parse(&reply).ok();
        let text_of = |tag| {
            document
                .as_ref()?
                .descendants()
                .find(|node| node.has_tag_name(tag))?
                .text()
        };
        let code = text_of("Code").unwrap_or(status.as_str());
        let error = format!(
            "SNS answered {code}: {}",
            text_of("Message").unwrap_or_default()
        )
        .into();
        Err(
            if code.starts_with("InvalidParameter") || code == "ParameterValueInvalid" {
                SendError::Rejected(error)
            } else {
                SendError::Unavailable(error)
            },
        )
    }

    async fn exchange(&self, body: String) -> Result<(StatusCode, String), Cause> {
        let identity = self.credentials.provide_credentials().await?.into();
        let signer = SigningParams::builder()
            .identity(&identity)
            .region(&self.region)
            .name("sns");
        let signer = signer
            .time(SystemTime::now())
            .settings(SigningSettings::default())
            .build()?;
        let headers = [("content-type", FORM)].into_iter();
        let signable = SignableRequest::new(
            "POST",
            &self.url,
            headers,
            SignableBody::Bytes(body.as_bytes()),
        )?;
        let (signature, _) = sign(signable, &signer.into())?.into_parts();
        let mut request = http::Request::post(&self.url)
            .header("content-type", FORM)
            .body(body)?;
        signature.apply_to_request_http1x(&mut request);
        let client = self.client.get(|client| client.timeout(TIME_LIMIT))?;
        let reply = client.execute(request.try_into()?).await?;
        Ok((reply.status(), reply.text().await?))
    }
}

#[async_trait]
impl Topic for SnsTopic {
    async fn publish(&self, copy: &Addressed) -> Result<(), SendError> {
        self.call("Publish", &publication(copy)).await
    }

    async fn subscribe(&self, email: &str) -> Result<(), Cause> {
        let filter = json!({MAILBOX: [mailbox(email)]}).to_string();
        let parameters = [
            ("Protocol", "email"),
            ("Endpoint", email),
            ("Attributes.entry.1.key", "FilterPolicy"),
            ("Attributes.entry.1.value", &filter),
        ];
        Ok(self
            .call(
                "Subscribe",
                &parameters.map(|(name, value)| (name.to_owned(), value.to_owned())),
            )
            .await?)
    }
}

/// Email gets a sentence, and every other subscriber the JSON.
fn publication(
    Addressed {
        notification,
        recipient,
        ..
    }: &Addressed,
) -> Vec<(String, String)> {
    let message = json!({"default": json!(notification).to_string(), "email": notification.text()});
    let kind = notification.kind.to_string();
    // SNS takes only a short line of ASCII, so the subject has none of the user's text.
    let subject = [
        "berth:",
        notification.subject_id().unwrap_or("a"),
        &kind.replace('_', " "),
    ]
    .join(" ");
    let mut parameters = vec![
        ("MessageStructure".to_owned(), "json".to_owned()),
        ("Message".to_owned(), message.to_string()),
        ("Subject".to_owned(), subject),
    ];
    let attributes = [
        ("event", Some(kind.as_str())),
        ("owner", Some(notification.owner.as_str())),
        ("team", notification.team.as_deref()),
        ("gpu_type", notification.gpu_type.as_deref()),
        ("status", notification.status.as_deref()),
        (MAILBOX, recipient.as_deref()),
    ];
    let attributes = attributes
        .into_iter()
        .filter_map(|(name, value)| Some((name, value?)));
    for ((name, value), number) in attributes.zip(1..) {
        let entry = format!("MessageAttributes.entry.{number}");
        parameters.extend([
            (format!("{entry}.Name"), name.to_owned()),
            (format!("{entry}.Value.DataType"), "String".to_owned()),
            (format!("{entry}.Value.StringValue"), printable(value)),
        ]);
    }
    parameters
}
