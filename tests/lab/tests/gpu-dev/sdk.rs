//! The client's Python SDK.

use anyhow::Result;
use berth_core::reservation::Status;
use berth_lab::real::Key;

use crate::{Client, with_lab};

const PROGRAM: &str = r#"
import time
from gpu_dev import GpuDev

client = GpuDev()
sandbox = client.reserve("a10g", 1, 1, name="from-sdk")
while (result := sandbox.exec("whoami")).exit_code != 0:
    time.sleep(0.5)
print(sandbox.id, result.stdout.strip(), sandbox.disk_name, len(client.list()), client.availability()["a10g"].total)

before = sandbox.expires_at
sandbox.extend(2)
sandbox.add_user("helper")
while not any("Added 1 ssh key" in line["message"] for line in sandbox.logs()) or sandbox.expires_at == before:
    time.sleep(0.5)
    sandbox.refresh()
sandbox.cancel()
"#;

#[test]
fn reserve_exec_extend_add_user_and_cancel() -> Result<()> {
    with_lab(async |lab| {
        let user = Client::new(lab, "scripted").await?;
        let helper = Key::generate(&lab.sandbox).await?;
        lab.github.publish("helper", &[&helper.public])?;
        std::fs::write(user.home.join("program.py"), PROGRAM)?;

        let said = user.run("python program.py").await?;

        let (id, rest) = said.split_once(' ').unwrap();
        assert_eq!(rest, "dev default 1 8\n");
        let record = lab.wait_for(id, Status::Cancelled).await?;
        assert_eq!(
            (
                record.summary.resources.lease.as_hours(),
                record.workload.keys.len()
            ),
            (3, 2)
        );
        Ok(())
    })
}
