//! `berth webhooks`. Like `berth config` it goes to the table, so no request ever names a URL.

use std::collections::BTreeSet;
use std::io::{self, IsTerminal};
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result, anyhow, ensure};
use base64::prelude::{BASE64_STANDARD, Engine as _};
use berth_core::names::is_label_value;
use berth_core::notification::{Destination, Kind, Webhook, WebhookFormat};
use berth_core::text::quoted;
use berth_engine::{EngineError, ReservationService, StoreError};
use jiff::Timestamp;
use reqwest::Url;
use serde::{Deserialize, Serialize};

use super::{SUCCESS, notify, repair};
use crate::files;
use crate::output::{self, Output};
use crate::remote::{ApiError, Remote, is_private_in_transit};
use crate::screen::words;

const MOST_WEBHOOKS: usize = 10;
const LONGEST_URL: usize = 2000;

/// List, add or remove the webhooks that get notifications; for operators.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  berth webhooks
  berth webhooks add team --format slack --events idle,host_trouble < url.txt
  berth webhooks add billing --format json        asks for the URL, and prints a signing secret
  berth webhooks remove team

Needs the stack's admin policy. A URL is a secret, so it is read from standard input and never \
                        shown.")]
pub struct Arguments {
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    output: Output,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List the webhooks, and show which are failing.
    List,
    /// Add a webhook, or replace the webhook of that name. The URL is read from standard input.
    Add {
        /// A name for the webhook, shown by `berth webhooks` and `berth doctor`
        #[arg(value_parser = name)]
        name: String,
        /// The body to send: a Slack message, or signed JSON
        #[arg(long = "format", value_name = "FORMAT")]
        form: Form,
        /// Send only these events; `berth notify --help` lists them [default: all]
        #[arg(long, value_name = "EVENTS", value_delimiter = ',', value_parser = notify::kind)]
        events: Option<Vec<Kind>>,
    },
    /// Remove a webhook.
    Remove {
        /// The webhook's name, as `berth webhooks` lists it
        name: String,
    },
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Form {
    Slack,
    Json,
}

/// What may be shown of a webhook.
#[derive(Serialize, Deserialize)]
struct Shown {
    name: String,
    format: String,
    events: Option<BTreeSet<Kind>>,
    failing_since: Option<Timestamp>,
    error: Option<String>,
    /// Only when it has just been made.
    #[serde(skip_serializing_if = "Option::is_none")]
    signing_secret: Option<String>,
}

#[derive(Serialize, Deserialize)]
struct List {
    webhooks: Vec<Shown>,
}

fn name(text: &str) -> Result<String> {
    ensure!(
        is_label_value(text),
        "give 1 to 63 letters, digits and -_. with a letter or digit at each end"
    );
    Ok(text.to_owned())
}

pub async fn run(Arguments { action, output }: Arguments, remote: &Remote) -> Result<ExitCode> {
    let service = remote.service().await?;
    match action.unwrap_or(Action::List) {
        Action::List => output.show(&list(&service).await.map_err(explain)?, table),
        Action::Add { name, form, events } => {
            let webhook = Webhook {
                url: read_url()?,
                format: with_new_key(form)?,
                events: events.map(BTreeSet::from_iter),
            };
            output.show(&add(&service, &name, webhook).await?, describe_new)
        }
        Action::Remove { name } => {
            let missing = || {
                ApiError::Refused(format!(
                    "There is no webhook {}. `berth webhooks` lists them.",
                    quoted(&name)
                ))
            };
            let removed = service.change_webhooks(|all| all.remove(&name).ok_or_else(missing));
            let removed = removed.await.map_err(explain)??;
            output.show(&Shown::of(&name, &removed), |removed| {
                format!("Removed the webhook {}.", removed.name)
            })
        }
    }
    .and(SUCCESS)
}

/// No error quotes the input.
fn read_url() -> Result<String> {
    let text = if io::stdin().is_terminal() {
        let terminal = console::Term::stderr();
        terminal.write_str("The webhook's URL (not shown): ")?;
        terminal.read_secure_line()?
    } else {
        files::read(Path::new("-"), 1, berth_input::text)?
    };
    let text = text.trim();
    let is_one_word = text.len() <= LONGEST_URL && !text.contains(char::is_whitespace);
    let url = Url::parse(text)
        .ok()
        .filter(|url| is_one_word && is_private_in_transit(url));
    Ok(url
        .context(
            "standard input must hold the webhook's URL and nothing else. It begins with https://",
        )?
        .into())
}

fn with_new_key(form: Form) -> Result<WebhookFormat> {
    let Form::Json = form else {
        return Ok(WebhookFormat::Slack);
    };
    let mut key = [0; 32];
    getrandom::fill(&mut key).map_err(|error| anyhow!("cannot make a signing secret: {error}"))?;
    Ok(WebhookFormat::Json {
        signing_key: BASE64_STANDARD.encode(key),
    })
}

async fn add(service: &ReservationService, name: &str, webhook: Webhook) -> Result<Shown> {
    let added = service.change_webhooks(|all| {
        let replaced = all.insert(name.to_owned(), webhook.clone());
        if all.len() > MOST_WEBHOOKS {
            let way_out = "Remove one, or subscribe to the stack's topic.";
            return Err(ApiError::Refused(format!(
                "There can be {MOST_WEBHOOKS} webhooks at most. {way_out}"
            )));
        }
        Ok(replaced)
    });
    if added.await.map_err(explain)??.is_some() {
        output::remark(&format!(
            "It replaces the earlier webhook {name}, with any secret that had."
        ));
    }
    let signing_secret = match &webhook.format {
        WebhookFormat::Slack => None,
        WebhookFormat::Json { signing_key } => Some(format!("whsec_{signing_key}")),
    };
    Ok(Shown {
        signing_secret,
        ..Shown::of(name, &webhook)
    })
}

async fn list(service: &ReservationService) -> Result<List, EngineError> {
    let mut outages = service.queries().outages().await?;
    let all = service.queries().webhooks().await?;
    let webhooks = all.iter().map(|(name, webhook)| {
        let outage = outages.remove(&Destination::Webhook(name, webhook).name());
        let (failing_since, error) = outage.map(|outage| (outage.since, outage.error)).unzip();
        Shown {
            failing_since,
            error,
            ..Shown::of(name, webhook)
        }
    });
    Ok(List {
        webhooks: webhooks.collect(),
    })
}

impl Shown {
    fn of(name: &str, webhook: &Webhook) -> Self {
        let format = match webhook.format {
            WebhookFormat::Slack => "slack",
            WebhookFormat::Json { .. } => "json",
        };
        Self {
            name: name.to_owned(),
            format: format.to_owned(),
            events: webhook.events.clone(),
            failing_since: None,
            error: None,
            signing_secret: None,
        }
    }
}

fn describe_new(added: &Shown) -> String {
    let secret = added
        .signing_secret
        .as_ref()
        .map(|secret| format!("\nIts signing secret, which is not shown again:\n\n  {secret}"));
    format!(
        "Added the webhook {}. Try it with `berth notify --test`.{}",
        added.name,
        secret.unwrap_or_default()
    )
}

fn table(List { webhooks }: &List) -> String {
    if webhooks.is_empty() {
        return "No webhooks. Add one with `berth webhooks add NAME --format slack`.".to_owned();
    }
    let row = |one: &Shown| {
        let events = one
            .events
            .as_ref()
            .map(|kinds| Vec::from_iter(kinds.iter().map(Kind::to_string)).join(", "));
        let failure = one.failing_since.zip(one.error.as_ref());
        let failure =
            failure.map(|(since, error)| format!("since {}: {error}", words::clock(since)));
        vec![
            one.name.clone(),
            one.format.clone(),
            events.unwrap_or("all".into()),
            failure.unwrap_or("-".into()),
        ]
    };
    output::table(
        &["NAME", "FORMAT", "EVENTS", "FAILING"],
        webhooks.iter().map(row),
    )
}

fn explain(error: EngineError) -> anyhow::Error {
    match error {
        EngineError::Store(StoreError::BadItem(bad)) => {
            anyhow!(
                "{bad}. Add the webhooks again after this: {}",
                repair::remedy(&bad.key.partition, &bad.key.sort)
            )
        }
        error => {
            anyhow!(error).context("cannot use berth's table, which takes the stack's admin policy")
        }
    }
}
