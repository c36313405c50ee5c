//! template.yaml deploys, and agrees with infra/kubernetes.

use anyhow::Result;
use berth_lab::{Sandbox, Stack, aws, cluster};

#[tokio::test]
async fn the_stack_deploys_and_takes_settings_without_a_cluster() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let stack = Stack::alone(&sandbox).await?;

    // The authenticator gives this group in the place of the access entries, which ministack cannot
    // create.
    assert_eq!(stack.outputs.kubernetes_group, cluster::GROUP);
    stack.configure("limits.gpus_per_user = 4").await?;
    let (settings, _) = stack.store().settings().await?;
    assert_eq!(settings.limits.gpus_per_user, Some(4));
    assert_eq!(settings.access.trusted_senders, [aws::ACCOUNT]);
    Ok(())
}
