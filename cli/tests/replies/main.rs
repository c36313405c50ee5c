//! The built command against a scripted API on loopback, for replies that a lab would be slow to
//! bring about.
#![allow(clippy::unwrap_used, clippy::panic)]

mod ids;
mod installation;
mod jobs;
mod pages;
mod sign_in;

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::thread;

use serde_json::{Value, json};

struct Api {
    url: String,
    /// Each as its method, a space and its path. A form follows after another space.
    requests: Arc<Mutex<Vec<String>>>,
}

#[derive(Debug)]
struct Ran {
    status: Option<i32>,
    out: String,
    err: String,
}

impl Api {
    /// `reply` is given a request's method and path. A reply with a `detail` is sent as a refusal,
    /// and a string as it is.
    fn start(reply: impl Fn(&str) -> Value + Send + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let api = Self {
            url: format!("http://{}", listener.local_addr().unwrap()),
            requests: Arc::default(),
        };
        let requests = Arc::clone(&api.requests);
        thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let request = read_request(&stream);
                let body = reply(&request);
                requests.lock().unwrap().push(request);
                let (status, body) = match body.as_str() {
                    Some(xml) => (
                        if xml.starts_with("<ErrorResponse>") {
                            400
                        } else {
                            200
                        },
                        xml.to_owned(),
                    ),
                    None => (
                        if body["detail"].is_string() { 422 } else { 200 },
                        body.to_string(),
                    ),
                };
                write!(
                    stream,
                    "HTTP/1.1 {status} -\r\nconnection: close\r\n\r\n{body}"
                )
                .unwrap();
            }
        });
        api
    }

    fn berth(&self, line: &str) -> Ran {
        let home = tempfile::tempdir().unwrap();
        Ran::of(self.command(home.path()).args(line.split(' ')))
    }

    fn command(&self, home: &Path) -> Command {
        let mut berth = Command::new(env!("CARGO_BIN_EXE_berth"));
        berth.env_clear().env("HOME", home).envs([
            ("BERTH_URL", self.url.as_str()),
            ("AWS_ENDPOINT_URL", &self.url),
            ("AWS_REGION", "us-east-2"),
            ("AWS_ACCESS_KEY_ID", "test"),
            ("AWS_SECRET_ACCESS_KEY", "test"),
            ("AWS_EC2_METADATA_DISABLED", "true"),
        ]);
        berth
    }
}

impl Ran {
    fn of(berth: &mut Command) -> Self {
        let output = berth.output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self {
            status: output.status.code(),
            out: text(output.stdout),
            err: text(output.stderr),
        }
    }
}

fn read_request(stream: &TcpStream) -> String {
    let mut reader = BufReader::new(stream);
    let head: Vec<_> = reader
        .by_ref()
        .lines()
        .map(Result::unwrap)
        .take_while(|line| !line.is_empty())
        .collect();
    let length = head
        .iter()
        .find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    let mut body = vec![0; length.unwrap_or(0)];
    reader.read_exact(&mut body).unwrap();
    let line = head[0].strip_suffix(" HTTP/1.1").unwrap();
    let form = String::from_utf8(body)
        .ok()
        .filter(|body| body.starts_with("Action="));
    form.map_or_else(|| line.to_owned(), |form| format!("{line} {form}"))
}

fn refusal(detail: &str) -> Value {
    json!({"title": "Refused", "status": 422, "code": "over_limit", "detail": detail})
}
