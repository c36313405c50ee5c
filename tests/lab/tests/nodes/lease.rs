//! What a user sees as a lease goes on and ends.

use std::ops::RangeInclusive;
use std::process::Stdio;

use anyhow::{Context, Result, bail, ensure};
use berth_core::facts::Code;
use berth_core::reservation::Status;
use berth_lab::RealLab;
use berth_lab::real::Login;
use jiff::{SignedDuration, Timestamp};
use serde_json::json;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{Child, ChildStdout};

use crate::fleet::{Reservation, UNCONTESTED, WHOLE, with_lab};

/// An interactive session at which nobody types.
struct Terminal {
    ssh: Child,
    screen: Lines<BufReader<ChildStdout>>,
    lab: &'static RealLab,
}

impl Terminal {
    fn open(lab: &'static RealLab, login: &Login, command: &[&str]) -> Result<Self> {
        let mut ssh = login.ssh(&["-tt"]);
        let mut ssh = ssh
            .args(command)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()?;
        Ok(Self {
            screen: BufReader::new(ssh.stdout.take().context("no output")?).lines(),
            ssh,
            lab,
        })
    }

    /// Reads up to the next line that holds one of these texts.
    async fn shows(&mut self, texts: &[String]) -> Result<()> {
        let read = async {
            while let Some(line) = self.screen.next_line().await? {
                if texts.iter().any(|text| line.contains(text)) {
                    return Ok(());
                }
            }
            bail!("the terminal closed before it showed one of {texts:?}")
        };
        self.lab
            .sandbox
            .supervise(&format!("the terminal shows one of {texts:?}"), read)
            .await
    }

    async fn is_warned(&mut self, minutes: RangeInclusive<u32>) -> Result<()> {
        self.shows(
            &minutes
                .map(|left| format!("this reservation ends in {left} min"))
                .collect::<Vec<_>>(),
        )
        .await?;
        self.shows(&["berth extend warned --hours 1".into()]).await
    }
}

#[test]
fn warnings_reach_open_terminals_and_move_with_an_extension() -> Result<()> {
    with_lab(async |lab| {
        let reservation = Reservation::send(
            lab,
            "warned",
            json!({"gpu_type": UNCONTESTED, "duration_hours": 0.08}),
        )
        .await?;
        let login = reservation.login().await?;
        let mut first = Terminal::open(lab, &login, &[])?;
        first.is_warned(1..=5).await?;
        let mut late = Terminal::open(lab, &login, &[])?;
        late.is_warned(1..=5).await?;

        // To just short of the next step, so that the clock has to bring that warning.
        let end = reservation
            .reaches(Status::Active)
            .await?
            .summary
            .expires_at()
            .context("it has no end")?;
        let by = (Timestamp::now() + SignedDuration::from_secs(15 * 60 + 10)).duration_since(end);
        reservation
            .amend(json!({"type": "extend", "extension_hours": by.as_secs_f64() / 3600.0}))
            .await?;
        first.is_warned(6..=15).await?;
        late.is_warned(6..=15).await?;

        reservation
            .amend(json!({"type": "extend", "extension_hours": 0.25}))
            .await?;
        first.is_warned(17..=30).await?;
        late.is_warned(17..=30).await
    })
}

async fn restart(login: &Login<'_>) -> Result<()> {
    login.run("sudo touch /before-restart").await?;
    // The connection may die before the command's status comes back.
    login.ssh(&[]).arg("sudo kill 1").output().await?;
    login.wait_for("test ! -e /before-restart").await.map(drop)
}

#[test]
fn a_home_like_a_new_disk_becomes_devs() -> Result<()> {
    with_lab(async |lab| {
        let reservation = Reservation::send(lab, "new-disk", json!({})).await?;
        let login = reservation.login().await?;
        login
            .run("find . -mindepth 1 -delete; sudo mkdir lost+found; sudo chown root: .")
            .await?;

        restart(&login).await?;

        assert_eq!(
            login.run("stat -c %U . .bashrc lost+found").await?,
            "dev\ndev\nroot\n"
        );
        Ok(())
    })
}

#[test]
fn a_restart_in_place_keeps_the_way_in_and_the_home_as_it_was() -> Result<()> {
    with_lab(async |lab| {
        let reservation =
            Reservation::send(lab, "restart", json!({"env": {"KEPT": "it's $5"}})).await?;
        let login = reservation.login().await?;
        login
            .run(
                "mkdir .ssh; echo '# mine' | tee .ssh/{config,authorized_keys} .bashrc; sudo \
                 touch roots",
            )
            .await?;
        let look =
            "tail .ssh/* .bashrc; stat -c '%U %a %n' roots .ssh .ssh/*; printenv KEPT; sudo whoami";
        let before = login.run(look).await?;

        restart(&login).await?;

        assert_eq!(login.run(look).await?, before);
        let is_reported = async || {
            lab.stack.tick().await?;
            let record = reservation.reaches(Status::Active).await?;
            ensure!(
                record.warnings().any(|note| note.code == Code::Restarted),
                "there is no warning"
            );
            Ok(())
        };
        lab.sandbox
            .wait_until("the restart is on the record", is_reported)
            .await
    })
}

#[test]
fn a_cancel_closes_the_shell_and_leaves_nothing_behind() -> Result<()> {
    with_lab(async |lab| {
        let reservation = Reservation::send(lab, "ended", json!({})).await?;
        let login = reservation.login().await?;
        // A program that would outlive its terminal, under a name that can be looked for from
        // outside.
        let name = format!("left-behind-{}", uuid::Uuid::new_v4());
        let stubborn = format!(
            "trap '' HUP TERM; exec -a {name} sh -c 'echo started; while :; do sleep 1; done'"
        );
        let mut terminal = Terminal::open(lab, &login, &[&stubborn])?;
        terminal.shows(&["started".into()]).await?;
        let objects = async || -> Result<Vec<_>> {
            Ok(lab
                .cluster
                .objects()
                .await?
                .into_iter()
                .filter(|name| name.contains("/berth-ended-"))
                .collect())
        };
        assert!(is_running(&name)?);
        assert_eq!(objects().await?.len(), 3);

        reservation.amend(json!({"type": "cancellation"})).await?;

        let _typing = terminal.ssh.stdin.take();
        lab.sandbox
            .supervise("the shell closes", async { Ok(terminal.ssh.wait().await?) })
            .await?;
        let is_released = async || {
            ensure!(
                reservation
                    .reaches(Status::Cancelled)
                    .await?
                    .summary
                    .allocation()
                    .is_none(),
                "it still holds its host"
            );
            let objects = objects().await?;
            ensure!(objects.is_empty(), "{objects:?} are left");
            Ok(())
        };
        lab.sandbox
            .wait_until("nothing is left", is_released)
            .await?;
        assert!(!is_running(&name)?);
        assert!(
            login
                .ssh(&["-oConnectTimeout=3"])
                .arg("true")
                .output()
                .await?
                .status
                .code()
                == Some(255)
        );
        Ok(())
    })
}

#[test]
fn a_member_stays_while_a_program_that_it_started_on_another_is_saving() -> Result<()> {
    with_lab(async |lab| {
        let reservation =
            Reservation::send(lab, "launcher", json!({"gpu_type": WHOLE, "nodes": 2})).await?;
        let login = reservation.login().await?;
        let program = r#"trap "echo saving; read answer; echo saved \$answer; exit" TERM; echo started
            while :; do sleep 1; done"#;
        let mut terminal =
            Terminal::open(lab, &login, &[&format!("ssh -tt node-1 '{program}'; true")])?;
        terminal.shows(&["started".into()]).await?;
        let mut idle = Terminal::open(lab, &login, &["echo idle; exec sleep 1000"])?;
        idle.shows(&["idle".into()]).await?;

        reservation.amend(json!({"type": "cancellation"})).await?;

        // Both pods have sent their signals by now.
        terminal.shows(&["saving".into()]).await?;
        let _typing = idle.ssh.stdin.take();
        lab.sandbox
            .supervise("node 0's program ends", async {
                Ok(idle.ssh.wait().await?)
            })
            .await?;
        terminal
            .ssh
            .stdin
            .as_mut()
            .context("no input")?
            .write_all(b"all\n")
            .await?;
        terminal.shows(&["saved all".into()]).await
    })
}

fn is_running(name: &str) -> Result<bool> {
    let mut commands = std::fs::read_dir("/proc")?
        .flatten()
        .flat_map(|entry| std::fs::read(entry.path().join("cmdline")));
    Ok(commands.any(|command| command.starts_with(name.as_bytes())))
}
