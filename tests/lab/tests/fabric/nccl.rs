//! `berth fabric test`, and a job that falls back, with real Open MPI and a stand-in for nccl-tests.

use anyhow::{Result, ensure};
use berth_lab::real::{RealNode, images};
use berth_lab::{RealLab, User};
use serde_json::{Value, json};

fn install_nccl_tests(node: &RealNode, network: &str, bandwidth: u32) -> Result<()> {
    let script = include_str!("all_reduce_perf.sh");
    node.install(
        "all_reduce_perf",
        &format!("#!/bin/sh\nnetwork={network} bandwidth={bandwidth}\n{script}"),
    )
}

pub async fn run_tests(lab: &RealLab, user: &User, [one, other]: [&RealNode; 2]) -> Result<()> {
    let test = format!("berth fabric test l4 --image {}", images::MPI);
    install_nccl_tests(one, "Libfabric", 40)?;
    install_nccl_tests(other, "Libfabric", 40)?;
    let shown = user
        .run(&format!(
            "{test} --host {},{} --min-bandwidth 30",
            one.name, other.name
        ))
        .await?;
    assert!(
        shown.starts_with("Passed: 2 ranks on EFA, and 40.0 GB/s")
            && shown.contains("4 GiB   40.00 ####"),
        "{shown}"
    );

    install_nccl_tests(one, "Libfabric", 900)?;
    install_nccl_tests(other, "Socket", 900)?;
    let are_idle = async || {
        let hosts = user.json("sleep 0.5; berth hosts").await?;
        let mut of_type = hosts["hosts"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|host| host["gpu_type"] == "l4");
        ensure!(of_type.all(|host| host["bookings"] == json!([])));
        Ok(())
    };
    lab.sandbox
        .wait_until("the hosts are idle", are_idle)
        .await?;
    let ran = user.attempt(&format!("{test} --sweep -o json")).await?;
    assert_eq!(ran.status, Some(1), "{ran:#?}");
    let sweep: Value = serde_json::from_str(&ran.out)?;
    let run = &sweep["runs"][0];
    assert_eq!(
        [
            &run["faults"][0]["code"],
            &run["bus_bandwidth"],
            &sweep["suspect_hosts"]
        ],
        [
            &json!("socket_fallback"),
            &json!(900.0),
            &json!([one.name, other.name])
        ]
    );

    // The owner of any job hears of a fallback: while it runs, and after it has ended.
    let job = user
        .json(&format!("berth show {}", run["job_id"].as_str().unwrap()))
        .await?;
    assert_eq!(
        job["tries"][0]["warning"]["code"], "nccl_fallback",
        "{job:#}"
    );
    let command = "echo x NCCL INFO Using network Socket; echo $NCCL_NET; sleep 600";
    user.run(&format!(
        "berth submit l4 --nodes 2 --efa required --no-folder --name long -- '{command}'"
    ))
    .await?;
    let is_warned = async || {
        let shown = user
            .run("sleep 1; berth show long; berth logs long")
            .await?;
        ensure!(
            shown.contains("NCCL uses TCP") && shown.contains("] Libfabric"),
            "{shown}"
        );
        Ok(())
    };
    lab.sandbox
        .wait_until("the running job has a warning", is_warned)
        .await?;
    user.run("berth cancel long").await?;
    user.fails(130, "berth wait long").await?;
    assert_eq!(
        user.run("berth logs long")
            .await?
            .matches("Using network")
            .count(),
        2
    );
    Ok(())
}
