//! The pod's own sampler, its log, and the idle policy, on real nodes with a stand-in for nvidia-smi.

use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use berth_core::facts::Code;
use berth_core::reservation::{Record, Status};
use berth_lab::{FakeNode, RealLab, real};
use futures::future::try_join_all;
use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;
use tokio::process::Child;

use crate::receivers::{Receiver, Subscriber};
use crate::tick_until;

/// The sampler itself runs thirty times as often as usual here, so it is allowed more CPU.
fn settings(policy: &str) -> String {
    format!(
        "idle = {{ policy = '{policy}', after = '20s', reclaim_delay = '10s', \
         reclaim_without_disk = true, cpus = 0.9 }}
        timing.grace_period = '5s'
        prices = {{ 'g5.12xlarge' = 5.6 }}"
    )
}

async fn reserve(lab: &RealLab, id: &str, gpu_type: &str) -> Result<()> {
    let request = json!({"reservation_id": id, "user_id": id, "gpu_type": gpu_type, "ssh_public_keys": [lab.key.public]});
    lab.stack.send(request).await.map(drop)
}

fn terminal(lab: &RealLab, record: &Record, command: &str) -> Result<Child> {
    let mut ssh = lab.login(record, 0)?.ssh(&["-tt"]);
    Ok(ssh
        .arg(command)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()?)
}

fn codes(record: &Record) -> Vec<Code> {
    let codes = record.history.iter().map(|item| item.note.code);
    codes
        .filter(|code| [Code::Idle, Code::Reclaimed].contains(code))
        .collect()
}

#[tokio::test]
async fn only_an_idle_reservation_that_somebody_waits_for_is_reclaimed() -> Result<()> {
    if !real::runs_here("idle reclaim")? {
        return Ok(());
    }
    let nodes = [FakeNode::new("g5.12xlarge")?, FakeNode::new("g6.xlarge")?];
    let lab = RealLab::start(&nodes).await?;
    lab.stack.configure(&settings("report")).await?;
    let operator = lab.operator("operator").await?;
    let receiver = Receiver::start(&lab).await?;
    receiver
        .add(&operator, "signed", "--format json --events idle")
        .await?;
    let queue = Subscriber::start(&lab, "everything", None).await?;

    let holders = [
        ("idle", "a10g"),
        ("trains", "a10g"),
        ("no-data", "a10g"),
        ("types", "a10g"),
        ("unwanted", "l4"),
    ];
    try_join_all(holders.map(|(id, gpu_type)| reserve(&lab, id, gpu_type))).await?;
    let records = try_join_all(holders.map(|(id, _)| lab.wait_for(id, Status::Active))).await?;
    // It waits in the same pool as `unwanted`, but for a time of its own, so a reclaim would not help it.
    let later = jiff::Timestamp::now() + jiff::SignedDuration::from_hours(20);
    let request =
        json!({"gpu_type": "l4", "not_before": later, "ssh_public_keys": [lab.key.public]});
    lab.stack.send(request).await?;
    let [idle, trains, no_data, types, unwanted] = &records[..] else {
        unreachable!()
    };
    lab.login(trains, 0)?
        .wait_for("echo 87 >/tmp/new && mv /tmp/new /tmp/gpu-use")
        .await?;
    lab.login(no_data, 0)?
        .wait_for("echo '[N/A]' >/tmp/gpu-use")
        .await?;
    for record in [idle, types] {
        lab.login(record, 0)?.wait_for("true").await?;
    }
    // An open terminal that only prints is no activity.
    let mut onlooker = terminal(&lab, idle, "while sleep 1; do echo tick; done")?;
    let _silent_keyboard = onlooker.stdin.take();
    let mut typist = terminal(&lab, types, "cat >/dev/null")?;
    let mut keyboard = typist.stdin.take().context("no input")?;
    tokio::spawn(async move {
        while keyboard.write_all(b"\n").await.is_ok() {
            tokio::time::sleep(Duration::from_millis(500)).await;
        }
    });
    // Each of the four holders keeps one of these waiting.
    try_join_all(["w1", "w2", "w3", "w4"].map(|id| reserve(&lab, id, "a10g"))).await?;
    lab.wait_for_empty_queue().await?;

    let activity = async |id: &str| {
        anyhow::Ok(operator.json(&format!("berth show {id}")).await?["activity"].clone())
    };
    tick_until(&lab, "the samples are reported", async || {
        let idle_seconds = |activity: &Value| activity["idle_seconds"].as_u64().unwrap_or_default();
        ensure!(idle_seconds(&activity("idle").await?) >= 10);
        let trains = activity("trains").await?;
        ensure!(
            trains["gpu_percent"] == 87 && idle_seconds(&trains) == 0,
            "{trains}"
        );
        let no_data = activity("no-data").await?;
        ensure!(
            no_data.is_object() && no_data["gpu_percent"].is_null() && idle_seconds(&no_data) == 0,
            "{no_data}"
        );
        Ok(())
    })
    .await?;
    for line in ["berth list --everyone", "berth hosts", "berth show trains"] {
        assert!(operator.run(line).await?.contains("87% GPU"), "{line}");
    }
    let record = async |id: &str| lab.stack.record(id).await?.context("no record");
    assert_eq!(codes(&record("idle").await?), []);

    lab.stack.configure(&settings("reclaim")).await?;
    let reclaimed = tick_until(&lab, "idle has ended", async || {
        let now = record("idle").await?;
        ensure!(
            now.summary.status() == Status::Expired,
            "{:?}",
            now.summary.activity
        );
        Ok(now)
    })
    .await?;
    assert_eq!(codes(&reclaimed), [Code::Idle, Code::Reclaimed]);
    let screen = lab
        .sandbox
        .supervise("the terminal closes", async {
            Ok(onlooker.wait_with_output().await?.stdout)
        })
        .await?;
    let screen = String::from_utf8(screen)?;
    assert!(
        screen.contains("unless you use it or run `berth keep idle`")
            && screen.contains("Waiting for its hosts: w"),
        "{screen}"
    );
    for id in ["trains", "no-data", "types"] {
        let left_alone = record(id).await?;
        assert_eq!(
            (left_alone.summary.status(), codes(&left_alone)),
            (Status::Active, vec![]),
            "{id}"
        );
    }
    tick_until(
        &lab,
        "a waiting request has started, and the warnings have arrived",
        async || {
            let waiters = try_join_all(["w1", "w2", "w3", "w4"].map(record)).await?;
            ensure!(
                waiters
                    .iter()
                    .any(|waiter| waiter.summary.started_at().is_some())
            );
            for bodies in [
                receiver.bodies("taken", "signed"),
                queue.bodies(&lab).await?,
            ] {
                let has_deadline = |id: &str| {
                    let warning = bodies
                        .iter()
                        .find(|body| body["event"] == "idle" && body["reservation_id"] == id);
                    warning.map(|warning| warning["due_at"].is_string())
                };
                ensure!(
                    [has_deadline("idle"), has_deadline("unwanted")] == [Some(true), Some(false)],
                    "{bodies:#?}"
                );
            }
            Ok(())
        },
    )
    .await?;

    let usage = operator.json("berth usage --by reservation").await?;
    let row = |id: &str| {
        usage["rows"]
            .as_array()
            .into_iter()
            .flatten()
            .find(|row| row["reservation_id"] == id)
            .unwrap()
    };
    let figure = |id: &str, name: &str| row(id)[name].as_f64().unwrap();
    assert!(
        (figure("idle", "cost") / figure("idle", "gpu_hours") - 1.4).abs() < 1e-6,
        "{usage:#}"
    );
    assert!(
        figure("idle", "gpu_hours") - figure("idle", "busy_gpu_hours") >= 30.0 / 3600.0,
        "{usage:#}"
    );
    assert!(
        row("unwanted")["cost"].is_null() && usage["fleet"][0]["unheld_cost"].as_f64() > Some(0.0),
        "{usage:#}"
    );

    use_the_commands_inside(&lab, unwanted).await
}

async fn use_the_commands_inside(lab: &RealLab, record: &Record) -> Result<()> {
    let login = lab.login(record, 0)?;
    let time_left = login.run("berth-time-left").await?;
    assert!(
        time_left.starts_with("7h 5") && time_left.contains("If you are done"),
        "{time_left}"
    );
    let seconds: u32 = login
        .run("berth-time-left --seconds")
        .await?
        .trim()
        .parse()?;
    assert!((7 * 3600..8 * 3600).contains(&seconds));

    // A program that has ended is counted too. It stops after a second of CPU time, however busy the machine is.
    login
        .run("(ulimit -t 1; while :; do :; done) 2>/dev/null; true")
        .await?;
    let pod = lab
        .cluster
        .kubectl(&[
            "get",
            "pods",
            "-l",
            "berth.dev/reservation=unwanted",
            "-o",
            "name",
        ])
        .await?;
    lab.sandbox
        .wait_until("the samples have that second", async || {
            let log = berth_cluster::pod_log::parse(
                &lab.cluster
                    .kubectl(&["logs", "--timestamps", pod.trim()])
                    .await?,
            );
            let cpu_millis: Vec<_> = log.samples.iter().map(|sample| sample.cpu_millis).collect();
            let (most, usual) = (
                cpu_millis.iter().max().copied(),
                cpu_millis.iter().min().copied(),
            );
            ensure!(most > usual.map(|usual| usual + 40), "{cpu_millis:?}");
            Ok(())
        })
        .await?;

    let ended = tick_until(lab, "berth-release has ended it", async || {
        let now = lab.stack.record("unwanted").await?.context("no record")?;
        ensure!(now.summary.status() != Status::Active);
        Ok(now)
    });
    let (said, ended) = tokio::try_join!(login.run("echo trained; berth-release; echo $?"), ended)?;
    assert_eq!(said, "trained\n0\n");
    assert_eq!(ended.summary.status(), Status::Cancelled);
    assert!(
        ended
            .reason
            .context("no reason")?
            .message
            .contains("berth-release")
    );
    Ok(())
}
