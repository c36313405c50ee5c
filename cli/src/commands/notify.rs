//! `berth notify`.

use std::process::ExitCode;

use anyhow::Result;
use berth_api::notification::{Notification, Preferences, PreferencesChange};
use berth_core::facts::Refusal;
use berth_core::notification::Kind;

use super::SUCCESS;
use crate::output::{self, Output, labelled};
use crate::remote::Remote;

/// Show or change how you are notified about your reservations and jobs.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  berth notify                                    show your current choices
  berth notify --email ada@example.com
  berth notify --slack U012AB3CD --events ready,ends_soon,idle,job_finished
  berth notify --test

Events: starts_soon, ready, ends_soon, ended, job_finished, start_moved, idle, shortened, \
                        member_lost and host_trouble.")]
pub struct Arguments {
    /// The address to email your notifications to, or `none`
    #[arg(long, value_name = "ADDRESS")]
    email: Option<String>,
    /// Your Slack member id, to be mentioned in the team's channel, or `none`
    #[arg(long, value_name = "ID")]
    slack: Option<String>,
    /// The events that send you an email or a Slack mention, or `all` or `none`
    #[arg(long, value_name = "EVENTS", value_delimiter = ',')]
    events: Option<Vec<String>>,
    /// Send yourself a test notification
    #[arg(long)]
    test: bool,
    #[command(flatten)]
    output: Output,
}

pub fn kind(name: &str) -> Result<Kind, Refusal> {
    Ok(Kind::parse(name)?)
}

pub async fn run(
    Arguments {
        email,
        slack,
        events,
        test,
        output,
    }: Arguments,
    remote: &Remote,
) -> Result<ExitCode> {
    let is_none = |word: &str| word.trim().eq_ignore_ascii_case("none");
    let or_empty = |word: String| if is_none(&word) { String::new() } else { word };
    let change = PreferencesChange {
        email: email.map(or_empty),
        slack_member: slack.map(or_empty),
        events: events.map(|names| names.into_iter().filter(|name| !is_none(name)).collect()),
    };
    let api = remote.api().await?;
    let chosen: Preferences = match change {
        PreferencesChange {
            email: None,
            slack_member: None,
            events: None,
        } => api.get(&["notify"], &[]).await?,
        _ => api.post(&["notify"], &[], &change).await?,
    };
    output.show(&chosen, describe)?;
    if change.email.is_some_and(|email| !email.trim().is_empty()) {
        output::remark(
            "Unless that address has confirmed before, AWS has mailed it a link. Nothing arrives \
             until you follow that.",
        );
    }
    if test {
        api.post::<Notification>(&["notify", "test"], &[], serde_json::json!({}))
            .await?;
        output::remark("A test goes out within a minute. `berth watch` shows it too.");
    }
    SUCCESS
}

fn describe(
    Preferences {
        email,
        slack_member,
        events,
        warnings,
    }: &Preferences,
) -> String {
    let events = match events.as_deref() {
        None => "all".to_owned(),
        Some([]) => "none".to_owned(),
        Some(names) => names.join(", "),
    };
    let mut text = labelled(
        "email",
        email.as_deref().unwrap_or("none; choose one with --email"),
    ) + &labelled(
        "slack",
        slack_member
            .as_deref()
            .unwrap_or("none; give your member id with --slack"),
    ) + &labelled("events", &events);
    text.extend(
        warnings
            .iter()
            .map(|warning| labelled("warning", &warning.message)),
    );
    text
}
