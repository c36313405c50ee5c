//! `berth watch`.

use std::collections::HashMap;
use std::io::{self, ErrorKind, Write};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use berth_api::notification::{Notification, Notifications};
use berth_core::notification::Kind;
use jiff::{SignedDuration, Timestamp};

use super::{SUCCESS, notify};
use crate::output::{self, Format, Output};
use crate::remote::{Api, Remote, patiently};
use crate::screen::words;
use crate::times;

const PAUSE: Duration = Duration::from_secs(3);
/// A function may commit an event this long after it gave the event its time.
const OVERLAP: SignedDuration = SignedDuration::from_mins(3);

/// Print the events of your reservations and jobs as they happen.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  berth watch
  berth watch --since 1d --once                   the last day's events
  berth watch --events ready,idle -o json         one JSON object per line")]
pub struct Arguments {
    /// Begin at this local time, or this long ago; 14 days are kept [default: now, or 1d with --once]
    #[arg(long, value_name = "WHEN", value_parser = times::past)]
    since: Option<Timestamp>,
    /// Print only these events; `berth notify --help` lists them
    #[arg(long, value_name = "EVENTS", value_delimiter = ',', value_parser = notify::kind)]
    events: Vec<Kind>,
    /// Print past events and exit
    #[arg(long)]
    once: bool,
    #[command(flatten)]
    output: Output,
}

pub async fn run(
    Arguments {
        since,
        events: kinds,
        once,
        output,
    }: Arguments,
    remote: &Remote,
) -> Result<ExitCode> {
    let api = remote.api().await?;
    let is_wanted = |event: &Notification| {
        kinds.is_empty() || kinds.iter().any(|kind| kind.to_string() == event.event)
    };
    let mut page = read(&api, since).await?;
    let start = match since {
        None if !once => page.now,
        _ => since.unwrap_or(Timestamp::MIN),
    };
    if !once && output.format == Format::Text {
        output::remark("Watching your reservations and jobs. Ctrl-C stops.");
    } else if output.format == Format::Text && !page.events.iter().any(is_wanted) {
        output::remark("No events in that time.");
    }
    // What had happened before the start is seen, and so never printed.
    let earlier = page.events.iter().filter(|event| event.at < start);
    let mut seen: HashMap<_, _> = earlier.map(|event| (event.id.clone(), event.at)).collect();
    loop {
        for event in page.events.iter().filter(|event| is_wanted(event)) {
            if seen.insert(event.id.clone(), event.at).is_none() {
                match writeln!(io::stdout(), "{}", line(event, output.format)?) {
                    Err(error) if error.kind() == ErrorKind::BrokenPipe => return SUCCESS,
                    written => written?,
                }
            }
        }
        if once {
            return SUCCESS;
        }
        let from = (page.now - OVERLAP).max(since.unwrap_or(Timestamp::MIN));
        seen.retain(|_, at| *at + OVERLAP >= from);
        tokio::time::sleep(PAUSE).await;
        page = patiently(async || read(&api, Some(from)).await).await?;
    }
}

/// Every page. `now` is the first's.
async fn read(api: &Api<'_>, since: Option<Timestamp>) -> Result<Notifications> {
    let mut all: Notifications = api
        .get(
            &["events"],
            &[("since", since.map(|time| time.to_string()))],
        )
        .await?;
    while let Some(cursor) = all.next_cursor.take() {
        let page: Notifications = api.get(&["events"], &[("cursor", Some(cursor))]).await?;
        all.events.extend(page.events);
        all.next_cursor = page.next_cursor;
    }
    Ok(all)
}

fn line(event: &Notification, format: Format) -> Result<String> {
    if let Some(entry) = format.stream_entry(event)? {
        return Ok(entry);
    }
    let event = output::harmless(event)?;
    let id = event.job_id.as_ref().or(event.reservation_id.as_ref());
    let title = id
        .map(|id| format!("{}: ", words::titled(id, event.name.as_deref())))
        .unwrap_or_default();
    Ok(format!(
        "{}  {:<12}  {title}{}",
        words::clock(event.at),
        event.event,
        event.message
    ))
}
