//! `berth dead-letters`. SQS's own redrive gives a message a new id, so a repeat would be obeyed
//! twice, and sends it in the operator's name. Here a message keeps its id and its sender.

mod queue;

use std::process::ExitCode;

use anyhow::{Result, bail};
use berth_api::reservation::Reservations;
use berth_core::text::{printable, shortened};
use berth_engine::{Deadline, Delivery};
use serde::{Deserialize, Serialize};

use self::queue::{Letter, Queue};
use super::SUCCESS;
use super::replay;
use crate::output::{self, Output};
use crate::remote::{ApiError, Remote};
use crate::screen::{card, words};

const BODY_SHOWN: usize = 200;

/// List, replay or drop the messages that the processor could not handle.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  berth dead-letters list
  berth dead-letters replay 5fea7756-0ea4-451a-a703-a558b933e274
  berth dead-letters drop 5fea7756-0ea4-451a-a703-a558b933e274

Needs the stack's admin policy. Replaying also needs the table policy and a
kubeconfig for the stack's cluster, and makes a real reservation, however old
the message is.

Exit status: 0; 1 if the message was not found, was refused, or still cannot
be handled.")]
pub struct Arguments {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    output: Output,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List the messages, oldest first. They stay on the queue.
    #[command(alias = "ls")]
    List,
    /// Process a message again as its original sender, and delete it if it is accepted or refused.
    Replay {
        /// The message's id, as `berth dead-letters list` shows it
        message_id: String,
        /// Do not check that the kubeconfig points to the stack's cluster; for use through a tunnel
        #[arg(long)]
        skip_cluster_check: bool,
    },
    /// Delete a message, and print its body.
    Drop {
        /// The message's id, as `berth dead-letters list` shows it
        message_id: String,
    },
}

#[derive(Serialize, Deserialize)]
struct Letters {
    dead_letters: Vec<Letter>,
}

pub async fn run(Arguments { action, output }: Arguments, remote: &Remote) -> Result<ExitCode> {
    let queue = Queue::of(remote).await?;
    match action {
        Action::List => output
            .show(
                &Letters {
                    dead_letters: queue.list().await?,
                },
                table,
            )
            .and(SUCCESS),
        Action::Replay {
            message_id,
            skip_cluster_check,
        } => replay_one(&queue, &message_id, skip_cluster_check, output, remote).await,
        Action::Drop { message_id } => {
            let held = queue.take(&message_id).await?;
            queue.delete(&held).await?;
            let dropped = |letter: &Letter| {
                format!("Dropped {}, which held: {}", letter.message_id, letter.body)
            };
            output.show(&held.letter, dropped).and(SUCCESS)
        }
    }
}

async fn replay_one(
    queue: &Queue,
    message_id: &str,
    skip_cluster_check: bool,
    output: Output,
    remote: &Remote,
) -> Result<ExitCode> {
    let engine = replay::engine(remote, skip_cluster_check).await?;
    let held = queue.take(message_id).await?;
    let Letter {
        message_id,
        sender,
        body,
        ..
    } = held.letter.clone();
    // Without a sender the processor refuses it. It must never become the admin's.
    let delivery = Delivery {
        message_id: message_id.into(),
        sender,
        body,
        receive_count: 1,
    };

    let processed = engine.process_until(&[delivery], Deadline::NONE).await;
    let handled = match processed.map(|mut processed| processed.pop()?.result.ok()) {
        Ok(Some(handled)) => handled,
        unhandled => {
            queue.put_back([held]).await;
            unhandled?;
            bail!(ApiError::Refused(
                "The message still cannot be handled, so it stays. The log above says why.".into()
            ));
        }
    };
    queue.delete(&held).await?;
    output::remark("The message has been handled and deleted.");

    let reservation = replay::reservation(&engine, &handled).await?;
    let report = Reservations {
        reservations: Vec::from_iter(reservation),
        next_cursor: None,
    };
    output.show(&report, |report| {
        report
            .reservations
            .iter()
            .map(|one| card::card(one, None))
            .collect()
    })?;
    match handled.refusal {
        Some(refusal) => bail!(ApiError::Refused(printable(&refusal.message))),
        None => SUCCESS,
    }
}

fn table(Letters { dead_letters }: &Letters) -> String {
    if dead_letters.is_empty() {
        return "The dead-letter queue is empty.".to_owned();
    }
    let row = |letter: &Letter| {
        vec![
            letter.message_id.clone(),
            letter.sent_at.map(words::distance).unwrap_or_default(),
            letter.sender.clone().unwrap_or_default(),
            shortened(&letter.body, BODY_SHOWN),
        ]
    };
    output::table(
        &["MESSAGE ID", "AGE", "SENDER", "BODY"],
        dead_letters.iter().map(row),
    )
}
