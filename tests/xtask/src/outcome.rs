//! What became of a request, and the table that shows it.

use anyhow::{Context, Result, ensure};
use berth_core::ids::{JobId, ReservationId};
use berth_core::job::JobState;
use berth_core::request::{Command, Message, Reserve};
use berth_core::reservation::{Endpoint, Record, Seat, Status};
use berth_lab::{Delivery, Sandbox, Stack};
use comfy_table::{ContentArrangement, Table, presets};

use crate::requests::Request;

const TABLE_WIDTH: u16 = 120;

pub enum Outcome {
    Reservation(Box<Record>),
    /// A cancellation or another change, to the reservation with this id.
    Change(String),
    /// A job that has no try.
    Job {
        has_failed: bool,
        details: String,
    },
    /// The processor left it on the queue, for this reason.
    Unprocessed(String),
}

impl Outcome {
    /// Waits until a message that the processor has taken leads no further.
    pub async fn settled(sandbox: &Sandbox, stack: &Stack, delivery: &Delivery) -> Result<Self> {
        let derived = ReservationId::derived_from(&delivery.message_id.as_str().into());
        let id = match Message::parse(&delivery.body).map(|message| message.command) {
            // A request whose id belongs to another is refused under the derived one.
            Ok(Command::Reserve(Reserve { id: Some(id), .. }))
                if stack.record(&derived).await?.is_none() =>
            {
                id
            }
            Ok(Command::Reserve(_)) => derived,
            Ok(Command::Amend(amend)) => return Ok(Self::Change(amend.target.to_string())),
            Ok(Command::Disk(Ok(request))) => return Ok(Self::Change(request.name)),
            Ok(Command::SubmitJob(job)) => {
                let id = job
                    .id
                    .unwrap_or_else(|| JobId::derived_from(&delivery.message_id.as_str().into()));
                let job = stack
                    .store()
                    .job(&id)
                    .await?
                    .context("it has no job")?
                    .value;
                match (
                    job.reservations().next(),
                    job.reason.as_ref().or(job.obstacle.as_ref()),
                ) {
                    (Some(first_try), _) => first_try.clone(),
                    (None, note) => {
                        return Ok(Self::Job {
                            has_failed: job.state() == JobState::Failed,
                            details: note.map(ToString::to_string).unwrap_or_default(),
                        });
                    }
                }
            }
            Ok(Command::CancelJob(Ok(cancel))) => return Ok(Self::Change(cancel.id.into())),
            Ok(Command::Disk(Err(refusal)) | Command::CancelJob(Err(refusal))) | Err(refusal) => {
                return Ok(Self::Unprocessed(refusal.to_string()));
            }
        };
        let is_settled = async || {
            let record = stack.record(&id).await?.context("it has no record")?;
            ensure!(
                record.summary.status() != Status::Preparing,
                "it is still preparing"
            );
            Ok(Self::Reservation(record.into()))
        };
        sandbox
            .wait_until(&format!("{id} has settled"), is_settled)
            .await
    }

    pub fn is_failure(&self) -> bool {
        match self {
            Self::Reservation(record) => record.summary.status() == Status::Failed,
            Self::Change(_) => false,
            Self::Job { has_failed, .. } => *has_failed,
            Self::Unprocessed(_) => true,
        }
    }

    /// Status, hosts, EFA and details.
    fn cells(&self) -> [String; 4] {
        let without_hosts =
            |status: &str, details: String| [status.into(), String::new(), String::new(), details];
        let record = match self {
            Self::Reservation(record) => record,
            Self::Change(target) => {
                return without_hosts("processed", format!("Its result is in {target}'s history."));
            }
            Self::Job {
                has_failed,
                details,
            } => {
                return without_hosts(
                    if *has_failed { "failed" } else { "processed" },
                    details.clone(),
                );
            }
            Self::Unprocessed(reason) => return without_hosts("unprocessed", reason.clone()),
        };
        let seats = record.summary.seats();
        let efa = |seat: &Seat| {
            seat.efa
                .map_or("no".into(), |grant| grant.devices.to_string())
        };
        let logins = record
            .connection
            .iter()
            .flat_map(|connection| &connection.endpoints)
            .map(ssh_command);
        let notes = record
            .reason
            .iter()
            .chain(record.warnings())
            .map(|note| note.message.clone());
        [
            record.summary.status().to_string(),
            lines(seats.iter().map(|seat| seat.host.to_string())),
            lines(seats.iter().map(efa)),
            lines(logins.chain(notes)),
        ]
    }
}

/// A row for each request.
pub fn table(requests: &[Request], outcomes: &[Outcome]) -> Table {
    let mut table = Table::new();
    table
        .load_style(presets::UTF8_FULL_CONDENSED)
        .set_content_arrangement(ContentArrangement::Dynamic);
    table.set_width(TABLE_WIDTH).set_header([
        "Request",
        "Status",
        "Hosts",
        "EFA",
        "Login, warnings or reason",
    ]);
    for (request, outcome) in requests.iter().zip(outcomes) {
        table.add_row(
            [request.label.clone()]
                .into_iter()
                .chain(outcome.cells())
                .collect::<Vec<_>>(),
        );
    }
    table
}

pub fn ssh_command(Endpoint { address, port }: &Endpoint) -> String {
    format!("ssh -p {port} dev@{address}")
}

fn lines(lines: impl Iterator<Item = String>) -> String {
    lines.collect::<Vec<_>>().join("\n")
}
