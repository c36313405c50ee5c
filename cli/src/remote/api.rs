//! Calls to the HTTP API. Every call is idempotent, and is retried after a transient failure.

use std::net::IpAddr;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use berth_api::Problem;
use berth_api::capacity::Hosts;
use berth_api::reservation::{Cancellation, Reservation, Reservations};
use berth_api::usage::Usage;
use berth_core::text::{printable, shortened};
use berth_engine::{Backoff, with_causes};
use http::{Method, StatusCode};
use reqwest::Url;
use serde::Serialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use uuid::Uuid;

use super::account::{Account, encoded, escaped};
use crate::{output, times};

const TRIES: u32 = 4;
const FIRST_PAUSE: Duration = Duration::from_millis(600);

const PAUSE_WHILE_OFFLINE: Duration = Duration::from_secs(5);

pub struct Api<'a> {
    pub(super) account: &'a Account,
    base: String,
}

#[derive(Debug, thiserror::Error)]
pub enum ApiError {
    #[error("{0}")]
    Refused(String),
    /// A transient failure. The request may still have taken effect.
    #[error("API request failed: {0}")]
    Transient(String),
}

pub type Pairs<'a> = [(&'a str, Option<String>)];

impl<'a> Api<'a> {
    pub(super) fn new(account: &'a Account, url: &str) -> Result<Self> {
        let wrong = || {
            format!(
                "{url} is not the API's URL. Give the stack's output ApiUrl, which \
                 begins with https://"
            )
        };
        let parsed = Url::parse(url).with_context(wrong)?;
        ensure!(is_private_in_transit(&parsed), wrong());
        Ok(Self {
            account,
            base: parsed.as_str().trim_end_matches('/').to_owned(),
        })
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &[&str], query: &Pairs<'_>) -> Result<T> {
        self.call(Method::GET, &self.url(path, query), Vec::new())
            .await
    }

    pub async fn post<T: DeserializeOwned>(
        &self,
        path: &[&str],
        query: &Pairs<'_>,
        body: impl Serialize,
    ) -> Result<T> {
        self.call(
            Method::POST,
            &self.url(path, query),
            serde_json::to_vec(&body)?,
        )
        .await
    }

    pub async fn reservation(&self, id: &str) -> Result<Reservation> {
        self.get(&["reservations", id], &[]).await
    }

    pub async fn cancel(&self, id: &str, reason: Option<String>) -> Result<Reservation> {
        self.post(
            &["reservations", id, "cancel"],
            &[],
            Cancellation { reason },
        )
        .await
    }

    /// Follows the pages until there are `most`, and says whether there may be more.
    pub async fn list(&self, filter: &Pairs<'_>, most: usize) -> Result<Reservations> {
        let mut all = Reservations {
            reservations: Vec::new(),
            next_cursor: None,
        };
        loop {
            let limit = (most - all.reservations.len()).min(500).to_string();
            let query = [
                filter,
                &[("limit", Some(limit)), ("cursor", all.next_cursor)],
            ]
            .concat();
            let page: Reservations = self.get(&["reservations"], &query).await?;
            all.reservations.retain(|old| {
                page.reservations
                    .iter()
                    .all(|new| new.reservation_id != old.reservation_id)
            });
            all.reservations.extend(page.reservations);
            all.next_cursor = page.next_cursor;
            if all.next_cursor.is_none() || all.reservations.len() >= most {
                return Ok(all);
            }
        }
    }

    /// Fetches every page of hosts.
    pub async fn hosts(&self, gpu_type: Option<String>) -> Result<Hosts> {
        let filter = ("gpu_type", gpu_type);
        let mut all: Hosts = self.get(&["hosts"], std::slice::from_ref(&filter)).await?;
        while let Some(cursor) = all.next_cursor.take() {
            let page: Hosts = self
                .get(&["hosts"], &[filter.clone(), ("cursor", Some(cursor))])
                .await?;
            all.hosts.extend(page.hosts);
            all.next_cursor = page.next_cursor;
        }
        Ok(all)
    }

    /// The sums over every page of a period.
    pub async fn usage(&self, period: &Pairs<'_>, view: &Pairs<'_>) -> Result<Usage> {
        let query = [period, view].concat();
        // An older API refuses `paged`, so it is sent only for a period that has been refused
        // without it.
        let refusal = match self.get(&["usage"], &query).await {
            Err(error) if ApiError::is_refusal(&error) => error,
            result => return result,
        };
        let paged = [query.as_slice(), &[("paged", Some("true".to_owned()))]].concat();
        let mut all: Usage = match self.get(&["usage"], &paged).await {
            Err(error) if ApiError::is_refusal(&error) => return Err(refusal),
            result => result?,
        };
        while let Some(cursor) = all.next_cursor.take() {
            let page: Usage = self
                .get(&["usage"], &[view, &[("cursor", Some(cursor))]].concat())
                .await?;
            all.add(page.rows);
            all.add_fleet(page.fleet);
            all.next_cursor = page.next_cursor;
        }
        Ok(all)
    }

    fn url(&self, path: &[&str], query: &Pairs) -> String {
        let path: Vec<_> = path.iter().map(|part| escaped(part)).collect();
        let query: Vec<_> = query
            .iter()
            .filter_map(|(name, value)| Some((*name, value.as_ref()?)))
            .collect();
        format!(
            "{}/v1/{}{}{}",
            self.base,
            path.join("/"),
            if query.is_empty() { "" } else { "?" },
            encoded(&query)
        )
    }

    async fn call<T: DeserializeOwned>(
        &self,
        method: Method,
        url: &str,
        body: Vec<u8>,
    ) -> Result<T> {
        let key = Uuid::new_v4().to_string();
        let attempt = async || {
            let (status, reply) = self.send(&method, url, &key, &body).await?;
            read(status, &reply)
        };
        retrying(attempt).await
    }

    /// Makes a call for the dashboard. The API's JSON comes back as it is, a refusal's included.
    pub async fn relay(
        &self,
        method: &Method,
        path: &[&str],
        query: &Pairs<'_>,
        body: &[u8],
    ) -> Result<(StatusCode, Vec<u8>)> {
        let url = self.url(path, query);
        let key = Uuid::new_v4().to_string();
        let attempt = async || {
            let (status, reply) = self.send(method, &url, &key, body).await?;
            match read::<IgnoredAny>(status, &reply) {
                Err(error) if !ApiError::is_refusal(&error) => Err(error),
                _ => Ok((status, reply)),
            }
        };
        retrying(attempt).await
    }

    async fn send(
        &self,
        method: &Method,
        url: &str,
        idempotency_key: &str,
        body: &[u8],
    ) -> Result<(StatusCode, Vec<u8>)> {
        let request = http::Request::builder()
            .method(method)
            .uri(url)
            .header("idempotency-key", idempotency_key)
            .header("content-type", "application/json")
            .body(body.to_vec())?;
        let request = self.account.signed("lambda", request).await?;
        let lost = |error: reqwest::Error| ApiError::Transient(with_causes(&error.without_url()));
        let reply = self.account.http.execute(request).await.map_err(lost)?;
        Ok((reply.status(), reply.bytes().await.map_err(lost)?.into()))
    }
}

/// Whether it is HTTPS, or never leaves the machine.
pub fn is_private_in_transit(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    let is_local = host == "localhost"
        || host
            .parse()
            .is_ok_and(|address: IpAddr| address.is_loopback());
    url.scheme() == "https" || url.scheme() == "http" && is_local
}

/// Retries a call a few times while it fails with a transient error.
pub(super) async fn retrying<T>(attempt: impl AsyncFn() -> Result<T>) -> Result<T> {
    Backoff::new(FIRST_PAUSE)
        .retry(
            || attempt(),
            |error, tries| ApiError::is_transient(error) && tries < TRIES,
        )
        .await
}

/// Retries for as long as it takes, since a laptop can lose its network during a long job.
pub async fn patiently<T>(mut attempt: impl AsyncFnMut() -> Result<T>) -> Result<T> {
    let mut has_told = false;
    loop {
        match attempt().await {
            Err(error) if ApiError::is_transient(&error) => {
                if !std::mem::replace(&mut has_told, true) {
                    output::remark(&printable(&format!(
                        "Retrying, and your work goes on meanwhile: {error}"
                    )));
                }
                tokio::time::sleep(PAUSE_WHILE_OFFLINE).await;
            }
            outcome => return outcome,
        }
    }
}

impl ApiError {
    pub fn is_refusal(error: &anyhow::Error) -> bool {
        matches!(error.downcast_ref(), Some(Self::Refused(_)))
    }

    pub fn is_transient(error: &anyhow::Error) -> bool {
        matches!(error.downcast_ref(), Some(Self::Transient(_)))
    }
}

fn read<T: DeserializeOwned>(status: StatusCode, body: &[u8]) -> Result<T> {
    if status.is_success() {
        return serde_json::from_slice(body)
            .context("the reply is not from berth's API. Check --url or --stack");
    }
    let problem = serde_json::from_slice::<Problem>(body).map(|problem| problem.detail);
    let other = || {
        format!(
            "{status} {}",
            shortened(String::from_utf8_lossy(body).trim(), 200)
        )
    };
    Err(match problem {
        _ if status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS => {
            ApiError::Transient(problem.unwrap_or_else(|_| other())).into()
        }
        Ok(detail) => ApiError::Refused(times::localised(&detail)).into(),
        Err(_) if status == StatusCode::FORBIDDEN => anyhow!(
            "AWS denied access to the API: {}\nSign in again, or ask the operator for berth's \
             user policy.",
            other()
        ),
        Err(_) => anyhow!(
            "the reply is not from berth's API: {}\nCheck --url or --stack.",
            other()
        ),
    })
}
