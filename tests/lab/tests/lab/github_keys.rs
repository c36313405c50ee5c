//! Keys that come from GitHub.

use std::collections::BTreeSet;

use anyhow::Result;
use berth_core::facts::Code;
use berth_core::reservation::Status;
use berth_lab::{FakeNode, Lab};
use kube::ResourceExt;
use kube::api::ListParams;
use serde_json::json;

const EVERY_KEY_TYPE: &str = include_str!("../../../../shared/core/testdata/every-key-type.pub");

#[tokio::test]
async fn a_users_keys_reach_the_pod_and_a_user_without_any_is_refused() -> Result<()> {
    let lab = Lab::start(&[FakeNode::new("p5.48xlarge")?]).await?;
    let keys: Vec<_> = EVERY_KEY_TYPE.lines().collect();
    lab.github.publish("collector", &keys)?;
    lab.github.publish("keyless", &[])?;

    for user in ["collector", "keyless", "unknown"] {
        lab.stack
            .send(json!({"reservation_id": user, "github_user": user, "gpu_type": "h100"}))
            .await?;
    }

    for user in ["keyless", "unknown"] {
        let reason = lab.wait_for(user, Status::Failed).await?.reason.unwrap();
        assert!(
            reason.code == Code::NoKeys && reason.message.contains(user),
            "{reason:?}"
        );
    }
    lab.wait_for("collector", Status::Active).await?;
    let pods = lab.cluster.pods().list(&ListParams::default()).await?;
    let authorized = &pods.items[0].annotations()["berth.dev/authorized-keys"];
    assert_eq!(
        authorized.lines().collect::<BTreeSet<_>>(),
        BTreeSet::from_iter(keys)
    );
    Ok(())
}
