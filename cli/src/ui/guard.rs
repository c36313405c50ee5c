//! Who may use the dashboard's server, which holds the user's AWS rights.

use anyhow::{Result, anyhow};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use http::StatusCode;

use super::wire::{Refusal, Request};

pub struct Guard {
    port: u16,
    token: String,
}

impl Guard {
    pub fn new(port: u16) -> Result<Self> {
        Ok(Self {
            port,
            token: secret()?,
        })
    }

    /// The token is in the fragment, which a browser sends to no server.
    pub fn link(&self) -> String {
        format!("http://127.0.0.1:{}/#token={}", self.port, self.token)
    }

    /// Refuses other sites: by `Host` one that has pointed its own name at loopback, and by
    /// `Origin` the rest.
    pub fn check_site(&self, request: &Request) -> Result<(), Refusal> {
        let host = request.header("host").unwrap_or_default();
        let (name, port) = host.split_once(':').unwrap_or((host, "80"));
        if !["127.0.0.1", "localhost"].contains(&name) || port != self.port.to_string() {
            let detail = "The dashboard answers only at the link that `berth ui` printed.";
            return Err(Refusal::new(StatusCode::FORBIDDEN, "wrong_host", detail));
        }
        let origin = request.header("origin");
        if origin.is_some_and(|origin| origin.strip_prefix("http://") != Some(host)) {
            let detail = "The dashboard takes no requests from other sites.";
            return Err(Refusal::new(StatusCode::FORBIDDEN, "wrong_origin", detail));
        }
        Ok(())
    }

    /// Refuses the machine's other users. A cookie would not do, since browsers send it to every
    /// port of a host.
    pub fn check_token(&self, request: &Request) -> Result<(), Refusal> {
        let given = request
            .header("authorization")
            .and_then(|value| value.strip_prefix("Bearer "));
        if given.is_some_and(|given| is_same_secret(given, &self.token)) {
            return Ok(());
        }
        let detail = "Open the link that `berth ui` printed. Each run has a new one.";
        Err(Refusal::new(
            StatusCode::UNAUTHORIZED,
            "wrong_token",
            detail,
        ))
    }
}

pub fn secret() -> Result<String> {
    let mut bytes = [0; 24];
    getrandom::fill(&mut bytes).map_err(|error| anyhow!("cannot get random bytes: {error}"))?;
    Ok(BASE64_URL_SAFE_NO_PAD.encode(bytes))
}

/// Takes as long wherever the first difference is.
fn is_same_secret(given: &str, wanted: &str) -> bool {
    let pairs = given.bytes().zip(wanted.bytes());
    let difference = pairs.fold(0, |sum, (one, other)| sum | (one ^ other));
    given.len() == wanted.len() && difference == 0
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn verdict(headers: &str) -> Result<(), &'static str> {
        let guard = Guard {
            port: 8800,
            token: "secret".into(),
        };
        let text = format!("GET /v1/whoami HTTP/1.1\r\n{headers}\r\n\r\n");
        let request = Request::read(&mut text.as_bytes()).await.unwrap();
        let checked = guard.check_site(&request);
        checked
            .and_then(|()| guard.check_token(&request))
            .map_err(|refusal| refusal.code)
    }

    #[tokio::test]
    async fn only_the_dashboards_own_host_and_origin_pass() {
        for (headers, expected) in [
            ("Host: 127.0.0.1:8800", Ok(())),
            (
                "Host: localhost:8800\r\nOrigin: http://localhost:8800",
                Ok(()),
            ),
            ("Accept: */*", Err("wrong_host")),
            ("Host: 127.0.0.1", Err("wrong_host")),
            ("Host: 127.0.0.1:8801", Err("wrong_host")),
            ("Host: localhost.example.invalid:8800", Err("wrong_host")),
            ("Host: 127.0.0.1:8800\r\nOrigin: null", Err("wrong_origin")),
            (
                "Host: 127.0.0.1:8800\r\nOrigin: http://127.0.0.1:88",
                Err("wrong_origin"),
            ),
            (
                "Host: 127.0.0.1:8800\r\nOrigin: http://é.invalid",
                Err("wrong_origin"),
            ),
        ] {
            let all = format!("{headers}\r\nAuthorization: Bearer secret");
            assert_eq!(verdict(&all).await, expected, "{headers}");
        }
    }

    #[tokio::test]
    async fn only_the_whole_token_passes() {
        for given in [
            "",
            "Bearer ",
            "Bearer secre",
            "Bearer secrets",
            "Bearer Secret",
        ] {
            let headers = format!("Host: 127.0.0.1:8800\r\nAuthorization: {given}");
            assert_eq!(verdict(&headers).await, Err("wrong_token"), "{given}");
        }
    }
}
