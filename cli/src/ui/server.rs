//! The dashboard's routes: the page, the API under `/v1`, and what only this machine can do under
//! `/local`.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::time::Duration;

use anyhow::Result;
use futures::{StreamExt, stream};
use http::{Method, StatusCode};
use serde_json::json;
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{sleep, timeout};

use super::assets;
use super::guard::{self, Guard};
use super::job_files::{Download, Selection};
use super::wire::{Refusal, Request, Response};
use crate::remote::{Api, Remote};
use crate::ssh::keys;

const CONNECTIONS_AT_ONCE: usize = 128;
const TIME_TO_SEND_REQUEST: Duration = Duration::from_secs(10);
const PAUSE_AFTER_FAILED_ACCEPT: Duration = Duration::from_millis(200);
const MOST_TICKETS: usize = 32;

pub struct Server<'a> {
    remote: &'a Remote,
    api: &'a Api<'a>,
    guard: Guard,
    /// A link cannot carry the token in a header, so each download gets a secret that works once.
    tickets: RefCell<VecDeque<(String, Download)>>,
}

enum Reply {
    Whole(Response),
    Streamed(Download),
}

impl<'a> Server<'a> {
    pub fn new(remote: &'a Remote, api: &'a Api<'a>, guard: Guard) -> Self {
        Self {
            remote,
            api,
            guard,
            tickets: RefCell::default(),
        }
    }

    /// Never returns.
    pub async fn serve(&self, listener: &TcpListener) {
        stream::repeat(())
            .then(|()| accept(listener))
            // A failure here means that the browser has gone, or sees a download cut short.
            .for_each_concurrent(CONNECTIONS_AT_ONCE, async |stream| {
                drop(self.converse(stream).await);
            })
            .await;
    }

    async fn converse(&self, mut stream: TcpStream) -> Result<()> {
        stream.set_nodelay(true)?;
        let reply = match timeout(TIME_TO_SEND_REQUEST, Request::read(&mut stream)).await? {
            Ok(request) => self.route(&request).await,
            Err(refusal) => Err(refusal),
        };
        match reply.unwrap_or_else(|refusal| Reply::Whole(refusal.into())) {
            Reply::Whole(response) => Ok(response.send(&mut stream).await?),
            Reply::Streamed(download) => download.send(self.api, &mut stream).await,
        }
    }

    async fn route(&self, request: &Request) -> Result<Reply, Refusal> {
        self.guard.check_site(request)?;
        let path: Vec<_> = request.path.iter().map(String::as_str).collect();
        match (&request.method, path.as_slice()) {
            (_, ["v1" | "local", ..]) => {
                self.guard.check_token(request)?;
                self.act_as_user(request, &path).await.map(Reply::Whole)
            }
            (&Method::GET, ["download", ticket]) => self.redeem(ticket).map(Reply::Streamed),
            (&Method::GET, _) => assets::find(&path.join("/"))
                .map(Reply::Whole)
                .ok_or_else(no_route),
            _ => Err(no_route()),
        }
    }

    async fn act_as_user(&self, request: &Request, path: &[&str]) -> Result<Response, Refusal> {
        let selection = || -> Result<Selection, _> {
            serde_json::from_slice(&request.body).map_err(Refusal::bad_request)
        };
        match (&request.method, path) {
            (&Method::GET | &Method::POST, ["v1", rest @ ..]) => {
                Ok(self.relay(request, rest).await?)
            }
            (&Method::GET, ["local", "defaults"]) => Ok(self.defaults()),
            (&Method::POST, ["local", "keys"]) => Ok(self.public_keys()?),
            (&Method::POST, ["local", "log"]) => Ok(selection()?.tail(self.api).await?),
            (&Method::POST, ["local", "download"]) => Ok(self.issue_ticket(selection()?).await?),
            _ => Err(no_route()),
        }
    }

    /// None of the page's headers is passed on.
    async fn relay(&self, request: &Request, path: &[&str]) -> Result<Response> {
        let query = request.query.iter();
        let query: Vec<_> = query
            .map(|(name, value)| (name.as_str(), Some(value.clone())))
            .collect();
        let (status, body) = self
            .api
            .relay(&request.method, path, &query, &request.body)
            .await?;
        Ok(Response::new(status, "application/json", body))
    }

    /// The user's own, from config.toml, under the API's names.
    fn defaults(&self) -> Response {
        let defaults = &self.remote.config.defaults;
        let (gpu_type, gpu_count) = defaults.hardware.clone().unzip();
        Response::json(&json!({
            "gpu_type": gpu_type.map(|name| name.to_lowercase()),
            "gpu_count": gpu_count.flatten(),
            "duration_hours": defaults.hours,
            "image": defaults.image,
            "disk_name": defaults.disk,
        }))
    }

    /// The keys that `berth reserve` would send.
    fn public_keys(&self) -> Result<Response> {
        self.remote.account.check_session_name()?;
        let keys = keys::public(&self.remote.config.ssh)?;
        Ok(Response::json(&json!({"ssh_public_keys": keys})))
    }

    async fn issue_ticket(&self, selection: Selection) -> Result<Response> {
        let download = selection.download(self.api).await?;
        let ticket = guard::secret()?;
        let response = Response::json(&json!({"path": format!("/download/{ticket}")}));
        let mut tickets = self.tickets.borrow_mut();
        tickets.push_front((ticket, download));
        tickets.truncate(MOST_TICKETS);
        Ok(response)
    }

    fn redeem(&self, ticket: &str) -> Result<Download, Refusal> {
        let mut tickets = self.tickets.borrow_mut();
        let place = tickets.iter().position(|(issued, _)| issued == ticket);
        let detail = "A download's link works once. Start it again from the job's page.";
        let (_, download) = place
            .and_then(|place| tickets.remove(place))
            .ok_or_else(|| Refusal::not_found(detail))?;
        Ok(download)
    }
}

/// An error, such as too many open files, passes when other connections end.
async fn accept(listener: &TcpListener) -> TcpStream {
    loop {
        match listener.accept().await {
            Ok((stream, _)) => return stream,
            Err(_) => sleep(PAUSE_AFTER_FAILED_ACCEPT).await,
        }
    }
}

fn no_route() -> Refusal {
    Refusal::new(StatusCode::NOT_FOUND, "no_route", "There is no such page.")
}
