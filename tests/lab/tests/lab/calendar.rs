//! Bookings, promotions, windows and bulk cancels, through the command and the real functions.

use anyhow::{Context, Result, ensure};
use berth_core::reservation::Status;
use berth_lab::{FakeNode, Lab, User};
use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

/// Two hosts, an admin and a user.
async fn start() -> Result<(Lab, User, User)> {
    let lab = Lab::start(&[FakeNode::new("p5.48xlarge")?, FakeNode::new("p5.48xlarge")?]).await?;
    let policies = [lab.stack.outputs.user_policy_arn.as_str()];
    let admin = User::sign_in(&lab.sandbox, &lab.stack, "admin", &policies).await?;
    let user = User::sign_in(&lab.sandbox, &lab.stack, "user", &policies).await?;
    let settings = format!(
        "access.admins = [{:?}]\ntiming.startup_allowance = '30s'\nteams.vision = {{ members = \
         [{:?}], gpus.h100 = 64 }}",
        admin.id, user.id
    );
    lab.stack.configure(&settings).await?;
    lab.stack.tick().await?;
    Ok((lab, admin, user))
}

fn id(reservation: &Value) -> Result<&str> {
    reservation["reservation_id"]
        .as_str()
        .context("it has no id")
}

#[tokio::test]
async fn a_booking_starts_on_time_beside_a_full_queue() -> Result<()> {
    let (lab, admin, user) = start().await?;
    let running = user.json("berth reserve h100:8").await?;
    // It gets its host 90 seconds before this.
    let start_at = Timestamp::from_second(Timestamp::now().as_second() + 120)?;
    let book = format!("berth reserve h100:8 --hours 1 --at {start_at} -o json");
    let (first, second) = tokio::try_join!(admin.attempt(&book), user.attempt(&book))?;
    let (won, lost) = if first.status == Some(0) {
        (first, second)
    } else {
        (second, first)
    };
    assert_eq!(
        (won.status, lost.status),
        (Some(0), Some(1)),
        "{won:?} {lost:?}"
    );
    assert!(
        lost.err.contains("The first time that would work"),
        "{lost:?}"
    );
    let booking: Value = serde_json::from_str(&won.out)?;

    let mut queue = Vec::new();
    for _ in 0..3 {
        queue.push(user.json("berth reserve h100:8 --no-wait").await?);
    }
    let has_started = async || {
        lab.stack.tick().await?;
        let record = lab
            .stack
            .record(id(&booking)?)
            .await?
            .context("it has no record")?;
        record.summary.state.lease().context("it is not active")
    };
    let lease = lab
        .sandbox
        .wait_until("the booking starts", has_started)
        .await?;

    assert!(lease.started_at <= start_at, "{lease:?}");
    assert_eq!(lease.expires_at, start_at + SignedDuration::from_hours(1));
    lab.wait_for(id(&running)?, Status::Active).await?;
    for request in &queue {
        let now = user.json(&format!("berth show {}", id(request)?)).await?;
        assert_eq!(now["status"], "queued");
    }
    Ok(())
}

#[tokio::test]
async fn an_admin_promotes_plans_maintenance_and_cancels_in_bulk() -> Result<()> {
    let (lab, admin, user) = start().await?;
    let running = user.json("berth reserve h100 --nodes 2 --hours 3").await?;
    user.run("berth reserve h100 --nodes 2 --hours 1 --name first --no-wait")
        .await?;
    let urgent = user
        .json("berth reserve h100 --nodes 2 --hours 2 --no-wait")
        .await?;
    assert!(user.run("berth limits").await?.contains("team vision"));

    user.fails(1, &format!("berth promote {}", id(&urgent)?))
        .await?;
    admin
        .run(&format!("berth promote {}", id(&urgent)?))
        .await?;
    let is_told = async || {
        let card = user.json("berth show first").await?;
        ensure!(card["waiting"]["position"] == 2, "{card}");
        Ok(card["details"]["history"].to_string())
    };
    let history = lab
        .sandbox
        .wait_until("the first is delayed", is_told)
        .await?;
    assert!(
        history.contains("An admin has moved another request"),
        "{history}"
    );

    let from = Timestamp::now() + SignedDuration::from_hours(1);
    let selector = "node.kubernetes.io/instance-type=p5.48xlarge";
    let drained = admin
        .run(&format!(
            "berth hosts drain -l {selector} --at {from} --for 4h --reason cables"
        ))
        .await?;
    assert_eq!(drained.matches("has a window").count(), 2, "{drained}");
    assert!(drained.contains(&id(&running)?[..8]), "{drained}");
    let refusal = user
        .fails(1, &format!("berth extend {}", id(&running)?))
        .await?;
    assert!(refusal.contains("cables"), "{refusal}");
    for screen in ["berth avail", "berth timeline"] {
        assert!(user.run(screen).await?.contains("cables"), "{screen}");
    }

    let restored = admin
        .run(&format!("berth hosts restore -l {selector}"))
        .await?;
    assert_eq!(
        restored.matches("Removed 1 window").count(),
        2,
        "{restored}"
    );
    user.fails(1, "berth cancel first no-such-name").await?;

    let cancelled = admin
        .json("berth cancel --all --user user --reason 'cables now'")
        .await?;
    assert_eq!(cancelled["reservations"].as_array().map(Vec::len), Some(3));
    assert!(
        user.run("berth show first")
            .await?
            .contains("Cancelled by an admin: cables now")
    );
    assert!(
        user.run("berth cancel --all")
            .await?
            .contains("nothing to cancel")
    );
    Ok(())
}
