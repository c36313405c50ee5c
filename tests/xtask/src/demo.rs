//! `cargo xtask demo`.

pub mod dashboard;
mod past_week;

use std::fs;

use anyhow::{Context, Result};
use berth_lab::{FakeNode, Lab, RealLab, checkout, real};
use serde_json::Value;

use crate::lab;
use crate::outcome::{self, Outcome};
use crate::requests::{self, Request};

/// Enough hosts for everything in events/ to run at once.
pub fn fleet() -> Result<Vec<FakeNode>> {
    let mut nodes = ["p5.48xlarge"; 4]
        .map(FakeNode::new)
        .into_iter()
        .collect::<Result<Vec<_>>>()?;
    nodes.push(FakeNode::new("p6-b300.48xlarge")?);
    // It has 8. An old device plugin counts two more that are not EFA.
    nodes.push(FakeNode::new("p6-b200.48xlarge")?.efa(10));
    Ok(nodes)
}

pub async fn run() -> Result<()> {
    let mut requests = events()?;
    if let Some(obstacle) = real::obstacle() {
        eprintln!("Using made-up nodes, because {obstacle}");
        let (lab, _) = lab::start().await?;
        send_and_show(&lab, requests).await?;
        println!(
            "The functions, the API server and the scheduler were real. The nodes were made up, \
             so no sshd listens."
        );
        return Ok(());
    }

    eprintln!("Building the functions and starting the lab, with real nodes");
    let lab = RealLab::start(&fleet()?).await?;
    for Request { delivery, .. } in &mut requests {
        // Nobody has the private half of the key in events/.
        let mut body: Value = serde_json::from_str(&delivery.body)?;
        if let Some(keys) = body
            .get_mut("ssh_public_keys")
            .and_then(Value::as_array_mut)
        {
            keys.push(lab.key.public.clone().into());
        }
        delivery.body = body.to_string();
    }
    println!(
        "Expect warnings: the lab's hosts lack AWS's EFA software and its limit on locked memory, \
         and the last two requests are faulty on purpose."
    );
    let outcomes = send_and_show(&lab, requests).await?;
    println!(
        "The functions, Kubernetes and the pods were real. The GPUs and EFA devices were made up."
    );

    log_in(&lab, &outcomes).await
}

async fn send_and_show(lab: &Lab, mut requests: Vec<Request>) -> Result<Vec<Outcome>> {
    eprintln!(
        "Sending {} requests from events/ to the queue",
        requests.len()
    );
    for Request { delivery, .. } in &mut requests {
        delivery.message_id = lab.stack.send(&delivery.body).await?;
    }
    lab.wait_for_empty_queue().await?;
    let mut outcomes = Vec::new();
    for request in &requests {
        outcomes.push(Outcome::settled(&lab.sandbox, &lab.stack, &request.delivery).await?);
    }
    println!("{}", outcome::table(&requests, &outcomes));
    println!("Logs: {}", lab.sandbox.logs().display());
    Ok(outcomes)
}

/// Logs in to the group, and from there to its other member.
async fn log_in(lab: &RealLab, outcomes: &[Outcome]) -> Result<()> {
    let group = outcomes.iter().find_map(|outcome| match outcome {
        Outcome::Reservation(record) if record.summary.resources.nodes > 1 => Some(record),
        _ => None,
    });
    let login = lab.login(group.context("events/ has no group")?, 0)?;
    println!(
        "\nLogging in to the group with `{}`, its host key pinned",
        crate::outcome::ssh_command(&login.endpoint)
    );
    for command in [
        "whoami",
        "hostname",
        "cat hostfile",
        "ssh node-1 'hostname; echo rank $NODE_RANK of $NNODES'",
    ] {
        print!("$ {command}\n{}", login.run(command).await?);
    }
    Ok(())
}

fn events() -> Result<Vec<Request>> {
    let files = fs::read_dir(checkout::path("events"))?.map(|entry| Ok(entry?.path()));
    let mut files = files.collect::<Result<Vec<_>>>()?;
    files.retain(|file| {
        file.extension()
            .is_some_and(|extension| extension == "json")
    });
    files.sort();
    let requests = files
        .iter()
        .map(|file| requests::read(file))
        .collect::<Result<Vec<_>>>()?;
    Ok(requests.into_iter().flatten().collect())
}
