//! `berth event` and `berth replay`.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Result, bail};
use berth_api::reservation::{Reservation, Reservations};
use berth_cluster::ApiServer;
use berth_core::text::printable;
use berth_engine::{Deadline, Delivery, Engine, Handled, Unhandled};
use berth_input as input;
use uuid::Uuid;

use super::SUCCESS;
use crate::files;
use crate::output::{self, Format, Output};
use crate::remote::{Remote, Which};
use crate::screen::card;

/// Print a reservation's request as an SQS event.
#[derive(clap::Args)]
#[command(after_help = "\
Example:
  berth event train > event.json
  cargo lambda invoke processor --data-file event.json

Replaying the event makes one new reservation, with the same variables and keys.")]
pub struct Event {
    #[command(flatten)]
    which: Which,
}

/// Process messages from a file on this machine, with the processor's code.
#[derive(clap::Args)]
#[command(after_help = "\
Example:
  berth replay event.json

Needs the stack's table policy. The command writes to the stack's table, and to
the cluster of your kubeconfig's current context, which must be the stack's. So
it makes real reservations. Logs go to standard error.

Exit status: 0; 1 if a message was refused or would return to the queue.")]
pub struct Arguments {
    /// Requests as JSON, JSON Lines, YAML or an SQS event; - is standard input
    file: PathBuf,
    /// Do not check that the kubeconfig points to the stack's cluster; for use through a tunnel
    #[arg(long)]
    skip_cluster_check: bool,
    #[command(flatten)]
    output: Output,
}

pub async fn event(Event { which }: Event, remote: &Remote) -> Result<ExitCode> {
    let api = remote.api().await?;
    let event: serde_json::Value = api
        .get(
            &[
                "reservations",
                &api.find(&which).await?.reservation_id,
                "event",
            ],
            &[],
        )
        .await?;
    Format::Json.print(&event, String::new).and(SUCCESS)
}

pub async fn run(
    Arguments {
        file,
        skip_cluster_check,
        output,
    }: Arguments,
    remote: &Remote,
) -> Result<ExitCode> {
    let envelopes = files::read(&file, files::LARGEST_FILE, input::messages)?;
    let engine = engine(remote, skip_cluster_check).await?;
    let own_id = remote.account.user_id().await?;
    let delivery = |envelope: &input::Envelope| Delivery {
        message_id: envelope
            .message_id
            .clone()
            .unwrap_or_else(|| Uuid::new_v4().to_string())
            .into(),
        sender: Some(envelope.sender.clone().unwrap_or_else(|| own_id.clone())),
        body: envelope.body.clone(),
        receive_count: 1,
    };
    let deliveries: Vec<_> = envelopes.iter().map(delivery).collect();

    let processed = engine.process_until(&deliveries, Deadline::NONE).await?;

    let mut report = Reservations {
        reservations: Vec::new(),
        next_cursor: None,
    };
    let mut is_clean = true;
    for (processed, envelope) in processed.into_iter().zip(&envelopes) {
        let fault = match processed.result {
            Ok(handled) => {
                report
                    .reservations
                    .extend(reservation(&engine, &handled).await?);
                handled.refusal.map(|refusal| refusal.message)
            }
            Err(Unhandled::Unanswerable(refusal)) => Some(refusal.to_string()),
            Err(Unhandled::Transient(_)) => {
                Some("It would return to the queue; the log says why.".to_owned())
            }
        };
        if let Some(fault) = fault {
            output::remark(&printable(&format!(
                "berth: {}, {}: {fault}",
                file.display(),
                envelope.place
            )));
            is_clean = false;
        }
    }
    output.show(&report, |report| {
        report
            .reservations
            .iter()
            .map(|one| card::card(one, None) + "\n")
            .collect()
    })?;
    Ok(u8::from(!is_clean).into())
}

/// The processor's code, on the stack's table and the kubeconfig's cluster. It also starts the
/// log, so call it only once.
pub(super) async fn engine(remote: &Remote, skip_cluster_check: bool) -> Result<Engine> {
    let kubeconfig = Remote::kubeconfig().await?;
    // On another cluster, the engine would store that cluster's hosts, and start other users'
    // requests there.
    if !skip_cluster_check && let Err(error) = remote.check_same_cluster(&kubeconfig).await {
        bail!(
            "nothing was replayed: {error:#}\nRun `aws eks update-kubeconfig`. If you reach the \
             stack's cluster through a tunnel, give --skip-cluster-check."
        );
    }
    let client = kubeconfig.try_into()?;
    let installation = remote.installation().await?;
    let mut engine = Engine::new(
        remote.service().await?,
        Arc::new(ApiServer::new(client, installation)),
    );
    berth_gpu_dev::install(&mut engine, remote.table().await?, None);
    berth_aws::log_as_json_to(|| PrintableLog);
    Ok(engine)
}

/// The reservation that a message made or changed, as its sender would see it now.
pub(super) async fn reservation(engine: &Engine, handled: &Handled) -> Result<Option<Reservation>> {
    let Some(id) = &handled.reservation else {
        return Ok(None);
    };
    let (settings, _) = engine.service.queries().settings().await?;
    let record = engine.service.queries().record(id).await?;
    Ok(record
        .map(|stored| Reservation::whole(&stored.value, None, &handled.caller, &settings.limits)))
}

/// Standard error, for a log that may quote a user. JSON leaves some characters that a terminal
/// obeys unescaped.
struct PrintableLog;

impl Write for PrintableLog {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let lines: Vec<_> = String::from_utf8_lossy(bytes)
            .split('\n')
            .map(printable)
            .collect();
        io::stderr()
            .write_all(lines.join("\n").as_bytes())
            .map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        io::stderr().flush()
    }
}
