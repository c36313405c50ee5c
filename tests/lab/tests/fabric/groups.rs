//! The check between hosts with Debian's own fi_pingpong, and a lost member's replacement.

use anyhow::{Context, Result, ensure};
use berth_core::facts::Code;
use berth_core::reservation::{Record, Status};
use berth_lab::{FakeNode, RealLab, User, real};
use serde_json::json;

const SETTINGS: &str = "efa.link_timeout = '5s'\ntiming.grace_period = '5s'";

#[tokio::test]
async fn groups_prove_their_links_and_replace_lost_members() -> Result<()> {
    if !real::runs_here("groups")? {
        return Ok(());
    }
    let nodes = [
        "g5.8xlarge",
        "g5.8xlarge",
        "g5.8xlarge",
        "g6.8xlarge",
        "g6.8xlarge",
    ]
    .map(FakeNode::new);
    let lab = RealLab::start(&nodes.into_iter().collect::<Result<Vec<_>>>()?).await?;
    lab.stack.configure(SETTINGS).await?;
    lab.stack.tick().await?;
    let (ada, bob) = (lab.user("ada").await?, lab.user("bob").await?);
    let [first, second, _, one, other] = &lab.nodes[..] else {
        unreachable!()
    };
    lab.cut_links(&[(first, second), (one, other)]).await?;
    tokio::try_join!(name_a_cut_link(&lab), name_the_security_group(&bob))?;
    lab.cut_links(&[]).await?;
    tokio::try_join!(
        replace_a_member(&lab, &ada),
        crate::nccl::run_tests(&lab, &bob, [one, other])
    )?;
    Ok(())
}

async fn record(lab: &RealLab, id: &str) -> Result<Record> {
    lab.stack.record(id).await?.context("it has no record")
}

async fn name_a_cut_link(lab: &RealLab) -> Result<()> {
    let [first, second, ..] = &lab.nodes[..] else {
        unreachable!()
    };

    lab.stack.send(json!({"reservation_id": "cut", "gpu_type": "a10g", "nodes": 3, "ssh_public_keys": [lab.key.public]})).await?;
    let has_verdict = async || {
        record(lab, "cut")
            .await?
            .efa_verdict
            .context("it has no verdict")
    };
    let verdict = lab
        .sandbox
        .wait_until("the check has ended", has_verdict)
        .await?;
    assert_eq!(verdict.code, Code::EfaFault, "{verdict}");
    assert!(
        verdict.message.contains(&format!(
            "through from {} to {}, though",
            first.name, second.name
        )),
        "{verdict}"
    );
    assert_eq!(record(lab, "cut").await?.summary.started_at(), None);
    lab.stack
        .send(json!({"type": "cancellation", "reservation_id": "cut"}))
        .await?;
    Ok(())
}

/// With one pair, that is every link.
async fn name_the_security_group(user: &User) -> Result<()> {
    let ran = user.attempt("berth fabric test l4 -o json").await?;
    assert!(
        ran.status == Some(1)
            && ran.out.contains("check_failed")
            && ran.out.contains("security group"),
        "{ran:#?}"
    );
    Ok(())
}

async fn replace_a_member(lab: &RealLab, user: &User) -> Result<()> {
    let group = user
        .json("berth reserve a10g --nodes 2 --name pair")
        .await?;
    let verdict = group["details"]["efa_verdict"]["message"].as_str().unwrap();
    assert!(
        verdict.ends_with("Each host exchanged traffic with the next."),
        "{verdict}"
    );
    let id = group["reservation_id"].as_str().unwrap();
    assert!(
        user.fails(1, "berth replace pair")
            .await?
            .contains("has lost no node")
    );
    user.run("berth ssh pair -- touch kept").await?;

    let second = format!("berth.dev/reservation={id},berth.dev/rank=1");
    lab.cluster
        .kubectl(&["delete", "pod", "--wait=false", "-l", &second])
        .await?;
    let is_lost = async || {
        lab.stack.tick().await?;
        ensure!(user.json("sleep 1; berth show pair").await?["lost_nodes"] == json!([1]));
        Ok(())
    };
    lab.sandbox
        .wait_until("the member is lost", is_lost)
        .await?;

    let replaced = user.json("berth replace pair").await?;
    assert_ne!(replaced["hosts"][1]["host"], group["hosts"][1]["host"]);
    assert_eq!(replaced["lost_nodes"], json!([]));
    assert_eq!(
        replaced["details"]["connection"]["host_key"],
        group["details"]["connection"]["host_key"]
    );
    assert_eq!(record(lab, id).await?.summary.status(), Status::Active);
    assert_eq!(
        user.run("berth ssh pair --node 1 -- 'echo $NODE_RANK; ssh node-0 ls kept'")
            .await?,
        "1\nkept\n"
    );
    // The first member's resolver may still have the old address.
    let is_reached = async || {
        user.run("berth ssh pair -- ssh node-1 printenv NODE_RANK")
            .await
    };
    assert_eq!(
        lab.sandbox
            .wait_until("node-1 is reached by name", is_reached)
            .await?,
        "1\n"
    );
    Ok(())
}
