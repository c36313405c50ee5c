//! What listens for notifications: an HTTP server, and queues that subscribe to the topic.

use std::cell::RefCell;
use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};
use berth_lab::{Lab, User, checkout, command, tools};
use serde_json::Value;

/// It is in every webhook's URL, and must show nowhere.
pub const URL_TOKEN: &str = "T0KEN-IN-THE-URL";

pub struct Receiver {
    port: u16,
    folder: PathBuf,
}

impl Receiver {
    pub async fn start(lab: &Lab) -> Result<Self> {
        let receiver = Self {
            port: lab.sandbox.port()?,
            folder: lab.sandbox.folder("receiver")?,
        };
        let mut server = lab.sandbox.command(tools::PYTHON.program("python").await?);
        server
            .arg(checkout::script("receiver.py"))
            .arg(receiver.port.to_string())
            .arg(&receiver.folder);
        lab.sandbox.serve("receiver", &mut server)?;
        lab.sandbox
            .wait_for_port("the receiver", receiver.port)
            .await?;
        Ok(receiver)
    }

    /// Has the operator add a webhook that leads here, and returns its signing secret if it has one.
    pub async fn add(&self, operator: &User, name: &str, flags: &str) -> Result<Option<String>> {
        let url = format!("http://127.0.0.1:{}/{name}/{URL_TOKEN}", self.port);
        let added = operator
            .json(&format!("echo {url} | berth webhooks add {name} {flags}"))
            .await?;
        let secret = added["signing_secret"].as_str();
        if let Some(secret) = secret {
            fs::write(self.folder.join(format!("{name}.secret")), secret)?;
        }
        Ok(secret.map(str::to_owned))
    }

    /// An HTTP status, or `hang`.
    pub fn answer(&self, name: &str, status: &str) -> Result<()> {
        let new = self.folder.join("new");
        fs::write(&new, status)?;
        Ok(fs::rename(new, self.folder.join(format!("{name}.status")))?)
    }

    /// The bodies that it has `taken` or `refused` for one webhook.
    pub fn bodies(&self, fate: &str, name: &str) -> Vec<Value> {
        let log = fs::read_to_string(self.folder.join(format!("{fate}.jsonl"))).unwrap_or_default();
        let requests = log
            .lines()
            .filter_map(|line| serde_json::from_str::<Value>(line).ok());
        requests
            .filter(|request| request["name"] == name)
            .map(|request| request["body"].clone())
            .collect()
    }
}

pub struct Subscriber {
    url: String,
    received: RefCell<Vec<Value>>,
}

impl Subscriber {
    /// With an address, it gets just what that address's subscription would.
    pub async fn start(lab: &Lab, name: &str, email: Option<&str>) -> Result<Self> {
        let topic = lab
            .stack
            .outputs
            .event_topic_arn
            .as_ref()
            .context("the stack has no topic")?;
        let mut script = lab.sandbox.command(tools::PYTHON.program("python").await?);
        script
            .envs(lab.stack.aws.environment())
            .arg(checkout::script("subscribe.py"))
            .args([topic, name])
            .args(email);
        let url = command::output(&mut script.into()).await?.trim().to_owned();
        Ok(Self {
            url,
            received: RefCell::default(),
        })
    }

    /// All that has come so far.
    pub async fn bodies(&self, lab: &Lab) -> Result<Vec<Value>> {
        loop {
            let receive = lab
                .stack
                .sqs()
                .receive_message()
                .queue_url(&self.url)
                .message_attribute_names("All");
            let messages = receive
                .max_number_of_messages(10)
                .visibility_timeout(3600)
                .send()
                .await?
                .messages;
            let Some(messages) = messages.filter(|messages| !messages.is_empty()) else {
                break;
            };
            for message in messages {
                let event = message
                    .message_attributes()
                    .and_then(|all| all.get("event")?.string_value());
                let body: Value = serde_json::from_str(message.body().context("it has no body")?)?;
                assert_eq!(body["event"].as_str(), event);
                self.received.borrow_mut().push(body);
            }
        }
        Ok(self.received.borrow().clone())
    }
}
