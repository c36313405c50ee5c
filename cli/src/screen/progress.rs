//! Following a reservation until it is ready, and showing a transfer.

use std::collections::HashSet;
use std::time::Duration;

use anyhow::Result;
use berth_api::reservation::{Reservation, Status, Waiting};
use berth_core::text::printable;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use jiff::Timestamp;

use super::words;
use crate::output;
use crate::remote::{Api, ApiError};

/// Codes of events that are not printed, because the progress line or the result covers them.
const ROUTINE: [&str; 3] = ["recorded", "granted", "handed_over"];

/// A spinner on a terminal. Elsewhere, one line for each change.
struct Display {
    spinner: ProgressBar,
    last_update: String,
    last_event: Option<Timestamp>,
    advised: HashSet<&'static str>,
}

/// Shows progress on standard error until the reservation is active or has ended.
pub async fn follow(api: &Api<'_>, reservation: Reservation) -> Result<Reservation> {
    follow_while(api, reservation, |_| true).await
}

/// Like [`follow`], but also returns when `is_worth_waiting` is false.
pub async fn follow_while(
    api: &Api<'_>,
    mut reservation: Reservation,
    is_worth_waiting: impl Fn(&Reservation) -> bool,
) -> Result<Reservation> {
    let spinner = ProgressBar::new_spinner().with_finish(ProgressFinish::AndClear);
    spinner.set_style(ProgressStyle::with_template(
        "{spinner} {wide_msg} {elapsed}",
    )?);
    let mut display = Display {
        spinner,
        last_update: String::new(),
        last_event: None,
        advised: HashSet::new(),
    };
    let mut pause = Duration::from_millis(150);
    while matches!(reservation.status, Status::Queued | Status::Preparing)
        && is_worth_waiting(&reservation)
    {
        display.show(&reservation);
        let longest = Duration::from_secs(if reservation.waiting.is_some() { 5 } else { 1 });
        pause = (pause * 3 / 2).min(longest);
        tokio::time::sleep(pause).await;
        match api.reservation(&reservation.reservation_id).await {
            Ok(now) => reservation = now,
            // A laptop can lose its network during a long wait in the queue.
            Err(error) if ApiError::is_transient(&error) => {
                display.tell(&format!("Retrying: {error}"))
            }
            Err(error) => return Err(error),
        }
    }
    Ok(reservation)
}

/// A bar on a terminal, and nothing elsewhere.
pub fn transfer(verb: &'static str, bytes: u64) -> Result<ProgressBar> {
    let style = ProgressStyle::with_template("{msg} {wide_bar} {bytes}, {bytes_per_sec}")?;
    Ok(ProgressBar::new(bytes)
        .with_style(style)
        .with_message(verb)
        .with_finish(ProgressFinish::AndClear))
}

impl Display {
    fn tell(&self, text: &str) {
        self.spinner.suspend(|| output::tell(text));
    }

    /// Says what the user could do about the wait, while it is still worth doing.
    fn advise_once(&mut self, reservation: &Reservation, waiting: &Waiting) {
        let warnings = reservation
            .details
            .iter()
            .flat_map(|details| &details.warnings);
        for warning in warnings.filter(|warning| warning.code == "beyond_longest_wait") {
            if self.advised.insert("warning") {
                self.tell(&warning.message);
            }
        }
        if let Some(alternatives) = words::alternatives(waiting)
            && self.advised.insert("alternatives")
        {
            self.tell(&format!(
                "If less will do, cancel this and ask again: {alternatives}."
            ));
        }
    }

    fn show(&mut self, reservation: &Reservation) {
        for event in reservation
            .details
            .iter()
            .flat_map(|details| &details.history)
        {
            // What someone has asked for was answered at the time.
            let is_news = event.by.is_none() && !ROUTINE.contains(&event.code.as_str());
            if Some(event.at) > self.last_event && is_news {
                self.tell(&event.message);
                self.last_event = Some(event.at);
            }
        }
        let line = progress_line(reservation);
        let mut parts = Vec::new();
        if self.spinner.is_hidden() {
            parts.push(line.as_str());
        }
        if let Some(waiting) = &reservation.waiting {
            parts.push(&waiting.reason.message);
            self.advise_once(reservation, waiting);
        }
        let update = parts.join(". ");
        if update != self.last_update && !update.is_empty() {
            self.tell(&update);
        }
        self.last_update = update;
        self.spinner.set_message(printable(&line));
        self.spinner.enable_steady_tick(Duration::from_millis(120));
    }
}

fn progress_line(reservation: &Reservation) -> String {
    match (&reservation.waiting, reservation.hosts.first()) {
        (Some(waiting), _) => {
            let start = waiting
                .estimated_start
                .map(|at| format!(", expected at {}", words::clock(at)));
            let likely =
                words::likely_start(waiting).map(|at| format!(", likely at {}", words::clock(at)));
            format!(
                "Number {} in the queue{}{}",
                waiting.position,
                start.unwrap_or_default(),
                likely.unwrap_or_default()
            )
        }
        (None, Some(first)) if reservation.status == Status::Preparing => {
            let host = first.host.split('.').next().unwrap_or_default();
            let more = if reservation.nodes > 1 {
                format!(" and {} more", reservation.nodes - 1)
            } else {
                String::new()
            };
            let progress = reservation
                .details
                .as_ref()
                .and_then(|details| details.progress.as_ref());
            let step = progress
                .map(|step| format!(": {}", step.message))
                .unwrap_or_default();
            format!("Starting on {host}{more}{step}")
        }
        _ => "Starting".to_owned(),
    }
}
