//! `cargo xtask demo --ui`: the dashboard, on a lab full of made-up people and their work.

use std::collections::BTreeMap;
use std::env;
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use berth_core::reservation::Status;
use berth_lab::{FakeNode, Lab, RealLab, User, real};
use futures::future::try_join_all;
use jiff::{SignedDuration, Timestamp, Unit};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Command;

use super::past_week;

/// The dashboard runs as this admin.
const VIEWER: &str = "alice";
const TEAMS: [(&str, [&str; 2]); 3] = [
    ("language", ["alice", "bob"]),
    ("vision", ["carol", "dave"]),
    ("speech", ["erin", "frank"]),
];
/// Instance types, each with its number of hosts and a made-up price.
pub const FLEET: [(&str, usize, f64); 3] = [
    ("p5.48xlarge", 6, 55.0),
    ("p6-b200.48xlarge", 2, 110.0),
    ("p4d.24xlarge", 2, 22.0),
];
/// Nobody has its private half.
const KEY: &str =
    "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIBZsjlGRgXM6/Nvt8me7w41sgQPxOSlE6tgN9RdAS8JE";
/// Who asks, the name, the type, GPUs on each host, hosts, and hours.
type Wish = (&'static str, &'static str, &'static str, u32, u32, i64);

const RUNNING: [Wish; 9] = [
    ("bob", "pretrain-7b", "h100", 8, 2, 52),
    ("alice", "rlhf-debug", "h100", 8, 1, 20),
    ("carol", "diffusion-xl", "h100", 8, 1, 34),
    ("erin", "asr-finetune", "h100", 4, 1, 26),
    ("frank", "notebook", "h100", 2, 1, 14),
    ("dave", "video-tokenizer", "h100", 8, 1, 16),
    ("carol", "fp4-kernels", "b200", 8, 1, 40),
    ("frank", "tts-ablation", "a100", 8, 1, 30),
    ("dave", "eval-harness", "a100", 4, 1, 18),
];
/// Each with the hours until it starts.
const BOOKED: [(Wish, i64); 3] = [
    (("alice", "launch-demo", "b200", 8, 1, 14), 24),
    (("bob", "scaling-run", "b200", 8, 2, 60), 46),
    (("erin", "paper-deadline", "a100", 8, 1, 36), 40),
];
const QUEUED: [Wish; 5] = [
    ("erin", "speech-lm", "h100", 8, 2, 30),
    ("alice", "long-context", "h100", 8, 1, 24),
    ("dave", "segmenter", "h100", 8, 1, 28),
    ("frank", "codec-sweep", "h100", 8, 2, 48),
    ("carol", "distill", "h100", 8, 2, 72),
];

type People = BTreeMap<&'static str, User>;

pub async fn run() -> Result<()> {
    eprintln!("Building the functions and starting the lab");
    if let Some(obstacle) = real::obstacle() {
        eprintln!("The demo has no jobs, because {obstacle}");
        return show(&Lab::start(&[]).await?, false).await;
    }
    let lab = RealLab::start(&[FakeNode::new("g6.12xlarge")?]).await?;
    lab.start_provisioner().await?;
    show(&lab, true).await
}

async fn show(lab: &Lab, has_real_node: bool) -> Result<()> {
    eprintln!("Making up a week of work");
    let people = sign_in(lab).await?;
    let viewer = people.get(VIEWER).context("the viewer is in no team")?;
    lab.stack.configure(&settings(&people, viewer)).await?;
    let last_host = add_hosts(lab).await?;
    lab.stack.tick().await?;

    viewer
        .run(&format!(
            "berth hosts drain {last_host} --at {} --for 12h --reason 'driver upgrade'",
            in_hours(26)?
        ))
        .await?;
    fill_calendar(lab, &people).await?;
    let disk = json!({"type": "create_disk", "disk_name": "datasets", "size_gib": 500});
    viewer.session.send(&lab.stack, disk).await?;
    if has_real_node {
        submit_jobs(lab, viewer).await?;
    }
    past_week::invent(lab, &RUNNING.map(|(_, name, ..)| name)).await?;

    eprintln!("You are {VIEWER}, an admin. The people, the GPUs and the prices are made up.");
    serve(viewer).await
}

async fn sign_in(lab: &Lab) -> Result<People> {
    let policies = [&*lab.stack.outputs.user_policy_arn];
    let one = async |name| {
        let user = User::sign_in(&lab.sandbox, &lab.stack, name, &policies).await?;
        anyhow::Ok((name, user))
    };
    let names = TEAMS.iter().flat_map(|(_, members)| *members);
    Ok(try_join_all(names.map(one)).await?.into_iter().collect())
}

fn settings(people: &People, admin: &User) -> String {
    let mut lines = vec![
        format!("access.admins = [{:?}]", admin.id),
        format!("storage.class = {:?}", real::STORAGE_CLASS),
        "limits.fair_share = '7d'".to_owned(),
        "prices.'g6.12xlarge' = 4.6".to_owned(),
    ];
    for (team, members) in TEAMS {
        let ids = members
            .iter()
            .filter_map(|name| Some(&people.get(name)?.id));
        lines.push(format!("teams.{team}.members = {:?}", Vec::from_iter(ids)));
    }
    for (instance_type, _, price) in FLEET {
        lines.push(format!("prices.{instance_type:?} = {price:?}"));
    }
    lines.join("\n")
}

/// Returns the name of the last.
async fn add_hosts(lab: &Lab) -> Result<String> {
    let mut name = String::new();
    for (instance_type, count, _) in FLEET {
        for _ in 0..count {
            let node = FakeNode::new(instance_type)?;
            lab.cluster.add_node(&node).await?;
            name = node.name();
        }
    }
    Ok(name)
}

async fn fill_calendar(lab: &Lab, people: &People) -> Result<()> {
    let send = async |(user, name, gpu_type, gpu_count, nodes, hours): Wish, start_at: Value| {
        let mut request = json!({
            "reservation_id": name,
            "name": name,
            "gpu_type": gpu_type,
            "gpu_count": gpu_count,
            "nodes": nodes,
            "duration_hours": hours,
            "ssh_public_keys": [KEY],
        });
        if !start_at.is_null() {
            request["start_at"] = start_at;
        }
        let user = people.get(user).context("a request has an unknown user")?;
        user.session.send(&lab.stack, request).await
    };
    for wish in RUNNING {
        send(wish, Value::Null).await?;
    }
    for (_, name, ..) in RUNNING {
        lab.wait_for(name, Status::Active).await?;
    }
    for (wish, hours) in BOOKED {
        send(wish, json!(in_hours(hours)?)).await?;
        lab.wait_for(wish.1, Status::Queued).await?;
    }
    for wish in QUEUED {
        send(wish, Value::Null).await?;
        lab.wait_for(wish.1, Status::Queued).await?;
    }
    Ok(())
}

async fn submit_jobs(lab: &Lab, user: &User) -> Result<()> {
    let train = "for step in $(seq 9999); do echo \"step $step  loss $((9000 / (step + 9)))e-3\"; \
                 sleep 3; done";
    let sweep =
        "echo trying setting $BERTH_TASK_INDEX; echo 0.9 > score.txt; [ $BERTH_TASK_INDEX != 3 ]";
    for (name, more) in [
        ("train-probe", json!({"command": train})),
        ("lr-sweep", json!({"command": sweep, "array": "0-11%2"})),
    ] {
        let mut job = more;
        job["type"] = json!("job");
        job["name"] = json!(name);
        job["gpu_type"] = json!("l4");
        job["duration_hours"] = json!(12);
        user.session.send(&lab.stack, job).await?;
    }
    Ok(())
}

fn in_hours(hours: i64) -> Result<Timestamp> {
    Ok(Timestamp::now().round(Unit::Hour)? + SignedDuration::from_hours(hours))
}

/// berth runs in the lab's sandbox, and the browser on the user's own desktop.
async fn serve(viewer: &User) -> Result<()> {
    let mut berth = viewer.command("berth");
    berth.args(["ui", "--no-open"]).stdout(Stdio::piped());
    let mut berth = berth.stderr(Stdio::inherit()).spawn()?;
    let mut lines = BufReader::new(berth.stdout.take().context("berth has no output")?).lines();
    let link = lines.next_line().await?.context("berth ui failed")?;
    println!("{link}");
    let browser = env::var_os("BROWSER").unwrap_or_else(|| "xdg-open".into());
    let mut browser = Command::new(browser);
    browser
        .arg(&link)
        .stdout(Stdio::null())
        .stderr(Stdio::null());
    if browser.process_group(0).spawn().is_err() {
        eprintln!("No browser could be started, so open the link yourself.");
    }
    tokio::select! {
        status = berth.wait() => ensure!(status?.success(), "berth ui failed"),
        interrupted = tokio::signal::ctrl_c() => interrupted?,
    }
    Ok(())
}
