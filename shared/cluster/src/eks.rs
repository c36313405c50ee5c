//! Authentication to EKS, which accepts a presigned STS request as a bearer token. Signing needs no
//! network call.

mod resend;

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use aws_credential_types::Credentials;
use aws_credential_types::provider::{ProvideCredentials, SharedCredentialsProvider};
use aws_sigv4::http_request::{
    SignableBody, SignableRequest, SignatureLocation, SigningSettings, sign,
};
use aws_sigv4::sign::v4::SigningParams;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine as _};
use http::header::{AUTHORIZATION, HeaderValue};
use kube::client::{Body, ClientBuilder};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use tokio::sync::Mutex;
use tower::BoxError;
use tower::filter::AsyncFilterLayer;

pub use self::resend::Resend;

/// EKS accepts a token for 15 minutes. Reusing a token lets the API server skip its own call to
/// STS.
const RENEW_AFTER: Duration = Duration::from_mins(10);
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'.')
    .remove(b'_')
    .remove(b'~');
/// The signature's query parameters, in the order that botocore writes them.
const PARAMETERS: [&str; 7] = [
    "Algorithm",
    "Credential",
    "Date",
    "Expires",
    "SignedHeaders",
    "Security-Token",
    "Signature",
];

/// A cluster as `aws eks describe-cluster` reports it.
#[derive(Clone, Debug)]
pub struct EksCluster {
    pub name: String,
    pub region: String,
    pub endpoint: String,
    /// PEM, in base64.
    pub certificate_authority: String,
}

/// Signs a bearer token for the cluster, valid from `at`.
pub fn token(
    cluster: &str,
    region: &str,
    credentials: Credentials,
    at: SystemTime,
) -> Result<String, BoxError> {
    let domain = if region.starts_with("cn-") {
        "amazonaws.com.cn"
    } else {
        "amazonaws.com"
    };
    let mut url =
        format!("https://sts.{region}.{domain}/?Action=GetCallerIdentity&Version=2011-06-15");
    let mut settings = SigningSettings::default();
    settings.signature_location = SignatureLocation::QueryParams;
    settings.expires_in = Some(Duration::from_mins(1));
    let identity = credentials.into();
    let signer = SigningParams::builder()
        .identity(&identity)
        .region(region)
        .name("sts")
        .time(at)
        .settings(settings);
    let request = SignableRequest::new(
        "GET",
        &url,
        [("x-k8s-aws-id", cluster)].into_iter(),
        SignableBody::empty(),
    )?;
    let (instructions, _signature) = sign(request, &signer.build()?.into())?.into_parts();
    let (_headers, mut parameters) = instructions.into_parts();
    parameters.sort_by_key(|(name, _)| {
        PARAMETERS
            .iter()
            .position(|known| name.strip_prefix("X-Amz-") == Some(known))
    });
    for (name, value) in parameters {
        url += &format!("&{name}={}", utf8_percent_encode(&value, RESERVED));
    }
    Ok(format!("k8s-aws-v1.{}", BASE64_URL_SAFE_NO_PAD.encode(url)))
}

/// A client that authenticates with these credentials.
pub fn client(
    cluster: EksCluster,
    credentials: SharedCredentialsProvider,
) -> Result<kube::Client, BoxError> {
    let mut config = kube::Config::new(cluster.endpoint.parse()?);
    let pem = BASE64_STANDARD.decode(cluster.certificate_authority.trim())?;
    let roots = CertificateDer::pem_slice_iter(&pem).map(|root| root.map(|der| der.to_vec()));
    config.root_cert = Some(roots.collect::<Result<_, _>>()?);
    let tokens = Arc::new(Tokens {
        cluster,
        credentials,
        latest: Mutex::default(),
    });
    let authenticate = AsyncFilterLayer::new(move |mut request: http::Request<Body>| {
        let tokens = Arc::clone(&tokens);
        async move {
            request
                .headers_mut()
                .insert(AUTHORIZATION, tokens.at(SystemTime::now()).await?);
            Ok::<_, BoxError>(request)
        }
    });
    // Both layers clone the service beneath them for each request, which a buffer allows.
    let shareable = tower::buffer::BufferLayer::new(64);
    let resend = tower::layer::layer_fn(Resend);
    Ok(ClientBuilder::try_from(config)?
        .with_layer(&shareable)
        .with_layer(&resend)
        .with_layer(&authenticate)
        .build())
}

struct Tokens {
    cluster: EksCluster,
    credentials: SharedCredentialsProvider,
    latest: Mutex<Option<(SystemTime, HeaderValue)>>,
}

impl Tokens {
    /// Uses the wall clock, because monotonic timers stop while Lambda freezes the process.
    async fn at(&self, now: SystemTime) -> Result<HeaderValue, BoxError> {
        let mut latest = self.latest.lock().await;
        if let Some((signed, header)) = &*latest
            && now
                .duration_since(*signed)
                .is_ok_and(|age| age < RENEW_AFTER)
        {
            return Ok(header.clone());
        }
        let credentials = self.credentials.provide_credentials().await?;
        let token = token(&self.cluster.name, &self.cluster.region, credentials, now)?;
        let mut header = HeaderValue::try_from(format!("Bearer {token}"))?;
        header.set_sensitive(true);
        *latest = Some((now, header.clone()));
        Ok(header)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_token_is_reused_until_the_wall_clock_says_otherwise() {
        let tokens = Tokens {
            cluster: EksCluster {
                name: "gpus".into(),
                region: "us-east-2".into(),
                endpoint: String::new(),
                certificate_authority: String::new(),
            },
            credentials: SharedCredentialsProvider::new(Credentials::new(
                "id", "secret", None, None, "test",
            )),
            latest: Mutex::default(),
        };
        let at = |minute: u64| {
            tokens.at(SystemTime::UNIX_EPOCH + Duration::from_mins(30_000_000 + minute))
        };
        let first = at(0).await.unwrap();
        assert_eq!(at(9).await.unwrap(), first);
        let renewed = at(10).await.unwrap();
        assert_ne!(renewed, first);
        assert_ne!(
            at(5).await.unwrap(),
            renewed,
            "a clock that went back must not keep a token from the future"
        );
    }
}
