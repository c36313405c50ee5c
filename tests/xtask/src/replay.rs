//! `cargo xtask replay`.

use std::env;
use std::path::Path;

use anyhow::{Result, ensure};
use berth_core::request::Message;
use berth_lab::{Delivery, Sandbox, checkout, command, failed_message_ids, sqs_event, tools};
use serde_json::Value;

use crate::lab::{self, Description};
use crate::outcome::{self, Outcome};
use crate::requests::{self, Request};

const FUNCTION: &str = "processor";

pub async fn run(file: &Path) -> Result<()> {
    let requests = requests::read(file)?;
    match lab::running()? {
        Some(description) => replay(&Sandbox::new()?, &description, &requests).await,
        None => {
            let (lab, description) = lab::start().await?;
            replay(&lab.sandbox, &description, &requests).await
        }
    }
}

async fn replay(sandbox: &Sandbox, lab: &Description, requests: &[Request]) -> Result<()> {
    let deliveries: Vec<_> = requests
        .iter()
        .map(|request| request.delivery.clone())
        .collect();
    let port = watch(sandbox, lab).await?;
    let left_on_queue = failed_message_ids(&invoke(sandbox, port, &deliveries).await?)?;

    let mut outcomes = Vec::new();
    for delivery in &deliveries {
        outcomes.push(if left_on_queue.contains(&delivery.message_id) {
            let fault = Message::parse(&delivery.body)
                .err()
                .map(|refusal| refusal.to_string());
            Outcome::Unprocessed(fault.unwrap_or_else(|| "The cause is in replay.log.".into()))
        } else {
            Outcome::settled(sandbox, &lab.stack, delivery).await?
        });
    }

    println!("{}", outcome::table(requests, &outcomes));
    println!("Logs: {}", sandbox.logs().display());
    let failures = outcomes
        .iter()
        .filter(|outcome| outcome.is_failure())
        .count();
    ensure!(
        failures == 0,
        "{failures} of {} messages failed",
        outcomes.len()
    );
    Ok(())
}

/// Serves the processor under `cargo lambda watch`, and says on which port.
async fn watch(sandbox: &Sandbox, lab: &Description) -> Result<u16> {
    let binary = checkout::build(FUNCTION).await?;
    let port = sandbox.port()?;
    let mut watch = cargo_lambda(sandbox, "watch", port).await?;
    // Left to build the function itself, it would choose other features and compile the AWS SDK
    // again.
    sandbox.serve("cargo-lambda", watch.arg("--only-lambda-apis"))?;
    sandbox.wait_for_port("cargo lambda watch", port).await?;

    let mut function = sandbox.command(binary);
    function.envs(lab.environment()).envs([
        (
            "AWS_LAMBDA_RUNTIME_API",
            format!("http://127.0.0.1:{port}/.rt/{FUNCTION}").as_str(),
        ),
        ("AWS_LAMBDA_FUNCTION_NAME", FUNCTION),
        ("AWS_LAMBDA_FUNCTION_VERSION", "1"),
        ("AWS_LAMBDA_FUNCTION_MEMORY_SIZE", "512"),
    ]);
    // A name of its own, because in a temporary lab the deployed processor logs to the same folder.
    sandbox.serve("replay", &mut function)?;
    Ok(port)
}

async fn invoke(sandbox: &Sandbox, port: u16, deliveries: &[Delivery]) -> Result<Value> {
    let event = sandbox.write("event.json", sqs_event(deliveries).to_string())?;
    let mut invoke = cargo_lambda(sandbox, "invoke", port).await?;
    invoke.arg(FUNCTION).arg("--data-file").arg(event);
    let reply = sandbox
        .supervise("the processor replies", command::output(&mut invoke.into()))
        .await?;
    Ok(serde_json::from_str(&reply)?)
}

async fn cargo_lambda(
    sandbox: &Sandbox,
    subcommand: &str,
    port: u16,
) -> Result<std::process::Command> {
    let mut command = sandbox.command(tools::CARGO_LAMBDA.program("cargo-lambda").await?);
    command.args([
        "lambda",
        subcommand,
        "--invoke-address",
        "127.0.0.1",
        "--invoke-port",
        &port.to_string(),
    ]);
    // It runs `cargo metadata`, which has to find the toolchain.
    let toolchain = ["CARGO", "CARGO_HOME", "RUSTUP_HOME", "RUSTUP_TOOLCHAIN"];
    command.current_dir(checkout::path("")).envs(
        toolchain
            .iter()
            .filter_map(|name| Some((name, env::var_os(name)?))),
    );
    Ok(command)
}
