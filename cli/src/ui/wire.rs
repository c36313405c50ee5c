//! As much of HTTP/1.1 as a browser on loopback needs: one request on each connection.
//!
//! hyper's server is a feature of a crate below the AWS SDK. Turning it on would put it in the
//! functions too, and compile the SDK again for each release that the tests build.

use berth_api::Problem;
use berth_core::request::LARGEST_MESSAGE;
use http::{Method, StatusCode};
use percent_encoding::percent_decode_str;
use reqwest::Url;
use tokio::io::{self, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use crate::remote::ApiError;

/// A browser sends the cookies of every other server on loopback too.
const LARGEST_HEAD: usize = 64 << 10;
const MOST_HEADERS: usize = 64;

/// Trusted Types make the browser refuse any text that a script would insert as markup.
const COMMON_HEADERS: &str = "\
    Content-Security-Policy: default-src 'none'; script-src 'self'; style-src 'self'; \
    img-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'none'; \
    frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'\r\n\
    Cross-Origin-Opener-Policy: same-origin\r\n\
    Cross-Origin-Resource-Policy: same-origin\r\n\
    X-Content-Type-Options: nosniff\r\n\
    Referrer-Policy: same-origin\r\n\
    Cache-Control: no-store\r\n\
    Connection: close\r\n";

#[derive(Debug)]
pub struct Request {
    pub method: Method,
    /// Its segments, decoded. None is `.` or `..`.
    pub path: Vec<String>,
    pub query: Vec<(String, String)>,
    headers: Vec<(String, String)>,
    pub body: Vec<u8>,
}

pub struct Response {
    pub status: StatusCode,
    pub headers: Vec<(&'static str, String)>,
    pub body: Vec<u8>,
}

/// An error, which the page gets in the same form as the API's.
#[derive(Debug)]
pub struct Refusal {
    status: StatusCode,
    pub code: &'static str,
    detail: String,
}

impl Request {
    pub async fn read(stream: &mut (impl AsyncRead + Unpin)) -> Result<Self, Refusal> {
        let mut bytes = Vec::new();
        let mut request = loop {
            if let Some(request) = Self::parse(&bytes)? {
                break request;
            }
            if bytes.len() > LARGEST_HEAD {
                return Err(Refusal::bad_request("The headers are too large."));
            }
            read_more(stream, &mut bytes).await?;
        };
        let length = request.body_length()?;
        while request.body.len() < length {
            read_more(stream, &mut request.body).await?;
        }
        request.body.truncate(length);
        Ok(request)
    }

    /// `None` until the head is whole. Whatever follows the head is the start of the body.
    fn parse(bytes: &[u8]) -> Result<Option<Self>, Refusal> {
        let mut headers = [httparse::EMPTY_HEADER; MOST_HEADERS];
        let mut head = httparse::Request::new(&mut headers);
        let httparse::Status::Complete(end) = head.parse(bytes).map_err(Refusal::bad_request)?
        else {
            return Ok(None);
        };
        let target = head.path.filter(|target| target.starts_with('/'));
        let target = target.ok_or_else(|| Refusal::bad_request("The target is not a path."))?;
        // Parsing resolves dot segments, encoded ones included, before anything is routed.
        let url = Url::parse(&format!("http://localhost{target}")).map_err(Refusal::bad_request)?;
        let decoded = |segment| percent_decode_str(segment).decode_utf8_lossy().into_owned();
        let header = |header: &httparse::Header| {
            let value = String::from_utf8_lossy(header.value).into_owned();
            (header.name.to_ascii_lowercase(), value)
        };
        let method = head.method.unwrap_or_default();
        Ok(Some(Self {
            method: method.parse().map_err(Refusal::bad_request)?,
            path: url.path().split('/').skip(1).map(decoded).collect(),
            query: url.query_pairs().into_owned().collect(),
            headers: head.headers.iter().map(header).collect(),
            body: bytes.get(end..).unwrap_or_default().to_vec(),
        }))
    }

    fn body_length(&self) -> Result<usize, Refusal> {
        if self.header("transfer-encoding").is_some() {
            return Err(Refusal::bad_request("Give a Content-Length."));
        }
        let length = self.header("content-length").unwrap_or("0").parse().ok();
        length
            .filter(|length| *length <= LARGEST_MESSAGE)
            .ok_or_else(|| Refusal::bad_request("The body is too large."))
    }

    /// `name` is in lower case.
    pub fn header(&self, name: &str) -> Option<&str> {
        let found = self.headers.iter().find(|(its_name, _)| its_name == name);
        found.map(|(_, value)| value.as_str())
    }
}

async fn read_more(
    stream: &mut (impl AsyncRead + Unpin),
    bytes: &mut Vec<u8>,
) -> Result<(), Refusal> {
    bytes.reserve(4096);
    match stream.read_buf(bytes).await.map_err(Refusal::bad_request)? {
        0 => Err(Refusal::bad_request("The request ends too soon.")),
        _ => Ok(()),
    }
}

impl Response {
    pub fn new(status: StatusCode, media_type: &str, body: impl Into<Vec<u8>>) -> Self {
        Self {
            status,
            headers: vec![("Content-Type", media_type.to_owned())],
            body: body.into(),
        }
    }

    pub fn json(value: &serde_json::Value) -> Self {
        Self::new(StatusCode::OK, "application/json", value.to_string())
    }

    pub async fn send(&self, stream: &mut (impl AsyncWrite + Unpin)) -> io::Result<()> {
        self.send_head(stream, self.body.len() as u64).await?;
        stream.write_all(&self.body).await
    }

    /// The caller sends a body of this length.
    pub async fn send_head(
        &self,
        stream: &mut (impl AsyncWrite + Unpin),
        length: u64,
    ) -> io::Result<()> {
        let line = |(name, value): &(_, _)| format!("{name}: {value}\r\n");
        let own: String = self.headers.iter().map(line).collect();
        let status = self.status;
        let head =
            format!("HTTP/1.1 {status}\r\n{COMMON_HEADERS}{own}Content-Length: {length}\r\n\r\n");
        stream.write_all(head.as_bytes()).await
    }
}

impl Refusal {
    pub fn new(status: StatusCode, code: &'static str, detail: impl ToString) -> Self {
        Self {
            status,
            code,
            detail: detail.to_string(),
        }
    }

    pub fn bad_request(detail: impl ToString) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "invalid_request", detail)
    }

    pub fn not_found(detail: &str) -> Self {
        Self::new(StatusCode::NOT_FOUND, "not_found", detail)
    }
}

impl From<anyhow::Error> for Refusal {
    fn from(error: anyhow::Error) -> Self {
        let (status, code) = if ApiError::is_refusal(&error) {
            (StatusCode::UNPROCESSABLE_ENTITY, "refused")
        } else {
            (StatusCode::BAD_GATEWAY, "unavailable")
        };
        Self::new(status, code, format!("{error:#}"))
    }
}

impl From<Refusal> for Response {
    fn from(
        Refusal {
            status,
            code,
            detail,
        }: Refusal,
    ) -> Self {
        let problem = Problem {
            title: status.canonical_reason().unwrap_or_default().to_owned(),
            status: status.as_u16(),
            code: code.to_owned(),
            detail,
            reservation_id: None,
            job_id: None,
        };
        let body = serde_json::json!(problem).to_string();
        Self::new(status, "application/problem+json", body)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn read(text: &str) -> Result<Request, Refusal> {
        Request::read(&mut text.as_bytes()).await
    }

    #[tokio::test]
    async fn a_request_may_come_in_pieces() {
        let head = &b"POST /v1/disks/a%2Fb?x=1%262 HTTP/1.1\r\nContent-"[..];
        let mut pieces = head.chain(&b"Length: 2\r\n\r\n{"[..]).chain(&b"}more"[..]);
        let request = Request::read(&mut pieces).await.unwrap();
        assert_eq!(request.path, ["v1", "disks", "a/b"]);
        assert_eq!(request.query, [("x".into(), "1&2".into())]);
        assert_eq!(request.body, b"{}");
    }

    #[tokio::test]
    async fn dot_segments_are_resolved_before_routing() {
        for target in ["/v1/../other", "/v1/%2e%2E/other", "/v1\\..\\other"] {
            let request = read(&format!("GET {target} HTTP/1.1\r\n\r\n")).await;
            assert_eq!(request.unwrap().path, ["other"], "{target}");
        }
    }

    #[tokio::test]
    async fn malformed_and_oversized_requests_are_refused() {
        let padding = "x".repeat(LARGEST_MESSAGE + 1);
        for text in [
            "",
            "GET / HTTP/1.1\r\n",
            "GET @example.invalid/ HTTP/1.1\r\n\r\n",
            "POST / HTTP/1.1\r\nContent-Length: 5\r\n\r\n{}",
            "POST / HTTP/1.1\r\nContent-Length: -1\r\n\r\n",
            "POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n",
            &format!("GET / HTTP/1.1\r\nCookie: {padding}\r\n\r\n"),
            &format!(
                "POST / HTTP/1.1\r\nContent-Length: {}\r\n\r\n{padding}",
                padding.len()
            ),
        ] {
            assert!(read(text).await.is_err(), "{text:.60}");
        }
    }
}
