//! A user of the public gpu-dev client.

use std::fs;
use std::os::unix::fs::symlink;

use anyhow::{Context, Result};
use serde_json::json;

use super::{Key, RealLab};
use crate::{User, Version, aws, tools};

impl RealLab {
    /// Someone who has set the client up as docs/operators/gpu-dev.md says, with this version of `berth` as
    /// its proxy. They have only the client's policy, and no route out of the lab.
    pub async fn gpu_dev_user(&self, name: &str, proxy: &Version) -> Result<User> {
        let policy = self
            .stack
            .outputs
            .gpu_dev_user_policy_arn
            .as_deref()
            .context("the stack has GpuDev=disabled")?;
        let user = User::sign_in(&self.sandbox, &self.stack, name, &[policy]).await?;
        let key = Key::generate(&self.sandbox).await?;
        self.github.publish(name, &[&key.public])?;

        let settings = user.home.join(".config/gpu-dev");
        fs::create_dir_all(&settings)?;
        let config = json!({"github_user": name, "environment": "berth", "region": aws::REGION});
        fs::write(settings.join("config.json"), config.to_string())?;
        // Or it would ask GitHub who the user is.
        let now = jiff::Timestamp::now().as_second();
        let validation = json!({"configured_user": name, "ts": now, "result": {"valid": true}});
        fs::write(
            settings.join("ssh-validation-cache.json"),
            validation.to_string(),
        )?;
        fs::create_dir(user.home.join(".gpu-dev"))?;
        fs::write(user.home.join(".gpu-dev/.ssh-config-permission"), "no")?;

        let bin = user.home.join("bin");
        fs::create_dir(&bin)?;
        symlink(proxy.binary("berth").await?, bin.join("gpu-dev-ssh-proxy"))?;

        // ssh finds a user's keys by the password file, not by HOME.
        let agent = user.home.join("agent");
        self.sandbox.serve(
            &format!("agent-{name}"),
            self.command("ssh-agent")
                .arg("-Da")
                .arg(&agent)
                .as_std_mut(),
        )?;
        let user = self
            .cut_off(user.with("SSH_AUTH_SOCK", agent).with("COLUMNS", "200"))
            .await?;
        let user = user
            .with_programs(&tools::GPU_DEV.bin().await?)?
            .with_programs(&bin)?;
        let add = format!("ssh-add {}", key.path.display());
        self.sandbox
            .wait_until("the agent has the key", async || user.run(&add).await)
            .await?;
        Ok(user)
    }
}
