//! Messages reach the dead-letter queue, and an admin deals with them there.

use anyhow::{Context, Result, ensure};
use berth_core::reservation::Status;
use berth_core::text::is_terminal_control;
use berth_lab::{Delivery, FakeNode, Lab, User, tools};
use serde_json::{Value, json};

use crate::batches::{NOT_JSON, assert_each_reservation_got_its_answer, mixed_batch};
use crate::messages::KEY;

/// SQS allows these, and a terminal obeys them.
const HOSTILE: &str = "one\rtwo\u{9b}2J\u{202e}";

/// Sends a message in the user's own name, and returns its id.
async fn send(lab: &Lab, user: &User, body: &Value) -> Result<String> {
    let script = "import boto3, sys\nprint(boto3.client('sqs').send_message(QueueUrl=sys.argv[1], \
                  MessageBody=sys.argv[2])['MessageId'])";
    let mut python = user.command(tools::PYTHON.program("python").await?);
    python.args([
        "-c",
        script,
        &lab.stack.outputs.request_queue_url,
        &body.to_string(),
    ]);
    Ok(berth_lab::command::output(&mut python)
        .await?
        .trim()
        .to_owned())
}

async fn list(admin: &User) -> Result<Vec<Value>> {
    admin.json("berth dead-letters list").await?["dead_letters"]
        .as_array()
        .cloned()
        .context("it is not a list")
}

#[tokio::test]
async fn a_dead_letter_is_replayed_as_its_senders_and_deleted_only_once_handled() -> Result<()> {
    let lab = Lab::start(&[FakeNode::new("p5.48xlarge")?]).await?;
    let outputs = &lab.stack.outputs;
    let sandbox = &lab.sandbox;
    let owner = User::sign_in(sandbox, &lab.stack, "owner", &[&outputs.user_policy_arn]).await?;
    let stranger =
        User::sign_in(sandbox, &lab.stack, "stranger", &[&outputs.user_policy_arn]).await?;
    let admin = User::sign_in(sandbox, &lab.stack, "admin", &outputs.admin_policies()).await?;
    let admin = admin.with("KUBECONFIG", &lab.cluster.kubeconfig);
    lab.stack
        .configure(&format!("access.admins = [{:?}]", admin.id))
        .await?;
    lab.stack.set_retries(2, 2).await?;

    lab.stack.send_batch(&mixed_batch()).await?;
    let hostile = lab.stack.send(HOSTILE).await?;
    let extension = json!({"type": "extend", "reservation_id": "late", "extension_hours": 1});
    let owners = send(&lab, &owner, &extension).await?;
    let strangers = send(&lab, &stranger, &extension).await?;

    // With retries this quick, a slow machine may move the others there too while they are served.
    let have_arrived = async || {
        let letters = lab.stack.dead_letters().await?;
        let count = |body: &str| letters.iter().filter(|letter| *letter == body).count();
        ensure!(
            [NOT_JSON, HOSTILE, &extension.to_string()].map(count) == [1, 1, 2],
            "it holds {letters:?}"
        );
        Ok(())
    };
    sandbox
        .wait_until("the dead-letter queue has the messages", have_arrived)
        .await?;
    assert_each_reservation_got_its_answer(&lab).await?;

    let table = admin.run("berth dead-letters list").await?;
    assert!(
        table.contains(r"one\rtwo\u{9b}2J\u{202e}")
            && !table.contains(|c| c != '\n' && is_terminal_control(c)),
        "{table}"
    );
    assert!(
        table
            .lines()
            .any(|line| line.starts_with(&owners) && line.contains(&owner.id)),
        "{table}"
    );
    assert!(
        owner
            .fails(2, "berth dead-letters list")
            .await?
            .contains("admin policy")
    );
    let replay = |id: &str| format!("berth dead-letters replay {id}");
    assert!(
        admin
            .fails(1, &replay(&owners))
            .await?
            .contains("so it stays")
    );

    let request = json!({
        "reservation_id": "late",
        "gpu_type": "h100",
        "duration_hours": 1,
        "ssh_public_keys": [KEY],
    });
    assert_eq!(
        lab.stack
            .deliver(&[Delivery {
                sender: owner.id.clone(),
                ..Delivery::new(request)
            }])
            .await?,
        [""; 0]
    );
    let hours = async || {
        anyhow::Ok(
            lab.wait_for("late", Status::Active)
                .await?
                .summary
                .resources
                .lease
                .as_hours(),
        )
    };
    assert!(
        admin
            .fails(1, &replay(&strangers))
            .await?
            .contains("late is not yours")
    );
    assert_eq!(hours().await?, 1);
    admin.run(&replay(&owners)).await?;
    assert_eq!(hours().await?, 2);
    // The replay kept the message's id, so a late copy of it is a repeat.
    let copy = Delivery {
        message_id: owners.clone(),
        sender: owner.id.clone(),
        body: extension.to_string(),
    };
    assert_eq!(lab.stack.deliver(&[copy]).await?, [""; 0]);
    assert_eq!(hours().await?, 2);

    assert_eq!(
        admin
            .json(&format!("berth dead-letters drop {hostile}"))
            .await?["body"],
        HOSTILE
    );
    assert!(
        admin
            .fails(1, &format!("berth dead-letters drop {hostile}"))
            .await?
            .contains("not found")
    );
    let left = list(&admin).await?;
    assert!(
        left.iter().any(|letter| letter["body"] == NOT_JSON),
        "{left:?}"
    );
    assert!(
        left.iter()
            .all(|letter| letter["message_id"] != owners && letter["message_id"] != strangers),
        "{left:?}"
    );
    Ok(())
}
