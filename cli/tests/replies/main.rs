//! The built command against a scripted API on loopback, for replies that a lab would be slow to bring about.
#![allow(clippy::unwrap_used, clippy::panic)]

mod ids;
mod pages;

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::thread;

use serde_json::{Value, json};

struct Api {
    url: String,
    /// Each as its method, a space and its path.
    requests: Arc<Mutex<Vec<String>>>,
}

#[derive(Debug)]
struct Ran {
    status: Option<i32>,
    out: String,
    err: String,
}

impl Api {
    /// `reply` is given a request's method and path. A reply with a `detail` is sent as a refusal.
    fn start(reply: impl Fn(&str) -> Value + Send + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let api = Self { url: format!("http://{}", listener.local_addr().unwrap()), requests: Arc::default() };
        let requests = Arc::clone(&api.requests);
        thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let request = read_request(&stream);
                let body = reply(&request);
                requests.lock().unwrap().push(request);
                let status = if body["detail"].is_string() { 422 } else { 200 };
                write!(stream, "HTTP/1.1 {status} -\r\nconnection: close\r\n\r\n{body}").unwrap();
            }
        });
        api
    }

    fn berth(&self, line: &str) -> Ran {
        let home = tempfile::tempdir().unwrap();
        let mut berth = Command::new(env!("CARGO_BIN_EXE_berth"));
        berth.env_clear().env("HOME", home.path()).envs([
            ("BERTH_URL", self.url.as_str()),
            ("AWS_ENDPOINT_URL", &self.url),
            ("AWS_REGION", "us-east-2"),
            ("AWS_ACCESS_KEY_ID", "test"),
            ("AWS_SECRET_ACCESS_KEY", "test"),
            ("AWS_EC2_METADATA_DISABLED", "true"),
        ]);
        let output = berth.args(line.split(' ')).output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Ran { status: output.status.code(), out: text(output.stdout), err: text(output.stderr) }
    }
}

fn read_request(stream: &TcpStream) -> String {
    let mut reader = BufReader::new(stream);
    let head: Vec<_> = reader.by_ref().lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect();
    let length = head.iter().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    reader.read_exact(&mut vec![0; length.unwrap_or(0)]).unwrap();
    head[0].strip_suffix(" HTTP/1.1").unwrap().to_owned()
}

fn refusal(detail: &str) -> Value {
    json!({"title": "Refused", "status": 422, "code": "over_limit", "detail": detail})
}
