//! Who can log in, and what ssh can do once they have.

use std::fs;
use std::process::Stdio;
use std::time::Instant;

use anyhow::{Context, Result};
use berth_core::reservation::Status;
use berth_lab::command::output;
use berth_lab::real::Key;
use serde_json::json;
use tokio::io::{AsyncBufReadExt, BufReader};

use crate::fleet::{Reservation, with_lab};

#[test]
fn a_shared_host_admits_only_dev_and_only_by_key() -> Result<()> {
    with_lab(async |lab| {
        let reservation = Reservation::send(lab, "keys", json!({})).await?;
        let login = reservation.login().await?;
        let mut record = reservation.reaches(Status::Active).await?;
        let node = reservation.node().await?;

        assert_eq!(login.endpoint.address, node.public_address.to_string());
        assert!(login.endpoint.port >= 30_000, "{:?}", login.endpoint);
        assert_eq!(
            login.run("id -un; id -u; pwd; sudo id -un").await?,
            "dev\n1081\n/home/dev\nroot\n"
        );
        assert_eq!(login.run("stat -c %U . .bashrc").await?, "dev\ndev\n");
        let silent = login.ssh(&[]).arg("true").output().await?;
        assert!(
            silent.status.success() && silent.stdout.is_empty() && silent.stderr.is_empty(),
            "{silent:?}"
        );

        let mut inside = lab.command_inside("ssh");
        inside
            .arg(format!("-oHostName={}", node.private_address))
            .arg("-F")
            .arg(&login.config);
        assert_eq!(output(inside.args(["pod", "whoami"])).await?, "dev\n");

        // The list in brackets is every method that the server offers.
        let denied = "Permission denied (publickey).";
        let as_root = output(login.ssh(&["-l", "root"]).arg("true"))
            .await
            .unwrap_err()
            .to_string();
        assert!(as_root.contains(denied), "{as_root}");
        let friend = Key::generate(&lab.sandbox).await?;
        let as_friend = lab.login_with(&record, 0, &friend)?;
        let refusal = as_friend.run("true").await.unwrap_err().to_string();
        assert!(refusal.contains(denied), "{refusal}");

        let sent = Instant::now();
        reservation
            .amend(json!({"type": "add_user", "ssh_public_keys": [friend.public]}))
            .await?;
        assert_eq!(as_friend.wait_for("whoami").await?, "dev\n");
        eprintln!("The added key worked after {:.1?}", sent.elapsed());
        assert_eq!(login.run("whoami").await?, "dev\n");

        record.connection.as_mut().unwrap().host_key = friend.public;
        let mismatch = lab
            .login(&record, 0)?
            .run("true")
            .await
            .unwrap_err()
            .to_string();
        assert!(
            mismatch.contains("Host key verification failed"),
            "{mismatch}"
        );
        Ok(())
    })
}

#[test]
fn files_ports_and_the_agent_travel_over_ssh() -> Result<()> {
    with_lab(async |lab| {
        let reservation = Reservation::send(lab, "tools", json!({})).await?;
        let login = reservation.login().await?;
        let folder = lab.sandbox.folder("transfers")?;
        let bytes: Vec<_> = std::iter::repeat_with(|| fastrand::u8(..))
            .take(1 << 20)
            .collect();
        fs::write(folder.join("sent"), &bytes)?;

        fs::write(folder.join("batch"), "put sent by-sftp\n")?;
        let mut sftp = lab.command("sftp");
        output(
            sftp.current_dir(&folder)
                .arg("-F")
                .arg(&login.config)
                .args(["-b", "batch", "pod"]),
        )
        .await?;
        let mut rsync = lab.command("rsync");
        let shell = format!("ssh -F '{}'", login.config.display());
        output(
            rsync
                .current_dir(&folder)
                .args(["-e", &shell, "pod:by-sftp", "returned"]),
        )
        .await?;
        assert!(fs::read(folder.join("returned"))? == bytes);

        // Outwards to the pod's own sshd, and back to the lab's stand-in for GitHub.
        let mut tunnel = login
            .ssh(&["-W", "127.0.0.1:22"])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?;
        let mut lines = BufReader::new(tunnel.stdout.take().context("no output")?).lines();
        let greeting = lab
            .sandbox
            .supervise("the tunnel answers", async { Ok(lines.next_line().await?) })
            .await?;
        assert!(
            greeting
                .as_ref()
                .is_some_and(|line| line.starts_with("SSH-2.0-")),
            "{greeting:?}"
        );
        lab.github.publish("tunnel", &["came through"])?;
        let back = format!("8000:{}", lab.github.url.trim_start_matches("http://"));
        let get = r"exec 3<>/dev/tcp/127.0.0.1/8000; printf 'GET /tunnel.keys HTTP/1.0\r\n\r\n' >&3; tail -n 1 <&3";
        assert_eq!(
            output(login.ssh(&["-R", &back]).arg(get)).await?,
            "came through\n"
        );

        let mut agent = lab.command("ssh-agent");
        agent.arg("-a").arg(folder.join("agent")).args([
            "sh",
            "-c",
            r#"ssh-add -q "$0" && ssh -A -F "$1" pod ssh-add -L"#,
        ]);
        assert_eq!(
            output(agent.arg(&lab.key.path).arg(&login.config))
                .await?
                .trim(),
            lab.key.public
        );
        Ok(())
    })
}
