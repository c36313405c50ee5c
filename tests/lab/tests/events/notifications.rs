//! Every kind of event but `idle` reaches a webhook and a queue, whatever fails on the way.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use berth_core::reservation::Status;
use berth_lab::{FakeNode, Lab, User};
use k8s_openapi::api::core::v1::Node;
use kube::api::{DeleteParams, ListParams, Patch, PatchParams};
use kube::{Api, ResourceExt};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};

use crate::receivers::{Receiver, Subscriber, URL_TOKEN};
use crate::tick_until;

const KEY: &str =
    "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIBZsjlGRgXM6/Nvt8me7w41sgQPxOSlE6tgN9RdAS8JE";
const KINDS: [&str; 10] = [
    "ended",
    "ends_soon",
    "host_trouble",
    "job_finished",
    "member_lost",
    "ready",
    "shortened",
    "start_moved",
    "starts_soon",
    "test",
];

fn by_id(bodies: Vec<Value>) -> BTreeMap<String, Value> {
    bodies
        .into_iter()
        .map(|body| (body["id"].to_string(), body))
        .collect()
}

fn kinds<'a>(bodies: impl IntoIterator<Item = &'a Value>) -> BTreeSet<&'a str> {
    bodies
        .into_iter()
        .filter_map(|body| body["event"].as_str())
        .collect()
}

async fn watched(user: &User) -> Result<Vec<Value>> {
    let lines = user.run("berth watch --once -o json").await?;
    Ok(lines
        .lines()
        .map(serde_json::from_str)
        .collect::<Result<_, _>>()?)
}

async fn until_told(lab: &Lab, user: &User, kind: &str) -> Result<()> {
    tick_until(lab, &format!("ada has {kind}"), async || {
        ensure!(kinds(&watched(user).await?).contains(kind));
        Ok(())
    })
    .await
}

/// Brings about each kind of event, for a group and a request that waits for it.
async fn make_things_happen(lab: &Lab, ada: &User, operator: &User) -> Result<()> {
    let id = async |line: &str| {
        anyhow::Ok(
            ada.json(line).await?["reservation_id"]
                .as_str()
                .context("no id")?
                .to_owned(),
        )
    };
    let group =
        id("berth reserve h100:8 --nodes 2 --hours 1 --key key.pub --no-wait --name '<!channel>'")
            .await?;
    assert_eq!(ada.json("berth wait").await?["status"], "active");
    let next = ada
        .json("berth reserve h100:8 --key key.pub --no-wait --name next")
        .await?;

    // Each reminder comes a second after it is no longer news.
    let time = |value: &Value| value.as_str().unwrap().parse::<jiff::Timestamp>().unwrap();
    let wait = time(&next["waiting"]["estimated_start"])
        .duration_since(time(&next["created_at"]))
        .as_secs();
    let reminders = format!(
        "notifications = {{ starts_soon = '{}s', ends_soon = '3599s' }}",
        wait - 1
    );
    lab.stack
        .configure(&format!("access.admins = ['{}']\n{reminders}", operator.id))
        .await?;
    until_told(lab, ada, "starts_soon").await?;
    until_told(lab, ada, "ends_soon").await?;

    operator
        .run(&format!("berth extend {group} --hours 0.5 --force"))
        .await?;
    until_told(lab, ada, "start_moved").await?;
    assert!(
        ada.fails(1, &format!("berth shorten {group} --reason mine"))
            .await?
            .contains("Only an admin")
    );
    operator
        .run(&format!(
            "berth shorten {group} --notice 45m --reason 'a release'"
        ))
        .await?;
    assert!(
        ada.fails(1, &format!("berth extend {group}"))
            .await?
            .contains("an admin has shortened")
    );
    ada.run("berth cancel next").await?;
    ada.fails(130, "berth wait next").await?;

    let pods = lab.cluster.pods().list(&ListParams::default()).await?.items;
    let host = pods[0]
        .spec
        .as_ref()
        .and_then(|spec| spec.node_name.as_ref())
        .context("no node")?;
    let status =
        Patch::Merge(json!({"status": {"conditions": [{"type": "Ready", "status": "False"}]}}));
    Api::<Node>::all(lab.cluster.admin.clone())
        .patch_status(host, &PatchParams::default(), &status)
        .await?;
    until_told(lab, ada, "host_trouble").await?;
    lab.cluster
        .pods()
        .delete(&pods[1].name_any(), &DeleteParams::default())
        .await?;
    until_told(lab, ada, "member_lost").await?;

    ada.run("mkdir job; cd job; berth submit h100:8 --nodes 2 --array 0-999 --name sweep -- true")
        .await?;
    ada.run("berth cancel sweep").await?;
    until_told(lab, ada, "job_finished").await?;
    ada.run("berth notify --test").await.map(drop)
}

#[tokio::test]
async fn every_event_arrives_through_killed_functions_and_a_receiver_that_fails() -> Result<()> {
    let lab = Lab::start(&[FakeNode::new("p5.48xlarge")?, FakeNode::new("p5.48xlarge")?]).await?;
    let policies = lab.stack.outputs.admin_policies();
    let ada = User::sign_in(&lab.sandbox, &lab.stack, "ada", &policies[..1]).await?;
    let operator = User::sign_in(&lab.sandbox, &lab.stack, "operator", &policies[..2]).await?;
    fs::write(ada.home.join("key.pub"), KEY)?;
    lab.stack.tick().await?;

    let receiver = Receiver::start(&lab).await?;
    let secret = receiver
        .add(&operator, "signed", "--format json")
        .await?
        .context("it has no secret")?;
    receiver
        .add(
            &operator,
            "team",
            "--format slack --events ready,ended,shortened",
        )
        .await?;
    receiver.answer("signed", "503")?;
    ada.run("berth notify --email ada@example.com --slack U012AB3CD --events ready,job-finished")
        .await?;
    let queue = Subscriber::start(&lab, "everything", None).await?;
    let mailbox = Subscriber::start(&lab, "mailbox", Some("ada@example.com")).await?;
    let mut watch = ada
        .command("berth")
        .args(["watch", "--since", "1h"])
        .stdout(Stdio::piped())
        .spawn()?;

    make_things_happen(&lab, &ada, &operator).await?;
    let happened = by_id(watched(&ada).await?);
    assert_eq!(kinds(happened.values()), KINDS.into());
    let of_array: Vec<_> = happened
        .values()
        .filter(|event| event["job_id"].is_string())
        .collect();
    assert_eq!(
        (of_array.len(), &of_array[0]["tasks"]["cancelled"]),
        (1, &json!(1000))
    );
    assert!(watched(&operator).await?.is_empty());

    // The webhook that is down holds up nothing else, and doctor names it.
    tick_until(&lab, "the queue has every event", async || {
        ensure!(by_id(queue.bodies(&lab).await?) == happened);
        Ok(())
    })
    .await?;
    let doctor = async || anyhow::Ok(operator.attempt("berth doctor -o json").await?.out);
    let report = doctor().await?;
    assert!(
        report.contains("The webhook signed has been failing") && report.contains("503"),
        "{report}"
    );
    assert!(receiver.bodies("taken", "signed").is_empty());

    // A reconciler dies in the middle of a request.
    receiver.answer("signed", "hang")?;
    let before = receiver.bodies("refused", "signed").len();
    let kill = lab.sandbox.wait_until("a request hangs", async || {
        ensure!(
            receiver.bodies("refused", "signed").len() > before
                && lab.stack.kill_every("reconciler", &lab.sandbox).await? > 0
        );
        Ok(())
    });
    tokio::join!(lab.stack.tick(), kill).1?;
    receiver.answer("signed", "200")?;
    tick_until(
        &lab,
        "the webhook has every event, and doctor is content",
        async || {
            ensure!(by_id(receiver.bodies("taken", "signed")) == happened);
            ensure!(!doctor().await?.contains("has been failing"));
            Ok(())
        },
    )
    .await?;

    assert_eq!(
        kinds(&mailbox.bodies(&lab).await?),
        ["job_finished", "ready", "test"].into()
    );
    let posts: BTreeSet<_> = receiver
        .bodies("taken", "team")
        .iter()
        .map(|post| post["text"].as_str().unwrap().to_owned())
        .collect();
    let mentioned: Vec<_> = posts
        .iter()
        .filter_map(|post| post.strip_prefix("<@U012AB3CD> "))
        .collect();
    assert_eq!((posts.len(), mentioned.len()), (4, 2), "{posts:#?}");
    assert!(
        mentioned[0].starts_with("ada, &lt;!channel&gt; (")
            && !posts.iter().any(|post| post.contains("<!")),
        "{posts:#?}"
    );

    let mut lines = BufReader::new(watch.stdout.take().context("no output")?).lines();
    let mut shown = BTreeSet::new();
    while shown.len() < happened.len() {
        let line = lab
            .sandbox
            .supervise("watch prints", async {
                lines.next_line().await?.context("it ended")
            })
            .await?;
        assert!(shown.insert(line), "{shown:#?}");
    }

    let mut public = report
        + &operator
            .run("berth config show; berth webhooks; berth webhooks -o json")
            .await?;
    for function in ["api", "processor", "reconciler"] {
        public += &fs::read_to_string(lab.sandbox.logs().join(format!("{function}.log")))
            .unwrap_or_default();
    }
    assert!(public.contains("The reconciler met a problem"));
    assert!(!public.contains(URL_TOKEN) && !public.contains(secret.trim_start_matches("whsec_")));
    assert!(
        ada.fails(2, "berth webhooks")
            .await?
            .contains("admin policy")
    );
    assert_eq!(
        lab.stack
            .record(of_group(&happened))
            .await?
            .context("no record")?
            .summary
            .status(),
        Status::Active
    );
    Ok(())
}

fn of_group(happened: &BTreeMap<String, Value>) -> &str {
    let ready = happened
        .values()
        .find(|event| event["event"] == "ready")
        .unwrap();
    ready["reservation_id"].as_str().unwrap()
}
