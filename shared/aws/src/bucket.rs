//! The jobs' bucket. Two signatures and one listing do not justify the build time and size of S3's
//! SDK.

use std::collections::BTreeMap;

use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use aws_config::SdkConfig;
use aws_credential_types::provider::{ProvideCredentials, SharedCredentialsProvider};
use aws_sigv4::http_request::{
    PercentEncodingMode, SignableBody, SignableRequest, SignatureLocation, SigningSettings,
    UriPathNormalizationMode, sign,
};
use aws_sigv4::sign::v4::{SigningParams, calculate_signature, generate_signing_key};
use base64::prelude::{BASE64_STANDARD, Engine as _};
use berth_core::job::objects::{GRANT_LIFETIME, PART_BYTES};
use berth_engine::{Bucket, Cause, ObjectPage, UploadForm};
use jiff::Timestamp;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use roxmltree::{Document, Node};
use serde_json::json;

use crate::http_client::LazyClient;

const TIME_LIMIT: Duration = Duration::from_secs(10);
const IN_QUERY: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'.')
    .remove(b'_')
    .remove(b'~');
const IN_PATH: &AsciiSet = &IN_QUERY.remove(b'/');

pub struct S3Bucket {
    name: String,
    region: String,
    /// In place of AWS's own.
    endpoint: Option<String>,
    credentials: SharedCredentialsProvider,
    client: LazyClient,
}

impl S3Bucket {
    pub fn new(config: &SdkConfig, name: &str) -> Result<Self, Cause> {
        Ok(Self {
            name: name.to_owned(),
            region: config.region().ok_or("AWS_REGION is not set")?.to_string(),
            endpoint: config.endpoint_url().map(str::to_owned),
            credentials: config
                .credentials_provider()
                .ok_or("there are no AWS credentials")?,
            client: LazyClient::default(),
        })
    }

    /// Without a slash at its end.
    fn url(&self, endpoint: Option<&str>) -> String {
        let Self { name, region, .. } = self;
        match endpoint.or(self.endpoint.as_deref()) {
            Some(endpoint) => format!("{}/{name}", endpoint.trim_end_matches('/')),
            None if region.starts_with("cn-") => {
                format!("https://{name}.s3.{region}.amazonaws.com.cn")
            }
            None => format!("https://{name}.s3.{region}.amazonaws.com"),
        }
    }

    async fn presigned(&self, mut url: String) -> Result<String, Cause> {
        let mut settings = SigningSettings::default();
        settings.signature_location = SignatureLocation::QueryParams;
        settings.expires_in = Some(GRANT_LIFETIME.unsigned_abs());
        // Unlike other services, S3 signs the path just as it is sent.
        settings.percent_encoding_mode = PercentEncodingMode::Single;
        settings.uri_path_normalization_mode = UriPathNormalizationMode::Disabled;
        let identity = self.credentials.provide_credentials().await?.into();
        let signer = SigningParams::builder()
            .identity(&identity)
            .region(&self.region)
            .name("s3");
        let signer = signer.time(SystemTime::now()).settings(settings).build()?;
        let request = SignableRequest::new(
            "GET",
            &url,
            std::iter::empty(),
            SignableBody::UnsignedPayload,
        )?;
        let (instructions, _signature) = sign(request, &signer.into())?.into_parts();
        for (name, value) in instructions.params() {
            let separator = if url.contains('?') { '&' } else { '?' };
            url += &format!("{separator}{name}={}", utf8_percent_encode(value, IN_QUERY));
        }
        Ok(url)
    }
}

#[async_trait]
impl Bucket for S3Bucket {
    async fn upload_form(&self, prefix: &str, endpoint: Option<&str>) -> Result<UploadForm, Cause> {
        let credentials = self.credentials.provide_credentials().await?;
        let now = Timestamp::now();
        let scope = format!(
            "{}/{}/{}/s3/aws4_request",
            credentials.access_key_id(),
            now.strftime("%Y%m%d"),
            self.region
        );
        let mut fields = BTreeMap::from([
            ("x-amz-algorithm", "AWS4-HMAC-SHA256".to_owned()),
            ("x-amz-credential", scope),
            ("x-amz-date", now.strftime("%Y%m%dT%H%M%SZ").to_string()),
        ]);
        fields.extend(
            credentials
                .session_token()
                .map(|token| ("x-amz-security-token", token.to_owned())),
        );

        let mut conditions = vec![
            json!({"bucket": self.name}),
            json!(["starts-with", "$key", prefix]),
            json!(["content-length-range", 0, PART_BYTES]),
        ];
        conditions.extend(fields.iter().map(|(name, value)| json!({*name: value})));
        let policy =
            json!({"expiration": format!("{:.0}", now + GRANT_LIFETIME), "conditions": conditions});
        let policy = BASE64_STANDARD.encode(policy.to_string());
        let key = generate_signing_key(
            credentials.secret_access_key(),
            now.into(),
            &self.region,
            "s3",
        );
        fields.insert(
            "x-amz-signature",
            calculate_signature(key, policy.as_bytes()),
        );
        fields.insert("policy", policy);
        Ok(UploadForm {
            url: self.url(endpoint),
            fields: fields
                .into_iter()
                .map(|(name, value)| (name.to_owned(), value))
                .collect(),
        })
    }

    async fn download_url(&self, key: &str, endpoint: Option<&str>) -> Result<String, Cause> {
        self.presigned(format!(
            "{}/{}",
            self.url(endpoint),
            utf8_percent_encode(key, IN_PATH)
        ))
        .await
    }

    async fn list(
        &self,
        prefix: &str,
        after: Option<&str>,
        limit: u16,
    ) -> Result<ObjectPage, Cause> {
        let mut url = format!(
            "{}/?list-type=2&max-keys={limit}&prefix={}",
            self.url(None),
            utf8_percent_encode(prefix, IN_QUERY)
        );
        if let Some(after) = after {
            url += &format!("&start-after={}", utf8_percent_encode(after, IN_QUERY));
        }
        let client = self.client.get(|client| client.timeout(TIME_LIMIT))?;
        let request = client.get(self.presigned(url).await?);
        let reply = async { request.send().await?.error_for_status()?.text().await };
        // The URL is a grant, and must stay out of the log.
        let reply = reply.await.map_err(reqwest::Error::without_url)?;
        let document = Document::parse(&reply)?;
        let root = document.root_element();
        let contents = root.children().filter(|node| node.has_tag_name("Contents"));
        let objects = contents.map(|object| {
            Some((
                text_of(object, "Key")?.to_owned(),
                text_of(object, "Size")?.parse().ok()?,
            ))
        });
        Ok(ObjectPage {
            objects: objects
                .collect::<Option<_>>()
                .ok_or("S3 listed an object without a key or a size")?,
            has_more: text_of(root, "IsTruncated") == Some("true"),
        })
    }
}

fn text_of<'a>(node: Node<'a, '_>, tag: &str) -> Option<&'a str> {
    node.children()
        .find(|child| child.has_tag_name(tag))?
        .text()
}
