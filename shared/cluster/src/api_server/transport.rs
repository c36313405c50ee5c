//! Sending requests to the API server, paging through lists, and classifying its errors.

use std::time::Duration;

use kube::api::ListParams;
use kube::core::Request;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::ApiServer;
use crate::ClusterError;
use crate::wire::List;

/// Bounds memory on a large cluster.
const PAGE_SIZE: u32 = 500;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(20);
const BAD_REQUEST: u16 = 400;
const UNAUTHORIZED: u16 = 401;
pub(super) const FORBIDDEN: u16 = 403;
pub(super) const NOT_FOUND: u16 = 404;
pub(super) const CONFLICT: u16 = 409;
pub(super) const INVALID: u16 = 422;

type Call = Result<http::Request<Vec<u8>>, kube::core::request::Error>;

impl ApiServer {
    /// Sends one request. The `expected` status codes return `None` rather than an error.
    pub(super) async fn call<T: DeserializeOwned>(
        &self,
        call: Call,
        expected: &[u16],
    ) -> Result<Option<T>, ClusterError> {
        let request = call.map_err(ClusterError::unavailable)?;
        let is_create = request.method() == http::Method::POST;
        let response = tokio::time::timeout(REQUEST_TIMEOUT, self.client.request(request)).await;
        match response.map_err(ClusterError::unavailable)? {
            Ok(body) => Ok(Some(body)),
            Err(kube::Error::Api(status)) if expected.contains(&status.code) => Ok(None),
            Err(kube::Error::Api(status))
                if is_create && is_refusal(status.code, &status.message) =>
            {
                Err(ClusterError::Refused(status.message))
            }
            Err(error) => Err(failure(error)),
        }
    }

    /// Passes each item of each page to `take`, and returns the list's resource version.
    pub(super) async fn list<T: DeserializeOwned>(
        &self,
        page: impl Fn(&ListParams) -> Call,
        selection: ListParams,
        take: impl FnMut(T),
    ) -> Result<String, ClusterError> {
        let version = self.list_unless(page, selection, &[], take).await?;
        version.ok_or_else(|| ClusterError::unavailable("empty response to a list request"))
    }

    /// The same, but the `expected` status codes return `None`.
    pub(super) async fn list_unless<T: DeserializeOwned>(
        &self,
        page: impl Fn(&ListParams) -> Call,
        selection: ListParams,
        expected: &[u16],
        mut take: impl FnMut(T),
    ) -> Result<Option<String>, ClusterError> {
        let mut selection = selection.limit(PAGE_SIZE);
        loop {
            let list: Option<List<T>> = self.call(page(&selection), expected).await?;
            let Some(List { metadata, items }) = list else {
                return Ok(None);
            };
            items.into_iter().flatten().for_each(&mut take);
            if metadata.next_page.is_empty() {
                return Ok(Some(metadata.resource_version));
            }
            selection.continue_token = Some(metadata.next_page);
        }
    }
}

pub(super) fn failure(error: kube::Error) -> ClusterError {
    match error {
        kube::Error::Api(status) if status.code == UNAUTHORIZED => {
            ClusterError::NotSignedIn(status.message)
        }
        kube::Error::Api(status) if status.code == FORBIDDEN => {
            ClusterError::Forbidden(status.message)
        }
        error => ClusterError::unavailable(error),
    }
}

/// An exhausted NodePort range and an unreachable webhook are reported as internal errors, but
/// persist until an operator fixes them.
fn is_refusal(code: u16, message: &str) -> bool {
    let is_persistent = ["range is full", "failed calling webhook"]
        .iter()
        .any(|phrase| message.contains(phrase));
    [BAD_REQUEST, FORBIDDEN, NOT_FOUND, INVALID].contains(&code) || is_persistent
}

/// Validation is strict, so that the API server rejects a field that it does not know rather than
/// dropping the field.
pub(super) fn post(collection: &Request, body: &Value) -> Call {
    http::Request::post(format!("{}?fieldValidation=Strict", collection.url_path))
        .header("content-type", "application/json")
        .body(body.to_string().into_bytes())
        .map_err(kube::core::request::Error::BuildRequest)
}
