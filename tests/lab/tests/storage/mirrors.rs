//! An image whose package sources cannot be reached. The shared claim is how the test gets a file
//! to its apt.

use std::fs;

use anyhow::{Context, Result};
use berth_core::facts::Code;
use berth_lab::real::images;

use crate::with_lab;

#[test]
fn a_failed_install_of_openssh_costs_an_attempt_and_says_why() -> Result<()> {
    with_lab(async |lab| {
        let folder = lab.folder_of("efs");
        fs::create_dir_all(&folder)?;
        // Nothing listens there, on the pod's own loopback.
        fs::write(folder.join("down.list"), "deb http://127.0.0.1:9/ ./\n")?;
        fs::write(
            folder.join("down.conf"),
            "Dir::Etc::SourceList /shared/all/down.list;\nAcquire::Retries 0;\n",
        )?;
        let user = lab.user("offline").await?;

        let flags = format!(
            "--image {} --env APT_CONFIG=/shared/all/down.conf --no-wait",
            images::DEBIAN
        );
        let reservation = user.json(&format!("berth reserve l4 {flags}")).await?;

        let id = reservation["reservation_id"]
            .as_str()
            .context("it has no id")?;
        let explanation = async || {
            lab.stack.tick().await?;
            let history = lab
                .stack
                .record(id)
                .await?
                .context("it has no record")?
                .history;
            let event = history
                .iter()
                .find(|event| event.note.message.contains("OpenSSH"));
            Ok(event
                .with_context(|| format!("its history is {history:?}"))?
                .note
                .clone())
        };
        let note = lab
            .sandbox
            .wait_until("the failure is on the record", explanation)
            .await?;
        assert_ne!(note.code, Code::BadImage, "{note}");
        assert!(
            note.message.contains("apt-get could not install it")
                && note.message.contains("127.0.0.1:9"),
            "{note}"
        );
        user.run(&format!("berth cancel {id}")).await.map(drop)
    })
}
